"""Answer a script's calls from its fleet's log. Nothing is started, and nothing is written."""

import math
import re
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NoReturn

import trio

from sandreel.actors.errors import UsageError
from sandreel.actors.fleet.machine import PATIENCE
from sandreel.api.fleets import scripts
from sandreel.api.fleets.calls import never_started
from sandreel.api.fleets.exceptions import revive
from sandreel.api.fleets.matching import ScriptChanged, fingerprint_of, name_for
from sandreel.api.fleets.turns import Turn, Turns
from sandreel.api.launch.execute import Ended
from sandreel.api.result import Result, checked
from sandreel.api.settings.request import Request
from sandreel.events import fleet as events
from sandreel.events.fleet import Call, CallKind, FleetSpec
from sandreel.events.life import SandboxHeld
from sandreel.events.reader import LogReader
from sandreel.events.secrets import Secrets
from sandreel.events.tally import Tally
from sandreel.replay.logs.finding import chain
from sandreel.replay.wording import some_of

_NUMBER = re.compile(r"(#\d+)+$")
"""What sets a repeated name apart."""


class Recording:
    """One log of a fleet, so one pass of its script: a resumed one made all its calls again."""

    def __init__(self, log: Path, spec: FleetSpec, secrets: Secrets) -> None:
        self.log, self._secrets = log, secrets
        self.is_over = False
        self.fault: UsageError | None = None
        """The first place where the script left the record. The script may have caught it."""
        self.halted = self._is_whole = False
        self._calls = {call.key: call for call in (spec.parent.calls if spec.parent else ())}
        self._refusals: dict[str, events.CallRefused] = {}
        self._recalled: set[str] = set()
        self._unmade: dict[str, None] = {}
        self._order: dict[Turn, float] = {}
        self._read()
        self.turns = Turns(self._order)
        self._by_name: defaultdict[str, list[Call]] = defaultdict(list)
        for call in sorted(self._calls.values(), key=lambda call: call.number):
            self._by_name[_NUMBER.sub("", secrets.unmask(call.key))].append(call)
        self._open: set[trio.Event] = set()

    def _read(self) -> None:
        calls, made = self._calls, self._unmade
        for record in LogReader(self.log):
            turn = None
            match record.event:
                case events.CallMade(call):
                    made[call.key] = None
                    known = calls.get(call.key)
                    if not (known and known.settled and known.request == call.request):
                        calls[call.key] = call
                case events.CallAdmitted(key) if key in calls and calls[key].kind == "sandbox":
                    turn = ("open", key)
                case events.CallRefused(key) as refusal:
                    self._refusals[key], turn = refusal, ("end", key)
                case events.CallEnded(call):
                    calls[call.key] = call
                    turn = None if call.settled else ("end", call.key)
                case events.ResultReleased(key, recalled):
                    self._recalled.update([key] * recalled)
                    turn = ("end", key)
                case events.FleetHalted(failure) if failure.kind != "budget":
                    self.halted = True  # Its script was cancelled, and got no answer since.
                    return
                case events.ScriptEnded():
                    self._is_whole = True
            if turn:
                self._order[turn] = record.clock

    def check_all_made(self) -> None:
        if self._unmade and not self.halted:
            keys = some_of([f"`{key}`" for key in self._unmade], 5)
            raise self._changed(f"it ended without calling {keys}")
        if self.turns.skipped:
            raise self._changed(f"it comes to `{self.turns.skipped[0][1]}` later than it did")

    async def idle(self) -> None:
        while self._open:
            await next(iter(self._open)).wait()

    def _note(self, fault: UsageError) -> UsageError:
        self.fault = self.fault or fault
        return fault

    def _changed(self, how: str) -> UsageError:
        return self._note(ScriptChanged(f"The script has changed: {how}."))

    def _claim(self, kind: CallKind, name: str, request: str, within: str | None) -> Call:
        if self.is_over:
            raise UsageError("This fleet has ended; use it inside its `async with` block.")
        name = f"{self._secrets.unmask(within)}/{name}" if within else name
        named = self._by_name[_NUMBER.sub("", name)]
        for index, call in enumerate(named):
            if (call.kind, call.request) == (kind, request):
                self._unmade.pop(call.key, None)
                return named.pop(index)
        shown = self._secrets.mask(name)
        if named:
            what = "arguments" if kind == "step" else "prompt, arguments, agent, branch or output"
            raise self._changed(f"its call `{shown}` differs from the record in its {what}")
        if not (self._unmade or self._is_whole):
            return Call(key=shown, kind=kind, request=request, number=0)  # It has no turn.
        expected = next((f"the next there is `{key}`" for key in self._unmade), "it has no more")
        raise self._changed(f"it makes a call `{shown}` that the log lacks; {expected}")

    async def _wait_for_end(self, call: Call) -> None:
        """Returns only if the script got an answer to this call."""
        turn, over = ("end", call.key), trio.Event()
        answered = call.status or call.error or call.raised or call.key in self._refusals
        self._open.add(over)
        try:
            if call.given_up is not None or (turn in self._order and not answered):
                await self._wait_to_be_cancelled(call)
            await self.turns.take(turn)
            if turn not in self._order:
                await trio.sleep(math.inf if self.halted else 0)
                problem = f"The log ends before the call `{call.key}` does, and so does the replay."
                raise self._note(UsageError(problem))
        finally:
            self.turns.pass_on(turn)
            self._open.remove(over)
            over.set()
        refusal = self._refusals.get(call.key)
        if refusal and refusal.failure.kind == "script_changed":
            raise ScriptChanged(refusal.failure.message)

    async def _wait_to_be_cancelled(self, call: Call) -> NoReturn:
        """By a lost race, or by a timeout of the script's own, which takes its time again."""
        age = self._order.get(("end", call.key), call.given_up or 0)
        left = trio.current_effective_deadline() - trio.current_time()
        if left <= age + PATIENCE:
            if left > PATIENCE:
                scripts.note(f"`{call.key}` waits {left:.0f} s for the script's own timeout.")
            await trio.sleep_forever()
        await self.turns.take(None)
        await trio.sleep(math.inf if self.halted else PATIENCE)
        raise self._changed(f"it had cancelled `{call.key}`, and now waits for it")

    def _recorded_end(self, call: Call) -> tuple[Ended, bool]:
        """Also says whether the run got past its set-up."""
        logs = chain(self.log.parent.parent, call.run_id or "")
        for log in (log for log in logs if log.parent.name == call.run_id):
            reader, was_set_up = LogReader(log), False
            tally = Tally.read(reader)
            if tally.spec.mode == "hold":
                was_set_up = any(isinstance(r.event, SandboxHeld) for r in LogReader(log))
            if call.hash is None:  # A warm sandbox that never closed.
                return Ended(tally.outcome_so_far(None), log, None, None), was_set_up
            if tally.outcome and reader.hash == call.hash:
                return Ended(tally.outcome, log, call.hash, tally.spec.nonce), was_set_up
        problem = (
            f"The log of run {call.run_id} (`{call.key}`) is not beside the fleet's, or was "
            "changed; replay an archive from `sandreel export`, which has them all."
        )
        raise self._note(UsageError(problem))

    def _refused(self, call: Call, request: Request) -> Ended | None:
        refusal = self._refusals.get(call.key)
        failure = refusal.failure if refusal else call.error
        return never_started(call, request, failure, self.log) if failure else None

    async def run(
        self, request: Request, *_: object, within: str | None = None, **__: Any
    ) -> Ended:
        asked = fingerprint_of(request)
        call = self._claim("run", name_for("run", request, asked), asked, within)
        await self._wait_for_end(call)
        return self._refused(call, request) or self._recorded_end(call)[0]

    async def step(self, name: str, request: str, _do: object, within: str | None = None) -> Any:
        call = self._claim("step", name, request, within)
        await self._wait_for_end(call)
        if refusal := self._refusals.get(call.key):
            raise UsageError(f"The step {name} did not run: {refusal.failure.message}")
        if call.raised and call.key not in self._recalled:
            raise revive(self._secrets.unmask_value(call.raised))
        return self._secrets.unmask_value(call.value)

    @asynccontextmanager
    async def sandbox(self, request: Request) -> AsyncIterator[tuple[str, Ended]]:
        """Gives the warm sandbox's key and its recorded end."""
        asked = fingerprint_of(request)
        call = self._claim("sandbox", name_for("sandbox", request, asked), asked, None)
        opening, ending = ("open", call.key), ("end", call.key)
        if opening not in self._order and ending not in self._order and call.status == "finished":
            yield call.key, self._recorded_end(call)[0]  # It had closed before the resume.
            return
        try:
            await self.turns.take(opening if opening in self._order else ending)
        finally:
            self.turns.pass_on(opening)
        ended, was_set_up = self._refused(call, request), False
        if not ended and opening in self._order and chain(self.log.parents[1], call.run_id or ""):
            ended, was_set_up = self._recorded_end(call)
        if ended and was_set_up:
            try:
                yield call.key, ended
            except Exception:
                if ending in self._order and not self.fault:
                    await self.turns.take(ending)
                raise
            finally:
                self.turns.pass_on(ending)
        await self._wait_for_end(call)
        ended = ended or self._recorded_end(call)[0]
        checked(Result.of(ended.outcome, ended.log))
