"""Helpers for property tests of code that takes its input in pieces."""

from itertools import cycle

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

# Hypothesis would parse every module that happens to be loaded, for constants to try. That takes
# seconds, and makes a seeded test's examples depend on which tests came before it.
providers._get_local_constants = lambda: providers._local_constants

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
sizes = st.lists(st.integers(1, 12), min_size=1, max_size=5)


def cut(data, lengths):
    """`data` in pieces of these lengths, over and over."""
    pieces, at = [], 0
    for length in cycle(lengths):
        if at >= len(data):
            break
        pieces.append(data[at : at + length])
        at += length
    return pieces


def joined(*fragments, max_size=14):
    """Texts made of these fragments, which meet far more often than random characters would."""
    return st.lists(st.sampled_from(fragments), max_size=max_size).map("".join)
