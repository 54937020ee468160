"""Splits a prompt file into text, comments and shell expressions.

Markdown's code spans decide what is prose: in "`todo!` or `panic!`" each backtick after a `!`
closes a span, and so opens no command.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from sandreel.events.patterns import lazy_pattern

LONGEST_SPAN = 2048
"""A backtick with no partner this near opens no code span, which keeps scanning linear."""

Kind: TypeAlias = Literal["text", "comment", "expression", "unclosed"]

_MARK = lazy_pattern(r"<!--|!`(?!`)|\\[\\`]|`++")
_BACKTICKS = lazy_pattern(r"`++")
_NEW_BLOCK = lazy_pattern(r"\n[ \t>]*+(?:\n|[-+*] |\d{1,9}[.)] |#{1,6} |```|~~~|\||!`)")
_COMMAND_IN_SPAN = lazy_pattern(r"(?<=[\s`=/\"'(])!`(?:[\w{$]|\./)[^`]*+(?<![\s*_(\[/\"'-])`")


class Part(NamedTuple):
    """An `unclosed` part has no text. It marks an expression's opener that is sent as text."""

    kind: Kind
    text: str
    line: int


def parts(text: str) -> Iterator[Part]:
    done, line = 0, 1
    for kind, start, end in _special(text):
        yield Part("text", text[done:start], line)
        line += text.count("\n", done, start)
        yield Part(
            kind, text[start + 2 : end - 1] if kind == "expression" else text[start:end], line
        )
        line += text.count("\n", start, end)
        done = end
    yield Part("text", text[done:], line)


def _special(text: str) -> Iterator[tuple[Kind, int, int]]:
    at = 0
    while mark := _MARK.search(text, at):
        start, at = mark.span()
        if mark[0] == "<!--":
            close = text.find("-->", at)
            at = close + 3 if close >= 0 else len(text)
            yield "comment", start, at
        elif mark[0] == "!`":
            if (close := text.find("`", at)) < 0:
                yield "unclosed", start, start
            else:
                at = close + 1
                yield "expression", start, at
        elif mark[0][0] == "`" and (end := _span_end(text, at, at - start)):
            # In "`cd !`pwd` && ls`" the `!` begins a word, and a command follows it at once.
            while at - start == 1 and (inner := _COMMAND_IN_SPAN.match(text, end - 2)):
                yield "expression", inner.start(), inner.end()
                end = _span_end(text, inner.end(), 1) or inner.end()
                if end - 2 < inner.end():
                    break
            at = end


def _span_end(text: str, at: int, length: int) -> int | None:
    """The end of the code span that `length` backticks before `at` open, if they open one."""
    for run in _BACKTICKS.finditer(text, at, at + LONGEST_SPAN):
        if len(run[0]) == length:
            # Three on different lines are a fence, in which expressions run.
            crosses = length >= 3 and text.find("\n", at, run.start()) >= 0
            return None if crosses or _NEW_BLOCK.search(text, at, run.end()) else run.end()
    return None
