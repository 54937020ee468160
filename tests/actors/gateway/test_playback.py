"""Noise and values that are carried over, and which recorded answer a request gets, and when."""

import json
from types import SimpleNamespace

import pytest
import trio
from msgspec.structs import replace

from sandreel.actors.gateway.answers import events_of, join_deltas
from sandreel.actors.gateway.playback import wire
from sandreel.actors.gateway.playback.messages import Call, Tail, calls_in, is_whole
from sandreel.actors.gateway.playback.player import PATIENCE, Player, Script
from sandreel.actors.gateway.playback.record import Exchange
from sandreel.actors.gateway.playback.values import Values
from sandreel.events import rerun
from sandreel.events.commands import CommandStarted, Invocation
from sandreel.events.gateway import ExchangeRequested
from sandreel.events.secrets import Secrets
from tests.actors.gateway.test_machine import Gate
from tests.support import mock_model
from tests.support.specs import run_spec

OLD, NEW = "3f9a1c2e" * 5, "b7d04e11" * 5


@pytest.mark.parametrize(
    ("call", "old", "new"),
    [
        ("git commit", "[main 3f9a1c2] Add it", "[main b7d04e1] Add it"),
        (
            "git log",
            "Date:   Fri Jan 1 01:02:03 2027 +0000",
            "Date:   Sat Jan 2 11:12:13 2027 +0000",
        ),
        ("date", "Fri Jan  1 01:02:03 UTC 2027", "Mon Feb 15 09:00:00 UTC 2027"),
        ("ls -l", "-rw-r--r-- 1 a a 5 Jan  1 01:02 x", "-rw-r--r-- 1 a a 5 Mar 12 13:14 x"),
        ("pytest", "=== 3 passed in 9.52s ===", "== 3 passed in 10.03s =="),
        ("make", "2027-01-01T01:02:03.456Z built", "2027-01-02T01:02:09.001Z built"),
        ("time make", "real\t0m0.052s", "real\t1m2.113s"),
        (
            "ls",
            "Chunk ID: 123456\nWall time: 0.1 seconds",
            "Chunk ID: ab12cd\nWall time: 2 seconds",
        ),
        ("serve & echo $!", "41", "1207"),
        ("serve", "Listening on localhost:40123", "Listening on localhost:39001"),
        ("mktemp", "/tmp/tmp.Ab3dE6gH9j", "/tmp/tmp.Zy1xW4vU7t"),
        ("prove", "not ok 1\n# Failed\nreal 0m0.3s", "# Failed\nreal 0m0.2s\nnot ok 1"),
        ("Grep x", "a.py\nb.py", "b.py\na.py"),
        ("Read", "text", "text\n<system-reminder>Keep a list.</system-reminder>"),
        ("pwd", "/home/ada/tree/src", "/workspace/src"),
    ],
)
def test_noise_is_left_out(call, old, new):
    assert Values({"/home/ada/tree": "/workspace"}).compare(call, old, new) == ""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("3 passed in 1.2s", "4 passed in 1.3s"),
        ("Exit code 0", "Exit code 1"),
        ("Process exited with code 0", "Process exited with code 1"),
        ("node v20.1.0", "node v22.1.0"),
        ("total: 1234567", "total: 7654321"),
        ("[INFO] rows: 1234567", "[INFO] rows: 7654321"),
        ("[1, 1234567]", "[1, 7654321]"),
        ("a" * 64, "b" * 64),
        ("if x:\n  y", "if x:\n    y"),
        ("1\n2", "2\n1"),
        ("done", "done\nwarning"),
        ("/tmp/config.old: missing", "/tmp/config.new: missing"),
        ('{"id": 17}', '{"id": 18}'),
        ("timeout = 30s", "timeout = 60s"),
    ],
)
def test_anything_else_is_shown(old, new):
    diff = Values({}).compare("cat out", f"[main 3f9a1c2] x\n{old}", f"[main b7d04e1] x\n{new}")
    assert f"+{new.splitlines()[-1]}" in diff or f"+{new.splitlines()[0]}" in diff
    assert "3f9a1c2" not in diff


@pytest.mark.parametrize(
    "output",
    [
        "[main {}] Add it\n 1 file changed, 1 insertion(+)",
        f"[{'long/' * 12}name {{}}] Add\n 2 files changed, 1 deletion(-)",
        "[detached HEAD {}] Add it\n Author: A <a@example.com>\n 1 file changed",
        "[a,b] (root-commit) {}] Add\n Committer: root <root@localhost>",
        "Output: [main {}] Revert\n Date: Fri Jan 1 01:02:03 2027 +0000",
        "[main {}] \n 1 file changed, 1 insertion(+)",
    ],
)
def test_a_commits_hash_of_digits_alone_is_carried(output):
    values = Values({})
    assert not values.compare("make release", output.format(1234567), output.format(7654321))
    assert values.carry({"input": "git show 1234567"}) == {"input": "git show 7654321"}


@pytest.mark.parametrize(
    ("call", "line", "other"),
    [
        ("make size", "[bytes {}] done", "9999999"),
        ("make size; git commit", "[bytes {}] done\n[main 1a2b3c4] x\n 1 file changed", "9999999"),
        ("du -s .git | ./format", "INFO [size {}] ok", "9999999"),
        ("git log -1 --format=%s", "Bump [build {}] now", "2000001"),
        ("git log -1 --format=%s --shortstat", "Bump [build {}] now\n 1 file changed", "2000001"),
        ("make size; git commit", "[total bytes {}] done", "9999999"),
        ("make size; git commit", "[bytes {}] done", "999999999"),
        ("python array.py; git commit", "[1000000 {}]", "9999999"),
    ],
)
def test_a_number_in_brackets_is_not_taken_for_a_commit(call, line, other):
    values, later = Values({}), {"input": {"command": "echo LIMIT = 2000000"}}
    assert other in values.compare(call, line.format(2000000), line.format(other))
    assert values.carry(later) == later


@pytest.mark.parametrize("dialect", ["anthropic", "responses", "chat", "gemini"])
def test_changed_ids_reach_the_arguments_of_later_calls_and_nothing_else(dialect):
    values = Values({})
    values.compare("x", f"{OLD} pid 45\n/tmp/tmp.aaaaaaaa", f"{NEW} pid 61\n/tmp/tmp.bbbbbbbb")
    command = "git show {}; kill -9 {}; sleep 45; cat /tmp/tmp.{}/file"
    given = {"command": command.format(OLD[:9], 45, "a" * 8), "session_id": 45, "lines": 45}
    reply = mock_model.Reply(f"It is {OLD}.", ("call-1", "Bash", given))
    sent = [data for _, data in getattr(mock_model, dialect)("m", reply) if data != "[DONE]"]
    recorded, _ = join_deltas(dialect, json.loads(json.dumps(sent)))
    assert is_whole(recorded) and not is_whole(sent[:2])

    served = events_of(wire.encode(dialect, values.carry(recorded), streamed=True)[1])
    assert [call.name for call in calls_in(served)] == ["Bash"]
    text = json.dumps(served).replace("\\", "")
    assert command.format(NEW[:9], 61, "b" * 8) in text and f"git show {OLD[:9]}" not in text
    assert '"session_id": 61, "lines": 45' in text and f"It is {OLD}." in text


def said(call, result="ok"):
    use = {"type": "tool_use", "id": call, "name": "Bash", "input": {"command": "make"}}
    returned = {"type": "tool_result", "tool_use_id": call, "content": result}
    return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [returned]}]


def opening(task):
    return [{"role": "user", "content": f"Today is a day like any other. Your task is to {task}."}]


def exchange(turn, history, call, asked_at, answered_at, command="make"):
    tail = Tail.of(reversed(history))
    use = {"type": "tool_use", "id": call, "name": "Bash", "input": {"command": command}}
    return Exchange(
        key=tail.key,
        tail=lambda: tail,
        events=lambda: [{"type": "message", "content": [use]}],
        calls=[Call(call, "Bash", {})],
        turn=turn,
        asked_at=asked_at,
        answered_at=answered_at,
    )


class Playing:
    def __init__(self, *exchanges, until=None):
        start = rerun.RecordedStart(iteration=1, attempt=1, agent=0, prompt="")
        recorded = rerun.RerunSpec(run_id="r", hash="", starts=(start,), until=until)

        async def nothing(*_):
            return []

        commits, self.facts = SimpleNamespace(rewind=nothing, adopt=nothing), []
        self.player = Player(
            Script([list(exchanges)], [""], "/workspace", commits, nothing),
            replace(run_spec(), rerun=recorded),
            SimpleNamespace(box=None, env={}),
            SimpleNamespace(secrets=Secrets({}, ""), path=None),
            self.facts.append,
        )
        self.player.hear(CommandStarted("agent-1", Invocation(argv=(), agent=0)))

    async def ask(self, history, tools=1):
        """The call that the answer makes, or else its status. None if no answer comes."""
        asked = ExchangeRequested(1, 0, "POST", "/v1/messages", own_tools=tools)
        with trio.move_on_after(1000):
            response = await self.player.answer(asked, {"messages": history})
            calls = calls_in(json.loads(await response.aread()))
            return calls[0].id if calls else response.status
        return None

    def told(self, kind):
        return [fact for fact in self.facts if isinstance(fact, kind)]


def with_subagents():
    return Playing(
        exchange(1, opening("lead"), "spawn", 0, 1),
        exchange(2, opening("write a"), "a", 2, 3),
        exchange(3, said("a"), "a-done", 4, 5),
        exchange(4, opening("write b"), "b", 2, 6),
    )


async def test_subagents_get_their_own_answers_in_the_recorded_order(autojump_clock):
    playing, order = with_subagents(), []

    async def subagent(*histories):
        for history in histories:
            order.append(await playing.ask(history))
            await trio.sleep(5)

    assert await playing.ask(opening("lead")) == "spawn"
    async with trio.open_nursery() as nursery:
        nursery.start_soon(subagent, opening("write b"))
        await trio.sleep(1)
        nursery.start_soon(subagent, opening("write a"), said("a", "failed"))
    assert order == ["a", "a-done", "b"]
    [differed] = playing.told(rerun.ResultDiffered)
    assert (differed.difference.at.turn, differed.difference.diff) == (2, "-ok\n+failed")


async def test_a_turn_that_never_comes_holds_the_others_up_only_for_a_while(autojump_clock):
    playing = with_subagents()
    await playing.ask(opening("lead"))
    assert await playing.ask(opening("write b")) == "b" and trio.current_time() == PATIENCE


@pytest.mark.parametrize(("command", "waits"), [("serve &", 7), ("a && b 2>&1", 0)])
async def test_a_background_process_gets_the_time_that_it_had(command, waits, autojump_clock):
    playing = Playing(
        exchange(1, opening("serve"), "start", 0, 3, command),
        exchange(2, said("start"), "x", 4, 11),
    )
    await playing.ask(opening("serve"))
    assert await playing.ask(said("start")) == "x" and trio.current_time() == waits


async def test_only_a_request_without_tools_may_go_unanswered_and_go_on(autojump_clock):
    playing = with_subagents()
    await playing.ask(opening("lead"))
    assert await playing.ask(opening("lead"), tools=0) == 400
    assert await playing.ask([{"role": "user", "content": "Quite another thing."}]) is None
    assert [one.side for one in playing.told(rerun.AnswerMissing)] == [True, False]
    assert await playing.ask(opening("write a")) is None


def test_only_hooks_reach_what_the_original_could():
    gate = Gate("given.test", learned=("packages.test:443",))
    recorded = rerun.RerunSpec(run_id="r", hash="", starts=(), set_up_hosts=("forge.test",))
    gate.machine = type(gate.machine)(replace(gate.spec, rerun=recorded))
    places = ("given.test", "packages.test", "forge.test")
    only_given = ["allow_hosts", "not_allowed", "not_allowed"]
    assert list(map(gate.ask, places)) == only_given
    for role in ("agent", "check", "shell", "commit"):
        gate.run(role=role, agent=0 if role == "agent" else None)
        assert list(map(gate.ask, places)) == only_given
    gate.run(role="hook")
    assert list(map(gate.ask, places)) == ["allow_hosts", "set_up", "allow_hosts"]
