"""How an option is declared: once, on the field that holds it.

    grace: Annotated[float, Option(Topic.TIMEOUTS, "Seconds to exit after ...", least=0)] = 60

Its key in config.toml, its flag, the check of its bounds, `replay --set`, what a fork inherits and
its row in docs/options.md all come from that. docs/extending.md has the steps.
"""

from collections.abc import Iterator
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec


class Topic(Enum):
    """A section of `--help` and of the reference: its title, and the guide that explains it."""

    AGENT = "Agent", "agents.md"
    SANDBOX = "Sandbox", "sandboxes.md"
    SETUP = "Variables, hooks and files", "python.md#hooks-and-files-in-and-out"
    ITERATIONS = "Iterations and signals", "prompts.md#signals"
    LANDING = "Landing", "git.md"
    PULL_REQUEST = "Pull requests", "pull-requests.md"
    CHECK = "Check", "checks.md"
    BUDGET = "Budget", "fleets.md#budgets"
    TIMEOUTS = "Timeouts", "agents.md#hangs"
    RESTARTS = "Restarts", "fleets.md#restarts"
    LIMITS = "Size limits", None
    FLEET = "Fleet", "fleets.md"

    def __init__(self, title: str, guide: str | None) -> None:
        self.title, self.guide = title, guide


class Option(msgspec.Struct, frozen=True):
    topic: Topic
    help: str
    """Whole sentences, in Markdown."""
    least: float | None = None
    """The smallest value that is allowed."""
    positive: bool = False
    """Only values above 0 are allowed."""
    default: str | None = None
    """The default in words, where its value would not explain it."""
    key: str | None = None
    """Its name in config.toml and as a flag, if not the field's."""
    flag: str | None = None
    """The flag's name, if not the key's."""
    keyword: str | None = None
    """Its name in `run(...)`, if not the field's."""
    follows: str | None = None
    """The option whose value it takes when it is not given."""
    adds: bool = False
    """The flag adds to the list, where the key replaces it."""
    what_if: bool | Literal["with adapter"] = False
    """Only machines read it, so `replay --set` can try it. The Agent machine needs the adapter."""
    harmless: bool = False
    """A stranger's log may choose it for a fork: no value opens anything of the user's."""


class Nested(msgspec.Struct, frozen=True):
    """Marks a field that is itself a struct of options."""

    prefix: str = ""
    """Comes before their keys. One that ends in a dot makes them a table in config.toml."""
    python: str = ""
    """How Python gives one of them, with `{}` for the field's name."""
    scope: str = ""
    """Fills `{scope}` in their help."""


class Declared(msgspec.Struct, frozen=True):
    """An option, with what its field says of it."""

    option: Option
    key: str
    path: tuple[str, ...]
    """The fields that lead to it."""
    kind: Any
    default: Any
    help: str
    python: str
    """How Python gives it."""

    @property
    def name(self) -> str:
        """As a flag and `--set` spell it."""
        return self.option.flag or self.key.replace("_", "-")

    @property
    def kinds(self) -> tuple[Any, ...]:
        """The types that it may have, other than None."""
        return _members(self.kind)

    @property
    def default_in_words(self) -> str | None:
        if self.option.default or self.option.follows:
            return self.option.default or f"that of `{self.option.follows}`"
        if self.default in (None, (), msgspec.NODEFAULT) or self.default is False:
            return None
        if self.option.topic is Topic.LIMITS:
            return f"{self.default >> 20} MiB"
        values = self.default if isinstance(self.default, tuple) else (self.default,)
        return ", ".join(f"`{one}`" if isinstance(one, str) else str(one) for one in values)

    def value_in(self, struct: object) -> Any:
        for name in self.path:
            struct = None if struct is None else getattr(struct, name)
        return struct

    def set_in(self, struct: Any, value: Any) -> Any:
        """A copy of the struct with this value."""
        return _replaced(struct, self.path, value)


@cache
def declared(struct: type[msgspec.Struct]) -> tuple[Declared, ...]:
    """The options of a struct and of those nested in it, in the order of their fields."""
    return tuple(_walk(struct, (), Nested()))


def _walk(struct: type[msgspec.Struct], path: tuple[str, ...], outer: Nested) -> Iterator[Declared]:
    for field in msgspec.structs.fields(struct):
        if get_origin(field.type) is not Annotated:
            continue
        kind, mark, *_ = get_args(field.type)
        if isinstance(mark, Nested):
            yield from _walk(_members(kind)[0], (*path, field.name), mark)
        elif isinstance(mark, Option):
            yield Declared(
                option=mark,
                key=outer.prefix + (mark.key or field.name),
                path=(*path, field.name),
                kind=kind,
                default=field.default,
                help=mark.help.replace("{scope}", outer.scope),
                python=(outer.python or "{}").format(mark.keyword or field.name),
            )


def _members(kind: Any) -> tuple[Any, ...]:
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    return tuple(member for member in members if member is not NoneType)


def _replaced(struct: Any, path: tuple[str, ...], value: Any) -> Any:
    if path[1:]:
        value = _replaced(getattr(struct, path[0]), path[1:], value)
    return msgspec.structs.replace(struct, **{path[0]: value})
