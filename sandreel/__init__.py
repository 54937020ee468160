"""Run coding agents unattended, in sandboxes, with a log that replays."""

# __init__.pyi lists the public names. Each is imported when it is first used, so a command that
# only reads logs starts quickly.

import ast
from functools import cache
from importlib import import_module
from pkgutil import get_data


@cache
def _homes() -> dict[str, tuple[str, str]]:
    """For each public name, its module and its name there."""
    homes = {}
    for statement in ast.parse(get_data(__name__, "__init__.pyi")).body:
        match statement:
            case ast.ImportFrom(module, names):
                homes |= {name.asname: (module, name.name) for name in names}
            case ast.Assign([ast.Name(public)], ast.Name(private)):
                homes[public] = homes.pop(private)
    return homes


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    if name not in _homes():
        raise AttributeError(f"module 'sandreel' has no attribute {name!r}")
    module, own = _homes()[name]
    return getattr(import_module(module), own)


def __dir__() -> list[str]:
    return sorted(_homes())
