"""Claude Code: `claude --print --output-format stream-json`."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import msgspec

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

Effort: TypeAlias = Literal["low", "medium", "high", "xhigh", "max"]
PermissionMode: TypeAlias = Literal[
    "acceptEdits", "auto", "bypassPermissions", "manual", "dontAsk", "plan"
]

_HOME = "home=${CLAUDE_CONFIG_DIR:-$HOME/.claude}"
_SAVE = script(_HOME, newest('"$home"/projects/*/"$1".jsonl'), 'cp "$file" "$2/session.jsonl"')
_LOAD = script(
    _HOME,
    """project="$home/projects/$(pwd -P | sed 's/[^A-Za-z0-9]/-/g' | cut -c 1-200)"
mkdir -p "$project"
cp "$2/session.jsonl" "$project/$1.jsonl"
""",
)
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
    interactive=True,
)


class ClaudeCode(Cli, frozen=True, kw_only=True, tag="claude-code"):
    effort: Effort | None = None
    permission_mode: PermissionMode = "bypassPermissions"

    @property
    def traits(self) -> Traits:
        in_a_cloud = any(name in self.env for name in _CLOUDS)
        return msgspec.structs.replace(_TRAITS, needs_credentials=not in_a_cloud)

    def launch(self, turn: Turn) -> Launch:
        env = {"DISABLE_AUTOUPDATER": "1", **variable("ANTHROPIC_BASE_URL", self.base_url)}
        options = (
            *option("--model", self.model),
            *option("--effort", self.effort),
            *option("--permission-mode", self.permission_mode),
            *option("--resume", turn.conversation),
            *(("--fork-session",) if turn.conversation and turn.fork else ()),
            *self.args,
        )
        if turn.interactive:
            return Launch(wrap(("claude", *options), _FIRST_RUN, first_message("-- ")), env)
        budget = () if turn.budget_usd is None else ("--max-budget-usd", f"{turn.budget_usd:.6f}")
        stream = ("--print", "--verbose", "--output-format", "stream-json")
        return Launch(("claude", *stream, *budget, *options), env)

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
