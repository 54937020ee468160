"""Gemini CLI: `gemini --output-format stream-json`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from sandreel.actors.agent.adapters import usage_files
from sandreel.actors.agent.adapters.failures import failure, kind_in
from sandreel.actors.agent.adapters.json_values import at, count, decode, text
from sandreel.actors.agent.adapters.scripts import (
    first_message,
    log_in,
    newest,
    option,
    script,
    variable,
    wrap,
)
from sandreel.actors.agent.adapters.settings import Cli, build
from sandreel.actors.agent.adapters.stream import Stream, tokens, without_cached
from sandreel.actors.agent.adapters.tool_calls import edits_in
from sandreel.actors.agent.protocol import (
    Edit,
    Finished,
    Item,
    Launch,
    ModelCall,
    Spent,
    Traits,
    Turn,
    Words,
)
from sandreel.actors.gateway import vendors
from sandreel.actors.gateway.vendors import Api, Vendor
from sandreel.events.values import Failure, Usage

ApprovalMode: TypeAlias = Literal["default", "auto_edit", "yolo", "plan"]

_HOME = log_in("GEMINI_OAUTH_JSON", "GEMINI_CLI_HOME", ".gemini/oauth_creds.json")
# Left to itself, Gemini asks how to log in, or takes a base URL for a method that it then refuses.
_METHOD = """if [ -n "$GEMINI_OAUTH_JSON" ]; then
  export GEMINI_CLI_AUTH_OVERRIDE=oauth-personal
elif [ "$GOOGLE_GENAI_USE_VERTEXAI" = true ]; then
  export GEMINI_CLI_AUTH_OVERRIDE=vertex-ai
elif [ -n "$GEMINI_API_KEY" ]; then
  export GEMINI_CLI_AUTH_OVERRIDE=gemini-api-key
fi"""
_FIND = newest(
    '"${GEMINI_CLI_HOME:-$HOME}"/.gemini/tmp/*/chats/session-*-"$(printf %.8s "$id")".jsonl'
)
_LOADED = 'loaded="$SANDREEL_SCRATCH/gemini-$id.jsonl"'
_SAVE = script("id=$1", _HOME, _FIND, 'cp "$file" "$2/session.jsonl"')
_LOAD = script("id=$1", _LOADED, 'cp "$2/session.jsonl" "$loaded"')
# Importing a session's file goes on under a new id, which is also how to fork.
_GO_ON = f"""id=$SANDREEL_CONVERSATION
{_LOADED}
if [ -e "$loaded" ]; then
  set -- "$@" --session-file "$loaded"
elif [ -n "$SANDREEL_FORK" ]; then
  {_FIND}
  set -- "$@" --session-file "$file"
else
  set -- "$@" --resume "$id"
fi"""


class Gemini(Cli, frozen=True, kw_only=True, tag="gemini"):
    package = "@google/gemini-cli"
    version = "0.72.0"
    model_provider = "gcp.gemini"
    model_marker = b'"model"'

    approval_mode: ApprovalMode = "yolo"

    @property
    def traits(self) -> Traits:
        return Traits(
            name="gemini",
            program="gemini",
            credentials=("GEMINI_API_KEY", "GEMINI_OAUTH_JSON"),
            needs_credentials="GOOGLE_GENAI_USE_VERTEXAI" not in self.env,
            measures=("tokens",),
            deltas=(("content",),),
            save_conversation=_SAVE,
            load_conversation=_LOAD,
            reports_result=True,
            read_usage=script("id=$1", _HOME, _FIND, usage_files.GEMINI),
            interactive=True,
        )

    def vendor(self, env: Mapping[str, str]) -> Vendor:
        routine = ("play.googleapis.com",)
        if env.get("GEMINI_OAUTH_JSON"):
            return Vendor((), "login", vendors.GOOGLE_LOGIN_HOSTS, routine)
        if vendors.is_on(env, "GOOGLE_GENAI_USE_VERTEXAI"):
            own = vendors.hosts_of([env.get("GOOGLE_VERTEX_BASE_URL")])
            return Vendor((), "cloud", (*own, *vendors.vertex_hosts(env)), routine)
        api = Api("google", vendors.GEMINI_URL, ("GEMINI_API_KEY",), "GOOGLE_GEMINI_BASE_URL")
        return Vendor((api,), routine=routine)

    def launch(self, turn: Turn) -> Launch:
        argv = (
            "gemini",
            *(() if turn.interactive else ("--output-format", "stream-json")),
            "--skip-trust",
            *option("--approval-mode", self.approval_mode),
            *option("--model", self.model),
            *self.args,
        )
        env = {
            # `--skip-trust` comes too late for the project's .gemini/settings.json.
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            **variable("GOOGLE_GEMINI_BASE_URL", turn.base_urls.get("google", self.base_url)),
            **variable("SANDREEL_CONVERSATION", turn.conversation),
            **variable("SANDREEL_FORK", "1" if turn.fork else None),
        }
        go_on = _GO_ON if turn.conversation else ""
        prompt = first_message("--prompt-interactive=") if turn.interactive else ""
        return Launch(wrap(argv, _METHOD, _HOME, go_on, prompt), env)

    def parser(self, turn: Turn) -> "GeminiStream":
        return GeminiStream(turn)


def gemini(
    model: str | None = None,
    *,
    approval_mode: ApprovalMode = "yolo",
    base_url: str | None = None,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> Gemini:
    """Google's Gemini CLI. `args` are added to its command line."""
    return build(
        Gemini, model=model, approval_mode=approval_mode, base_url=base_url, args=args, env=env
    )


_TOKENS = ("input_tokens", "cached", "", "output_tokens")  # It reports no cache writes.
# After an API error the exit code is the HTTP status, cut to a byte.
_STATUSES = {status % 256: status for status in (401, 403, 408, 429, 500, 502, 503, 504, 529)}
_NOT_LOGGED_IN = 41
_RETRY = re.compile(r"Attempt \d+ failed(?: with status (\d{3}))?[.:]? (.*)")
_WAIT = re.compile(r"Retrying after (\d{1,12})")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def _usage(stats: Any, keys: tuple[str, str, str, str], total_key: str) -> Usage:
    usage, total = without_cached(tokens(stats, keys)), count(stats, total_key) or 0
    # Thinking is paid for as output, but shows only in the total.
    return usage + Usage(output_tokens=total - usage.tokens) if total > usage.tokens else usage


class GeminiStream(Stream):
    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._speaking = False
        self._began_at = ""
        self._error = ""
        self._failure: Failure | None = None

    def read(self, kind: str, event: Any) -> Sequence[Item]:
        match kind:
            case "init":
                self._began_at, self.model = text(event, "timestamp"), text(event, "model") or None
                named = self.model_named(text(event, "model"))
                return [*self.conversation(text(event, "session_id")), *named]
            case "message" if text(event, "role") == "assistant":
                self._speaking = at(event, "delta") is True
                self._error = ""
                return [Words(text(event, "content"), ends=not self._speaking)]
            case "tool_use":
                id, name = text(event, "tool_id"), text(event, "tool_name")
                return [*self._pause(), *self.called(id, name, at(event, "parameters"))]
            case "tool_result":
                id, failed = text(event, "tool_id"), text(event, "status") == "error"
                output = at(event, "output") or at(event, "error", "message")
                return self.returned(id, failed, output)
            case "error":
                if text(event, "severity") == "error":
                    self._error = text(event, "message")
                return self.notice(f"Gemini: {text(event, 'message')}")
            case "result":
                if text(event, "status") == "error" or self._error:
                    reason = text(event, "error", "message") or self._error
                    self._failure = failure(kind_in(reason), reason)
                usage = _usage(at(event, "stats"), _TOKENS, "total_tokens")
                return [*self._pause(), *self.spent(usage), Finished(self._failure)]
        return ()

    def edits(self, name: str, arguments: Any) -> tuple[Edit, ...]:
        return edits_in(arguments, "file_path", "old_string", "new_string", "content")

    def parse_stderr(self, line: str) -> Sequence[Item]:
        if line.startswith("MCP issues detected"):
            return self.notice("An MCP server did not start. `gemini mcp list` shows which.")
        if not (found := _RETRY.match(line)) or "Max attempts reached" in line:
            return ()
        status, wait = int(found[1] or 0), _WAIT.search(line)
        return self.retrying("Gemini", found[2], status, int(wait[1]) if wait else None)

    def close(self, exit_code: int | None, stderr: str) -> Sequence[Item]:
        items = self._pause()
        if exit_code == _NOT_LOGGED_IN:
            last_line = _COLOUR.sub("", stderr.strip().rpartition("\n")[2])
            reason = self._failure.message if self._failure else last_line
            items.append(Finished(failure("auth", reason)))
        elif self._failure and (status := _STATUSES.get(exit_code or 0)):
            reason = self._failure.message
            items.append(Finished(failure(kind_in(reason, status), reason, status)))
        return items

    def usage_key(self) -> str | None:
        return self._conversation or None

    def parse_usage(self, lines: Sequence[bytes]) -> Sequence[Item]:
        """A message is written again at each change, and earlier turns are in the file too."""
        calls = {}
        for record in map(decode, lines):
            if text(record, "timestamp") >= self._began_at and (id := text(record, "id")):
                usage = _usage(at(record, "tokens"), ("input", "cached", "", "output"), "total")
                calls[id] = ModelCall(id, text(record, "model") or None, usage)
        return usage_files.in_place_of_total([*calls.values()], Spent(self.usage))

    def _pause(self) -> list[Item]:
        """The stream does not mark a message's end, so whatever comes next does."""
        speaking, self._speaking = self._speaking, False
        return [Words("")] if speaking else []
