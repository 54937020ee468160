"""A program's output with its colours. Unlike a terminal, this hides and overwrites nothing."""

import re

from rich.ansi import AnsiDecoder
from rich.color import ColorSystem
from rich.style import Style

from sandreel.viewer.markup import Node

# Colours, and the two sequences that programs print with them. The page spells out any other.
_SEQUENCE = re.compile(r"(\x1b\[[0-9;:]{0,60}m|\x1b\[0?K|\x1b\(B)")
_NEW_LINE = re.compile("\r+\n?")
_HUES = ("grey", "red", "green", "yellow", "blue", "magenta", "cyan", "white")


def has_colours(text: str) -> bool:
    return _SEQUENCE.search(text) is not None


def coloured(text: str) -> list[Node]:
    first, *rest = _SEQUENCE.split(_NEW_LINE.sub("\n", text))
    nodes: list[Node] = [first]
    decoder = AnsiDecoder()
    for sequence, words in zip(rest[::2], rest[1::2], strict=True):
        if sequence.endswith("m"):
            decoder.decode_line(sequence)
        if words:
            classes = _classes(decoder.style)
            nodes.append([f"span.{classes}", words] if classes else words)
    return nodes


def _classes(style: Style) -> str:
    """Each colour becomes the nearest of eight, which the theme can keep readable."""
    names = [name for name in ("bold", "dim", "italic", "underline") if getattr(style, name)]
    for prefix, colour in (("ink", style.color), ("paper", style.bgcolor)):
        if colour and (number := colour.downgrade(ColorSystem.STANDARD).number) is not None:
            names.append(f"{prefix}-{_HUES[number % 8]}")
    return ".".join(names)
