"""`--adapter`. Only what the user names is imported, never what a log does."""

import sys
from pathlib import Path
from pkgutil import resolve_name

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError


def load_adapters(names: list[str] | None) -> list[Agent]:
    return [_load_agent(name) for name in names or ()]


def _load_agent(name: str) -> Agent:
    sys.path.insert(0, str(Path.cwd()))
    try:
        found = resolve_name(name)
        agent: Agent = found() if callable(found) else found
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UsageError(
            f"--adapter {name} cannot be loaded ({error}); give MODULE:NAME."
        ) from None
    if not hasattr(agent, "parser"):
        raise UsageError(f"--adapter {name} is not an agent or a function that returns one.")
    return agent
