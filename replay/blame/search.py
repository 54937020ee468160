"""Find where a commit or a line came from.

- The index, refs and trailers only say which logs to read. A commit is a run's if its log shows it
  coming back from the workspace for the first time, or being built for a landing.
- Anything weaker is named in `Match.by`.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal

from sandreel.actors.folders import runs_folder
from sandreel.actors.git.repository import printable
from sandreel.events.spec import chain_of
from sandreel.replay.blame.history import Commit, History, Line
from sandreel.replay.blame.trail import Kind, Save, Trail, read_trail
from sandreel.replay.index.runs import Index, Run
from sandreel.replay.index.summary import Summary

By = Literal["id", "ref", "patch", "squash", "author", "text"]

SLACK = 600
"""Seconds by which a sandbox's clock may differ from ours."""
MOST_COMPARED = 25
"""How many of the newest runs that changed the same files have their content compared."""


@dataclass(frozen=True)
class Match:
    """`trail` recorded `original` at `seq`, if at all, after the attempt that `began` there."""

    trail: Trail
    original: str
    kind: Kind
    began: int
    seq: int | None
    by: By = "id"


class Search:
    def __init__(self, history: History) -> None:
        self._git = history
        self.runs = {
            run.id: run for root in history.checkouts() for run in Index(runs_folder(root)).runs()
        }
        self.links = {
            link.run_id: (log, link)
            for run in self.runs.values()
            for log, link in zip(run.logs, run.links, strict=True)
        }
        self.trail = cache(self._trail)

    def _trail(self, run_id: str) -> Trail | None:
        trail = read_trail(Path(self.links[run_id][0])) if run_id in self.links else None
        return trail if trail and trail.spec.run_id == run_id else None

    @cached_property
    def _refs(self) -> dict[str, list[tuple[str, list[str]]]]:
        """By run. One that borrows a warm sandbox has its refs in a folder of that sandbox's."""
        refs = defaultdict(list)
        for ref, ids in self._git.saved_refs():
            refs[ref.split("/")[-2]].append((ref, ids))
        return refs

    def find(self, commit: Commit, line: Line | None) -> Match | None:
        match = self._recorded(commit) or self._under_ref(commit) or self._copied(commit, line)
        if not line:
            return match
        return self._first_with(line, match) if match else self.written_in_place(line, commit)

    def _recorded(self, commit: Commit) -> Match | None:
        names = [
            name
            for name, (_, link) in self.links.items()
            if commit.id in link.saved or any(commit.id == one.tip for one in link.landings)
        ]
        names += claimed_runs(commit)
        if _is_snapshot(commit):
            names += [
                name for name, refs in self._refs.items() for _, ids in refs if ids[0] == commit.id
            ]
        if (
            len(commit.parents) > 1
        ):  # Perhaps built on top of the run's head, on the way to landing.
            names += [
                name for name, (_, one) in self.links.items() if commit.parents[1] in one.saved
            ]
        trails = filter(None, map(self.trail, dict.fromkeys(names)))
        seen = [sighting for trail in trails for sighting in self._sightings(trail, commit)]
        return min(seen, key=lambda sighting: sighting[0])[1] if seen else None

    def _sightings(self, trail: Trail, commit: Commit) -> Iterator[tuple[float, Match]]:
        if commit.id in trail.copies:
            yield from self._original(trail, commit)
        # A save lists whatever no branch of the user's has, which may be what the run began from.
        if not self._git.between([commit.id], trail.given):
            return
        for save in trail.saves:
            if commit.id in (save.work.snapshot, save.work.leftovers, *save.work.commits):
                match = Match(
                    trail, commit.id, _kind(trail, save, commit), save.began, save.record.seq
                )
                yield save.record.time.timestamp(), match
                break
        # After a failed check the agent goes on from the merge, so a later save lists that too.
        for merge in trail.merges if len(commit.parents) > 1 else ():
            if commit.id in self._git.between([merge.commit], merge.parts):
                match = Match(trail, commit.id, "merge", merge.began, merge.record.seq)
                yield merge.record.time.timestamp(), match

    def _original(self, trail: Trail, copy: Commit) -> Iterator[tuple[float, Match]]:
        """The save that first had what `copy` is a copy of. That commit may be pruned by now."""
        original = replace(copy, id=trail.copies[copy.id])
        chain = (name for name in self.links if chain_of(name) == chain_of(trail.spec.run_id))
        for one in filter(None, map(self.trail, chain)):
            for save in (save for save in one.saves if original.id in save.work.commits):
                match = Match(one, copy.id, _kind(one, save, original), save.began, save.record.seq)
                yield save.record.time.timestamp(), match

    def _active(self, commit: Commit, time: int) -> list[Summary]:
        """The logs of runs that may have made the commit at that time."""
        # A crashed run may have been silent for hours, and its snapshot is made at its rescue.
        open_ended = math.inf if _is_snapshot(commit) else 86400
        after = {"crashed": open_ended, "running": math.inf, "damaged": math.inf}
        return [
            link
            for _, link in self.links.values()
            if link.started.timestamp() - SLACK <= time
            and time <= link.updated.timestamp() + after.get(link.status, SLACK)
        ]

    def _unlisted(self, link: Summary) -> Iterator[Match]:
        """What no save lists: commits on an agent's other branches, and what a crash left."""
        for ref, (snapshot, *parents) in self._refs.get(link.run_id, ()):
            rescued = ref.rpartition("/")[2].startswith("rescued")
            if not (rescued or len(parents) > 1) or not (trail := self.trail(link.run_id)):
                continue
            if rescued:
                bases = [*trail.given, *(save.work.head for save in trail.saves)]
                maker = self._crashed_in(trail)
                began, seq, tips = maker.last_began, None, [snapshot]
            elif save := next((s for s in trail.saves if s.work.snapshot == snapshot), None):
                maker, bases = trail, [*trail.given, save.work.head]
                began, seq, tips = save.began, save.record.seq, parents[1:]
            else:
                continue
            for one in self._git.commits(self._git.between(tips, bases)):
                # An older one is the user's, on which the agent built.
                if one.committed >= int(link.started.timestamp()):
                    kind: Kind = "exec" if maker.spec.mode == "hold" else "agent"
                    kind = "snapshot" if one.id == snapshot else kind
                    yield Match(maker, one.id, kind, began, seq, "ref")

    def _crashed_in(self, trail: Trail) -> Trail:
        """The run that had this warm sandbox when it crashed, or else the trail itself."""
        for name, (_, link) in self.links.items():
            if link.owner == trail.spec.run_id and link.status == "crashed":
                return self.trail(name) or trail
        return trail

    def _under_ref(self, commit: Commit) -> Match | None:
        links = sorted(self._active(commit, commit.committed), key=lambda link: link.started)
        found = (match for link in links for match in self._unlisted(link))
        return next((match for match in found if match.original == commit.id), None)

    def _copied(self, commit: Commit, line: Line | None) -> Match | None:
        """A rebase or a cherry-pick keeps the author and the date, and mostly the change."""
        git, ids = self._git, list[str]()
        for link in self._active(commit, commit.written):
            ids += [*link.saved, *(of_ref[0] for _, of_ref in self._refs.get(link.run_id, ()))]
            ids += [match.original for match in self._unlisted(link)]
        patch, paths = git.patch_id(commit), set(git.paths(commit.id))
        twins = [
            other
            for other in git.commits(ids)
            if (other.author, other.written) == (commit.author, commit.written)
            and other.committed <= commit.committed  # Or else it was the agent that copied.
            and other.id != commit.id
        ]
        for other in sorted(twins, key=lambda other: other.subject != commit.subject):
            # It may have been reworded, but then it takes the original's place.
            fits = other.subject == commit.subject or git.between([other.id], commit.parents)
            same = fits and patch and git.patch_id(other) == patch
            if same and (match := self._as(other, "patch")):
                return match
        for other in twins:
            alike = other.subject == commit.subject and paths.intersection(git.paths(other.id))
            # The user may have changed it on the way, so a line must be in the original too.
            kept = alike and (not line or git.adds(line, other.parents, other.id))
            if kept and (match := self._as(other, "author")):
                return match
        if not patch:
            return None
        return self._squashed(commit, line, patch, paths) or self._proposed(commit, line, patch)

    def _as(self, original: Commit, by: By) -> Match | None:
        match = self._recorded(original) or self._under_ref(original)
        return match and replace(match, by=by)

    def _squashed(
        self, commit: Commit, line: Line | None, patch: str, paths: set[str]
    ) -> Match | None:
        """A squash has a date of its own, and the change of all of a run's commits together."""
        git = self._git
        for run in self._changing(paths, commit):
            # A run that was started afresh no longer lists what it had landed before.
            landed = (id for link in run.links[:-1] for one in link.landings for id in one.commits)
            made = git.commits([*landed, *(run.last.commits or run.last.saved)])
            began = run.first.started.timestamp() - SLACK
            if not made or not made[0].parents or made[0].written < began:
                continue
            # A change that the commit's history has had already was made again by someone else.
            if not git.between([made[-1].id], commit.parents):
                continue
            if made[-1].committed <= commit.committed and (
                git.patch_id(made[-1], since=made[0].parents[0]) == patch
            ):
                adding = git.writer(line, made) if line else []
                return self._as((adding or made)[-1], "squash")
        return None

    def _proposed(self, commit: Commit, line: Line | None, patch: str) -> Match | None:
        """A forge's squash of a pull request, which may hold several runs' and people's work."""
        git, branches = self._git, defaultdict[str, list[Summary]](list)
        for _, link in sorted(self.links.values(), key=lambda entry: entry[1].started):
            if link.branch and int(link.started.timestamp()) <= commit.committed:
                branches[link.branch].append(link)
        paths = set(map(printable, git.paths(commit.id)))
        touching = [of for of in branches.values() if any(paths & {*one.files} for one in of)]
        for links in sorted(touching, key=lambda of: of[-1].started, reverse=True)[:MOST_COMPARED]:
            newest = self.trail(links[-1].run_id)
            if not (newest and newest.spec.git.pull_request):
                continue
            tips = [landed.tip for link in links for landed in link.landings]
            own = git.commits(git.between(tips, commit.parents))
            fork = git.merge_base(own[-1].id, commit.parents[0]) if own else None
            trails = filter(None, (self.trail(link.run_id) for link in links))
            named = any(commit.subject.endswith(f"(#{one.pull_request})") for one in trails)
            if not fork or not (named or git.patch_id(own[-1], since=fork) == patch):
                continue
            if line:
                own = git.writer(line, own)
            if match := next(filter(None, (self._as(one, "squash") for one in own)), None):
                return match
        return None

    def _changing(self, paths: set[str], before: Commit | None) -> list[Run]:
        """The newest runs that, with their resumptions, changed all of these files."""
        named = set(map(printable, paths))
        runs = [
            run
            for run in self.runs.values()
            if named.issubset(path for link in run.links for path in link.files)
            and (not before or int(run.first.started.timestamp()) <= before.committed)
        ]
        return sorted(runs, key=lambda run: run.first.started, reverse=True)[:MOST_COMPARED]

    def _first_with(self, line: Line, match: Match) -> Match | None:
        """A line may have lain uncommitted since an earlier iteration, or since before the run."""
        for save in match.trail.saves[:1]:
            work = save.work
            if save.request.baseline and self._git.adds(line, [work.head], work.snapshot):
                if self._git.adds(line, [work.snapshot], match.original):
                    break
                in_place = match.trail.spec.git.in_place
                return None if in_place else replace(match, kind="setup")
        earlier = [save for save in match.trail.saves if save.accepted and save.began < match.began]
        for save in reversed(earlier) if match.kind != "merge" else ():
            if not (save.work.dirty and self._git.adds(line, [save.work.head], save.work.snapshot)):
                break
            match = replace(match, began=save.began)
        return match

    def written_in_place(self, line: Line, commit: Commit | None) -> Match | None:
        """Such a run edits the user's own files, so only the text can tie a line to it."""
        git, head = self._git, self._git.resolve("HEAD")
        had = commit.parents if commit else [head.id] if head else []
        runs = self._changing({line.path}, commit) if line.text.strip() else []
        for link in (link for run in runs for link in reversed(run.links)):
            if commit and int(link.started.timestamp()) > commit.committed:
                continue
            trail = self.trail(link.run_id) if link.branch is None else None
            if not trail or (commit and not git.between([commit.id], trail.given)):
                continue
            for before, save in reversed(list(pairwise(trail.saves))):
                snapshot = save.work.snapshot
                if git.adds(line, [before.work.snapshot, *had], snapshot):
                    return Match(trail, snapshot, "snapshot", save.began, save.record.seq, "text")
        return None


def _is_snapshot(commit: Commit) -> bool:
    return commit.subject == "Snapshot of the workspace"


def _kind(trail: Trail, save: Save, commit: Commit) -> Kind:
    request = save.request
    if request.baseline:
        return "setup"
    if trail.spec.mode == "hold" or (trail.spec.borrowed and not save.began):
        return "exec"
    if commit.id == save.work.snapshot:
        return "snapshot"
    by_us = request.after_hooks or commit.message.strip() == request.leftovers
    left = by_us and commit.id in (save.work.head, save.work.leftovers)
    return "leftovers" if left else "agent"


def claimed_runs(commit: Commit) -> list[str]:
    return re.findall(r"^Sandreel-Run: (\S+)$", commit.message, re.MULTILINE)
