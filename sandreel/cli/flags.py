"""The flags that `run`, `interactive`, `fleet` and `fork` share: one for each declared option."""

import os
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, make_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self, get_origin

import msgspec
from cyclopts import Group, Parameter, Token

from sandreel.actors.errors import UsageError
from sandreel.api.settings.choices import Shell
from sandreel.api.settings.config import FLEET_OPTIONS, RUN_OPTIONS, TABLES, Config, as_list
from sandreel.api.settings.environment import declared_in_dotenv
from sandreel.api.settings.validation import NAME, typed
from sandreel.events.options import Declared, Topic
from sandreel.replay.logs.finding import find_root


def _verbatim(_kind: Any, tokens: list[Token]) -> str:
    return tokens[0].value


def _all_verbatim(_kind: Any, tokens: list[Token]) -> list[str]:
    return [token.value for token in tokens]


# Left to itself, the parser reads "none" as no value, and refuses text that opens with a dash.
Text = Annotated[str | None, Parameter(converter=_verbatim, allow_leading_hyphen=True)]
Texts = Annotated[list[str] | None, Parameter(converter=_all_verbatim, allow_leading_hyphen=True)]


_GROUPS = {topic: Group(topic.title, sort_key=order) for order, topic in enumerate(Topic, 1)}
_BY_HAND = ("env",)
"""The options whose flags are written out below, since they take something else than the key."""


def _field_name(one: Declared) -> str:
    return one.key.replace(".", "__")


def _flag(one: Declared) -> tuple[str, Any, None]:
    first, words = one.kinds[0], one.help
    kind: Any = Text if first is str else first | None
    if get_origin(first) in (tuple, list):
        kind, words = Texts, f"{words} May be repeated."
    elif get_origin(first) is dict:
        kind, words = Texts, f"{words} Give each as KEY=VALUE."
    if one.option.adds:
        words += " It adds to the list."
    if default := one.default_in_words:
        words += f" Default: {default}."
    group = _GROUPS[one.option.topic]
    parameter = Parameter(name=f"--{one.name}", help=words, group=group, show_default=False)
    return _field_name(one), Annotated[kind, parameter], None


if TYPE_CHECKING:

    class _OfRun: ...

    class _OfFleet: ...
else:
    _OfRun = make_dataclass(
        "_OfRun", [_flag(one) for one in RUN_OPTIONS if one.key not in _BY_HAND], kw_only=True
    )
    _OfFleet = make_dataclass("_OfFleet", map(_flag, FLEET_OPTIONS), kw_only=True)


def _values(flags: object, options: Iterable[Declared], base: Config) -> dict[str, Any]:
    """By their keys in config.toml. A flag for one entry of a table leaves the others."""
    values: dict[str, Any] = {}
    for one in options:
        value = None if one.key in _BY_HAND else getattr(flags, _field_name(one))
        if value is None:
            continue
        key, dot, entry = one.key.partition(".")
        if dot:
            table = values.get(key) or msgspec.to_builtins(base.given.get(key, {}))
            value = table | {entry: value}
        elif get_origin(one.kinds[0]) is dict:
            value = {name: _setting(text) for name, text in pairs(f"--{one.name}", value).items()}
        elif one.option.adds:
            value = [*as_list(base.given.get(key) or one.default or ()), *value]
        values[key] = value
    for key in values.keys() & TABLES:
        values[key] = typed(values[key], TABLES[key], f"`{key}`")
    return values


def _setting(text: str) -> Any:
    """As in config.toml, but that a string needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


@Parameter(name="*")
@dataclass(kw_only=True)
class FleetFlags(_OfFleet):
    def config(self) -> Config:
        return Config(**_values(self, FLEET_OPTIONS, Config()))


@Parameter(name="*")
@dataclass(kw_only=True)
class RunFlags(_OfRun):
    prompt: Text = None
    """The prompt itself, sent as it is."""
    arg: Texts = None
    """KEY=VALUE for a placeholder. May be repeated."""
    shell_arg: Texts = None
    """KEY=VALUE whose value is shell code inside an expression."""
    env: Texts = None
    """KEY=VALUE for the sandbox, or KEY alone to pass the host's on."""
    name: Text = None
    """A name for lists and merge commits."""
    allow_protected_path: Annotated[Texts, Parameter(show=False)] = None
    json: bool = False
    """Print the result as JSON."""

    def config(self, base: Config) -> Config:
        given = _values(self, RUN_OPTIONS, base)
        given["env"] = variables(self.env)
        if self.allow_protected_path and not given.get("allow_protected"):
            given["allow_protected"] = self.allow_protected_path
        return base.under(Config(**given))

    def with_dotenv(self) -> Self:
        """For a run that gets nothing of `.env` unasked: there `--env KEY` also looks in it."""
        dotenv = declared_in_dotenv(find_root(Path.cwd()))
        env = [f"{key}={dotenv[key]}" if key in dotenv else key for key in self.env or ()]
        return replace(self, env=env)

    def options(self, prompt_file: Path | None) -> dict[str, Any]:
        """Those of `run` that config.toml cannot give."""
        given = {"name": self.name, "prompt": self.prompt, "prompt_file": prompt_file}
        return given | {"prompt_args": self.prompt_args()}

    def prompt_args(self) -> dict[str, str | Shell]:
        code = {key: Shell(value) for key, value in pairs("--shell-arg", self.shell_arg).items()}
        return {**pairs("--arg", self.arg), **code}


def variables(given: list[str] | None) -> dict[str, str]:
    whole = []
    for pair in given or ():
        if NAME.fullmatch(pair) and pair not in os.environ:
            raise UsageError(f"--env {pair} is not set here; export it, or give {pair}=VALUE.")
        whole.append(f"{pair}={os.environ[pair]}" if NAME.fullmatch(pair) else pair)
    return pairs("--env", whole)


def pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    found = {}
    for pair in given or ():
        key, equals, value = pair.partition("=")
        if not equals or not NAME.fullmatch(key):
            # What was typed may be a secret, so it is not repeated.
            raise UsageError(f"{flag} takes KEY=VALUE, with letters, digits and _ in the key.")
        found[key] = value
    return found
