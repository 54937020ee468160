"""What must not land."""

import pytest

from tests.support.repos import commit, git, make_repo, write
from tests.support.scenario import failed, run

VALUE = "sk-0123456789abcdef"
ENV = {"MY_TOKEN": VALUE}


@pytest.mark.parametrize(
    "script",
    [
        'echo "key = $MY_TOKEN" >left-over; say $DONE',
        'work a "$MY_TOKEN"; git rm -q a; git commit -qm "Take it out"',
        pytest.param('git commit -q --allow-empty -m "Use $MY_TOKEN"', marks=pytest.mark.slow),
        pytest.param('work "$MY_TOKEN" text', marks=pytest.mark.slow),
        pytest.param("printf '\\0%s\\0' \"$MY_TOKEN\" >binary; say $DONE", marks=pytest.mark.slow),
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
    result = await failed(
        repo, "git mv ci/run elsewhere; say $DONE", "protected_path", allow_protected=True
    )
    assert "ci/run" in result.error.message and (repo / "ci/run").exists()
    assert (await run(repo, "work other")).commits


async def test_a_secret_in_work_that_conflicts_gets_onto_no_branch_either(repo):
    def edit_meanwhile(record):
        if type(record.event).__name__ == "IterationStarted":
            commit(repo, {"a": "mine\n"})

    await failed(repo, 'work a "$MY_TOKEN"', "secret", env=ENV, on_event=edit_meanwhile)
    assert git(repo, "for-each-ref", "--format=%(refname)", "refs/heads") == "refs/heads/main"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "kind"), [('work a "$MY_TOKEN"', "secret"), ("work key.pem", "protected_path")]
)
async def test_a_submodules_commits_are_guarded_too(repo, tmp_path, script, kind):
    lib = make_repo(tmp_path / "lib")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", lib, "lib")
    git(repo, "commit", "-m", "Add lib")
    git(repo / "lib", "config", "user.name", "")  # Only the outer repository knows the user.
    write(repo, {".sandreel/policy.toml": 'protected_paths = ["*.pem"]\n'})
    await failed(repo, f"cd lib; {script}; say $DONE", kind, env=ENV)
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
