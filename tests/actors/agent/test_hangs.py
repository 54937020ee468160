"""What counts as progress, and what a CLI's own retries lead to, on a clock of the test's own."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from sandreel import command
from sandreel.actors.agent.adapters import FACTORIES
from sandreel.actors.agent.machine import AgentMachine
from sandreel.events.agent import (
    AgentFinished,
    AgentRequested,
    IdleKilled,
    PriceFound,
    PriceRequested,
    ToolFinished,
)
from sandreel.events.base import PauseNoticed, Record, TimerFired
from sandreel.events.commands import CommandExited, CommandOutput, CommandStarted, KillRequested
from sandreel.events.spec import Rules
from tests.actors.agent.dialects import fail, lines, recording, say
from tests.support.scenario import DONE
from tests.support.specs import run_spec

CLAUDE = "claude-code"
START = datetime(2027, 1, 1, 20, 0, tzinfo=UTC)
IDLE, TOOL = 600, 2000
BASH = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "make"}}
CALL = {"type": "assistant", "message": {"content": [BASH]}}
RETURN = {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "t"}]}}
HEARTBEAT = {"type": "tool_progress", "heartbeat": True}


class Driver:
    def __init__(self, name):
        spec = replace(run_spec(), rules=Rules(idle_timeout=IDLE, tool_timeout=TOOL))
        self.machine, self.found = AgentMachine(spec, [command("x", format=name)]), []
        self.at(0, AgentRequested(0))
        self.at(0, CommandStarted("agent-1", self.found[0].invocation))

    def at(self, clock, event):
        record = Record(1, START + timedelta(seconds=clock), clock, "agent", event)
        self.found += self.machine.take(record)
        return self.machine.deadline

    def prints(self, clock, *events):
        return self.writes(clock, lines(*events))

    def writes(self, clock, data, stream="stdout"):
        return self.at(clock, CommandOutput.of("agent-1", stream, data))

    def logs(self, clock, line):
        return self.writes(clock, f"{line}\n".encode(), "stderr")

    def time_out(self):
        self.at(self.machine.deadline, TimerFired(self.machine.deadline))

    def all(self, kind):
        return [event for event in self.found if isinstance(event, kind)]

    def exits(self, code=143):
        self.at(5000, CommandExited("agent-1", code))
        for asked in self.all(PriceRequested):
            self.at(5000, PriceFound(asked.model, (), "none"))
        return self.all(AgentFinished)[0].failure


def system(subtype, **fields):
    return {"type": "system", "subtype": subtype, **fields}


def opencode_log(fields):
    return f"timestamp=2027-01-01T20:00:00.000Z level=INFO run=1 {fields}"


@pytest.mark.parametrize(
    ("name", "heartbeat"),
    [
        (CLAUDE, HEARTBEAT),
        (CLAUDE, {"type": "stream_event", "event": {"type": "ping"}}),
        (CLAUDE, {"type": "keep_alive"}),
        (CLAUDE, system("status", status="compacting")),
        ("codex", {"type": "error", "message": "Reconnecting... waiting for network"}),
        ("copilot", {"type": "session.background_tasks_changed", "data": {}}),
    ],
)
def test_a_heartbeat_is_no_progress_wherever_a_read_cuts_it(name, heartbeat):
    agent, line = Driver(name), lines(heartbeat)
    assert agent.prints(10, say(name, "Working"), heartbeat) == 10 + IDLE
    for cut in range(len(line)):
        agent.writes(20, line[:cut])
        assert agent.writes(30, line[cut:]) == 10 + IDLE
    assert agent.prints(40, heartbeat, {"type": "new"}) == 40 + IDLE


def test_a_heartbeat_does_not_restart_the_grace():
    agent = Driver(CLAUDE)
    assert agent.prints(10, say(CLAUDE, DONE)) == agent.prints(40, HEARTBEAT) == 70


def test_a_call_stays_open_while_its_task_runs_in_the_background():
    agent = Driver(CLAUDE)
    started = system("task_started", task_id="b", tool_use_id="t")
    assert agent.prints(1, CALL, started, RETURN, say(CLAUDE, "Waiting")) == 1 + TOOL
    assert agent.all(ToolFinished) == []
    assert agent.prints(2, system("task_notification", task_id="b")) == 2 + IDLE
    assert agent.all(ToolFinished) == [ToolFinished("t", False)]


def test_a_task_that_ends_before_its_call_leaves_the_call_open():
    agent = Driver(CLAUDE)
    task = [
        system(kind, task_id="b", tool_use_id="t") for kind in ("task_started", "task_notification")
    ]
    assert agent.prints(1, CALL, *task) == 1 + TOOL
    assert agent.prints(2, RETURN) == 2 + IDLE


@pytest.mark.parametrize(
    ("name", "event"),
    [(CLAUDE, system("task_started", task_id="b")), ("copilot", {"type": "assistant.idle"})],
)
def test_a_task_of_no_open_call_counts_as_an_open_tool(name, event):
    agent = Driver(name)
    agent.prints(1, event)
    agent.time_out()
    assert agent.all(IdleKilled) == [IdleKilled(TOOL, "background task")]


def test_opencodes_log_tells_of_tools_and_subagents_and_the_rest_is_no_progress():
    agent = Driver("opencode")
    assert (
        agent.logs(1, opencode_log('message=evaluated permission=bash pattern="a b"')) == 1 + TOOL
    )
    assert agent.logs(2, opencode_log("message=stream small=false mode=subagent")) == 2 + IDLE
    assert agent.logs(3, opencode_log("message=cleanup")) == 2 + IDLE


def test_a_pause_is_left_out_of_silence_and_of_the_grace():
    agent = Driver(CLAUDE)
    assert agent.at(5100, PauseNoticed(5000)) == 5000 + IDLE
    agent.prints(5200, say(CLAUDE, DONE))
    assert agent.at(9210, PauseNoticed(4000)) == 9260
    assert agent.prints(9250, say(CLAUDE, DONE)) == 9310


@pytest.mark.parametrize("name", FACTORIES)
def test_a_stream_with_no_result_has_failed_though_it_signalled_and_exited_with_0(name):
    whole, cut = Driver(name), Driver(name)
    whole.writes(1, recording(name, "commit"))
    assert whole.exits(0) is None
    cut.writes(1, recording(name, "commit").split(b"\n")[0] + b"\n")
    if name != "pi":  # Its last message is its result.
        cut.prints(2, say(name, DONE))
    assert "without reporting a result" in cut.exits(0).message
    assert cut.all(AgentFinished)[0].signal is None


@pytest.mark.parametrize("more", [CALL, say(CLAUDE, DONE)])
def test_a_result_that_more_work_follows_is_not_the_final_one(more):
    agent = Driver(CLAUDE)
    agent.prints(1, {"type": "result", "result": "Started"}, more)
    assert agent.exits(0).kind == "agent"


@pytest.mark.parametrize(
    ("name", "zone", "words", "seconds"),
    [
        ("codex", "+0000", "or try again at 10:40 PM.", 2 * 3600 + 41 * 60),
        ("codex", "-0330", "Try again at 5:30 PM.", 3660),
        ("codex", "+0900", "Try again at 12:00 PM.", 7 * 3600 + 60),
        ("codex", "+0000", "Try again at 12:05 AM.", 4 * 3600 + 360),
        ("codex", "+0000", "Try again at 8:00 PM.", 60),
        ("codex", "+0100", "try again at Jan 3rd, 2027 9:00 PM.", 2 * 86400 + 60),
        ("codex", "+0000", "try again at Feb 31st, 2027 9:00 PM.", None),
        ("codex", "+0000", "Try again in 2 days 1 hour 5 minutes.", 2 * 86400 + 3900),
        ("codex", "+0000", "Try again later.", None),
        ("codex", "+0000", "Please try again in 1.2s.", None),
        ("gemini", "", "Your quota will reset after 2h3m4s.", 7384),
        ("gemini", "", "Your quota will reset after 4s.", 4),
        ("gemini", "", "Your quota will reset after 0s.", None),
        ("gemini", "", "Please retry in 900.5s.", 900.5),
        ("gemini", "", "Please retry in 900ms.", None),
        ("pi", "", "Try again in ~90 min.", 5400),
        ("copilot", "", "Please try again in 3 hours.", 10800),
    ],
)
def test_a_reset_time_is_read_from_the_clis_words(name, zone, words, seconds):
    agent = Driver(name)
    error = fail(name, f"You have hit your usage limit. {words}")
    agent.prints(0, {"type": "sandreel.zone", "offset": zone}, error, {"type": "agent_settled"})
    failure = agent.exits(1)
    assert failure.kind == "rate_limit"
    assert failure.resets_at == (seconds and START.timestamp() + seconds)


def test_a_cli_may_wait_briefly_by_itself_and_is_ended_if_it_announces_a_long_wait():
    agent = Driver(CLAUDE)
    agent.prints(1, system("api_retry", error_status=429, retry_delay_ms=60_000))
    assert not agent.all(KillRequested)
    agent.prints(70, system("api_retry", error_status=429, retry_delay_ms=3_600_000))
    assert agent.all(KillRequested)
    failure = agent.exits()
    assert (failure.kind, failure.resets_at) == ("rate_limit", START.timestamp() + 3670)


@pytest.mark.parametrize(
    ("error", "kind", "resets_after"),
    [("Slow down", "rate_limit", 990), ("Overloaded", "overloaded", None)],
)
def test_opencode_asleep_after_a_failed_request_is_not_idle(error, kind, resets_after):
    agent = Driver("opencode")
    assert agent.logs(0, opencode_log(f'message="stream error" error.error="{error}"')) == 90
    agent.time_out()
    failure = agent.exits()
    assert failure.kind == kind and not agent.all(IdleKilled)
    assert failure.resets_at == (resets_after and START.timestamp() + resets_after)


def test_a_hang_after_a_retry_that_worked_is_idleness():
    agent = Driver("gemini")
    agent.logs(1, "Attempt 1 failed with status 503. Retrying with backoff... ApiError")
    agent.prints(2, say("gemini", "Back"))
    agent.time_out()
    assert agent.exits().kind == "idle_timeout"
