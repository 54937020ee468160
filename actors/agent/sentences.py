"""Whether a signal is a sentence of its own, judged by the text on either side of it.

A full stop or an exclamation mark always ends the sentence before. A colon, a dash, an emoji or a
line break does too, unless the words before it negate the signal, defer it or announce an example.
Those words are known in English only.
"""

import re

from sandreel.events.patterns import lazy_pattern

MARGIN = 320
"""How many characters on either side of a signal are looked at."""

QUOTED = "it is quoted"
IN_A_SENTENCE = "it is part of a sentence"
NEGATED = "the words next to it negate or defer it"
AN_EXAMPLE = "it is shown as an example"
A_QUESTION = "it is a question"

COLOUR = r"\x1b\[[0-9;]{0,16}+[mK]"

_EMOJI = "\u2190-\u21ff\u2300-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff\ufffd"
"""With the mark that stands for one that could not be decoded."""
_DASHES = "\u2013\u2014\u2015"
_FORMATTING = lazy_pattern(
    rf"{COLOUR}|</?(?:b|i|u|p|em|strong|code|pre|kbd|br|div|span) ?/?>|&nbsp;|[\u200b-\u200d\ufe0f]"
)
# Structured output, such as `<plan>...</plan>`, is no part of the signal's sentence.
_ELEMENT_BEFORE = lazy_pattern(r"(</[\w-]++)>([ \t*_]*+)\Z")
_ELEMENT_AFTER = lazy_pattern(r"\A[ \t*_]*+<(?=[\w-]++>)")
_LIST_ITEM = lazy_pattern(r"[\s>]*+(?:[-+*•]|\d{1,9}[.)])\s++(?:\[[xX]\])?")
_FENCE_LINE = lazy_pattern(r"[\s>]*+(?:```|~~~)[^`]*+")
_TAG = lazy_pattern(r"</?[\w-]++(?:>|$)")
_WORD = lazy_pattern(r"[^\W_]")
_STOP = lazy_pattern(r"(?<!\.)\.(?!\.)|[!?\u3002\uff01\uff1f]")
_SENTENCE_END = lazy_pattern(
    r"(?<!\be\.g)(?<!\bi\.e)(?<!\.)[.!?][*_`\"')]*+\s|[\u3002\uff01]", re.I
)
_PAUSE = lazy_pattern(rf"[:;|\uff1a\u2026{_DASHES}{_EMOJI}]|\.\.|--|[-=]>|(?:^|\s)-|-\s")
_OPENING_QUOTE = lazy_pattern(r"[\"'\u201c\u201e\u2018\u00ab\u2039\u300c][*_`\\]*+$")
_OPEN_QUOTATION = lazy_pattern(r"(?:^|[\s(\[=])(?:[\"\u201c]\w[^\"\u201d]*+|`\w[^`]*+)$")
_CROSSED_OUT = lazy_pattern(r"(?<!~)~~[*_`]*+$|\[ \]|[\u2610\u2b1c\u23f3\U0001f6a7]")
_CROSS = lazy_pattern(r"[\u274c\u2717\u2718\u26d4\U0001f6ab]")
_CLAUSE_END = lazy_pattern(rf"[,;:{_DASHES}]|\s-\s|\b(?:so|and|but|therefore|hence|thus)\b")

# These are matched against words in lower case, with one space between them.
_GIVE = (
    r"(?:print|output|emit|say|said|signal|writ|wrote|send|giv|declar|claim|mark|respond|repl|answer"
    r"|return|report|echo|includ|us|add|end|finish|issu|produc)(?:e|es|s|y|n|[tl]?ed|[tl]?ing)?"
)
_THE_SIGNAL = (
    r"(?:signal|marker|promise|sentinel|(?:completion|final|this|that) (?:tag|token|line))"
)
_FILLER = r"(?:with|it|this|that|the|a|following|below|exactly|just|only|yet|now|here|out|as|tag)"
_GIVES_IT = lazy_pattern(rf"\b(?:{_THE_SIGNAL}\b|{_GIVE}(?>(?: {_FILLER})*)$)")
_ENDS_IN_GIVING = lazy_pattern(rf"\b(?:{_THE_SIGNAL}|{_GIVE})(?>(?: {_FILLER})*)$")
_NEGATION = lazy_pattern(
    r"\b(?:not|never|cannot|unable|without|instead|rather than|too (?:early|soon)|premature\w*+"
    r"|refus\w++|refrain\w*+|withh[eo]ld\w*+|hold(?:ing)? (?:off|back)|omit\w*+|skip\w*+|avoid\w*+"
    r"|wrong|false|dishonest|no (?:completion|signal|reason))\b|n't\b"
)
_CONDITION = (
    r"(?:(?:only |but |and )?(?:once|when|whenever|if|after|until|unless|before|as soon as))"
)
_LATER = lazy_pattern(rf"\b(?:{_CONDITION}|later|next|then|eventually|afterwards?|at the end)\b")
_FUTURE = lazy_pattern(
    r"\b(?:will|shall|should|must|going to|need to|have to|to be|plan to)\b|'ll\b"
)
_AT_ONCE = lazy_pattern(r"\b(?:now|so|therefore|hence|thus|since|because|as (?:\w++ed|all))\b")
_HYPOTHETICAL = lazy_pattern(
    r"\b(?:would|could|might|(?:supposed|told|asked|meant|instructed|expected) (?:me )?to"
    r"|(?:says?|said|asks?|tells?|wants?) (?:me )?to)\b|'d\b"
)
_STARTS_WITH_CONDITION = lazy_pattern(rf"{_CONDITION}\b")
_CANNOT_DO_IT = lazy_pattern(r"\b(?:finish|add|us|end|produc)\w*+(?: \w++)?$")
_GOOD_NEWS = lazy_pattern(r"\b(?:pass(?:es|ed|ing)?|done|completed?|finished|implemented|green)\b")
_REPORTS_A_RESULT = lazy_pattern(
    rf"(?:after|once|when \w++ (?:ran|\w+ed))\b.*,.*{_GOOD_NEWS.pattern}"
)
_POSTPONES = lazy_pattern(
    r"^(?:todo|to do|later|next(?: \w++)?|then|afterwards?|eventually|pending|remaining(?: \w++)?"
    r"|(?:my |the )?(?:plan|goal|steps)|never|no|not)$|\b(?:not yet|still to (?:do|come)|for later"
    r"|(?:my|the) plan(?: is)?|(?:remaining|next) \w++ (?:is|are))$"
    r"|\b(?:am|is|are|it's|i'm) not$"
)
_POINTER = r"(?:this|it|that|the (?:following|tag|line|signal|marker))"
_ASIDE = r"(?:from me|to you|here|below|just|yet|now|today|this time|as)"
# Whatever the verb, a refusal with no object of its own has the signal for its object.
_REFUSES = lazy_pattern(
    r"(?:^(?:please )?(?:don't|do not|never)|\b(?:i|we|you)(?:'m not|'re not| (?:am|are) not"
    r"| (?:can|won|shouldn|mustn|haven)'t| cannot| (?:can|will|shall|should|must|may|have) not)"
    r"|\bno way i can|\bto be able to)(?>(?: (?:\w+ly|yet|be|going to|able to|expect to))*)"
    rf" \w++(?: for)?(?: {_POINTER})?(?>(?: {_ASIDE})*)$"
)
_KEEPS_BACK = lazy_pattern(
    r"^(?:withheld|deferred|postponed|reserved|skipping|omitted|omitting)(?:$| (?:until|for)\b)"
    rf"|\b(?:hold|leav|keep)\w*+ (?:{_POINTER} (?:back|out)|(?:back|out|off on) {_POINTER})"
    rf"(?: for now)?$|\b(?:sav|keep|reserv)\w*+ {_POINTER} (?:for|until)\b"
    r"|^not (?:now|today|quite|this \w++)$|\bin (?:a later|a future|the next) iteration$"
    rf"|\b{_GIVE} {_POINTER} {_CONDITION}\b|^(?:this|that|it) would be\b"
    r"|^nothing\b.* (?:justifies|warrants)$"
)
_UNFINISHED = lazy_pattern(
    r"(?:\bnot|n't) (?:\w++ ){0,2}(?:done|finish\w*+|complete\w*+|ready|yet|there|implemented"
    r"|met|satisfied|pass\w*+|work\w*+)\b|\b(?:cannot|unable to) (?:finish|complete)\b"
    r"|\b(?:incomplete|unfinished|(?:\d++|one|two|three|more)(?: \w++)? to (?:go|do)"
    r"|in progress|still (?:fail\w*+|open|red|need\w*+|broken)|remains?|remaining|left to do)\b"
    r"|\b(?:is|are) (?:failing|broken|red)\b"
)
_NONE_LEFT = lazy_pattern(
    r"\b(?:no|none|nothing|zero|0|all|the (?:last )?remaining|fixed|resolved|previously)\b"
    r"|\bremains? \w"
)
_EXAMPLE = lazy_pattern(
    r"\b(?:for (?:example|instance)|e g|i e|such as|like (?:this|so)|in this (?:form|format)"
    r"|(?:looks?|something) like"
    r"|(?:for|an|this|some) example|says|reads|states|(?:look|wait|check|watch)\w*+ for|expects?"
    r"|(?:signal|marker|format|syntax) (?:is|was))$"
    r"|^(?:examples?|sample|usage|format|syntax|template|expected)(?: \w++)?$"
)
_DANGLING = lazy_pattern(r"\w \w++ (?:the|of|with|am not|such as)$|for example$")
_PUTS_IT_OFF = lazy_pattern(rf"\b(?:{_THE_SIGNAL}|{_GIVE} (?:this|it|that))\b")
_GOES_ON = lazy_pattern(
    r"(?:yet|because|until|unless|when|once|if|is|means|would|will|only|later)\b"
)
_TAKEN_BACK = lazy_pattern(
    r"(?:no|not|not (?:yet|really|quite)\b.*|never|later|pending|false|n a|not applicable)$"
    r"|(?:withheld|just kidding|not applicable)\b"
    rf"|(?:but )?(?:not|only) {_CONDITION}\b|(?:once|when|if|until|unless)\b"
    rf"|(?:this|that|it|which) (?:is what|means|would|comes|will (?:be|come|follow))\b"
    rf"|(?:will be|to be|not) {_GIVE}\b"
)


def objection(before: str, after: str, *, fenced: bool, claims_success: bool) -> str | None:
    """Why a signal between these texts does not count, or None if it does.

    `fenced` says that it is in a code fence. "The tests do not pass" contradicts a signal that
    `claims_success`, but is the very reason for a failure signal.
    """
    *above, left = _ELEMENT_BEFORE.sub(r"\1. \2", _FORMATTING.sub("", before)).split("\n")
    right, *below = _ELEMENT_AFTER.sub(". ", _FORMATTING.sub("", after)).split("\n")
    if _OPENING_QUOTE.search(left[-8:]) or _OPEN_QUOTATION.search(left):
        return QUOTED
    item = _LIST_ITEM.match(left)
    left = left[item.end() :] if item else left
    words, gap = _split_at_last_word(left)
    found = (
        _against_gap(gap, claims_success)
        or (_against_line(above, words, gap, claims_success) if words else None)
        or _against_rest(right, claims_success)
    )
    if found:
        return found
    if fenced and (words or _WORD.search(right) or not _alone_in_fence(above, below)):
        return AN_EXAMPLE
    if words:
        return None
    if below and not right.strip() and _GOES_ON.match(below[0]):
        return IN_A_SENTENCE
    return _against_lines_above(above, bool(item), claims_success)


def _split_at_last_word(text: str) -> tuple[str, str]:
    last = _WORD.search(text[::-1])
    end = len(text) - last.start() if last else 0
    return text[:end], text[end:]


def _against_gap(gap: str, claims_success: bool) -> str | None:
    return NEGATED if _CROSSED_OUT.search(gap) or (claims_success and _CROSS.search(gap)) else None


def _against_line(above: list[str], words: str, gap: str, claims_success: bool) -> str | None:
    """`words` come before the signal on its line, and `gap` lies between."""
    if words[-3:].lower() in ("e.g", "i.e"):
        return AN_EXAMPLE
    if _STOP.search(gap):
        return None
    if not _PAUSE.search(gap):
        return QUOTED if gap.rstrip("*_").endswith("`") else IN_A_SENTENCE
    return _against_lead_in([*above, words], claims_success)


def _against_lines_above(above: list[str], in_list: bool, claims_success: bool) -> str | None:
    """The signal begins its line. What leads up to it is the last line of prose."""
    for number, line in reversed(list(enumerate(above))):
        if not _WORD.search(line) or _FENCE_LINE.fullmatch(line):
            continue
        if in_list and _LIST_ITEM.match(line):
            continue
        words, gap = _split_at_last_word(line)
        if _STOP.search(gap) and words[-3:].lower() != "e.g":
            return None
        plain = _plain(_SENTENCE_END.split(words)[-1])
        introduces = ":" in gap or line.startswith("#")
        # A line with no full stop is often a whole statement, so it must be seen to go on.
        if not introduces and (_LIST_ITEM.match(line) or "|" in gap):
            return None
        if introduces or _ENDS_IN_GIVING.search(plain):
            return _against_lead_in([*above[:number], words], claims_success)
        return IN_A_SENTENCE if _DANGLING.search(plain) else None
    return None


def _against_lead_in(lines: list[str], claims_success: bool) -> str | None:
    """The last sentence of `lines` leads up to the signal."""
    *earlier, sentence = (
        one for line in lines if line.strip() for one in _SENTENCE_END.split(line)
    )
    whole = _plain(sentence)
    clauses = [plain for part in _CLAUSE_END.split(sentence.lower()) if (plain := _plain(part))]
    last = clauses[-1] if clauses else ""
    if _EXAMPLE.search(last):
        return AN_EXAMPLE
    if _POSTPONES.search(last) or _KEEPS_BACK.search(last):
        return NEGATED
    if claims_success and (_REFUSES.search(last) or _follows_from_unfinished(whole)):
        return NEGATED
    if _GIVES_IT.search(last):
        # "All is done. I will print:" means now, and "I will print:" by itself may not.
        news = _plain(earlier[-1]) if earlier else ""
        at_once = _AT_ONCE.search(whole) or (_GOOD_NEWS.search(news) and not _says_unfinished(news))
        deferred = _LATER.search(last) or (
            _FUTURE.search(last) and (_LATER.search(whole) or not at_once)
        )
        gives_up = not claims_success and _CANNOT_DO_IT.search(last)
        if (_NEGATION.search(last) and not gives_up) or deferred:
            return NEGATED
        if _HYPOTHETICAL.search(last) and not gives_up:
            return AN_EXAMPLE
    if _STARTS_WITH_CONDITION.match(whole) and not _REPORTS_A_RESULT.match(
        sentence.lower().strip()
    ):
        return NEGATED
    return NEGATED if claims_success and _says_unfinished(last) else None


def _against_rest(right: str, claims_success: bool) -> str | None:
    """`right` is the rest of the signal's line."""
    word = _WORD.search(right)
    gap, rest = (right[: word.start()], right[word.start() :]) if word else (right, "")
    if "?" in gap:
        return A_QUESTION
    if claims_success and _CROSS.search(gap):
        return NEGATED
    if not rest or (_STOP.search(gap) and not gap.endswith(".")):
        return None
    starts_a_sentence = rest[0].isupper() and not rest[:2].strip().isupper() and "," not in gap
    if not (_PAUSE.search(gap) or " (" in gap or starts_a_sentence or rest.startswith("I ")):
        return QUOTED if gap.startswith("`") else IN_A_SENTENCE
    sentence = _SENTENCE_END.split(rest)[0]
    plain = _plain(sentence)
    withheld = _PUTS_IT_OFF.search(plain) and (_NEGATION.search(plain) or _FUTURE.search(plain))
    if _TAKEN_BACK.match(plain) or (claims_success and withheld):
        return NEGATED
    first = _plain(_CLAUSE_END.split(sentence)[0])
    return NEGATED if claims_success and _says_unfinished(first) else None


def _says_unfinished(clause: str) -> bool:
    return bool(_UNFINISHED.search(clause)) and not _NONE_LEFT.search(clause)


def _follows_from_unfinished(sentence: str) -> bool:
    """As in "Two stories remain, so ...", unless what follows is good news."""
    reason, so, rest = sentence.partition(" so ")
    return bool(so) and _says_unfinished(reason) and not _GOOD_NEWS.search(rest)


def _alone_in_fence(above: list[str], below: list[str]) -> bool:
    previous = next((line for line in reversed(above) if line.strip()), "")
    following = next((line for line in below if line.strip()), "")
    closes = not _WORD.search(following)
    return bool(_FENCE_LINE.fullmatch(previous)) and closes


def _plain(text: str) -> str:
    """Its words. A tag's name is none: `</promise>` does not speak of a promise."""
    text = _TAG.sub(" ", text).lower().replace("\u2019", "'")
    return " ".join(re.findall(r"[^\W_]++(?:'[a-z]++)?", text))
