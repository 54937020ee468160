"""GitHub Copilot CLI: `copilot --output-format json`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from sandreel.actors.agent.adapters import usage_files
from sandreel.actors.agent.adapters.failures import failure, kind_in
from sandreel.actors.agent.adapters.json_values import at, count, decode, text
from sandreel.actors.agent.adapters.scripts import (
    first_message,
    install,
    option,
    script,
    variable,
    wrap,
)
from sandreel.actors.agent.adapters.settings import Cli, build
from sandreel.actors.agent.adapters.stream import SAFE_ID, Stream, less, tokens, without_cached
from sandreel.actors.agent.adapters.tool_calls import edits_in, edits_in_patch
from sandreel.actors.agent.protocol import (
    Edit,
    Finished,
    Heartbeat,
    Item,
    Launch,
    ModelCall,
    Spent,
    TaskEnded,
    TaskStarted,
    Traits,
    Turn,
)
from sandreel.actors.gateway import vendors
from sandreel.actors.gateway.vendors import Api, Vendor
from sandreel.events.values import Failure, Usage

Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

_SESSIONS = 'sessions="${COPILOT_HOME:-$HOME/.copilot}/session-state"'
_SAVE = script(_SESSIONS, 'cp "$sessions/$1/events.jsonl" "$2"')
_LOAD = script(_SESSIONS, install('"$2/events.jsonl"', '"$sessions/$1/events.jsonl"'))
# Copilot has no flag that forks, so its session is copied under a new id.
_FORK = rf"""{_SESSIONS}
id=$(od -An -N15 -tx1 /dev/urandom | tr -d ' \n' |
  sed -E 's/(.{{8}})(.{{4}})(.{{3}})(.{{3}})/\1-\2-4\3-8\4-/')
mkdir "$sessions/$id"
sed "s/$SANDREEL_CONVERSATION/$id/g" "$sessions/$SANDREEL_CONVERSATION/events.jsonl" \
  >"$sessions/$id/events.jsonl"
set -- "$@" "--resume=$id"
"""
# Copilot reports tokens only in a file. This adds the file to the stream, as one more line.
_WITH_USAGE = r"""usage=$(mktemp "$SANDREEL_SCRATCH/copilot-usage.XXXXXX")
status=0
"$@" --usage-output-file "$usage" || status=$?
[ ! -s "$usage" ] || printf '{"type":"sandreel.usage","data":%s}\n' "$(tr -d '\n' <"$usage")"
exit $status"""


class Copilot(Cli, frozen=True, kw_only=True, tag="copilot"):
    package = "@github/copilot"
    version = "1.0.102"
    model_marker = b'"model"'

    effort: Effort | None = None

    @property
    def traits(self) -> Traits:
        own_key = ("COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BEARER_TOKEN")
        return Traits(
            name="copilot",
            program="copilot",
            credentials=own_key if self.base_url else ("COPILOT_GITHUB_TOKEN",),
            needs_credentials=not self.base_url,
            measures=("tokens",),
            deltas=(("data", "deltaContent"), ("data", "inputDelta"), ("data", "text")),
            save_conversation=_SAVE,
            load_conversation=_LOAD,
            reports_result=True,
            read_usage=script(_SESSIONS, usage_files.COPILOT),
            interactive=True,
        )

    def vendor(self, env: Mapping[str, str]) -> Vendor:
        variable, routine = "COPILOT_PROVIDER_BASE_URL", ("telemetry.individual.githubcopilot.com",)
        if not (self.base_url or env.get(variable)):
            return Vendor((), "login", vendors.COPILOT_HOSTS, routine)
        keys = ("COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BEARER_TOKEN")
        return Vendor((Api("copilot", "", keys, variable),), None, (), routine, ("api.github.com",))

    def launch(self, turn: Turn) -> Launch:
        base_url = turn.base_urls.get("copilot", self.base_url)
        env = {"COPILOT_ALLOW_ALL": "true", **variable("COPILOT_PROVIDER_BASE_URL", base_url)}
        argv = (
            "copilot",
            "--allow-all",
            "--no-auto-update",
            *(() if turn.interactive else ("--output-format", "json", "--no-ask-user")),
            # Else a resumed conversation goes on in the folder where it began.
            *option("-C", "."),
            *option("--model", self.model),
            *option("--reasoning-effort", self.effort),
            *self.args,
        )
        fork = ""
        if turn.conversation and turn.fork:
            fork, env["SANDREEL_CONVERSATION"] = _FORK, turn.conversation
        elif turn.conversation:
            argv = (*argv, f"--resume={turn.conversation}")
        last = first_message("--interactive=") if turn.interactive else _WITH_USAGE
        return Launch(wrap(argv, fork, last), env)

    def parser(self, turn: Turn) -> "CopilotStream":
        return CopilotStream(turn)


def copilot(
    model: str | None = None,
    *,
    effort: Effort | None = None,
    base_url: str | None = None,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> Copilot:
    """GitHub's Copilot CLI. `args` are added to its command line."""
    return build(Copilot, model=model, effort=effort, base_url=base_url, args=args, env=env)


_TOKENS = ("inputTokens", "cacheReadTokens", "cacheWriteTokens", "outputTokens")
_KINDS = {
    "authentication": "auth",
    "authorization": "auth",
    "context_limit": "context",
    "quota": "rate_limit",
    "rate_limit": "rate_limit",
}


class CopilotStream(Stream):
    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._failure: Failure | None = None
        self._failed_call: Any = None
        self._prompt_event = ""

    def read(self, kind: str, event: Any) -> Sequence[Item]:
        data = at(event, "data")
        subagent = at(event, "agentId") or at(data, "parentToolCallId")
        if subagent:
            return self._work(kind, data, str(subagent)) if self.views else ()
        named = self.model_named(text(data, "model")) if self.views else []
        return [*named, *(self._work(kind, data, None) or self._session(kind, event, data))]

    def _work(self, kind: str, data: Any, subagent: str | None) -> Sequence[Item]:
        """What a subagent reports in the same way as the agent itself."""
        match kind:
            case "assistant.message":
                if not subagent:
                    self._failure = None
                thought = self.thinking(text(data, "reasoningText"), subagent)
                return [*thought, *self.words(text(data, "content"), subagent)]
            case "tool.execution_start":
                id, name = text(data, "toolCallId"), text(data, "toolName")
                return self.called(id, name, at(data, "arguments"), subagent)
            case "tool.execution_partial_result":
                return self.output_so_far(text(data, "toolCallId"), at(data, "partialOutput"))
            case "tool.execution_complete":
                failed = at(data, "success") is False or count(data, "shellExecution", "exitCode")
                output = at(data, "result", "content") or at(data, "error", "message")
                return self.returned(text(data, "toolCallId"), bool(failed), output, subagent)
        return ()

    def _session(self, kind: str, event: Any, data: Any) -> Sequence[Item]:
        match kind:
            case "user.message" if not self._prompt_event:
                self._prompt_event = text(event, "id")
            case "session.background_tasks_changed":
                return [Heartbeat()]
            case "assistant.idle":
                # It exits now, unless it waits for a command or a subagent in the background.
                return [TaskStarted("idle", "background task")]
            case "assistant.turn_start":
                return [TaskEnded("idle")]
            case "session.mcp_server_status_changed":
                if text(data, "status") in ("failed", "needs-auth"):
                    return self.mcp_failed(text(data, "serverName"), text(data, "error"))
            case "model.call_failure":
                self._failed_call = data
            case "assistant.turn_retry":
                error = text(self._failed_call, "errorMessage") or text(data, "reason")
                return self.retrying("Copilot", error, count(self._failed_call, "statusCode"))
            case "session.error":
                reason, status = text(data, "message"), count(data, "statusCode")
                cause = kind_in(reason, status)
                if cause not in ("auth", "context"):
                    cause = _KINDS.get(text(data, "errorType"), cause)
                self._failure = failure(cause, reason, status)
                return [Finished(self._failure)]
            case "result":
                if (code := count(event, "exitCode")) and not self._failure:
                    self._failure = failure("agent", f"Copilot ended with exit code {code}.")
                return [*self.conversation(text(event, "sessionId")), Finished(self._failure)]
            case "sandreel.usage" if isinstance(models := at(data, "modelMetrics"), dict):
                total = sum(
                    (tokens(at(model, "usage"), _TOKENS) for model in models.values()), Usage()
                )
                self.model = next(iter(models), None)
                return self.spent(less(without_cached(total), self.turn.spent_before))
        return ()

    def script(self, name: str, arguments: Any) -> str:
        if name in ("write_bash", "write_powershell"):  # These type into a shell that is open.
            return text(arguments, "input")
        return super().script(name, arguments)

    def edits(self, name: str, arguments: Any) -> tuple[Edit, ...]:
        if name == "apply_patch":
            return edits_in_patch(text(arguments) or text(arguments, "input"))
        return edits_in(arguments, "path", "old_str", "new_str", "file_text")

    def usage_key(self) -> str | None:
        return self._prompt_event if SAFE_ID.fullmatch(self._prompt_event) else None

    def parse_usage(self, lines: Sequence[bytes]) -> Sequence[Item]:
        calls = [
            ModelCall(f"#{n}", text(used, "model") or None, without_cached(tokens(used, _TOKENS)))
            for n, used in enumerate(at(decode(line), "data", "usage") for line in lines)
        ]
        return [Spent(Usage()), *calls] if calls else []

    def close(self, exit_code: int | None, stderr: str) -> Sequence[Item]:
        if exit_code != 1 or self._failure:
            return ()
        return self.refusal(stderr, "Error: No authentication", "Error: Authentication")
