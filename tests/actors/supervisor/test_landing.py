"""Where the work ends up, through whole runs."""

import pytest
import trio

from sandreel import Branch, InPlace, Merge, RunError, UsageError, bubblewrap
from tests.actors.git.harness import land, landing, since, worked
from tests.support.engines import EACH_KIND, require, sandbox_named
from tests.support.repos import commit, git
from tests.support.scenario import events, failed, run


def when(name, action):
    """An observer that acts once, as the user would in the middle of a run."""
    done = []

    def observer(record):
        if type(record.event).__name__ == name and not done:
            done.append(action())

    return observer


@pytest.mark.parametrize("kind", EACH_KIND)
async def test_commits_and_leftovers_land_from_every_sandbox(repo, kind):
    script = 'work a; git rev-parse HEAD > id; fin "$DONE"'
    result = await run(repo, script, sandbox=sandbox_named(kind))
    assert (result.status, result.branch, result.saved_ref) == ("completed", "main", None)
    assert result.ok and result.warnings == []
    assert result.commits == [(repo / "id").read_text().strip(), git(repo, "rev-parse", "HEAD")]
    assert git(repo, "status", "--porcelain") == ""
    assert [path.name for path in result.log.parent.iterdir()] == ["events.jsonl"]


async def test_a_run_that_commits_nothing_leaves_the_users_branch_and_files_to_them(repo):
    """It has no draft of theirs, does not bring back what they amend, and only saves its own."""
    (repo / "draft").touch()
    amend = when("AgentRequested", lambda: git(repo, "commit", "-q", "--amend", "-m", "Other"))
    script = "test ! -e draft && echo x > new"
    result = await run(repo, script, commit_leftovers=False, check="true", on_event=amend)
    assert events(result.log, "CheckFinished")[0]["commit"] == git(repo, "rev-parse", "HEAD")
    assert "uncommitted" in result.warnings[0]
    assert git(repo, "log", "--format=%s") == "Other"
    assert result.commits == [] and git(repo, "show", f"{result.saved_ref}:new") == "x"


async def test_a_failed_iteration_is_saved_whole_and_leaves_the_earlier_ones_landed(repo):
    commit(repo, {".gitignore": "lib/\n"})
    script = """n=$(start); work f$n
        [ $n = 1 ] || { echo x > new.txt; mkdir lib; echo x > lib/util.py; exit 1; }"""
    result = await failed(repo, script, "agent", max_iterations=3)
    assert result.commits == [git(repo, "rev-parse", "HEAD")] and not (repo / "f2").exists()
    saved = git(repo, "ls-tree", "--name-only", result.saved_ref).split()
    assert saved[2:] == ["f1", "f2", "lib", "new.txt"]
    assert git(repo, "show", f"{result.saved_ref}:lib/util.py") == "x"
    assert [bool(iteration.error) for iteration in result.iterations] == [False, True]


async def test_a_branch_leaves_the_checkout_alone_is_gone_on_with_and_lands_later(repo):
    first = await run(repo, "echo x > a; say Hm.", strategy=Branch("fix/a"))
    assert (first.branch, first.warnings, first.ok) == ("fix/a", [], True)
    assert git(repo, "diff", "--name-only", "main", "fix/a") == "a"

    head = commit(repo, {"theirs": "x"})
    script = "test -e a && work b && git merge -q -m Merge main"
    second = await run(repo, script, strategy=Branch("fix/a"))
    own = git(repo, "rev-list", "--reverse", "--topo-order", "main..fix/a").split()
    assert own == first.commits + second.commits
    # What it merges from main was not taken out of it.
    assert git(repo, "rev-list", "fix/a..main") == "" and second.warnings == []
    assert git(repo, "rev-parse", "HEAD") == head and not (repo / "a").exists()

    commit(repo, {"later": "x"})
    await run(repo, ":", strategy=Merge(base="fix/a"))
    assert git(repo, "ls-files").split() == ["README.md", "a", "b", "later", "theirs"]


async def test_two_runs_on_one_branch_are_refused_but_like_names_are_not(repo):
    working = trio.Event()
    async with trio.open_nursery() as nursery:
        options = {"strategy": Branch("fix/a"), "on_event": when("AgentRequested", working.set)}
        nursery.start_soon(lambda: run(repo, "sleep 600", **options))
        await working.wait()
        with pytest.raises(UsageError, match="Another run is using the branch fix/a"):
            await run(repo, ":", strategy=Branch("fix/a"))
        assert (await run(repo, "work a", strategy=Branch("fix-a"))).commits
        nursery.cancel_scope.cancel()


async def test_squashed_work_lands_on_the_branch_it_began_from(repo):
    switch = when("AgentRequested", lambda: git(repo, "switch", "-qc", "other"))
    script = "work a; work b; git reset -q --soft main; git commit -qm Squash"
    result = await run(repo, script, on_event=switch)
    assert result.commits == [git(repo, "rev-parse", "main")] and not (repo / "a").exists()


async def test_of_two_runs_on_one_file_one_lands_and_the_users_edits_survive(repo):
    commit(repo, {"shared": "base\n", "mine": "base\n"})
    results, begun = [], []

    def meddle(record):
        if type(record.event).__name__ == "AgentRequested":
            begun.append(record)
            if len(begun) == 2:
                commit(repo, {"theirs": "user\n"})
                (repo / "mine").write_text("unstaged\n")
                (repo.parent / "go").touch()

    async def edit(text):
        script = f"until [ -e {repo.parent}/go ]; do sleep 0.02; done; work shared {text}"
        try:
            results.append(await run(repo, script, on_event=meddle))
        except RunError as error:
            results.append(error.result)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(edit, "one")
        nursery.start_soon(edit, "two")
    landed, kept = sorted(results, key=lambda result: not result.ok)
    assert (landed.status, kept.error.kind) == ("finished", "conflict")
    assert git(repo, "rev-parse", kept.branch) == kept.commits[0]
    assert f"git merge {kept.branch}" in kept.error.message
    assert (repo / "mine").read_text() == "unstaged\n" and (repo / "theirs").exists()


async def test_an_ignored_file_of_the_users_survives(repo):
    commit(repo, {".gitignore": "local\n"})
    (repo / "local").write_text("mine")
    await failed(repo, "echo theirs > local; git add -f local; git commit -qm x", "conflict")
    assert (repo / "local").read_text() == "mine"


async def test_what_cannot_be_saved_keeps_the_workspace_and_nothing_lands(repo):
    script = "work a; git init -q inner; echo x > inner/file"
    result = await failed(repo, script, "unsaved")
    assert (result.workspace / "inner/file").exists() and not (repo / "a").exists()


async def test_a_deleted_git_folder_keeps_the_workspace(repo):
    result = await failed(repo, "echo x > new; rm -rf .git", "workspace")
    assert (result.workspace / "new").exists() and (repo / ".git/HEAD").exists()


@pytest.mark.parametrize("kind", EACH_KIND)
async def test_in_place_edits_the_checkout_and_leaves_head_index_and_branches(repo, kind):
    def state():
        looks = ("rev-parse HEAD", "ls-files --stage", "for-each-ref refs/heads")
        return [git(repo, *look.split()) for look in looks]

    git(repo, "branch", "ahead", commit(repo, {"theirs": "x"}))
    git(repo, "reset", "--hard", "HEAD~")
    (repo / "README.md").write_text("edited\n")
    before = state()
    reversal = "git reset -q --soft ahead && git commit -qm Squash"
    script = f"grep -q edited README.md && work a && {reversal}"
    result = await run(repo, script, strategy=InPlace(), sandbox=sandbox_named(kind))
    assert state() == before
    assert (repo / "a").exists() and (repo / "README.md").read_text() == "edited\n"
    assert git(repo, "rev-parse", f"{result.saved_ref}^") == result.commits[-1]


async def test_nothing_that_the_agent_plants_runs_on_the_host(repo, tmp_path):
    require("bubblewrap")
    script = f"""
        mkdir -p .git/hooks .husky
        for f in .git/hooks/post-commit .git/hooks/reference-transaction .husky/post-merge; do
          printf '#!/bin/sh\\ntouch {tmp_path}/ran\\n' > $f; chmod +x $f
        done
        git config core.fsmonitor 'touch {tmp_path}/ran'
        echo x > a; say $DONE"""
    git(repo, "config", "core.hooksPath", ".husky")
    config = (repo / ".git/config").read_bytes()
    await run(repo, script, sandbox=bubblewrap(), allow_protected=[".husky"])
    assert (repo / "a").exists() and not (tmp_path / "ran").exists()
    assert (repo / ".git/config").read_bytes() == config


async def test_a_failed_check_withdraws_the_signal_is_fed_back_and_leaves_no_trace(repo):
    script = """if grep -q "b is missing"; then test -e theirs && work b; else work a; fi
        fin "$DONE" """
    check = """touch litter; test -e a && test -e theirs &&
        { test -e b || { echo b is missing; exit 1; }; }"""
    result = await run(
        repo,
        script,
        check=check.replace("b is missing", "b is' 'missing"),
        max_iterations=3,
        on_event=when("AgentRequested", lambda: commit(repo, {"theirs": "x"})),
    )
    first, second = result.iterations
    assert (first.signal, first.error.kind, first.commits) == (None, "check", ())
    assert result.status == "completed" and second.error is None
    assert events(result.log, "CheckFinished")[-1]["commit"] == git(repo, "rev-parse", "HEAD")
    assert len(events(result.log, "BranchMoved")) == 1
    assert git(repo, "ls-files").split() == ["README.md", "a", "b", "theirs"]


async def test_a_signal_without_work_is_checked_too_on_the_branch_as_it_is(repo):
    amend = when("AgentRequested", lambda: git(repo, "commit", "-q", "--amend", "-m", "Other"))
    result = await failed(repo, 'fin "$DONE"', "check", check="false", on_event=amend)
    assert events(result.log, "CheckFinished")[0]["commit"] == git(repo, "rev-parse", "HEAD")


async def test_a_check_has_its_own_timeout(repo):
    result = await failed(repo, "work a", "check", check="sleep 600", check_timeout=0.2)
    assert "within 0.2 s" in result.error.message


async def test_a_branch_that_moves_during_the_check_is_checked_again(repo):
    meddle = when("CheckFinished", lambda: commit(repo, {"theirs": "x"}))
    result = await run(repo, "work a", check="true", on_event=meddle)
    checked = [event["commit"] for event in events(result.log, "CheckFinished")]
    assert len(checked) == 2 and checked[1] == git(repo, "rev-parse", "HEAD")
    assert result.saved_ref is None, "the checked merge leaves nothing unlanded"


@pytest.mark.parametrize(
    "elsewhere",
    [
        {"worktree": 'w=$SANDREEL_SCRATCH/w; git worktree add -q -d "$w"; (cd "$w"; work %s)'},
        {
            "tag": "git switch -q --detach; work %s; git tag -a v1 -m notes; git switch -q -",
            "target": "git switch -q main; work %s; git switch -q -",
        },
    ],
)
async def test_commits_made_elsewhere_are_saved_and_a_warning_names_the_ref(repo, elsewhere):
    script = "; ".join(how % name for name, how in elsewhere.items())
    result = await run(repo, f"[ $(start) = 2 ] || {{ {script}; }}", max_iterations=2)
    ref = result.warnings[0].split("--graph ")[1].partition("`")[0]
    saved = git(repo, "log", "--format=%s", ref)
    assert [name for name in elsewhere if f"Work on {name}" not in saved] == []
    assert result.commits == []


async def test_an_amended_commit_replaces_the_one_that_had_landed_under_anothers(repo):
    script = """if [ $(start) = 1 ]; then touch old; git add old; work f one
        else git rm -q old; echo two > f; git commit -qa --amend -m Better; fi"""
    meddle = when("IterationEnded", lambda: commit(repo, {"theirs": "x"}))
    result = await run(repo, script, max_iterations=2, on_event=meddle)
    assert git(repo, "ls-files").split() == ["README.md", "f", "theirs"]
    assert (repo / "f").read_text() == "two\n" and "rewrote" in result.warnings[0]
    assert set(result.commits) <= set(git(repo, "rev-list", "main").split())


async def test_an_amended_commit_replaces_the_one_that_had_landed_last(repo):
    base, landed = git(repo, "rev-parse", "main"), commit(repo, {"old": "", "f": "one\n"})
    head = worked(repo, "git rm -q old; echo two > f; git commit -qa --amend -m Better")
    verdict = await landing(repo, head, **since(base, landed))
    assert git(repo, "ls-files").split() == ["README.md", "f"]
    assert (repo / "f").read_text() == "two\n" and "rewrote" in verdict.warnings[0]
    assert head in git(repo, "rev-list", "main").split()


async def test_a_reset_undoes_nothing_and_says_so(repo):
    base = commit(repo, {"mine": "x"})
    verdict = await landing(repo, worked(repo, "git reset -q --hard HEAD~; work a"), **since(base))
    assert (repo / "mine").exists() and (repo / "a").exists() and "took back" in verdict.warnings[0]


async def test_other_work_on_a_fresh_branch_does_not_replace_what_had_landed(repo):
    base, landed = git(repo, "rev-parse", "main"), commit(repo, {"feature": "x"})
    assert await land(repo, worked(repo, "work docs", base), **since(base, landed)) == "moved"
    assert git(repo, "ls-files").split() == ["README.md", "docs", "feature"]
