"""Tell noise from a real difference in a tool's result, and carry changed ids into later answers.

The model quotes what it saw the first time: a commit's hash, a process number, a temporary path.
Where a result differs from the record only in such a value, later tool calls get the new one.
A number counts as an id only where the words before it say so, since "3 passed" is not noise.
"""

import difflib
import json
import re
from contextlib import suppress
from typing import Any

from sandreel.events.patterns import lazy_pattern

MOST_LINES = 2000
"""Of the part of two results that differs. Past this, lines are paired by their position."""
MOST_SHOWN = 60
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_CLOCK = r"\d?\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?:Z| ?[+-]\d\d:?\d\d| UTC| GMT)?"
_UNIT = r"(?:[nuµm]?s|secs?|seconds?|milliseconds?)"
_TIME = lazy_pattern(
    rf"\b(?:\d{{4}}-\d\d-\d\d(?:[T ]{_CLOCK})?"
    rf"|(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(?:{_MONTH} +\d\d?|\d\d? {_MONTH})"
    rf"(?:,? +(?:{_CLOCK}|\d{{4}}))+(?: [+-]\d{{4}})?"
    rf"|(?<![:.])\d\d:\d\d:\d\d(?:[.,]\d+)?|\d{{1,9}} (?:second|minute|hour|day|week)s? ago"
    rf"|(?<![.=])(?<!= )(?<!timeout: )(?:\d{{1,9}}m)?\d{{1,9}}(?:\.\d+)? ?{_UNIT}"
    r"|\d+\.\d\duser .{1,80}maxresident\)k|\d+inputs\+.{1,60}pagefaults"  # GNU time
    rf"|(?:duration|elapsed)\w{{0,9}}\W{{1,3}}[\d.]+)\b"
)
_REMINDER = lazy_pattern(
    r"<system-reminder>(?>(?:[^<]++|<(?!/?system-reminder>))*)</system-reminder>"
)
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_OF_A_CLI = r"/home/\w+/\.(?:claude|codex|copilot|gemini|pi|local/share/opencode)"
_TEMPORARY = rf"(?:(?:/var)?/tmp|{_OF_A_CLI})/[\w./-]*\w"
_TOKEN = lazy_pattern(rf"(?<![\w.]){_TEMPORARY}|{_UUID}|\w+|\S")
_HASH = lazy_pattern(r"[0-9a-f]{7,12}|[0-9a-f]{40}")
_COMMITTED = lazy_pattern(
    r"(?:Output: )?\[(?:detached HEAD|\S++)(?: \(root-commit\))? ([0-9a-f]{7,12})\]"
)
"""What `git commit` prints, where even a hash of digits alone is known for one."""
_AFTER_COMMITTED = lazy_pattern(r" (?:\d+ files? changed|(?:Author|Committer|Date): )")
"""Other programs print numbers in brackets too, but not with this on the next line."""
_NAMES_AN_ID = lazy_pattern(
    r"(?i:\b(?:p[pg]?ids?|process|port|(?:agent|task|shell|session|chunk|job|bash)[ _]?id|(?-i:ID))"
    r"|(?:token count|tokens)|localhost|127\.0\.0\.1|0\.0\.0\.0)\W{1,3}\Z"
)
_PRINTS_PIDS = lazy_pattern(r"\$[!$]|\$BASHPID|\b(?:ps|pgrep|pidof|lsof|getpid)\b")
_ORDERED = lazy_pattern(r"\A(?i:read|view)|\b(?:sort|ls|cat|head|tail|sed|diff|git)\b")
"""Other commands' lines may come in any order: from two pipes, from threads, or from a search."""
_TAKES_A_NUMBER = lazy_pattern(
    r"(?i:\b(?:kill|wait)(?: +-?\w+)* +|-p *|/proc/|(?:pid|port)\W{1,3}"
    r"|(?:localhost|127\.0\.0\.1|0\.0\.0\.0):)\Z"
)
_ID_KEY = lazy_pattern(r"(?i:id)\Z")
_ARGUMENTS = ("partial_json", "arguments", "input", "args", "action")


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in _REMINDER.sub("", text).strip().splitlines()]


def _timeless(line: str) -> str:
    """A rule that fills the line is shorter beside a longer time."""
    plain, times = _TIME.subn("TIME", line)
    return re.sub("=+", "=", plain) if times else plain


def _stretches(old: list[str], new: list[str]) -> list[tuple[range, range]]:
    """The lines that differ, with a cost that grows no faster than the texts."""
    if len(old) == len(new) or max(len(old), len(new)) > MOST_LINES:
        common = min(len(old), len(new))
        return [(range(common), range(common))]
    codes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [(range(a, b), range(c, d)) for _, a, b, c, d in codes]


def _is_id(old: str, new: str, before: str, prints_pids: bool) -> bool:
    if old.isdecimal() and new.isdecimal():
        return prints_pids or bool(_NAMES_AN_ID.search(before))
    if len(old) == len(new) and _HASH.fullmatch(old) and _HASH.fullmatch(new):
        return True
    if all(re.fullmatch(_TEMPORARY, one) for one in (old, new)):
        changed = set(re.split("[/.]", old)) ^ set(re.split("[/.]", new))
        return all(len(piece) >= 6 or not piece.isalpha() for piece in changed)
    if all(re.fullmatch(f"{_UUID}|0x[0-9a-f]{{8,}}", one) for one in (old, new)):
        return True
    return len(old) == len(new) >= 6 and bool(_NAMES_AN_ID.search(before))


class Values:
    """The first pass's ids, each with the one that stands in its place now."""

    def __init__(self, paths: dict[str, str]) -> None:
        self._paths = {old: new for old, new in paths.items() if old != new and len(old) > 1}
        self._pairs: dict[str, str] = {}
        self._hashes: dict[str, tuple[str, str]] = {}
        """By the old one's first seven digits, since the model may quote fewer than it saw."""
        self._kept: set[str] = set()

    def keep_commits(self, commits: list[str]) -> None:
        """These commits are in the workspace under their old hashes, which so need no change."""
        self._kept.update(commit[:7] for commit in commits)

    def compare(self, call: str, recorded: str, live: str) -> str:
        """Learn the ids that changed. Returns a diff of all else, which is empty if it is equal."""
        old, new = _lines(self._moved(recorded)), _lines(live)
        if old == new:
            return ""
        plain_old, plain_new = (list(map(_timeless, side)) for side in (old, new))
        prints_pids = bool(_PRINTS_PIDS.search(call))
        for ours, theirs in _stretches(plain_old, plain_new):
            for one, other in zip(ours, theirs, strict=False):
                by_git = any(map(_AFTER_COMMITTED.match, new[other + 1 : other + 2]))
                if self._is_noise(plain_old[one], plain_new[other], prints_pids, by_git):
                    old[one] = new[other]
        if not _ORDERED.search(call) and sorted(map(_timeless, old)) == sorted(map(_timeless, new)):
            return ""
        start = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0)
        window = slice(max(start - 2, 0), start + MOST_LINES)
        diff = list(difflib.unified_diff(old[window], new[window], n=2, lineterm=""))[2:]
        if not diff and old != new:
            diff = [f"-{len(old)} lines", f"+{len(new)} lines"]
        shown = [line[:300] for line in diff if not line.startswith("@@")]
        return "\n".join(shown[:MOST_SHOWN] + ["…"] * (len(shown) > MOST_SHOWN))

    def _is_noise(self, old: str, new: str, prints_pids: bool, by_git: bool) -> bool:
        if old == new:
            return True
        ours, theirs = list(_TOKEN.finditer(old)), _TOKEN.findall(new)
        if len(ours) != len(theirs):
            return False
        changed = [(one, other) for one, other in zip(ours, theirs, strict=True) if one[0] != other]
        # Space alone is a real difference, though beside an id it may only be a column's padding.
        noise = bool(changed) or "TIME" in old
        committed = by_git and _COMMITTED.match(new) and _COMMITTED.match(old)
        for one, other in changed:
            before = old[max(one.start() - 40, 0) : one.start()]
            if (
                self._pairs.get(one[0]) == other
                or (committed and committed.span(1) == one.span() and len(other) == len(one[0]))
                or _is_id(one[0], other, before, prints_pids)
            ):
                self._learn(one[0], other)
            else:
                noise = False
        return noise

    def _learn(self, old: str, new: str) -> None:
        self._pairs[old] = new
        if _HASH.fullmatch(old) and len(old) >= len(self._hashes.get(old[:7], ("", ""))[0]):
            self._hashes[old[:7]] = old, new

    def carry(self, events: Any, in_arguments: bool = False, key: str = "") -> Any:
        """An answer's events, with today's values in the arguments of its tool calls."""
        if isinstance(events, list):
            return [self.carry(one, in_arguments, key) for one in events]
        if isinstance(events, dict):
            kind = str(events.get("type"))
            own = (*_ARGUMENTS, "delta") if "_call_" in kind else _ARGUMENTS
            return {
                name: self.carry(value, True, name)
                if in_arguments
                else self._arguments(value)
                if name in own
                else self.carry(value)
                for name, value in events.items()
            }
        if in_arguments and _ID_KEY.search(key) and type(events) in (int, str):
            with suppress(ValueError):
                return type(events)(self._pairs.get(str(events), events))
        return self._text(events) if in_arguments and isinstance(events, str) else events

    def _arguments(self, value: Any) -> Any:
        if isinstance(value, str) and value.lstrip().startswith("{"):
            with suppress(ValueError):
                carried = self.carry(parsed := json.loads(value), True)
                return value if carried == parsed else json.dumps(carried)
        return self.carry(value, True)

    def _moved(self, text: str) -> str:
        for old, new in self._paths.items():
            if old in text:
                text = re.sub(rf"(?<![\w./-]){re.escape(old)}(?![\w-])", new, text)
        return text

    def _text(self, text: str) -> str:
        text = self._moved(text)
        return _TOKEN.sub(self._token, text) if self._pairs else text

    def _token(self, found: re.Match[str]) -> str:
        word = found[0]
        if word[:7] in self._kept:
            return word
        old, new = self._hashes.get(word[:7], ("", ""))
        if len(word) >= 7 and old.startswith(word):
            return new[: len(word)]
        if word.isdecimal() and word in self._pairs:
            before = found.string[max(found.start() - 80, 0) : found.start()]
            return self._pairs[word] if _TAKES_A_NUMBER.search(before) else word
        folder = word
        while folder not in self._pairs and folder.count("/") > 2:
            folder = folder.rpartition("/")[0]
        return self._pairs.get(folder, folder) + word[len(folder) :]
