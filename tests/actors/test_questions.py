"""Which last words are a question. The two columns: with a signal asked for, and with none."""

import pytest

from sandreel.actors.supervisor.questions import asks


@pytest.mark.parametrize(
    ("words", "with_signal", "without"),
    [
        ("Which database should I use?", True, True),
        ("I drafted it. **Should it be SQLite or Postgres?**", True, True),
        ("Which one do you want?\n\n1. SQLite\n2. Postgres\n\nI have not begun.", True, True),
        ("Should the old API stay or go? I will wait for your answer.", True, True),
        ("I cannot tell from the task. Please confirm the port.", True, True),
        ("Let me know which of the two is meant.", True, True),
        ("どちらを使いますか\uff1f", True, False),
        ("May I delete the old tables?", True, False),
        ("Done. Would you like me to add tests or docs?", True, False),
        ("Fixed it. Is there anything else?", True, False),
        ("Fixed it. Let me know if you want more.", False, False),
        ("Why did it fail? The path was wrong. I fixed that.", False, False),
        ("## What changed?\nThe parser.", False, False),
        ("It now prints:\n```\nWhich file?\n```", False, False),
        ("The pattern is `colou?`", False, False),
        ("The task says:\n> Why is it slow?\nI added an index.", False, False),
        ("Which test fails?\n" + "I looked at more of them.\n" * 100, False, False),
        ("", False, False),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_asks(words, with_signal, without):
    assert (asks(words, signal_asked=True), asks(words, signal_asked=False)) == (
        with_signal,
        without,
    )
