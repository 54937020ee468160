"""What the host's git can say about a candidate, for the check to decide on."""

import re
from typing import TypeAlias

from sandreel.actors.git.proposed import proposed_by
from sandreel.actors.git.repository import printable
from sandreel.actors.job import Job
from sandreel.actors.landing.definition import Definition
from sandreel.actors.landing.versions import Versions, commit_with, files_of
from sandreel.events.base import Fact
from sandreel.events.checks import (
    DefinitionCompared,
    DefinitionRequested,
    OverlayBuilt,
    OverlayRequested,
)
from sandreel.events.values import ChangedTests

CheckQuestion: TypeAlias = DefinitionRequested | OverlayRequested

_TEST = re.compile(
    r"""(^|/)(tests?|specs?|__tests__|__snapshots__|testdata|e2e)/
      | (^|[/._-])(tests?|spec)([._-][^/]*)?\.\w+$
      | [a-z\d](Tests?|Spec|IT)\.(java|kt|scala|cs|swift|php)$
      | (^|/)(conftest\.py|\.?pytest\.ini|(jest|vitest|playwright)\.config\.\w+|\.mocharc\.\w+)$
      | \.(bats|feature)$""",
    re.VERBOSE,
)


def is_test(path: str) -> bool:
    """By the usual names of tests, and of the settings that choose which of them run."""
    return bool(_TEST.search(path))


async def find_out(job: Job, question: CheckQuestion) -> Fact:
    repo, spec = job.repository, job.spec
    if isinstance(question, OverlayRequested):
        files = await files_of(repo, question.files)
        return OverlayBuilt(await commit_with(repo, question.commit, files, "With ignored files"))
    assert spec.rules.check
    versions = await Versions.of(repo, question.commit, question.tip, spec.git.base, question.own)
    if proposed := await proposed_by(repo, spec.git, question.commit):
        versions = versions.only(proposed.paths)
    earlier = await Definition(versions).earlier(spec.rules.check) if versions.before else {}
    restored = None
    if earlier:
        restored = await commit_with(repo, question.commit, earlier, "With the earlier check")
    tests = sorted(p for p in versions.unlanded if versions.before.get(p) and is_test(p))
    return DefinitionCompared(
        tuple(map(printable, sorted(earlier))),
        restored,
        ChangedTests(
            tuple(printable(path) for path in tests if path not in versions.deleted),
            tuple(printable(path) for path in tests if path in versions.deleted),
        ),
    )
