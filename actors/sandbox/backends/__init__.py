"""The built-in sandboxes."""

from collections.abc import Callable

from sandreel.actors.sandbox.backends.bare import NoSandbox, no_sandbox

BuiltinSandbox = NoSandbox
FACTORIES: dict[str, Callable[..., BuiltinSandbox]] = {"none": no_sandbox}

__all__ = ["FACTORIES", "BuiltinSandbox", "NoSandbox", "no_sandbox"]
