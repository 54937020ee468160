import pytest
import trio

import sandreel
from sandreel import Branch, Budget, FleetStopped, ScriptChanged, UsageError, fleet, verify_log
from tests.support.repos import commit, git, write
from tests.support.scenario import alive, events, logs, scripted


@pytest.fixture(autouse=True)
def _unsandboxed(repo):
    write(repo, {".sandreel/config.toml": 'sandbox = "none"\n'})


def task(f, script, **options):
    return f.run(agent=scripted(script), prompt="Go.", **options)


def agents_started(repo):
    return sum(len(events(log, "AgentRequested")) for log in logs(repo))


async def test_the_cap_holds_and_one_failure_leaves_the_others_alone(repo):
    scripts = ["work a", "exit 1", "work b", "work c"]
    config = (repo / ".git/config").read_bytes()
    async with fleet("four", max_parallel=2, cwd=repo) as f:
        results = await f.map(lambda script: task(f, script, name=script), scripts)
    assert [result.ok for result in results] == [True, False, True, True]
    assert git(repo, "ls-files").split() == ["README.md", *"abc"]
    assert (repo / ".git/config").read_bytes() == config
    running = peak = 0
    for event in events(f.log, "CallAdmitted", "CallEnded"):
        running += 1 if event["type"] == "CallAdmitted" else -1
        peak = max(peak, running)
    assert peak == 2 and [e["key"] for e in events(f.log, "CallAdmitted")] == scripts
    assert f.result.status == "failed" and [r.name for r in f.result.runs] == scripts
    assert [run["hash"] for run in events(f.log)[-1]["runs"]] == [
        verify_log(result.log).hash for result in results
    ]


async def test_a_run_that_cannot_start_is_one_failed_result(repo):
    async with fleet("f", cwd=repo) as f:
        bad, good = await f.map(lambda name: task(f, ":", strategy=Branch(name)), ["a..b", "ok"])
    assert bad.error.kind == "usage" and good.ok
    assert [run.status for run in f.result.runs] == ["failed", "finished"]


async def test_a_tasks_own_exception_waits_for_the_others_which_land_where_the_fleet_began(repo):
    results = []

    async def one(number):
        results.append(await task(f, f"work f{1 // number}"))

    with pytest.raises(ZeroDivisionError):
        async with fleet("f", cwd=repo) as f:
            git(repo, "switch", "-qc", "other")
            await f.map(one, [0, 1])
    assert git(repo, "show", "main:f1") == "f1" and f.result.error.kind == "script"
    assert git(repo, "rev-parse", "main") == results[0].commits[0] and not (repo / "f1").exists()


async def test_the_fleets_budget_kills_what_runs_and_starts_no_more(repo):
    async with fleet("f", max_parallel=2, budget=Budget(tokens=1000), cwd=repo) as f:
        results = await f.map(lambda _: task(f, "spend 1 600; sleep 600.601"), range(4))
        assert await f.step("tidy", lambda: 1) == 1
    assert [result.error.kind for result in results] == ["budget"] * 4
    assert agents_started(repo) == 2 and not alive("sleep 600.601")
    assert (f.result.usage.tokens, f.result.error.kind) == (1200, "budget")


async def test_the_fleets_time_budget(repo):
    async with fleet("f", budget=Budget(seconds=0.5), cwd=repo) as f:
        [result] = await f.map(lambda _: task(f, "sleep 600"), [1])
    assert "fleet" in result.error.message


async def test_a_resume_recalls_results_in_their_order_and_runs_nothing_twice(repo):
    effects = []

    async def script(f):
        order = []

        async def one(delay):
            order.append((await task(f, f"sleep {delay}; fin x 0.5")).run_id)

        await f.map(one, [0.9, 0, 0.6, 0.3])
        return order, await f.step("close", lambda n: effects.append(n) or {"n": (n,)}, 7)

    async with fleet("f", cwd=repo) as first:
        before = await script(first)
    for _ in range(5):
        async with fleet("f", cwd=repo, resume=first.id) as again:
            assert await script(again) == before
    assert (agents_started(repo), effects, before[1]) == (4, [7], {"n": [7]})
    assert again.result.usage.cost_usd == 2 and again.result.warnings == []
    assert verify_log(again.log).state == "sealed"


async def test_a_stopped_fleet_goes_on_from_each_runs_last_iteration(repo, tmp_path):
    long = f"""if [ ! -e one ]; then work one; fin x 0.25
        elif mkdir {tmp_path}/once; then echo x > half; spend 1 5; tool wait; sleep 600.602
        else test ! -e half && work two && fin "$DONE" 0.25; fi"""

    async def script(f):
        def stop(record):
            if type(record.event).__name__ == "ToolCalled":
                (f.log.parent / "stop").touch()

        return await f.map(lambda s: task(f, s, max_iterations=2, on_event=stop), [long, ":"])

    with pytest.raises(FleetStopped) as caught:
        async with fleet("f", max_parallel=1, cwd=repo) as f:
            await script(f)
    stopped, waiting = caught.value.result.runs
    assert (f.result.status, stopped.status, waiting.status) == ("cancelled",) * 3
    assert git(repo, "show", f"{stopped.saved_ref}:half") == "x" and not alive("sleep 600.602")

    async with fleet("f", cwd=repo, resume=f.id) as f:
        resumed, other = await script(f)
    assert (resumed.status, resumed.run_id, other.ok) == ("completed", f"{stopped.run_id}.2", True)
    assert (len(resumed.commits), resumed.usage.cost_usd, resumed.usage.input_tokens) == (
        2,
        0.5,
        205,
    )


async def test_a_changed_script_is_told_so(repo):
    async with fleet("f", cwd=repo) as f:
        await task(f, ":", name="named")
        await task(f, ": one")
    with pytest.raises(ScriptChanged, match="`named`"):
        async with fleet("f", cwd=repo, resume=f.id) as f:
            await task(f, "work other", name="named")
    async with fleet("f", cwd=repo, resume=f.id) as f:
        await task(f, ":", name="named")
        await task(f, ": another")
    assert "recorded calls" in f.result.warnings[0] and agents_started(repo) == 3


async def test_a_step_that_raised_is_tried_again(repo):
    with pytest.raises(ZeroDivisionError):
        async with fleet("f", cwd=repo) as f:
            await f.step("divide", lambda: 1 / 0)
    async with fleet("f", cwd=repo, resume=f.id) as f:
        assert await f.step("divide", lambda: 1 / 1) == 1


async def test_a_steps_secret_is_masked_and_must_be_there_on_resume(repo):
    write(repo, {".sandreel/.env": "TRACKER=tracker-0123456789\n"})
    async with fleet("f", cwd=repo) as f:
        await f.step("read", lambda: "tracker-0123456789")
    assert "0123456789" not in f.log.read_text()
    async with fleet("f", cwd=repo, resume=f.id) as f:
        assert await f.step("read", lambda: None) == "tracker-0123456789"
    (repo / ".sandreel/.env").unlink()
    with pytest.raises(UsageError, match="TRACKER"):
        async with fleet("f", cwd=repo, resume=f.id):
            pytest.fail("resumed")


async def test_a_running_fleet_cannot_be_resumed(repo):
    async with fleet("f", cwd=repo) as f:
        with pytest.raises(UsageError, match="still running"):
            async with fleet("f", cwd=repo, resume=f.id):
                pytest.fail("resumed")


async def test_a_warm_sandbox_in_a_fleet_is_resumed_too(repo):
    async def script(f, stop):
        async with f.open_sandbox(strategy=Branch("b")) as box:
            tested = await box.exec("od -An -N8 -x /dev/urandom")
            await box.run(agent=scripted("work a"), prompt="Implement.")
            await box.exec("echo x >> bump; git add bump; git commit -qm bump")
            if stop:
                raise KeyError(tested)
            await box.run(agent=scripted("test -e a && work r"), prompt="Review.")
            return tested

    with pytest.raises(KeyError) as caught:
        async with fleet("f", max_parallel=1, cwd=repo) as f:
            await script(f, stop=True)
    async with fleet("f", max_parallel=1, cwd=repo, resume=f.id) as f:
        assert await script(f, stop=False) == caught.value.args[0]
    assert agents_started(repo) == 2 and git(repo, "rev-list", "--count", "main..b") == "3"
    assert [run.status for run in f.result.runs] == ["finished"] * 2
    assert git(repo, "show", "b:bump") == "x"

    before = len(logs(repo))
    async with fleet("f", max_parallel=1, cwd=repo, resume=f.id) as f:
        assert await script(f, stop=False) == caught.value.args[0]
    assert len(logs(repo)) == before + 1, "a sandbox that had closed is not opened again"
    assert f.result.ok and f.result.warnings == []


async def test_cancelling_a_fleet_stops_its_runs_in_order(repo):
    with trio.CancelScope() as scope:
        async with fleet("f", max_parallel=2, cwd=repo) as f:

            def cancel(record):
                if type(record.event).__name__ == "ToolCalled":
                    scope.cancel()

            await f.map(lambda _: task(f, "tool x; sleep 600.603", on_event=cancel), range(4))
    assert not alive("sleep 600.603") and f.result.status == "cancelled"
    assert {sandreel.verify_log(log).state for log in logs(repo)} == {"sealed"}


async def test_a_run_that_is_stopped_by_itself_fails_the_fleet_and_can_be_resumed(repo, tmp_path):
    stop = f'for work in {repo}/.sandreel/runs/*/work; do touch "${{work%work}}stop"; done'
    script = f"if mkdir {tmp_path}/once; then {stop}; sleep 600; fi; work a"
    async with fleet("f", cwd=repo) as f:
        [result] = await f.map(lambda _: task(f, script), [1])
    assert (result.status, f.result.status) == ("cancelled", "failed")
    async with fleet("f", cwd=repo, resume=f.id) as f:
        await task(f, script)
    assert f.result.ok and (repo / "a").exists()


async def test_a_run_that_the_script_gave_up_on_is_not_revived(repo, tmp_path):
    async def script(f):
        with trio.move_on_after(1):
            await task(f, f"mkdir {tmp_path}/once && sleep 600; work first")
        await task(f, "work second")

    async with fleet("f", cwd=repo) as f:
        await script(f)
    started = agents_started(repo)
    async with fleet("f", cwd=repo, resume=f.id) as f:
        await script(f)
    assert git(repo, "ls-files").split() == ["README.md", "second"]
    assert agents_started(repo) == started and f.result.warnings == []


async def test_runs_that_a_failing_script_took_down_are_resumed(repo, tmp_path):
    async def script(f, mended):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(task, f, f"mkdir {tmp_path}/once && sleep 600; work a")
            while not (tmp_path / "once").exists():
                await trio.sleep(0.02)
            assert mended

    with pytest.raises(ExceptionGroup):
        async with fleet("f", cwd=repo) as f:
            await script(f, mended=False)
    async with fleet("f", cwd=repo, resume=f.id) as f:
        await script(f, mended=True)
    assert (repo / "a").exists()


async def test_a_run_inside_a_sandboxs_block_uses_its_place(repo):
    async with fleet("f", max_parallel=1, cwd=repo) as f, f.open_sandbox(strategy=Branch("b")):
        await f.map(lambda name: task(f, f"work {name}"), "xy")
    assert (repo / "x").exists() and (repo / "y").exists()


async def test_a_branch_lands_after_the_budget_is_spent_by_a_merge_that_is_named_for_it(repo):
    async with fleet("f", budget=Budget(usd=1), cwd=repo) as f:
        await task(f, 'work a; fin "$DONE" 2', strategy=Branch("8-docs"))
        commit(repo, {"users": "x"})
        landed = await f.land("8-docs", name="merge 8-docs")
    assert landed.status == "completed" and (repo / "a").exists()
    assert git(repo, "log", "-1", "--format=%s") == "Merge 8-docs into main"


async def test_step_arguments_may_be_sets_and_have_any_keys(repo):
    async with fleet("f", cwd=repo) as f:
        assert await f.step("count", lambda *args: len(args), {8, 0}, {1: "a"}) == 2
    async with fleet("f", cwd=repo, resume=f.id) as f:
        assert await f.step("count", lambda *args: 0, {0, 8}, {1: "a"}) == 2


@pytest.mark.timeout(180)
async def test_a_cancelled_run_that_nothing_cancels_again_starts_after_its_wait(repo, tmp_path):
    async def script(f, patience):
        with trio.move_on_after(patience):
            await task(f, f"test -e {tmp_path}/go || sleep 600; work a")
        await f.step("go on", lambda: None)

    async with fleet("f", cwd=repo) as f:
        await script(f, 0.2)
    (tmp_path / "go").touch()
    async with fleet("f", cwd=repo, resume=f.id) as f:
        await script(f, 600)
    assert (repo / "a").exists() and "waits up to" in events(f.log, "WarningRaised")[0]["message"]


async def test_a_closed_sandbox_with_a_timed_out_run_lands_nothing_twice(repo):
    async def script(f):
        async with f.open_sandbox() as box:
            with trio.move_on_after(0.3):
                await box.run(agent=scripted("sleep 600"), prompt="Go.")
            await box.exec("echo x >> bump; git add bump; git commit -qm bump")

    async with fleet("f", cwd=repo) as f:
        await script(f)
    async with fleet("f", cwd=repo, resume=f.id) as f:
        await script(f)
    assert (repo / "bump").read_text() == "x\n"


async def test_a_secret_that_turns_up_in_an_open_calls_name_changes_nothing(repo):
    async with fleet("f", cwd=repo) as f:

        async def meanwhile():
            await task(f, ":", env={"DB_PASSWORD": "postgres"})

        await f.step("start postgres", meanwhile)
    assert f.result.ok


async def test_the_fleets_time_budget_reaches_a_warm_sandbox(repo):
    with pytest.raises(sandreel.BudgetError):
        async with fleet("f", budget=Budget(seconds=1), cwd=repo) as f, f.open_sandbox() as box:
            await box.exec("sleep 600")
