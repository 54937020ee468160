"""What a run changed. The log names the commits, and the repository has their content.

The log masks secrets, but commits hold them as they are. So a diff is masked with the values that
can be found now. Those may no longer be the run's, so a file that is to be shared gets only the
diffs that passed the run's own search for secrets: the landed ones.
"""

import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from sandreel.actors.errors import SandreelError
from sandreel.actors.git.host import host_environment
from sandreel.api.settings.copied_secrets import copied_secrets
from sandreel.api.settings.environment import read_secrets_again
from sandreel.events import landing, life, workspace
from sandreel.events.base import Event, Record
from sandreel.events.credentials import secret_variables
from sandreel.events.secrets import Secrets
from sandreel.events.spec import RunSpec
from sandreel.replay.logs.ids import OBJECT_ID
from sandreel.replay.model.work import WORK_EVENTS, Work
from sandreel.viewer.clipping import clip

MOST_BYTES = 1 << 20
MOST_LINES = 5_000
LONGEST_LINE = 2_000

# Plumbing, so the user's settings for `git show` and `git diff` do not apply.
_DIFF = (
    *("git", "-c", "core.quotePath=false", "diff-tree", "-r", "--root", "--always"),
    *("--no-ext-diff", "--no-textconv", "--no-color", "--find-renames"),
    *("--diff-merges=first-parent", "--format=%B%x00"),
)
# git ends it with the first 80 bytes of an earlier line, which can be a part of a secret.
_HUNK_HEADING = re.compile(r"^(@@ \S+ \S+ @@).+", re.MULTILINE)
# A partial clone would fetch what it lacks.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}


class Change(msgspec.Struct):
    """A commit, or with `uncommitted` a snapshot of the files that the agent left."""

    commit: str
    at: int
    landed: bool = False
    uncommitted: bool = False


class Diff(msgspec.Struct):
    """`note` says what is missing, and why."""

    message: str = ""
    lines: list[str] = []
    note: str | None = None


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

    def differ(self, root: Path, *, shared: bool, others: Iterable[str] = ()) -> "Differ":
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


@dataclass(frozen=True)
class Differ:
    root: Path
    secrets: Secrets
    cautious: bool
    searched: bool
    lost: list[str]

    def diff(self, change: Change) -> Diff:
        if not OBJECT_ID.fullmatch(change.commit):
            return Diff(note="The log gives something that is no commit's id.")
        if withheld := self._why_withheld(change):
            return Diff(note=withheld)
        try:
            output, code = self._git(change.commit)
        except OSError as error:
            return Diff(note=f"git could not be run: {error.strerror}.")
        cut = len(output) > MOST_BYTES
        if not cut and (code or b"\0" not in output):
            return Diff(note="This repository does not have the commit, so there is no diff.")
        # Half of a line could be half of a secret, which no mask would match.
        whole = output[: output.rfind(b"\n") + 1] if cut else output
        message, _, patch = self.secrets.mask(whole.decode(errors="replace")).partition("\0")
        patch = _HUNK_HEADING.sub(r"\1", patch)
        lines = patch.strip("\n").split("\n") if patch.strip() else []
        note = None
        if cut or len(lines) > MOST_LINES:
            note = f"The diff is cut short. `git show {change.commit[:12]}` has all of it."
        kept = [clip(line, LONGEST_LINE) for line in lines[:MOST_LINES]]
        return Diff(clip(message.strip(), 5_000), kept, note)

    def _why_withheld(self, change: Change) -> str | None:
        if not self.cautious:
            return None
        if self.lost:
            reason = f"the value of {', '.join(self.lost)} is not at hand to mask"
        elif not (change.landed and self.searched):
            reason = "it was not searched for the run's secrets before a landing"
        else:
            return None
        return f"The diff is left out of this file: {reason}. `sandreel ui` shows it."

    def _git(self, commit: str) -> tuple[bytes, int]:
        with subprocess.Popen(
            [*_DIFF, "--patch", f"{commit}^{{commit}}", "--"],
            cwd=self.root,
            env=host_environment() | _OFFLINE,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as git:
            assert git.stdout
            output = git.stdout.read(MOST_BYTES + 1)
            if len(output) > MOST_BYTES:
                git.kill()
        return output, git.returncode
