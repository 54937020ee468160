"""What must not land."""

import pytest

from tests.actors.git.harness import land, slow, worked
from tests.support.repos import commit, git, make_repo, write
from tests.support.scenario import failed, run

VALUE = "sk-0123456789abcdef"
ENV = {"MY_TOKEN": VALUE}


@pytest.mark.parametrize(
    "script", ['echo "key = $MY_TOKEN" >left-over; say $DONE', *slow('work "$MY_TOKEN" text')]
)
async def test_a_secret_in_a_runs_work_gets_onto_no_branch_and_into_no_log(repo, script):
    before = git(repo, "for-each-ref", "refs/heads")
    result = await failed(repo, script, "secret", env=ENV)
    assert git(repo, "for-each-ref", "refs/heads") == before
    assert "MY_TOKEN" in result.error.message and VALUE not in result.log.read_text()
    assert git(repo, "rev-list", f"main..{result.saved_ref}^")


@pytest.mark.parametrize(
    "script",
    [
        f'work a {VALUE}; git rm -q a; git commit -qm "Take it out"',
        f"work conflicting {VALUE}",
        *slow(
            f'git commit -q --allow-empty -m "Use {VALUE}"',
            f"printf '\\0%s\\0' {VALUE} >binary; git add binary; git commit -qm Binary",
        ),
    ],
)
async def test_a_secret_anywhere_in_the_commits_gets_onto_no_branch(repo, script):
    head = worked(repo, script)
    commit(repo, {"conflicting": "mine\n"})
    before = git(repo, "for-each-ref", "refs/heads")
    failure = await land(repo, head, secrets=ENV)
    assert git(repo, "for-each-ref", "refs/heads") == before
    assert failure.kind == "secret" and "MY_TOKEN" in failure.message
    assert VALUE not in failure.message


async def test_a_secret_lands_if_allowed_and_after_that_blocks_nothing(repo):
    assert (await run(repo, 'work a "$MY_TOKEN"', env=ENV, allow_secrets=True)).commits
    head = worked(repo, "echo more >> a; git commit -qam More")
    assert await land(repo, head, secrets=ENV) == "moved"


async def test_a_path_that_the_policy_protects_does_not_land(repo):
    commit(repo, {"ci/run": "safe\n"})
    write(repo, {".sandreel/policy.toml": 'protected_paths = ["ci/"]\n'})
    result = await failed(
        repo, "git mv ci/run elsewhere; say $DONE", "protected_path", allow_protected=True
    )
    assert "ci/run" in result.error.message and (repo / "ci/run").exists()
    assert await land(repo, worked(repo, "work other"), protected_paths=("ci/",)) == "moved"


@pytest.mark.slow
async def test_a_submodules_commits_are_guarded_too(repo, tmp_path):
    lib = make_repo(tmp_path / "lib")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", lib, "lib")
    git(repo, "commit", "-m", "Add lib")
    git(repo / "lib", "config", "user.name", "")  # Only the outer repository knows the user.
    write(repo, {".sandreel/policy.toml": 'protected_paths = ["*.pem"]\n'})
    await failed(repo, 'cd lib; work a "$MY_TOKEN"; say $DONE', "secret", env=ENV)
    await failed(repo, "cd lib; work key.pem; say $DONE", "protected_path", env=ENV)
    honest = await run(repo, "cd lib; work harmless; say $DONE", env=ENV)
    assert honest.commits and honest.branch == "main"


@pytest.mark.slow
async def test_a_secret_is_found_in_an_lfs_store_that_is_elsewhere(repo, tmp_path):
    (tmp_path / "store/objects").mkdir(parents=True)
    git(repo, "config", "lfs.storage", tmp_path / "store")
    commit(repo, {".gitattributes": "*.bin filter=lfs -text\n"})
    await failed(repo, 'work a.bin "$MY_TOKEN"', "secret", env=ENV)


@pytest.mark.slow
async def test_a_copied_file_does_not_land_in_a_merge_commit(repo):
    write(repo, {"private": "mine\n"})
    script = """
        git switch -qc side; work a; git switch -q -; git merge -q --no-ff --no-commit side
        git add -f private; git commit -qm Merge
    """
    await failed(repo, script, "protected_path", copy=["private"])
