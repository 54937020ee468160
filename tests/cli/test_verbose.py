import re

import pytest

from tests.support import engines
from tests.support.scenario import agent_flags, cli


def calls(stderr):
    return set(re.findall(r'^level=debug event=(\w+) call="?([\w -]+)"? seconds=\d', stderr, re.M))


def test_verbose_shows_git_and_lock_calls(repo):
    shown = calls(cli(repo, "run", "--prompt", "Go.", *agent_flags("work a"), "--verbose").stderr)
    assert {("git", "rev-parse"), ("lock", "wait for the merge queue")} <= shown


@pytest.mark.slow
def test_verbose_shows_engine_calls(repo):
    image = engines.sandbox_named("docker").image
    flags = (*agent_flags("work a", "docker"), "--image", image)
    assert ("engine", "attach") in calls(
        cli(repo, "--verbose", "run", "--prompt", "Go.", *flags).stderr
    )
