"""A job of realistic length for a real CLI: thinking, edits, a failing test, commits, a subagent.

result = await run_long_job("codex", repo, model)
"""

import sandreel
from tests.support.clis import real_agent
from tests.support.engines import sandbox_named
from tests.support.model import DONE, Script
from tests.support.steps import WHERE, Call, Edit, Shell, Subagent, Write

MODULES = ("cart", "price", "stock")
REVIEW = "Review the three modules and write review.txt"
SUBJECTS = [*(f"Add {module}" for module in MODULES), "Add the review"]
"""Of the job's commits, oldest first."""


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
    steps.append(Shell("git add review.txt && git commit -qm 'Add the review'"))
    return Script(steps=steps, closing=f"All three modules pass.\n\n{DONE}")


async def run_long_job(name, repo, model, **options):
    model.script = long_job(name)
    # By default Codex offers its subagents only through a search for tools.
    own = {"args": ("--config", "features.multi_agent_v2=true")} if name == "codex" else {}
    defaults = {
        "agent": real_agent(name, model.url, **own),
        "sandbox": sandbox_named("bubblewrap"),
        "prompt": "Write and test three modules, and have them reviewed.",
    }
    return await sandreel.run(cwd=repo, **defaults | options)
