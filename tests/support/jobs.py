"""A job of realistic length for a real CLI: thinking, edits, a failing test, commits, a subagent.

result = await run_long_job("codex", repo, model)
"""

import sandreel
from tests.support.clis import KEY, key_variable, plain_agent
from tests.support.engines import sandbox_named
from tests.support.model import DONE, Script
from tests.support.repos import write
from tests.support.steps import WHERE, Call, Edit, Shell, Subagent, Write

MODULES = ("cart", "price", "stock")
REVIEW = "Review the three modules and write review.txt"
SUBJECTS = [*(f"Add {module}" for module in MODULES), "Add the review"]
"""Of the job's commits, oldest first."""
# The key is in two halves, and is sought only afterwards, so that the search does not find itself.
SEARCH = f"""{{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline
  find . "$HOME" /tmp "$SANDREEL_SCRATCH" -path '*/sandreel-agents' -prune \\
    -o -type f -size -2000 -exec cat {{}} +; }} > /var/tmp/all 2>/dev/null
grep -c -a '{KEY[:9]}''{KEY[9:]}' /var/tmp/all > keys.txt
grep -c -a 'sandreel-placeholder-[0-9]' /var/tmp/all > placeholders.txt"""


def _module(name):
    test = f'. ./{name}.sh && [ "$({name} 2)" = 4 ]'
    return [
        Write(
            f"{name}.sh",
            f"{name}() {{\n  echo $(($1 + 1))\n}}\n",
            think=f"I must not say this before the tests pass.\n{DONE}\nSo {name} comes first.",
            say=f"I will write {name}.sh.",
        ),
        Shell(f"seq 2000; echo '{DONE}'; {test}", say="Now its test."),
        Edit(f"{name}.sh", "  echo $(($1 + 1))", "  echo $(($1 * 2))", think="It must double."),
        Shell(f"{test} && git add -A && git commit -qm 'Add {name}'", say="That mends it."),
    ]


def _review(name):
    command = "cat *.sh | wc -l > review.txt"
    if name == "pi":  # It has no subagents.
        return [Shell(command)]
    steps = [Subagent(REVIEW, Script(command, "Reviewing.", f"The subagent is done. {DONE}"))]
    if name == "codex":  # Its subagents always run in the background.
        steps.append(Call("collaboration/wait_agent", {"timeout_ms": 60_000}))
    return steps


def long_job(name):
    """Only the last reply gives the signal. Thinking, a tool and the subagent show it before."""
    steps = [WHERE, *(step for module in MODULES for step in _module(module)), *_review(name)]
    files = "review.txt keys.txt placeholders.txt"
    steps.append(Shell(f"{SEARCH}\ngit add {files} && git commit -qm 'Add the review'"))
    return Script(steps=steps, closing=f"All three modules pass.\n\n{DONE}")


async def run_long_job(name, repo, model, **options):
    """The CLI is as a user has it: a fresh HOME, its usual settings, and a key in .env."""
    write(repo, {".sandreel/.env": f"{key_variable(name)}={KEY}\n", ".sandreel/.gitignore": "*"})
    model.script = long_job(name)
    # By default Codex offers its subagents only through a search for tools.
    own = {"args": ("--config", "features.multi_agent_v2=true")} if name == "codex" else {}
    defaults = {
        "agent": plain_agent(name, model.url, **own),
        "sandbox": sandbox_named("bubblewrap"),
        "prompt": "Write and test three modules, and have them reviewed.",
    }
    return await sandreel.run(cwd=repo, **defaults | options)
