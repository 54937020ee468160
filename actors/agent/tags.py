"""Takes the content of the last `<tag>...</tag>` from the agent's words."""

import io
import re

_FENCE = re.compile(r"`{3,}+|~{3,}+")
_LANGUAGE = re.compile(r"[ \t]*+[A-Za-z][\w+-]*+(?=\s++\S|[\[{\"])")


class TagWatcher:
    """`last` is the content of the last complete tag.

    If that was over `limit` characters, `last` is None and `too_long` is true: an earlier tag,
    which the agent meant to replace, never stands in for it.
    """

    def __init__(self, tag: str, limit: int = 16 << 20) -> None:
        self.last: str | None = None
        self.too_long = False
        self._open, self._close = f"<{tag}>", f"</{tag}>"
        self._either = re.compile(f"{re.escape(self._open)}|{re.escape(self._close)}")
        self._limit = limit
        self._held = ""
        self._content: io.StringIO | None = None
        self._size = 0

    def words(self, text: str) -> None:
        text = self._held + text
        done = 0
        for match in self._either.finditer(text):
            if match[0] == self._open:
                self._content, self._size = io.StringIO(newline=""), 0
            elif self._content is not None:
                self._keep(text[done : match.start()])
                self.too_long = self._size > self._limit
                self.last = None if self.too_long else self._content.getvalue()
                self._content = None
            done = match.end()
        # The end of the text may be the start of a tag.
        cut = max(done, len(text) - len(self._close) + 1)
        self._keep(text[done:cut])
        self._held = text[cut:]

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
