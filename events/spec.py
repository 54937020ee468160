"""All that the machines need to know of a run, as the first line of its log states it."""

from typing import Annotated, Any, Literal

import msgspec

from sandreel.events.access import GatewaySpec
from sandreel.events.options import Nested, Option, Topic
from sandreel.events.outcome import ConversationState, Handover, KeptConversation, Message, Progress
from sandreel.events.rerun import RerunSpec
from sandreel.events.values import INTERRUPTED, Checkpoint, Failure, IgnoredFiles, Report, Value

DEFAULT_SIGNAL = "<promise>COMPLETE</promise>"
BLOCKED_SIGNAL = "<promise>BLOCKED</promise>"
"""A failure signal of every task's run."""
RUN_ID = r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}(?:\.[0-9]{1,9})?"
"""Matches what may be taken for a folder's name when a log gives it as an id."""
TRANSIENT = ("rate_limit", "overloaded", "sandbox")
OF_THE_PROVIDER = ("rate_limit", "overloaded", "auth")
"""These failures cast no doubt on the work that was done before them."""
CUT_SHORT = (*OF_THE_PROVIDER, INTERRUPTED.kind)
"""After these, the next attempt goes on from the work and in the conversation."""


class Hook(Value, frozen=True):
    """A set-up command for `sh -c`, run in the workspace's root before any agent starts.

    If it is `optional`, its failure is only a warning.
    """

    command: str
    where: Literal["sandbox", "host"] = "sandbox"
    root: bool = False
    timeout: float = 600
    optional: bool = False


class Budget(Value, frozen=True, kw_only=True):
    """Caps on dollars, tokens (cached ones included) and seconds of wall time."""

    usd: Annotated[
        float | None,
        Option(Topic.BUDGET, "Dollars for {scope}.", positive=True, what_if=True, harmless=True),
    ] = None
    tokens: Annotated[
        int | None,
        Option(Topic.BUDGET, "Tokens for {scope}.", positive=True, what_if=True, harmless=True),
    ] = None
    seconds: Annotated[
        float | None,
        Option(Topic.BUDGET, "Wall time for {scope}.", positive=True, what_if=True, harmless=True),
    ] = None


class Prices(Value, frozen=True, kw_only=True):
    """Dollars per million tokens. Cached tokens cost as much as input unless priced."""

    input: Annotated[float, Option(Topic.BUDGET, "Dollars per million input tokens.", least=0)]
    output: Annotated[float, Option(Topic.BUDGET, "Dollars per million output tokens.", least=0)]
    cache_read: Annotated[
        float | None,
        Option(Topic.BUDGET, "The same for cache reads.", least=0, default="the price of input"),
    ] = None
    cache_write: Annotated[
        float | None,
        Option(Topic.BUDGET, "The same for cache writes.", least=0, default="the price of input"),
    ] = None


class Limits(Value, frozen=True, kw_only=True):
    """Sizes in bytes."""

    prompt_file: Annotated[int, Option(Topic.LIMITS, "Bytes in a prompt file.", positive=True)] = (
        16 << 20
    )
    expression_output: Annotated[
        int,
        Option(Topic.LIMITS, "Bytes that a shell expression prints.", positive=True, what_if=True),
    ] = 16 << 20
    run_output: Annotated[
        int, Option(Topic.LIMITS, "Bytes that a run's commands print.", positive=True, what_if=True)
    ] = 4 << 30
    stream_line: Annotated[
        int,
        Option(
            Topic.LIMITS,
            "Bytes in a line of the agent's stream. A longer line is logged but not read, with a "
            "warning.",
            positive=True,
            what_if="with adapter",
        ),
    ] = 128 << 20
    landed_file: Annotated[
        int, Option(Topic.LIMITS, "Bytes in a file that lands.", positive=True, what_if=True)
    ] = 100 << 20


class RestartPolicy(Value, frozen=True, kw_only=True):
    """Which faults restart an iteration, how often, and after what wait."""

    restart_on: Annotated[
        tuple[str, ...],
        Option(
            Topic.RESTARTS,
            "The faults that restart an iteration. You can add `idle_timeout` and `agent`.",
            adds=True,
            what_if=True,
            harmless=True,
        ),
    ] = TRANSIENT
    max_restarts: Annotated[
        int,
        Option(
            Topic.RESTARTS, "How many restarts are allowed.", least=0, what_if=True, harmless=True
        ),
    ] = 3
    within: Annotated[
        float | None,
        Option(
            Topic.RESTARTS,
            "Seconds after which a restart no longer counts.",
            default="the whole run",
            positive=True,
            what_if=True,
            harmless=True,
        ),
    ] = None
    # 5, 15 and 45 s together outlast a limit that is counted by the minute.
    backoff: Annotated[
        float,
        Option(
            Topic.RESTARTS,
            "Seconds before the first restart.",
            least=0,
            what_if=True,
            harmless=True,
        ),
    ] = 5
    backoff_factor: Annotated[
        float,
        Option(
            Topic.RESTARTS,
            "Each further wait is this many times as long.",
            least=1,
            what_if=True,
            harmless=True,
        ),
    ] = 3
    max_backoff: Annotated[
        float,
        Option(
            Topic.RESTARTS, "The longest wait, in seconds.", least=0, what_if=True, harmless=True
        ),
    ] = 300
    max_quota_wait: Annotated[
        float,
        Option(
            Topic.RESTARTS,
            "How long a run may wait for spent quotas to come back, in seconds in all.",
            least=0,
            what_if=True,
            harmless=True,
        ),
    ] = 6 * 3600

    def wait_after(self, faults: int) -> float:
        """Seconds to wait for a forge, when this many tries have failed before the last."""
        return min(self.backoff * self.backoff_factor ** min(faults, 50), self.max_backoff)


class Rules(Value, frozen=True, kw_only=True):
    """When an iteration ends, and when the run does. Times are seconds.

    `protected_paths` are the policy's, as they were when this log began.
    """

    max_iterations: Annotated[
        int,
        Option(
            Topic.ITERATIONS,
            "How many times the agent may run. Each is a new conversation, with the prompt "
            "expanded again.",
            least=1,
            what_if=True,
            harmless=True,
        ),
    ] = 1
    completion_signals: Annotated[
        tuple[str, ...],
        Option(
            Topic.ITERATIONS,
            "Words that end the loop as completed.",
            key="signal",
            keyword="completion_signal",
            what_if="with adapter",
            harmless=True,
        ),
    ] = (DEFAULT_SIGNAL,)
    failure_signals: Annotated[
        tuple[str, ...],
        Option(
            Topic.ITERATIONS,
            "Words that end the loop as failed.",
            key="failure_signal",
            keyword="failure_signal",
            what_if="with adapter",
            harmless=True,
        ),
    ] = ()
    signal_match: Annotated[
        Literal["line", "anywhere"],
        Option(
            Topic.ITERATIONS,
            "With `anywhere`, a mention of a signal counts too.",
            what_if="with adapter",
            harmless=True,
        ),
    ] = "line"
    idle_timeout: Annotated[
        float,
        Option(
            Topic.TIMEOUTS,
            "Seconds without progress after which the agent is killed.",
            positive=True,
            what_if="with adapter",
            harmless=True,
        ),
    ] = 600
    tool_timeout: Annotated[
        float,
        Option(
            Topic.TIMEOUTS,
            "Applies instead while a tool call or background task is open.",
            positive=True,
            follows="idle_timeout",
            what_if="with adapter",
            harmless=True,
        ),
    ] = 600
    grace: Annotated[
        float,
        Option(
            Topic.TIMEOUTS,
            "Seconds that the agent gets to exit after its signal. Output restarts them, up to "
            "five times as long in all. Then the agent is killed, and the iteration succeeds with "
            "a warning.",
            least=0,
            what_if="with adapter",
            harmless=True,
        ),
    ] = 60
    expansion_timeout: Annotated[
        float,
        Option(
            Topic.TIMEOUTS,
            "Seconds for each shell expression in the prompt.",
            positive=True,
            what_if=True,
            harmless=True,
        ),
    ] = 30
    check: Annotated[
        str | None,
        Option(
            Topic.CHECK,
            "Commits land only if this command passes on the merged result.",
            harmless=True,
        ),
    ] = None
    check_timeout: Annotated[
        float,
        Option(Topic.CHECK, "Seconds for the check.", positive=True, what_if=True, harmless=True),
    ] = 1800
    max_stalled: Annotated[
        int,
        Option(
            Topic.ITERATIONS,
            "Stop after this many iterations that change nothing. 0 means never.",
            least=0,
            what_if=True,
            harmless=True,
        ),
    ] = 5
    commit_leftovers: Annotated[
        bool | None,
        Option(
            Topic.LANDING,
            "Land what the agent left uncommitted, even without the completion signal. If it is "
            "false, that never lands.",
            default="with the signal",
            what_if=True,
            harmless=True,
        ),
    ] = None
    allow_protected: Annotated[
        bool | tuple[str, ...],
        Option(
            Topic.LANDING,
            "Let changes to `.sandreel/` and to files that run automatically land: all of them, or "
            "those to some paths, as with `--allow-protected=PATH`.",
        ),
    ] = False
    protected_paths: tuple[str, ...] = ()
    allow_secrets: Annotated[
        bool, Option(Topic.LANDING, "Let commits land that hold one of the run's secrets.")
    ] = False
    restarts: Annotated[RestartPolicy, Nested(python="Supervision({}=...)")] = RestartPolicy()
    budget: Annotated[Budget, Nested("budget_", "Budget({}=...)", "one run")] = Budget()
    prices: Annotated[Prices | None, Nested("prices.", "Prices({}=...)")] = None
    limits: Annotated[Limits, Nested("limits.", "Limits({}=...)")] = Limits()


class AgentSpec(Value, frozen=True, kw_only=True):
    """An agent. `settings` rebuild a built-in one, and are null for a user's own.

    Agents with the same `account` share a quota.
    """

    name: str
    settings: dict[str, Any] | None
    account: str
    resumes: bool


class SandboxSpec(Value, frozen=True, kw_only=True):
    """A sandbox. `settings` rebuild a built-in one, and are null for a user's own.

    `image` is the one that it runs, be it named or the default. A `remote` one holds the
    workspace, which is lost with it.
    """

    name: str
    settings: dict[str, Any] | None
    image: str | None = None
    remote: bool = False


class Person(Value, frozen=True, kw_only=True):
    """An account on a machine, and its git identity. This is its own word, and no proof."""

    login: str
    host: str
    name: str | None = None
    email: str | None = None


class PromptSpec(Value, frozen=True, kw_only=True):
    """The prompt. It is a template if it came from a `file`, and verbatim if not."""

    text: str
    file: str | None = None
    args: dict[str, str | None] = msgspec.field(default_factory=dict)
    shell_args: tuple[str, ...] = ()


ForgeKind = Literal["github", "gitlab", "gitea"]


class ForgeAddress(Value, frozen=True):
    """A repository on a forge. `server` is a host's name, or for Gitea a URL."""

    kind: ForgeKind
    server: str
    path: str


class PullRequestSpec(Value, frozen=True, kw_only=True):
    """The pull request that is to propose the run's branch for the branch `base` of `remote`.

    Without `push` or `open`, a later run opens it. `reports` are of the runs that made a branch
    which this one only lands.
    `supersedes` is a finished pull request that once had a branch of this name.
    """

    remote: str
    base: str
    forge: ForgeAddress
    draft: bool = False
    push: bool = True
    open: bool = True
    title: str | None = None
    task: str | None = None
    note: str | None = None
    reports: tuple[Report, ...] = ()
    supersedes: int | None = None


class GitSpec(Value, frozen=True, kw_only=True):
    """Where the work starts (`base`) and where it lands (`branch`, null in place).

    `ahead`: the branch lacks `base`, so there is something to land even if the agent adds nothing.
    `base_branch` is the branch that `base` was taken from, if one was named.
    """

    strategy: Literal["merge", "branch", "in_place", "pull_request"]
    base: str
    base_branch: str | None = None
    branch: str | None
    ahead: bool
    source_branch: str
    target_branch: str | None
    pull_request: PullRequestSpec | None = None

    # Code asks these, and not for a strategy's name.
    @property
    def in_place(self) -> bool:
        """The agent edits the checkout itself, so nothing lands."""
        return self.strategy == "in_place"

    @property
    def for_review(self) -> bool:
        """Work lands on a branch of its own, and not on the one that the user works on."""
        return self.strategy in ("branch", "pull_request")

    @property
    def target_ref(self) -> str | None:
        """What `target_branch` stands for in the user's repository."""
        if wanted := self.pull_request:
            return f"refs/remotes/{wanted.remote}/{wanted.base}"
        return self.target_branch and f"refs/heads/{self.target_branch}"

    @property
    def publishes(self) -> bool:
        return self.pull_request is not None and self.pull_request.push


class OutputSpec(Value, frozen=True, kw_only=True):
    """The structured output wanted. `type_name` is null for a string."""

    tag: str
    type_name: str | None
    max_retries: int


class Parent(Value, frozen=True, kw_only=True):
    """The log that this one goes on from, the hash of its last line, and how far it had come.

    `workspaces` names the earlier runs of the chain whose workspaces are still on disk.
    """

    run_id: str
    hash: str
    progress: Progress
    workspaces: tuple[str, ...] = ()


class ForkPoint(Value, frozen=True, kw_only=True):
    """Where a fork left its parent: event `seq` of the log `run_id`, with which `iteration` began.

    `hash` is of that line, so it covers all that came before, though the parent may still run.
    `baselines` are snapshots of what the parent's set-up made, which is not the agent's work.
    `failed_check` is what that iteration was told to fix. A fork that is not `trusted` gets no
    variable from `.env` or the host. `ignored` are the agent's ignored files, to be put back too.
    `no_forge_token`: the parent was to get none, and so the fork gets none either.
    """

    run_id: str
    hash: str
    seq: int
    iteration: int
    baselines: tuple[str, ...] = ()
    failed_check: Failure | None = None
    trusted: bool = True
    ignored: IgnoredFiles | None = None
    no_forge_token: bool = False


class Continuation(Value, frozen=True, kw_only=True):
    """An earlier run's conversation, which the first iteration goes on with."""

    run_id: str
    conversation: ConversationState
    fork: bool


class TaskSpec(Value, frozen=True, kw_only=True):
    """The task that a run works on, and the `messages` that its earlier runs were told.

    `conversation` is that of a run whose question has been answered, and this one goes on with it.
    """

    key: str
    messages: tuple[Message, ...] = ()
    conversation: KeptConversation | None = None


class QueueSpec(Value, frozen=True, kw_only=True):
    """How a run stands in its fleet's merge queue.

    Runs of one `group` have the same check and set-up. `shares_ports`: its check uses the host's.
    """

    group: int
    shares_ports: bool = False


class RunSpec(Value, frozen=True, kw_only=True):
    """A run. Mode `hold` is a warm sandbox: it is set up, then kept for the runs that borrow it.

    `owner` is the fleet or warm sandbox that the run belongs to. `secrets` are the names of the
    masked variables. `nonce` is in their masks, and seeds the backoff's jitter. `copied` is what
    `copy` brings in and git must not take. `landed` are the commits that earlier runs have landed
    from the same warm sandbox, and `landed_heads` where they left its HEAD.
    `host_commands` are those that its fleet runs on the host.
    `changed_host_scripts` are scripts of its host hooks that an agent has changed in its base.
    `configured` is what config.toml said of the check and its set-up, by which a retry tells what
    the user has mended since.
    A run that `only_lands` has no agent, and so spends nothing and calls no tool.
    """

    run_id: str
    name: str | None = None
    owner: str | None = None
    mode: Literal["run", "interactive", "hold"] = "run"
    borrowed: bool = False
    only_lands: bool = False
    repository: str
    agents: tuple[AgentSpec, ...]
    sandbox: SandboxSpec
    git: GitSpec
    prompt: PromptSpec
    rules: Annotated[Rules, Nested()] = Rules()
    output: OutputSpec | None = None
    hooks: tuple[Hook, ...] = ()
    copy: tuple[str, ...] = ()
    copied: tuple[str, ...] = ()
    collect: tuple[str, ...] = ()
    env: dict[str, str] = msgspec.field(default_factory=dict)
    plain_env: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    nonce: str
    warnings: tuple[str, ...] = ()
    start: Checkpoint | None = None
    landed: tuple[str, ...] = ()
    landed_heads: tuple[str, ...] = ()
    handover: Handover | None = None
    continues: Continuation | None = None
    parent: Parent | None = None
    forked_from: ForkPoint | None = None
    started_by: Person | None = None
    host_commands: tuple[str, ...] = ()
    changed_host_scripts: tuple[str, ...] = ()
    configured: dict[str, Any] | None = None
    gateway: GatewaySpec = GatewaySpec()
    rerun: RerunSpec | None = None
    queue: QueueSpec | None = None
    task: TaskSpec | None = None

    @property
    def recipient(self) -> str:
        """The name under which messages for this run's agent wait."""
        return self.task.key if self.task else chain_of(self.run_id)

    @property
    def former(self) -> tuple[str, ...]:
        """Commits that the branch had before this log began, and that the workspace may have."""
        return (
            *(() if self.git.ahead else (self.git.base,)),
            *self.landed_heads,
            *self.progress.former,
        )

    @property
    def progress(self) -> Progress:
        if self.parent:
            return self.parent.progress
        task = self.task
        return (
            Progress(messages=task.messages, conversation=task.conversation) if task else Progress()
        )

    @property
    def trusted(self) -> bool:
        """It is not, if its prompt and commands come from a stranger's log."""
        return all(origin is None or origin.trusted for origin in (self.forked_from, self.rerun))

    @property
    def for_shell(self) -> bool:
        """Whether it is another run's sandbox, rebuilt by `sandreel shell`. Nothing of it lands."""
        return self.mode == "hold" and self.forked_from is not None

    @property
    def only_checks(self) -> bool:
        """Whether it only puts another branch through the check, and so has no use for hooks."""
        of_a_branch = self.git.base_branch is not None or self.git.publishes
        return self.only_lands and of_a_branch and bool(self.rules.check)

    @property
    def own_hooks(self) -> tuple[Hook, ...]:
        """Those that run in the agent's workspace. The check's gets them all."""
        return () if self.only_checks else self.hooks


def chain_of(run_id: str) -> str:
    """The id that a run or fleet shares with its resumptions, which are ID.2, ID.3 and so on."""
    return run_id.partition(".")[0]
