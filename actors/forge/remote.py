"""The user's remote: its branches through git, with the user's credentials, and its forge.

A fetch writes only remote-tracking refs. A push only ever adds commits to a branch.
"""

import re
from dataclasses import dataclass
from functools import cached_property, partial

import trio

from sandreel.actors.concurrency import once
from sandreel.actors.errors import GitError, UsageError
from sandreel.actors.forge.address import connect, find_forge
from sandreel.actors.forge.api import ForgeFault
from sandreel.actors.forge.protocol import Forge
from sandreel.actors.git.config import text_if_any
from sandreel.actors.git.host import Answer
from sandreel.actors.git.locks import merge_queue
from sandreel.actors.git.repository import Repository, lines, printable
from sandreel.actors.git.rewriting import merge, merge_base
from sandreel.actors.git.transfer import lfs_names
from sandreel.events.spec import ForgeAddress, ForgeKind

PATIENCE = 1800.0
"""Seconds for one fetch or push."""
MOST_FORMER = 200
# git has one exit code for all that keeps it from a server.
_DENIED = re.compile(
    r"Authentication failed|could not read (Username|Password)|Permission denied|error: 40[134]"
    r"|Host key verification failed|not found|submodule paths contain changes|is not a git command",
)
_STALL = ("-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=300")


@dataclass(frozen=True)
class Remote:
    repo: Repository
    name: str
    base: str
    address: ForgeAddress

    @cached_property
    def forge(self) -> Forge:
        return connect(self.address)

    @property
    def base_ref(self) -> str:
        return self.ref(self.base)

    def ref(self, branch: str) -> str:
        return f"refs/remotes/{self.name}/{branch}"

    async def fetch(self, branch: str | None = None) -> tuple[str, str | None]:
        """Where the base stands on the remote, and where `branch` does if it is there."""
        names = [self.base, *filter(None, [branch])]
        listed = await _ask(self.repo, self.name, "ls-remote", (), *map(_head, names))
        tips = {ref: oid for oid, _, ref in (r.partition("\t") for r in listed.text.splitlines())}
        if _head(self.base) not in tips:
            raise ForgeFault(f"{self.name} has no branch {self.base}; push it, or set `base`.")
        there = [name for name in names if _head(name) in tips]
        # Two fetches of one ref would fail each other, and the first may do for both.
        async with merge_queue(self.repo, f"fetch from {self.name}"):
            have = await self.repo.refs(*map(self.ref, there))
            if any(have.get(self.ref(name)) != tips[_head(name)] for name in there):
                await self._fetch(there)
                have = await self.repo.refs(*map(self.ref, there))
            base, tip = have[self.base_ref], have[self.ref(there[1])] if there[1:] else None
        if tip and not await merge_base(self.repo, base, tip):
            await self.deepen()
        return base, tip

    async def deepen(self) -> bool:
        """Fetch the history that a shallow clone lacks. False if that brought nothing."""
        shallow = self.repo.common_dir / "shallow"
        async with merge_queue(self.repo, f"fetch from {self.name}"):
            if before := text_if_any(shallow):
                await self._fetch([self.base], "--unshallow")
            return text_if_any(shallow) != before

    async def former(self, branch: str) -> list[str]:
        """Where the remote's branch is known to have stood."""
        ref = self.ref(branch)
        # An entry names only its new commit, and a clone makes no entry for the first.
        args = ("rev-list", "--walk-reflogs", f"--max-count={MOST_FORMER}", ref, "--")
        entries = (await self.repo.run(*args, accept=(128,))).text.split()
        first = await self.repo.resolve(f"{ref}@{{{len(entries)}}}")
        return list(dict.fromkeys([*entries, *filter(None, [first])]))

    async def default_branch(self) -> str | None:
        return await _default_branch(self.repo, self.name)

    async def _fetch(self, branches: list[str], *more: str) -> None:
        flags = ("--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--refmap=", *more)
        specs = (f"+{_head(name)}:{self.ref(name)}" for name in branches)
        await _ask(self.repo, self.name, "fetch", (*flags, "--no-recurse-submodules"), *specs)

    async def conflicts(self, branch: str) -> tuple[str, ...]:
        """The paths in which the remote's branch conflicts with the base. Forges say so late."""
        base, tip = await self.fetch(branch)
        return (await merge(self.repo, base, tip))[1] if tip else ()

    async def push(self, branch: str, old: str | None, commit: str, *, trial: bool = False) -> bool:
        """Move the remote's branch from `old` on to `commit`. False if it is no longer at `old`."""
        if branch == self.base or (old and not await self.repo.is_ancestor(old, commit)):
            raise ForgeFault(f"A push to {branch} would change the base or drop commits.")
        if not trial:
            await self._push_large_files(commit)
        flags = (
            *("--porcelain", "--no-verify", "--no-follow-tags"),
            # A commit of a submodule that is only here would leave the branch broken.
            *(
                ("--dry-run", "--recurse-submodules=no")
                if trial
                else ("--recurse-submodules=check",)
            ),
            f"--force-with-lease={_head(branch)}:{old or ''}",
        )
        spec = f"{commit}:{_head(branch)}"
        answer = await _ask(self.repo, self.name, "push", flags, spec, may_fail=True)
        if not answer.code:
            if not trial:  # git does this only for the branches that the clone fetches.
                await self.repo.run("update-ref", self.ref(branch), commit, accept=(1, 128))
            return True
        verdict = next((row for row in answer.text.splitlines() if row.startswith("!\t")), None)
        if verdict is None:
            raise _fault(self.name, "push", answer)
        if "(stale info)" in verdict or (await self.fetch(branch))[1] != old:
            return False
        said = _brief(f"{verdict.rpartition(chr(9))[2]} {answer.stderr}")
        raise ForgeFault(f"{self.name} refused the push to {branch}: {said}")

    async def _push_large_files(self, commit: str) -> None:
        """Git LFS would do this in a hook."""
        store = await self.repo.lfs_store()
        if store.is_dir():
            names = await lfs_names(self.repo, [commit, f"^{self.base_ref}"])
            if ids := [(store / name).name for name in names if (store / name).is_file()]:
                args = ("lfs", "push", "--object-id", "--stdin", self.name)
                answer = await _within_patience(self.repo, self.name, args, lines(ids))
                if answer.code:
                    raise _fault(self.name, "lfs push", answer)

    async def try_access(self, branch: str) -> None:
        """Raise if a new branch could not be pushed, or get a pull request. It changes nothing."""
        if not await self.forge.can_push():
            raise ForgeFault(
                f"Your login has no write access to {self.address.path} on {self.address.server}."
            )
        await self.push(branch, None, self.base_ref, trial=True)


async def open_remote(
    repo: Repository, name: str = "origin", base: str | None = None, forge: ForgeKind | None = None
) -> Remote:
    """Without a `base`, the remote is asked for its default branch."""
    address = await find_forge(repo, name, forge)
    if base is None:
        base = await once(("default", repo.root, name), partial(_default_branch, repo, name))
        if base is None:
            raise UsageError(f"{name} has no default branch; push one, or set `base`.")
    elif "\0" in base or (await repo.run("check-ref-format", _head(base), accept=(1,))).code:
        raise UsageError(f"{base!r} cannot be a branch's name; give `base` one like main.")
    return Remote(repo, name, base, address)


async def _default_branch(repo: Repository, remote: str) -> str | None:
    listed = await _ask(repo, remote, "ls-remote", ("--symref",), "HEAD")
    found = re.match(r"ref: refs/heads/(\S+)\tHEAD", listed.text)
    return found[1] if found else None


def _head(branch: str) -> str:
    return f"refs/heads/{branch}"


async def _ask(
    repo: Repository,
    remote: str,
    verb: str,
    flags: tuple[str, ...],
    *refs: str,
    may_fail: bool = False,
) -> Answer:
    args = (*_STALL, "-c", f"remote.{remote}.mirror=false", verb, *flags, "--", remote, *refs)
    answer = await _within_patience(repo, remote, args)
    if answer.code and not may_fail:
        raise _fault(remote, verb, answer)
    return answer


async def _within_patience(
    repo: Repository, remote: str, args: tuple[str, ...], stdin: bytes | None = None
) -> Answer:
    with trio.move_on_after(PATIENCE):
        try:
            return await repo.run(*args, stdin=stdin, accept=range(256))
        except GitError as error:
            raise ForgeFault(str(error), transient=True) from None
    raise ForgeFault(f"git got no answer from {remote} in {PATIENCE:g} s.", transient=True)


def _fault(remote: str, verb: str, answer: Answer) -> ForgeFault:
    said = _brief(answer.stderr) or f"exit code {answer.code}."
    transient = not _DENIED.search(answer.stderr)
    return ForgeFault(f"`git {verb} {remote}` failed: {said}", transient=transient)


def _brief(text: str) -> str:
    return printable(re.sub(r"(?<=://)[^/\s]*@", "", " ".join(text.split()))[:600])
