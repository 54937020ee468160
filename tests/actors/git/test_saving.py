import os

import pytest

from sandreel.actors.errors import GitError
from sandreel.events.values import Checkpoint
from tests.actors.git.harness import files_of, land, opened, session, slow, workspace_for
from tests.support.engines import sandbox_named
from tests.support.repos import commit, git, write

CONFLICT = "git checkout -qb side; work a.txt side; git checkout -q -; work a.txt mine"
PLANTS_AND_LOCKS = """
    git config core.fsmonitor 'touch ran-fsmonitor; false'
    echo '* filter=x' >.git/info/attributes; git config filter.x.required true
    git config filter.x.clean 'touch ran-filter; echo no'
    git config commit.gpgsign true; git config gpg.program false; git config user.name ''
    for h in post-commit post-index-change reference-transaction; do
        printf '#!/bin/sh\ntouch ran-%s; exit 1' $h >.git/hooks/$h; chmod +x .git/hooks/$h
    done
    touch .git/index.lock .git/HEAD.lock .git/refs/heads/sandreel/r1.lock"""


@pytest.mark.parametrize("sandbox", ["none", *slow("busybox", "docker")], indirect=True)
async def test_commits_come_back_with_their_ids_and_land(root, sandbox):
    async with session(root, sandbox) as run:
        await run.refresh()
        ids = await run.sh("work one; git rev-parse HEAD; work two; git rev-parse HEAD")
        assert run.stderr == ""
        saved = await run.finish("iteration/1")
    assert saved.commits == tuple(ids.split())
    assert (saved.dirty, saved.extra, saved.stranded) == (False, False, None)
    assert git(root, "rev-parse", "refs/sandreel/r1/iteration/1") == saved.snapshot
    assert git(root, "rev-parse", f"{saved.head}^{{tree}}") == saved.files
    assert await land(root, saved.head) == "moved"
    assert (root / "two").read_text() == "two\n"
    await run.workspace.remove()
    assert not run.workspace.folder.exists()
    assert git(root, "for-each-ref", "--format=%(refname)", "refs/sandreel") == saved.ref
    git(root, "fsck", "--strict")


async def test_uncommitted_files_are_saved_unseen_and_then_become_one_commit_by_the_user(
    root, home
):
    write(home, {".config/git/ignore": "\ufeff*.swp\r\n.idea"})
    write(root, {".git/info/exclude": "notes\n"})
    async with session(root) as run:
        await run.sh("mkdir .idea; touch x.log x.swp .idea/y notes")  # All of these are ignored.
        status = await run.sh(
            "echo x >new.txt; echo y >>a.txt; git add a.txt; rm b.txt; git status -s"
        )
        saved = await run.save()
        assert await run.sh("git status -s") == status
        assert (saved.dirty, saved.commits) == (True, ())
        assert files_of(root, saved.ref) == {".gitignore", "a.txt", "new.txt"}

        await run.sh("work one; chmod +x a.txt")
        saved = await run.finish()
        assert await run.sh("git status -s; git rev-parse HEAD") == saved.head
        assert (await run.finish("again")).head == saved.head
    assert (len(saved.commits), saved.dirty) == (2, False)
    assert files_of(root, saved.snapshot) - files_of(root, "main") == {"new.txt", "one"}
    assert git(root, "log", "-1", "--format=%an %s", saved.head) == "Test User Leftovers"
    assert git(root, "diff", "--name-status", f"{saved.head}~", saved.head).split() == [
        *("M", "a.txt", "D", "b.txt", "A", "new.txt")
    ]


async def test_what_set_up_made_is_not_the_agents_work(root):
    async with session(root) as run:
        await run.sh("echo s >made; echo s >edited; echo s >>a.txt; rm b.txt; git init -q dep")
        await run.sh("git -C dep -c user.name=x -c user.email=x@y commit -qm x --allow-empty")
        assert not (await run.save("set-up", baseline=True)).dirty
        idle = await run.finish("idle")
        assert (idle.dirty, idle.commits, idle.stranded) == (False, (), None)
        await run.sh("echo agent >>edited; echo agent >new")
        assert (await run.save()).dirty
        saved = await run.finish()
    assert git(root, "diff", "--name-only", "main", saved.head).split() == ["edited", "new"]
    assert "made" in files_of(root, saved.snapshot)


async def test_copied_files_are_never_saved_and_survive_a_restore(root):
    copy = {".env": "secret", "keys [1]/k*": "secret"}
    async with session(root, copy=copy, copied=(".env", "./keys [1]/")) as run:
        assert await run.sh("git add -A; git status -s") == ""
        await run.sh("printf '!.env\n!keys*\n' >>.gitignore; : >.git/info/exclude; git add -A")
        saved = await run.finish()
        assert (
            files_of(root, saved.snapshot) == files_of(root, saved.head) == files_of(root, "main")
        )
        await run.sh("git add -A")
        await run.restore(Checkpoint(saved.head))
        assert await run.sh("cat .env keys*/*") == "secretsecret"


@pytest.mark.parametrize(
    "mischief",
    [
        pytest.param(PLANTS_AND_LOCKS, id="plants and locks"),
        *slow(
            "git checkout -q --detach; echo junk >.git/index",
            'rm .git/index; rm -rf "$SANDREEL_SCRATCH"/*',
            "git checkout -qb feature; git update-index --assume-unchanged a.txt",
            "git update-index --skip-worktree a.txt; git config core.worktree /;"
            "git config core.bare true",
            "git gc -q --prune=now; git checkout -q --orphan fresh; git update-index --split-index",
        ),
    ],
)
async def test_saving_and_restoring_work_whatever_the_agent_did(root, mischief):
    async with session(root) as run:
        await run.sh(f"work one; {mischief}; echo edited >a.txt")
        saved = await run.finish()
        assert (len(saved.commits), saved.stranded) == (2, None)
        assert git(root, "show", f"{saved.head}:a.txt") == "edited"
        assert files_of(root, saved.head) - files_of(root, "main") == {"one"}
        await run.refresh()
        await run.restore(Checkpoint(run.workspace.base))
        assert (await run.sh("cat a.txt; ls")).split() == ["a", "a.txt", "b.txt"]


async def test_leftovers_wait_for_a_hook_which_a_save_does_not_run(root):
    async with session(root) as run:
        await run.sh("echo 'touch ran' >.git/hooks/pre-commit; chmod +x .git/hooks/*; touch new")
        saved = await run.finish()
        assert await run.sh("git status -s") == "?? new"
    assert (saved.commits, saved.dirty) == ((), True)
    assert files_of(root, saved.leftovers) - files_of(root, "main") == {"new"}


async def test_a_filter_from_set_up_still_applies_and_commits_come_back_if_it_fails(root):
    commit(root, {".gitattributes": "*.secret filter=crypt\n*.bad filter=broken\n"})
    async with session(root) as run:
        await run.sh(
            "git config filter.crypt.clean 'tr a-z A-Z';"
            "git config filter.broken.clean false; git config filter.broken.required true"
        )
        await run.save("set-up", baseline=True)
        await run.sh("echo plain >x.secret")
        first = await run.finish("1")
        assert git(root, "show", f"{first.head}:x.secret") == "PLAIN"
        head = await run.sh("work one; echo plain >x.bad; git rev-parse HEAD")
        saved = await run.finish("2")
    assert saved.commits == (first.head, head)
    assert "filter" in saved.stranded


@pytest.mark.parametrize(
    "attempts",
    [
        ["git merge side", "git rebase side"],
        *slow(
            [
                "git cherry-pick side",
                "git merge side || git add -A; false",
                "git merge --squash side",
                "echo x >a.txt; git stash -q; work a.txt later; git stash pop",
            ]
        ),
    ],
)
async def test_conflict_markers_are_saved_but_never_committed(root, attempts):
    async with session(root) as run:
        mine = await run.sh(f"{CONFLICT}; git rev-parse HEAD")
        for number, attempt in enumerate(attempts):
            await run.sh(f"! ({attempt})")
            saved = await run.finish(f"attempt-{number}")
            assert "unfinished" in saved.stranded, attempt
            assert "<<<<" in git(root, "show", f"{saved.snapshot}:a.txt"), attempt
            assert "<<<<" not in git(root, "show", f"{saved.head}:a.txt"), attempt
            assert mine in git(root, "rev-list", saved.ref), attempt
            await run.restore(Checkpoint(mine))
            again = await run.finish(f"again-{number}")
            assert (again.head, again.stranded) == (mine, None), attempt
            assert await run.sh("git status -sb") == "## sandreel/r1", attempt


async def test_branches_and_every_stash_come_back(root):
    git(root, "branch", "users", git(root, "commit-tree", "-p", "HEAD", "-m", "x", "HEAD^{tree}"))
    async with session(root) as run:
        await run.sh("git branch merged; work one")
        assert not (await run.save()).extra
        ids = await run.sh(
            "git checkout -qb side; work s; git rev-parse HEAD; git checkout -q -;"
            "for n in 1 2; do echo $n >a.txt; git stash -q; git rev-parse stash; done"
        )
        saved = await run.finish()
    assert (saved.extra, saved.dirty, len(saved.commits)) == (True, False, 1)
    assert set(git(root, "rev-parse", f"{saved.ref}^@").split()) == {saved.head, *ids.split()}


async def test_a_look_at_another_commit_changes_nothing_but_work_on_the_users_branch_strands(root):
    git(root, "branch", "wip", git(root, "commit-tree", "-p", "HEAD", "-m", "x", "HEAD^{tree}"))
    async with session(root) as run:
        own = ()
        for number, visit in enumerate(["--detach HEAD~", "main", "wip"]):
            script = f"git checkout -q sandreel/r1; work f{number}; git rev-parse HEAD"
            own += (await run.sh(f"{script}; git checkout -q {visit}"),)
            for label in "ab":
                saved = await run.finish(f"{label}{number}")
                assert (saved.head, saved.commits, saved.stranded) == (own[-1], own, None), visit
                assert (saved.dirty, saved.extra) == (False, False), visit
                await run.refresh()
        await run.sh("git checkout -q wip; work one")
        assert "your branch wip" in (await run.finish()).stranded


async def test_rewritten_history_comes_back_and_a_reset_undoes_nothing(root):
    first = git(root, "rev-parse", "HEAD")
    second = commit(root, {"c.txt": "c"})
    async with session(root) as run:
        amended = await run.sh("git commit -q --amend -m Other; git rev-parse HEAD")
        assert (await run.save()).commits == (amended,)
        await run.sh("git reset -q --hard HEAD~")
        saved = await run.finish()
    assert (saved.head, saved.commits) == (first, ())
    assert await land(root, saved.head, base=second) == "moved"
    assert git(root, "rev-parse", "main") == second


async def test_odd_names_survive(root):
    names = ["-rf", "a b ", "new\nline", 'q"uo\\te%s', ":(glob)*", "$(touch x)", "é"]
    if os.uname().sysname != "Darwin":  # APFS takes only UTF-8 names.
        names.append(os.fsdecode(b"caf\xe9"))
    write(root, dict.fromkeys(names, "old"))
    git(root, "add", "-A")
    git(root, "commit", "-m", "Odd")
    async with session(root) as run:
        await run.sh("git ls-files -z | git update-index -z --skip-worktree --stdin")
        names.append(f"new-{names[-1]}")
        write(run.workspace.path, dict.fromkeys(names, "new"))
        git(run.workspace.path, "branch", names[-1])
        saved = await run.finish()
    assert await land(root, saved.head) == "moved"
    assert [(root / name).read_text() for name in names] == ["new"] * len(names)


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("git init -q inner; echo x >inner/x", ["inner"]),
        (
            "git clone -q . added; git add added; git commit -qm x; git clone -q . loose;"
            'git worktree add -q "$SANDREEL_SCRATCH/w"; echo x >"$SANDREEL_SCRATCH/w/x"',
            ["added is a git repository", "loose is a git repository", "the worktree"],
        ),
    ],
)
async def test_what_cannot_come_back_is_named_and_the_rest_is_saved(root, script, named):
    async with session(root) as run:
        head = await run.sh(f"({script}) >/dev/null; echo x >new; git rev-parse HEAD")
        saved = await run.finish()
    assert [name for name in named if name in saved.stranded] == named
    assert saved.head == head
    assert "new" in files_of(root, saved.snapshot)


async def test_a_deleted_git_folder_is_an_error_and_the_users_is_not_taken_for_it(root):
    async with session(root) as run:
        refs = git(root, "for-each-ref")
        for after in ("", "git init -q", "ln -s ../../../../../.git .git"):
            await run.sh("echo x >new; rm -rf .git; ! git rev-parse --git-dir")
            await run.sh(after)
            for step in (run.finish, run.refresh):
                with pytest.raises(GitError, match="deleted or replaced"):
                    await step()
            assert git(root, "for-each-ref") == refs, after
    assert (run.workspace.path / "new").exists()


async def test_a_malformed_commit_is_refused(root):
    async with session(root) as run:
        await run.sh(
            "blob=$(echo x | git hash-object -w --stdin);"
            r"""tree=$(printf '100644 blob %s\t.git\n' "$blob" | git mktree);"""
            "bad=$(git commit-tree -p HEAD -m bad $tree);"
            "git update-ref HEAD $(git commit-tree -p $bad -m fine HEAD^{tree})"
        )
        with pytest.raises(GitError, match="hasDotgit"):
            await run.save()
    assert git(root, "for-each-ref", "refs/sandreel/r1") == ""


@pytest.mark.parametrize("sandbox", ["none", *slow("remote-docker")], indirect=True)
async def test_three_runs_in_one_sandbox_land_nothing_twice(root, sandbox):
    scripts = [
        "head -c 3000000 /dev/urandom >bin; git add bin; git commit -qm Binary",
        "git checkout -qb side; work s; git checkout -q -; work m; git merge -q --no-edit side",
        "for n in $(seq 150); do echo $n >f$n; done; git add -A; git commit -qm Many",
    ]
    landed = []
    async with session(root, sandbox) as run:
        for label, script in enumerate(scripts):
            await run.refresh()
            await run.sh(script)
            assert run.stderr == ""
            saved = await run.finish(str(label))
            assert (saved.dirty, saved.extra, saved.stranded) == (False, False, None)
            assert await land(root, saved.head) == "moved"
            landed += saved.commits
        assert sorted(landed) == sorted(
            (await run.sh(f"git rev-list {run.workspace.base}..")).split()
        )
        assert git(root, "hash-object", "bin") == await run.sh("git hash-object bin")
    git(root, "fsck", "--strict")


async def test_a_fresh_object_and_sandbox_save_after_a_crash(root, local_sandbox):
    async with session(root, local_sandbox) as run:
        await run.sh("echo s >set-up")
        await run.save("set-up", baseline=True)
        await run.sh("work one; echo x >new")
    async with opened(await workspace_for(root, local_sandbox), local_sandbox) as rescue:
        saved = await rescue.finish()
    assert files_of(root, saved.head) - files_of(root, "main") == {"one", "new"}


async def test_a_pack_that_lacks_an_object_is_refused(root):
    async with session(root) as run:
        await run.sh("work one")
        first = await run.save()
        git(root, "update-ref", "-d", first.ref)
        hidden = root / ".git/objects" / (blob := git(root, "rev-parse", f"{first.head}:one"))[:2]
        (hidden / blob[2:]).unlink()
        with pytest.raises(GitError, match=blob):
            await run.save("2")
    assert git(root, "for-each-ref", "refs/sandreel/r1") == ""


async def test_a_folder_or_a_file_that_cannot_be_read_is_stranded(root):
    async with session(root, sandbox_named("bubblewrap")) as run:  # where we are never root
        await run.sh("mkdir shut; echo x >shut/x; chmod 0 shut")
        assert "shut" in (await run.finish("1")).stranded
        await run.sh("chmod 700 shut; echo x >new; echo x >locked; chmod 0 locked")
        saved = await run.finish("2")
    assert "locked" in saved.stranded
    assert "new" in files_of(root, saved.snapshot)


async def test_what_was_stranded_stays_so_when_nothing_more_happens(root):
    async with session(root) as run:
        await run.sh(
            "git init -q inner; git -C inner -c user.name=a -c user.email=a@b commit -q "
            "--allow-empty -m Inner; git add inner; git commit -qm Link"
        )
        assert (await run.save("1")).stranded and (await run.save("2")).stranded


@pytest.mark.parametrize(
    "script",
    [
        "git update-index --assume-unchanged a.txt; echo more >>a.txt",
        "git config status.showUntrackedFiles no; echo x >new",
        "echo more >>a.txt; git stash -q",
        "git checkout -q --detach; work x",
    ],
)
async def test_an_idle_save_is_pinned_and_hides_no_later_change(root, script):
    async with session(root) as run:
        idle = await run.save("1")
        assert git(root, "rev-parse", idle.ref, f"{idle.ref}^").split() == [
            idle.snapshot,
            idle.head,
        ]
        await run.sh(script)
        saved = await run.save("2")
    assert saved.dirty or saved.extra or saved.commits
