"""A caller's options, checked and completed with defaults: all that can be known without git."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Literal, get_origin

import msgspec

from sandreel.actors.agent.adapters.claude_code import claude_code
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.actors.expander.template import BUILT_IN
from sandreel.actors.gateway import hosts
from sandreel.actors.git.repository import Repository
from sandreel.actors.inputs import known_names, read_text
from sandreel.actors.runtime import Observer
from sandreel.actors.sandbox.protocol import Sandbox
from sandreel.actors.store import open_store
from sandreel.api.launch.overrides import mendable
from sandreel.api.settings import validation
from sandreel.api.settings.choices import Output, Shell, Supervision
from sandreel.api.settings.config import Config, read_config, refuse_nested_settings
from sandreel.api.settings.options import RunOptions
from sandreel.api.settings.strategies import Merge, PullRequest, Strategy
from sandreel.events.options import declared
from sandreel.events.rerun import RerunSpec
from sandreel.events.spec import (
    Continuation,
    ForkPoint,
    Hook,
    PromptSpec,
    RestartPolicy,
    Rules,
    TaskSpec,
)
from sandreel.events.values import Checkpoint

if TYPE_CHECKING:
    from sandreel.actors.gateway.playback.player import Script

Mode = Literal["run", "interactive", "hold"]
Options = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Request:
    repository: Repository
    mode: Mode = "run"
    name: str | None
    agents: tuple[Agent, ...]
    sandbox: Sandbox | None
    strategy: Strategy
    prompt: PromptSpec
    rules: Rules
    output: Output[Any] | None
    hooks: tuple[Hook, ...]
    copy: tuple[str, ...]
    collect: tuple[str, ...]
    env: dict[str, str] = field(repr=False)
    plain_env: tuple[str, ...]
    allow_hosts: tuple[str, ...] = ()
    """Those of config.toml and the command line. The sandbox may have more."""
    on_event: Observer | None = None
    continues: Continuation | None = None
    start: Checkpoint | None = None
    nonce: str | None = None
    """That of an earlier log, whose masks this run must be able to read."""
    forked_from: ForkPoint | None = None
    only_lands: bool = False
    task: TaskSpec | None = None
    warnings: tuple[str, ...] = ()
    configured: dict[str, Any] | None = field(default=None, repr=False)
    rerun: RerunSpec | None = None
    script: "Script | None" = field(default=None, repr=False)

    @property
    def trusted(self) -> bool:
        return all(origin is None or origin.trusted for origin in (self.forked_from, self.rerun))


async def find_repository(options: Options) -> Repository:
    cwd = Path(options.get("cwd") or ".").absolute()
    repository = await Repository.discover(cwd)
    refuse_nested_settings(cwd, repository.root)
    open_store(repository.root)
    return repository


def make_request(
    repository: Repository,
    given: Options,
    output: Output[Any] | None = None,
    mode: Mode = "run",
    config: Config | None = None,
    prompt: PromptSpec | None = None,
) -> Request:
    """`config` takes the place of config.toml, and `prompt` that of the options that give one."""
    known_names(given, list(RunOptions.__annotations__), "option")
    configured = None
    if config is None:
        config = read_config(repository.root)
        configured = mendable(config)
    defaults: Options = config.to_options()
    options = {k: v for layer in (defaults, given) for k, v in layer.items() if v is not None}
    env = {**(defaults.get("env") or {}), **options.get("env", {})}
    validation.check_env(env)
    supervision = _instance(options, "supervision", Supervision, "Supervision(...)")
    rules = _rules(options, supervision)
    hooks = [Hook(hook) if isinstance(hook, str) else hook for hook in _many(options, "hooks")]
    fallback = _many({"fallback": supervision.fallback}, "fallback")
    copy = dict.fromkeys(
        validation.inner_path("copy", str(path)) for path in _many(options, "copy")
    )
    request = Request(
        repository=repository,
        mode=mode,
        name=validation.typed(options["name"], str, "`name`") if "name" in options else None,
        agents=(options.get("agent") or claude_code(), *fallback),
        sandbox=options.get("sandbox"),
        strategy=_strategy(options, config),
        prompt=prompt or read_prompt(options, rules.limits.prompt_file, mode),
        rules=rules,
        output=output,
        hooks=validation.typed(hooks, tuple[Hook, ...], "`hooks`"),
        copy=tuple(path for path in copy if not any(path.startswith(f"{up}/") for up in copy)),
        collect=tuple(validation.inner_path("collect", str(p)) for p in _many(options, "collect")),
        env=env,
        plain_env=_many(options, "plain_env"),
        allow_hosts=hosts.checked(config.allow_hosts or ()),
        on_event=options.get("on_event"),
        configured=configured,
    )
    _check_together(request)
    return request


def _many(options: Options, name: str) -> tuple[Any, ...]:
    value = options.get(name, ())
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _instance(options: Options, name: str, kind: Any, example: str) -> Any:
    if not isinstance(options[name], kind):
        raise UsageError(f"`{name}` is a {type(options[name]).__name__}; give one like {example}.")
    return options[name]


def _strategy(options: Options, config: Config) -> Strategy:
    strategy: Strategy = _instance(
        {"strategy": Merge(), **options}, "strategy", Strategy, "Branch('x')"
    )
    if isinstance(strategy, PullRequest):
        validation.typed(vars(strategy), PullRequest, "`PullRequest`")
        return replace(strategy, forge=strategy.forge or config.forge)
    return strategy


def _rules(options: Options, supervision: Supervision) -> Rules:
    values: dict[str, Any] = {}
    for one in declared(Rules):
        field = one.path[0]
        keyword = field if one.path[1:] else one.python
        if keyword in options:
            is_list = one.path == (field,) and get_origin(one.kind) is tuple
            values[field] = _many(options, keyword) if is_list else options[keyword]
        elif one.option.follows and one.option.follows in options:
            values[field] = options[one.option.follows]
    values["restarts"] = {key: getattr(supervision, key) for key in RestartPolicy.__struct_fields__}
    if isinstance(values.get("allow_protected"), str | PurePath | list | tuple):
        paths = _many(values, "allow_protected")
        values["allow_protected"] = [validation.allowed_path(path) for path in paths]
    rules = validation.typed(values, Rules, "the options")
    validation.check_rules(rules)
    return rules


def read_prompt(options: Options, limit: int, mode: Mode = "run") -> PromptSpec:
    text, file = options.get("prompt"), options.get("prompt_file")
    args = options.get("prompt_args")
    if mode == "hold" or (text is None and file is None and mode == "interactive" and not args):
        return PromptSpec(text="")
    if (text is None) == (file is None):
        raise UsageError("Give exactly one of a prompt file and a prompt (`--prompt TEXT`).")
    if file is None:
        if args:
            raise UsageError("A prompt given as text is sent as it is; for arguments, use a file.")
        prompt = PromptSpec(text=validation.typed(text, str, "`prompt`"))
    else:
        path = Path(options.get("cwd") or ".") / file
        prompt = PromptSpec(text=read_text(path, "prompt file", limit), file=str(file))
        prompt = with_arguments(prompt, args or {})
    if not prompt.text.strip():
        raise UsageError(f"The prompt{f' file {file}' if file else ''} is empty; write the task.")
    return prompt


def with_arguments(prompt: PromptSpec, args: Mapping[str, Any]) -> PromptSpec:
    values, shell = dict(prompt.args), list(prompt.shell_args)
    for key, value in args.items():
        if key in BUILT_IN:
            raise UsageError(f"{key} is built in and cannot be given; use another name.")
        match value:
            case Shell():
                values[key] = value.code
                shell.append(key)
            case bool():
                values[key] = str(value).lower()
            case str() | int() | float():
                values[key] = str(value)
            case None:
                values[key] = None
            case _:
                kind = type(value).__name__
                raise UsageError(f"The argument {key} is a {kind}; give a string, number or bool.")
    return msgspec.structs.replace(prompt, args=values, shell_args=tuple(shell))


def _check_together(request: Request) -> None:
    validation.check_hooks(request.hooks)
    validation.check_observer(request.on_event)
    if not all(hasattr(agent, "launch") and hasattr(agent, "traits") for agent in request.agents):
        raise UsageError("That is not an agent; give one like claude_code() or command('...').")
    if request.sandbox is not None and not hasattr(request.sandbox, "isolated"):
        raise UsageError("That is not a sandbox; give one like docker() or bubblewrap().")
    if request.strategy.in_place:
        if request.rules.check:
            raise UsageError("An in-place run merges nothing to `check`; use Merge or Branch.")
        if request.copy:
            raise UsageError("An in-place run already has all of your files; leave `copy` out.")
    if request.mode == "interactive" and not request.agents[0].traits.interactive:
        raise UsageError(f"{request.agents[0].traits.name} has no interface of its own; use `run`.")
    if output := request.output:
        validation.at_least("max_retries", output.max_retries, 0)
        if f"<{output.tag}>" not in request.prompt.text and not any(
            f"<{output.tag}>" in (value or "") for value in request.prompt.args.values()
        ):
            raise UsageError(f"The prompt never asks for <{output.tag}>; tell the agent to use it.")
        try:
            msgspec.json.Decoder(output.kind)
            if isinstance(msgspec.inspect.type_info(output.kind), msgspec.inspect.CustomType):
                raise TypeError("use a Struct, a dataclass, a TypedDict or built-in types")
        except TypeError as error:
            raise UsageError(f"msgspec cannot decode {output.kind!r}: {error}.") from None
