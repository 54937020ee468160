"""What only an agent's raw output has: all of a tool call's arguments, and its result."""

import shlex
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from sandreel.actors.agent.adapters.stream import at, decode, each, text, tool_call

Calls: TypeAlias = Iterator[tuple[str, str, Any, bool]]
"""Each has its id, the tool's name, its input, and whether a subagent made it."""
CUT_AT = 200

# Where Gemini, Codex, Copilot, OpenCode and Pi put a tool's output or its error.
_RESULTS = (
    ("output",),
    ("error", "message"),
    ("item", "aggregated_output"),
    ("item", "result", "content"),
    ("item", "error", "message"),
    ("data", "result", "content"),
    ("data", "error", "message"),
    ("part", "state", "output"),
    ("part", "state", "error"),
    ("result", "content"),
)


def _claude_code(event: Any) -> Calls:
    for block in each(event, "message", "content"):
        if text(block, "type") == "tool_use":
            inner = bool(at(event, "parent_tool_use_id"))
            yield text(block, "id"), text(block, "name"), at(block, "input"), inner


def _codex(event: Any) -> Calls:
    item = at(event, "item")
    kind = text(item, "type")
    if kind in ("command_execution", "file_change", "web_search") or kind.endswith("_tool_call"):
        keys = (key for key in ("command", "changes", "query", "prompt") if key in item)
        given = at(item, "arguments") or {key: item[key] for key in keys}
        yield text(item, "id"), text(item, "tool") or kind, given, False


def _copilot(event: Any) -> Calls:
    if text(event, "type") == "tool.execution_start":
        data = at(event, "data")
        inner = bool(at(event, "agentId") or at(data, "parentToolCallId"))
        yield text(data, "toolCallId"), text(data, "toolName"), at(data, "arguments"), inner


def _gemini(event: Any) -> Calls:
    if text(event, "type") == "tool_use":
        yield text(event, "tool_id"), text(event, "tool_name"), at(event, "parameters"), False


def _opencode(event: Any) -> Calls:
    if text(event, "type") == "tool_use":
        part = at(event, "part")
        yield text(part, "callID"), text(part, "tool"), at(part, "state", "input"), False


def _pi(event: Any) -> Calls:
    if text(event, "type") == "tool_execution_start":
        yield text(event, "toolCallId"), text(event, "toolName"), at(event, "args"), False


FORMATS: dict[str | None, Callable[[Any], Calls]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "copilot": _copilot,
    "gemini": _gemini,
    "opencode": _opencode,
    "pi": _pi,
}


def shell_text(name: str, given: Any) -> str:
    """By the argument and not the tool's name, so that a new or an MCP tool is covered too."""
    found = at(given, "command") or at(given, "cmd")
    if name in ("write_bash", "write_powershell"):  # Copilot types into a shell that is open.
        found = at(given, "input")
    if isinstance(found, list):
        return shlex.join(map(str, found))
    return found if isinstance(found, str) else ""


def main_text(given: Any) -> str:
    if changes := each(given, "changes"):
        return " ".join(text(change, "path") for change in changes)
    start = tool_call("", "", given).summary
    values = given.values() if start else ()
    return next((one for one in values if isinstance(one, str) and one[:CUT_AT] == start), "")


def whole_call(form: str | None, line: bytes, call: str) -> tuple[str, Any] | None:
    """The main argument and all the arguments of the call with that id, from a line of a stream."""
    for id, name, given, _ in FORMATS[form](decode(line)) if form in FORMATS else ():
        if id == call:
            return shell_text(name, given) or main_text(given), given
    return None


def tool_output(line: bytes, call: str) -> str:
    event = decode(line)
    blocks = [one for one in each(event, "message", "content") if text(one, "tool_use_id") == call]
    places = [at(block, "content") for block in blocks] + [at(event, *keys) for keys in _RESULTS]
    content: Any = next(filter(None, places), "")
    if isinstance(content, list):
        return "\n".join(text(part, "text") or f"[{text(part, 'type')}]" for part in content)
    return content if isinstance(content, str) else ""
