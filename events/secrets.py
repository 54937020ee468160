"""Masks secrets, and brings them back.

A mask reads `[secret:NAME:nonce]`, with a fourth part for another spelling. It depends on
nothing else, so another process with the same values and nonce can unmask a stored log. Unmasking
undoes masking exactly, for any text that held no mask of this nonce before.
"""

import enum
import functools
import re
import types
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec

from sandreel.events.base import Event
from sandreel.events.deltas import DeltaMasker, KeyPath
from sandreel.events.matching import Matcher, splice
from sandreel.events.spellings import spellings, to_bytes, wrapped_evidence, wrapped_lines

T = TypeVar("T")

MASK = r"\[secret:[A-Za-z0-9_.%:-]+\]"
"""Matches any mask."""


def _label(text: str) -> str:
    """`text` in characters that no JSON encoder escapes."""
    return re.sub(r"[^A-Za-z0-9_.-]", lambda match: f"%{ord(match[0]):x}%", text)


class Secrets:
    """Masks and unmasks a set of values. Of two names for one value, masks show the first."""

    def __init__(self, values: Mapping[str, str], nonce: str) -> None:
        self.nonce = nonce
        self._build(dict(values))

    def learn(self, values: Mapping[str, str]) -> None:
        """Mask these too, from now on."""
        known = dict(self.values)
        for name, value in values.items():
            if value not in known.values():
                while known.setdefault(name, value) != value:
                    name += ".other"
        if known != self.values:
            self._build(known)

    def _build(self, values: dict[str, str]) -> None:
        nonce, self.values = self.nonce, values
        self.names = tuple(sorted(name for name, value in values.items() if value.strip()))
        self._values: dict[str, str] = {}
        masks: dict[str, str] = {}
        anchors: dict[str, str] = {}
        stems = {name: f"[secret:{_label(name)}:{_label(nonce)}" for name in self.names}
        for name, stem in stems.items():
            for code, spelling in spellings(values[name]).items():
                mask = f"{stem}:{code}]" if code else f"{stem}]"
                self._values[mask] = spelling
                masks.setdefault(spelling, mask)
        for name, stem in stems.items():
            for code, line, anchor in wrapped_lines(values[name]):
                self._values[mask := f"{stem}:{code}]"] = line
                if line not in masks:
                    masks[line], anchors[line] = mask, anchor
        pattern = rf"\[secret:[A-Za-z0-9_.%-]++:{re.escape(_label(nonce))}(?::[a-z0-9-]{{1,12}})?\]"
        self._text_mask = re.compile(pattern)
        self._bytes_mask = re.compile(pattern.encode())
        self._text = Matcher(masks, self._text_mask, anchors)
        self._bytes = Matcher(
            {to_bytes(spelling): mask.encode() for spelling, mask in masks.items()},
            self._bytes_mask,
            {line.encode(): anchor.encode() for line, anchor in anchors.items()},
        )

    @property
    def forms(self) -> dict[bytes, str]:
        """What to search a file for, each with the name of the secret that it gives away."""
        found: dict[bytes, str] = {}
        for name in self.names:
            value = self.values[name].strip()
            for form in (*spellings(value).values(), *wrapped_evidence(value)):
                found.setdefault(to_bytes(form), name)
        return found

    def __bool__(self) -> bool:
        return bool(self.names)

    def mask(self, text: str) -> str:
        return splice(text, self._text.find(text))

    def unmask(self, text: str) -> str:
        return self._text_mask.sub(lambda match: self._value(match[0]), text)

    def mask_bytes(self, data: bytes) -> bytes:
        return splice(data, self._bytes.find(data))

    def unmask_bytes(self, data: bytes) -> bytes:
        return self._bytes_mask.sub(lambda match: to_bytes(self._value(match[0].decode())), data)

    def mask_value(self, value: T) -> T:
        """`value` with every string in it masked, but for fields whose type is a `Literal`."""
        return cast(T, _walk(value, self.mask, self.mask_bytes)) if self else value

    def unmask_value(self, value: T) -> T:
        return cast(T, _walk(value, self.unmask, self.unmask_bytes)) if self else value

    def stream(self, deltas: tuple[KeyPath, ...] = ()) -> "MaskedStream":
        """A masker for one pipe. `deltas` are paths of JSON keys to text that comes in pieces."""
        pieces = DeltaMasker(self._text, deltas) if deltas and self else None
        return MaskedStream(self._bytes, pieces)

    def _value(self, mask: str) -> str:
        return self._values.get(mask, mask)


class MaskedStream:
    """Masks across reads. What it gives out never ends inside a secret or a UTF-8 character."""

    def __init__(self, matcher: Matcher[bytes], deltas: DeltaMasker | None) -> None:
        self._matcher = matcher
        self._deltas = deltas
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        data = self._held + (self._deltas.feed(chunk) if self._deltas else chunk)
        found, cut = self._matcher.find_so_far(data)
        cut = max(_whole_characters(data, cut), found[-1][1] if found else 0)
        self._held = data[cut:]
        return splice(data[:cut], found)

    def flush(self) -> bytes:
        """All that was held back. Call it when the pipe has ended."""
        data = self._held + (self._deltas.flush() if self._deltas else b"")
        self._held = b""
        return splice(data, self._matcher.find(data))


def _whole_characters(data: bytes, end: int) -> int:
    """`end`, or the start of the UTF-8 character that it would cut."""
    for back in range(1, min(3, end) + 1):
        byte = data[end - back]
        if byte < 0x80 or byte > 0xF4:
            break
        if byte >= 0xC0:
            length = 2 if byte < 0xE0 else 3 if byte < 0xF0 else 4
            return end - back if length > back else end
    return end


def _walk(value: Any, on_text: Callable[[str], str], on_bytes: Callable[[bytes], bytes]) -> Any:
    def visit(node: Any) -> Any:
        if isinstance(node, str):
            return node if isinstance(node, enum.Enum) else on_text(node)
        if isinstance(node, bytes):
            return on_bytes(node)
        if isinstance(node, msgspec.Struct):
            changes = {}
            for name in _open_fields(type(node)):
                old = getattr(node, name)
                if (new := visit(old)) is not old:
                    changes[name] = new
            return msgspec.structs.replace(node, **changes) if changes else node
        if isinstance(node, dict):
            return {visit(key): visit(item) for key, item in node.items()}
        if isinstance(node, list):
            return [visit(item) for item in node]
        if isinstance(node, tuple):
            return tuple(map(visit, node))
        return node

    return visit(value)


@functools.cache
def _open_fields(struct: type[msgspec.Struct]) -> tuple[str, ...]:
    # Machines know failures, calls and commands by these, so they must not change.
    names = ("kind", "key", "within", *(("command",) if issubclass(struct, Event) else ()))
    fields = msgspec.structs.fields(struct)
    return tuple(f.name for f in fields if f.name not in names and not _is_literal(f.type))


def _is_literal(annotation: object) -> bool:
    """Whether the type allows only fixed words, in whose place a mask could not be read back."""
    origin = get_origin(annotation)
    if origin in (Union, types.UnionType, tuple, list):
        parts = [part for part in get_args(annotation) if part not in (types.NoneType, ...)]
        return bool(parts) and all(map(_is_literal, parts))
    return origin is Literal
