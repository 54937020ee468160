"""The comments on an issue or a pull request: people's, and those that Sandreel leaves.

Sandreel's own begin with a hidden mark, from which any clone learns what has been asked and
answered. They cannot be told by their author, who may be the user.
"""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import msgspec

from sandreel.actors.forge.protocol import Comment
from sandreel.actors.landing.description import quoted
from sandreel.events.pull_requests import JOINER
from sandreel.events.spec import BLOCKED_SIGNAL, DEFAULT_SIGNAL

LONGEST = 8000
"""How many characters of an agent's words are posted."""

_MARK = re.compile(r"<!-- sandreel (\{.*?\}) -->")
_QUOTED = re.compile(r"^(`{3,})text\n(.*?)\n\1$", re.DOTALL | re.MULTILINE)
# The forges' own logins for a workflow of the repository, which are nobody's collaborators.
_WORKFLOWS = ("github-actions[bot]", "gitea-actions", "forgejo-actions")


class Mark(msgspec.Struct, frozen=True, omit_defaults=True):
    """`subject` is the run that asked or answered, or the pull request that was merged.

    `feedback` are the ids of the comments and failed jobs that the agent was given. `digests` are
    those of a task that asks: as its own clone has it, and as any other would.
    """

    kind: Literal["question", "answer", "merged"]
    subject: str
    digests: tuple[str, ...] = ()
    feedback: tuple[str, ...] = ()


@dataclass(frozen=True)
class Question:
    mark: Mark
    comment: Comment
    replies: list[Comment]

    @property
    def text(self) -> str:
        return words_of(self.comment)


@dataclass(frozen=True)
class Thread:
    """`name` tells it from the task's other threads."""

    name: str
    comments: list[Comment]
    send: Callable[[str], Awaitable[None]]

    @property
    def remarks(self) -> list[Comment]:
        """What people with write access have written, and not withdrawn."""
        return [
            one
            for one in self.comments
            if one.can_write and not (one.resolved or one.approves or _MARK.match(one.body))
        ]

    @property
    def marks(self) -> list[tuple[Mark, Comment]]:
        return [(mark, one) for one in self.comments if (mark := _mark_of(one))]

    @property
    def answered(self) -> set[str]:
        return {id for mark, _ in self.marks if mark.kind == "answer" for id in mark.feedback}

    @property
    def question(self) -> Question | None:
        """The agent's, if that is the last that Sandreel said. All it has not seen is a reply."""
        for mark, comment in self.marks[-1:]:
            if mark.kind == "question":
                seen = self.answered.union(mark.feedback)
                return Question(mark, comment, [one for one in self.remarks if one.id not in seen])
        return None

    async def post(self, mark: Mark, before: str, words: str = "", after: str = "") -> None:
        """Once, however often it is called. `words` are an agent's, and stay text."""
        if mark not in (posted for posted, _ in self.marks):
            for signal in (DEFAULT_SIGNAL, BLOCKED_SIGNAL):
                words = words.replace(signal, "")
            hidden = f"<!-- sandreel {msgspec.json.encode(mark).decode()} -->"
            said = words.strip() and quoted(words.strip()[-LONGEST:])
            await self.send("\n\n".join(filter(None, (hidden, before, said, after))))


def _mark_of(comment: Comment) -> Mark | None:
    if (comment.can_write or comment.author in _WORKFLOWS) and (found := _MARK.match(comment.body)):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(found[1], type=Mark)
    return None


def fenced(text: str) -> str:
    """For a prompt: as a code block that nothing in it can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def words_of(own: Comment) -> str:
    found = _QUOTED.search(own.body.replace("\r\n", "\n"))
    return found[2].replace(JOINER, "") if found else ""


def for_prompt(comment: Comment) -> str:
    line = f", line {comment.line}" if comment.line else ""
    place = f" on {comment.path}{line}" if comment.path else ""
    return f"{comment.author} wrote{place}:\n\n{comment.body.strip()}"
