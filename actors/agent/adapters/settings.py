"""The settings that the built-in agents share, and how settings are checked."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.gateway.vendors import Vendor

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Settings(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    """An agent as the log stores it."""

    env: dict[str, str] = msgspec.field(default_factory=dict)


class Cli(Settings, frozen=True, kw_only=True):
    """A built-in CLI: its settings, and what `init`, `doctor` and `build-image` need to know."""

    package: ClassVar[str]
    """The npm package that installs it."""
    version: ClassVar[str]
    """The one that the tests drive. Flags and output change from one version to the next."""
    before_stream: ClassVar[str] = ""
    """A script for `sh` that prints what the parser needs and the CLI does not tell."""
    model_marker: ClassVar[bytes] = b""
    """If its stream names the model early on, what each line that does so contains."""
    refused_edit: ClassVar[str] = ""
    """A pattern for stderr, if only that tells of a failed edit. It has a `tool` and a `reason`."""
    model_provider: ClassVar[str | None] = None
    """Whose models it runs, by OpenTelemetry's name, if they are always one provider's."""
    provider_in_model: ClassVar[bool] = False
    """Its model may be given as `provider/name`."""

    model: str | None = None
    base_url: str | None = None
    args: tuple[str, ...] = ()

    def vendor(self, env: Mapping[str, str]) -> Vendor:
        """Where its model is, and whether the Gateway can hold its credential."""
        raise NotImplementedError

    @property
    def refusal_as_root(self) -> str | None:
        """Why it would not work as root without a sandbox."""
        return None

    @property
    def needs_any_key(self) -> bool:
        """It cannot work without a key, though it may take one that its traits do not name."""
        return False


S = TypeVar("S", bound=Settings)


def build(kind: type[S], /, **settings: Any) -> S:
    """Check settings that come from a caller or a config file. None means the default."""
    name, known = kind.__struct_config__.tag, kind.__struct_fields__
    for key in settings:
        if key not in known:
            raise UsageError(
                f"The agent {name} has no setting {key!r}. Use one of: {', '.join(sorted(known))}."
            )
    given = {key: value for key, value in settings.items() if value is not None}
    for key, value in given.items():
        if problem := _problem(kind, key, value):
            raise UsageError(f"The setting {key} of the agent {name} {problem}.")
    return msgspec.convert(given, kind)


def _problem(kind: type[Settings], key: str, value: Any) -> str | None:
    """What is wrong with one value. It repeats none that could be a secret."""
    if key == "env":
        if not isinstance(value, Mapping) or not all(map(_is_text, value.values())):
            return "must map variables' names to strings"
        if not all(isinstance(name, str) and _VARIABLE.fullmatch(name) for name in value):
            return "has a bad variable name: use letters, digits and underscores"
    elif key == "args":
        if not isinstance(value, list | tuple) or not all(map(_is_text, value)):
            return "must be a list of strings, one for each argument"
    elif not _is_text(value) or not value.strip():
        return "must be a string that is not empty"
    elif key == "base_url" and not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", value):
        return "must be an http:// or https:// address with no user or password in it"
    elif (allowed := choices(kind, key)) and value not in allowed:
        return f"cannot be {value!r}. Use one of: {', '.join(allowed)}"
    return None


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and "\0" not in value


def choices(kind: type[Settings], key: str) -> list[str]:
    field = next(field for field in msgspec.structs.fields(kind) if field.name == key)
    found = msgspec.inspect.type_info(field.type)
    options = found.types if isinstance(found, msgspec.inspect.UnionType) else (found,)
    literals = (option for option in options if isinstance(option, msgspec.inspect.LiteralType))
    return [str(value) for literal in literals for value in literal.values]
