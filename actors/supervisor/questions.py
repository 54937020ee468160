"""Whether an agent that gave no signal has stopped to ask, judged by its last words."""

import re
from collections.abc import Iterable

from sandreel.events.patterns import lazy_pattern
from sandreel.events.values import Failure

LINE = 240
LOOKED_AT = 1500
"""A question may be followed by the choices, or by what was done so far."""
_CODE = lazy_pattern(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`|^[ \t]*>[^\n]*", re.M | re.S)
_SENTENCE_END = lazy_pattern(r"(?<=[.!?])[*_)]*+\s+|(?<=[\u3002\uff1f])|\n")
_ASKS = lazy_pattern(r"[?\uff1f\u061f][*_)\s]*\Z")
_REQUEST = lazy_pattern(
    r"\bplease (?:tell me|confirm|clarify|advise|specify|choose|decide)\b"
    r"|\b(?:let me know|tell me) (?:which|whether|what|where|how)\b"
    r"|\bI need (?:you to|your (?:decision|answer|input|approval|confirmation))\b",
    re.I,
)
_NEEDS_AN_ANSWER = lazy_pattern(
    r"\A\W*(?:which|what|where|who|when|how|(?:can|could) you)\b|\w,? or \w", re.I
)
_OFFER = lazy_pattern(
    r"\b(?:else|also|next|too|as well|further|more|like me to|want me to)\b", re.I
)


def asks(words: str, *, signal_asked: bool) -> bool:
    """With no signal to give, an agent that is done often closes with an offer to do more."""
    prose = _CODE.sub(" ", words)[-LOOKED_AT:].strip()
    lines = [line for line in prose.splitlines() if line.strip() and not line.startswith("#")]
    for number, line in enumerate(lines, 1):
        sentences = [one for one in _SENTENCE_END.split(line) if one.strip()]
        for sentence in sentences:
            # One that its own line goes on to answer is rhetorical, unless the words end there.
            is_open = sentence is sentences[-1] or (number == len(lines) and _is_direct(sentence))
            question = is_open and _ASKS.search(sentence)
            request = _REQUEST.search(sentence)
            if signal_asked and (question or request):
                return True
            needs_answer = request or (question and _NEEDS_AN_ANSWER.search(sentence))
            if needs_answer and not _OFFER.search(sentence):
                return True
    return False


def _is_direct(sentence: str) -> bool:
    return bool(re.search(r"\b(?:you|your|should|shall|which|or)\b", sentence, re.I))


def question(words: str) -> Failure:
    message = f"The agent stopped to ask: {question_in(words)}"
    return Failure("question", message, data={"words": words.strip()})


def with_words(gave_up: Failure, words: str, signals: Iterable[str]) -> Failure:
    """The failure of an agent that gave a failure signal, with the reason that it gave."""
    for signal in signals:
        words = words.replace(signal, "")
    words = words.strip()
    message = f"{gave_up.message} It said: {question_in(words)}" if words else gave_up.message
    return Failure(gave_up.kind, message, data={**gave_up.data, "words": words})


def question_in(words: str) -> str:
    """An agent says what it has done first, so a line that is too long loses its start."""
    lines = words.splitlines()
    asking = [number for number, line in enumerate(lines) if "?" in line]
    line = " ".join((lines[asking[-1]] if asking else words).split())
    return line if len(line) <= LINE else f"…{line[-LINE:]}"
