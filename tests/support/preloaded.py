"""What the fork server imports once, so that no command has to."""

import gc
from importlib import import_module

from sandreel.cli import COMMANDS

for name in (
    "pytest",  # Each child imports the parent's main module.
    "cryptography.hazmat.primitives.asymmetric.ed25519",
    "docker",
    "platformdirs",
    "rich.console",
    "rich.live",
    "rich.table",
    "sandreel.actors.gateway.server",
    "sandreel.api.runs",
    "sandreel.backlog",
    "sandreel.trackers",
    *(f"sandreel.cli.{where.partition(':')[0]}" for where, _ in COMMANDS.values()),
):
    import_module(name)

gc.freeze()  # A collection would write to each of these objects, and so copy its page.
gc.set_threshold(50_000)
