"""Where a run's work starts and where it lands. All that the API knows of a strategy is here.

The machines and the readers of a log know it only as the `GitSpec` that it makes.
"""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, ClassVar, Self

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.git.repository import Repository
from sandreel.events.options import Option, Topic
from sandreel.events.spec import ForgeKind, GitSpec, PullRequestSpec
from sandreel.events.values import Report


@dataclass(frozen=True)
class Start:
    """How the repository stands when a run begins."""

    repository: Repository
    target: str | None
    """The branch that is checked out."""
    commit: str
    """The commit that is checked out."""
    source: str
    """A name for the workspace's branch."""


class Strategy(ABC):
    in_place: ClassVar[bool] = False
    """The agent edits the checkout itself."""

    @property
    def own_branch(self) -> str | None:
        """The branch that no other run may use meanwhile, and that may not be checked out."""
        return None

    @property
    @abstractmethod
    def destination(self) -> str:
        """Where work starts and lands. Fleets' logs store its hash, so it is never reworded."""

    @abstractmethod
    async def git_spec(self, start: Start) -> GitSpec: ...

    @classmethod
    @abstractmethod
    def recorded_as(cls, git: GitSpec) -> Self:
        """The strategy with which a run is resumed."""


@dataclass(frozen=True)
class Merge(Strategy):
    """Land on the branch that is checked out when the run begins.

    With `base`, the work starts from that branch or commit, which lands with it.
    """

    base: str | None = None

    @property
    def destination(self) -> str:
        return f"Merge(base={self.base!r})"

    async def git_spec(self, start: Start) -> GitSpec:
        repository, here = start.repository, start.commit
        if start.target is None:
            raise UsageError(
                "HEAD is detached, so there is no branch to land on; "
                "check one out, or name one with `--branch`."
            )
        base = await commit_of(repository, self.base) if self.base else here
        named = (self.base or "").removeprefix("refs/heads/")
        return GitSpec(
            strategy="merge",
            base=base,
            base_branch=named if named and await repository.tip(named) == base else None,
            branch=start.target,
            ahead=base != here and not await repository.is_ancestor(base, here),
            source_branch=start.source,
            target_branch=start.target,
        )

    @classmethod
    def recorded_as(cls, git: GitSpec) -> Self:
        return cls(git.base if git.ahead else None)


@dataclass(frozen=True)
class Branch(Strategy):
    """Land on this branch, and leave the checkout alone. A new one starts at `base`, or HEAD."""

    name: str
    base: str | None = None

    @property
    def own_branch(self) -> str:
        return self.name

    @property
    def destination(self) -> str:
        return f"Branch(name={self.name!r}, base={self.base!r})"

    async def git_spec(self, start: Start) -> GitSpec:
        tip = await start.repository.tip(self.name)
        base = tip or (await commit_of(start.repository, self.base) if self.base else start.commit)
        return GitSpec(
            strategy="branch",
            base=base,
            branch=self.name,
            ahead=tip is None,
            source_branch=self.name,
            target_branch=start.target,
        )

    @classmethod
    def recorded_as(cls, git: GitSpec) -> Self:
        return cls(git.source_branch, git.base)


@dataclass(frozen=True)
class InPlace(Strategy):
    """Let the agent edit the checkout itself. Its commits go to a ref; HEAD and index stay."""

    in_place = True

    @property
    def destination(self) -> str:
        return "InPlace()"

    async def git_spec(self, start: Start) -> GitSpec:
        return GitSpec(
            strategy="in_place",
            base=start.commit,
            branch=None,
            ahead=False,
            source_branch=start.source,
            target_branch=start.target,
        )

    @classmethod
    def recorded_as(cls, git: GitSpec) -> Self:
        return cls()


@dataclass(frozen=True)
class PullRequest(Strategy):
    """Begin from the remote's `base`, push a branch of the run's own, and open a pull request.

    `base` is by default the remote's default branch. With `branch`, the run goes on from that
    branch and updates its pull request. Without `push`, the work waits there for `Fleet.land`.
    Without `open`, the branch is only pushed, unless it has a pull request already.
    `title` and `task` take the place of what the prompt says. `note` is Markdown of your own,
    which is added to the description as it is.
    """

    base: str | None = None
    remote: str = "origin"
    draft: bool = False
    _: KW_ONLY
    branch: str | None = None
    title: str | None = None
    task: str | None = None
    note: str | None = None
    forge: ForgeKind | None = None
    push: bool = True
    open: bool = True
    _reports: tuple[Report, ...] = field(default=(), repr=False, compare=False)

    @property
    def own_branch(self) -> str | None:
        return self.branch

    @property
    def destination(self) -> str:
        return f"PullRequest{(self.base, self.remote, self.branch, self.push, self.open)}"

    async def git_spec(self, start: Start) -> GitSpec:
        from sandreel.actors.forge.remote import open_remote  # Other runs start without the forges.
        from sandreel.api.settings.pull_request import begin

        remote = await open_remote(start.repository, self.remote, self.base, self.forge)
        branch = start.source if self.branch is None else self.branch
        tip, base, supersedes = await begin(remote, branch)
        return GitSpec(
            strategy="pull_request",
            base=tip or base,
            branch=branch,
            ahead=tip is None,
            source_branch=branch,
            target_branch=remote.base,
            pull_request=PullRequestSpec(
                remote=remote.name,
                base=remote.base,
                forge=remote.address,
                draft=self.draft,
                push=self.push,
                open=self.open,
                title=self.title,
                task=self.task,
                note=self.note,
                reports=self._reports,
                supersedes=supersedes,
            ),
        )

    @classmethod
    def recorded_as(cls, git: GitSpec) -> Self:
        was = git.pull_request
        assert was
        return cls(
            *(was.base, was.remote, was.draft),
            branch=git.branch,
            forge=was.forge.kind,
            push=was.push,
            open=was.open,
            title=was.title,
            task=was.task,
            note=was.note,
        )


STRATEGIES: dict[str, type[Strategy]] = {
    "merge": Merge,
    "branch": Branch,
    "in_place": InPlace,
    "pull_request": PullRequest,
}
"""By the name that a log has for each."""


class StrategyKeys(msgspec.Struct, frozen=True, kw_only=True):
    """The keys of config.toml, and so the flags, that choose a strategy."""

    branch: Annotated[
        str | None, Option(Topic.LANDING, "Land on this branch, and leave the checkout alone.")
    ] = None
    in_place: Annotated[
        bool | None, Option(Topic.LANDING, "Let the agent edit the checkout itself.")
    ] = None
    pull_request: Annotated[
        bool | None,
        Option(
            Topic.PULL_REQUEST,
            "Begin from the remote, push the work on a branch of its own, and open a pull request. "
            "`branch` then names that branch.",
            keyword="PullRequest()",
        ),
    ] = None
    base: Annotated[
        str | None,
        Option(
            Topic.PULL_REQUEST,
            "The remote's branch that the pull request is for.",
            default="the remote's default branch",
            keyword="PullRequest(base=...)",
        ),
    ] = None
    remote: Annotated[
        str | None,
        Option(
            Topic.PULL_REQUEST,
            "The remote to fetch from and push to.",
            default="`origin`",
            keyword="PullRequest(remote=...)",
        ),
    ] = None
    draft: Annotated[
        bool | None,
        Option(Topic.PULL_REQUEST, "Open it as a draft.", keyword="PullRequest(draft=...)"),
    ] = None
    forge: Annotated[
        ForgeKind | None,
        Option(
            Topic.PULL_REQUEST,
            "`github`, `gitlab` or `gitea`, which is also Forgejo.",
            default="found from the remote's address",
            keyword="PullRequest(forge=...)",
        ),
    ] = None

    def make_strategy(self) -> Strategy | None:
        if self.pull_request:
            if self.in_place:
                raise UsageError("`pull_request` and `in_place` exclude each other; give one.")
            remote = "origin" if self.remote is None else self.remote
            return PullRequest(
                self.base, remote, bool(self.draft), branch=self.branch, forge=self.forge
            )
        if self.pull_request is None and (self.base or self.remote or self.draft):
            raise UsageError("`base`, `remote` and `draft` need `pull_request`; give that too.")
        if self.branch is not None and self.in_place:
            raise UsageError("`branch` and `in_place` exclude each other; give one.")
        if self.branch is not None:
            return Branch(self.branch)
        return InPlace() if self.in_place else None


async def commit_of(repository: Repository, rev: str) -> str:
    if commit := await repository.resolve(rev):
        return commit
    raise UsageError(f"There is no branch or commit {rev!r} to start from; name one that exists.")
