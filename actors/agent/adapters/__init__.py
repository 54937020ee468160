"""The built-in agents. Each is a frozen, tagged record of settings, which a log can store."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from sandreel.actors.agent.adapters.catalog import CLIS, BuiltinCli
from sandreel.actors.agent.adapters.command import ShellCommand
from sandreel.actors.agent.adapters.settings import build

BuiltinAgent: TypeAlias = BuiltinCli | ShellCommand

FACTORIES: dict[str, Callable[..., BuiltinAgent]] = {
    name: partial(build, cli) for name, cli in CLIS.items()
}
"""By name. Each takes settings as keywords, and refuses an unknown one with `UsageError`."""
