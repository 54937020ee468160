"""What replay compares of a decision: all that was decided, and none of the wording."""

from functools import cache
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec

from sandreel.events.base import WORDING
from sandreel.events.commands import CommandRequested
from sandreel.events.values import Failure


def decided(value: Any, *, data: bool = True) -> Any:
    """`value` as JSON values. Of a `Prose` field there remains only whether it says anything.

    Without `data`, that of failures is left out: an older revision recorded less of it.
    """
    if isinstance(value, list | tuple):
        return [decided(item, data=data) for item in value]
    if not isinstance(value, msgspec.Struct):
        return msgspec.json.decode(msgspec.json.encode(value))
    prose, tag = _prose_fields(type(value)), value.__struct_config__.tag
    fields = {"type": tag} if tag else {}
    for name, one in msgspec.structs.asdict(value).items():
        fields[name] = bool(one) if name in prose else decided(one, data=data)
    if isinstance(value, Failure) and not data:
        del fields["data"]
    if isinstance(value, CommandRequested) and (
        value.invocation.agent is not None or value.invocation.role == "commit"
    ):
        # How a CLI is started is a fact about that CLI. A commit's command holds its message.
        fields["invocation"] = decided(msgspec.structs.replace(value.invocation, argv=(), env={}))
    return fields


@cache
def _prose_fields(kind: type) -> frozenset[str]:
    hints = get_type_hints(kind, include_extras=True)
    return frozenset(name for name, hint in hints.items() if _is_prose(hint))


def _is_prose(hint: Any) -> bool:
    if get_origin(hint) is Annotated:
        return WORDING in get_args(hint)
    return any(map(_is_prose, get_args(hint)))
