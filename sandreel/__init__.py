"""Run coding agents unattended, in sandboxes, with a log that replays."""

from importlib import import_module
from typing import TYPE_CHECKING

# A name is imported when it is first used, so a command that only reads logs starts quickly.
_HOMES = {
    "claude_code": "actors.agent.adapters",
    "codex": "actors.agent.adapters",
    "command": "actors.agent.adapters",
    "copilot": "actors.agent.adapters",
    "gemini": "actors.agent.adapters",
    "opencode": "actors.agent.adapters",
    "pi": "actors.agent.adapters",
    "Agent": "actors.agent.protocol",
    "SandboxError": "actors.errors",
    "SandreelError": "actors.errors",
    "UsageError": "actors.errors",
    "bubblewrap": "actors.sandbox.backends.catalog",
    "docker": "actors.sandbox.backends.catalog",
    "kubernetes": "actors.sandbox.backends.catalog",
    "no_sandbox": "actors.sandbox.backends.catalog",
    "podman": "actors.sandbox.backends.catalog",
    "Mount": "actors.sandbox.protocol",
    "Sandbox": "actors.sandbox.protocol",
    "ScriptChanged": "api.fleets.matching",
    "Branch": "api.settings.choices",
    "InPlace": "api.settings.choices",
    "Merge": "api.settings.choices",
    "Output": "api.settings.choices",
    "Shell": "api.settings.choices",
    "Supervision": "api.settings.choices",
    "Exported": "api.maintenance.export",
    "export": "api.maintenance.export",
    "FleetStopped": "api.fleets.result",
    "fleet": "api.fleets.opening",
    "FleetResult": "api.fleets.result",
    "Fleet": "api.fleets.fleet",
    "fork": "api.forks.fork",
    "AgentError": "api.result",
    "AuthError": "api.result",
    "BudgetError": "api.result",
    "CheckError": "api.result",
    "IdleTimeoutError": "api.result",
    "InternalError": "api.result",
    "LandingError": "api.result",
    "OutputError": "api.result",
    "PromptError": "api.result",
    "RateLimitError": "api.result",
    "Result": "api.result",
    "RunCancelled": "api.result",
    "RunError": "api.result",
    "SetupError": "api.result",
    "interactive": "api.runs",
    "run": "api.runs",
    "run_sync": "api.runs",
    "ExecResult": "api.warm",
    "WarmSandbox": "api.warm",
    "open_sandbox": "api.warm",
    "what_if": "api.whatif",
    "Record": "events.base",
    "Iteration": "events.outcome",
    "LogError": "events.reader",
    "LogReader": "events.reader",
    "Budget": "events.spec",
    "Hook": "events.spec",
    "Limits": "events.spec",
    "Prices": "events.spec",
    "Failure": "events.values",
    "Usage": "events.values",
    "Audit": "replay.auditing.audit",
    "audit_runs": "replay.auditing.audit:audit",
    "Blame": "replay.blame",
    "blame": "replay.blame",
    "Debugger": "replay.debugging.debugger",
    "decisions_of": "replay.debugging.debugger",
    "diff_runs": "replay.comparing.diff:diff",
    "Finding": "replay.auditing.examine",
    "Policy": "replay.auditing.policy",
    "load_policy": "replay.auditing.policy",
    "prompts_of": "replay.prompts",
    "replay_log": "replay.debugging.recompute:replay",
    "states_at": "replay.debugging.states",
    "Verification": "replay.logs.verify",
    "verify_log": "replay.logs.verify:verify",
    "explain": "replay.explaining.why",
    "__version__": "events.base:VERSION",
}
__all__ = [
    "Agent",
    "AgentError",
    "Audit",
    "AuthError",
    "Blame",
    "Branch",
    "Budget",
    "BudgetError",
    "CheckError",
    "Debugger",
    "ExecResult",
    "Exported",
    "Failure",
    "Finding",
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
    "Policy",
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
    "Verification",
    "WarmSandbox",
    "__version__",
    "audit_runs",
    "blame",
    "bubblewrap",
    "claude_code",
    "codex",
    "command",
    "copilot",
    "decisions_of",
    "diff_runs",
    "docker",
    "explain",
    "export",
    "fleet",
    "fork",
    "gemini",
    "interactive",
    "kubernetes",
    "load_policy",
    "no_sandbox",
    "open_sandbox",
    "opencode",
    "pi",
    "podman",
    "prompts_of",
    "replay_log",
    "run",
    "run_sync",
    "states_at",
    "verify_log",
    "what_if",
]

if TYPE_CHECKING:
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
    from sandreel.actors.sandbox.backends.catalog import (
        bubblewrap,
        docker,
        kubernetes,
        no_sandbox,
        podman,
    )
    from sandreel.actors.sandbox.protocol import Mount, Sandbox
    from sandreel.api.fleets.fleet import Fleet
    from sandreel.api.fleets.matching import ScriptChanged
    from sandreel.api.fleets.opening import fleet
    from sandreel.api.fleets.result import FleetResult, FleetStopped
    from sandreel.api.forks.fork import fork
    from sandreel.api.maintenance.export import Exported, export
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
    from sandreel.api.settings.choices import Branch, InPlace, Merge, Output, Shell, Supervision
    from sandreel.api.warm import ExecResult, WarmSandbox, open_sandbox
    from sandreel.api.whatif import what_if
    from sandreel.events.base import VERSION as __version__
    from sandreel.events.base import Record
    from sandreel.events.outcome import Iteration
    from sandreel.events.reader import LogError, LogReader
    from sandreel.events.spec import Budget, Hook, Limits, Prices
    from sandreel.events.values import Failure, Usage
    from sandreel.replay.auditing.audit import Audit
    from sandreel.replay.auditing.audit import audit as audit_runs
    from sandreel.replay.auditing.examine import Finding
    from sandreel.replay.auditing.policy import Policy, load_policy
    from sandreel.replay.blame import Blame, blame
    from sandreel.replay.comparing.diff import diff as diff_runs
    from sandreel.replay.debugging.debugger import Debugger, decisions_of
    from sandreel.replay.debugging.recompute import replay as replay_log
    from sandreel.replay.debugging.states import states_at
    from sandreel.replay.explaining.why import explain
    from sandreel.replay.logs.verify import Verification
    from sandreel.replay.logs.verify import verify as verify_log
    from sandreel.replay.prompts import prompts_of
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'sandreel' has no attribute {name!r}")
        module, _, own = _HOMES[name].partition(":")
        return getattr(import_module(f"sandreel.{module}"), own or name)

    def __dir__() -> list[str]:
        return __all__
