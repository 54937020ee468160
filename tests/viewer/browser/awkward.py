"""Runs that are hard to show: long, hung, unpriced, stopped by a budget, or full of markup."""

import json
import shlex
from contextlib import suppress

import trio

import sandreel
from benchmarks.viewer import AGENT
from tests.support.repos import make_repo, write
from tests.support.scenario import DONE, scripted

MARKUP = "</script><script>window.hit=1</script><!--<img src=x onerror=window.hit=1>"
MARKDOWN = (
    f"# Done\n\nIt is **very** fast. {MARKUP}\n\n"
    "See [the docs](https://docs.invalid/docs), <https://docs.invalid/a> and "
    "![a cat](https://docs.invalid/cat.png).\n\n"
    "| a | b |\n|---|---|\n| 1 | 2 |\n\n```python\ndef f(): pass\n```\n\n"
    "gnp\u202e\u200b.exe\U000e0041"
)
QUESTION = "Overwrite the database? [y/N]"


def _message(*blocks):
    return {"type": "assistant", "message": {"content": list(blocks)}}


def _call(id, name, command, result):
    call = {"type": "tool_use", "id": id, "name": name, "input": {"command": command}}
    return _message(call, {"type": "tool_result", "tool_use_id": id, "content": result})


def _printing(folder, name, lines):
    """A script that prints them in one write."""
    (folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return f"cat {folder / name}"


def _marked_up(folder):
    lines = [
        _message({"type": "text", "text": MARKDOWN}),
        _call(
            "a", MARKUP, MARKUP, f"{MARKUP} \x1b[31mred\x1b[8m shown\x1b[0m \x1b[2J" + "x" * 10**6
        ),
    ]
    quoted = shlex.quote(MARKUP)
    commit = f"echo {quoted} > '<b>'; git add .; git commit -qm {quoted}"
    return scripted(f"{_printing(folder, 'markup', lines)}; echo {quoted} >&2; {commit}")


def _haystack(folder):
    hay = "".join(f"line {number} of hay\n" for number in range(2000))
    deep = f"{hay}the \x1b[1;31mgolden\x1b[0m \x1b[32mneedle\x1b[0m\n{hay}"
    lines = [_message({"type": "text", "text": f"Straw **number** {n}."}) for n in range(330)]
    lines.insert(250, _call("a", "Bash", "make", deep))
    lock = "seq 6000 > a.lock; seq 6000 > data.txt; echo 'import os' > z.py"
    commit = f"{lock}; git add .; git commit -qm 'Add a dependency'"
    return scripted(f"{_printing(folder, 'haystack', lines)}; {commit}")


def _hung_pi(folder):
    def call(id, command):
        start = {"type": "tool_execution_start", "toolCallId": id, "toolName": "bash"}
        return start | {"args": {"command": command}}

    output = {"content": [{"type": "text", "text": "migrating\n" * 100 + QUESTION}]}
    lines = [
        call("hung", "./migrate.sh"),
        {"type": "tool_execution_update", "toolCallId": "hung", "partialResult": output},
        call("quick", "ls"),
        {"type": "tool_execution_end", "toolCallId": "quick", "result": {"content": []}},
    ]
    return sandreel.command(f"{_printing(folder, 'pi', lines)}; sleep 600", format="pi")


async def make(folder):
    """Returns the repository, and the id of each run by its name."""
    repo, ids = make_repo(folder / "repo"), {}
    write(repo, {".sandreel/config.toml": 'sandbox = "none"\n'})

    async def run(name, agent, options):
        given = {"name": name, "prompt": "Go."} | options
        try:
            result = await sandreel.run(agent=agent, cwd=repo, **given)
        except sandreel.RunError as error:
            result = error.result
        ids[name] = result.run_id

    async def task(number):
        await fleet.run(name=f"job {number}", agent=scripted(f"fin '{DONE}' 1"), prompt="Go.")

    long = sandreel.command(f"awk -v rounds=3000 {shlex.quote(AGENT)}", format="claude-code")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(run, "hung", _hung_pi(folder), {"tool_timeout": 2})
        await run("markup", _marked_up(folder), {"name": MARKUP, "prompt": MARKUP})
        await run("haystack", _haystack(folder), {})
        await run("long", long, {})
        await run("unpriced", sandreel.command("echo Hello"), {})
    budget = sandreel.Budget(usd=2.5)
    with suppress(sandreel.SandreelError):
        async with sandreel.fleet("thrifty", max_parallel=1, budget=budget, cwd=repo) as fleet:
            await fleet.map(task, range(20))
    return repo, ids | {"thrifty": fleet.log.parent.name}
