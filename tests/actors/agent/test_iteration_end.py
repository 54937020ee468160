"""When an iteration ends, and with what verdict, through whole runs."""

import pytest

import sandreel
from sandreel import Limits, Supervision
from tests.support.repos import git
from tests.support.scenario import DONE, alive, events, failed, run

NO_RESTART = Supervision(max_restarts=0)


async def test_a_signal_ends_the_loop_early(repo):
    result = await run(repo, 'n=$(start); work f$n; [ $n = 2 ] && fin "$DONE"; :', max_iterations=5)
    assert (result.status, result.completion_signal) == ("completed", DONE)
    assert [iteration.signal for iteration in result.iterations] == [None, DONE]
    assert result.commits == git(repo, "rev-list", "--reverse", "HEAD~2..").split()


async def test_the_result_says_which_signal_came(repo):
    result = await run(repo, "fin NO-TASKS", completion_signal=["ALL-DONE", "NO-TASKS"])
    assert result.completion_signal == "NO-TASKS"


async def test_a_failure_signal_lands_nothing(repo):
    result = await failed(repo, "work a; fin STUCK", "failure_signal", failure_signal="STUCK")
    assert not (repo / "a").exists()
    assert git(repo, "show", f"{result.saved_ref}:a") == "a"


async def test_a_child_that_holds_the_pipes_is_not_waited_for(repo):
    result = await run(repo, 'work a; sleep 600.101 & fin "$DONE"', grace=600)
    assert (result.status, result.warnings) == ("completed", [])
    assert (repo / "a").exists() and not alive("sleep 600.101")


async def test_an_agent_that_stays_after_its_signal_is_killed_and_succeeds(repo):
    result = await run(repo, 'work a; fin "$DONE"; sleep 600.102', grace=0.3)
    assert result.status == "completed" and "was killed" in result.warnings[0]
    assert (repo / "a").exists() and not alive("sleep 600.102")
    assert events(result.log, "GraceStarted") and events(result.log, "GraceExpired")


async def test_chatter_after_the_signal_ends_at_the_cap(repo):
    result = await run(repo, 'say "$DONE"; while :; do echo .; sleep 0.02; done', grace=0.4)
    assert result.status == "completed"
    assert events(result.log, "GraceExpired")[0]["waited"] >= 0.4


async def test_usage_that_comes_after_the_signal_is_kept(repo):
    result = await run(repo, 'say "$DONE"; sleep 0.2; fin "$DONE" 0.25')
    assert result.usage.cost_usd == 0.25 and result.text == f"{DONE}\n"


@pytest.mark.parametrize(
    "script",
    [
        'tool cat; out "$DONE"',
        'say "I cannot print $DONE yet"',
        'say "$DONE"; tool ls; out x',
        'echo "$DONE" >&2',
        'echo "$DONE"',
    ],
)
async def test_what_is_no_signal_lets_the_loop_go_on(repo, script):
    result = await run(repo, script, max_iterations=2)
    assert (result.status, len(result.iterations)) == ("finished", 2)


async def test_a_mention_is_logged_and_counts_only_on_request(repo):
    script = 'say "I will not print $DONE here."'
    assert events((await run(repo, script)).log, "SignalIgnored")[0]["reason"]
    assert (await run(repo, script, signal_match="anywhere")).status == "completed"


async def test_plain_text_is_the_agents_words(repo):
    agent = sandreel.command("printf 'All done. <promise>COM'; sleep 0.1; printf 'PLETE</promise>'")
    result = await run(repo, "", agent=agent)
    assert (result.status, result.text) == ("completed", f"All done. {DONE}\n")
    assert result.usage == sandreel.Usage()


@pytest.mark.parametrize("noise", ["printf .", "echo . >&2"])
async def test_any_byte_is_activity(repo, noise):
    script = f'for i in $(seq 25); do {noise}; sleep 0.1; done; echo; fin "$DONE"'
    assert (await run(repo, script, idle_timeout=2)).status == "completed"


async def test_a_held_back_read_is_activity(repo):
    script = 'for i in $(seq 25); do printf a; sleep 0.1; done; echo; fin "$DONE"'
    result = await run(repo, script, idle_timeout=2, env={"MY_TOKEN": "a" * 40})
    assert result.status == "completed"


async def test_a_stall_of_ours_is_not_the_agents_silence(repo):
    import time

    def stall(record):
        if type(record.event).__name__ == "ToolCalled":
            time.sleep(1.5)

    script = 'tool a; for i in $(seq 20); do say b; sleep 0.1; done; fin "$DONE"'
    assert (await run(repo, script, idle_timeout=1, on_event=stall)).status == "completed"


async def test_silence_kills_the_whole_tree_and_saves_the_work(repo):
    script = "echo x > new.txt; setsid sleep 600.103 & say hello; sleep 600.103"
    result = await failed(repo, script, "idle_timeout", idle_timeout=0.5)
    assert not alive("sleep 600.103")
    assert git(repo, "show", f"{result.saved_ref}:new.txt") == "x"
    assert events(result.log, "IdleKilled")[0]["tool"] is None


async def test_the_tool_timeout_applies_while_a_call_is_open(repo):
    result = await failed(repo, "tool slow; sleep 600", "idle_timeout", tool_timeout=0.3)
    assert "Bash" in result.error.message and "tool_timeout" in result.error.message


@pytest.mark.parametrize(
    ("script", "kind", "cause"),
    [
        ('work a; fin "$DONE"; kill -9 $$', "agent", "SIGKILL"),
        ('work a; fin "$DONE"; echo broke >&2; exit 3', "agent", "code 3:\nbroke"),
        ('work a; say "$DONE"; fail 401', "auth", "401"),
        ("work a; fail 403", "auth", "403"),
        ("work a; echo 'npm warn old' >&2; fail 429; exit 1", "rate_limit", "429"),
        ("work a; fail 529", "overloaded", "529"),
        ("work a; no-such-agent", "agent", "not found"),
    ],
)
async def test_failures_name_their_cause_and_land_nothing(repo, script, kind, cause):
    result = await failed(repo, script, kind, supervision=NO_RESTART)
    assert cause in result.error.message
    assert result.completion_signal is None and result.commits == []
    assert not (repo / "a").exists() and git(repo, "show", f"{result.saved_ref}:a") == "a"


async def test_an_error_and_then_a_hang_is_that_error(repo):
    await failed(repo, "fail 401; sleep 600", "auth", idle_timeout=0.5)


async def test_what_the_agent_read_is_never_a_fault(repo):
    result = await failed(repo, "tool cat; out 'Error 429 rate limit'; exit 1", "agent")
    assert not events(result.log, "RestartScheduled")


async def test_lines_that_mean_nothing_are_logged_and_passed_over(repo):
    noise = r"""echo '{"type":"novel"}'; echo 'npm warn x'; echo '[]'; printf '\377\376\n'"""
    result = await run(repo, noise + '; fin "$DONE"')
    assert result.status == "completed"
    records = sandreel.LogReader(result.log)
    output = b"".join(r.event.data for r in records if type(r.event).__name__ == "CommandOutput")
    assert b"npm warn x\n[]\n\xff\xfe\n" in output


async def test_a_large_prompt_arrives_whole_while_stderr_fills(repo):
    prompt = "é line of the prompt\n" * 15_000
    script = "head -c 400000 /dev/zero | tr '\\0' x >&2; cat > got; say $DONE"
    await run(repo, script, prompt=prompt)
    assert (repo / "got").read_text() == prompt


LONG_LINE = r"""printf '{"type":"assistant","message":{"content":[{"type":"text","text":"'
head -c %d /dev/zero | tr '\0' x; printf '%%s"}]}}\n' "\\n$DONE"
"""


async def test_a_line_of_20_megabytes_is_parsed(repo):
    result = await run(repo, LONG_LINE % 20_000_000)
    assert result.status == "completed" and len(result.text) < 100_000


async def test_a_line_over_the_limit_is_left_unread_with_a_warning(repo):
    result = await run(repo, LONG_LINE % 300_000 + "say after", limits=Limits(stream_line=1000))
    assert (result.status, result.text) == ("finished", "after\n")
    assert "over 1000 bytes" in result.warnings[0]


async def test_output_over_the_limit_ends_the_run(repo):
    await failed(repo, "yes $(seq 30)", "limit", limits=Limits(run_output=500_000))


@pytest.mark.slow
async def test_over_100_000_events(repo):
    result = await run(repo, 'yes "$(tool a; out b)" | head -n 110000; fin "$DONE"')
    assert result.status == "completed" and len(events(result.log)) > 110_000
