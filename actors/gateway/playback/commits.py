"""Make the workspace's git history look as it did to the original's agent.

A commit's hash depends on who made it, and when. So once the agent has made a commit that
equals one of the original's in its tree, parents and message, its branches move to that one.
Hashes that the model quotes, or writes into a file, are then right as they are. No file
changes by this, so it cannot make two trees look the same.
"""

import base64
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from sandreel.actors.git.repository import Repository, lines
from sandreel.actors.sandbox.capture import capture
from sandreel.actors.sandbox.protocol import Box, Command

MOST_COMMITS = 2000
_Identity: TypeAlias = tuple[bytes, tuple[bytes, ...], bytes]
_GIT = 'git() { command git -c core.hooksPath=/dev/null "$@"; }\n'
_REWIND = _GIT + (
    '[ -z "$1" ] || [ "$(git symbolic-ref -q HEAD)" = "$1" ] || git update-ref "$1" "$2"\n'
    'git for-each-ref --format="%(objectname)"; git rev-parse HEAD'
)
_SURVEY = _GIT + (
    "for one in MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD BISECT_LOG rebase-merge rebase-apply; do\n"
    '  [ ! -e "$(git rev-parse --git-path $one)" ] || exit 1\n'
    "done\n"
    'git for-each-ref --format="%(objectname) %(refname)" refs/heads refs/tags\n'
    'git symbolic-ref -q HEAD >/dev/null || echo "$(git rev-parse HEAD) HEAD"\n'
    "echo\n"
    "git rev-list --reverse --topo-order --ignore-missing --branches HEAD --stdin |\n"
    "  git cat-file --batch"
)
_ADOPT = _GIT + (
    "while read -r verb first second third; do case $verb in\n"
    '  write) echo "$first" | base64 -d | git hash-object -t commit -w --stdin ;;\n'
    '  move) git update-ref --no-deref "$first" "$second" "$third" ;;\n'
    "esac || exit; done"
)


class _Commit(NamedTuple):
    id: bytes
    raw: bytes

    def identity(self, twins: Mapping[bytes, bytes]) -> _Identity:
        head, _, message = self.raw.partition(b"\n\n")
        fields = [line.partition(b" ")[::2] for line in head.split(b"\n")]
        parents = tuple(twins.get(value, value) for name, value in fields if name == b"parent")
        return dict(fields).get(b"tree", b""), parents, message


def _commits(batch: bytes) -> list[_Commit]:
    """From the output of `git cat-file --batch`, as far as it makes sense."""
    found, at = [], 0
    while (end := batch.find(b"\n", at)) > 0:
        words = batch[at:end].split()
        if len(words) != 3 or not words[2].isdigit():
            break
        at = end + int(words[2]) + 2
        found.append(_Commit(words[0], batch[end + 1 : at - 1]))
    return found


class Commits:
    def __init__(self, originals: Iterable[_Commit] = ()) -> None:
        self._originals = {one.identity({}): one for one in originals}
        self._before: list[bytes] = []

    @classmethod
    async def read(cls, repository: Repository, ends: Iterable[str], base: str) -> "Commits":
        """Those of the original, which lie between `base` and these."""
        wanted = lines([*ends, f"^{base}"])
        listed = await repository.run("rev-list", f"-{MOST_COMMITS}", "--stdin", stdin=wanted)
        batch = await repository.run("cat-file", "--batch", stdin=listed.stdout)
        return cls(_commits(batch.stdout))

    async def rewind(
        self, box: Box, env: Mapping[str, str], target: str | None, tip: str | None
    ) -> None:
        """The target branch has moved on since, and may even hold the original's result."""
        ref = f"refs/heads/{target}" if target and tip else ""
        done = await capture(box, Command(("sh", "-c", _REWIND, "sh", ref, tip or ""), env))
        self._before = done.stdout.split()

    async def adopt(self, box: Box, env: Mapping[str, str]) -> list[str]:
        """All of the agent's new commits or none, so that its branches keep their shared past."""
        if not (self._originals and self._before):
            return []
        known = b"".join(b"^%s\n" % commit for commit in self._before)
        survey = await capture(box, Command(("sh", "-c", _SURVEY), env, known))
        refs, _, batch = survey.stdout.partition(b"\n\n")
        twins, script = dict[bytes, bytes](), list[bytes]()
        for commit in _commits(batch):
            if not (original := self._originals.get(commit.identity(twins))):
                return []
            twins[commit.id] = original.id
            script.append(b"write %s\n" % base64.b64encode(original.raw))
        for commit_id, _, ref in (line.partition(b" ") for line in refs.splitlines()):
            if twins.get(commit_id, commit_id) != commit_id:
                script.append(b"move %s %s %s\n" % (ref, twins[commit_id], commit_id))
        if survey.code or not twins:
            return []
        if (await capture(box, Command(("sh", "-c", _ADOPT), env, b"".join(script)))).code:
            return []
        self._before += twins.values()
        return [commit.decode() for commit in twins.values()]
