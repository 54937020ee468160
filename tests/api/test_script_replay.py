import contextlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest
import trio
import trio.testing

import sandreel
from sandreel import Budget, FleetStopped, Output, RunError, ScriptChanged, UsageError, fleet
from sandreel.api.maintenance.export import export
from sandreel.cli import invoke
from tests.support.repos import git, make_repo, write
from tests.support.scenario import cli, rechain, scripted

CONFIG = {".sandreel/config.toml": 'sandbox = "none"\n'}


def state_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def play(script, cwd, **options):
    """What the script noted, how it ended, and the fleet."""
    notes = []
    try:
        async with fleet("f", cwd=cwd, **options) as f:
            await script(f, notes.append)
    except (RunError, FleetStopped, ZeroDivisionError) as error:
        notes.append((type(error), str(error)))
    return notes, f


async def replays_alike(script, repo, monkeypatch, **options):
    write(repo, CONFIG)
    notes, f = await play(script, repo, **options)
    before = state_of(repo)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        again, replayed = await play(script, repo, replay=f.id)
    assert (again, replayed.result, state_of(repo)) == (notes, f.result, before)
    return notes, f


@dataclass
class Answer:
    n: int


class Refused(Exception):
    def __init__(self, code):
        super().__init__(f"refused with {code}")
        self.code = code


def refuse(code):
    raise Refused(code)


async def test_every_kind_of_call_is_answered_as_it_was(repo, monkeypatch):
    async def script(f, note):
        note(await f.step("list", lambda: [os.urandom(4).hex()]))
        agent = scripted(r"""work a; fin '<n>{\"n\": 1}</n>' 0.5""")
        options = {"output": Output.object("n", Answer), "strategy": sandreel.Branch("side")}
        note(await f.run(prompt="<n>", agent=agent, **options))
        note(await f.land("side"))
        note(
            await f.map(
                lambda one: f.run(prompt="Go.", agent=scripted("exit 3"), copy=one), [[], ["x"]]
            )
        )
        async with f.open_sandbox() as box:
            note(await box.exec("echo $$; exit 2"))
            note(await box.run(prompt="Go.", agent=scripted("fin ok")))
        note(box.result)
        with pytest.raises(sandreel.SetupError) as caught:
            async with f.open_sandbox(name="broken", hooks=["false"]):
                note("never")
        note(caught.value.result)
        await f.run(prompt="Go.", agent=scripted("fail 401"))

    notes, _ = await replays_alike(script, repo, monkeypatch)
    assert notes[1].output == Answer(1) and notes[-1][0] is sandreel.AuthError
    assert [result.error.kind for result in notes[3]] == ["agent", "usage"]


async def test_a_step_raises_what_it_raised(repo, monkeypatch):
    async def script(f, note):
        with pytest.raises(Refused) as own:
            await f.step("own", refuse, 7)
        with pytest.raises(FileNotFoundError) as missing:
            await f.step("file", open, "/no/such/file")
        with pytest.raises(subprocess.CalledProcessError) as failed:
            await f.step("command", subprocess.check_call, ["false"])
        with pytest.raises(UsageError, match="return JSON"):
            await f.step("odd", object)
        note([str(caught.value) for caught in (own, missing, failed)])
        note((own.value.code, missing.value.errno, failed.value.returncode, failed.value.cmd))
        await f.step("fatal", lambda: 1 / 0)

    notes, _ = await replays_alike(script, repo, monkeypatch)
    assert notes[1:] == [(7, 2, 1, ["false"]), (ZeroDivisionError, "division by zero")]


async def test_calls_side_by_side_return_in_the_recorded_order(repo, monkeypatch):
    order = [3, 0, 5, 1, 4, 2]

    async def script(f, note):
        done = [trio.Event() for _ in order]

        async def wait(n):
            if place := order.index(n):
                await done[order[place - 1]].wait()
            return n * n

        async def one(n):
            note((n, await f.step("same name", wait, n)))
            done[n].set()

        async with trio.open_nursery() as nursery:
            for n in range(6):
                nursery.start_soon(one, n)

    notes, f = await replays_alike(script, repo, monkeypatch)
    assert notes == [(n, n * n) for n in order]
    for _ in range(10):
        assert (await play(script, repo, replay=f.id))[0] == notes


async def test_timeouts_races_and_a_spent_budget_come_again(repo, monkeypatch):
    async def script(f, note):
        with trio.move_on_after(0.05) as timeout:
            await f.step("slow", trio.sleep_forever)
        async with trio.open_nursery() as race:
            race.start_soon(lambda: f.run(prompt="Lose.", agent=scripted("sleep 60")))
            note(await f.step("win", trio.sleep, 0.05))
            race.cancel_scope.cancel()
        note(timeout.cancelled_caught)
        for _ in range(2):
            note(await f.run(prompt="Go.", agent=scripted("fin ok 2")))

    notes, _ = await replays_alike(script, repo, monkeypatch, budget=Budget(usd=1))
    assert (notes[1], notes[-1][0]) == (True, sandreel.BudgetError)


@pytest.mark.slow
async def test_a_stopped_fleet_and_its_resumption_each_replay(repo, monkeypatch):
    async def script(f, note):
        async with f.open_sandbox(name="closed") as box:
            note(await box.exec("echo $$"))
        async with f.open_sandbox(name="open") as box:
            note(await box.run(prompt="Go.", agent=scripted("fin ok")))
            stop = "true" if "." in f.id else f"touch {f.log.parent}/stop; sleep 60"
            note(await box.exec(stop))

    notes, f = await replays_alike(script, repo, monkeypatch)
    assert (len(notes), notes[-1][0]) == (3, FleetStopped)
    assert (await replays_alike(script, repo, monkeypatch, resume=f.id))[0][2].ok
    assert (await play(script, repo, replay=f.log))[0] == notes


@pytest.fixture(scope="module")
def _three_steps(tmp_path_factory):
    async def script(f, _):
        await f.map(lambda name: f.step(name, str, 1), "ab")
        await f.step("c", str, 1)

    return trio.run(play, script, make_repo(tmp_path_factory.mktemp("steps")))[1].log


@pytest.mark.parametrize(
    ("calls", "words"),
    [
        ("a1 b2", "its call `b` differs from the record in its arguments"),
        ("a1 b1 d1", "a call `d` that the log lacks; the next there is `c`"),
        ("a1 b1 c1 c1", "a call `c` that the log lacks; it has no more"),
        ("a1 b1", "ended without calling `c`"),
        ("c1 a1 b1", "later than it did"),
    ],
)
async def test_a_change_is_said_even_if_the_script_catches_it(
    _three_steps, tmp_path, autojump_clock, calls, words
):
    autojump_clock.autojump_threshold = 0.001

    async def script(f, _):
        for name, argument in calls.split():
            with contextlib.suppress(Exception):
                await f.step(name, pytest.fail, int(argument))

    with pytest.raises(ScriptChanged, match=words):
        await play(script, tmp_path, replay=_three_steps)


async def test_replay_ends_where_a_crashed_log_does_and_starts_nothing(_three_steps, repo):
    async def script(f, _):
        with pytest.raises(UsageError, match="outside the fleet cannot be replayed"):
            await sandreel.run(prompt="Go.", cwd=repo)
        await f.map(lambda name: f.step(name, str, 1), "ab")
        await f.step("c", str, 1)

    for cut in (3, 4, 6):
        log = shutil.copy(_three_steps, repo / "log")
        rechain(log, lambda lines, cut=cut: lines.__delitem__(slice(-cut, None)))
        with pytest.raises(UsageError, match="The log ends before the call `c` does"):
            await play(script, repo, replay=log)
    assert not (repo / ".sandreel").exists()


SCRIPT = """import trio
from sandreel import fleet

async def main():
    for name in ("first", "second"):
        async with fleet(name) as f:
            number = await f.step("pick", lambda: open("picked", "a").write("x") + 41)
            breakpoint()

trio.run(main)
"""


@pytest.mark.slow
def test_a_breakpoint_works_under_the_command_and_under_python(repo):
    write(repo, {"script.py": SCRIPT})
    cli(repo, "start", "script.py", env={"PYTHONBREAKPOINT": "0"})
    for argv, env in [
        (["-m", "sandreel", "start", "script.py", "--replay", "last"], {}),
        (["script.py"], {"SANDREEL_REPLAY": "last"}),
    ]:
        typed = "p name, number\nc\n" * 2
        options = {"input": typed, "text": True, "env": os.environ | env, "cwd": repo}
        shown = subprocess.check_output([sys.executable, *argv], **options)
        assert "('first', 42)" in shown and "('second', 42)" in shown
    write(repo, {"script.py": SCRIPT.replace("pick", "choose", 1)})
    refused = cli(repo, "start", "script.py", "--replay", "last", status=2)
    assert "script.py, line 7: The script has changed" in refused.stderr
    write(repo, {"script.py": ""})
    assert "never opened" in cli(repo, "start", "script.py", "--replay", "last", status=2).stderr
    assert (repo / "picked").read_text() == "xx"


AGENT = """if grep -q '<plan>'; then echo '<plan>{"ids": ["one", "two"]}</plan>'
else name=$(git branch --show-current | tr / -); echo x >> $name; git add .; git commit -qm Work; fi
echo '<promise>COMPLETE</promise>'"""


@pytest.mark.slow
@pytest.mark.parametrize("template", ["simple-loop", "parallel-planner-with-review"])
def test_a_template_replays_from_an_archive_with_no_repository(
    repo, tmp_path, monkeypatch, capsys, template
):
    monkeypatch.chdir(repo)
    assert invoke(["init", "--template", template, "--sandbox", "none", "--yes"]) == 0
    shutil.rmtree(".sandreel/tasks")
    write(repo, {f".sandreel/tasks/{name}.md": f"# {name}\n\nDo it.\n" for name in ("one", "two")})
    write(repo, {".sandreel/config.toml": f"sandbox = 'none'\nagent_command = '''{AGENT} '''\n"})
    capsys.readouterr()
    assert invoke(["start"]) == 0
    assert "2 tasks: 2 done" in capsys.readouterr().out

    git(repo, "branch", "--force", "sandreel/task-one")
    before = state_of(repo)
    assert invoke(["start", "--replay", "last"]) == 0
    report = capsys.readouterr().out.partition("RUN ")[0]
    assert report.count("merged into main, and closed") == 2 and state_of(repo) == before

    elsewhere = tmp_path / "elsewhere"
    shutil.copytree(".sandreel", elsewhere / ".sandreel", ignore=shutil.ignore_patterns("runs"))
    archive = trio.run(export, "last", elsewhere).path
    monkeypatch.chdir(elsewhere)
    monkeypatch.setenv("PATH", "")
    assert invoke(["start", "--replay", archive.name]) == 0
    assert capsys.readouterr().out.startswith(report)


async def test_a_steps_secrets_are_masked_and_come_back_only_from_ones_own_log(repo, tmp_path):
    async def script(f, note):
        note(await f.step("read", lambda: "my-token"))
        with pytest.raises(Refused) as caught:
            await f.step("fail", lambda: refuse("my-token"))
        note(caught.value.code)

    write(repo, {".sandreel/.env": "MY_TOKEN=my-token\n"})
    _, f = await play(script, repo)
    assert b"my-token" not in f.log.read_bytes()
    assert (await play(script, repo, replay=f.id))[0] == ["my-token"] * 2
    notes, _ = await play(script, repo, replay=shutil.copy(f.log, tmp_path))
    assert [note[:16] for note in notes] == ["[secret:MY_TOKEN"] * 2
