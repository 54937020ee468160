"""Runs that an asyncio program awaits."""

import asyncio
import subprocess
import sys
import threading

import pytest

import sandreel
from tests.api.test_conversations import Diarist
from tests.support.repos import git
from tests.support.scenario import PATIENCE, alive, events, logs, run, wait_until


def outcome_of(repo):
    (log,) = logs(repo)
    return events(log, "RunEnded")[0]["outcome"]


def test_runs_go_side_by_side_and_their_observers_run_in_the_callers_loop(repo, tmp_path):
    def meet(mine, other):
        return f"touch {tmp_path}/{mine}; until [ -e {tmp_path}/{other} ]; do sleep 0.05; done"

    async def main():
        seen, loop = [], asyncio.get_running_loop()

        def observe(record):
            seen.append((record.seq, asyncio.get_running_loop() is loop, record.event))

        good, bad = await asyncio.gather(
            run(repo, f"{meet('a', 'b')}; work a; say $DONE", on_event=observe),
            run(repo, f"{meet('b', 'a')}; exit 3"),
            return_exceptions=True,
        )
        assert good.ok and isinstance(bad, sandreel.AgentError)
        assert seen == sorted(seen, key=lambda one: one[0]) and all(one[1] for one in seen)
        assert type(seen[-1][2]).__name__ == "RunEnded"
        with pytest.raises(sandreel.UsageError, match="promt"):
            await sandreel.run(promt="Go.", cwd=repo)

    asyncio.run(main())
    assert (repo / "a").exists()
    wait_until(lambda: "sandreel" not in [thread.name for thread in threading.enumerate()])


def test_a_result_is_resumed_forked_and_exported_also_from_a_later_loop(repo, tmp_path):
    ends = []

    def observe(record):
        if type(record.event).__name__ == "RunEnded":
            ends.append(asyncio.get_running_loop())

    first = asyncio.run(run(repo, "", agent=Diarist(), prompt=": one", on_event=observe))

    async def main():
        results = first.resume(": two"), first.fork(": three")
        again = sandreel.fork(first.run_id, agent=Diarist(), cwd=repo)
        texts = [one.text for one in await asyncio.gather(*results, again)]
        assert texts == [": one\n: two\n", ": one\n: three\n", ": one\n"]
        assert ends[1:] == [asyncio.get_running_loop()] * 2
        await sandreel.export(first.run_id, tmp_path / "first.zip", commits=True, cwd=repo)

    asyncio.run(main())
    assert (tmp_path / "first.zip").exists()


def test_cancelling_even_twice_stops_the_agent_saves_its_work_and_lands_nothing(repo):
    head = git(repo, "rev-parse", "HEAD")

    async def main():
        def observe(record):
            if type(record.event).__name__ in ("ToolCalled", "AbortRequested"):
                task.cancel()

        script = "work a; echo x > b; tool wait; sleep 600.411; say $DONE"
        task = asyncio.create_task(run(repo, script, on_event=observe))
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not alive("sleep 600.411")
        return outcome_of(repo)

    outcome = asyncio.run(main())
    assert outcome["status"] == "cancelled" and git(repo, "rev-parse", "HEAD") == head
    assert git(repo, "show", f"{outcome['saved_ref']}:a", f"{outcome['saved_ref']}:b") == "a\nx"


@pytest.mark.slow
def test_ctrl_c_stops_the_run_in_order(repo):
    program = """if True:
        import asyncio, os, signal, sandreel
        def see(record):
            if type(record.event).__name__ == "AgentSpoke":
                os.kill(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        agent = sandreel.command("echo x > a; echo started; sleep 600.412")
        sandbox = sandreel.no_sandbox()
        asyncio.run(sandreel.run(prompt="Go.", agent=agent, sandbox=sandbox, on_event=see))
    """
    argv = [sys.executable, "-c", program]
    done = subprocess.run(argv, cwd=repo, capture_output=True, text=True, timeout=PATIENCE)
    assert done.stderr.endswith("KeyboardInterrupt\n") and not alive("sleep 600.412")
    assert git(repo, "show", f"{outcome_of(repo)['saved_ref']}:a") == "x"


def test_what_needs_trio_says_so(repo):
    async def enter(block):
        async with block:
            pytest.fail("it opened")

    for name, call in {
        "fleet": lambda: enter(sandreel.fleet("f", cwd=repo)),
        "open_sandbox": lambda: enter(sandreel.open_sandbox(cwd=repo)),
        "interactive": lambda: sandreel.interactive(cwd=repo),
    }.items():
        with pytest.raises(sandreel.UsageError, match=f"`{name}` works only under trio"):
            asyncio.run(call())
    assert not logs(repo)
