"""Restarts, quotas, budgets and lack of progress."""

import contextlib

import pytest
import trio

import sandreel
from sandreel import Budget, Prices, Supervision, UsageError
from sandreel.events.agent import AgentFinished
from tests.support.engines import sandbox_named
from tests.support.repos import git
from tests.support.scenario import alive, events, failed, logs, run, scripted

QUICK = Supervision(backoff=0.01)


def quota(seconds):
    return f"""printf '{{"type":"rate_limit_event","rate_limit_info":{{"status":"rejected",'
    printf '"resetsAt":%s}}}}\\n' $(($(date +%s) + {seconds})); fail 429"""


async def test_on_request_a_crash_and_an_idle_kill_restart_from_the_last_good_iteration(repo):
    script = """case $(start) in
        1) work good; echo x > draft ;;
        2) work bad; echo x > litter; rm draft; exit 1 ;;
        3) test ! -e bad -a ! -e litter -a -e draft && touch litter && sleep 600 ;;
        *) test ! -e bad -a ! -e litter -a -e draft && fin "$DONE" ;;
    esac"""
    policy = Supervision(backoff=0, restart_on=("agent", "idle_timeout"))
    result = await run(repo, script, max_iterations=2, supervision=policy, idle_timeout=2)
    assert (result.status, len(result.iterations)) == ("completed", 2)
    faults = [event["failure"]["kind"] for event in events(result.log, "RestartScheduled")]
    assert faults == ["agent", "idle_timeout"]
    assert git(repo, "ls-files").split() == ["README.md", "draft", "good"]
    ref = result.warnings[0].removesuffix(".").split()[-1]
    assert git(repo, "show", f"{ref}:bad", f"{ref}:litter") == "bad\nx"


async def test_restarts_run_out_with_growing_waits(repo):
    result = await failed(repo, "fail 529", "overloaded", supervision=QUICK)
    delays = [event["delay"] for event in events(result.log, "RestartScheduled")]
    assert [
        least <= delay <= least * 1.3
        for least, delay in zip((0.01, 0.03, 0.09), delays, strict=True)
    ] == [True] * 3


async def test_old_restarts_stop_counting(repo):
    policy = Supervision(backoff=0.05, backoff_factor=1, max_restarts=1, within=0.01)
    result = await run(repo, "[ $(start) = 4 ] || fail 429", supervision=policy)
    assert len(events(result.log, "RestartScheduled")) == 3


async def test_auth_errors_cannot_be_made_to_restart(repo):
    with pytest.raises(UsageError, match="auth"):
        await run(repo, ":", supervision=Supervision(restart_on=("auth",)))


async def test_another_agent_takes_over(repo):
    policy = Supervision(backoff=0, max_restarts=1, fallback=scripted('work a; fin "$DONE"'))
    result = await run(repo, "fail 429", supervision=policy)
    assert result.status == "completed" and (repo / "a").exists()
    assert [event["agent"] for event in events(result.log, "AgentRequested")] == [0, 0, 1]


@pytest.mark.timeout(180)
async def test_a_lost_container_is_replaced_and_its_hooks_run_again(repo):
    import docker

    sandbox = sandbox_named("docker")

    def remove_it(record):
        if type(record.event).__name__ == "ToolCalled":
            client = docker.DockerClient(sandbox.host)
            for container in client.containers.list(ignore_removed=True):
                if repo.as_uri() in container.labels.values():
                    container.remove(force=True)
            client.close()

    script = 'if [ $(start) = 1 ]; then work lost; tool x; sleep 600; fi; work a; fin "$DONE"'
    result = await run(
        repo, script, sandbox=sandbox, hooks=["true"], on_event=remove_it, supervision=QUICK
    )
    assert events(result.log, "RestartScheduled")[0]["failure"]["kind"] == "sandbox"
    assert git(repo, "ls-files").split() == ["README.md", "a"]
    assert [e["command"] for e in events(result.log, "CommandStarted")].count("hook-2") == 1


@pytest.mark.timeout(180)
async def test_a_quota_parks_every_run_on_the_account_and_spends_nothing(repo, tmp_path):
    script = f'if mkdir {tmp_path}/hit; then {quota(3)}; else fin "$DONE"; fi'
    parked, results = trio.Event(), []

    def notice(record):
        if type(record.event).__name__ == "QuotaParked":
            parked.set()

    async def one(name):
        policy = Supervision(max_restarts=0)
        results.append(await run(repo, script, prompt=name, supervision=policy, on_event=notice))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(one, "first")
        await parked.wait()
        for name in "ab":
            nursery.start_soon(one, name)
    assert [(r.status, len(r.iterations)) for r in results] == [("completed", 1)] * 3
    until = max(e["until"] for r in results for e in events(r.log, "QuotaParked"))
    for result in results:
        started = [
            r for r in sandreel.LogReader(result.log) if type(r.event).__name__ == "AgentRequested"
        ]
        assert started[-1].time.timestamp() >= until
    assert sum(len(events(result.log, "AgentRequested")) for result in results) == 4


async def test_a_quota_past_the_cap_fails_or_falls_back_at_once(repo):
    result = await failed(repo, quota(86400), "rate_limit")
    assert "max_quota_wait" in result.error.message and result.error.resets_at
    assert (await run(repo, quota(86400), supervision=Supervision(fallback=scripted(":")))).ok


async def test_a_token_budget_kills_as_usage_arrives(repo):
    script = "echo x > a; spend 1 600; spend 2 600; sleep 600.301"
    result = await failed(repo, script, "budget", budget=Budget(tokens=1000))
    assert result.usage.tokens == 1200 and not alive("sleep 600.301")
    assert git(repo, "show", f"{result.saved_ref}:a") == "x"


async def test_prices_turn_tokens_into_dollars(repo):
    options = {"budget": Budget(usd=1), "prices": Prices(input=5, output=25)}
    result = await failed(repo, "spend 1 300000; sleep 600", "budget", **options)
    assert result.usage.cost_usd == 1.5


async def test_what_was_paid_for_lands_and_nothing_more_starts(repo):
    script = "work a; fin more 0.6; sleep 0.1"
    result = await failed(repo, script, "budget", budget=Budget(usd=1), max_iterations=9)
    assert (len(result.commits), result.usage.cost_usd) == (2, 1.2)
    done = await run(repo, 'fin "$DONE" 2; sleep 0.1', budget=Budget(usd=1))
    assert done.status == "completed" and "budget" in done.warnings[0]


async def test_a_time_budget_covers_agents_and_waits(repo):
    await failed(repo, "sleep 600", "budget", budget=Budget(seconds=0.5))
    await failed(
        repo, "fail 429", "budget", budget=Budget(seconds=1), supervision=Supervision(backoff=300)
    )


@pytest.mark.parametrize(
    ("format", "budget"),
    [("text", Budget(tokens=1)), ("text", Budget(usd=1)), ("codex", Budget(usd=1))],
)
async def test_a_budget_that_cannot_be_measured_is_refused(repo, format, budget):
    with pytest.raises(UsageError, match="reports no"):
        await run(repo, "", agent=sandreel.command(":", format=format), budget=budget)
    assert logs(repo) == []


async def test_a_loop_that_changes_nothing_is_stopped(repo):
    script = "[ $(start) = 2 ] && echo x > draft; :"
    result = await failed(repo, script, "no_progress", max_iterations=100)
    assert [iteration.changed for iteration in result.iterations] == [False, True] + [False] * 5
    assert git(repo, "show", f"{result.saved_ref}:draft") == "x"


class Flaky:
    """An engine that is away for some of its openings."""

    name, isolated, remote, env = "flaky", False, False, {}

    def __init__(self, *away):
        self.away, self.openings = away, 0

    async def check(self, repository, programs):
        pass

    @contextlib.asynccontextmanager
    async def open(self, plan):
        self.openings += 1
        if self.openings in self.away:
            raise sandreel.SandboxError("The engine does not answer.")
        async with sandreel.no_sandbox().open(plan) as self.box:
            self.lost = False
            yield self

    async def run(self, command, *rest):
        ended = None if self.lost else await self.box.run(command, *rest)
        self.lost = ended is None or ended.code == 99
        if self.lost:
            raise sandreel.SandboxError("The sandbox is lost.")
        return ended


async def test_an_engine_that_is_away_at_first_and_after_a_loss_is_waited_for(repo):
    script = '[ $(start) = 1 ] && exit 99; work a; fin "$DONE"'
    policy = Supervision(backoff=0.01, backoff_factor=1, max_restarts=5)
    result = await run(repo, script, sandbox=Flaky(1, 2, 4, 5), supervision=policy)
    assert result.status == "completed" and len(events(result.log, "RestartScheduled")) == 5


async def test_the_hooks_of_a_new_sandbox_change_nothing_that_lands(repo):
    class LostAfterEachAgent(Flaky):
        async def run(self, command, *rest):
            ended = await super().run(command, *rest)
            self.lost = "agent-" in " ".join(command.argv)
            return ended

    script = "test -e stamp && echo agent-$(start) >> made"
    hooks = ["echo hook > made; echo $$ > stamp"]
    result = await run(
        repo,
        script,
        sandbox=LostAfterEachAgent(),
        hooks=hooks,
        max_iterations=2,
        commit_leftovers=True,
    )
    assert result.ok and git(repo, "ls-files").split() == ["README.md", "made"]
    assert git(repo, "show", "HEAD:made").split() == ["hook", "agent-1", "agent-2"]


async def test_a_stop_just_after_a_fault_leaves_the_run_resumable(repo):
    with trio.CancelScope() as scope:
        await run(
            repo,
            "fail 429",
            on_event=lambda r: isinstance(r.event, AgentFinished) and scope.cancel(),
        )
    assert events(logs(repo)[0])[-1]["outcome"]["status"] == "cancelled"


async def test_a_time_budget_kills_a_check(repo):
    for seconds in (1, 5, 25):  # On a busy machine, the time may be up before the check starts.
        budget = Budget(seconds=seconds)
        result = await failed(repo, "work a", "budget", check="sleep 600", budget=budget)
        if events(result.log, "CommandStarted")[1:]:
            break
    assert not (repo / "a").exists() and events(result.log, "CommandKilled")
