import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandreel.actors.agent import signals
from sandreel.actors.agent.signals import Ignored, Seen, SignalWatcher, Withdrawn
from sandreel.actors.errors import UsageError
from tests.support.pieces import cut, joined, seeded, sizes

TAG = "<promise>COMPLETE</promise>"


def watcher(*names, anywhere=False):
    return SignalWatcher(names or ["DONE", "FAILED"], anywhere=anywhere)


def standing(text, *names, anywhere=False):
    """The signal that stands after `text`, which must be the same one character at a time."""
    whole, single = watcher(*names, anywhere=anywhere), watcher(*names, anywhere=anywhere)
    whole.words(text)
    for char in text:
        single.words(char)
    assert whole.current == single.current
    return whole.current


COUNTS = [
    *("@", "  @  ", "@\r\n", "a\n@\nb", "All done. @", "done @", "@.", "@ and a summary"),
    *("**@**", "_@_", "`@`", "- @", "* `@`", "1. **@**", "## @", "> @", "- [x] @", "| @ |"),
    *("```\n@\n```", "```@```", "All done: **@**", "**@**: all pass", "\x1b[32m@\x1b[0m"),
    *("x" * 2000 + " @", "@ " + "x" * 2000, "I said `@` before. @", "@\nI won't print @ again."),
]
MENTIONS = [
    *("I won't print @.", "next is `@`", 'I will say "@"', "I will say '@'", '"@"', "say “@”"),
    *("I cannot print @ yet", "`@` comes later", "- @ comes later", "Is it @?"),
    *("next is **`@`**", "(then @)", "next is `@", "x" * 900 + " @ " + "x" * 900),
]


@pytest.mark.parametrize("signal", [TAG, "DONE"])
@pytest.mark.parametrize("text", COUNTS, ids=lambda text: text[:30])
def test_a_signal_counts(text, signal):
    assert standing(text.replace("@", signal), signal) == signal


@pytest.mark.parametrize("signal", [TAG, "DONE"])
@pytest.mark.parametrize("text", MENTIONS, ids=lambda text: text[:30])
def test_a_mention_is_ignored_with_a_reason(text, signal):
    text = text.replace("@", signal)
    assert standing(text, signal) is None
    (change,) = watcher(signal).words(text + "\n")
    assert isinstance(change, Ignored) and change.signal == signal
    assert standing(text, signal, anywhere=True) == signal


@pytest.mark.parametrize("text", ["ABANDONED", "UNDONE", "DONEZO", "NOT_DONE", "x HALF-DONE"])
def test_a_longer_word_is_not_even_a_mention(text):
    assert watcher().words(text + "\n") == []
    assert standing(text) is None


def test_the_reasons():
    assert watcher().words("say `DONE`\nnot DONE yet\n") == [
        Ignored("DONE", signals.QUOTED),
        Ignored("DONE", signals.IN_A_SENTENCE),
    ]


def test_more_of_the_sentence_withdraws():
    watch = watcher()
    assert watch.words("I cannot print DONE") == [Seen("DONE")]
    assert watch.words(" yet") == [Withdrawn("DONE", signals.SENTENCE_WENT_ON)]
    assert watch.words(".\n") == []


def test_a_tool_call_withdraws_and_the_signal_can_come_again():
    watch = watcher()
    assert watch.tool_called() == []
    watch.words("DONE")
    assert watch.tool_called() == [Withdrawn("DONE", signals.TOOL_CALLED)]
    assert watch.words("\n") == [] and watch.current is None
    assert watch.words("DONE\nDONE\n") == [Seen("DONE")]


def test_a_later_signal_replaces_and_a_later_mention_does_not():
    watch = watcher()
    assert watch.words("FAILED\nnot DONE") == [Seen("FAILED"), Seen("DONE")]
    assert watch.words(" yet\n") == [Withdrawn("DONE", signals.SENTENCE_WENT_ON), Seen("FAILED")]


@pytest.mark.parametrize("anywhere", [False, True])
@pytest.mark.parametrize("longer", ["DONE_ALL", "DONE!", "NOT DONE", "DONE BADLY"])
def test_the_longer_of_two_signals_wins(longer, anywhere):
    assert standing(f"So: {longer}", "DONE", longer, anywhere=anywhere) == longer
    assert standing("So: DONE", "DONE", longer, anywhere=anywhere) == "DONE"


def test_anywhere_nothing_withdraws():
    watch = watcher(anywhere=True)
    assert watch.words("ABANDO") + watch.words("NED") == [Seen("DONE")]
    assert watch.tool_called() == [] and watch.current == "DONE"


@pytest.mark.parametrize("anywhere", [False, True])
def test_no_signals(anywhere):
    assert SignalWatcher([], anywhere=anywhere).words("DONE\n") == []


@pytest.mark.parametrize("signal", ["", " ", "a\nb"])
def test_an_empty_or_multi_line_signal_is_refused(signal):
    with pytest.raises(UsageError):
        watcher(signal)


NAMES = ("DONE", "DONE ALL", "NOT DONE", "<x>")


@seeded
@given(joined(*NAMES, *' \n`*_.-"x\r', " " * 250, "y" * 300), sizes, st.booleans())
def test_cuts_do_not_matter_and_the_changes_tell_the_truth(text, lengths, anywhere):
    watch, told = watcher(*NAMES, anywhere=anywhere), None
    for piece in cut(text, lengths):
        for change in watch.words(piece):
            if isinstance(change, Seen):
                told = change.signal
            elif isinstance(change, Withdrawn):
                assert change.signal == told
                told = None
        assert watch.current == told
    assert told == standing(text, *NAMES, anywhere=anywhere)


def test_a_long_line_is_not_kept():
    watch, piece = watcher(), "x" * 100_000
    tracemalloc.start()
    for _ in range(200):
        watch.words(piece)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20
    assert watch.words(" DONE") == [Seen("DONE")]
