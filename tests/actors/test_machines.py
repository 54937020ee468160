"""What every machine refuses, and what its types hold it to."""

import shutil
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest

from sandreel.actors.machine import Machine, UnexpectedEvent
from sandreel.actors.script import Failed, Player, ask
from sandreel.actors.supervisor.workspace_state import TRANSITIONS, State, Step
from sandreel.events.base import Decision, Record
from sandreel.events.catalog import EVENT_TYPES, REPLIES, as_reply
from sandreel.events.life import StepFailed, WarningRaised
from sandreel.events.values import Failure
from sandreel.events.workspace import (
    CollectRequested,
    RefreshRequested,
    SandboxClosed,
    SetupRequested,
    WorkspaceRefreshed,
)

BROKEN = StepFailed(Failure("workspace", "No room."))


class Toy(Machine[SetupRequested | WorkspaceRefreshed | SandboxClosed | StepFailed]):
    actor = "toy"

    def __init__(self, request):
        self.request, self.player = request, Player(self, WorkspaceRefreshed | SandboxClosed)

    def step(self, record):
        if isinstance(record.event, SetupRequested):
            return self.player.start(record.event, self.script())
        return self.player.offer(record.event)

    def script(self):
        try:
            yield WarningRaised((yield from ask(self.request)).tip)
        except Failed as failed:
            yield WarningRaised(failed.failure.message)

    def give(self, event):
        return self.take(Record(1, datetime.now(UTC), 0, "test", event))


@pytest.fixture
def waiting():
    toy = Toy(RefreshRequested())
    assert toy.give(SetupRequested()) == [RefreshRequested()]
    return toy


@pytest.mark.parametrize(
    ("event", "words"),
    [
        (WarningRaised("x"), "the toy does not take WarningRaised"),
        (SandboxClosed(None), "the toy got SandboxClosed while it waits for WorkspaceRefreshed"),
        (SetupRequested(), "the toy got SetupRequested while it waits for WorkspaceRefreshed"),
    ],
)
def test_an_event_that_a_machine_cannot_take_is_refused_by_name(waiting, event, words):
    with pytest.raises(UnexpectedEvent, match=words):
        waiting.give(event)
    assert waiting.give(WorkspaceRefreshed("tip")) == [WarningRaised("tip")]


def test_a_script_gets_the_failure_of_its_own_request_only(waiting):
    assert waiting.give(as_reply(CollectRequested(), BROKEN)) == []
    assert waiting.give(as_reply(RefreshRequested(), BROKEN)) == [WarningRaised("No room.")]


def test_waiting_for_a_reply_that_could_never_come_fails_at_once():
    with pytest.raises(TypeError, match="the toy waits for FilesCollected, which its inputs lack"):
        Toy(CollectRequested()).give(SetupRequested())


def test_a_shell_cannot_answer_with_another_requests_reply():
    with pytest.raises(TypeError, match="SandboxClosed is no reply to RefreshRequested"):
        as_reply(RefreshRequested(), SandboxClosed(None))


def test_every_request_but_four_declares_its_reply():
    asking = {kind for name, kind in EVENT_TYPES.items() if name.endswith("Requested")}
    undeclared = {kind.__name__ for kind in asking - set(REPLIES) if issubclass(kind, Decision)}
    assert undeclared == {
        "CommandRequested",
        "KillRequested",
        "AbortRequested",
        "InterruptRequested",
    }


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_mypy_fails_when_a_reply_is_missing_from_a_machines_inputs(tmp_path):
    inputs, changed = "sandreel/actors/supervisor/inputs.py", tmp_path / "inputs.py"
    root = Path(__file__).parents[2]
    changed.write_text((root / inputs).read_text().replace("| workspace.WorkSaved\n", "\n"))
    with suppress(FileNotFoundError):  # With what `make lint` has left, little is checked again.
        shutil.copytree(root / ".mypy_cache", tmp_path / "cache")
    argv = ["--strict", "--cache-dir", tmp_path / "cache", "--shadow-file", inputs, changed]
    argv += ["-m", "sandreel.actors.supervisor.work"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *argv], cwd=root, capture_output=True, text=True
    )
    assert done.returncode == 1 and "work.py" in done.stdout and "WorkSaved" in done.stdout


UNSAVED = [state for state in State if "UNSAVED" in state.name]


@pytest.mark.parametrize("state", UNSAVED)
@pytest.mark.parametrize("step", [Step.RESET, Step.RERUN_HOOKS])
def test_nothing_may_overwrite_unsaved_work(state, step):
    with pytest.raises(RuntimeError, match=f"{step.name} is not allowed .* is {state.name}"):
        state.after(step)


def test_work_stays_unsaved_until_it_is_saved_or_gone():
    assert [state for state in State if state.unsaved] == UNSAVED
    ways_out = {
        step
        for step, rows in TRANSITIONS.items()
        for before, after in rows.items()
        if before.unsaved and not after.unsaved
    }
    assert ways_out == {Step.SAVE, Step.LOSE_WORKSPACE}
