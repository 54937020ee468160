"""What blame asks of git. It only reads, and runs none of the repository's diff drivers."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sandreel.actors.errors import GitError, UsageError
from sandreel.actors.git.host import host_environment
from sandreel.actors.git.repository import lines
from sandreel.replay.logs.ids import OBJECT_ID

_PATCH = ("--no-ext-diff", "--no-textconv", "--no-renames", "--full-index", "-r", "-p", "-U0")


@dataclass(frozen=True)
class Commit:
    """Times are Unix times. A rebase and a cherry-pick keep `written`, and renew `committed`."""

    id: str
    parents: tuple[str, ...]
    author: str
    written: int
    committed: int
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


@dataclass(frozen=True)
class Line:
    """`commit` last changed it, and there the file was at `path`. Uncommitted, it has none."""

    commit: str | None
    path: str
    text: bytes
    boundary: bool = False
    number: int = 0
    """In `commit`."""


class History:
    def __init__(self, cwd: Path) -> None:
        self.root = cwd
        if not (top := self._text("rev-parse", "--show-toplevel", check=False)):
            raise UsageError(f"{cwd} is not in a git checkout; run this in one.")
        self.root = Path(top).resolve()

    def _run(self, *args: str, stdin: bytes = b"", check: bool = True) -> bytes:
        env = host_environment() | {"GIT_LITERAL_PATHSPECS": "1"}
        try:
            done = subprocess.run(
                ["git", *args], cwd=self.root, env=env, input=stdin, capture_output=True
            )
        except OSError as error:
            raise GitError(f"git could not be run in {self.root}: {error}.") from error
        if done.returncode and check:
            raise GitError(f"git {args[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return b"" if done.returncode else done.stdout

    def _text(self, *args: str, stdin: bytes = b"", check: bool = True) -> str:
        return os.fsdecode(self._run(*args, stdin=stdin, check=check)).removesuffix("\n")

    def checkouts(self) -> list[Path]:
        fields = self._text("worktree", "list", "--porcelain", "-z").split("\0")
        others = [Path(one[9:]).resolve() for one in fields if one.startswith("worktree ")]
        return list(dict.fromkeys([self.root, *others]))

    def is_shallow(self) -> bool:
        return self._text("rev-parse", "--is-shallow-repository") == "true"

    def resolve(self, name: str) -> Commit | None:
        # In two steps, as a suffix would become part of the pattern in `:/text`.
        for suffix in ("", "^{commit}"):
            args = ("rev-parse", "--quiet", "--verify", "--end-of-options", name + suffix)
            name = self._text(*args, check=False)
        return next(iter(self.commits([name])), None)

    def commits(self, ids: Iterable[str]) -> list[Commit]:
        """Those that the repository has, in the order given."""
        if not (wanted := _checked(ids)):
            return []
        args = ("log", "--no-walk=unsorted", "--ignore-missing", "--stdin", "--no-show-signature")
        form = ("-z", "--encoding=UTF-8", "--format=%H%n%P%n%an <%ae>%n%at%n%ct%n%B", "--")
        found = []
        for entry in self._run(*args, *form, stdin=lines(wanted)).split(b"\0")[:-1]:
            id, parents, author, *times, message = entry.decode(errors="replace").split("\n", 5)
            written, committed = (int(time or 0) for time in times)
            found.append(Commit(id, tuple(parents.split()), author, written, committed, message))
        return found

    def between(self, tips: Iterable[str], bases: Iterable[str]) -> list[str]:
        """The commits under `tips` and not under `bases`, oldest first."""
        revisions = [*_checked(tips), *(f"^{base}" for base in _checked(bases))]
        args = ("rev-list", "--reverse", "--topo-order", "--ignore-missing", "--stdin")
        return self._text(*args, stdin=lines(revisions)).split()

    def merge_base(self, one: str, other: str) -> str | None:
        return self._text("merge-base", *_checked([one, other]), check=False) or None

    def saved_refs(self) -> list[tuple[str, list[str]]]:
        """Each ref of saved work, with its snapshot and that commit's parents."""
        form = "--format=%(refname) %(objectname) %(parent)"
        rows = map(str.split, self._text("for-each-ref", form, "refs/sandreel/").splitlines())
        return [(ref, ids) for ref, *ids in rows if not ref.startswith("refs/sandreel/pins/")]

    def paths(self, commit: str) -> list[str]:
        args = ("diff-tree", "-z", "-r", "--root", "--no-renames", "--no-commit-id", "--name-only")
        return self._text(*args, commit, "--").split("\0")[:-1]

    def patch_id(self, commit: Commit, since: str | None = None) -> str | None:
        """Names a change whatever the lines around it. A merge and an empty commit have none."""
        if not since and len(commit.parents) != 1:
            return None
        patch = self._run("diff-tree", *_PATCH, since or commit.parents[0], commit.id, "--")
        return self._text("patch-id", "--stable", stdin=patch).partition(" ")[0] or None

    def occurrences(self, line: Line, commit: str) -> int:
        """How often the line's file has its text at that commit."""
        if not OBJECT_ID.fullmatch(commit):
            return 0
        content = self._run("cat-file", "blob", f"{commit}:{line.path}", check=False)
        return _split(content).count(line.text)

    def adds(self, line: Line, before: Iterable[str], after: str) -> bool:
        had = max((self.occurrences(line, commit) for commit in before), default=0)
        return self.occurrences(line, after) > had

    def line(self, file: Path, number: int) -> Line:
        file = file.resolve()
        if not file.is_relative_to(self.root) or History(file.parent).root != self.root:
            raise UsageError(
                f"{file} is not a file of {self.root} itself. For one in a submodule, blame the "
                "commit that moved the submodule."
            )
        path, content = str(file.relative_to(self.root)), _split(file.read_bytes())
        if not 1 <= number <= len(content):
            raise UsageError(f"{path} has no line {number}; its last is {len(content)}.")
        uncommitted = Line(None, path, content[number - 1])
        if not self.resolve("HEAD") or not self._run("ls-files", "--with-tree=HEAD", "--", path):
            return uncommitted
        args = ("-c", "core.quotePath=true", "blame", "--porcelain", "--no-ignore-revs-file")
        answer = self._run(*args, "--no-textconv", f"-L{number},{number}", "--", path).split(b"\n")
        commit = answer[0].split()[0].decode()
        if not commit.strip("0"):
            return uncommitted
        then = next(field[9:] for field in answer if field.startswith(b"filename "))
        if then.startswith(b'"'):  # Quoted as in C, with a byte to each octal escape.
            then = then[1:-1].decode("unicode_escape").encode("latin-1")
        number = int(answer[0].split()[1])
        return Line(commit, os.fsdecode(then), uncommitted.text, b"boundary" in answer, number)

    def writer(self, line: Line, squashed: list[Commit]) -> list[Commit]:
        """The one of these, oldest first, that wrote a line of their squash, if any did."""
        adding = [one for one in squashed if self.adds(line, one.parents, one.id)]
        if len(adding) < 2:
            return adding
        # The file has this text more than once. Where it is as in the squash, its number tells.
        tip = squashed[-1].id
        blobs = (f"{commit}:{line.path}" for commit in (tip, line.commit))
        if len(set(self._text("rev-parse", *blobs, check=False).split())) == 1:
            args = ("blame", "--porcelain", "--no-ignore-revs-file", "--no-textconv")
            answer = self._text(*args, f"-L{line.number},{line.number}", tip, "--", line.path)
            adding = [one for one in adding if answer.startswith(one.id)] or adding
        return adding[-1:]


def _split(content: bytes) -> list[bytes]:
    """Lines as git counts them, the same whichever ending the checkout gives them."""
    found = content.removesuffix(b"\n").split(b"\n") if content else []
    return [line.removesuffix(b"\r") for line in found]


def _checked(ids: Iterable[str]) -> list[str]:
    return list(filter(OBJECT_ID.fullmatch, dict.fromkeys(ids)))
