"""Settings by name, as `.sandreel/config.toml` and the command line give them."""

import shlex
from pathlib import Path
from typing import Any, Literal, cast

import msgspec

from sandreel.actors.agent import adapters
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.actors.inputs import known_names, settings_file
from sandreel.actors.sandbox.backends import catalog
from sandreel.actors.sandbox.protocol import Sandbox
from sandreel.api.settings.choices import Branch, InPlace, Supervision
from sandreel.api.settings.options import RunOptions
from sandreel.events.spec import Budget, Hook, Limits, Prices, RestartPolicy

CONFIG = Path(".sandreel/config.toml")
DEFAULT_AGENT = "claude-code"
_AGENT = ("agent", "model", "agent_options", "agent_command", "agent_format")
_SANDBOX = ("sandbox", "image", "sandbox_options")
_STRATEGY = ("branch", "in_place")


class Config(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    agent: str | None = None
    model: str | None = None
    agent_options: dict[str, Any] | None = None
    agent_command: str | None = None
    agent_format: str | None = None
    sandbox: str | None = None
    image: str | None = None
    sandbox_options: dict[str, Any] | None = None
    branch: str | None = None
    in_place: bool | None = None
    env: dict[str, str] | None = None
    plain_env: list[str] | None = None
    hooks: list[str | Hook] | None = None
    copy: list[str] | None = None
    collect: list[str] | None = None
    max_iterations: int | None = None
    signal: str | list[str] | None = None
    failure_signal: str | list[str] | None = None
    signal_match: Literal["line", "anywhere"] | None = None
    idle_timeout: float | None = None
    tool_timeout: float | None = None
    grace: float | None = None
    expansion_timeout: float | None = None
    check: str | None = None
    check_timeout: float | None = None
    max_stalled: int | None = None
    commit_leftovers: bool | None = None
    allow_protected: bool | str | list[str] | None = None
    allow_secrets: bool | None = None
    restart_on: list[str] | None = None
    max_restarts: int | None = None
    within: float | None = None
    backoff: float | None = None
    backoff_factor: float | None = None
    max_backoff: float | None = None
    max_quota_wait: float | None = None
    fallback: list[str] | None = None
    budget_usd: float | None = None
    budget_tokens: int | None = None
    budget_seconds: float | None = None
    prices: Prices | None = None
    limits: Limits | None = None
    max_parallel: int | None = None
    fleet_budget_usd: float | None = None
    fleet_budget_tokens: int | None = None
    fleet_budget_seconds: float | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {k: v for k, v in msgspec.structs.asdict(self).items() if v is not None}

    def under(self, flags: "Config") -> "Config":
        """These settings, with `flags` on top. Another agent or sandbox drops this one's own."""
        mine, theirs = self.given, flags.given
        other_agent = flags.agent not in (None, self.agent or DEFAULT_AGENT)
        engines = {self.sandbox or "docker", flags.sandbox or self.sandbox or "docker"}
        for group, replaced in (
            (_AGENT, other_agent or (flags.agent_command and not self.agent_command)),
            (("agent_command", "agent_format"), flags.agent),
            (_SANDBOX, len(engines) > 1 and engines != {"docker", "podman"}),
            (_STRATEGY, flags.branch or flags.in_place),
        ):
            if replaced:
                mine = {key: value for key, value in mine.items() if key not in group}
        theirs["env"] = {**(self.env or {}), **(flags.env or {})} or None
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
        return adapters.command(self.agent_command, format=stream, env=options.get("env"))

    def make_sandbox(self) -> Sandbox | None:
        """None leaves the choice to the machine at hand."""
        options = dict(self.sandbox_options or {})
        if self.image is not None:
            options["image"] = self.image
        if self.sandbox is None and not options:
            return None
        name = "docker" if self.sandbox is None else self.sandbox
        known_names([name], list(catalog.FACTORIES), "sandbox")
        return catalog.FACTORIES[name](**options)

    @property
    def fleet_budget(self) -> Budget:
        return Budget(
            usd=self.fleet_budget_usd,
            tokens=self.fleet_budget_tokens,
            seconds=self.fleet_budget_seconds,
        )

    def to_options(self) -> RunOptions:
        given = self.given
        if self.branch is not None and self.in_place:
            raise UsageError("`branch` and `in_place` exclude each other; give one.")
        fallback = [name.partition(":") for name in self.fallback or ()]
        options = {key: value for key, value in given.items() if key in RunOptions.__annotations__}
        options |= {
            "agent": self.make_agent(),
            "sandbox": self.make_sandbox(),
            "strategy": InPlace() if self.in_place else None,
            "completion_signal": self.signal,
            "budget": Budget(
                usd=self.budget_usd, tokens=self.budget_tokens, seconds=self.budget_seconds
            ),
            "supervision": Supervision(
                fallback=[_agent(name, {"model": model or None}) for name, _, model in fallback],
                **{key: given[key] for key in RestartPolicy.__struct_fields__ if key in given},
            ),
        }
        if self.branch is not None:
            options["strategy"] = Branch(self.branch)
        return cast(RunOptions, options)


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
        for key, kind in (("prices", Prices), ("limits", Limits)):
            known_names(table.get(key, ()), kind.__struct_fields__, f"{key} setting")
        for hook in table.get("hooks", ()):
            known_names(hook if isinstance(hook, dict) else (), Hook.__struct_fields__, "hook key")
    return config
