"""The kind of failure in a CLI's own error report."""

import re

from sandreel.events.patterns import lazy_pattern
from sandreel.events.values import Failure

MAX_MESSAGE = 2000
_STATUS = lazy_pattern(r'(?:^|\bstatus:? |\bHTTP |error \(|"code\\?": ?)([45]\d\d)\b')


def _any_of(*wordings: str) -> re.Pattern[str]:
    return lazy_pattern("|".join(wordings), re.IGNORECASE)


# Providers send these with status 400 or 429, which says nothing of the account.
_ACCOUNT = _any_of(
    "api key (not valid|expired)|api_key_invalid|invalid.api.key|incorrect api key",
    "specified (workspace )?api usage limits|spend(ing)? (cap|limit)|billing.hard.limit",
    "out of credits|credit balance is too low|credits are depleted",
    "insufficient.(quota|credits|balance|funds)|organization has been disabled",
    # Gemini opens a plain rate limit as OpenAI does an empty account, so the rest must tell.
    r"exceeded your current quota.{0,150}openai\.com|quota exceeded\. check your plan",
    "to use codex with your chatgpt plan",
)
_CONTEXT = _any_of(
    "(prompt|input) (is )?too long|request_too_large|reduce the length of the messages",
    "(exceeds?|room in) (the |this )?(model.s |available )?(maximum )?context",
    "context.(length|window).exceeded|maximum (context|prompt) length",
    "(input|prompt) token count.{0,40}exceeds",
)
_WITHOUT_STATUS = {
    "auth": _any_of(
        "not logged in|no api key|(sign|log) in again|could not be refreshed",
        "authentication_error|unauthorized",
    ),
    "rate_limit": _any_of(
        "usage limit|rate.?limit|too many requests|quota exceeded|exceeded your current quota",
        "exhausted your .{0,10}(quota|capacity)",
    ),
    "overloaded": _any_of(
        "overloaded|at capacity|high demand|stream disconnected|timed out",
        "connection (error|failed|refused|reset)|fetch failed|error sending request",
        "(cannot|unable to) connect",
    ),
}


def _kind_of(status: int) -> str:
    if status in (401, 402, 403):
        return "auth"
    if status == 413:
        return "context"
    if status == 429:
        return "rate_limit"
    return "overloaded" if status == 408 or 500 <= status < 600 else "agent"


def kind_in(error: str, status: int | None = None) -> str:
    """The status decides, unless it is one that providers use for several kinds of failure."""
    error = error[:MAX_MESSAGE]
    if not status and (found := _STATUS.search(error)):
        status = int(found[1])
    if _ACCOUNT.search(error):
        return "auth"
    if status != 429 and _CONTEXT.search(error):
        return "context"
    if status:
        return _kind_of(status)
    return next((kind for kind, words in _WITHOUT_STATUS.items() if words.search(error)), "agent")


def failure(
    kind: str, message: str, status: int | None = None, resets_at: float | None = None
) -> Failure:
    message = message.strip()[:MAX_MESSAGE] or "The agent reported an error and gave no reason."
    if status and str(status) not in message:
        message = f"{message} (HTTP {status})"
    return Failure(kind, message, resets_at, data={"status": status} if status else {})
