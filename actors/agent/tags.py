"""Takes the content of the last `<tag>...</tag>` from the agent's words."""

import copy
import io
import re

_MOST_TICKS = 8
_FENCE = re.compile(r"`{3,}+|~{3,}+")
_LANGUAGE = re.compile(r"[ \t]*+[A-Za-z][\w+-]*+(?=\s++\S|[\[{\"])")


class TagWatcher:
    """`last` is the content of the last complete tag.

    If that was over `limit` characters, `last` is None: an earlier tag, which the agent meant to
    replace, never stands in for it.

    A tag that stands alone in a code span is a mention, and is text like any other.
    """

    def __init__(self, tag: str, limit: int = 16 << 20) -> None:
        self._open, close = f"<{tag}>", f"</{tag}>"
        either, ticks = f"{re.escape(self._open)}|{re.escape(close)}", f"``{{,{_MOST_TICKS - 1}}}+"
        self._token = re.compile(f"{ticks}|{either}")
        self._mention = re.compile(rf"({ticks}) ?(?:{either}) ?\1(?!`)")
        self._reach = len(close) + 2 * (_MOST_TICKS + 1)  # The longest mention.
        self._limit = limit
        self._last: str | None = None
        self._held = ""
        self._span = ""  # The backticks that began a code span which is still open on this line.
        self._content: io.StringIO | None = None
        self._size = 0

    @property
    def last(self) -> str | None:
        ended = copy.deepcopy(self)  # What is held is read as if the words ended here.
        ended._read(self._held, len(self._held))
        return ended._last

    def words(self, text: str) -> None:
        text = self._held + text
        # What the end of the text means depends on what follows it.
        self._read(text, len(text) - self._reach)

    def _read(self, text: str, end: int) -> None:
        """Act on what begins before `end`, and hold the rest."""
        done = at = 0
        while (match := self._token.search(text, at)) and match.start() < end:
            self._pass_over(text[at : match.start()])
            token, at = match[0], match.end()
            if token == self._span:
                self._span = ""
            elif token[0] == "`":
                if mention := self._mention.match(text, match.start()):
                    at = mention.end()
                else:
                    self._span = self._span or token
            elif token == self._open:
                self._content, self._size, done = io.StringIO(newline=""), 0, at
            elif self._content is not None:
                self._keep(text[done : match.start()])
                self._last = None if self._size > self._limit else self._content.getvalue()
                self._content = None
        cut = max(at, end)
        self._pass_over(text[at:cut])
        self._keep(text[done:cut])
        self._held = text[cut:]

    def _pass_over(self, plain: str) -> None:
        if "\n" in plain:
            self._span = ""

    def _keep(self, text: str) -> None:
        if self._content is not None:
            self._size += len(text)
            if self._size <= self._limit:
                self._content.write(text)


def unfence(text: str) -> str:
    """`text` without the whitespace and the Markdown code fence around it, if it has one."""
    text = text.strip()
    fence = _FENCE.match(text)
    if not fence or not text.endswith(fence[0], fence.end()):
        return text
    inside = text[fence.end() :].rstrip(fence[0][0])
    language = _LANGUAGE.match(inside)
    return inside[language.end() if language else 0 :].strip()
