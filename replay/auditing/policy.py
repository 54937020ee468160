"""A repository's rules for its agents, from `.sandreel/policy.toml`."""

import math
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.inputs import known_names, settings_file
from sandreel.events.paths import check_pattern

POLICY = Path(".sandreel/policy.toml")
ACCEPTABLE = ("unfinished", "unsealed", "unknown_key", "unknown_cost", "unread_command")
"""Doubts that a policy may choose to live with. A breach or an altered log is never one."""
_CEILINGS = ("max_run_usd", "max_fleet_usd", "max_day_usd")


class Policy(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What runs may not do. The empty policy allows everything."""

    forbidden_commands: tuple[str, ...] = ()
    forbidden_patterns: tuple[str, ...] = ()
    protected_paths: tuple[str, ...] = ()
    require_sandbox: bool = False
    require_gateway: bool = False
    require_check: bool | str = False
    forbid_secrets_in_output: bool = False
    max_run_usd: float | None = None
    max_fleet_usd: float | None = None
    max_day_usd: float | None = None
    accept: tuple[str, ...] = ()


def load_policy(root: Path) -> Policy:
    """The policy of the checkout at `root`. With no file, it is empty."""
    # A broken link is a policy that cannot be read, and must not pass for none.
    return read_policy(root / POLICY) if os.path.lexists(root / POLICY) else Policy()


def read_policy(path: Path) -> Policy:
    with settings_file(path, "policy file") as table:
        known_names(table, Policy.__struct_fields__, "policy key")
        policy = msgspec.convert(table, Policy)
        check_policy(policy)
    return policy


def check_policy(policy: Policy) -> None:
    """Refuse a rule that could never apply, as it would seem to be kept."""
    lists: dict[str, tuple[Callable[[str], None], str]] = {
        "forbidden_commands": (
            _check_command,
            "give one program and its arguments, such as 'git push'; "
            "a pipe or a regular expression goes in `forbidden_patterns`",
        ),
        "forbidden_patterns": (
            _check_regex,
            r"give a regular expression in single quotes, such as '\bcurl\b.*\|\s*sh'",
        ),
        "protected_paths": (
            check_pattern,
            "write it as a line of .gitignore, such as '/infra/' or '*.pem'",
        ),
    }
    for key, (check, remedy) in lists.items():
        for pattern in getattr(policy, key):
            try:
                check(pattern)
            except (ValueError, re.error, OverflowError):
                raise UsageError(f"`{key}` has the bad pattern {pattern!r}; {remedy}.") from None
    known_names(policy.accept, ACCEPTABLE, "`accept` value")
    for key in _CEILINGS:
        if (ceiling := getattr(policy, key)) is not None and not 0 <= ceiling < math.inf:
            raise UsageError(f"`{key}` is {ceiling:g}; give a finite number of 0 or more.")
    if isinstance(policy.require_check, str) and not policy.require_check.strip():
        raise UsageError("`require_check` is empty; give true, or the check's command.")


def _check_command(pattern: str) -> None:
    words = shlex.split(pattern)
    if not words or re.search(r"[|;&<>\n]|\\[bsdw]|(^|\s)\.[*+]\s|^\^|\$$", pattern):
        raise ValueError(pattern)


def _check_regex(pattern: str) -> None:
    # In TOML's double quotes, \b is a backspace.
    if re.compile(pattern).search("") or "\b" in pattern:
        raise ValueError(pattern)
