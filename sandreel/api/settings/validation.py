"""Refuse bad settings, each with a sentence that names it."""

import inspect
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath, PurePosixPath
from typing import Any, TypeVar

import msgspec

from sandreel.actors.agent.signals import check_signals
from sandreel.actors.errors import UsageError
from sandreel.actors.inputs import known_names
from sandreel.events.options import declared
from sandreel.events.paths import check_pattern
from sandreel.events.spec import TRANSIENT, Hook, Rules

T = TypeVar("T")
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
RESTARTABLE = (*TRANSIENT, "idle_timeout", "agent")


def typed(value: Any, kind: type[T], what: str) -> T:
    """`value` as the log will give it back, with lists as tuples and whole numbers as floats."""
    try:
        return msgspec.convert(msgspec.to_builtins(value), kind)
    except (msgspec.ValidationError, TypeError) as error:
        problem, _, where = str(error).partition(" - at `$.")
        subject = f"`{where}" if where else what
        raise UsageError(f"Bad value for {subject}: {problem}.") from None


def at_least(name: str, value: float | None, least: float) -> None:
    if value is not None and not (least <= value < math.inf):
        raise UsageError(f"`{name}` is {value:g}; give a finite number of {least:g} or more.")


def positive(name: str, value: float | None) -> None:
    if value is not None and not (0 < value < math.inf):
        raise UsageError(f"`{name}` is {value:g}; give a finite number above 0.")


def shell_text(name: str, text: str) -> None:
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise UsageError(f"`{name}` must be a shell command that is not empty.")


def check_bounds(kind: type[msgspec.Struct], values: object) -> None:
    """`values` has the attributes of those fields of `kind` that are options."""
    for one in declared(kind):
        name = ".".join(one.path).removeprefix("restarts.")
        if one.option.positive:
            positive(name, one.value_in(values))
        if one.option.least is not None:
            at_least(name, one.value_in(values), one.option.least)


def check_rules(rules: Rules) -> None:
    check_bounds(Rules, rules)
    known_names(rules.restarts.restart_on, RESTARTABLE, "restartable fault")
    check_signals(rules.completion_signals + rules.failure_signals)
    if both := set(rules.completion_signals) & set(rules.failure_signals):
        raise UsageError(f"{min(both)!r} is both a completion and a failure signal; choose one.")
    if rules.check is not None:
        shell_text("check", rules.check)


def check_hooks(hooks: Sequence[Hook]) -> None:
    for before, hook in zip((None, *hooks), hooks, strict=False):
        shell_text("hooks", hook.command)
        positive("a hook's timeout", hook.timeout)
        if hook.where == "host" and hook.root:
            raise UsageError("A hook on the host cannot run as root; move it to the sandbox.")
        if hook.where == "host" and before and before.where == "sandbox":
            raise UsageError("Hooks on the host run before the sandbox starts; list them first.")


def check_observer(observer: object) -> None:
    if observer is not None and (inspect.iscoroutinefunction(observer) or not callable(observer)):
        raise UsageError("`on_event` is called and never awaited; give a plain function.")


def check_env(env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise UsageError(f"{name!r} cannot name a variable; use letters, digits and _.")
        if not isinstance(value, str) or "\0" in value:
            raise UsageError(f"The variable {name} must be a string, with no NUL in it.")


def allowed_path(path: object) -> str:
    """As a line of a .gitignore, which takes no `./`."""
    if isinstance(path, str | PurePath):
        with suppress(ValueError):
            check_pattern(pattern := re.sub(r"^\./", "/", str(path)))
            return pattern
    raise UsageError(
        f"`allow_protected` names {path!r}; give a path or a pattern inside the repository, "
        "such as .github/workflows."
    )


def inner_path(option: str, path: str) -> str:
    parts = PurePosixPath(path).parts
    if not parts or path.startswith("/") or ".." in parts or ".git" in parts or "\0" in path:
        raise UsageError(f"`{option}` names {path!r}; give a path inside the repository.")
    return "/".join(parts)
