"""Progress on stderr: plain lines, and on a terminal a live table of the runs under them."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sandreel.actors.runtime import Observer
from sandreel.api.launch.watchers import watching
from sandreel.cli.narration import Narrator
from sandreel.cli.terminal import inert, one_line, say
from sandreel.events import agent, commands, fleet, landing, life
from sandreel.events.base import Event, Record
from sandreel.events.outcome import Outcome
from sandreel.events.values import Usage
from sandreel.replay.model.fold import RunModel
from sandreel.replay.wording import call_of, count, dollars, duration, tokens

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

_STATES: dict[type[Event], str] = {
    life.SandboxHeld: "open",
    life.IterationStarted: "expanding",
    agent.AgentRequested: "working",
    agent.GraceStarted: "finishing",
    agent.SignalWithdrawn: "working",
    agent.AgentFinished: "saving",
    landing.LandingRequested: "landing",
    landing.CandidateRequested: "landing",
    life.RestartScheduled: "restarting",
    life.QuotaParked: "parked",
    life.AbortRequested: "stopping",
}
_OF_AN_AGENT = (life.IterationStarted, agent.AgentSpoke, agent.SignalSeen)


class Row:
    """How one run stands."""

    def __init__(self, log: Path, started: life.RunStarted) -> None:
        spec = self.spec = started.spec
        self.name = one_line(spec.name or spec.run_id)
        self.state = "setting up"
        self.model = RunModel(log, spec)
        self.began = self.heard = time.monotonic()
        self.outcome: Outcome | None = None

    def see(self, record: Record[Event]) -> None:
        event = record.event
        self.model.see(record)
        self.state = _STATES.get(type(event), self.state)
        match event:
            case commands.CommandOutput() | agent.AgentRequested():
                self.heard = time.monotonic()
            case commands.CommandStarted(_, invocation) if invocation.role == "check":
                self.state = "checking"
            case life.RunEnded():
                self.outcome = event.outcome

    def cells(self) -> list[str]:
        now, model = time.monotonic(), self.model
        iteration = model.attempt.iteration if model.attempt else model.iterations
        newest = list(model.open_calls.values())[-1:]  # A copy, since another thread draws.
        state, doing = self.state, "".join(call_of(call.name, call.summary) for call in newest)
        if (waiting := model.queue.waiting) and state != "stopping":
            state = "checking" if waiting.waits_for == "own_check" else "queued"
            state += f" #{waiting.position}" if waiting.position else ""
            doing = f"waits for {waiting.words}"
        return [
            self.name,
            state,
            f"{iteration}/{self.spec.rules.max_iterations}" if iteration else "",
            one_line(doing),
            duration(now - self.heard) if self.state in ("working", "finishing") else "",
            duration(now - self.began),
            tokens(model.usage),
            dollars(model.usage),
        ]


class Display:
    def __init__(self, table: bool = True) -> None:
        self._has_table = table
        self.rows: dict[Path, Row] = {}
        self.fleets: list[Path] = []
        self._waiting: set[str] = set()
        self.crowded = False
        self._fleet_began: float | None = None
        self._recalled = 0
        self._live: Live | None = None

    def watch(self, log: Path) -> Observer:
        # The words of runs side by side would only be noise. Their logs have them.
        narrator = Narrator(words=not self.crowded)

        def see(record: Record[Event]) -> None:
            event = record.event
            self._note(log, record)
            row = self.rows.get(log)
            if row and row.spec.only_lands and isinstance(event, _OF_AN_AGENT):
                return
            if isinstance(event, fleet.ResultReleased) and event.recalled:
                self._recalled += 1  # A long fleet has thousands.
                return
            label = f"{row.name}: " if row and (row.spec.owner or self.crowded) else ""
            # A fleet's runs each count from 0, and their lines are mixed.
            began = self._fleet_began if label else None
            clock = record.clock if began is None else time.monotonic() - began
            if (text := narrator.lines(event, clock, label)) is not None:
                if self._recalled:
                    results, self._recalled = count(self._recalled, "result"), 0
                    self._print(f"{duration(clock):>4} {results} taken from the record")
                self._print(text)

        return see

    def _note(self, log: Path, record: Record[Event]) -> None:
        match event := record.event:
            case life.RunStarted():
                self.rows[log] = Row(log, event)
                self._show_table(event.spec.mode != "interactive")
            case fleet.FleetStarted():
                self.fleets.append(log)
                self.crowded = event.spec.max_parallel > 1
                self._fleet_began = time.monotonic()
            case fleet.CallMade(slot=True):
                self._waiting.add(event.call.key)
            case fleet.CallAdmitted() | fleet.CallRefused() | fleet.ResultReleased():
                self._waiting.discard(event.key)
            case fleet.FleetEnded():
                self.crowded, self._waiting, self._fleet_began = False, set(), None
            case _ if row := self.rows.get(log):
                row.see(record)
                if row.outcome and all(other.outcome for other in self.rows.values()):
                    self._show_table(False)  # The script may want the terminal between runs.

    def _print(self, text: str) -> None:
        if self._live:
            self._live.console.out(inert(text), highlight=False)
        else:
            say(text)

    def _show_table(self, wanted: bool) -> None:
        if self._live and not wanted:
            self._live.stop()
            self._live = None
        elif wanted and self._has_table and not self._live and sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            self._live = Live(
                console=Console(file=sys.stderr),
                get_renderable=self._table,
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._live.start()

    def _table(self) -> "Table":
        from rich.table import Table
        from rich.text import Text

        rows, size = list(self.rows.values()), shutil.get_terminal_size()
        table = Table(box=None, pad_edge=False, expand=True, header_style="dim")
        for title in ("run", "state", "iteration", "tool", "idle", "time", "tokens", "cost"):
            ratio, widest = (1, None) if title == "tool" else (None, max(20, size.columns - 70))
            table.add_column(title, no_wrap=True, ratio=ratio, max_width=widest)
        alive = [row for row in rows if not row.outcome]
        room = max(1, size.lines - 4)
        for row in alive[:room]:
            table.add_row(*map(Text, row.cells()))
        if self.fleets:
            ended = [row.outcome for row in rows if row.outcome and row.spec.mode != "hold"]
            usage = sum((row.model.usage for row in rows), Usage())
            table.caption_justify = "left"
            table.caption = (
                f"{len(alive)} running, {len(self._waiting)} waiting, {len(ended)} ended "
                f"({sum(bool(outcome.error) for outcome in ended)} badly); "
                f"tokens {tokens(usage)}, cost {dollars(usage)}"
            )
        return table


@contextmanager
def displaying(table: bool = True) -> Iterator[Display]:
    display = Display(table)
    try:
        with watching(display.watch):
            yield display
    finally:
        display._show_table(False)
