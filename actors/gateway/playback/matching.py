"""Which recorded exchange a request stands for, within one start of the agent."""

import json
from collections import defaultdict

from sandreel.actors.gateway.playback.messages import Call, Tail, likeness
from sandreel.actors.gateway.playback.record import Exchange

LEAST_LIKENESS = 0.6
"""Of an opening request, which has nothing that the model wrote to be known by."""


class Matcher:
    def __init__(self, exchanges: list[Exchange]) -> None:
        self.turns = [one for one in exchanges if one.turn]
        self._first = min(
            (one for one in exchanges if not (one.side or one.counts_tokens)),
            key=lambda one: one.asked_at,
            default=None,
        )
        self._counts = [one for one in exchanges if one.counts_tokens]
        self._by_key: dict[tuple[bool, str], list[Exchange]] = defaultdict(list)
        for one in sorted(exchanges, key=lambda one: one.asked_at):
            if not one.counts_tokens:
                self._by_key[one.side, one.key].append(one)
        self.asked: set[Exchange] = set()
        self.served: list[Exchange] = []

    def token_count(self) -> Exchange | None:
        return self._counts.pop(0) if self._counts else None

    def match(self, tail: Tail, depth: int, side: bool) -> Exchange | None:
        """Each is given out once, unless it is put back."""
        found: Exchange | None
        if self._first and not side and self._first not in self.asked:
            found = self._first  # It may go on with a conversation that could not be loaded.
        else:
            found = self._best(tail, depth, side)
        if found:
            self.asked.add(found)
        return found

    def _best(self, tail: Tail, depth: int, side: bool) -> Exchange | None:
        candidates = [one for one in self._by_key[side, tail.key] if one not in self.asked]
        candidates = [one for one in candidates if one.depth == depth] or candidates
        if tail.key and len(candidates) == 1:
            return candidates[0]
        words = tail.words
        scores = {one: likeness(one.tail().words, words) for one in candidates}
        best = max(candidates, key=scores.__getitem__, default=None)
        return best if best and (tail.key or scores[best][0] >= LEAST_LIKENESS) else None

    def turn_of(self, call: Call | None) -> int | None:
        """That of the answer which made this call. With none, the last that was served."""
        served = [one for one in reversed(self.served) if one.turn]
        if call:
            served = [one for one in served if any(own[:2] == call[:2] for own in one.calls)]
            if not call.id:
                wanted = json.dumps(call.arguments, sort_keys=True)
                exact = (
                    one
                    for one in served
                    if wanted in (json.dumps(own.arguments, sort_keys=True) for own in one.calls)
                )
                served = [*exact, *served]
        return served[0].turn if served else None

    def awaited_by(self, exchange: Exchange) -> list[Exchange]:
        """The turns that had been asked for or answered when this one was, and now are not."""
        served = set(self.served)
        return [
            one
            for one in self.turns
            if one is not exchange
            and one.asked_at < exchange.answered_at
            and one not in (served if one.answered_at < exchange.answered_at else self.asked)
        ]
