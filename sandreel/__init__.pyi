# The public names. Type checkers read this file, and so does __init__.py.
# `X as X` is how a stub says that it exports X.

from sandreel.actors.agent.adapters.claude_code import claude_code as claude_code
from sandreel.actors.agent.adapters.codex import codex as codex
from sandreel.actors.agent.adapters.command import command as command
from sandreel.actors.agent.adapters.copilot import copilot as copilot
from sandreel.actors.agent.adapters.gemini import gemini as gemini
from sandreel.actors.agent.adapters.opencode import opencode as opencode
from sandreel.actors.agent.adapters.pi import pi as pi
from sandreel.actors.agent.protocol import Agent as Agent
from sandreel.actors.errors import (
    SandboxError as SandboxError,
    SandreelError as SandreelError,
    UsageError as UsageError,
)
from sandreel.actors.sandbox.backends.catalog import (
    bubblewrap as bubblewrap,
    docker as docker,
    kubernetes as kubernetes,
    no_sandbox as no_sandbox,
    podman as podman,
)
from sandreel.actors.sandbox.protocol import Mount as Mount, Sandbox as Sandbox
from sandreel.api.fleets.fleet import Fleet as Fleet
from sandreel.api.fleets.matching import ScriptChanged as ScriptChanged
from sandreel.api.fleets.opening import fleet as fleet
from sandreel.api.fleets.result import FleetResult as FleetResult, FleetStopped as FleetStopped
from sandreel.api.forks.fork import fork as fork
from sandreel.api.maintenance.export import Exported as Exported, export as export
from sandreel.api.reruns.rerun import rerun as rerun
from sandreel.api.reruns.result import Rerun as Rerun, Reruns as Reruns
from sandreel.api.result import (
    AgentError as AgentError,
    AuthError as AuthError,
    BudgetError as BudgetError,
    CheckError as CheckError,
    ForgeError as ForgeError,
    IdleTimeoutError as IdleTimeoutError,
    InternalError as InternalError,
    LandingError as LandingError,
    OutputError as OutputError,
    PromptError as PromptError,
    RateLimitError as RateLimitError,
    Result as Result,
    RunCancelled as RunCancelled,
    RunError as RunError,
    SetupError as SetupError,
)
from sandreel.api.runs import interactive as interactive, run as run, run_sync as run_sync
from sandreel.api.settings.choices import (
    Output as Output,
    Shell as Shell,
    Supervision as Supervision,
)
from sandreel.api.settings.strategies import (
    Branch as Branch,
    InPlace as InPlace,
    Merge as Merge,
    PullRequest as PullRequest,
)
from sandreel.api.warm import (
    ExecResult as ExecResult,
    WarmSandbox as WarmSandbox,
    open_sandbox as open_sandbox,
)
from sandreel.api.whatif import what_if as what_if
from sandreel.events.base import VERSION as _VERSION, Record as Record
from sandreel.events.outcome import Iteration as Iteration
from sandreel.events.reader import LogError as LogError, LogReader as LogReader
from sandreel.events.spec import Budget as Budget, Hook as Hook, Limits as Limits, Prices as Prices
from sandreel.events.values import Failure as Failure, Usage as Usage
from sandreel.replay.auditing.audit import Audit as Audit, audit as _audit
from sandreel.replay.auditing.examine import Finding as Finding
from sandreel.replay.auditing.policy import Policy as Policy, load_policy as load_policy
from sandreel.replay.blame import Blame as Blame, blame as blame
from sandreel.replay.comparing.diff import diff as _diff
from sandreel.replay.debugging.debugger import Debugger as Debugger, decisions_of as decisions_of
from sandreel.replay.debugging.recompute import replay as _replay
from sandreel.replay.debugging.states import states_at as states_at
from sandreel.replay.explaining.why import explain as explain
from sandreel.replay.logs.verify import Verification as Verification, verify as _verify
from sandreel.replay.prompts import prompts_of as prompts_of

__version__ = _VERSION
audit_runs = _audit
diff_runs = _diff
replay_log = _replay
verify_log = _verify
