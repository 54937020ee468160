"""A fleet that is stopped and resumed, recorded under today's rules.

It has a step, a run with a restart and a check, a run that goes idle, and a warm sandbox whose run
the stop cuts short. The stored logs of 0.1.0 have the same, but replay only in part.
"""

from contextlib import suppress

import sandreel
from sandreel import Branch, Output, RunError, Supervision
from sandreel.actors.runtime import STOP_FILE
from sandreel.events.agent import ToolCalled
from tests.support.repos import commit
from tests.support.scenario import scripted

CHECKED = """case $(start) in
1) fail 429 ;;
2) work a; fin "<n>1</n> $DONE" 0.5 ;;
*) work b; fin "<n>2</n> $DONE" 0.5; sleep 600 ;;
esac"""


async def record_sample_fleet(repo):
    commit(repo, {"p.md": "Task !`echo 1`; answer in <n> tags."})
    with suppress(sandreel.FleetStopped):
        async with sandreel.fleet("sample", cwd=repo) as first:
            await _script(first, repo, stop=True)
    (repo / ".git/go").touch()
    async with sandreel.fleet("sample", cwd=repo, resume=first.id) as second:
        await _script(second, repo, stop=False)


async def _script(fleet, repo, *, stop):
    def watch(record):
        if stop and isinstance(record.event, ToolCalled):
            fleet.log.with_name(STOP_FILE).touch()

    sandbox = sandreel.no_sandbox()
    await fleet.step("list", lambda: [1])
    await fleet.run(
        name="checked",
        agent=scripted(CHECKED),
        sandbox=sandbox,
        prompt_file=repo / "p.md",
        max_iterations=3,
        grace=0.1,
        hooks=["true"],
        check="test -e b",
        output=Output.object("n", int),
        supervision=Supervision(backoff=0.01),
    )
    with suppress(RunError):
        silent = sandreel.command("touch half; sleep 600")
        await fleet.run(name="idle", agent=silent, sandbox=sandbox, prompt="Go.", idle_timeout=0.2)
    async with fleet.open_sandbox(name="warm", sandbox=sandbox, strategy=Branch("b")) as box:
        await box.exec("true")
        waits = f'tool wait; test -e {repo}/.git/go || sleep 600; work c; fin "$DONE"'
        await box.run(name="resumed", agent=scripted(waits), prompt="Go.", on_event=watch)
