"""A commit's files and their diffs, from git. Each file has limits of its own."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import msgspec
from pathspec import GitIgnoreSpec

from sandreel.actors.git.host import host_environment
from sandreel.events.secrets import Secrets
from sandreel.replay.logs.ids import OBJECT_ID
from sandreel.viewer.clipping import clip
from sandreel.viewer.markup import Node, patches
from sandreel.viewer.markup.code import lexer_for

MOST_FILES = 3_000
MOST_LISTED = 16 << 20
"""Bytes of a commit's message and its list of files."""
MOST_BYTES = 1 << 20
MOST_LINES = 3_000
LONGEST_LINE = 2_000

_GIT = ("git", "-c", "core.fsmonitor=false", "--literal-pathspecs")
# Plumbing, so the user's settings for `git show` and `git diff` do not apply.
_DIFF = (
    *("diff-tree", "-r", "--root", "--always", "--no-ext-diff", "--no-textconv", "--no-color"),
    *("--find-renames", "--diff-merges=first-parent"),
)
# A partial clone would fetch what it lacks.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
_NUMSTAT = re.compile(rb"([0-9]+|-)\t([0-9]+|-)\t(?:\0([^\0]+)\0)?([^\0]+)\0")
_TOLD_ELSEWHERE = ("index ", "--- ", "+++ ", "rename ", "similarity ")
_USUAL_MODES = ("new file mode 100644", "deleted file mode 100644")
_GENERATED = GitIgnoreSpec.from_lines(
    """
    *.lock *.lockb *.lockfile *-lock.json *-lock.yaml *.lock.json *.lock.hcl npm-shrinkwrap.json
    go.sum Package.resolved *.min.js *.min.css *.js.map *.css.map *.snap *.pb.go *_pb2.py
    *_pb2.pyi *_pb2_grpc.py *.generated.* node_modules/ vendor/ dist/
    """.split()  # noqa: SIM905
)


class Change(msgspec.Struct):
    """A commit, or with `uncommitted` a snapshot of the files that the agent left."""

    commit: str
    at: int
    landed: bool = False
    uncommitted: bool = False


class File(msgspec.Struct, frozen=True):
    """`number` is its place in git's list, and `was` its path before it was renamed.

    The counts are null for a binary file.
    """

    number: int
    path: str
    was: str | None
    added: int | None
    removed: int | None
    generated: bool


class Commit(msgspec.Struct):
    """`note` says what is missing, and why."""

    message: str = ""
    files: list[File] = []
    note: str | None = None


class Diff(msgspec.Struct):
    patch: Node | None = None
    note: str | None = None


class _Unavailable(Exception):
    """Its text says why."""


def _git(root: Path, args: Sequence[str | bytes], most: int, given: bytes = b"") -> bytes:
    """One byte more than `most` shows that there is more. With a failure, it gives nothing."""
    try:
        with subprocess.Popen(
            [*_GIT, *args],
            cwd=root,
            env=host_environment() | _OFFLINE,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as git:
            assert git.stdout
            output = git.communicate(given)[0] if given else git.stdout.read(most + 1)
            if len(output) > most:
                git.kill()
                return output
    except OSError as error:
        raise _Unavailable(f"git could not be run: {error.strerror}.") from None
    return b"" if git.returncode else output


@lru_cache(64)
def _listed(root: Path, commit: str) -> tuple[bytes, list[tuple[bytes, ...]]]:
    """Its message, and for each file the two counts and the two paths."""
    args = [*_DIFF, "--numstat", "-z", "--format=%B", f"{commit}^{{commit}}", "--"]
    message, found, files = _git(root, args, MOST_LISTED).partition(b"\0")
    if not found:
        raise _Unavailable("This repository does not have the commit, so there is no diff.")
    return message, _NUMSTAT.findall(files)


def _generated(root: Path, paths: list[bytes]) -> set[bytes]:
    """By their names, unless the checkout's `linguist-generated` attribute says otherwise."""
    args = ["check-attr", "-z", "--stdin", "linguist-generated"]
    fields = _git(root, args, MOST_LISTED, b"\0".join(paths)).split(b"\0") if paths else []
    said = dict(zip(fields[::3], fields[2::3], strict=False))
    return {
        path
        for path in paths
        if said.get(path) not in (b"unset", b"false")
        and (said.get(path) in (b"set", b"true") or _GENERATED.match_file(_text(path)))
    }


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


@dataclass(frozen=True)
class Differ:
    root: Path
    secrets: Secrets
    cautious: bool
    searched: bool
    lost: list[str]

    def commit(self, change: Change) -> Commit:
        try:
            message, listed = self._list(change)
            generated = _generated(self.root, [path for *_, path in listed])
        except _Unavailable as why:
            return Commit(note=str(why))
        # Last, so that a folder of dependencies does not push the source out of the list.
        ordered = sorted(enumerate(listed), key=lambda file: file[1][-1] in generated)
        files = [
            File(
                number,
                self._masked(path),
                self._masked(was) or None,
                None if added == b"-" else int(added),
                None if removed == b"-" else int(removed),
                path in generated,
            )
            for number, (added, removed, was, path) in ordered[:MOST_FILES]
        ]
        more = f"And {len(listed) - MOST_FILES:,} more files. {_all_of(change)}"
        note = more if len(listed) > MOST_FILES else None
        return Commit(clip(self._masked(message).strip(), 5_000), files, note)

    def diff(self, change: Change, number: int) -> Diff:
        try:
            if number >= len(listed := self._list(change)[1]):
                return Diff(note="The commit has no such file.")
            *_, was, path = listed[number]
            args = [*_DIFF, "--patch", "--format=", f"{change.commit}^{{commit}}", "--"]
            output = _git(self.root, [*args, *filter(None, (was, path))], MOST_BYTES)
        except _Unavailable as why:
            return Diff(note=str(why))
        cut = len(output) > MOST_BYTES
        # Half of a line could be half of a secret, which no mask would match.
        lines = _lines(self._masked(output[: output.rfind(b"\n") + 1]))
        note = None
        if cut or len(lines) > MOST_LINES:
            note = f"This file's diff is cut short. {_all_of(change)}"
        kept = [clip(line, LONGEST_LINE) for line in lines[:MOST_LINES]]
        return Diff(patches.patch(kept, lexer_for(_text(path))) if kept else None, note)

    def _masked(self, data: bytes) -> str:
        return self.secrets.mask(_text(data))

    def _list(self, change: Change) -> tuple[bytes, list[tuple[bytes, ...]]]:
        if not OBJECT_ID.fullmatch(change.commit):
            raise _Unavailable("The log gives something that is no commit's id.")
        if withheld := self._why_withheld(change):
            raise _Unavailable(withheld)
        return _listed(self.root, change.commit)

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


def _all_of(change: Change) -> str:
    return f"`git show {change.commit[:12]}` has all of it."


def _lines(patch: str) -> list[str]:
    """Of the first file. Its path also matches the files of a folder that took its place."""
    lines: list[str] = []
    first, in_hunk = "", False
    for line in patch.strip("\n").split("\n"):
        if line.startswith("diff --git "):
            first, in_hunk = first or line, False
            if line != first:
                break
        elif hunk := patches.HUNK.match(line):
            # git ends it with the first 80 bytes of an earlier line, maybe a part of a secret.
            lines.append(hunk[0])
            in_hunk = True
        elif in_hunk or not (line.startswith(_TOLD_ELSEWHERE) or line in ("", *_USUAL_MODES)):
            lines.append(line)
    return lines
