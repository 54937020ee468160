"""Run coding agents unattended, in sandboxes, with a log that replays."""

from sandreel.actors.agent.adapters import (
    claude_code,
    codex,
    command,
    copilot,
    gemini,
    opencode,
    pi,
)
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import SandboxError, SandreelError, UsageError
from sandreel.actors.sandbox.backends import bubblewrap, docker, no_sandbox, podman
from sandreel.actors.sandbox.protocol import Mount, Sandbox
from sandreel.api.calls import ScriptChanged
from sandreel.api.choices import Branch, InPlace, Merge, Output, Shell, Supervision
from sandreel.api.fleet_life import FleetStopped, fleet
from sandreel.api.fleet_result import FleetResult
from sandreel.api.fleets import Fleet
from sandreel.api.result import (
    AgentError,
    AuthError,
    BudgetError,
    CheckError,
    IdleTimeoutError,
    InternalError,
    LandingError,
    OutputError,
    PromptError,
    RateLimitError,
    Result,
    RunCancelled,
    RunError,
    SetupError,
)
from sandreel.api.runs import interactive, run, run_sync
from sandreel.api.warm import ExecResult, WarmSandbox, open_sandbox
from sandreel.events.base import VERSION as __version__
from sandreel.events.base import Record
from sandreel.events.outcome import Iteration
from sandreel.events.reader import LogError, LogReader
from sandreel.events.spec import Budget, Hook, Limits, Prices
from sandreel.events.values import Failure, Usage
from sandreel.replay.recompute import replay as replay_log
from sandreel.replay.verify import verify as verify_log

__all__ = [
    "Agent",
    "AgentError",
    "AuthError",
    "Branch",
    "Budget",
    "BudgetError",
    "CheckError",
    "ExecResult",
    "Failure",
    "Fleet",
    "FleetResult",
    "FleetStopped",
    "Hook",
    "IdleTimeoutError",
    "InPlace",
    "InternalError",
    "Iteration",
    "LandingError",
    "Limits",
    "LogError",
    "LogReader",
    "Merge",
    "Mount",
    "Output",
    "OutputError",
    "Prices",
    "PromptError",
    "RateLimitError",
    "Record",
    "Result",
    "RunCancelled",
    "RunError",
    "Sandbox",
    "SandboxError",
    "SandreelError",
    "ScriptChanged",
    "SetupError",
    "Shell",
    "Supervision",
    "Usage",
    "UsageError",
    "WarmSandbox",
    "__version__",
    "bubblewrap",
    "claude_code",
    "codex",
    "command",
    "copilot",
    "docker",
    "fleet",
    "gemini",
    "interactive",
    "no_sandbox",
    "open_sandbox",
    "opencode",
    "pi",
    "podman",
    "replay_log",
    "run",
    "run_sync",
    "verify_log",
]
