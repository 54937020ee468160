"""A forge acts on the message of a commit that it is sent. An agent's is to stay text.

Only what closes an issue or mentions someone is changed, since that gives the commit a new id.
An address in a trailer and a plain reference to an issue stay as they are.
"""

import re

from sandreel.actors.git.repository import Repository
from sandreel.actors.git.rewriting import copy_commit, walk
from sandreel.events.patterns import lazy_pattern
from sandreel.events.pull_requests import JOINER
from sandreel.events.spec import GitSpec
from sandreel.events.values import Carried

_ISSUE = (
    r"(?:[\w./-]{0,200}[#!]|https?://\S{1,500}?/|[A-Z][A-Z0-9_]{1,20}-|g[hl]-|\[issue:\S{0,200}?)"
    r"[0-9]+\b\]?"
)
# The default keywords of GitHub, GitLab and Gitea. On GitLab one may stand before a list.
_CLOSING = lazy_pattern(
    r"\b(?i:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed|ing)?"
    rf"|reopen(?:s|ed)?)\b[:\s]++(?:(?:issues?\s+)?{_ISSUE}[,\s]*+(?:and\s+)?)+"
)
_NUMBER = lazy_pattern(r"(?<=[#!/:-])(?=[0-9])")
_MENTION = lazy_pattern(r"(?<=@)(?<![\w+]@)(?=\w)", re.ASCII)


def inert_message(message: bytes) -> bytes:
    text = message.decode(errors="surrogateescape")
    text = _CLOSING.sub(lambda found: _NUMBER.sub(JOINER, found[0]), text)
    return _MENTION.sub(JOINER, text).encode(errors="surrogateescape")


async def has_active_message(repo: Repository, git: GitSpec, old: str, new: str) -> bool:
    args = ("log", "-z", "--no-show-signature", "--encoding=none", "--format=%B")
    printed = (await repo.run(*args, new, "--not", old, git.base, "--remotes", "--")).stdout
    return inert_message(printed) != printed


async def reword(repo: Repository, git: GitSpec, old: str, work: Carried) -> Carried:
    """The same history, with inert messages in the commits that neither `old` nor a remote has.

    Others come out as they were, unless they are built on a changed one.
    """
    known = (old, git.base, *(await repo.refs("refs/remotes")).values())
    moved: dict[str, str] = {}
    for commit, parents in (await walk(repo, [work.commit], known)).items():
        headers, _, message = (await repo.run("cat-file", "commit", commit)).stdout.partition(
            b"\n\n"
        )
        if (inert := inert_message(message)) != message or not moved.keys().isdisjoint(parents):
            tree = headers.partition(b"\n")[0].removeprefix(b"tree ").decode()
            onto = [moved.get(parent, parent) for parent in parents]
            moved[commit] = await copy_commit(repo, commit, tree, onto, inert)
    copies = {moved.get(copy, copy): original for copy, original in work.copies.items()}
    return Carried(work.head, moved.get(work.commit, work.commit), copies)
