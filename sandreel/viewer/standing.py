"""What a run's page needs from its events, beyond the transcript and the timeline."""

from sandreel.events import gateway, rerun
from sandreel.events.base import Event

_TELLING = frozenset({gateway.ConnectionRefused, rerun.ResultDiffered, rerun.RerunJudged})


class Standing:
    def __init__(self) -> None:
        self.refused: dict[str, None] = {}
        """The hosts that it wanted, and was refused."""
        self.differences: dict[rerun.TurnAt, list[str]] = {}
        """A re-run's diffs of the results that were not the recorded ones."""
        self.verdict: rerun.RerunVerdict | None = None

    def see(self, event: Event) -> None:
        if type(event) not in _TELLING:
            return
        match event:
            case gateway.ConnectionRefused(routine=False):
                self.refused[event.host] = None
            case rerun.ResultDiffered(found):
                self.differences.setdefault(found.at, []).append(found.diff)
            case rerun.RerunJudged(verdict):
                self.verdict = verdict
