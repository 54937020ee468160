"""The ways in which a secret may be written: escaped, percent-encoded, in hex or in base64.

Each spelling has a code. Masks store it, so a code keeps its meaning for good.

The base64 of a text that holds a secret depends on the secret's offset modulo 3, so there are three
spellings. Encoders also wrap their lines, at a place in the secret that depends on the text before
it. So each part of a spelling that can stand on one line is looked for too.
"""

import base64
import json
from collections.abc import Callable, Iterator
from urllib.parse import quote

SHORTEST_ENCODED = 8
"""The base64 of fewer bytes turns up in other base64 by chance."""
LONGEST_WRAPPED = 384
"""Of a longer secret, wrapped base64 is searched for this many bytes at its end."""

_GROUP = 4
_ANCHOR = 2 * _GROUP
_WIDTHS = (60, 64, 76)  # Ruby; OpenSSL; GNU base64 and MIME
_URL_SAFE = str.maketrans("+/", "-_")
_GO_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"}
_ESCAPERS: dict[str, Callable[[str], str]] = {
    "j": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],  # JavaScript, Rust, jq
    "a": lambda text: json.dumps(text)[1:-1],  # Python
    "g": lambda text: json.dumps(text, ensure_ascii=False)[1:-1].translate(_GO_ESCAPES),
    "p": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),  # PHP
}


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def spellings(value: str) -> dict[str, str]:
    """Each way in which the whole of `value` may be printed, by its code, the simplest first."""
    bare = {"": value, "t": value.strip()}
    bare |= {f"{code}r": text.replace("\n", "\r\n") for code, text in bare.items()}
    found, last = dict(bare), bare
    for _ in range(2):
        last = {
            code + letter: escape(text)
            for code, text in last.items()
            for letter, escape in _ESCAPERS.items()
        }
        found |= last
    data = to_bytes(value.strip())
    found["u"] = quote(data, safe="")
    if len(data) >= SHORTEST_ENCODED:
        found["h"] = data.hex()
        found["b"] = base64.b64encode(data).decode()
        for offset in range(3):
            found[f"b{offset}"] = text = _base64_at(data, offset)
            found[f"s{offset}"] = text.translate(_URL_SAFE)
        for skipped in (1, 2):  # A line may break before the first whole group.
            found[f"c{skipped}"] = _base64_at(data[skipped:], 0)
    return found


def wrapped_lines(value: str) -> Iterator[tuple[str, str, str]]:
    """Each part of the base64 that a line may hold: its code, its text, and an anchor in it.

    Parts share a few anchors, so that a search for those rules out nearly any text.
    """
    for skipped, text in enumerate(_from_whole_group(value)):
        size, widest = len(text), max(_WIDTHS)
        last_group = (size - _ANCHOR) // _GROUP * _GROUP
        spans = [(0, end, 0) for end in range(_ANCHOR, min(size, widest + 1), _GROUP)]
        for start in range(0, size - _ANCHOR + 1, _GROUP):
            if size - start <= widest:
                spans.append((start, size, last_group))
            step = min(_WIDTHS) - _ANCHOR
            anchor = -(-start // step) * step
            spans += ((start, start + width, anchor) for width in _WIDTHS if start + width < size)
        for start, end, anchor in spans:
            yield f"w{skipped}-{start}-{end}", text[start:end], text[anchor : anchor + _ANCHOR]


def wrapped_evidence(value: str) -> Iterator[str]:
    """Few texts, of which wrapped base64 of `value` holds at least one, and other text none."""
    for text in _from_whole_group(value):
        # The end, because all keys of one issuer begin alike.
        text = text[max(0, len(text) - 48) // _GROUP * _GROUP :]
        if len(text) >= 24:
            middle = len(text) // 2
            yield from (text[:middle], text[middle:])
        else:
            yield text
            yield from (f"{text[:at]}\n{text[at:]}" for at in range(_GROUP, len(text), _GROUP))


def _base64_at(data: bytes, offset: int) -> str:
    """The characters that depend on `data` alone, when `offset` bytes come before it."""
    text = base64.b64encode(bytes(offset) + data).decode()
    return text[-(-offset * 8 // 6) : (offset + len(data)) * 8 // 6]


def _from_whole_group(value: str) -> list[str]:
    """The three spellings, each from its first whole group, since lines break between groups."""
    data = to_bytes(value.strip())[-LONGEST_WRAPPED:]
    if len(data) < SHORTEST_ENCODED:
        return []
    return [_base64_at(data[skipped:], 0) for skipped in range(3)]
