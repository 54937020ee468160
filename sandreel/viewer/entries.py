"""An entry of the transcript as the page shows it.

A search reads its `title`, `line` and `parts`, and then those of its `steps`. A `preview` only
repeats the start of a part.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sandreel.actors.agent.protocol import Edit
from sandreel.replay.wording import count, gist
from sandreel.viewer.markup import Node, patches
from sandreel.viewer.markup.code import highlighted, lexer_for, lexer_named
from sandreel.viewer.markup.markdown import rendered
from sandreel.viewer.markup.terminal import coloured
from sandreel.viewer.transcript import Entry
from sandreel.viewer.turns import Turns

LONGEST_LINE = 90
"""A call that is no longer than this is shown whole beside its name."""
OPEN_EDIT = 40
"""An edit of up to so many lines starts unfolded."""


@dataclass(frozen=True)
class Renderer:
    """Without `highlight` the text is the same, and comes sooner."""

    times: Sequence[float]
    turns: Turns
    highlight: bool = True

    def shown(self, entry: Entry) -> dict[str, Any]:
        head = {"at": entry.at, "time": self.times[entry.at], "kind": entry.kind}
        rest = {"title": entry.title, "tone": entry.tone} | self._content(entry, str(entry.text))
        return head | {name: value for name, value in rest.items() if value}

    def _content(self, entry: Entry, text: str) -> dict[str, Any]:
        match entry.kind:
            case "words" | "message":
                return {"parts": [rendered(text, highlight=self.highlight)]}
            case "thinking":
                return {"preview": gist(text), "parts": [rendered(text, highlight=self.highlight)]}
            case "prompt":
                return {"preview": gist(text), "parts": [["pre", text]]}
            case "heading":
                return {"parts": [["h3", text]]}
            case "note":
                return {"parts": [["p", *_prose(text.rstrip())]]}
            case "plain" | "stdout" | "stderr":
                return {"parts": [["pre", *coloured(text.rstrip())]]}
            case "turn":
                return {"turn": entry.turn and self.turns.shown(entry.turn)}
            case "subagent":
                return self._subagent(entry.steps or [])
        return self._call(entry, text)

    def _subagent(self, steps: list[Entry]) -> dict[str, Any]:
        hung = steps[-1].state == "cut"
        return {
            "preview": gist(str(steps[-1].text)),
            "verdict": count(len(steps), "step"),
            "tone": "warn" if hung else "",
            "open": hung,
            "steps": list(map(self.shown, steps)),
        }

    def _call(self, entry: Entry, text: str) -> dict[str, Any]:
        call = highlighted(text, lexer_named("bash") if entry.shell and self.highlight else None)
        whole = len(text) <= LONGEST_LINE and "\n" not in text
        parts: list[Node] = [] if whole else [["pre.call", *call]]
        if entry.arguments:
            parts.append(["pre.arguments", entry.arguments])
        edits = (entry.recorded and entry.recorded.text_of(entry.edits)) or entry.edits
        changed = self._add_edits(parts, edits, text)
        if result := str(entry.result or "").rstrip():
            parts.append(["div.output", ["pre", *coloured(result)]])
        unfinished = entry.state in ("running", "cut")
        failed_command = entry.kind == "command" and entry.state == "failed"
        return {
            "line" if whole else "preview": call if whole else gist(text, 200),
            "parts": parts,
            "state": entry.state,
            "lines": result and result.count("\n") + 1,
            "counts": changed and patches.counts_of(changed),
            "files": not changed and [edit.path for edit in edits],
            "open": 0 < len(changed) <= OPEN_EDIT
            or (bool(result) and unfinished)
            or failed_command,
        }

    def _add_edits(self, parts: list[Node], edits: Sequence[Edit], named: str) -> list[str]:
        """Gives the lines of all their diffs."""
        changed: list[str] = []
        for path, group in groupby(edits, lambda edit: edit.path):
            lines = [line for edit in group for line in ("⋯", *patches.lines_of(edit))][1:]
            if lines and not (len(edits) == 1 and named.endswith(path)) and path != named:
                parts.append(["div.file", path])
            if lines:
                parts.append(patches.patch(lines, lexer_for(path) if self.highlight else None))
            changed += lines
        return changed


def _prose(text: str) -> list[Node]:
    """Sandreel's own first line quotes commands in backticks. A program's output may follow."""
    first, line_end, output = text.partition("\n")
    nodes: list[Node] = []
    for number, part in enumerate(re.split("`([^`]+)`", first)):
        nodes += [["code", part]] if number % 2 else coloured(part)
    return nodes + coloured(line_end + output)
