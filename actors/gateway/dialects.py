"""The four APIs that CLIs speak: their paths, and the tools that a provider runs on the web."""

import re
from typing import Any

from sandreel.actors.gateway import file_links
from sandreel.events.gateway import Dialect

_PATHS: dict[Dialect, str] = {
    "anthropic": r"(/v1)?/messages(/count_tokens)?",
    "responses": r"(/openai)?(/v1)?/responses(/compact|/input_tokens)?",
    "chat": r"(/openai(/deployments/\w[\w.-]*)?)?(/v1)?/chat/completions",
    "gemini": r"(/v1(alpha|beta)?)?/models(/\w[\w.@-]*)+:"
    r"(streamGenerateContent|generateContent|countTokens)",
}
# Those that run code are among them, since a provider's container may have a network.
_HOSTED = re.compile(
    r"web_?(search|fetch)|x_search|browser_search|mcp|code_?(interpreter|execution)|openrouter:"
    r"|google_?(search|maps)|url_?context|enterprise_?web",
    re.IGNORECASE,
)
_HOSTED_SETTINGS = ("mcp_servers", "web_search_options", "search_parameters", "plugins")


def dialect_of(method: str, path: str) -> Dialect | None:
    """None for what is no request for an answer, such as an upload or a batch."""
    found = (name for name, pattern in _PATHS.items() if re.fullmatch(pattern, path, re.ASCII))
    return next(found, None) if method == "POST" else None


def is_free(path: str) -> bool:
    """Whether the request only has its tokens counted."""
    return path.endswith(("/count_tokens", "/input_tokens", ":countTokens"))


def longest_answer(body: dict[str, Any]) -> int | None:
    gemini = body.get("generationConfig")
    limits = [body.get(key) for key in ("max_tokens", "max_output_tokens", "max_completion_tokens")]
    limits.append(gemini.get("maxOutputTokens") if isinstance(gemini, dict) else None)
    return max((one for one in limits if type(one) is int and 0 < one < 1 << 30), default=None)


def as_sent(body: dict[str, Any], dialect: Dialect | None, withhold: bool) -> dict[str, Any]:
    """The same object if it may go as it is. A chat stream gives its usage only when asked to."""
    body = file_links.without_links(without_hosted_tools(body), dialect) if withhold else body
    options = body.get("stream_options")
    options = options if isinstance(options, dict) else {}
    if dialect == "chat" and body.get("stream") and not options.get("include_usage"):
        return body | {"stream_options": options | {"include_usage": True}}
    return body


def _loggable(text: str) -> str:
    """JSON can spell half a character, which UTF-8 cannot."""
    return text[:200].encode(errors="replace").decode()


def model_of(path: str, body: dict[str, Any]) -> str | None:
    in_path = re.search(r"/models/(.+):\w+$", path)
    model = in_path[1] if in_path else body.get("model")
    return _loggable(model) if isinstance(model, str) else None


def _hosted(tool: Any) -> str | None:
    if not isinstance(tool, dict):
        return None
    # Gemini's tools have no type, but a key that names their kind.
    kinds = (str(tool.get("type", "")), *tool)
    if tool.get("type") == "shell" and "container" in str(tool.get("environment")):
        return "shell"
    return next((_loggable(kind) for kind in kinds if _HOSTED.match(kind)), None)


def _tools(body: dict[str, Any]) -> list[Any]:
    tools = body.get("tools") or []
    return tools if isinstance(tools, list) else [tools]


def hosted_tools(body: dict[str, Any]) -> tuple[str, ...]:
    settings = (key for key in _HOSTED_SETTINGS if body.get(key) not in (None, []))
    links = [file_links.NAME] if file_links.has_links(body) else []
    return tuple(dict.fromkeys((*filter(None, map(_hosted, _tools(body))), *settings, *links)))[:20]


def own_tools(body: dict[str, Any]) -> list[Any]:
    return [tool for tool in _tools(body) if not _hosted(tool)]


def without_hosted_tools(body: dict[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in body.items() if key not in _HOSTED_SETTINGS}
    return rest | {"tools": own_tools(body)} if "tools" in body else rest
