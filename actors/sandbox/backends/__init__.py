"""The built-in sandboxes."""

from collections.abc import Callable

from sandreel.actors.sandbox.backends.bare import NoSandbox, no_sandbox
from sandreel.actors.sandbox.backends.bwrap import Bubblewrap, bubblewrap

BuiltinSandbox = Bubblewrap | NoSandbox
FACTORIES: dict[str, Callable[..., BuiltinSandbox]] = {"bubblewrap": bubblewrap, "none": no_sandbox}

__all__ = ["FACTORIES", "Bubblewrap", "BuiltinSandbox", "NoSandbox", "bubblewrap", "no_sandbox"]
