"""Whether a log's word can be taken, for the commands that read one run or fleet."""

from pathlib import Path

from sandreel.events.spec import chain_of
from sandreel.events.values import Failure
from sandreel.replay.logs.finding import is_among_runs
from sandreel.replay.logs.verify import verify
from sandreel.replay.wording import as_text


class Verdict:
    """What `verify` finds. With `damage`, the log's status is `damaged`, whatever it says itself.

    `doubt` is a lesser flaw, such as a missing seal. `members` has the damage of the runs that the
    log names, by their ids.
    """

    def __init__(self, log: Path) -> None:
        found = self.verification = verify(log)
        # A log may be handed on by itself, but in its own repository none should be missing.
        missing = found.missing if is_among_runs(log) else []
        problem = as_text(found.problem or "")
        self.damage = Failure("log", problem) if missing or not found.intact else None
        doubtful = found.state in ("unsealed", "unknown_key", "incomplete")
        self.doubt = problem if doubtful and not self.damage else None
        self.members = {
            chain_of(Path(other.log).parent.name): Failure("log", as_text(other.problem or ""))
            for other in found.named
            if not other.intact
        } | {chain_of(name): Failure("log", f"The log of {name} is gone.") for name in missing}
