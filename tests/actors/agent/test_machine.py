"""The Agent machine's timers, on a clock of the test's own."""

from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from sandreel import command
from sandreel.actors.agent.lines import LineSplitter
from sandreel.actors.agent.machine import AgentMachine
from sandreel.events.agent import AgentRequested
from sandreel.events.base import Decision, Record, TimerFired
from sandreel.events.commands import CommandExited, CommandOutput, CommandStarted
from tests.support.scenario import DONE
from tests.support.specs import run_spec


class Driver:
    def __init__(self):
        self.machine = AgentMachine(run_spec(), [command("x")])
        [requested] = self.at(0, AgentRequested(0))
        self.at(0, CommandStarted("agent-1", requested.invocation))

    def at(self, clock, event):
        found = self.machine.take(Record(1, datetime.now(UTC), clock, "agent", event))
        return [decision for decision in found if isinstance(decision, Decision)]

    def says(self, clock, text):
        return names(self.at(clock, CommandOutput("agent-1", "stdout", text)))


def names(decisions):
    return [type(decision).__name__ for decision in decisions]


def test_a_timer_whose_deadline_has_moved_is_ignored():
    agent = Driver()
    assert agent.machine.deadline == 600
    agent.says(599, "")
    assert agent.at(600, TimerFired(600)) == []
    assert names(agent.at(1199, TimerFired(1199))) == ["IdleKilled", "KillRequested"]


def test_output_restarts_the_grace_up_to_five_times_it():
    agent = Driver()
    assert agent.says(10, f"{DONE}\n") == ["SignalSeen", "GraceStarted"]
    deadlines = []
    for clock in (50, 100, 260, 300):
        agent.says(clock, "more\n")
        deadlines.append(agent.machine.deadline)
    assert deadlines == [110, 160, 310, 310]


def test_more_of_the_sentence_withdraws_the_signal_and_its_grace():
    agent = Driver()
    agent.says(1, DONE)
    assert "SignalWithdrawn" in agent.says(2, " comes later.")
    assert agent.machine.deadline == 602


def test_an_unknown_status_is_a_failure_whatever_was_said():
    agent = Driver()
    agent.says(1, f"{DONE}\n")
    [finished] = agent.at(2, CommandExited("agent-1", None))
    assert finished.signal is None and "unknown status" in finished.failure.message


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.text("ab\n", max_size=12).map(str.encode)), st.integers(1, 8))
def test_lines_do_not_depend_on_how_the_stream_was_cut(chunks, limit):
    splitter = LineSplitter(limit)
    lines = [line for chunk in chunks for line in splitter.feed(chunk)] + splitter.close()
    whole = b"".join(chunks).splitlines()
    assert lines == [line for line in whole if len(line) <= limit]
    assert splitter.dropped == len(whole) - len(lines)
