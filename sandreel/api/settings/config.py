"""Settings by name, as `.sandreel/config.toml` and the command line give them."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, cast, get_args, get_origin

import msgspec

from sandreel.actors.agent import adapters
from sandreel.actors.agent.adapters.command import command
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.actors.inputs import known_names, settings_file
from sandreel.actors.sandbox.backends import catalog
from sandreel.api.settings.choices import Supervision
from sandreel.api.settings.options import RunOptions
from sandreel.api.settings.strategies import StrategyKeys
from sandreel.events.fleet import FleetSpec
from sandreel.events.options import Declared, Option, Topic, declared
from sandreel.events.spec import Budget, Hook, Limits, Prices, Rules

CONFIG = Path(".sandreel/config.toml")
DEFAULT_AGENT = "claude-code"
DEFAULT_SANDBOX = "docker"
_AGENT = ("agent", "model", "agent_options", "agent_command", "agent_format")
_SANDBOX = ("sandbox", "image", "sandbox_options")
_LOCAL = ("branch", "in_place")
_PULL_REQUEST = ("pull_request", "base", "remote", "draft")


TABLES: dict[str, type[Prices | Limits]] = {"prices": Prices, "limits": Limits}
"""The options that config.toml groups under one key."""


def _key_for(one: Declared) -> tuple[str, Any, None]:
    table, dot, _ = one.key.partition(".")
    if dot:
        return table, TABLES[table] | None, None
    kind: Any = None
    for member in one.kinds:
        if get_origin(member) is tuple:  # One value may stand for a list of one.
            item = get_args(member)[0]
            member = item | GenericAlias(list, item)
        kind = member | kind
    return one.key, kind, None


# The options that a log's first line declares. Their values are in `Config.given`.
if TYPE_CHECKING:

    class _LoggedOptions(StrategyKeys, frozen=True): ...

else:
    _LoggedOptions = msgspec.defstruct(
        "_LoggedOptions",
        dict.fromkeys(map(_key_for, (*declared(Rules), *declared(FleetSpec)))),
        bases=(StrategyKeys,),
        frozen=True,
        kw_only=True,
    )


def one_of(names: Iterable[str]) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} or {last}"


class Config(_LoggedOptions, frozen=True, kw_only=True, omit_defaults=True):
    """The keys of config.toml. Those that choose and set up the agent and sandbox stand here."""

    agent: Annotated[
        str | None,
        Option(Topic.AGENT, f"{one_of(adapters.FACTORIES)}.", default=f"`{DEFAULT_AGENT}`"),
    ] = None
    model: Annotated[str | None, Option(Topic.AGENT, "The agent's model.")] = None
    agent_options: Annotated[
        dict[str, Any] | None, Option(Topic.AGENT, "The agent's other settings, such as `effort`.")
    ] = None
    agent_command: Annotated[
        str | None,
        Option(Topic.AGENT, "Any shell command as the agent. It reads the prompt on stdin."),
    ] = None
    agent_format: Annotated[
        str | None,
        Option(
            Topic.AGENT,
            "What that command prints: `text`, or the stream of the built-in agent that you name.",
            default="`text`",
        ),
    ] = None
    sandbox: Annotated[
        str | None,
        Option(
            Topic.SANDBOX,
            f"{one_of(catalog.FACTORIES)}.",
            default="Docker if it is ready, else bubblewrap",
        ),
    ] = None
    image: Annotated[str | None, Option(Topic.SANDBOX, "The container image.")] = None
    sandbox_options: Annotated[
        dict[str, Any] | None,
        Option(Topic.SANDBOX, "The sandbox's other settings, such as `memory`."),
    ] = None
    allow_hosts: Annotated[
        list[str] | None,
        Option(
            Topic.SANDBOX,
            "Hosts that the sandbox may reach, as `NAME` or `*.SUFFIX`, with an optional `:PORT`.",
            flag="allow-host",
            keyword="docker(allow_hosts=...)",
            adds=True,
        ),
    ] = None
    env: Annotated[dict[str, str] | None, Option(Topic.SETUP, "Variables for the sandbox.")] = None
    plain_env: Annotated[
        list[str] | None,
        Option(Topic.SETUP, "Variables and copied files that hold no secret, and are not masked."),
    ] = None
    hooks: Annotated[
        list[str | Hook] | None,
        Option(Topic.SETUP, "Commands that set the workspace up before the agent starts."),
    ] = None
    copy: Annotated[
        list[str] | None,
        Option(Topic.SETUP, "Untracked files or folders to copy into the workspace."),
    ] = None
    collect: Annotated[
        list[str] | None,
        Option(Topic.SETUP, "Paths or patterns to copy out of the workspace when the run ends."),
    ] = None
    fallback: Annotated[
        list[str] | None,
        Option(
            Topic.RESTARTS,
            "`AGENT` or `AGENT:MODEL`, which takes over when restarts run out.",
            keyword="Supervision(fallback=...)",
        ),
    ] = None

    notify: Annotated[
        str | None,
        Option(
            Topic.FLEET,
            "A command for the host, run with JSON on stdin when a task needs you, or the fleet "
            "stops or ends.",
        ),
    ] = None

    @property
    def given(self) -> dict[str, Any]:
        return {k: v for k, v in msgspec.structs.asdict(self).items() if v is not None}

    @property
    def sandbox_name(self) -> str:
        """The sandbox that `image` and `sandbox_options` are for."""
        return self.sandbox or DEFAULT_SANDBOX

    def under(self, flags: "Config") -> "Config":
        """These settings, with `flags` on top. Another agent or sandbox drops this one's own."""
        mine, theirs = self.given, flags.given
        other_agent = flags.agent not in (None, self.agent or DEFAULT_AGENT)
        engines = {self.sandbox_name, flags.sandbox or self.sandbox_name}
        for group, replaced in (
            (_AGENT, other_agent or (flags.agent_command and not self.agent_command)),
            (("agent_command", "agent_format"), flags.agent),
            (_SANDBOX, len(engines) > 1 and engines != {"docker", "podman"}),
            (_LOCAL, any(map(theirs.get, _LOCAL))),
            (("in_place",), flags.pull_request),
            (_PULL_REQUEST, flags.in_place),
        ):
            if replaced:
                mine = {key: value for key, value in mine.items() if key not in group}
        for key in ("env", "agent_options", "sandbox_options"):
            theirs[key] = {**mine.get(key, {}), **theirs.get(key, {})} or None
        return Config(**mine | theirs)

    def make_agent(self) -> Agent:
        options = self.agent_options or {}
        if self.agent_command is None:
            if self.agent_format:
                raise UsageError("`agent_format` describes an `agent_command`; give that too.")
            return _agent(self.agent or DEFAULT_AGENT, {"model": self.model, **options})
        if self.agent or self.model or options.keys() - {"env"}:
            raise UsageError("`agent_command` takes the place of `agent` and `model`; give one.")
        stream = cast(Any, self.agent_format or "text")
        return command(self.agent_command, format=stream, env=options.get("env"))

    def make_sandbox(self) -> catalog.BuiltinSandbox | None:
        """None leaves the choice to the machine at hand."""
        options = dict(self.sandbox_options or {})
        if self.image is not None:
            options["image"] = self.image
        if self.sandbox is None and not options:
            return None
        name = DEFAULT_SANDBOX if self.sandbox is None else self.sandbox
        known_names([name], list(catalog.FACTORIES), "sandbox")
        return catalog.FACTORIES[name](**options)

    @property
    def fleet_budget(self) -> Budget:
        return Budget(**self._nested(FleetSpec, "budget"))

    def _nested(self, struct: type[msgspec.Struct], field: str) -> dict[str, Any]:
        """What is given of the options in that field of the struct, by their own fields' names."""
        given = self.given
        return {
            one.path[1]: as_list(given[one.key])
            if get_origin(one.kind) is tuple
            else given[one.key]
            for one in declared(struct)
            if one.path[0] == field and one.key in given
        }

    def to_options(self) -> RunOptions:
        given = self.given
        fallback = [name.partition(":") for name in self.fallback or ()]
        options = {key: value for key, value in given.items() if key in RunOptions.__annotations__}
        options |= {one.python: given.get(one.key) for one in declared(Rules) if not one.path[1:]}
        options |= {
            "agent": self.make_agent(),
            "sandbox": self.make_sandbox(),
            "strategy": self.make_strategy(),
            "budget": Budget(**self._nested(Rules, "budget")),
            "supervision": Supervision(
                fallback=[_agent(name, {"model": model or None}) for name, _, model in fallback],
                **self._nested(Rules, "restarts"),
            ),
        }
        return cast(RunOptions, options)


_OF_FLEETS = tuple(one for one in declared(Config) if one.option.topic is Topic.FLEET)
RUN_OPTIONS = (*(one for one in declared(Config) if one not in _OF_FLEETS), *declared(Rules))
FLEET_OPTIONS = (*declared(FleetSpec), *_OF_FLEETS)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _agent(name: str, options: dict[str, Any]) -> Agent:
    name = name.replace("_", "-")
    known_names([name], list(adapters.FACTORIES), "agent")
    return adapters.FACTORIES[name](**options)


def refuse_nested_settings(cwd: Path, root: Path) -> None:
    """Only the root's folder is read, so a run would go without another's check and policy."""
    cwd, own = cwd.resolve(), root / CONFIG.parent
    for folder in (cwd, *cwd.parents):
        nested = folder / CONFIG.parent
        if folder.is_relative_to(root) and nested.is_dir() and nested.resolve() != own.resolve():
            raise UsageError(
                f"{nested} would be ignored, since Sandreel reads only {own}; move its files "
                f"there. Hooks and the check run in {root}, so begin them with "
                f"`cd {shlex.quote(str(folder.relative_to(root)))} &&` if they need that folder."
            )


def read_config(root: Path) -> Config:
    path = root / CONFIG
    if not path.exists():
        return Config()
    with settings_file(path, "config file") as table:
        known_names(table, Config.__struct_fields__, "setting")
        config = msgspec.convert(table, Config)
        for key, kind in TABLES.items():
            known_names(table.get(key, ()), kind.__struct_fields__, f"{key} setting")
        for hook in table.get("hooks", ()):
            known_names(hook if isinstance(hook, dict) else (), Hook.__struct_fields__, "hook key")
    return config
