"""`sandreel replay --step`. Commands are lines, so they can be typed or piped in."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.cli.terminal import FAILED, USAGE, out, print_json, say
from sandreel.cli.timeline import event_line, state_lines
from sandreel.events.catalog import EVENT_TYPES
from sandreel.events.reader import LogError
from sandreel.replay.debugging.debugger import Debugger, Frame
from sandreel.replay.explaining.why import explain
from sandreel.replay.logs.finding import up_to_log
from sandreel.replay.wording import quoted

HELP = """\
  Enter          the last move again
  next [N]       forward (n)
  back [N]       back (b)
  next TYPE      on to the next event of a type, such as ToolCalled; TYPE alone does too
  back TYPE      back to the last one
  go SEQ         to that event (g); SEQ alone does too
  end            to the last event
  log N          to another log of a resumed run
  state          every actor's whole state (s)
  event          all of this event (e)
  why            what led to it (w)
  quit           (q)"""
_SHORT = {name[0]: name for name in ("next", "back", "go", "state", "event", "why", "help", "quit")}
_TYPES = {name.lower(): name for name in EVENT_TYPES}
_MOVES = ("next", "back", "go", "end", "log")


class Stepper:
    def __init__(self, logs: list[Path], adapters: Sequence[Agent], json: bool) -> None:
        self._logs, self._adapters, self._json = logs, adapters, json
        self._visited: list[dict[str, Any]] = []
        self._status = 0
        self._told: set[str] = set()

    def run(self, number: int, seq: int) -> int:
        """Begin at event `seq` of log `number`, and obey stdin to its end."""
        self._open(number)
        self._show(self._debugger.seek(seq), None)
        typed, again = sys.stdin.isatty(), "next"
        if typed:
            say("Enter steps on, `back` steps back, and `help` lists the rest.")
        for line in _commands(typed):
            verb, argument = _parse(line.strip() or again)
            if verb == "quit":
                break
            try:
                self._obey(verb, argument)
                again = f"{verb} {argument}" if verb in ("next", "back") else again
            except UsageError as error:
                say(str(error))
                self._status = self._status or (0 if typed else USAGE)
            except LogError as error:
                say(str(error))
                self._status = FAILED
        if self._json:
            print_json(self._visited)
        return self._status

    def _open(self, number: int) -> None:
        self._debugger = Debugger(up_to_log(self._logs, number)[-1], self._adapters)
        self._number = number
        if len(self._logs) > 1:
            say(f"Log {number} of {len(self._logs)}; `log N` goes to another.")

    def _obey(self, verb: str, argument: str) -> None:
        frame = self._debugger.frame
        if verb in _MOVES:
            moved = self._move(verb, argument)
            if moved.record == frame.record and verb in ("next", "back"):
                what = "event" if argument.isdecimal() or not argument else argument
                say(f"There is no {what} {'before' if verb == 'back' else 'after'} this one.")
                self._warn()
            else:
                self._show(moved, None if verb == "log" else frame)
        elif verb == "state":
            self._show(frame, None)
        elif verb == "event":
            whole = frame.record.as_dict()
            self._print(whole, [msgspec.json.format(msgspec.json.encode(whole)).decode()])
        elif verb == "why":
            logs = self._logs[: self._number]
            found = explain(logs, frame.record.seq, adapters=self._adapters)
            self._print(msgspec.to_builtins(found), found.lines)
        elif verb == "help":
            say(HELP)
        else:
            raise UsageError(f"There is no command or event type {verb!r}; `help` lists them.")

    def _move(self, verb: str, argument: str) -> Frame:
        debugger, back = self._debugger, verb == "back"
        number = int(argument) if argument.isdecimal() and len(argument) < 19 else None
        if verb == "end":
            return debugger.end()
        if verb in ("go", "log"):
            if number is None:
                raise UsageError(f"`{verb}` takes a number.")
            if verb == "log":
                self._open(number)
            return self._debugger.seek(1 if verb == "log" else number)
        if number is not None or not argument:
            return debugger.step((1 if number is None else number) * (-1 if back else 1))
        kind = _TYPES.get(argument.lower(), argument)
        return debugger.run_to(kind, back=back) or debugger.frame

    def _show(self, frame: Frame, before: Frame | None) -> None:
        words = quoted(frame.words.splitlines()[-10:])
        states = state_lines(frame.states, before.states if before else None)
        whole = {"event": frame.record.as_dict(), "words": frame.words, "states": frame.states}
        self._print(whole, [event_line(frame.record), *words, *states])
        self._warn()

    def _print(self, document: dict[str, Any], lines: list[str]) -> None:
        if self._json:
            self._visited.append(document)
        else:
            out("\n".join(lines))

    def _warn(self) -> None:
        debugger = self._debugger
        problems = [str(debugger.damage)] if debugger.damage else []
        if found := debugger.divergence:
            problems.append(
                f"Replay diverges at event {found.seq}: the states from there on are today's "
                f"machines', and not the run's. {found.note or ''}"
            )
        for problem in problems:
            if problem not in self._told:
                say(problem)
            self._told.add(problem)
            self._status = FAILED


def _parse(line: str) -> tuple[str, str]:
    word, _, argument = line.partition(" ")
    if word.isdecimal():
        return "go", word
    if word.lower() in _TYPES:
        return "next", word
    return _SHORT.get(word, "help" if word == "?" else word), argument.strip()


def _commands(typed: bool) -> Iterator[str]:
    if not typed:
        yield from (line.decode(errors="replace") for line in sys.stdin.buffer)
        return
    with suppress(ImportError):
        import readline  # noqa: F401  It gives `input` editing and a history.
    with suppress(EOFError):
        while True:
            # With stdout in a file, `input` would write its prompt there.
            yield input("(replay) " if sys.stdout.isatty() else "")
    say("")
