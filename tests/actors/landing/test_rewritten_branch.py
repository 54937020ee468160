"""When the user rewrites the branch, only the run's own commits are carried over."""

import pytest

from sandreel import Merge, no_sandbox, open_sandbox
from tests.actors.git.harness import land, landing, since, worked
from tests.actors.supervisor.test_landing import when
from tests.support.repos import commit, git, write
from tests.support.scenario import cli_json, events, failed, run, scripted


@pytest.fixture
def rebase(repo):
    """main has a commit to keep and one to take out. Returns what rebases it onto upstream."""
    git(repo, "switch", "-c", "upstream")
    commit(repo, {"upstream": "x\n"})
    git(repo, "switch", "main")
    commit(repo, {"oops": "private\n"})
    oops = git(repo, "rev-parse", "HEAD")
    commit(repo, {"mine": "x\n"})
    return lambda: git(repo, "rebase", "--onto", "upstream", oops, "main")


def history_of(repo, path):
    return git(repo, "log", "--full-history", "--format=%s", "main", "--", path).splitlines()


async def landing_after(rewrite, repo, script):
    """The user rewrites main while `script` works on it."""
    base, head = git(repo, "rev-parse", "main"), worked(repo, script)
    rewrite()
    return await landing(repo, head, **since(base))


async def test_the_runs_own_commits_land_it_goes_on_from_them_and_blame_finds_them(repo, rebase):
    script = """n=$(start)
        if [ $n = 1 ]; then GIT_AUTHOR_NAME=Agent GIT_AUTHOR_DATE='1000000000 +0200' work a
        else test ! -e oops || exit; fi
        work log $n; echo $n > draft; [ $n != 3 ] || fin "$DONE" """
    result = await run(repo, script, max_iterations=3, on_event=when("AgentRequested", rebase))
    assert git(repo, "ls-files").split() == ["README.md", "a", "draft", "log", "mine", "upstream"]
    assert (repo / "log").read_text() == "1\n2\n3\n" and (repo / "draft").read_text() == "3\n"
    assert history_of(repo, "oops") == [] and len(history_of(repo, "mine")) == 1
    assert result.commits == git(repo, "rev-list", "--reverse", "-5", "main").split()
    assert result.saved_ref is None and "rewritten" in result.warnings[0]
    first = git(repo, "log", "-1", "--date=raw", "--format=%an %ad %s", result.commits[0])
    assert first == "Agent 1000000000 +0200 Work on a"
    for ref in git(repo, "for-each-ref", "--format=%(refname)", "refs/sandreel").split():
        git(repo, "update-ref", "-d", ref)
    git(repo, "gc", "--prune=now")
    for target in (*result.commits[:2], "a:1"):
        assert result.run_id in str(cli_json(repo, "blame", target))


async def test_uncommitted_changes_that_cannot_follow_bring_nothing_back(repo, rebase):
    script = "if [ $(start) = 1 ]; then work a; echo y > upstream; else rm upstream; work a; fi"
    await run(repo, script, max_iterations=2, on_event=when("AgentRequested", rebase))
    assert history_of(repo, "oops") == [] and history_of(repo, "a") == ["Work on a"] * 2


async def test_a_landed_commit_that_the_user_drops_stays_out(repo):
    base, dropped = git(repo, "rev-parse", "main"), worked(repo, "work f1")
    assert await land(repo, worked(repo, "work f2", dropped), **since(base, dropped)) == "moved"
    assert git(repo, "ls-files").split() == ["README.md", "f2"]


async def test_an_amend_does_not_bring_back_what_the_user_took_out(repo):
    base, landed = commit(repo, {"key": "secret"}), commit(repo, {"f": "f"})
    amended = worked(repo, "git commit -q --amend -m Better")
    git(repo, "rebase", "-q", "--onto", "HEAD~2", "HEAD~")
    assert await land(repo, amended, **since(base, landed)) == "moved"
    assert git(repo, "ls-files").split() == ["README.md", "f"]
    assert git(repo, "log", "--format=%s", "--", "key") == ""


async def test_a_warm_sandbox_does_not_bring_back_its_runs_commits(repo):
    async with open_sandbox(sandbox=no_sandbox(), cwd=repo) as box:
        for name in ("a", "b"):
            await box.run(agent=scripted(f"work {name}"), prompt="Go.")
            git(repo, "reset", "--hard", "HEAD~")
        await box.exec("touch c; git add c; git commit -qm Exec")
    assert git(repo, "ls-files").split() == ["README.md", "c"]


async def test_a_commit_that_the_agent_had_merged_stays_out(repo):
    def meddle(record):
        if type(record.event).__name__ == "AgentRequested":
            if (repo / "oops").exists():
                git(repo, "reset", "--hard", "HEAD~")
            else:
                commit(repo, {"oops": "private\n"})

    script = "[ $(start) = 1 ] || { work a; git merge -q -m Merge main; test -e oops && work b; }"
    result = await run(repo, script, max_iterations=2, on_event=meddle)
    assert git(repo, "ls-files").split() == ["README.md", "a", "b"]
    assert history_of(repo, "oops") == [] and len(result.commits) == 2


async def test_what_only_a_merge_commit_holds_is_not_lost(repo, rebase):
    script = """work a; side=$(git rev-parse HEAD); git checkout -q HEAD~; work b
        git merge -q --no-commit $side; work in-the-merge"""
    verdict = await landing_after(rebase, repo, script)
    assert {"a", "b", "in-the-merge"} < set(git(repo, "ls-files").split())
    assert verdict.copies == (git(repo, "rev-parse", "main"),) and history_of(repo, "oops") == []


async def test_a_whole_new_history_takes_the_work_too(repo):
    await landing_after(lambda: git(repo, "commit", "--amend", "-m", "Other"), repo, "work a")
    assert git(repo, "log", "--format=%s").splitlines() == ["Add a", "Other"]


async def test_the_copies_go_through_the_check(repo, rebase):
    meddle = when("AgentRequested", rebase)
    await failed(repo, "work a", "check", check="test -e oops", on_event=meddle)
    assert not (repo / "a").exists()


async def test_the_copies_go_through_the_guards_and_are_what_is_held(repo, rebase):
    meddle = when("AgentRequested", rebase)
    result = await failed(repo, "work .envrc", "protected_path", on_event=meddle)
    assert git(repo, "rev-list", f"main..{result.branch}").split() == result.commits
    assert len(result.commits) == 1


async def test_work_that_needs_what_was_taken_out_is_held_with_a_command_that_works(repo, rebase):
    failure = (await landing_after(rebase, repo, "work oops")).failure
    assert (failure.kind, failure.data) == ("conflict", {"paths": ["oops"]})
    assert "git merge" not in failure.message
    command = failure.message.split("`")[-2].split()
    with pytest.raises(AssertionError, match="modify/delete"):
        git(repo, *command[1:])
    assert git(repo, "log", "-1", "--format=%s", "CHERRY_PICK_HEAD") == "Add oops"


async def test_a_tasks_branch_from_before_the_rebase_brings_nothing_back(repo, rebase):
    assert await land(repo, worked(repo, "work a"), "task") == "moved"
    rebase()
    await run(repo, ":", strategy=Merge(base="task"))
    assert (repo / "a").exists() and history_of(repo, "oops") == []


async def test_commits_that_the_user_moved_to_a_branch_land_from_it(repo):
    commit(repo, {"moved": "x"})
    git(repo, "branch", "feature")
    git(repo, "reset", "--hard", "HEAD~")
    commit(repo, {"other": "x"})
    await run(repo, "work a", strategy=Merge(base="feature"))
    assert (repo / "moved").exists()


@pytest.mark.crashes
async def test_a_crash_after_the_move_lands_nothing_twice(repo, rebase):
    result = await run(repo, "work a", on_event=when("AgentRequested", rebase))
    [move] = events(result.log, "MoveRequested")
    result.log.write_bytes(b"".join(result.log.read_bytes().splitlines(True)[: move["seq"]]))
    write(repo, {"a": "edited since\n"})
    git(repo, "commit", "-am", "Edit a")
    tip = git(repo, "rev-parse", "main")
    assert cli_json(repo, "resume", result.run_id)["commits"] == result.commits
    assert git(repo, "rev-parse", "main") == tip
