"""Where the work ends up, through whole runs."""

import pytest
import trio

from sandreel import Branch, InPlace, Merge, RunError, UsageError, bubblewrap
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
    assert result.commits == [(repo / "id").read_text().strip(), git(repo, "rev-parse", "HEAD")]
    assert git(repo, "status", "--porcelain") == ""
    assert [path.name for path in result.log.parent.iterdir()] == ["events.jsonl"]


async def test_leftovers_can_be_saved_only(repo):
    result = await run(repo, "echo x > new", commit_leftovers=False)
    assert result.commits == [] and git(repo, "show", f"{result.saved_ref}:new") == "x"


async def test_a_failed_iteration_leaves_the_earlier_ones_landed(repo):
    script = "n=$(start); work f$n; [ $n = 1 ] || { echo x > new.txt; exit 1; }"
    result = await failed(repo, script, "agent", max_iterations=3)
    assert result.commits == [git(repo, "rev-parse", "HEAD")] and not (repo / "f2").exists()
    assert git(repo, "ls-tree", "--name-only", result.saved_ref).split()[1:] == [
        "f1",
        "f2",
        "new.txt",
    ]
    assert [bool(iteration.error) for iteration in result.iterations] == [False, True]


async def test_a_branch_leaves_the_checkout_alone_and_can_be_gone_on_with(repo):
    head = git(repo, "rev-parse", "HEAD")
    first = await run(repo, "work a", strategy=Branch("fix/a"))
    second = await run(repo, "test -e a && work b", strategy=Branch("fix/a"))
    assert (
        git(repo, "rev-list", "--reverse", "main..fix/a").split() == first.commits + second.commits
    )
    assert git(repo, "rev-parse", "HEAD") == head and not (repo / "a").exists()


async def test_a_branch_that_is_ahead_lands_though_the_agent_adds_nothing(repo):
    await run(repo, "work a", strategy=Branch("task"))
    commit(repo, {"b": "b"})
    await run(repo, ":", strategy=Merge(base="task"))
    assert (repo / "a").exists() and (repo / "b").exists()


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


async def test_it_lands_on_the_branch_it_began_from(repo):
    switch = when("AgentRequested", lambda: git(repo, "switch", "-qc", "other"))
    result = await run(repo, "work a", on_event=switch)
    assert git(repo, "rev-parse", "main") == result.commits[0] and not (repo / "a").exists()


async def test_a_run_that_adds_nothing_does_not_bring_back_an_amended_commit(repo):
    amend = when("AgentRequested", lambda: git(repo, "commit", "-q", "--amend", "-m", "Other"))
    await run(repo, ":", on_event=amend)
    assert git(repo, "log", "--format=%s") == "Other"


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


async def test_changes_to_the_hosts_scripts_land_only_on_request(repo):
    script = "mkdir -p .sandreel; work .sandreel/main.py"
    result = await failed(repo, script, "protected_path")
    assert not (repo / ".sandreel/main.py").exists() and result.branch.startswith("sandreel/")
    await run(repo, script, allow_protected=True)
    assert (repo / ".sandreel/main.py").exists()


async def test_what_cannot_be_saved_keeps_the_workspace_and_nothing_lands(repo):
    script = "work a; git init -q inner; echo x > inner/file"
    result = await failed(repo, script, "unsaved")
    assert (result.workspace / "inner/file").exists() and not (repo / "a").exists()


async def test_a_deleted_git_folder_keeps_the_workspace(repo):
    result = await failed(repo, "echo x > new; rm -rf .git", "workspace")
    assert (result.workspace / "new").exists() and (repo / ".git/HEAD").exists()


@pytest.mark.parametrize("kind", EACH_KIND)
async def test_in_place_edits_the_checkout_and_leaves_head_and_index(repo, kind):
    (repo / "README.md").write_text("edited\n")
    before = git(repo, "rev-parse", "HEAD"), git(repo, "ls-files", "--stage")
    script = "grep -q edited README.md && work a"
    result = await run(repo, script, strategy=InPlace(), sandbox=sandbox_named(kind))
    assert (git(repo, "rev-parse", "HEAD"), git(repo, "ls-files", "--stage")) == before
    assert (repo / "a").exists() and (repo / "README.md").read_text() == "edited\n"
    assert git(repo, "rev-parse", f"{result.saved_ref}^") == result.commits[-1]


async def test_uncommitted_files_are_not_in_the_workspace_and_a_warning_says_so(repo):
    (repo / "draft").touch()
    result = await run(repo, "test ! -e draft")
    assert "uncommitted" in result.warnings[0]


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


async def test_a_failed_check_withdraws_the_signal_and_is_fed_back(repo):
    script = (
        'if grep -q "b is missing"; then test -e theirs && work b; else work a; fi; fin "$DONE"'
    )
    check = "test -e a && test -e theirs && { test -e b || { echo b is missing; exit 1; }; }"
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


async def test_running_out_with_a_failing_check_lands_nothing(repo):
    result = await failed(repo, 'work a; fin "$DONE"', "check", check="false", max_iterations=2)
    assert not (repo / "a").exists() and git(repo, "show", f"{result.saved_ref}:a") == "a\na"


async def test_a_signal_without_work_is_checked_too(repo):
    await failed(repo, 'fin "$DONE"', "check", check="false")


async def test_a_check_has_its_own_timeout(repo):
    result = await failed(repo, "work a", "check", check="sleep 600", check_timeout=0.2)
    assert "within 0.2 s" in result.error.message


async def test_a_check_sees_only_the_commit_and_leaves_no_trace(repo):
    script = "if [ $(start) = 1 ]; then work a; echo x > draft; else test -e draft && rm draft; fi"
    await run(repo, script, check="test ! -e draft && touch litter", max_iterations=2)
    assert git(repo, "ls-files").split() == ["README.md", "a"]


async def test_a_branch_that_moves_during_the_check_is_checked_again(repo):
    meddle = when("CheckFinished", lambda: commit(repo, {"theirs": "x"}))
    result = await run(repo, "work a", check="true", on_event=meddle)
    checked = [event["commit"] for event in events(result.log, "CheckFinished")]
    assert len(checked) == 2 and checked[1] == git(repo, "rev-parse", "HEAD")


async def test_a_checked_merge_leaves_nothing_unlanded(repo):
    meddle = when("AgentRequested", lambda: commit(repo, {"theirs": "x"}))
    assert (await run(repo, "work a", check="true", on_event=meddle)).saved_ref is None


@pytest.mark.parametrize(
    "elsewhere",
    [
        'git worktree add -q --detach "$SANDREEL_SCRATCH/w"; (cd "$SANDREEL_SCRATCH/w"; work f)',
        "git switch -q --detach; work f; git tag -a v1 -m notes; git switch -q -",
        "git switch -q main; work f; git switch -q -",
    ],
)
async def test_commits_made_elsewhere_are_saved_and_a_warning_names_the_ref(repo, elsewhere):
    result = await run(repo, f"[ $(start) = 2 ] || {{ {elsewhere}; }}", max_iterations=2)
    ref = result.warnings[0].split("--graph ")[1].partition("`")[0]
    assert "Work on f" in git(repo, "log", "--format=%s", ref) and result.commits == []


@pytest.mark.parametrize("meanwhile", [False, True])
async def test_an_amended_commit_replaces_the_one_that_had_landed(repo, meanwhile):
    script = """if [ $(start) = 1 ]; then touch old; git add old; work f one
        else git rm -q old; echo two > f; git commit -qa --amend -m Better; fi"""
    meddle = when("IterationEnded", lambda: meanwhile and commit(repo, {"theirs": "x"}))
    result = await run(repo, script, max_iterations=2, on_event=meddle)
    assert git(repo, "ls-files").split() == ["README.md", "f", *["theirs"] * meanwhile]
    assert (repo / "f").read_text() == "two\n" and "rewrote" in result.warnings[0]
    assert set(result.commits) <= set(git(repo, "rev-list", "main").split())


async def test_a_reset_undoes_nothing_and_says_so(repo):
    commit(repo, {"mine": "x"})
    result = await run(repo, "git reset -q --hard HEAD~; work a")
    assert (repo / "mine").exists() and (repo / "a").exists() and "took back" in result.warnings[0]


async def test_other_work_on_a_fresh_branch_does_not_replace_what_had_landed(repo):
    script = "if [ $(start) = 1 ]; then work feature; else git switch -qc next HEAD~; work docs; fi"
    await run(repo, script, max_iterations=2)
    assert git(repo, "ls-files").split() == ["README.md", "docs", "feature"]


async def test_an_amend_does_not_bring_back_what_the_user_took_out(repo):
    commit(repo, {"key": "secret"})
    script = "if [ $(start) = 1 ]; then work f; else git commit -q --amend -m Better; fi"
    meddle = when("IterationEnded", lambda: git(repo, "rebase", "-q", "--onto", "HEAD~2", "HEAD~"))
    await run(repo, script, max_iterations=2, on_event=meddle)
    assert git(repo, "ls-files").split() == ["README.md", "f"]
    assert git(repo, "log", "--format=%s", "--", "key") == ""


async def test_with_nothing_to_land_the_check_runs_on_the_branch_as_it_is(repo):
    amend = when("AgentRequested", lambda: git(repo, "commit", "-q", "--amend", "-m", "Other"))
    result = await run(repo, ":", check="true", on_event=amend)
    assert events(result.log, "CheckFinished")[0]["commit"] == git(repo, "rev-parse", "HEAD")
