"""Leaving a task open, and the words for why."""

from typing import Any

from sandreel.actors.errors import SandreelError
from sandreel.api.result import CheckError, Result, RunError
from sandreel.events.spec import DEFAULT_SIGNAL, chain_of
from sandreel.replay.wording import cause_of


class LeftOpen(SandreelError):
    """Raise it inside `Backlog.attempt` to give up on the task, with the reason."""


def require_signal(result: Result[Any]) -> None:
    """Give up on the task unless the agent said that it was done."""
    if result.status != "completed":
        raise LeftOpen(f"The agent never said that it was done. {_more_on(result)}")


def explain(error: RunError) -> str:
    assert error.result.error
    cause = brief(cause_of(error.result.error))
    stop = "" if cause.endswith((".", "!", "?")) else "."
    # An agent whose work fails the check has only said that it was done.
    more = _more_on(error.result, quote=not isinstance(error, CheckError))
    return f"{cause}{stop} {more}".strip()


def brief(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= 400 else f"{line[:200]} … {line[-200:]}"


def _more_on(result: Result[Any], quote: bool = True) -> str:
    if not result.iterations:
        return ""
    said = " ".join(result.text.replace(DEFAULT_SIGNAL, "").split())
    ending = said if len(said) <= 400 else f"…{said[-400:]}"
    words = f'It said: "{ending}" ' if quote and said else ""
    return f"{words}See `sandreel why {chain_of(result.run_id)}`."
