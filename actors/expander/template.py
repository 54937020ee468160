"""Reads a prompt file's placeholders, shell expressions and comments.

Only the template's own text is code. It is scanned once, from left to right, and neither an
argument's value nor a command's output is ever scanned.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from sandreel.actors.errors import UsageError
from sandreel.actors.expander.quoting import HOLE, QuotingError, fill
from sandreel.events.values import Value

BUILT_IN = ("SOURCE_BRANCH", "TARGET_BRANCH")

ARGUMENT_LIMIT = 127 << 10
"""The most bytes in a script or a value. Linux starts no program with a string of 128 KiB."""

_PLACEHOLDER = re.compile(r"\{\{\s*+([A-Za-z_][A-Za-z0-9_]*+)\s*+\}\}")
_OPENER = re.compile(r"<!--|!`(?!`)")
_PROSE = re.compile(r"[\s,;:)?]|\.(?:\s|$)|/`|$")


class TemplateError(UsageError):
    """A prompt file and its arguments do not fit together."""


class Expression(Value, frozen=True):
    """A command as written (`source`), and as run: `sh -c script`, with `env` added."""

    line: int
    source: str
    script: str
    env: dict[str, str]


class Template(Value, frozen=True):
    """A prompt with its arguments filled in. `texts` lie around and between the expressions."""

    texts: tuple[str, ...]
    expressions: tuple[Expression, ...]
    unused: tuple[str, ...]
    warnings: tuple[str, ...]

    def render(self, outputs: Sequence[str]) -> str:
        """The prompt, given each expression's stdout, whose trailing whitespace is trimmed."""
        parts = [self.texts[0]]
        for output, text in zip(outputs, self.texts[1:], strict=True):
            parts += output.rstrip(), text
        return "".join(parts)


class _Part(NamedTuple):
    kind: Literal["text", "comment", "expression"]
    text: str
    line: int


def keys_needed(text: str) -> list[str]:
    """The keys outside comments, built-in ones included, each once and in order."""
    return list(_key_lines(list(_parts(text))))


def parse(text: str, args: Mapping[str, str | None], shell_args: Collection[str]) -> Template:
    """`args` includes the built-in keys. The values of `shell_args` are code, not data."""
    parts = list(_parts(text))
    values = {key: value for key, value in args.items() if value is not None}
    missing = [
        f"{{{{{key}}}}} (line {line}{', given as None' if key in args else ''})"
        for key, line in _key_lines(parts).items()
        if key not in values
    ]
    if missing:
        raise TemplateError(
            f"The prompt has no value for {', '.join(missing)}: "
            "give each with --arg KEY=VALUE or in prompt_args."
        )

    texts: list[list[str]] = [[]]
    expressions = []
    for part in parts:
        if part.kind == "expression":
            expressions.append(_expression(part, values, shell_args))
            texts.append([])
        else:
            texts[-1].append(_PLACEHOLDER.sub(lambda m: values.get(m[1], m[0]), part.text))
    used = {match[1] for match in _PLACEHOLDER.finditer(text)}.union(BUILT_IN)
    return Template(
        texts=tuple(map("".join, texts)),
        expressions=tuple(expressions),
        unused=tuple(key for key in args if key not in used),
        warnings=tuple(_warnings(parts)),
    )


def _parts(text: str) -> Iterator[_Part]:
    done = at = counted = 0
    line = 1
    in_code = False
    while opener := _OPENER.search(text, at):
        start, at = opener.span()
        kind: Literal["comment", "expression"]
        if opener[0] == "<!--":
            close = text.find("-->", at)
            at = close + 3 if close >= 0 else len(text)
            kind, body = "comment", text[start:at]
        else:
            # In "use `println!` or `dbg!`" the backtick closes inline code, and opens no command.
            newline = text.rfind("\n", counted, start)
            ticks = text.count("`", max(counted, newline), start)
            in_code = (in_code and newline < 0) != (ticks % 2 == 1)
            counted = start
            if in_code and _PROSE.match(text, at):
                continue
            if (close := text.find("`", at)) < 0:
                continue
            kind, body = "expression", text[at:close]
            at = close + 1
        yield _Part("text", text[done:start], line)
        line += text.count("\n", done, start)
        yield _Part(kind, body, line)
        line += body.count("\n")
        done = counted = at
    yield _Part("text", text[done:], line)


def _key_lines(parts: Sequence[_Part]) -> dict[str, int]:
    """The line on which each key outside comments first stands."""
    lines: dict[str, int] = {}
    for kind, text, line in parts:
        if kind == "comment":
            continue
        counted = 0
        for match in _PLACEHOLDER.finditer(text):
            if match[1] not in lines:
                line += text.count("\n", counted, match.start())
                counted = match.start()
                lines[match[1]] = line
    return lines


def _warnings(parts: Sequence[_Part]) -> Iterator[str]:
    """Only the last comment or expression can be unclosed, since it takes the rest of the text."""
    if len(parts) > 1 and parts[-2].kind == "comment" and not parts[-2].text[4:].endswith("-->"):
        yield (
            f"The comment on line {parts[-2].line} of the prompt is never closed, "
            "so no expression after it runs: close it with -->."
        )
    _, text, line = parts[-1]
    before, opener, after = text.rpartition("!`")
    if opener and "`" not in after and before.rpartition("\n")[2].count("`") % 2 == 0:
        line += before.count("\n")
        yield (
            f"The expression on line {line} of the prompt is never closed, "
            "so it is sent as text: close it with a backtick."
        )


def _expression(part: _Part, values: Mapping[str, str], shell_args: Collection[str]) -> Expression:
    whole = _PLACEHOLDER.fullmatch(part.text.strip())
    keys: list[str] = []

    def substitute(match: re.Match[str]) -> str:
        key = match[1]
        if whole or key in shell_args:
            return values[key]
        keys.append(key)
        return HOLE

    _check_passable(part.text, "The expression", part.line)
    for key in dict.fromkeys(_PLACEHOLDER.findall(part.text)):
        _check_passable(values[key], f"The value of {{{{{key}}}}} in the expression", part.line)
    code = _PLACEHOLDER.sub(substitute, part.text)
    try:
        script = fill(code, [_variable(key) for key in keys])
    except QuotingError as error:
        key = keys[error.hole]
        raise TemplateError(f"On line {part.line} of the prompt, {{{{{key}}}}} {error}.") from None
    _check_passable(script, "The expression", part.line)
    return Expression(part.line, part.text, script, {_variable(key): values[key] for key in keys})


def _variable(key: str) -> str:
    return f"SANDREEL_ARG_{key}"


def _check_passable(text: str, what: str, line: int) -> None:
    if "\0" in text:
        fault = "holds a NUL character, which no command can be given: remove it"
    elif len(text.encode(errors="replace")) > ARGUMENT_LIMIT:
        fault = f"is over {ARGUMENT_LIMIT >> 10} KiB, too long for a command: put it in a file"
    else:
        return
    raise TemplateError(f"{what} on line {line} of the prompt {fault}.")
