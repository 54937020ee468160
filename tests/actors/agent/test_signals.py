import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandreel.actors.agent import sentences, signals
from sandreel.actors.agent.signals import Ignored, Seen, SignalWatcher, Withdrawn
from sandreel.actors.errors import UsageError
from tests.actors.agent.signal_phrases import GIVEN, MENTIONED, MISSPELT, SPELT_LOOSELY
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


@pytest.mark.parametrize("text", GIVEN, ids=lambda text: text[:50])
def test_a_signal_counts(text):
    for signal in (TAG, "DONE"):
        assert standing(text.replace("@", signal), signal) == signal


@pytest.mark.parametrize("text", MENTIONED, ids=lambda text: text[:50])
def test_a_mention_is_ignored_with_a_reason(text):
    for signal in (TAG, "DONE"):
        said, watch = text.replace("@", signal), watcher(signal)
        assert standing(said, signal) is None
        (change,) = watch.words(said + "\n")
        assert isinstance(change, Ignored) and change.signal == signal
        assert watch.near_miss == change
        assert standing(said, signal, anywhere=True) == signal


@pytest.mark.parametrize("spelling", SPELT_LOOSELY)
def test_marks_and_white_space_inside_a_signal_make_no_difference(spelling):
    assert standing(f"All tests pass. {spelling}\n", TAG) == TAG
    assert standing(f"I am not printing {spelling}\n", TAG) is None


@pytest.mark.parametrize("text", MISSPELT)
def test_another_word_in_the_signals_tag_is_a_near_miss(text):
    watch = watcher(TAG)
    watch.words(text + "\n")
    assert (watch.current, watch.near_miss) == (None, Ignored(TAG, signals.MISSPELT))


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("The tests do not pass: @", True),
        ("I cannot finish: @", True),
        ("I cannot write the file — @", True),
        ("❌ @", True),
        ("@: two tests still fail", True),
        ("I am not printing: @", False),
        ("If I get stuck: @", False),
    ],
)
def test_bad_news_does_not_negate_a_failure_signal(text, counts):
    watch = SignalWatcher(["DONE", "FAILED"], anywhere=False, failures=["FAILED"])
    watch.words(text.replace("@", "FAILED"))
    assert watch.current == ("FAILED" if counts else None)


def test_a_code_fence_is_followed_however_long_it_is():
    code = "```\n" + "some code\n" * 500
    assert standing(code + "DONE\n") is None
    assert standing(code + "```\nDONE\n") == "DONE"


def test_a_mention_before_more_work_is_no_near_miss_but_a_withdrawn_signal_is():
    watch = watcher()
    watch.words("I will print DONE at the end.")
    watch.tool_called()
    assert watch.near_miss is None
    watch.words("DONE")
    watch.tool_called()
    watch.tool_called()
    assert watch.near_miss == Ignored("DONE", signals.TOOL_CALLED)


@pytest.mark.parametrize("text", ["ABANDONED", "UNDONE", "DONEZO", "NOT_DONE", "x HALF-DONE"])
def test_a_longer_word_is_not_even_a_mention(text):
    assert watcher().words(text + "\n") == []
    assert standing(text) is None


def test_the_reasons():
    assert watcher().words("say `DONE`\nnot DONE yet\n") == [
        Ignored("DONE", sentences.QUOTED),
        Ignored("DONE", sentences.IN_A_SENTENCE),
    ]


def test_more_of_the_sentence_withdraws():
    watch = watcher()
    assert watch.words("DONE") == [Seen("DONE")]
    assert watch.words(" comes") == [Withdrawn("DONE", sentences.IN_A_SENTENCE)]
    assert watch.words(" later.\n") == [Ignored("DONE", sentences.IN_A_SENTENCE)]


def test_a_tool_call_withdraws_and_the_signal_can_come_again():
    watch = watcher()
    assert watch.tool_called() == []
    watch.words("DONE")
    assert watch.tool_called() == [Withdrawn("DONE", signals.TOOL_CALLED)]
    assert watch.words("\n") == [] and watch.current is None
    assert watch.words("DONE\nDONE\n") == [Seen("DONE")]


def test_a_later_signal_replaces_and_a_later_mention_does_not():
    watch = watcher()
    assert watch.words("FAILED\n") + watch.words("DONE") == [Seen("FAILED"), Seen("DONE")]
    assert watch.words(" is") == [Withdrawn("DONE", sentences.IN_A_SENTENCE), Seen("FAILED")]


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


NAMES = ("DONE", "DONE ALL", "NOT DONE", "<x>Y</x>")
WORDS = (
    "<x>",
    "Y",
    "</x>",
    "\n```\n",
    "not",
    ": ",
    "I will print",
    "because",
    " " * 250,
    "y" * 700,
)


@seeded
@given(joined(*NAMES, *WORDS, *' \n`*_.-"x\r'), sizes, st.booleans())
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
    whole = watcher(*NAMES, anywhere=anywhere)
    whole.words(text)
    assert told == whole.current
    assert told or watch.near_miss == whole.near_miss


def test_a_long_line_is_not_kept():
    watch, piece = watcher(), "x" * 100_000
    tracemalloc.start()
    for _ in range(200):
        watch.words(piece)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20
    assert watch.words(". DONE") == [Seen("DONE")]


@pytest.mark.parametrize("unit", ["DONE\n", "not DONE ", "```\nDONE\n", "<x>"])
def test_the_work_for_each_piece_does_not_grow_with_the_stream(unit, monkeypatch):
    watch, looked_at = watcher(*NAMES), []
    monkeypatch.setattr(signals, "_fence_at", counting(signals._fence_at, looked_at))

    def work():
        looked_at.clear()
        for _ in range(12):
            watch.words(unit * 50)
        return sum(looked_at)

    work()
    assert 0 < work() * 1.2 > work()


def counting(function, sizes):
    def counted(text, *args):
        sizes.append(len(text))
        return function(text, *args)

    return counted
