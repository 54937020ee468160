import pytest
import trio

from sandreel import (
    Branch,
    RunCancelled,
    RunError,
    UsageError,
    no_sandbox,
    open_sandbox,
    verify_log,
)
from tests.support.engines import EACH_KIND, sandbox_named
from tests.support.repos import git
from tests.support.scenario import alive, events, logs, scripted


def opened(repo, **options):
    return open_sandbox(**{"cwd": repo, "sandbox": no_sandbox()} | options)


@pytest.mark.parametrize("kind", EACH_KIND[1:])
async def test_three_runs_land_once_each_with_their_ids_unchanged(repo, kind):
    scripts = [
        "head -c 300 /dev/urandom > bin; git add bin; git commit -qm binary",
        "git switch -qc side; work s; git switch -q -; work t; git merge -q --no-edit side",
        "work u",
    ]
    hook = "echo ran >> $HOME/hook-$(git rev-parse HEAD)"
    async with opened(repo, sandbox=sandbox_named(kind), strategy=Branch("b"), hooks=[hook]) as box:
        results = [await box.run(agent=scripted(script), prompt="Go.") for script in scripts]
        inside = await box.exec("git rev-list --reverse --topo-order main..HEAD")
    commits = [commit for result in results for commit in result.commits]
    assert sorted(commits) == sorted(inside.stdout.split()) and len(set(commits)) == 5
    assert git(repo, "rev-parse", "b") == commits[-1]
    assert [e["run_id"] for e in events(box.log, "RunLeft")] == [r.run_id for r in results]
    assert len(verify_log(box.log).named) == 3
    assert sum(len(events(log, "SandboxStarted")) for log in logs(repo)) == 1


async def test_exec_gives_status_and_output_and_has_a_timeout(repo):
    async with opened(repo, env={"A_TOKEN": "token-0123456789"}) as box:
        done = await box.exec("echo $A_TOKEN; echo err >&2; exit 3")
        slow = await box.exec("sleep 600.501", timeout=0.2)
        with trio.move_on_after(0.2):
            await box.exec("sleep 600.501")
        assert not alive("sleep 600.501") and (await box.exec("true")).ok
    assert (done.exit_code, done.stderr) == (3, "err\n") and done.stdout.startswith("[secret:")
    assert (slow.exit_code, slow.timed_out) == (None, True)


async def test_a_failed_runs_work_is_saved_and_never_lands_with_the_next(repo):
    async with opened(repo) as box:
        await box.exec("echo x > prepared")
        with pytest.raises(RunError) as caught:
            await box.run(agent=scripted("work bad; touch litter; exit 1"), prompt="Go.")
        await box.run(agent=scripted("work good; say $DONE"), prompt="Go.")
    assert git(repo, "ls-files").split() == ["README.md", "good", "prepared"]
    assert git(repo, "show", f"{caught.value.result.saved_ref}:bad") == "bad"


async def test_commits_of_exec_land_at_the_close_and_other_changes_are_saved(repo):
    async with opened(repo) as box:
        await box.exec("touch a b; git add a; git commit -qm a")
    assert git(repo, "ls-files").split() == ["README.md", "a"]
    assert "b" in git(repo, "ls-tree", "--name-only", box.result.saved_ref).split()
    assert box.result.commits == [git(repo, "rev-parse", "HEAD")]


async def test_an_exception_comes_out_as_it_is_and_nothing_more_lands_or_starts(repo):
    with pytest.raises(KeyError):
        async with opened(repo) as box:
            with pytest.raises(UsageError, match="`strategy` is fixed"):
                await box.run(prompt="Go.", strategy=Branch("x"))
            await box.exec("touch a; git add a; git commit -qm a")
            raise KeyError
    assert not (repo / "a").exists() and box.result.saved_ref
    with pytest.raises(UsageError, match="closed"):
        await box.exec("true")


async def test_a_failed_hook_never_enters_the_block(repo):
    with pytest.raises(RunError, match="exited with code 1"):
        async with opened(repo, hooks=["false"]):
            pytest.fail("entered")


async def test_stopping_the_sandbox_stops_its_run(repo):
    with pytest.raises(RunCancelled):
        async with opened(repo) as box:
            script = f"touch a {box.log.parent}/stop; sleep 600.502"
            await box.run(agent=scripted(script), prompt="Go.")
    assert events(box.log, "RunLeft")[0]["status"] == "cancelled" and not alive("sleep 600.502")


async def test_one_runs_secret_stays_masked_for_all_that_follows(repo):
    async with opened(repo) as box:
        leaky = scripted(
            "echo $A_TOKEN > $SANDREEL_SCRATCH/debug", env={"A_TOKEN": "token-0123456789"}
        )
        await box.run(agent=leaky, prompt="Go.")
        read = await box.exec("cat $SANDREEL_SCRATCH/debug")
        later = await box.run(agent=scripted("say $(cat $SANDREEL_SCRATCH/debug)"), prompt="Go.")
    assert read.stdout.startswith("[secret:") and later.text.startswith("[secret:")


async def test_a_reviewer_may_amend_the_implementers_commit(repo):
    async with opened(repo, strategy=Branch("b")) as box:
        await box.run(agent=scripted("work f one"), prompt="Go.")
        await box.run(
            agent=scripted("echo two > f; git commit -qa --amend -m Better"), prompt="Go."
        )
    assert git(repo, "show", "b:f") == "two"
