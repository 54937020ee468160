"""Claude Code: `claude --print --output-format stream-json`."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import msgspec

from sandreel.actors.agent.adapters import usage_files
from sandreel.actors.agent.adapters.claude_stream import ClaudeStream
from sandreel.actors.agent.adapters.scripts import (
    HERE,
    first_message,
    newest,
    option,
    script,
    variable,
    wrap,
)
from sandreel.actors.agent.adapters.settings import Cli, build
from sandreel.actors.agent.protocol import Launch, Traits, Turn
from sandreel.actors.gateway import vendors
from sandreel.actors.gateway.vendors import Api, Vendor

Effort: TypeAlias = Literal["low", "medium", "high", "xhigh", "max"]
PermissionMode: TypeAlias = Literal[
    "acceptEdits", "auto", "bypassPermissions", "manual", "dontAsk", "plan"
]

_SAVE = script(
    'projects="${CLAUDE_CONFIG_DIR:-$HOME/.claude}/projects"',
    newest('"$SANDREEL_SCRATCH/$1.jsonl" "$projects"/*/"$1.jsonl"'),
    'cp "$file" "$2/session.jsonl"',
)
# A loaded session is resumed by its path, since Claude Code files its own by the workspace's path.
_LOAD = 'cp "$2/session.jsonl" "$SANDREEL_SCRATCH/$1.jsonl"'
_GO_ON = """session="$SANDREEL_SCRATCH/$SANDREEL_CONVERSATION.jsonl"
[ -e "$session" ] || session=$SANDREEL_CONVERSATION
set -- "$@" --resume "$session"
"""
# In a HOME where Claude Code was never set up, a config folder of our own answers its questions.
_FIRST_RUN = rf"""
if [ -z "$CLAUDE_CONFIG_DIR" ] && ! grep -qs hasCompletedOnboarding "$HOME/.claude.json"; then
  export CLAUDE_CONFIG_DIR="$(mktemp -d "$SANDREEL_SCRATCH/claude.XXXXXX")"
  mkdir -p "$HOME/.claude/projects"
  ln -s "$HOME"/.claude/* "$CLAUDE_CONFIG_DIR"
  {HERE}
  printf '{{"hasCompletedOnboarding": true, "bypassPermissionsModeAccepted": true,
    "projects": {{%s: {{"hasTrustDialogAccepted": true}}}},
    "customApiKeyResponses": {{"approved": ["%s"]}}}}' \
    "$here" "$(printf %s "$ANTHROPIC_API_KEY" | tail -c 20)" >"$CLAUDE_CONFIG_DIR/.claude.json"
fi"""
_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_TRAITS = Traits(
    name="claude-code",
    program="claude",
    credentials=("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN"),
    measures=("tokens", "cost"),
    deltas=tuple(("event", "delta", key) for key in ("text", "thinking", "partial_json")),
    save_conversation=_SAVE,
    load_conversation=_LOAD,
    reports_result=True,
    read_usage=usage_files.CLAUDE_CODE,
    interactive=True,
)


class ClaudeCode(Cli, frozen=True, kw_only=True, tag="claude-code"):
    package = "@anthropic-ai/claude-code"
    version = "2.1.358"
    model_provider = "anthropic"
    model_marker = b'"model"'

    effort: Effort | None = None
    permission_mode: PermissionMode = "bypassPermissions"

    @property
    def traits(self) -> Traits:
        in_a_cloud = any(name in self.env for name in _CLOUDS)
        return msgspec.structs.replace(_TRAITS, needs_credentials=not in_a_cloud)

    @property
    def refusal_as_root(self) -> str | None:
        if self.permission_mode != "bypassPermissions":
            return None
        return "Claude Code will not work unattended as root; use a sandbox."

    def vendor(self, env: Mapping[str, str]) -> Vendor:
        routine = ("api.anthropic.com", "http-intake.logs.us5.datadoghq.com", "downloads.claude.ai")
        clouds = {
            "BEDROCK": vendors.bedrock_hosts,
            "VERTEX": vendors.vertex_hosts,
            "FOUNDRY": vendors.foundry_hosts,
        }
        for name, needed in clouds.items():
            if vendors.is_on(env, f"CLAUDE_CODE_USE_{name}"):
                own = vendors.hosts_of([env.get(f"ANTHROPIC_{name}_BASE_URL")])
                return Vendor((), "cloud", (*own, *needed(env)), routine)
        keys = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
        api = Api("anthropic", "https://api.anthropic.com", keys, "ANTHROPIC_BASE_URL")
        # Given both, it uses the key.
        subscribes = env.get("CLAUDE_CODE_OAUTH_TOKEN") and not any(map(env.get, keys))
        return Vendor((api,), "login" if subscribes else None, vendors.ANTHROPIC_HOSTS, routine)

    def launch(self, turn: Turn) -> Launch:
        base_url = turn.base_urls.get("anthropic", self.base_url)
        env = {"DISABLE_AUTOUPDATER": "1", **variable("ANTHROPIC_BASE_URL", base_url)}
        env |= variable("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1" if turn.confined else None)
        env |= variable("SANDREEL_CONVERSATION", turn.conversation)
        go_on = _GO_ON if turn.conversation else ""
        options = (
            *option("--model", self.model),
            *option("--effort", self.effort),
            *option("--permission-mode", self.permission_mode),
            *(("--fork-session",) if turn.conversation and turn.fork else ()),
            # WebFetch would first ask Anthropic's host about each page, which it may not reach.
            *option("--settings", '{"skipWebFetchPreflight":true}' if turn.confined else None),
            *self.args,
        )
        if turn.interactive:
            return Launch(wrap(("claude", *options), _FIRST_RUN, go_on, first_message("-- ")), env)
        # The flag refuses zero.
        left = None if turn.budget_usd is None else f"{max(turn.budget_usd, 1e-6):.6f}"
        # Behind the Gateway it would only drop the answer that was paid for last.
        budget = option("--max-budget-usd", None if "anthropic" in turn.base_urls else left)
        if turn.budgeted:  # Only these count output as it comes, and they make a log far longer.
            budget += ("--include-partial-messages",)
        stream = ("--print", "--verbose", "--output-format", "stream-json")
        argv = ("claude", *stream, *budget, *options)
        return Launch(wrap(argv, go_on) if go_on else argv, env)

    def parser(self, turn: Turn) -> ClaudeStream:
        return ClaudeStream(turn)


def claude_code(
    model: str | None = None,
    *,
    effort: Effort | None = None,
    permission_mode: PermissionMode = "bypassPermissions",
    base_url: str | None = None,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> ClaudeCode:
    """Anthropic's Claude Code. `args` are added to its command line."""
    return build(
        ClaudeCode,
        model=model,
        effort=effort,
        permission_mode=permission_mode,
        base_url=base_url,
        args=args,
        env=env,
    )
