import shutil

import pytest

from sandreel.events.values import Checkpoint
from tests.actors.git.harness import land, program, session, slow
from tests.support.engines import sandbox_named
from tests.support.repos import commit, git, make_repo

LOCAL = ("-c", "protocol.file.allow=always")


@pytest.fixture(scope="module")
def first_outer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outer")
    root = make_repo(folder / "repo")
    lib, deep = (make_repo(folder / "up" / name, {"f": name}) for name in ("lib", "deep"))
    git(lib, *LOCAL, "submodule", "add", deep, "deep")
    git(lib, "commit", "-m", "Add deep")
    git(root, *LOCAL, "submodule", "add", "--name", "the lib", lib, "vendor/lib")
    git(root, *LOCAL, "submodule", "update", "--init", "--recursive")
    (root / "unused").mkdir()
    git(root, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},unused")
    git(root, "config", "-f", ".gitmodules", "submodule.unused.path", "unused")
    git(root, "commit", "-am", "Add submodules")
    shutil.rmtree(folder / "up")
    return root


@pytest.fixture
def outer(tmp_path, first_outer):
    """lib, which holds deep, and unused, of which there is no copy. Their origins are gone."""
    root = shutil.copytree(first_outer, tmp_path.resolve() / "repo")
    git(root, "status")  # Refreshes the index, since the copies are other files to git.
    return root


@pytest.mark.parametrize(
    ("sandbox", "in_place"),
    [
        ("none", False),
        pytest.param("bubblewrap", True, marks=pytest.mark.slow),
        *(
            pytest.param(kind, False, marks=pytest.mark.slow)
            for kind in ("busybox", "remote-docker")
        ),
    ],
    indirect=["sandbox"],
)
async def test_submodule_commits_come_back(outer, sandbox, in_place):
    for module in ("vendor/lib", "vendor/lib/deep"):
        git(outer / module, "config", "user.name", "Ada")
        git(outer / module, "config", "user.email", "test@example.com")
    async with session(outer, sandbox, in_place=in_place) as run:
        assert await run.sh("git status -s; cat vendor/lib/f vendor/lib/deep/f") == "libdeep"
        if not in_place:  # as set-up hooks do
            await run.sh("git submodule update -q --init --recursive vendor/lib")
        idle = await run.finish("idle")
        assert (idle.commits, idle.dirty, idle.extra, idle.stranded) == ((), False, False, None)
        lib = await run.sh(
            "unset GIT_DIR GIT_WORK_TREE; cd vendor/lib; (cd deep; work x);"
            "git commit -qam Bump; git rev-parse HEAD"
        )
        saved = await run.finish()
    await run.workspace.remove()
    assert (saved.stranded, saved.extra) == (None, False)
    assert git(outer, "rev-parse", f"{saved.head}:vendor/lib") == lib
    assert git(outer / "vendor/lib", "for-each-ref", "refs/sandreel/pins") == ""
    if not in_place:
        assert await land(outer, saved.head) == "moved"
        git(outer, "submodule", "update", "--no-fetch", "--recursive", "vendor/lib")
    assert (outer / "vendor/lib/deep/x").read_text() == "x\n"


@pytest.mark.slow
async def test_uncommitted_changes_in_a_submodule_are_stranded(outer):
    async with session(outer) as run:
        for number, (script, named, undo) in enumerate(
            [
                ("echo x >vendor/lib/f", "vendor/lib ", "git -C vendor/lib checkout -q f"),
                ("echo x >vendor/lib/deep/new", "vendor/lib/deep ", "rm vendor/lib/deep/new"),
                ("echo x >unused/new", "unused", "rm unused/new"),
                ("git init -q unused; echo x >unused/new", "unused", "rm -rf unused; mkdir unused"),
                ("cd vendor/lib/deep; work x", "vendor/lib ", ""),
            ]
        ):
            await run.sh(script)
            assert named in (await run.finish(str(number))).stranded, script
            if undo:  # Or what is left of one case could pass for the next.
                await run.sh(undo)
                assert (await run.finish(f"{number}-undone")).stranded is None, script


@pytest.mark.slow
async def test_restore_moves_submodules_too_and_brings_back_a_deleted_one(outer):
    async with session(outer) as run:
        await run.sh("cd vendor/lib; work x")
        saved = await run.finish()
        await run.sh("echo y >vendor/lib/deep/f; echo y >vendor/lib/junk")
        await run.restore(Checkpoint(run.workspace.base))
        assert await run.sh("git status -s; ls vendor/lib") == "deep\nf"
        await run.sh("rm -rf vendor")
        await run.restore(Checkpoint(run.workspace.base))
        assert await run.sh("git status -s; cat vendor/lib/f vendor/lib/deep/f") == "libdeep"
    async with session(outer, run_id="r2") as run:
        await run.restore(Checkpoint(saved.head))
        assert await run.sh("git status -s; cat vendor/lib/x") == "x"
        assert (await run.finish()).head == saved.head


@pytest.mark.slow
async def test_a_submodule_that_the_user_has_deinitialised_is_there(outer):
    git(outer, "submodule", "deinit", "-f", "vendor/lib")
    async with session(outer) as run:
        assert await run.sh("git status -s; cat vendor/lib/f") == "lib"


@pytest.fixture
def large(root):
    program("git-lfs")
    git(root, "lfs", "install", "--local")
    commit(root, {".gitattributes": "*.bin filter=lfs -text\n", "old.bin": b"\0old" * 1000})
    return root


@pytest.mark.parametrize("kind", ["none", *slow("bubblewrap")])
async def test_lfs_with_git_lfs_in_the_sandbox(large, kind):
    await lfs_round_trip(
        large, sandbox_named(kind), "git config filter.lfs.process 'git-lfs filter-process'"
    )


@pytest.mark.parametrize("sandbox", ["none", *slow("busybox", "remote-docker")], indirect=True)
async def test_lfs_without_git_lfs_in_the_sandbox(large, sandbox):
    await lfs_round_trip(large, sandbox, "")


async def lfs_round_trip(large, sandbox, set_up):
    config = (large / ".git/config").read_bytes()
    async with session(large, sandbox) as run:
        await run.sh(set_up)
        assert await run.sh("touch old.bin; git status -s; wc -c <old.bin") == "4000"
        theirs = commit(large, {"theirs.bin": "theirs"})
        await run.restore(Checkpoint(theirs))
        assert await run.sh("cat theirs.bin") == "theirs"
        await run.sh("work one.bin; work one.bin two; echo left >left.bin")
        saved = await run.finish()
    await run.workspace.remove()
    assert saved.stranded is None
    assert git(large, "show", f"{saved.head}:left.bin").startswith("version https://git-lfs")
    assert await land(large, saved.head) == "moved"
    assert (large / "left.bin").read_text() + (large / "one.bin").read_text() == "left\ntwo\n"
    assert git(large, "cat-file", "--filters", "main~2:one.bin") == "one.bin"
    assert (large / ".git/config").read_bytes() == config


@pytest.mark.parametrize("damage", ["rm -f", "truncate -s 2"])
@pytest.mark.slow
async def test_a_damaged_lfs_object_is_stranded(large, damage):
    async with session(large) as run:
        await run.sh(
            "work x.bin first; git rm -q x.bin; git commit -qm Remove; chmod -R u+w .git/lfs;"
            f"{damage} .git/lfs/objects/*/*/*"
        )
        assert "LFS object" in (await run.finish()).stranded
    assert sum(path.is_file() for path in (large / ".git/lfs/objects").rglob("*")) == 1


@pytest.mark.slow
async def test_merging_a_moved_submodule_leaves_nothing_over(outer):
    async with session(outer) as run:
        lib = outer / "vendor/lib"
        git(lib, "-c", "user.name=A", "-c", "user.email=a@b", "commit", "--allow-empty", "-m", "x")
        git(outer, "commit", "-am", "Bump")
        await run.refresh()
        await run.sh("git merge -q main")
        saved = await run.finish()
    assert (saved.head, saved.stranded) == (git(outer, "rev-parse", "main"), None)


async def test_in_place_a_submodules_own_git_folder_is_out_of_reach(root):
    lib = make_repo(root / "vendor/lib")
    git(root, "add", "vendor/lib")
    git(root, "commit", "-m", "Add lib")
    config = (lib / ".git/config").read_bytes()
    async with session(root, sandbox_named("bubblewrap"), in_place=True) as run:
        await run.sh("for d in vendor vendor/lib; do if mv -T $d $d.old; then exit 1; fi; done")
        commit_id = await run.sh("cd vendor/lib; git config a.b c; work x; git rev-parse HEAD")
        assert (await run.finish()).stranded is None
    assert (lib / ".git/config").read_bytes() == config
    assert git(lib, "rev-parse", "refs/sandreel/r1/end^") == commit_id


@pytest.mark.slow
@pytest.mark.parametrize("local_sandbox", ["busybox", "bubblewrap"], indirect=True)
async def test_in_place_the_users_edit_of_an_lfs_file_is_saved_first(large, local_sandbox):
    (large / "old.bin").write_text("the user's")
    async with session(large, local_sandbox, in_place=True) as run:
        await run.sh("git checkout -q old.bin")
    await run.workspace.remove()
    assert (large / "old.bin").stat().st_size == 4000
    assert git(large, "cat-file", "--filters", "refs/sandreel/r1/before:old.bin") == "the user's"


@pytest.mark.slow
async def test_after_a_restore_a_moved_submodule_is_still_work_and_a_lagging_one_is_none(outer):
    async with session(outer) as run:
        lib = await run.sh("cd vendor/lib; work x; git rev-parse HEAD")
        saved = await run.save("moved")
        await run.restore(Checkpoint(saved.head))  # as for a check
        await run.restore(Checkpoint(saved.head, saved.snapshot))
        assert git(outer, "rev-parse", f"{(await run.finish('bumped')).head}:vendor/lib") == lib

        await run.sh(
            "for f in y z; do (cd vendor/lib; work $f); git commit -qam Bump; done;"
            "git -C vendor/lib branch ahead; git -C vendor/lib checkout -q HEAD~"
        )
        saved = await run.save("lagging")
        await run.restore(Checkpoint(saved.head, saved.snapshot))
        assert (await run.finish()).head == saved.head
