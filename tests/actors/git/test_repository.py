import os
import shutil

import pytest
import trio
import trio.testing

from sandreel.actors.errors import GitError, UsageError
from sandreel.actors.git.repository import Repository
from sandreel.actors.git.spawning import ask_program, run_program
from tests.support.repos import commit, git, make_repo, write
from tests.support.scenario import alive, wait_until


async def test_discover_finds_the_real_root_whatever_the_environment_says(
    tmp_path, root, monkeypatch
):
    other = make_repo(tmp_path / "other")
    (root / "deep").mkdir()
    (tmp_path / "link").symlink_to(root / "deep")
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other / ".git/index"))
    repo = await Repository.discover(tmp_path / "link")
    assert repo.root == root
    assert await repo.resolve("HEAD") == git(root, "rev-parse", "HEAD")
    assert not await repo.has_uncommitted()


@pytest.mark.parametrize(
    ("init", "message"),
    [(None, "not in a git repository"), ((), "no commit yet"), (("--bare",), "bare repository")],
)
async def test_discover_names_what_is_wrong_in_any_language(tmp_path, monkeypatch, init, message):
    monkeypatch.setenv("LANGUAGE", "de")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    if init is not None:
        git(tmp_path, "init", *init)
    with pytest.raises(UsageError, match=message):
        await Repository.discover(tmp_path)


async def test_a_missing_or_old_git_is_refused(tmp_path, root, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=r"Install git 2\.38"):
        await Repository.discover(root)
    write(tmp_path, {"git": "#!/bin/sh\necho git version 2.9.5 '(Apple Git-100)'"})
    (tmp_path / "git").chmod(0o755)
    with pytest.raises(UsageError, match="too old"):
        await Repository.discover(root)


async def test_an_identity_is_required_and_may_come_from_the_environment(root, monkeypatch):
    repo = await Repository.discover(root)
    await repo.require_identity()
    git(root, "config", "--unset", "user.email")
    with pytest.raises(UsageError, match=r"user\.email"):
        await repo.require_identity()
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "env@example.com")
    await repo.require_identity()


async def test_queries(root):
    repo = await Repository.discover(root)
    first, second = git(root, "rev-parse", "HEAD"), commit(root, {"c": ""})
    git(root, "tag", "-a", "-m", "A tag with the branch's name", "main", first)
    assert (await repo.current_branch(), await repo.tip("main")) == ("main", second)
    assert await repo.resolve("tags/main") == first
    for bad in ("nothing", "--all", "^HEAD", "HEAD:c", "HEAD~..HEAD", "@{u}", "", "\0"):
        assert await repo.resolve(bad) is None
    assert await repo.is_ancestor(first, second)
    assert not await repo.is_ancestor(second, first)
    git(root, "checkout", "--detach")
    assert await repo.current_branch() is None


async def test_uncommitted_files_leave_out_our_own_folder(root):
    repo = await Repository.discover(root)
    (root / "a.txt").touch()
    index = (root / ".git/index").read_bytes()
    write(root, {".sandreel/prompt.md": "", "x.log": ""})
    assert not await repo.has_uncommitted()
    write(root, {"new": ""})
    assert await repo.has_uncommitted()
    assert (root / ".git/index").read_bytes() == index


async def test_branch_names(root):
    repo = await Repository.discover(root)
    git(root, "branch", "fix/a")
    for good in ("fix/a", "fix/b", "fix-a", "é"):
        await repo.check_branch_name(good)
    for bad in ("", "a b", "a..b", "-x", "HEAD", "@{-1}", "x.lock", "x/", "\0", "x" * 300):
        with pytest.raises(UsageError, match="cannot be a branch's name"):
            await repo.check_branch_name(bad)
    for clash in ("fix", "fix/a/b"):
        with pytest.raises(UsageError, match="beside your branch fix/a"):
            await repo.check_branch_name(clash)


async def test_checkouts_are_found_in_every_worktree(tmp_path, root):
    repo = await Repository.discover(root)
    other = tmp_path.resolve() / "other"
    git(root, "worktree", "add", "-b", "side", other)
    assert [await repo.checked_out_at(name) for name in ("main", "side", "no")] == [
        root,
        other,
        None,
    ]
    shutil.rmtree(other)
    assert await repo.checked_out_at("side") is None


async def test_what_git_has_started_ends_when_it_is_cancelled(root):
    repo = await Repository.discover(root)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(repo.git, "-c", "alias.slow=!sleep 60.417; :", "slow")
        await trio.to_thread.run_sync(wait_until, lambda: "sleep 60.417" in alive("60.417"))
        nursery.cancel_scope.cancel()
    wait_until(lambda: not alive("60.417"), seconds=30)


async def test_a_shared_answer_is_never_older_than_the_question(tmp_path):
    script = "cat value; echo >>starts; until [ -e go ]; do sleep 0.01; done"
    answers = []

    async def ask():
        answers.append((await ask_program(["sh", "-c", script], tmp_path, os.environ))[1])

    write(tmp_path, {"value": "old"})
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ask)
        while not (tmp_path / "starts").exists():
            await trio.sleep(0.01)
        write(tmp_path, {"value": "new"})
        for _ in range(20):
            nursery.start_soon(ask)
        await trio.testing.wait_all_tasks_blocked()
        write(tmp_path, {"go": ""})
    assert answers == [b"old", *[b"new"] * 20]
    assert (tmp_path / "starts").read_text() == "\n\n"


async def test_a_program_may_fill_stderr_before_it_prints():
    ended = await run_program(["sh", "-c", "head -c 200000 /dev/zero >&2; echo out; exit 3"])
    assert ended == (3, b"out\n", bytes(200_000))


async def test_runs_share_ref_updates_and_a_bad_one_fails_alone(repo):
    repository = await Repository.discover(repo)
    head, failed, tips = await repository.resolve("HEAD"), [], {}

    async def write_and_read(number):
        commit = "1" * len(head) if number == 5 else head
        try:
            await repository.update_own_refs([f"update refs/heads/b{number} {commit}"])
        except GitError:
            failed.append(number)
        tips[number] = await repository.refs_under(f"refs/heads/b{number}")

    async with trio.open_nursery() as nursery:
        for number in range(12):
            nursery.start_soon(write_and_read, number)
    assert failed == [5]
    assert tips == {n: {} if n == 5 else {f"refs/heads/b{n}": head} for n in range(12)}


async def test_a_deletion_that_waits_for_packed_refs_holds_up_no_save(repo):
    repository = await Repository.discover(repo)
    head, lock = await repository.resolve("HEAD"), repo / ".git/packed-refs.lock"
    git(repo, "update-ref", "refs/sandreel/old", head)
    lock.touch()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(repository.update_own_refs, ["delete refs/sandreel/old"])
        await trio.to_thread.run_sync(wait_until, (repo / ".git/refs/sandreel/old.lock").exists)
        await repository.update_own_refs([f"update refs/sandreel/new {head}"])
        lock.unlink()
    assert await repository.refs_under("refs/sandreel") == {"refs/sandreel/new": head}
