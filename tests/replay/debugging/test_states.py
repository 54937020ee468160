"""The actors' states, and moving between them in Python and with the command."""

import os
import pty
import subprocess
import sys
import time

import pytest

from sandreel.events.reader import LogError
from sandreel.replay.debugging import debugger
from sandreel.replay.debugging.debugger import Debugger
from sandreel.replay.debugging.states import states_at
from tests.replay.recorded import (
    command,
    forged,
    report,
    seq_of,
    states_over,
    stored,
)
from tests.support.scenario import events


def test_the_states_are_the_machines_own(recorded):
    log = recorded["idle_timeout"]
    seq = seq_of(log, "ToolCalled")
    found = report("replay", log, "--until", seq)
    supervisor, agent = found["states"]["supervisor"], found["states"]["agent"]
    assert found["states"] == states_at(log, seq) and found["event"]["seq"] == seq
    assert (supervisor["phase"], supervisor["iteration"]) == ("waiting for the agent", 2)
    assert (supervisor["commits_landed"], supervisor["usage"]["cost_usd"]) == (1, 0.25)
    assert (agent["phase"], agent["open_tools"]) == ("working", ["Bash"])
    killed = states_at(log, seq_of(log, "TimerFired"))["agent"]
    assert (killed["phase"], killed["about_to_post"]) == ("killed", ["IdleKilled", "KillRequested"])
    before = states_at(log, seq_of(log, "TimerFired") - 1)["agent"]
    assert before["deadline"] == pytest.approx(events(log, "TimerFired")[0]["deadline"])


def test_until_prints_the_timeline_so_far_and_no_further(recorded):
    log = recorded["idle_timeout"]
    text = command("replay", log, "--until", seq_of(log, "BranchMoved"))[0]
    assert "Bash: make a" in text and "make test" not in text and "  supervisor  " in text
    assert "this log has 1 to" in command("replay", log, "--until", 999, status=2)[1]


@pytest.mark.timeout(180)
def test_every_phase_has_its_name(recorded, sample):
    phases = {}
    for log in (
        *(log for logs in sample.values() for log in logs),
        recorded["check"],
        recorded["hook"],
    ):
        for _, states in states_over(log):
            for actor, state in states.items():
                phases.setdefault(actor, set()).add(state["phase"])
        ended = events(log)[-1]["type"] in ("RunEnded", "FleetEnded")
        assert {state["phase"] == "ended" for state in states.values()} == {ended}
    assert phases["supervisor"] >= {
        *("setting up", "waiting for the prompt", "waiting for the agent", "saving the work"),
        *("landing", "waiting to restart", "validating the output"),
        *("holding the sandbox", "winding up", "restoring the workspace"),
    }
    assert phases["landing"] >= {"idle", "in the merge queue", "running the check"}
    assert "waiting for a reply" not in phases["supervisor"]
    assert phases["sandbox"] >= {"making the workspace", "starting the sandbox", "running a hook"}
    assert phases["agent"] == {"idle", "working", "in grace", "killed", "ended"}
    assert "running expressions" in phases["expander"] and "halted" in phases["fleet"]


def test_going_back_gives_what_a_fresh_replay_does(sample, monkeypatch):
    monkeypatch.setattr(debugger, "BLOCK", 16)
    [log] = sample["checked"]
    position = Debugger(log)
    for seq in range(position.end().record.seq, 0, -1):
        frame = position.seek(seq)
        assert (frame.record.seq, frame.states) == (seq, states_at(log, seq))


def test_a_debugger_follows_a_growing_log_and_stops_before_damage(tmp_path):
    lines = stored("run")[0].read_bytes().splitlines(keepends=True)
    log = tmp_path / "log"
    log.write_bytes(b"".join(lines[:5]))
    position = Debugger(log)
    assert position.run_to("ToolCalled") is None and position.step(99).record.seq == 5
    log.write_bytes(b"".join(lines[:20]) + b"rubbish\n")
    assert position.run_to("ToolCalled").record.event.summary == "wait"
    assert position.end().record.seq == 20 and position.step(-99).record.seq == 1
    with pytest.raises(LogError, match="line 21"):
        position.seek(21)


def test_commands_can_be_piped_in(recorded):
    log = recorded["idle_timeout"]
    first, second = (seq_of(log, "ToolCalled", which) for which in (0, 1))
    typed = "n 2\n\nb\ntoolcalled\n\nback ToolCalled\nb IdleKilled\n7\nend\nn\nq\nn\n"
    frames = report("replay", log, "--step", stdin=typed)
    seqs = [1, 3, 5, 4, first, second, first, 7, len(events(log))]
    assert [frame["event"]["seq"] for frame in frames] == seqs
    text, errors = command(
        "replay", log, "--step", "--until", second, stdin="why\ne\nx\ng", status=2
    )
    assert "open tool   Bash: make test" in text and '"summary": "make test"' in text
    assert "no command or event type 'x'" in errors and "`go` takes a number" in errors


def test_stepping_crosses_to_another_log_of_a_resumed_run(checkout):
    frames = report("replay", "bdd", "--step", stdin="end\nlog 1\nend\n", cwd=checkout)
    assert [frames[at]["event"]["outcome"]["status"] for at in (1, 3)] == ["completed", "cancelled"]


def test_stepping_says_so_once_it_has_passed_a_divergence(recorded, tmp_path):
    log = forged(recorded["completed"], tmp_path, lambda lines: lines[1].update(again=True))
    assert "diverges at event 2" in command("replay", log, "--step", stdin="n\n", status=1)[1]


@pytest.mark.slow
def test_commands_can_be_typed_at_a_terminal():
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "sandreel", "replay", stored("run")[0], "--step"]
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        screen = b""
        for prompts, keys in enumerate((b"ToolCalled\r", b"oops\r", b"quit\r"), 1):
            while screen.count(b"(replay) ") < prompts:
                screen += os.read(ours, 65536)
            os.write(ours, keys)
        while b"quit" not in screen:
            screen += os.read(ours, 65536)
    os.close(ours)
    assert process.returncode == 0 and b"open tools: Bash" in screen and b"'oops'" in screen


def test_speed_waits_as_the_run_did_but_never_long(recorded, tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))
    log = recorded["completed"]
    assert command("replay", log, "--speed", 8)[0] == command("replay", log)[0]
    assert now[0] == pytest.approx(events(log)[-1]["clock"] / 8)

    now[0] = 0
    slow = forged(log, tmp_path, lambda lines: lines[-1].update(clock=1e15))
    assert "cut short" in command("replay", slow, "--speed", 8)[0] and 3 < now[0] < 9
    for bad in ("0", "nan", "-1"):
        assert "above 0" in command("replay", log, f"--speed={bad}", status=2)[1]
