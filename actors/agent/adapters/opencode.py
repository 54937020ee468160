"""OpenCode: `opencode run --format json`."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from sandreel.actors.agent.adapters import providers, usage_files
from sandreel.actors.agent.adapters.failures import failure, kind_in
from sandreel.actors.agent.adapters.json_values import amount, at, count, decode, text
from sandreel.actors.agent.adapters.scripts import (
    first_message,
    option,
    script,
    wrap,
)
from sandreel.actors.agent.adapters.settings import Cli, build
from sandreel.actors.agent.adapters.stream import Stream, tokens
from sandreel.actors.agent.adapters.tool_calls import edits_in, edits_in_patch
from sandreel.actors.agent.protocol import (
    Edit,
    Finished,
    Heartbeat,
    Item,
    Launch,
    Retrying,
    TaskEnded,
    TaskStarted,
    Traits,
    Turn,
)
from sandreel.actors.gateway import vendors
from sandreel.actors.gateway.vendors import Vendor
from sandreel.events.values import Usage

# A database of the sandbox's own: without a sandbox, runs would otherwise share the user's.
_DATABASE = 'export OPENCODE_DB="$SANDREEL_SCRATCH/opencode.db"'
# OpenCode offers Google's models for GEMINI_API_KEY, but sends only the key under this name.
_GOOGLE_KEY = "GOOGLE_GENERATIVE_AI_API_KEY"
_PASS_ON = f'[ -z "$GEMINI_API_KEY" ] || export {_GOOGLE_KEY}="${{{_GOOGLE_KEY}:-$GEMINI_API_KEY}}"'
# OpenCode would fetch a package for its own settings folder, which in a sandbox has no use for it.
_NO_INSTALL = """own="$HOME/.config/opencode"
[ -z "$SANDREEL_CONFINED" ] || [ -e "$own" ] || ! mkdir -p "$own/node_modules" 2>/dev/null ||
  echo '{"packages":{"":{"dependencies":{"@opencode-ai/plugin":"*"}}}}' >"$own/package-lock.json"
"""
# The Gateway's routes need the strongest layer of settings, so the user's own move to a file.
_ROUTES = """if [ -n "$OPENCODE_CONFIG_CONTENT" ] && [ -z "$OPENCODE_CONFIG" ]; then
  export OPENCODE_CONFIG="$SANDREEL_SCRATCH/opencode-settings.json"
  (umask 077 && printf %s "$OPENCODE_CONFIG_CONTENT" >"$OPENCODE_CONFIG")
fi
export OPENCODE_CONFIG_CONTENT="$SANDREEL_ROUTES"
"""
_SAVE = script(_DATABASE, 'opencode export "$1" >"$2/session.json"')
_LOAD = script(_DATABASE, _NO_INSTALL, 'opencode import "$2/session.json"')


class OpenCode(Cli, frozen=True, kw_only=True, tag="opencode"):
    package = "opencode-ai"
    version = "1.19.5"
    provider_in_model = True

    effort: str | None = None

    def __post_init__(self) -> None:
        providers.check_gateway("opencode", self.model, self.base_url)

    @property
    def _may_be_googles(self) -> bool:
        return providers.provider_of(self.model) in ("google", None)

    @property
    def traits(self) -> Traits:
        own = (_GOOGLE_KEY,) if self._may_be_googles else ()
        return Traits(
            name="opencode",
            program="opencode",
            credentials=(*providers.keys_for(self.model), *own, "OPENCODE_AUTH_CONTENT"),
            needs_credentials=providers.needs_key(self.model),
            measures=("tokens", "cost"),
            save_conversation=_SAVE,
            load_conversation=_LOAD,
            reports_result=True,
            read_usage=script(_DATABASE, usage_files.OPENCODE),
            interactive=True,
        )

    def vendor(self, env: Mapping[str, str]) -> Vendor:
        vendor = vendors.of_provider(self.model, self.base_url, env, ("OPENCODE_AUTH_CONTENT",))
        routine = ("models.opencode.ai", "models.dev")
        return vendor._replace(routine=routine)

    def launch(self, turn: Turn) -> Launch:
        env = {"OPENCODE_DISABLE_AUTOUPDATE": "1"}
        if turn.confined:
            env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "SANDREEL_CONFINED": "1"}
        if urls := providers.base_urls(self.model, self.base_url, turn.base_urls):
            gateway = {name: {"options": {"baseURL": url}} for name, url in urls.items()}
            name = "SANDREEL_ROUTES" if turn.base_urls else "OPENCODE_CONFIG_CONTENT"
            env[name] = msgspec.json.encode({"provider": gateway}).decode()
        options = (
            "--auto",
            *option("--model", self.model),
            *option("--session", turn.conversation),
            *(("--fork",) if turn.conversation and turn.fork else ()),
            *self.args,
        )
        no_install = _NO_INSTALL if turn.confined else ""
        routes = _ROUTES if turn.base_urls else ""
        set_up = (_DATABASE, _PASS_ON if self._may_be_googles else "", no_install, routes)
        if turn.interactive:
            return Launch(wrap(("opencode", *options), *set_up, first_message("--prompt=")), env)
        # A title saves the request that would make one up, whose cost the stream leaves out.
        run = ("run", "--format", "json", "--title", "Sandreel", *option("--variant", self.effort))
        log = ("--print-logs", "--log-level", "INFO")
        return Launch(wrap(("opencode", *run, *log, *options), *set_up), env)

    def parser(self, turn: Turn) -> "OpenCodeStream":
        return OpenCodeStream(turn)


def opencode(
    model: str | None = None,
    *,
    effort: str | None = None,
    base_url: str | None = None,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> OpenCode:
    """OpenCode, with a model named `provider/model`. `args` are added to its command line."""
    return build(OpenCode, model=model, effort=effort, base_url=base_url, args=args, env=env)


_TOKENS = ("input", "cache.read", "cache.write", "output")
_LOG_FIELD = re.compile(r'(?:^| )([\w.]+)=(?:"((?:[^"\\]|\\.)*)"|(\S*))')
_LONGEST_BACKOFF = 90
_MOST_OVERFLOWS = 3
_KINDS = {"ProviderAuthError": "auth", "ContextOverflowError": "context"}


def _usage(step: Any) -> Usage:
    thinking = Usage(output_tokens=count(step, "tokens", "reasoning"))
    used = tokens(at(step, "tokens"), _TOKENS) + thinking
    return msgspec.structs.replace(used, cost_usd=amount(step, "cost"))


class OpenCodeStream(Stream):
    """OpenCode itself keeps subagents out of its stream, and so their usage too."""

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._began_at: int | None = None
        self._overflows = 0
        self._in_step = self._had_subagents = False

    def parse_stderr(self, line: str) -> Sequence[Item]:
        """Only OpenCode's log tells of retries, running tools and a subagent's progress."""
        if not line.startswith("timestamp="):
            return ()
        fields = {key: quoted or bare for key, quoted, bare in _LOG_FIELD.findall(line)}
        if fields.get("small") == "true":  # A request on the side, as for a title.
            return [Heartbeat()]
        match fields.get("message"):
            case "evaluated":  # The permission for a tool that is about to run.
                return [TaskStarted("tool", fields.get("permission", "tool"))]
            case "stream":  # A request to the model.
                return [TaskEnded("tool")]
            case "stream error":
                error = fields.get("error.error", "").removeprefix("AI_APICallError: ")
                # The log has no status. If a long silence follows, the provider asked for it.
                kind = kind_in(error)
                cause = failure("rate_limit" if kind == "agent" else kind, error)
                said = self.notice(f"A request of OpenCode's failed: {cause.message}")
                return [*said, Retrying(cause, longest=_LONGEST_BACKOFF)]
            case "server unavailable":
                return self.mcp_failed(fields.get("key", ""))
        return [Heartbeat()]

    def usage_key(self) -> str | None:
        """A step that was cut short may have had a subagent at work."""
        wanted = self._conversation and (self._had_subagents or self._in_step)
        return f"{self._conversation}.{self._began_at or 0}" if wanted else None

    def parse_usage(self, lines: Sequence[bytes]) -> Sequence[Item]:
        steps = [_usage(part) for part in map(decode, lines) if isinstance(part, dict)]
        return self.spent(sum(steps, self.usage).marked(self._had_subagents and not steps))

    def read(self, kind: str, event: Any) -> Sequence[Item]:
        self._began_at = self._began_at or count(event, "timestamp")
        if kind in ("step_start", "step_finish"):
            self._in_step = kind == "step_start"
        elif kind == "tool_use" and text(event, "part", "tool") == "task":
            self._had_subagents = True
        return [*self.conversation(text(event, "sessionID")), *self._meaning(kind, event)]

    def edits(self, name: str, arguments: Any) -> tuple[Edit, ...]:
        if patch := text(arguments, "patchText"):
            return edits_in_patch(patch)
        return edits_in(arguments, "filePath", "oldString", "newString", "content")

    def _meaning(self, kind: str, event: Any) -> Sequence[Item]:
        part = at(event, "part")
        match kind:
            case "text" if not at(part, "synthetic"):
                return self.words(text(part, "text"))
            case "reasoning":  # Only with `--thinking` among its `args`.
                return self.thinking(text(part, "text"))
            case "tool_use":
                self._overflows = 0
                # A tool is reported once, when it has finished.
                id, state = text(part, "callID"), at(part, "state")
                failed = text(state, "status") == "error" or bool(count(state, "metadata", "exit"))
                return [
                    *self.called(id, text(part, "tool"), at(state, "input")),
                    *self.returned(id, failed, at(state, "output") or at(state, "error")),
                ]
            case "step_finish":
                goes_on = text(part, "reason") in ("tool-calls", "unknown", "error", "")
                verdict = [] if goes_on else [Finished()]
                return [*self.spent(self.usage + _usage(part)), *verdict]
            case "error":
                name, data = text(event, "error", "name"), at(event, "error", "data")
                reason, status = text(data, "message") or name, count(data, "statusCode")
                cause = _KINDS.get(name) or kind_in(reason, status)
                error = failure(cause, reason, status)
                self._overflows += cause == "context"
                if self._overflows >= _MOST_OVERFLOWS:
                    # Where compacting makes no room, OpenCode compacts and pays for ever.
                    return [Finished(error), Retrying(error, math.inf)]
                return [Finished(error)]
        return ()
