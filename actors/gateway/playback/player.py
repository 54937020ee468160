"""Serve a re-run's requests from the record, and post what differs from it.

- No request leaves the process.
- Answers go out at once, but in the recorded order, and at the recorded pace while something that
  was started in the background may need that time.
- A request that stops the re-run is left open, so that the CLI and its children stay as they are
  until the agent is killed.
"""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpcore2
import trio

from sandreel.actors.errors import SandboxError
from sandreel.actors.gateway import dialects
from sandreel.actors.gateway.answers import CHARACTERS_PER_TOKEN, Json
from sandreel.actors.gateway.playback import wire
from sandreel.actors.gateway.playback.commits import Commits
from sandreel.actors.gateway.playback.matching import Matcher
from sandreel.actors.gateway.playback.messages import Call, Tail, calls_in, history_of
from sandreel.actors.gateway.playback.record import Exchange
from sandreel.actors.gateway.playback.values import Values
from sandreel.actors.sandbox.protocol import WORKDIR
from sandreel.events import rerun
from sandreel.events.base import Event, Fact
from sandreel.events.commands import CommandStarted
from sandreel.events.gateway import AnswerArriving, ExchangeRequested
from sandreel.events.life import AbortRequested
from sandreel.events.spec import RunSpec

if TYPE_CHECKING:
    from sandreel.actors.runtime import Bus
    from sandreel.actors.sandbox.site import Site

PATIENCE = 20.0
"""Seconds for which an answer waits for the next of the turns that came before it."""
PACED = 120.0
"""Recorded seconds after the start of a background process in which the model's pace is kept."""
MOST_DIFFERENCES = 50
_IN_BACKGROUND = re.compile(
    r"""(?<![&>|<])&(?=\s|\\n|\\?["')]|\Z)|\b(?:nohup|setsid|write_stdin|spawn_agent)\b"""
    r"""|(?:background|detach|async)\\?": ?true|\\?"async\\?\""""
)


@dataclass(frozen=True)
class Script:
    """What a re-run plays: for each start of the agent, its exchanges and the target's tip."""

    exchanges: Sequence[list[Exchange]]
    tips: Sequence[str | None]
    workspace: str
    """Where the original's agent saw its workspace."""
    commits: Commits
    enter: Callable[[Path], Awaitable[object]]
    """Gives the user a shell in the sandbox of the run with this log."""


def _response(status: int, content_type: bytes, body: bytes) -> httpcore2.Response:
    headers = [(b"Content-Type", content_type), (b"Content-Length", b"%d" % len(body))]
    return httpcore2.Response(status, headers=headers, content=body)


def _described(call: Call) -> str:
    given = call.arguments
    with suppress(TypeError, ValueError):
        given = json.loads(given)
    if isinstance(given, dict):
        keys = ("command", "cmd", "file_path", "filePath", "path", "pattern")
        given = next((given[key] for key in keys if key in given), given)
    return given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)


class Player:
    def __init__(
        self,
        script: Script,
        spec: RunSpec,
        site: "Site",
        bus: "Bus",
        tell: Callable[[Fact], object],
    ) -> None:
        assert spec.rerun
        self._script, self._spec, self._rerun = script, spec, spec.rerun
        self._site, self._secrets, self._tell = site, bus.secrets, tell
        self._log = bus.path
        self._values = Values({script.workspace: WORKDIR})
        self._number, self._differences = -1, 0
        self._matcher = Matcher([])
        self._progress, self._in_sandbox = trio.Event(), trio.Lock()
        self._in_shell, self._shell_scope = trio.Lock(), trio.CancelScope()
        self._paced_until = 0.0
        self._rewound = self._stopped = self._entered = False

    @property
    def _start(self) -> rerun.RecordedStart:
        return self._rerun.starts[self._number]

    def hear(self, event: Event) -> None:
        if isinstance(event, CommandStarted) and event.invocation.agent is not None:
            self._number += 1
            self._matcher = Matcher(self._script.exchanges[self._number])
            self._rewound, self._stopped, self._paced_until = False, False, 0.0
        elif isinstance(event, AbortRequested):
            self._shell_scope.cancel()

    async def before_kill(self, reason: str) -> None:
        """The shell opens where the agent hangs or is stopped, with its processes still alive."""
        self._stopped, start, until = True, self._start, self._rerun.until
        its_end = rerun.TurnAt(start.iteration, start.turns_before + start.turns + 1)
        is_later = until is not None and until > its_end
        # A hang that the original got over, by a restart, is not the one to look at.
        got_over = not until and start is not self._rerun.starts[-1] and start.ending.failure
        if reason not in ("cancelled", "grace") and not (is_later or got_over):
            await self.pause()

    async def pause(self) -> Fact:
        """The shell opens once. A second call returns when the user has left it."""
        async with self._in_shell:
            if self._rerun.shell and self._site.is_open and not self._entered:
                self._entered = True
                with self._shell_scope, suppress(SandboxError):
                    await self._script.enter(self._log)
        return rerun.PauseEnded()

    async def answer(self, asked: ExchangeRequested, request: Json) -> httpcore2.Response:
        dialect = dialects.dialect_of(asked.method, asked.path)
        if dialects.is_free(asked.path):
            counted, guess = self._matcher.token_count(), asked.size // CHARACTERS_PER_TOKEN
            events = (
                counted.events() if counted else [{"input_tokens": guess, "totalTokens": guess}]
            )
            return _response(200, *wire.encode(dialect, events, streamed=False))
        if self._stopped:
            await trio.sleep_forever()
        history, matcher, side = history_of(request), self._matcher, not asked.own_tools
        tail = Tail.of(reversed(history))
        live = Tail(*map(self._secrets.mask_value, (tail.wrote, tail.after)))
        found = matcher.match(live, len(history), side)
        try:
            if not side:
                await self._mend_history(live)
                self._compare(live, found)
            if not found:
                return await self._miss(asked, live, side)
            self._announce()
            await self._wait_for_its_time(asked, found)
        except BaseException:  # The CLI has hung up, and may ask again.
            matcher.asked -= {found}
            raise
        events = self._secrets.unmask_value(self._values.carry(found.events()))
        self._note_served(asked, found, events)
        streamed = bool(request.get("stream")) or asked.path.endswith(":streamGenerateContent")
        return _response(
            found.status, *wire.encode(dialect, events, streamed and found.status < 300)
        )

    def _announce(self) -> None:
        progress, self._progress = self._progress, trio.Event()
        progress.set()

    async def _mend_history(self, live: Tail) -> None:
        site, commits = self._site, self._script.commits
        calls = calls_in(live.wrote)
        async with self._in_sandbox:
            with suppress(SandboxError):  # The agent's own command reports a sandbox that is lost.
                if not self._rewound:
                    self._rewound, tip = True, self._script.tips[self._number]
                    await commits.rewind(site.box, site.env, self._spec.git.target_branch, tip)
                elif calls:
                    self._values.keep_commits(await commits.adopt(site.box, site.env))

    def _compare(self, live: Tail, found: Exchange | None) -> None:
        recorded = found.tail().results if found and found.key == live.key else []
        by_id = {call.id or str(n): text for n, (call, text) in enumerate(recorded)}
        for n, (call, text) in enumerate(live.results):
            old, turn = by_id.get(call.id or str(n)), self._matcher.turn_of(call)
            # With no request after it, the call either hung or was the last before a stop.
            hung = not found and not self._start.cut_off
            if turn is None or (old is None and not hung):
                continue
            described = _described(call)
            old = "(no result was recorded)" if old is None else old
            diff = self._values.compare(f"{call.name} {described}", old, text)
            if diff and self._differences < MOST_DIFFERENCES:
                self._differences += 1
                difference = rerun.Difference(
                    at=rerun.TurnAt(self._start.iteration, turn),
                    call_id=call.id,
                    tool=_loggable(call.name),
                    call=_loggable(described[:500]),
                    diff=_loggable(diff),
                )
                self._tell(rerun.ResultDiffered(difference))

    async def _miss(self, asked: ExchangeRequested, live: Tail, side: bool) -> httpcore2.Response:
        start, calls = self._start, calls_in(live.wrote)
        turn = self._matcher.turn_of(calls[-1] if calls else None) or start.turns_before
        if not side:
            await self._wait_for(asked, self._unserved)  # Subagents may yet use their answers.
        self._tell(rerun.AnswerMissing(asked.exchange, rerun.TurnAt(start.iteration, turn), side))
        if not side:
            self._stopped = True
            await trio.sleep_forever()
        error = {"type": "invalid_request_error", "message": "The record has no answer to this."}
        return _response(
            400, *wire.encode(None, [{"type": "error", "error": error}], streamed=False)
        )

    def _unserved(self) -> list[Exchange]:
        served = set(self._matcher.served)
        return [one for one in self._matcher.turns if one not in served]

    async def _wait_for_its_time(self, asked: ExchangeRequested, found: Exchange) -> None:
        if not found.turn:
            return
        took = min(found.answered_at - found.asked_at, PACED)
        until = trio.current_time() + (took if found.asked_at < self._paced_until else 0)
        await self._wait_for(asked, lambda: self._matcher.awaited_by(found), until)
        at = rerun.TurnAt(self._start.iteration, found.turn)
        if self._rerun.until and at >= self._rerun.until and not self._stopped:
            self._stopped = True
            self._tell(rerun.AnswerWithheld(asked.exchange, at))
        if self._stopped:
            await trio.sleep_forever()

    async def _wait_for(
        self, asked: ExchangeRequested, others: Callable[[], list[Exchange]], until: float = 0
    ) -> None:
        """Our own waiting is not the agent's idleness."""
        rules, give_up = self._spec.rules, max(until, trio.current_time()) + PATIENCE
        beat = min(5, rules.idle_timeout / 4, rules.tool_timeout / 4)
        fewest = len(others())
        while (late := others()) or trio.current_time() < until:
            if len(late) < fewest:
                fewest, give_up = len(late), max(until, trio.current_time()) + PATIENCE
            if trio.current_time() >= give_up:
                # They still get their answers if they come, but nobody waits for them again.
                self._matcher.turns = [one for one in self._matcher.turns if one not in late]
                return
            self._tell(AnswerArriving(asked.exchange, 0))
            with trio.move_on_at(min(trio.current_time() + beat, give_up if late else until)):
                await self._progress.wait()

    def _note_served(self, asked: ExchangeRequested, found: Exchange, events: Any) -> None:
        self._matcher.served.append(found)
        self._announce()
        if found.turn:
            ids = tuple(_loggable(call.id) for call in found.calls if call.id)
            self._tell(rerun.AnswerServed(asked.exchange, self._start.iteration, found.turn, ids))
        if found.calls and _IN_BACKGROUND.search(json.dumps(events)):
            self._paced_until = found.answered_at + PACED


def _loggable(text: str) -> str:
    return text.encode(errors="replace").decode()
