"""Run the user's `notify` command, on the host, for each thing that they would want to hear of.

Notices go out one at a time and in order, beside the fleet, which never waits for one until it
has ended. They are made from the log's records, so they are masked.
"""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import trio

from sandreel.actors.errors import describe_os_error
from sandreel.actors.host_command import run_on_host
from sandreel.actors.supervisor.questions import question_in
from sandreel.api.fleets.scripts import note
from sandreel.events.base import Event, Record
from sandreel.events.fleet import AdmissionStopped, FleetEnded, FleetHalted, FleetSpec
from sandreel.events.secrets import Secrets
from sandreel.events.spec import chain_of
from sandreel.events.tasks import TaskReported
from sandreel.replay.tasks import STATES, command_to_answer
from sandreel.replay.wording import gist

TIMEOUT = 30
"""Seconds for one notice."""


class Notifier:
    def __init__(self, command: str, spec: FleetSpec, secrets: Secrets) -> None:
        self._command, self._root, self._secrets = command, Path(spec.repository), secrets
        self._name, self._id = secrets.mask(spec.name), chain_of(spec.fleet_id)
        self._tasks: dict[str, TaskReported] = {}
        self._stopped = False
        self._send, self._notices = trio.open_memory_channel[dict[str, Any]](math.inf)
        self._closed = False

    def see(self, record: Record[Event]) -> None:
        match event := record.event:
            case TaskReported():
                self._tasks[event.key] = event
                if event.state == "needs_you" and not event.repeated:
                    self._needs_you(event)
            case FleetHalted(failure) if failure.kind == "budget" and not self._stopped:
                self._stop("budget", failure.message)
            case AdmissionStopped(failure) if not self._stopped:
                self._stop(failure.data["cause"], failure.message)
            case FleetEnded():
                self._ended(event)

    def _needs_you(self, task: TaskReported) -> None:
        text = f"The task {task.id} needs you: {question_in(task.reason)}"
        fields = {
            name: getattr(task, name) for name in ("id", "title", "state", "reason", "branch")
        }
        self._post("needs_you", text, task=fields | {"next": command_to_answer(task.id)})

    def _stop(self, cause: str, reason: str) -> None:
        self._stopped = True
        text = f"The fleet {self._name} has stopped: {gist(reason, 300)}"
        self._post("stopped", text, cause=cause, reason=reason)

    def _ended(self, ended: FleetEnded) -> None:
        states = Counter(task.state for task in self._tasks.values())
        tasks = {state: states[state] for state in STATES}
        score = ", ".join(f"{number} {state}" for state, number in tasks.items() if number)
        text = f"The fleet {self._name} has ended: {score or ended.status}."
        reason = ended.error.message if ended.error else None
        self._post(
            "ended", text, status=ended.status, reason=reason, tasks=tasks, usage=ended.usage
        )

    def _post(self, event: str, text: str, **fields: Any) -> None:
        fleet = {"id": self._id, "name": self._name}
        where = {"fleet": fleet, "repository": str(self._root)}
        self._send.send_nowait({"event": event, "text": text, **where, **fields})

    async def run(self) -> None:
        """Until `close`. A cancellation does not keep the last notice from going out."""
        with trio.CancelScope(shield=True):
            hangs = False
            async for notice in self._notices:
                if hangs and self._closed and notice["event"] != "ended":
                    continue  # Or a fleet with many questions would take hours to exit.
                began = trio.current_time()
                try:
                    problem = await self._deliver(msgspec.json.encode(notice) + b"\n")
                except OSError as error:
                    problem = f"could not be run: {describe_os_error(error)}"
                hangs = trio.current_time() - began >= TIMEOUT
                if problem:
                    note(self._secrets.mask(f"warning: the `notify` command {problem}"))

    def close(self) -> None:
        self._closed = True
        self._send.close()

    async def _deliver(self, notice: bytes) -> str | None:
        """Returns what went wrong, if anything."""
        done = await run_on_host(self._command, self._root, timeout=TIMEOUT, stdin=notice)
        if done is None:
            return f"took over {TIMEOUT} s, and was killed."
        said = gist(self._secrets.mask(done.stderr.decode(errors="replace")), 300)
        return f"exited with {done.code}. {said}" if done.code else None
