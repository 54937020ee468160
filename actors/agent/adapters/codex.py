"""Codex: `codex exec --json`."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from sandreel.actors.agent.adapters import usage_files
from sandreel.actors.agent.adapters.failures import failure, kind_in
from sandreel.actors.agent.adapters.json_values import at, decode, each, text
from sandreel.actors.agent.adapters.scripts import (
    HERE,
    first_message,
    install,
    log_in,
    newest,
    option,
    script,
    wrap,
)
from sandreel.actors.agent.adapters.settings import Cli, build
from sandreel.actors.agent.adapters.stream import Stream, less, tokens, without_cached
from sandreel.actors.agent.adapters.tool_calls import main_argument
from sandreel.actors.agent.protocol import (
    LONGEST_SUMMARY,
    Edit,
    Finished,
    Item,
    Launch,
    ModelCall,
    Spent,
    TimeZone,
    ToolCall,
    ToolInput,
    Traits,
    Turn,
)
from sandreel.actors.gateway import vendors
from sandreel.actors.gateway.vendors import Api, Vendor
from sandreel.events.values import Usage

_HOME = log_in("CODEX_AUTH_JSON", "CODEX_HOME", "auth.json")
_SESSIONS = 'sessions="${CODEX_HOME:-$HOME/.codex}/sessions"'
# `codex exec` reads only its own name for the key. A log-in that was given goes before the key.
_KEY = """
if [ -n "$OPENAI_API_KEY" ] && [ -z "$CODEX_API_KEY$CODEX_ACCESS_TOKEN$CODEX_AUTH_JSON" ]; then
  export CODEX_API_KEY="$OPENAI_API_KEY"
fi"""
# Without this Codex ignores the project's .codex/config.toml. Its `--trust` would write to HOME.
_TRUST = f"""{HERE}
set -- "$@" --config "projects={{$here={{trust_level='trusted'}}}}"
"""
TELL_ZONE = """date '+{"type":"sandreel.zone","offset":"%z"}' || true"""
"""Codex gives a quota's reset in local time with no zone, so this adds the zone to the stream."""
# Codex tells of an MCP server that failed only in its log. Its commands do not get that setting.
_LOG_MCP = """user="${CODEX_HOME:-$HOME/.codex}/config.toml"
if printf '%s\\n' "$*" | grep -qs mcp_servers - .codex/config.toml "$user"; then
  set -- "$@" --config "shell_environment_policy.set.RUST_LOG='$RUST_LOG'"
  export RUST_LOG="${RUST_LOG:-error},codex_mcp=warn"
fi"""
# The interface takes a key from the environment only for a provider that names the variable.
_FIRST_RUN = """[ -z "$CODEX_API_KEY" ] || set -- "$@" --config model_provider=gateway \\
  --config model_providers.gateway.name=gateway \\
  --config model_providers.gateway.env_key=CODEX_API_KEY \\
  --config model_providers.gateway.requires_openai_auth=false"""
# A fork's file holds only what is new, so its ancestors' files are needed too.
_SAVE = script(
    _HOME,
    _SESSIONS,
    'id=$1; while [ -n "$id" ]; do',
    newest('"$sessions"/*/*/*/rollout-*"$id"*.jsonl'),
    r"""[ ! -e "$2/${file##*/}" ] || break
  cp "$file" "$2"
  id=$(head -n 1 "$file" | sed -n 's/.*"forked_from_id":"\([0-9a-f-]*\)".*/\1/p')
done""",
)
_LOAD = script(
    _HOME,
    _SESSIONS,
    'for file in "$2"/rollout-*.jsonl; do',
    'day=$(printf %s "${file##*/rollout-}" | cut -c 1-10 | tr - /)',
    install('"$file"', '"$sessions/$day/${file##*/}"'),
    "done",
)
_TRAITS = Traits(
    name="codex",
    program="codex",
    credentials=("OPENAI_API_KEY", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "CODEX_AUTH_JSON"),
    needs_credentials=True,
    measures=("tokens",),
    save_conversation=_SAVE,
    load_conversation=_LOAD,
    reports_result=True,
    read_usage=script(_HOME, _SESSIONS, usage_files.CODEX),
    interactive=True,
)


def _config(key: str, value: str | bool | None) -> tuple[str, ...]:
    """A JSON string or boolean is a TOML one too."""
    return () if value is None else ("--config", f"{key}={msgspec.json.encode(value).decode()}")


_CONFINED = (
    *_config("web_search", "disabled"),
    *_config("features.plugins", False),
    *_config("analytics.enabled", False),
)


class Codex(Cli, frozen=True, kw_only=True, tag="codex"):
    package = "@openai/codex"
    version = "0.177.4"
    model_provider = "openai"
    refused_edit = r"error=(?P<tool>apply_patch) verification failed: (?P<reason>.*(?:\n.*)?)"
    before_stream = TELL_ZONE

    effort: str | None = None

    @property
    def traits(self) -> Traits:
        return _TRAITS

    def vendor(self, env: Mapping[str, str]) -> Vendor:
        keys = ("CODEX_API_KEY", "OPENAI_API_KEY")
        api = Api(
            "codex", "https://api.openai.com/v1", keys, "OPENAI_BASE_URL", url_in_arguments=True
        )
        vendor = Vendor((api,), None, vendors.OPENAI_HOSTS, ("ab.chatgpt.com",), ("chatgpt.com",))
        if any(word.startswith(("model_provider=", "--oss")) for word in self.args):
            return Vendor((), "own", routine=vendor.routine)
        subscribes = env.get("CODEX_ACCESS_TOKEN") or env.get("CODEX_AUTH_JSON")
        return vendor._replace(kept="login") if subscribes and not env.get(keys[0]) else vendor

    def launch(self, turn: Turn) -> Launch:
        options = (
            "--dangerously-bypass-approvals-and-sandbox",
            # Else a resumed conversation goes on in the folder where it began.
            *option("--cd", "."),
            *option("--model", self.model),
            *_config("check_for_update_on_startup", False),
            # A login shell reads /etc/profile, which resets PATH.
            *_config("allow_login_shell", False),
            *_config("model_reasoning_effort", self.effort),
            *self._gateway(turn.base_urls.get("codex", self.base_url)),
            *(_CONFINED if turn.confined else ()),
            *self.args,
        )
        go_on = option("fork" if turn.fork else "resume", turn.conversation)
        if turn.interactive:
            argv = ("codex", *go_on, "--no-daemon", *options)
            return Launch(wrap(argv, _KEY, _HOME, _TRUST, _FIRST_RUN, first_message("-- ")))
        # The scripts add options, which must come before `resume` or `fork`.
        last = f'set -- "$@" {shlex.join(go_on)} -'
        argv = ("codex", "exec", "--json", *options)
        return Launch(wrap(argv, _KEY, _HOME, _TRUST, _LOG_MCP, TELL_ZONE, last))

    def parser(self, turn: Turn) -> "CodexStream":
        return CodexStream(turn)

    def _gateway(self, base_url: str | None) -> tuple[str, ...]:
        if base_url is None:
            return ()
        return (
            *_config("model_provider", "gateway"),
            *_config("model_providers.gateway.name", "gateway"),
            *_config("model_providers.gateway.base_url", base_url),
            *_config("model_providers.gateway.requires_openai_auth", True),
        )


def codex(
    model: str | None = None,
    *,
    effort: str | None = None,
    base_url: str | None = None,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> Codex:
    """OpenAI's Codex. `args` are added to its command line."""
    return build(Codex, model=model, effort=effort, base_url=base_url, args=args, env=env)


_TOKENS = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
_TOOLS = ("command_execution", "file_change", "mcp_tool_call", "collab_tool_call", "web_search")
_OPEN_TOOLS = 256
_OFFSET = re.compile(r"([+-])([01]\d)([0-5]\d)")
_MCP_FAILED = re.compile(r'MCP server startup failed server_name="?([^"\s]+)"? error=(.*)')


class CodexStream(Stream):
    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._open: dict[str, ToolInput | None] = {}
        """The calls that have started, each with its view if views are wanted."""
        self._began = False
        self._error = ""

    def read(self, kind: str, event: Any) -> Sequence[Item]:
        match kind:
            case "thread.started":
                return self.conversation(text(event, "thread_id"))
            case "turn.started":
                self._began = True
            case "item.started" | "item.completed":
                return self._item(at(event, "item"), done=kind == "item.completed")
            case "error":
                # Retries are reported as errors too. Only the end of the turn is a verdict.
                self._error = text(event, "message")
                if self._error.startswith("Reconnecting"):
                    return self.retrying("Codex", self._error)
                return self.notice(f"Codex: {self._error}")
            case "sandreel.zone" if found := _OFFSET.fullmatch(text(event, "offset")):
                minutes = 60 * int(found[2]) + int(found[3])
                return [TimeZone(-minutes if found[1] == "-" else minutes)]
            case "turn.failed":
                reason = text(event, "error", "message") or self._error
                self._error = ""
                return [Finished(failure(kind_in(reason), reason))]
            case "turn.completed":
                self._error = ""
                total = without_cached(tokens(at(event, "usage"), _TOKENS))
                return [*self.spent(less(total, self.turn.spent_before)), Finished()]
        return ()

    def parse_stderr(self, line: str) -> Sequence[Item]:
        found = _MCP_FAILED.search(line)
        return self.mcp_failed(*found.groups()) if found else ()

    def close(self, exit_code: int | None, stderr: str) -> Sequence[Item]:
        if exit_code != 1:
            return ()
        if self._error:
            return [Finished(failure(kind_in(self._error), self._error))]
        return self.refusal(stderr, "Error: Not logged in")

    def usage_key(self) -> str | None:
        """The stream names no model, and has no usage for a turn that fails."""
        return self._conversation if self._conversation and self._began else None

    def parse_usage(self, lines: Sequence[bytes]) -> Sequence[Item]:
        calls = [
            ModelCall(
                text(record, "response_id") or f"#{number}",
                text(record, "model") or None,
                without_cached(tokens(at(record, "usage"), _TOKENS)),
            )
            for number, record in enumerate(at(decode(line), "payload") for line in lines)
        ]
        return [Spent(Usage()), *calls] if calls else []

    def _item(self, item: Any, done: bool) -> Sequence[Item]:
        kind, id = text(item, "type"), text(item, "id")
        if kind == "agent_message" and done:
            return self.words(text(item, "text"))
        if kind == "error" and done:
            return self.notice(f"Codex: {text(item, 'message')}")
        if kind == "reasoning" and done:
            return self.thinking(text(item, "text"))
        if kind not in _TOOLS:
            # An audit must also see the calls of a kind that is newer than this adapter.
            is_call = self.views and kind.endswith("_tool_call") and done
            return [self._input(item)] if is_call else ()
        # Codex tells of a call when it starts and again when it ends, and may then know more.
        view, items = self._input(item) if self.views else None, list[Item]()
        if view and not ((earlier := self._open.get(id)) and earlier.text == view.text):
            items.append(view)
        if id not in self._open:
            arguments = next(iter(each(item, "changes")), at(item, "arguments") or item)
            summary = main_argument(arguments)[:LONGEST_SUMMARY]
            items.append(ToolCall(id, text(item, "tool") or kind, summary))
        if done:
            self._open.pop(id, None)
            output = at(item, "aggregated_output") or at(item, "result", "content")
            failed = text(item, "status") in ("failed", "declined")
            items += self.returned(id, failed, output or at(item, "error", "message"))
        elif len(self._open) < _OPEN_TOOLS:
            self._open[id] = view
        return items

    def _input(self, item: Any) -> ToolInput:
        keys = (key for key in ("command", "changes", "query", "prompt") if key in item)
        arguments = at(item, "arguments") or {key: item[key] for key in keys}
        return self.tool_input(text(item, "id"), text(item, "tool") or item["type"], arguments)

    def edits(self, name: str, arguments: Any) -> tuple[Edit, ...]:
        """The stream names the files, and has none of their text."""
        return tuple(Edit(text(change, "path")) for change in each(arguments, "changes"))
