"""The flags that `run`, `interactive`, `fleet` and `fork` share."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, Token

from sandreel.actors.errors import UsageError
from sandreel.api.settings.choices import Shell
from sandreel.api.settings.config import Config
from sandreel.api.settings.validation import NAME
from sandreel.events.spec import TRANSIENT


def _verbatim(_kind: Any, tokens: list[Token]) -> str:
    return tokens[0].value


def _all_verbatim(_kind: Any, tokens: list[Token]) -> list[str]:
    return [token.value for token in tokens]


# Left to itself, the parser reads "none" as no value, and refuses text that opens with a dash.
Text = Annotated[str | None, Parameter(converter=_verbatim, allow_leading_hyphen=True)]
Texts = Annotated[list[str] | None, Parameter(converter=_all_verbatim, allow_leading_hyphen=True)]


@Parameter(name="*")
@dataclass(kw_only=True)
class RunFlags:
    prompt: Text = None
    """The prompt itself, sent as it is."""
    arg: Texts = None
    """KEY=VALUE for a placeholder. May be repeated."""
    shell_arg: Texts = None
    """KEY=VALUE whose value is shell code inside an expression."""
    env: Texts = None
    """KEY=VALUE for the sandbox, or KEY alone to pass the host's on."""
    name: Text = None
    """A name for lists and merge commits."""
    agent: Text = None
    """claude-code (the default), codex, gemini, opencode, pi or copilot."""
    model: Text = None
    """The agent's model."""
    agent_command: Text = None
    """Any shell command as the agent. It reads the prompt on stdin."""
    agent_format: Text = None
    """What that command prints: text (the default), or a built-in agent's stream."""
    sandbox: Text = None
    """docker, podman, bubblewrap, kubernetes or none. By default Docker, or else bubblewrap."""
    image: Text = None
    """The container image."""
    branch: Text = None
    """Land on this branch, and leave the checkout alone."""
    in_place: Annotated[bool | None, Parameter(show_default=False)] = None
    """Let the agent edit the checkout itself."""
    max_iterations: int | None = None
    """How often the agent may be started (default 1)."""
    signal: Texts = None
    """Words that end the loop as completed. May be repeated."""
    failure_signal: Texts = None
    """Words that end the loop as failed."""
    signal_match: Literal["line", "anywhere"] | None = None
    """With anywhere, a mention of a signal counts too."""
    idle_timeout: float | None = None
    """Seconds of silence after which the agent is killed (default 600)."""
    tool_timeout: float | None = None
    """The same, while a tool call is open."""
    grace: float | None = None
    """Seconds that the agent gets to exit after its signal (default 60)."""
    expansion_timeout: float | None = None
    """Seconds for each shell expression (default 30)."""
    check: Text = None
    """Commits land only if this command passes on the merged result."""
    check_timeout: float | None = None
    """Seconds for the check (default 1800)."""
    commit_leftovers: Annotated[bool | None, Parameter(show_default=False)] = None
    """Land what the agent left uncommitted even without the completion signal."""
    allow_protected: Annotated[bool | None, Parameter(show_default=False)] = None
    """Let changes to .sandreel/ and to files that run by themselves land. With =PATH, only those
    to that path. May be repeated."""
    allow_protected_path: Annotated[Texts, Parameter(show=False)] = None
    allow_secrets: Annotated[bool | None, Parameter(show_default=False)] = None
    """Let commits land that hold one of the run's secrets."""
    max_restarts: int | None = None
    """Restarts after a rate limit, an overload or a lost sandbox (default 3)."""
    restart_on: Texts = None
    """A further fault that restarts: idle_timeout or agent."""
    backoff: float | None = None
    """Seconds before the first restart (default 5). Each further wait is three times as long."""
    fallback: Texts = None
    """AGENT or AGENT:MODEL, which takes over when restarts run out."""
    max_stalled: int | None = None
    """Stop after this many iterations that change nothing (default 5; 0 for never)."""
    budget_usd: float | None = None
    """Dollars for one run."""
    budget_tokens: int | None = None
    """Tokens for one run."""
    budget_seconds: float | None = None
    """Wall time for one run."""
    json: bool = False
    """Print the result as JSON."""

    def config(self, base: Config, **more: Any) -> Config:
        known = Config.__struct_fields__
        given = {f.name: getattr(self, f.name) for f in fields(self) if f.name in known}
        given["env"] = variables(self.env)
        if self.allow_protected_path and not self.allow_protected:
            given["allow_protected"] = self.allow_protected_path
        if self.restart_on:
            given["restart_on"] = [*(base.restart_on or TRANSIENT), *self.restart_on]
        return base.under(Config(**given, **more))

    def options(self, prompt_file: Path | None) -> dict[str, Any]:
        """Those of `run` that config.toml cannot give."""
        given = {"name": self.name, "prompt": self.prompt, "prompt_file": prompt_file}
        return given | {"prompt_args": self.prompt_args()}

    def prompt_args(self) -> dict[str, str | Shell]:
        code = {key: Shell(value) for key, value in pairs("--shell-arg", self.shell_arg).items()}
        return {**pairs("--arg", self.arg), **code}


def variables(given: list[str] | None) -> dict[str, str]:
    whole = []
    for pair in given or ():
        if NAME.fullmatch(pair) and pair not in os.environ:
            raise UsageError(f"--env {pair} is not set here; export it, or give {pair}=VALUE.")
        whole.append(f"{pair}={os.environ[pair]}" if NAME.fullmatch(pair) else pair)
    return pairs("--env", whole)


def pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    found = {}
    for pair in given or ():
        key, equals, value = pair.partition("=")
        if not equals or not NAME.fullmatch(key):
            # What was typed may be a secret, so it is not repeated.
            raise UsageError(f"{flag} takes KEY=VALUE, with letters, digits and _ in the key.")
        found[key] = value
    return found
