"""An exception of a script's step, into the log and back out of it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sandreel.events.fleet import Raised
from sandreel.replay.wording import as_text

_OF_OS_ERRORS = ("errno", "strerror", "filename")


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _is_plain(value: object) -> bool:
    if type(value) is list:
        return all(type(item) is str and item.isprintable() for item in value)
    return value is None or type(value) in (bool, int, float, str)


def _stored(value: Any) -> Any:
    return as_text(value) if isinstance(value, str) else value


def record_of(error: Exception) -> Raised:
    fields = {name: getattr(error, name) for name in _OF_OS_ERRORS if isinstance(error, OSError)}
    fields |= vars(error)
    return Raised(
        classes=tuple(_name(kind) for kind in type(error).__mro__ if issubclass(kind, Exception)),
        message=_stored(str(error)),
        args=tuple(_stored(arg if _is_plain(arg) else repr(arg)) for arg in error.args),
        fields={name: _stored(value) for name, value in fields.items() if _is_plain(value)},
    )


def _loaded(kind: type[Exception] = Exception) -> Iterator[type[Exception]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _loaded(child)


def revive(raised: Raised) -> Exception:
    """An exception that the same `except` catches. Nothing is imported, and no constructor runs."""
    loaded = {_name(kind): kind for kind in _loaded() if "_stands_in" not in vars(kind)}
    for kind in filter(None, map(loaded.get, raised.classes)):
        with suppress(Exception):
            if str(error := _filled(kind, raised)) == raised.message:
                return error
        # Its own __str__ needs what was not stored. If a subclass fails too, its base may do.
        with suppress(Exception):
            members = {"__module__": kind.__module__, "__str__": lambda _: raised.message}
            return _filled(type(kind.__name__, (kind,), members | {"_stands_in": True}), raised)
    return Exception(raised.message)


def _filled(kind: type[Exception], raised: Raised) -> Exception:
    error = OSError.__new__(kind) if issubclass(kind, OSError) else Exception.__new__(kind)
    error.args = raised.args
    for name, value in raised.fields.items():
        if name in _OF_OS_ERRORS and isinstance(error, OSError):
            if value is not None:
                setattr(error, name, value)
        elif not name.startswith("__"):
            vars(error)[name] = value
    return error
