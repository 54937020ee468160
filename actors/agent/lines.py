"""Cut a stream into lines, with constant work per byte."""


class LineSplitter:
    """Splits on LF alone. A line over `limit` bytes is left out, and counted in `dropped`."""

    def __init__(self, limit: int) -> None:
        self.dropped = 0
        self._limit = limit
        self._partial = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> list[bytes]:
        lines = data.split(b"\n")
        rest = lines.pop()
        if not (rest or self._partial or self._skipping) and len(data) <= self._limit:
            return lines  # Whole lines, as most reads are.
        if lines:
            if self._skipping:
                del lines[0]
            elif self._partial:
                self._partial += lines[0]
                lines[0] = bytes(self._partial)
            self._partial, self._skipping = bytearray(), False
        if lines and max(len(data), len(lines[0])) > self._limit:
            count = len(lines)
            lines = [line for line in lines if len(line) <= self._limit]
            self.dropped += count - len(lines)
        if not self._skipping:
            self._partial += rest
        if len(self._partial) > self._limit:
            self._partial, self._skipping = bytearray(), True
            self.dropped += 1
        return lines

    def close(self) -> list[bytes]:
        return self.feed(b"\n") if self._partial else []
