import os
import stat

import pytest
import trio

from sandreel.actors.errors import GitError
from sandreel.actors.git.config import without_credentials
from sandreel.events.values import Checkpoint
from tests.actors.git.harness import files_of, land, session, slow, workspace_for
from tests.support.engines import sandbox_named
from tests.support.repos import commit, git, make_repo, write


async def test_the_clone_has_the_users_refs_and_identity_and_a_refresh_keeps_the_agents(
    root, sandbox
):
    git(root, "tag", "-a", "-m", "One", "v1")
    for name in ("moved", "taken", "gone", "visited"):
        git(root, "branch", name)
    git(root, "remote", "add", "origin", "https://me:hunter2@example.com/r.git")
    git(root, "update-ref", "refs/remotes/origin/main", "HEAD")
    git(root, "config", "http.extraHeader", "Authorization: hunter2")
    git(root, "config", "user.name", 'Ada "#1" O\\Neil x')
    write(root, {"a.txt": "not committed"})
    async with session(root, sandbox) as run:
        assert await run.sh("git status -sb") == "## sandreel/r1"
        assert await run.sh("git describe moved; git diff origin/main; cat a.txt") == "v1\na"
        assert await run.sh("git remote get-url origin") == "https://example.com/r.git"
        assert await run.sh("work x; git log -1 --format=%an") == 'Ada "#1" O\\Neil x'
        assert "hunter2" not in await run.sh("git config -l")

        mine = await run.sh(
            "git branch -f taken; git branch both; git branch -f main; git rev-parse HEAD;"
            "git checkout -q visited"
        )
        new = commit(root, {"c.txt": "c"})
        for name in ("moved", "taken", "both", "visited", "new"):
            git(root, "branch", "-f", name)
        git(root, "branch", "-D", "gone")
        git(root, "tag", "v2")
        await run.refresh()
        assert set((await run.sh("git rev-parse main moved new v2")).split()) == {new}
        assert set((await run.sh("git rev-parse taken both sandreel/r1")).split()) == {mine}
        assert await run.sh("git status -s; git branch --list gone; git checkout -q -") == ""
        await run.refresh()
        assert await run.sh("git rev-parse visited") == new


@pytest.mark.parametrize(
    ("url", "clean"),
    [
        ("https://token@example.com/r", "https://example.com/r"),
        ("https://me:p@ss@example.com:8/r@1?token=x", "https://example.com:8/r@1"),
        ("ssh://git:secret@example.com/r", "ssh://git@example.com/r"),
        ("git@example.com:me/r.git", "git@example.com:me/r.git"),
    ],
)
def test_urls_lose_their_credentials(url, clean):
    assert without_credentials(url) == clean


async def test_a_prune_does_not_break_the_clone(root):
    first = git(root, "rev-parse", "HEAD")
    commit(root, {"c.txt": "c"})
    git(root, "branch", "gone", git(root, "commit-tree", "-m", "x", "HEAD^{tree}"))
    async with session(root) as run:
        git(root, "reset", "--hard", first)
        git(root, "branch", "-D", "gone")
        git(root, "reflog", "expire", "--expire=now", "--all")
        git(root, "gc", "--prune=now")
        await run.sh("work one")
        saved = await run.save()
        assert saved.commits == (saved.head,), "what the user took out is not the run's"
        assert git(root, "show", f"{saved.head}~:c.txt") == "c"
        await run.refresh()
        assert await run.sh("git fsck --no-dangling; git branch --list gone") == ""


async def test_an_agent_that_works_on_the_target_is_moved_back_to_its_branch(root):
    async with session(root) as run:
        mine = await run.sh("git checkout -q main; work x; git rev-parse HEAD")
        assert (await run.save()).commits == (mine,)
        new = commit(root, {"c.txt": "c"})
        await run.refresh()
        seen = await run.sh("git status -sb; git rev-parse HEAD main")
    assert seen.split("\n") == ["## sandreel/r1", mine, new]


@pytest.mark.parametrize("sandbox", ["none", *slow("busybox", "remote-docker")], indirect=True)
async def test_restore_lays_out_a_snapshot_of_another_run_uncommitted(root, sandbox):
    async with session(root, run_id="r0") as earlier:
        await earlier.sh("work one; echo edit >a.txt; rm b.txt; mkdir d; echo x >d/new")
        saved = await earlier.save()
    await earlier.workspace.remove()
    async with session(root, sandbox) as run:
        await run.sh(
            "work two; echo x >one; echo x >d; mkdir j; echo k >j/.gitignore; touch j/k x.log"
        )
        await run.restore(Checkpoint(saved.head, saved.snapshot))
        status = await run.sh("git status -sb --ignored")
        assert status.split("\n") == ["## sandreel/r1", " M a.txt", " D b.txt", "?? d/", "!! x.log"]
        again = await run.save()
        assert (again.head, again.files) == (saved.head, saved.files)
        await run.restore(Checkpoint(saved.head))
        assert await run.sh("git status -s --ignored") == "!! x.log"


def shallow_separate_and_symlinked(tmp_path, root):
    (odd := tmp_path / "it's a ré:po").mkdir()  # In the path of the objects too.
    git(odd, "clone", "--depth=1", f"--separate-git-dir={odd / 'store'}", f"file://{root}", "files")
    (tmp_path / "other").symlink_to(odd / "files")


def partial(tmp_path, root):
    git(root, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", "--sparse", f"file://{root}", "other")


def linked(tmp_path, root):
    git(root, "checkout", "-b", "elsewhere")
    git(root, "worktree", "add", tmp_path / "other", "main")


def sha256_borrowing_and_linked(tmp_path, root):
    make_repo(tmp_path / "first", {"deep/c.txt": "c"}, object_format="sha256")
    git(tmp_path, "clone", "--shared", "first", "middle")
    git(tmp_path, "clone", "--shared", "middle", "last")
    linked(tmp_path, tmp_path / "last")


@pytest.mark.parametrize(
    "kind", [shallow_separate_and_symlinked, sha256_borrowing_and_linked, *slow(partial)]
)
@pytest.mark.parametrize("sandbox", ["none", *slow("bubblewrap", "remote-docker")], indirect=True)
async def test_every_kind_of_repository_works(tmp_path, root, sandbox, kind):
    commit(root, {"deep/c.txt": "old"})
    commit(root, {"deep/c.txt": "c"})
    kind(tmp_path, root)
    other = tmp_path / "other"
    git(other, "config", "user.name", "Ada")
    git(other, "config", "user.email", "test@example.com")
    async with session(other, sandbox) as run:
        commit(other, {"theirs": "x"})
        await run.refresh()
        assert await run.sh("git log main >/dev/null; work one; echo x >new; cat deep/c.txt") == "c"
        assert run.stderr == ""
        saved = await run.finish()
    assert (len(saved.commits), saved.stranded) == (2, None)
    assert await land(other, saved.head) == "moved"
    assert (other / "new").exists()
    assert git(other, "status", "-s") == ""
    git(other, "fsck", "--strict")


async def test_the_users_config_and_index_are_untouched_by_runs_side_by_side(root, home):
    write(home, {".gitconfig": "[user]\nname = Global\n"})
    watched = [root / ".git/config", root / ".git/index", root / ".git/HEAD", home / ".gitconfig"]
    before = [file.read_bytes() for file in watched]

    async def one(name):
        async with session(root, run_id=name) as run:
            await run.sh(f"git config user.name Agent; work {name}")
            saved = await run.finish()
        assert await land(root, saved.head, "results") == "moved"
        await run.workspace.remove()

    async with trio.open_nursery() as nursery:
        for number in range(3):
            nursery.start_soon(one, f"r{number}")
    assert [file.read_bytes() for file in watched] == before
    assert len(files_of(root, "results") - files_of(root, "main")) == 3


@pytest.mark.parametrize("sandbox", ["none", *slow("bubblewrap")], indirect=True)
async def test_nothing_that_the_agent_plants_runs_or_is_followed_on_the_host(
    tmp_path, root, sandbox
):
    ran, outside = tmp_path / "ran", tmp_path / "outside"
    write(outside, {"alternates": "private"})
    git(root, "config", "core.hooksPath", ".husky")
    async with session(root, sandbox) as run:
        await run.sh(f"""
            mkdir .husky
            for hook in post-merge post-checkout post-index-change reference-transaction; do
                printf '#!/bin/sh\ntouch {ran}' >.husky/$hook; chmod +x .husky/$hook
            done
            ln -s {outside} link; echo '* filter=x' >.gitattributes
            git add -A; git commit -qm Plant; cp .husky/* .git/hooks
            git config core.fsmonitor 'touch {ran}'; git config filter.x.clean 'touch {ran}'
            ln -sf {outside}/alternates .git/description; echo x >new
        """)
        saved = await run.finish()
        await run.sh(f"rm -r .git/objects/info; ln -s {outside} .git/objects/info")
    await run.workspace.plan()
    assert await land(root, saved.head, allow_protected=True) == "moved"
    await run.workspace.remove()
    assert (root / ".husky/post-merge").exists()
    assert not ran.exists()
    assert (outside / "alternates").read_text() == "private"
    assert git(root, "-c", "core.hooksPath=none", "show", "main:link") == str(outside)


async def test_remove_deletes_read_only_folders_and_can_be_repeated(tmp_path, root):
    outside = tmp_path / "outside"
    outside.mkdir(0o500)
    async with session(root) as run:
        await run.sh(f"mkdir -p c/d; touch c/d/x; ln -s {outside} c/d/l; chmod 0 c/d; chmod 500 c")
    for _ in range(2):
        await run.workspace.remove()
    assert not os.path.lexists(run.workspace.folder)
    assert stat.S_IMODE(outside.stat().st_mode) == 0o500
    assert git(root, "for-each-ref", "refs/sandreel") == ""


async def test_create_finishes_a_half_made_clone_and_leaves_a_whole_one(root):
    workspace = await workspace_for(root)
    write(workspace.path, {".git/index.lock": "", "junk": ""})
    with pytest.raises(GitError, match="no usable workspace"):
        await workspace.plan()
    await workspace.create()
    write(workspace.path, {"work": ""})
    await workspace.create()
    assert git(workspace.path, "status", "-s") == "?? work"


@pytest.mark.parametrize(
    ("local_sandbox", "layout"),
    [
        ("none", None),
        ("none", linked),
        pytest.param("busybox", None, marks=pytest.mark.slow),
        pytest.param("bubblewrap", linked, marks=pytest.mark.slow),
    ],
    indirect=["local_sandbox"],
)
async def test_in_place_keeps_the_users_edits_head_and_index(tmp_path, root, local_sandbox, layout):
    commit(root, {".sandreel/prompt.md": "p"})
    if layout:
        layout(tmp_path, root)
        root = tmp_path / "other"
    write(root, {"a.txt": "staged", "b.txt": "user", "mine": "user", ".sandreel/.env": "K=secret"})
    git(root, "add", "a.txt")
    index = root / git(root, "rev-parse", "--git-path", "index")
    before = index.read_bytes(), git(root, "branch", "-v")
    async with session(root, local_sandbox, in_place=True) as run:
        await run.refresh()
        assert await run.sh("git branch --show-current; git status -s") == (
            "sandreel/r1\n M a.txt\n M b.txt\n?? mine"
        )
        assert not (await run.save()).dirty
        await run.sh("work one; echo x >new; git checkout -q b.txt")
        saved = await run.finish()
        await run.restore(Checkpoint(run.workspace.base))
        assert await run.sh("git rev-parse HEAD; git status -s .sandreel") == run.workspace.base
    await run.workspace.remove()
    assert git(root, "diff", "--name-only", "main", saved.head).split() == ["new", "one"]
    assert ".sandreel/.env" not in files_of(root, saved.snapshot)
    assert git(root, "show", "refs/sandreel/r1/before:b.txt") == "user"
    assert [(root / name).read_text() for name in ("a.txt", "mine", "one", "new")] == [
        *("staged", "user", "one\n", "x\n")
    ]
    assert (index.read_bytes(), git(root, "branch", "-v")) == before


async def test_in_place_does_not_take_a_sparse_checkout_for_deletions(root):
    commit(root, {"deep/c.txt": "c"})
    git(root, "sparse-checkout", "set")
    async with session(root, in_place=True) as run:
        await run.sh("echo x >new; git add -A; git commit -qm New; echo y >left")
        saved = await run.finish()
    assert git(root, "diff", "--name-only", "main", saved.head).split() == ["left", "new"]


@pytest.mark.parametrize("in_place", [False, True])
async def test_an_isolated_agent_cannot_write_to_the_users_git_folder(root, in_place):
    async with session(root, sandbox_named("bubblewrap"), in_place=in_place) as run:
        before = sorted((root / ".git").rglob("*")), (root / ".git/config").read_bytes()
        await run.sh("""
            touch "$(cat .git/objects/info/alternates)/x" || :
            touch .git/hooks/post-merge; git config a.b c; work one; git gc -q --prune=now
            [ ! -e .sandreel/runs ]
        """)
        assert "Read-only" in run.stderr
        assert (sorted((root / ".git").rglob("*")), (root / ".git/config").read_bytes()) == before


async def test_a_partial_clone_fetches_for_the_sandbox(tmp_path, root):
    commit(root, {"deep/c.txt": "c"})
    partial(tmp_path, root)
    other = tmp_path / "other"
    git(other, "config", "user.name", "Ada")
    git(other, "config", "user.email", "test@example.com")
    async with session(other) as run:
        await run.sh("git remote set-url origin /nowhere")
        commit(root, {"deep/c.txt": "second"})
        git(other, "pull")
        await run.refresh()
        assert await run.sh("git show main:deep/c.txt") == "second"
        third = commit(root, {"deep/c.txt": "third"})
        git(other, "pull")
        await run.restore(Checkpoint(third))
        assert await run.sh("cat deep/c.txt") == "third"


@pytest.mark.slow
async def test_files_that_a_partial_clone_gets_later_reach_a_remote_sandbox(tmp_path, root):
    partial(tmp_path, root)
    other, text = tmp_path / "other", "".join(f"line {n}\n" for n in range(999))
    git(other, "config", "user.name", "Ada")
    git(other, "config", "user.email", "test@example.com")
    commit(root, {"long": text, "short": "text"})
    git(other, "fetch")  # The commit, without its files.
    async with session(other, sandbox_named("remote-docker")) as run:
        git(other, "merge", "origin/main")
        edited = commit(other, {"long": text + "more"})
        await run.refresh()
        await run.restore(Checkpoint(edited))
        assert await run.sh("tail -qn1 long short") == "moretext"
