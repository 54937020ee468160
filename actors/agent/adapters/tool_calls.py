"""What a tool's arguments and its result mean, in the shapes that several CLIs share.

A call is judged by its arguments and not by the tool's name, so that a new or an MCP tool is
covered too.
"""

import shlex
from typing import Any

from sandreel.actors.agent.adapters.json_values import at, each, text
from sandreel.actors.agent.protocol import Edit

_MAIN_ARGUMENTS = (
    *("command", "cmd", "file_path", "filePath", "pattern", "path"),
    *("dir_path", "url", "query", "description", "prompt"),
)


def main_argument(arguments: Any) -> str:
    for key in _MAIN_ARGUMENTS if isinstance(arguments, dict) else ():
        if (found := arguments.get(key)) and isinstance(found, str):
            return found
    return ""


def script_in(arguments: Any) -> str:
    """What the call gives to a shell, if anything."""
    found = at(arguments, "command") or at(arguments, "cmd")
    return shlex.join(map(str, found)) if isinstance(found, list) else text(found)


def edits_in(arguments: Any, path: str, old: str, new: str, content: str) -> tuple[Edit, ...]:
    """The other parameters are a CLI's keys. A call may have several replacements in `edits`."""
    if not (file := text(arguments, path)):
        return ()
    if isinstance(written := at(arguments, content), str):
        return (Edit(file, new=written),)
    return tuple(
        Edit(file, text(one, old), text(one, new))
        for one in each(arguments, "edits") or [arguments]
        if isinstance(at(one, new), str)
    )


def edits_in_patch(patch: str) -> tuple[Edit, ...]:
    """From the text of an `apply_patch` call, which OpenAI's models use in several CLIs."""
    hunks: list[tuple[str, list[str] | None, list[str] | None]] = []
    for line in patch.split("\n"):
        heading, _, path = line.partition(" File: ")
        if heading in ("*** Add", "*** Update", "*** Delete"):
            updates = heading == "*** Update"
            hunks.append((path, [] if updates else None, None if heading == "*** Delete" else []))
        elif hunks and line.startswith("@@"):
            hunks.append((hunks[-1][0], [], []))
        elif hunks:
            for side, signs in zip(hunks[-1][1:], ((" ", "-"), (" ", "+")), strict=True):
                if side is not None and line.startswith(signs):
                    side.append(line[1:] + "\n")
    return tuple(
        Edit(path, *(None if side is None else "".join(side) for side in (old, new)))
        for path, old, new in hunks
        if old != [] or new != []
    )


def output_in(content: Any) -> str:
    """A result is a text, or a list of parts of which some are not text."""
    if isinstance(content, list):
        return "\n".join(text(part, "text") or f"[{text(part, 'type')}]" for part in content)
    return text(content)
