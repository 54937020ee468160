"""A re-run beside its original, a turn of the model at a time."""

from typing import Any

from sandreel.events.rerun import TurnAt
from sandreel.events.spec import RunSpec, chain_of
from sandreel.replay.rerun_words import headline, turn_words
from sandreel.viewer.clipping import LONGEST, clip
from sandreel.viewer.entries import Renderer
from sandreel.viewer.markup.patches import patch
from sandreel.viewer.run_view import RunView
from sandreel.viewer.transcript import Entry

SET_UP = TurnAt(0, 0)
MOST_ENTRIES = 200
"""Of one side of one turn."""


def _by_turn(view: RunView | None) -> dict[TurnAt, list[Entry]]:
    at, found = SET_UP, dict[TurnAt, list[Entry]]()
    for entry in view.transcript.entries if view else ():
        if entry.turn and entry.turn.number is not None:
            at = TurnAt(entry.turn.iteration, entry.turn.number)
        elif not entry.turn:
            found.setdefault(at, []).append(entry)
    return found


def _turns(view: RunView, *sides: dict[TurnAt, list[Entry]]) -> list[TurnAt]:
    """A re-run may begin at a later iteration."""
    rerun = view.spec.rerun if isinstance(view.spec, RunSpec) else None
    if not rerun:
        return []
    first = min((start.iteration for start in rerun.starts), default=0)
    return sorted({at for side in sides for at in side if at == SET_UP or at.iteration >= first})


def rerun_of(view: RunView) -> dict[str, Any] | None:
    """For the head of the page. `parted` is the pair at which the two first differ."""
    if not (isinstance(view.spec, RunSpec) and view.spec.rerun):
        return None
    verdict = view.standing.verdict
    turns = [] if view.reading else _turns(view, _by_turn(view.original), _by_turn(view))
    parted = verdict.parted if verdict else None
    return {
        "of": chain_of(view.spec.rerun.run_id),
        "at_hand": view.reading or view.original is not None,
        "verdict": verdict and headline(verdict),
        "where": parted and turn_words(parted),
        "parted": turns.index(parted) if parted in turns else None,
        "pairs": len(turns),
    }


def pairs_of(view: RunView, first: int, stop: int) -> list[dict[str, Any]]:
    """A pair's first `recorded` steps are the original's. Its parts show how a result differed."""
    recorded, again = _by_turn(view.original), _by_turn(view)
    pairs = []
    for at in _turns(view, recorded, again)[first:stop]:
        left, right = _shown(view.original, recorded.get(at, [])), _shown(view, again.get(at, []))
        diffs = (clip(diff, LONGEST).splitlines() for diff in view.standing.differences.get(at, ()))
        title = "set-up" if at == SET_UP else turn_words(at)
        pairs.append(
            {
                "title": title.capitalize(),
                "parts": [patch(lines, None) for lines in diffs],
                "recorded": len(left),
                "steps": left + right,
            }
        )
    return pairs


def _shown(view: RunView | None, entries: list[Entry]) -> list[dict[str, Any]]:
    if not view:
        return []
    if (more := len(entries) - MOST_ENTRIES) > 0:
        rest = Entry(entries[MOST_ENTRIES].at, "note", f"and {more:,} more, in its transcript")
        entries = [*entries[:MOST_ENTRIES], rest]
    return list(map(Renderer(view.times, view.transcript.turns).shown, entries))
