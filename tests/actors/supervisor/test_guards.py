"""What must not land."""

import pytest

from tests.support.repos import commit, git, write
from tests.support.scenario import failed, run

VALUE = "sk-0123456789abcdef"
ENV = {"MY_TOKEN": VALUE}


@pytest.mark.parametrize(
    "script",
    [
        'echo "key = $MY_TOKEN" >left-over',
        'work a "$MY_TOKEN"; git rm -q a; git commit -qm "Take it out"',
        pytest.param('git commit -q --allow-empty -m "Use $MY_TOKEN"', marks=pytest.mark.slow),
        pytest.param('work "$MY_TOKEN" text', marks=pytest.mark.slow),
        pytest.param("printf '\\0%s\\0' \"$MY_TOKEN\" >binary", marks=pytest.mark.slow),
    ],
)
async def test_a_secret_in_the_commits_gets_onto_no_branch(repo, script):
    before = git(repo, "for-each-ref", "refs/heads")
    result = await failed(repo, script, "secret", env=ENV)
    assert git(repo, "for-each-ref", "refs/heads") == before
    assert "MY_TOKEN" in result.error.message and VALUE not in result.log.read_text()
    assert git(repo, "rev-list", f"main..{result.saved_ref}^")


async def test_a_secret_lands_if_allowed_and_after_that_blocks_nothing(repo):
    assert (await run(repo, 'work a "$MY_TOKEN"', env=ENV, allow_secrets=True)).commits
    assert (await run(repo, "work a more", env=ENV)).commits


async def test_a_path_that_the_policy_protects_does_not_land(repo):
    commit(repo, {"ci/run": "safe\n"})
    write(repo, {".sandreel/policy.toml": 'protected_paths = ["ci/"]\n'})
    result = await failed(repo, "git mv ci/run elsewhere", "protected_path", allow_protected=True)
    assert "ci/run" in result.error.message and (repo / "ci/run").exists()
    assert (await run(repo, "work other")).commits
