"""The original's settings, less all by which a re-run could act on the world a second time.

Whatever the user gives again goes on top of these.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from sandreel.actors.agent.adapters.settings import Cli
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.actors.sandbox.backends.catalog import SANDBOXES
from sandreel.actors.watch import brief
from sandreel.api.settings.config import Config
from sandreel.api.settings.copied_secrets import copied_secrets
from sandreel.api.settings.environment import declared_in_dotenv
from sandreel.events.credentials import secret_variables
from sandreel.events.secrets import MASK
from sandreel.events.spec import Hook, RunSpec

NO_KEY = "no-key-is-needed-for-a-rerun"
NO_HOST = "http://record.invalid"
_ANOTHER_WAY = re.compile(r"CLAUDE_CODE_USE_\w+|GOOGLE_GENAI_USE_VERTEXAI|\w+_BASE_URL")
"""With these a CLI would not ask the Gateway."""


def _holds_a_mask(value: object) -> bool:
    return re.search(MASK, msgspec.json.encode(value).decode()) is not None


def _leads_to_a_socket(path: Path) -> bool:
    """A socket or a named pipe takes what is written though its mount is read-only."""
    left = [path]
    while left:
        with suppress(OSError):
            if (one := left.pop()).is_socket() or one.is_fifo():
                return True
            with os.scandir(one) as entries:
                left += (Path(e) for e in entries if not (e.is_symlink() or e.is_file()))
    return False


class Confinement:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.left_out: dict[str, None] = {}
        """In words, for a warning."""

    def config(self, recorded: Config, spec: RunSpec, trusted: bool) -> Config:
        copy = [path for path in recorded.copy or () if self._may_copy(path, spec)]
        env = self._plain_dotenv(spec) if trusted else {}
        if trusted and spec.sandbox.name == "none":  # Its PATH is of no use in a sandbox.
            own = (spec.sandbox.settings or {}).get("env", {})
            env |= {name: value for name, value in own.items() if name != "PATH"}
        confined = replace(
            recorded,
            env=self._variables(env | (recorded.env or {})),
            copy=copy,
            allow_hosts=None,
            collect=None,
            **dict.fromkeys(("budget_usd", "budget_tokens")),
        )
        if recorded.allow_hosts:
            self.left_out["`allow_hosts`, except during set-up"] = None
        if recorded.sandbox == "none":
            return replace(confined, sandbox=None, sandbox_options=None)
        return replace(confined, sandbox_options=self._sandbox(recorded))

    def without_host_hooks(self, config: Config) -> Config:
        """They have the user's network, variables and files, so one could migrate again."""
        hooks = [Hook(hook) if isinstance(hook, str) else hook for hook in config.hooks or ()]
        on_host = (brief(hook.command, 60) for hook in hooks if hook.where == "host")
        self.left_out |= {f"the host's hook `{one}` (--trust runs it)": None for one in on_host}
        return replace(config, hooks=[hook for hook in hooks if hook.where != "host"])

    def _plain_dotenv(self, spec: RunSpec) -> dict[str, str]:
        dotenv = declared_in_dotenv(self._root)
        secret = secret_variables({}, dotenv=dotenv, credentials=(), plain=spec.plain_env)
        names = {name.partition(".")[0] for name in (*secret, *spec.secrets)}
        keys = {key for route in spec.gateway.routes for key in route.keys}
        self.left_out |= dict.fromkeys(sorted((names - keys) & dotenv.keys() & {*spec.secrets}))
        return {name: value for name, value in dotenv.items() if name not in names}

    def _variables(self, env: Mapping[str, str]) -> dict[str, str]:
        secret = [name for name, value in env.items() if _holds_a_mask(value)]
        self.left_out |= dict.fromkeys(secret)
        return {k: v for k, v in env.items() if k not in secret and not _is_another_way(k)}

    def _may_copy(self, path: str, spec: RunSpec) -> bool:
        if not (self._root / path).exists():
            self.left_out[f"the copy of {path}, which is gone"] = None
        elif copied_secrets(self._root, [path], spec.plain_env):
            self.left_out[f"the copy of {path}, which holds secrets"] = None
        else:
            return True
        return False

    def _sandbox(self, recorded: Config) -> dict[str, Any] | None:
        given, kind = recorded.sandbox_options or {}, SANDBOXES.get(recorded.sandbox_name)
        harmless = (*(kind.harmless if kind else ()), "shared_disk")
        kept = {key: value for key, value in given.items() if key in harmless}
        if given.get("network") is False:
            kept["network"] = False
        if given.get("env"):
            kept["env"] = self._variables(given["env"])
        if mounts := [one for one in given.get("mounts", ()) if self._may_mount(one)]:
            kept["mounts"] = [one | {"readonly": True} for one in mounts]
        for key, value in given.items():
            if value and key not in (*kept, "mounts", "allow_hosts"):
                self.left_out[f"the sandbox's `{key}`"] = None
        return kept or None

    def _may_mount(self, mount: dict[str, Any]) -> bool:
        if _leads_to_a_socket(self._root / os.path.expanduser(mount["host"])):
            self.left_out[f"the mount of {mount['host']}, which has a socket or a pipe"] = None
            return False
        if not mount.get("readonly", True):
            self.left_out[f"the right to write to {mount['host']}"] = None
        return True

    def agent(self, agent: Agent | None, number: int, spec: RunSpec) -> Agent:
        """It gets a key that is none, so that it asks the Gateway whatever it once logged in by."""
        if not isinstance(agent, Cli):
            raise UsageError("Only a built-in agent can be re-run.")
        credentials = agent.traits.credentials
        own = {name: value for name, value in agent.env.items() if name not in credentials}
        has_url = agent.base_url or agent.traits.name == "copilot"
        bare = replace(agent, env={}, base_url=NO_HOST if has_url else None)
        routes = [route for route in spec.gateway.routes if route.agent == number]
        apis = [
            api
            for api in bare.vendor({}).apis
            if not routes or api.provider in (route.provider for route in routes)
        ]
        held = [key for route in routes for key in route.keys]
        keys = [next((key for key in api.keys if key in held), api.keys[0]) for api in apis]
        own = self._variables({name: value for name, value in own.items() if name not in held})
        return replace(bare, env=own | dict.fromkeys(keys, NO_KEY))


def _is_another_way(name: str) -> bool:
    of_a_model = name.startswith(("CLAUDE_", "ANTHROPIC_", "GOOGLE_"))
    return of_a_model and _ANOTHER_WAY.fullmatch(name) is not None
