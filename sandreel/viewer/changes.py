"""What a run changed. The log names the commits, and the repository has their content.

The log masks secrets, but commits hold them as they are. So a diff is masked with the values that
can be found now. Those may no longer be the run's, so a file that is to be shared gets only the
diffs that passed the run's own search for secrets: the landed ones.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from sandreel.actors.errors import SandreelError
from sandreel.api.settings.copied_secrets import copied_secrets
from sandreel.api.settings.environment import read_secrets_again
from sandreel.events import landing, life, workspace
from sandreel.events.base import Event, Record
from sandreel.events.credentials import secret_variables
from sandreel.events.secrets import Secrets
from sandreel.events.spec import RunSpec
from sandreel.replay.model.work import WORK_EVENTS, Work
from sandreel.viewer.diffs import Change, Differ


class Changes:
    def __init__(self) -> None:
        self._commits: dict[str, Change] = {}
        self._current: tuple[str, ...] = ()
        self._leftovers: Change | None = None
        self._specs: list[RunSpec] = []

    def see(self, index: int, record: Record[Event], work: Work) -> None:
        event = record.event
        if type(event) not in WORK_EVENTS and type(event) is not life.RunStarted:
            return
        match event:
            case life.RunStarted(spec=spec):
                self._specs.append(spec)
                self._add(index, spec.progress.commits)
            case workspace.WorkSaved(saved):
                left = Change(saved.snapshot, index, uncommitted=True)
                self._leftovers = left if saved.dirty else None
            case landing.WorkCarried() | landing.LandingFinished():
                for original in set(self._current).difference(work.commits):
                    self._commits.pop(original, None)  # Its copy stands in for it.
        self._current = work.commits
        self._add(index, work.commits)
        for commit in work.landings[-1].commits if work.landings else ():
            self._commits.setdefault(commit, Change(commit, index)).landed = True

    def _add(self, index: int, commits: tuple[str, ...]) -> None:
        for commit in commits:
            self._commits.setdefault(commit, Change(commit, index))

    @property
    def all(self) -> list[Change]:
        return [*self._commits.values(), *filter(None, [self._leftovers])]

    def differ(self, root: Path, *, shared: bool, others: Iterable[str] = ()) -> Differ:
        """`others` names more secrets: a warm sandbox's files can hold those of any of its runs."""
        names = {name for spec in self._specs for name in spec.secrets}.union(others)
        secrets = Secrets(secret_variables(os.environ, dotenv={}, credentials=(), plain=()), "diff")
        try:
            values = read_secrets_again(root, names, {}, required=False)
            for spec in self._specs:
                secrets.learn(copied_secrets(root, spec.copy, spec.plain_env))
        except (SandreelError, OSError):
            values = {}
        secrets.learn(values)
        lost = sorted({name.partition(".")[0] for name in names} - set(values))
        searched = not any(spec.rules.allow_secrets for spec in self._specs)
        # These also mask values that their logs do not name: other runs', copied, the host's.
        unnamed = any(
            spec.borrowed or spec.copy or any(hook.where == "host" for hook in spec.hooks)
            for spec in self._specs
        )
        return Differ(root, secrets, shared and (bool(names) or unnamed), searched, lost)
