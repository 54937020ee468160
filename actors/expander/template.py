"""Reads a prompt file's placeholders, shell expressions and comments.

Only the template's own text is code. It is scanned once, from left to right, and neither an
argument's value nor a command's output is ever scanned.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from sandreel.actors.errors import UsageError
from sandreel.actors.expander import scanning
from sandreel.actors.expander.quoting import HOLE, QuotingError, fill
from sandreel.events.values import Value

BUILT_IN = ("SOURCE_BRANCH", "TARGET_BRANCH")

ARGUMENT_LIMIT = 127 << 10
"""The most bytes in a script or a value. Linux starts no program with a string of 128 KiB."""

PLACEHOLDER = re.compile(r"\{\{\s*+([A-Za-z_][A-Za-z0-9_]*+)\s*+\}\}")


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


def keys_needed(text: str) -> list[str]:
    """The keys outside comments, built-in ones included, each once and in order."""
    return list(_key_lines(list(scanning.parts(text))))


def how_to_send_literally(key: str) -> str:
    """For a placeholder that is another language's syntax, such as Vue's or Jinja's."""
    braces = f"{{{{ {key} }}}}"
    return f"To send {braces} literally, make that its value: --arg '{key}={braces}'"


def parse(text: str, args: Mapping[str, str | None], shell_args: Collection[str]) -> Template:
    """`args` includes the built-in keys. The values of `shell_args` are code, not data."""
    parts = list(scanning.parts(text))
    values = {key: value for key, value in args.items() if value is not None}
    missing = {key: line for key, line in _key_lines(parts).items() if key not in values}
    if missing:
        places = (
            f"{{{{{key}}}}} (line {line}{', given as None' if key in args else ''})"
            for key, line in missing.items()
        )
        raise TemplateError(
            f"The prompt has no value for {', '.join(places)}: give each with --arg KEY=VALUE or "
            f"in prompt_args. {how_to_send_literally(next(iter(missing)))}."
        )

    texts: list[list[str]] = [[]]
    expressions = []
    for part in parts:
        if part.kind == "expression":
            expressions.append(_expression(part, values, shell_args))
            texts.append([])
        else:
            texts[-1].append(PLACEHOLDER.sub(lambda m: values.get(m[1], m[0]), part.text))
    used = {match[1] for match in PLACEHOLDER.finditer(text)}.union(BUILT_IN)
    return Template(
        texts=tuple(map("".join, texts)),
        expressions=tuple(expressions),
        unused=tuple(key for key in args if key not in used),
        warnings=tuple(_warnings(parts)),
    )


def _key_lines(parts: Sequence[scanning.Part]) -> dict[str, int]:
    """The line on which each key outside comments first stands."""
    lines: dict[str, int] = {}
    for kind, text, line in parts:
        if kind == "comment":
            continue
        counted = 0
        for match in PLACEHOLDER.finditer(text):
            if match[1] not in lines:
                line += text.count("\n", counted, match.start())
                counted = match.start()
                lines[match[1]] = line
    return lines


def _warnings(parts: Sequence[scanning.Part]) -> Iterator[str]:
    for kind, text, line in parts:
        if kind == "comment" and not text[4:].endswith("-->"):
            yield (
                f"The comment on line {line} of the prompt is never closed, "
                "so no expression after it runs: close it with -->."
            )
        elif kind == "unclosed":
            yield (
                f"The expression on line {line} of the prompt is never closed, "
                "so it is sent as text: close it with a backtick."
            )


def _expression(
    part: scanning.Part, values: Mapping[str, str], shell_args: Collection[str]
) -> Expression:
    whole = PLACEHOLDER.fullmatch(part.text.strip())
    keys: list[str] = []

    def substitute(match: re.Match[str]) -> str:
        key = match[1]
        if whole or key in shell_args:
            return values[key]
        keys.append(key)
        return HOLE

    _check_passable(part.text, "The expression", part.line)
    for key in dict.fromkeys(PLACEHOLDER.findall(part.text)):
        _check_passable(values[key], f"The value of {{{{{key}}}}} in the expression", part.line)
    code = PLACEHOLDER.sub(substitute, part.text)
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
