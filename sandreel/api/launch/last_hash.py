"""Put a run's last hash into its pull request. The log has ended, so this alone is in no log."""

from pathlib import Path

import trio

from sandreel.actors.forge.api import ForgeFault
from sandreel.actors.landing.description import last_hash, pending_hash
from sandreel.events.life import RunStarted
from sandreel.events.outcome import Outcome
from sandreel.events.reader import LogReader
from sandreel.events.spec import GitSpec

PATIENCE = 60.0


async def add_last_hash(
    outcome: Outcome, log: Path, hash: str | None, git: GitSpec | None = None
) -> tuple[str, ...]:
    """It is safe to repeat. Returns a warning if the forge did not take it."""
    if not (outcome.pull_request and hash):
        return ()
    from sandreel.actors.forge.address import connect  # Other runs start without the forges.

    if git is None:
        first = next(iter(LogReader(log))).event
        assert isinstance(first, RunStarted)
        git = first.spec.git
    assert git.pull_request and git.branch
    problem = "The forge gave no answer."
    with trio.move_on_after(PATIENCE):
        try:
            forge, pending = connect(git.pull_request.forge), pending_hash(outcome.run_id)
            pull = await forge.find(git.branch, git.pull_request.base)
            if pull and pending in pull.body:
                body = pull.body.replace(pending, last_hash(outcome.run_id, hash))
                await forge.describe(pull.number, body)
            return ()
        except ForgeFault as fault:
            problem = str(fault)
    return (f"The pull request lacks the log's last hash, which is {hash}. {problem}",)
