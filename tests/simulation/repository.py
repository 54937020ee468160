"""The truth about git. Each edit is a piece that nothing else makes, and a tree is a set of them.

Sets of pieces and of commits are the bits of an int: quick, and the same in every process.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from sandreel.events.values import Checkpoint, IgnoredFiles, Reset, SavedWork


def members(bits):
    return [number for number in range(bits.bit_length()) if bits >> number & 1]


@dataclass(slots=True)
class Commit:
    tree: int
    history: int
    """Itself and its ancestors."""
    parents: tuple


@dataclass(slots=True)
class Workspace:
    head: str
    files: int
    baseline: int = 0
    stranded: int = 0
    """Pieces that no save brings back, as in a nested repository."""
    stashed: int = 0
    former: tuple = ()
    offered: str | None = None
    """Where the branch to land on stood at the last refresh."""
    held: dict = field(default_factory=dict)
    """The leftovers that were held back, by the ref of their save."""

    @property
    def pieces(self):
        return self.files | self.stranded | self.stashed


class Repository:
    def __init__(self):
        self.commits, self.refs = {}, {}
        self.kinds = defaultdict(int)
        """All pieces, by what they are."""
        self.checkout = 0
        """The pieces in the user's own folder."""
        self.users = set()
        """The commits that the user made."""
        self.taken_out = defaultdict(int)
        """The pieces that the user took out of each branch."""
        self.ever_landed = 0
        self.copies = {}
        """Commits that were carried over, each with its original."""
        self.active = 0
        """Commits with a message on which a forge would act."""
        self.reworded = {}
        """The copy of each that has been made for that reason."""
        self.reversals = 0
        """Commits that lack pieces of their parent, which the agent never had."""
        self._pieces = 0
        self.branches = {"main": self.commit(0)}

    def piece(self, *kinds):
        piece = 1 << self._pieces
        self._pieces += 1
        for kind in kinds:
            self.kinds[kind] |= piece
        return piece

    def commit(self, tree, *parents):
        number = len(self.commits)
        history = 1 << number
        for parent in parents:
            history |= self.commits[parent].history
        self.commits[f"c{number}"] = Commit(tree, history, parents)
        return f"c{number}"

    def tree(self, commit):
        return self.commits[commit].tree if commit else 0

    def history(self, commit):
        return self.commits[commit].history if commit else 0

    def has(self, tip, commit):
        return not self.history(commit) & ~self.history(tip)

    def resets(self, head):
        undoing = members(self.history(head) & self.reversals)
        return tuple(Reset("c0", self.commits[f"c{n}"].parents[0]) for n in reversed(undoing))

    def clash(self, ours, theirs):
        shared = self.kinds["shared"]
        return bool(ours & ~theirs & shared and theirs & ~ours & shared)

    def passes(self, tree):
        """Each fix mends all the bugs before it. Any two halves make a bug."""
        halves = tree & self.kinds["half"]
        bugs = tree & self.kinds["bug"] | (halves if halves.bit_count() > 1 else 0)
        return bugs.bit_length() <= (tree & self.kinds["fix"]).bit_length()

    def held_by(self, commit):
        """A snapshot also holds what its other parents do."""
        held = self.tree(commit)
        for parent in self.commits[commit].parents:
            held |= self.tree(parent)
        return held

    @property
    def safe(self):
        held = self.checkout
        for commit in (*self.refs.values(), *self.branches.values()):
            held |= self.held_by(commit)
        return held

    def save(self, workspace, ref, leftovers=None, baseline=False):
        """`leftovers` says what becomes of their commit: "head", "hooks" or "hold"."""
        uncommitted = workspace.files & ~self.tree(workspace.head)
        if baseline:
            workspace.baseline |= uncommitted
        uncommitted &= ~workspace.baseline
        workspace.held.pop(ref, None)
        own, waiting = uncommitted, None
        for earlier in workspace.held.values():
            own &= ~earlier
        if leftovers and own and not workspace.stranded:
            commit = self.commit(self.tree(workspace.head) | own, workspace.head)
            if leftovers == "head":
                workspace.head, uncommitted = commit, uncommitted & ~own
            else:
                waiting = self.refs[f"{ref}-leftovers"] = commit
            if leftovers == "hold":
                workspace.held[ref] = own
        head = workspace.head
        stashes = [self.commit(workspace.stashed, head)] if workspace.stashed else []
        snapshot = self.refs[ref] = self.commit(workspace.files, head, *stashes)
        new = self.history(head)
        for tip in (*self.branches.values(), *workspace.former):
            new &= ~self.history(tip)
        ignored = None
        if workspace.files & self.kinds["needs an ignored file"]:
            ignored = IgnoredFiles(f"{ref}-ignored", self.commit(0), ("lib/util.py",), 1)
            self.refs[ignored.ref] = snapshot
        return SavedWork(
            ignored=ignored,
            ref=ref,
            head=head,
            snapshot=snapshot,
            files=f"t{workspace.files:x}",
            commits=tuple(f"c{number}" for number in members(new)),
            resets=self.resets(head),
            dirty=bool(uncommitted),
            extra=bool(stashes),
            leftovers=waiting,
            stranded="There is a nested repository." if workspace.stranded else None,
        )

    def carry(self, checkpoint, onto):
        if checkpoint.snapshot is None or checkpoint.head == onto:
            return Checkpoint(onto, checkpoint.snapshot)
        files = self.tree(checkpoint.snapshot) & ~self.tree(checkpoint.head)
        if self.clash(files, self.tree(onto)):
            return checkpoint
        return Checkpoint(onto, self.commit(self.tree(onto) | files, onto))
