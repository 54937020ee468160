"""Among an attempt's tool calls, the one that wrote a line, and the model's turn that made it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, Literal

import msgspec

from sandreel.actors.agent.adapters.tool_calls import edits_in_patch, script_in
from sandreel.actors.agent.protocol import Edit
from sandreel.replay.model.activities import ToolCall
from sandreel.replay.rerunning.turns import TurnCall, Turns

SHORTEST_PART = 4
_WRITES = re.compile(r">|\b(?:tee|sed|perl|patch|apply|apply_patch|write\w*)\b")
How = Literal["edit", "part", "command"]


class Writer(msgspec.Struct, kw_only=True):
    """`how` it is known: an `edit` adds the line or a `part` of it, or a `command` holds it.

    `turn` is as `rerun --until` counts it, and null if the model's answers were not recorded.
    `seq` is null for a call that only the record has. `words` are the model's last before it.
    `others` is how many more calls added the same text to that file, and so may be the one.
    """

    turn: int | None
    seq: int | None
    name: str
    text: str
    how: How
    words: str = ""
    others: int = 0


def find_writer(
    calls: Sequence[tuple[ToolCall, str]], turns: Turns, path: str, line: str
) -> Writer | None:
    """Each call comes with the words before it."""
    if not (line := line.strip()):
        return None
    search = _Search(path, line)
    for call, words in calls:
        if given := call.input:  # A command may fail after it has written. An edit does not.
            writer = Writer(
                turn=None,
                seq=call.began.seq,
                name=call.name,
                text=call.text,
                how="edit",
                words=words,
            )
            edits = () if call.failed else given.edits
            search.see(writer, call.id, edits, call.text if given.shell else "")
    if (found := search.best()) and found[0].how == "edit":
        return _with_turn(*found, turns)
    recorded, failed = _Search(path, line), {call.id for call, _ in calls if call.failed}
    for one in turns.calls():
        if one.id not in failed:
            writer = Writer(
                turn=one.turn, seq=None, name=one.name, text=one.text or path, how="edit"
            )
            recorded.see(writer, one.id, list(_edits_of(one)), script_in(one.arguments))
    if (other := recorded.best()) and (not found or other[0].how == "edit"):
        return other[0]
    return found and _with_turn(*found, turns)


def _with_turn(writer: Writer, id: str, turns: Turns) -> Writer:
    writer.turn = turns.turn_of(id, writer.name, writer.text, latest=False)
    return writer


def _edits_of(call: TurnCall) -> Iterator[Edit]:
    """The record does not say which CLI's tool it was, so this goes by the arguments' names."""
    arguments: Any = call.arguments
    named = arguments if isinstance(arguments, dict) else {"patch": arguments}
    texts = {name.lower(): value for name, value in named.items() if isinstance(value, str)}
    for value in texts.values():
        yield from edits_in_patch(value)
    old, new = (next((v for k, v in texts.items() if k[:3] == s), None) for s in ("old", "new"))
    if new := new or texts.get("content") or texts.get("file_text"):
        yield Edit(call.text, old, new)


class _Search:
    def __init__(self, path: str, line: str) -> None:
        self._path, self._line = PurePath(path), line
        self._found: dict[How, list[tuple[Writer, str]]] = {"edit": [], "part": [], "command": []}

    def see(self, writer: Writer, id: str, edits: Sequence[Edit], script: str) -> None:
        hows = {self._effect(edit) for edit in edits if self._is_the_file(edit.path)}
        if self._line in script and self._path.name in script and _WRITES.search(script):
            hows.add("command")
        for how, found in self._found.items():
            if how in hows:
                found.append((msgspec.structs.replace(writer, how=how), id))

    def _is_the_file(self, path: str) -> bool:
        """The agent's path may begin anywhere above the file, or in a folder on the way to it."""
        theirs, ours = PurePath(path).parts, self._path.parts
        common = min(len(theirs), len(ours))
        return common > 0 and theirs[-common:] == ours[-common:]

    def _effect(self, edit: Edit) -> How | None:
        if edit.new is None:
            return None
        old, new = (
            [one.strip() for one in (side or "").split("\n")] for side in (edit.old, edit.new)
        )
        had, has, earlier = old.count(self._line), new.count(self._line), self._found["edit"]
        if edit.old is None and has:  # A file that is written anew keeps the lines that it had.
            return None if earlier else "edit"
        if edit.old is None:
            for found in self._found.values():
                found.clear()
        elif has != had:
            if has < had and earlier:
                earlier.pop(0)
            return "edit" if has > had else None
        ends = {new[0], new[-1]}.difference(old) if edit.old else ()
        return "part" if any(len(e) >= SHORTEST_PART and e in self._line for e in ends) else None

    def best(self) -> tuple[Writer, str] | None:
        for found in filter(None, self._found.values()):
            found[-1][0].others = len(found) - 1
            return found[-1]
        return None
