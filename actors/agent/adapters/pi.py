"""Pi: `pi --print --mode json`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from sandreel.actors.agent.adapters import providers
from sandreel.actors.agent.adapters.failures import failure, kind_in
from sandreel.actors.agent.adapters.json_values import amount, at, decode, each, text
from sandreel.actors.agent.adapters.scripts import (
    HERE,
    first_message,
    log_in,
    newest,
    option,
    script,
    variable,
    wrap,
)
from sandreel.actors.agent.adapters.settings import Cli, build
from sandreel.actors.agent.adapters.stream import Stream, tokens
from sandreel.actors.agent.adapters.tool_calls import edits_in
from sandreel.actors.agent.protocol import (
    Edit,
    Finished,
    Item,
    Launch,
    Traits,
    Turn,
)
from sandreel.actors.gateway import vendors
from sandreel.actors.gateway.vendors import Vendor

Effort: TypeAlias = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]

_HOME = log_in("PI_AUTH_JSON", "PI_CODING_AGENT_DIR", "auth.json")
_SESSIONS = 'export PI_CODING_AGENT_SESSION_DIR="$SANDREEL_SCRATCH/pi-sessions"'
# Pi has no flag for a base URL, but an extension may set one.
_GATEWAY = """extension="$SANDREEL_SCRATCH/pi-gateway.$$.js"
echo 'export default (pi) => Object.entries(JSON.parse(process.env.SANDREEL_BASE_URLS))
  .forEach(([provider, baseUrl]) => pi.registerProvider(provider, { baseUrl }))' >"$extension"
set -- "$@" --extension "$extension"
"""
# Without its interface Pi drops its warnings, such as that an MCP server did not start.
_WARNINGS = """extension="$SANDREEL_SCRATCH/pi-warnings.$$.js"
echo 'export default (pi) => pi.on("session_start", (_, context) => {
  context.ui.notify = (warning, level) => {
    if (level === "warning" || level === "error") console.error(JSON.stringify({ warning }))
  } })' >"$extension"
set -- "$@" --extension "$extension"
"""
_SAVE = script(_SESSIONS, newest('"$PI_CODING_AGENT_SESSION_DIR"/*_"$1".jsonl'), 'cp "$file" "$2"')
# Pi goes on in the folder that the first line names, so that must become this workspace.
_LOAD = script(
    _SESSIONS,
    HERE,
    r"""mkdir -p "$PI_CODING_AGENT_SESSION_DIR"
for file in "$2"/*.jsonl; do
  here=$here awk 'NR == 1 && match($0, /"cwd":"([^"\\]|\\.)*"/) {
    $0 = substr($0, 1, RSTART + 5) ENVIRON["here"] substr($0, RSTART + RLENGTH)
  } 1' "$file" >"$PI_CODING_AGENT_SESSION_DIR/${file##*/}"
done""",
)


class Pi(Cli, frozen=True, kw_only=True, tag="pi"):
    package = "@earendil-works/pi-coding-agent"
    version = "1.11.0"
    provider_in_model = True
    model_marker = b'"model"'

    effort: Effort | None = None

    def __post_init__(self) -> None:
        providers.check_gateway("pi", self.model, self.base_url)

    @property
    def traits(self) -> Traits:
        keys = providers.keys_for(self.model)
        log_ins = ("ANTHROPIC_OAUTH_TOKEN",) if "ANTHROPIC_API_KEY" in keys else ()
        return Traits(
            name="pi",
            program="pi",
            credentials=(*keys, *log_ins, "PI_AUTH_JSON"),
            needs_credentials=providers.needs_key(self.model),
            measures=("tokens", "cost"),
            deltas=(("assistantMessageEvent", "delta"),),
            save_conversation=_SAVE,
            load_conversation=_LOAD,
            reports_result=True,
            interactive=True,
        )

    @property
    def needs_any_key(self) -> bool:
        # With no provider named it goes by the keys that it finds, and it has no free model.
        return "/" not in (self.model or "")

    def vendor(self, env: Mapping[str, str]) -> Vendor:
        vendor = vendors.of_provider(
            self.model, self.base_url, env, ("PI_AUTH_JSON", "ANTHROPIC_OAUTH_TOKEN")
        )
        apis = tuple(api._replace(url_variable="") for api in vendor.apis)
        return vendor._replace(apis=apis, routine=("pi.dev",))

    def launch(self, turn: Turn) -> Launch:
        argv = (
            "pi",
            *(() if turn.interactive else ("--print", "--mode", "json")),
            # Else it ignores the project's .pi folder.
            "--approve",
            *option("--model", self.model),
            *option("--thinking", self.effort),
            *option("--fork" if turn.fork else "--session", turn.conversation),
            *self.args,
        )
        env = {"PI_SKIP_VERSION_CHECK": "1"}
        urls = providers.base_urls(self.model, self.base_url, turn.base_urls)
        env |= variable("SANDREEL_BASE_URLS", json.dumps(urls) if urls else None)
        gateway = _GATEWAY if urls else ""
        last = first_message("-- ") if turn.interactive else _WARNINGS
        return Launch(wrap(argv, _HOME, _SESSIONS, gateway, last), env)

    def parser(self, turn: Turn) -> "PiStream":
        return PiStream(turn)


def pi(
    model: str | None = None,
    *,
    effort: Effort | None = None,
    base_url: str | None = None,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> Pi:
    """Pi, with a model named `provider/model`. `args` are added to its command line."""
    return build(Pi, model=model, effort=effort, base_url=base_url, args=args, env=env)


_TOKENS = ("input", "cacheRead", "cacheWrite", "output")


class PiStream(Stream):
    """Pi exits with 0 whatever happened, so the last message's stop reason is the verdict.

    It stands only once Pi has settled, since a failed request may be tried again.
    """

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._verdict: list[Item] = []

    def read(self, kind: str, event: Any) -> Sequence[Item]:
        match kind:
            case "session":
                return self.conversation(text(event, "id"))
            case "message_start":
                return self.model_named(text(event, "message", "model"))
            case "message_end" if text(event, "message", "role") == "assistant":
                return self._message(at(event, "message"))
            case "tool_execution_start":
                id, name = text(event, "toolCallId"), text(event, "toolName")
                return self.called(id, name, at(event, "args"))
            case "tool_execution_update":
                output = at(event, "partialResult", "content")
                return self.output_so_far(text(event, "toolCallId"), output)
            case "tool_execution_end":
                id, failed = text(event, "toolCallId"), at(event, "isError") is True
                return self.returned(id, failed, at(event, "result", "content"))
            case "agent_settled":
                verdict, self._verdict = self._verdict, []
                return verdict
            case "compaction_end":
                return self._count(at(event, "result", "usage"))
            case "auto_retry_start":
                error, wait = text(event, "errorMessage"), amount(event, "delayMs")
                return self.retrying("Pi", error, milliseconds=wait)
        return ()

    def edits(self, name: str, arguments: Any) -> tuple[Edit, ...]:
        return edits_in(arguments, "path", "oldText", "newText", "content")

    def parse_stderr(self, line: str) -> Sequence[Item]:
        warning = text(decode(line.encode()), "warning")
        return self.notice(f"Pi: {' '.join(warning.split())}") if warning else ()

    def close(self, exit_code: int | None, stderr: str) -> Sequence[Item]:
        return self._verdict or (self.refusal(stderr, "No API key") if exit_code == 1 else ())

    def _count(self, usage: Any) -> list[Item]:
        return self.spent(self.usage + tokens(usage, _TOKENS, amount(usage, "cost", "total")))

    def _message(self, message: Any) -> list[Item]:
        items = self._count(at(message, "usage"))
        stop = text(message, "stopReason")
        if stop in ("error", "aborted"):
            reason = text(message, "errorMessage")
            self._verdict = [Finished(failure(kind_in(reason), reason))]
            return items
        self._verdict = [] if stop == "toolUse" else [Finished()]
        for block in each(message, "content"):
            if text(block, "type") == "text":
                items += self.words(text(block, "text"))
            elif text(block, "type") == "thinking":
                items += self.thinking(text(block, "thinking"))
        return items
