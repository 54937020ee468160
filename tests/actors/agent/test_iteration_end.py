"""When an iteration ends, and with what verdict, through whole runs."""

import subprocess
import time

import pytest

import sandreel
from sandreel import Limits, Supervision
from sandreel.events.agent import AgentFinished
from tests.actors.agent.test_hangs import CLAUDE, Driver
from tests.support.repos import git
from tests.support.scenario import DONE, PRELUDE, alive, events, failed, run

NO_RESTART = Supervision(max_restarts=0)


NO_SIGNALS = [
    'say "I cannot print $DONE yet"',
    'tool cat; out "$DONE"',
    'say "$DONE"; tool ls; out x',
    'echo "$DONE" >&2',
    'echo "$DONE"',
]


def after_hearing(script):
    """The Agent machine once it has what the script prints, and the script's exit code."""
    agent, done = (
        Driver(CLAUDE),
        subprocess.run(["sh", "-c", PRELUDE + script], capture_output=True),
    )
    for start in range(0, len(done.stdout), 65_536):  # As a pipe gives it.
        agent.writes(1, done.stdout[start : start + 65_536])
    agent.writes(1, done.stderr, "stderr")
    return agent, done.returncode


@pytest.mark.parametrize("script", NO_SIGNALS)
def test_what_is_no_signal(script):
    agent, code = after_hearing(script)
    assert agent.exits(code) is None and agent.all(AgentFinished)[0].signal is None


async def test_the_loop_goes_on_until_a_signal_and_the_result_says_which(repo):
    script = f"""n=$(start); work f$n
        if [ $n = 1 ]; then {"; ".join(NO_SIGNALS)}; else fin NO-TASKS; fi"""
    result = await run(repo, script, max_iterations=5, completion_signal=[DONE, "NO-TASKS"])
    assert (result.status, result.completion_signal) == ("completed", "NO-TASKS")
    assert [iteration.signal for iteration in result.iterations] == [None, "NO-TASKS"]
    assert result.commits == git(repo, "rev-list", "--reverse", "HEAD~2..").split()
    assert events(result.log, "SignalIgnored")[0]["reason"]


async def test_a_failure_signal_lands_nothing(repo):
    result = await failed(repo, "work a; fin STUCK", "failure_signal", failure_signal="STUCK")
    assert not (repo / "a").exists()
    assert git(repo, "show", f"{result.saved_ref}:a") == "a"


async def test_usage_after_the_signal_is_waited_for_but_not_a_child_that_holds_the_pipes(repo):
    script = 'work a; sleep 600.101 & say "$DONE"; sleep 0.2; fin "$DONE" 0.25'
    result = await run(repo, script, grace=600)
    assert (result.status, result.completion_signal, result.warnings) == ("completed", DONE, [])
    assert (repo / "a").exists() and not alive("sleep 600.101")
    assert result.usage.cost_usd == 0.25 and result.text == f"{DONE}\n"


async def test_an_agent_that_stays_after_its_signal_is_killed_and_succeeds(repo):
    result = await run(repo, 'work a; fin "$DONE"; sleep 600.102', grace=0.3)
    assert result.status == "completed" and "was killed" in result.warnings[0]
    assert (repo / "a").exists() and not alive("sleep 600.102")
    assert events(result.log, "GraceStarted") and events(result.log, "GraceExpired")


async def test_chatter_after_the_signal_ends_at_the_cap(repo):
    result = await run(repo, 'say "$DONE"; while :; do echo .; sleep 0.1; done', grace=0.4)
    assert result.status == "completed"
    assert events(result.log, "GraceExpired")[0]["waited"] >= 0.4


async def test_a_mention_counts_on_request(repo):
    script = 'say "I will not print $DONE here."'
    assert (await run(repo, script, signal_match="anywhere")).status == "completed"


async def test_plain_text_is_the_agents_words(repo):
    agent = sandreel.command("printf 'All done. <promise>COM'; sleep 0.1; printf 'PLETE</promise>'")
    result = await run(repo, "", agent=agent)
    assert (result.status, result.text) == ("completed", f"All done. {DONE}\n")
    assert result.usage == sandreel.Usage()


@pytest.mark.timeout(180)
async def test_any_byte_is_activity_and_a_stall_of_ours_is_not_silence(repo):
    """Each stretch outlasts the idle timeout. The last is held back, as it may begin a secret."""

    def stall(record):
        if type(record.event).__name__ == "ToolCalled":
            time.sleep(2.5)

    script = """
        stretch() { say "$*"; for i in $(seq 10); do eval "$*"; sleep 0.25; done; echo; }
        tool a; out b; stretch say during a stall; sleep 0.5
        stretch printf .; stretch 'echo . >&2'; stretch printf a; fin "$DONE" """
    result = await run(repo, script, idle_timeout=2, env={"MY_TOKEN": "a" * 40}, on_event=stall)
    assert result.status == "completed"


async def test_silence_kills_the_whole_tree_and_saves_the_work(repo):
    script = "echo x > new.txt; setsid sleep 600.103 & say hello; sleep 600.103"
    result = await failed(repo, script, "idle_timeout", idle_timeout=0.5)
    assert not alive("sleep 600.103")
    assert git(repo, "show", f"{result.saved_ref}:new.txt") == "x"
    assert events(result.log, "IdleKilled")[0]["tool"] is None
    assert not events(result.log, "RestartScheduled")


async def test_the_tool_timeout_applies_while_a_call_is_open(repo):
    result = await failed(repo, "tool slow; sleep 600", "idle_timeout", tool_timeout=0.3)
    assert "Bash" in result.error.message and "tool_timeout" in result.error.message


@pytest.mark.parametrize(
    ("script", "kind", "cause", "supervision"),
    [
        ('work a; fin "$DONE"; kill -9 $$', "agent", "SIGKILL", Supervision()),
        ('work a; say "$DONE"; fail 401', "auth", "401", Supervision()),
        ("work a; echo 'npm warn old' >&2; fail 429; exit 1", "rate_limit", "429", NO_RESTART),
    ],
)
async def test_failures_name_their_cause_land_nothing_and_do_not_restart(
    repo, script, kind, cause, supervision
):
    result = await failed(repo, script, kind, supervision=supervision)
    assert cause in result.error.message
    assert result.completion_signal is None and result.commits == []
    assert not (repo / "a").exists() and git(repo, "show", f"{result.saved_ref}:a") == "a"
    assert len(events(result.log, "AgentRequested")) == 1
    assert not events(result.log, "RestartScheduled")


@pytest.mark.parametrize(
    ("script", "kind", "cause"),
    [
        ('fin "$DONE"; echo broke >&2; exit 3', "agent", "code 3:\nbroke"),
        ("fail 403", "auth", "403"),
        ("fail 529", "overloaded", "529"),
        ("no-such-agent", "agent", "not found"),
        ("tool cat; out 'Error 429 rate limit'; exit 1", "agent", "code 1"),
    ],
)
def test_a_failure_has_its_own_kind_and_cause_whatever_the_agent_read(script, kind, cause):
    agent, code = after_hearing(script)
    failure = agent.exits(code)
    assert failure.kind == kind and cause in failure.message
    assert agent.all(AgentFinished)[0].signal is None


def test_an_error_and_then_a_hang_is_that_error():
    agent, _ = after_hearing("fail 401")
    agent.time_out()
    assert agent.exits().kind == "auth"


async def test_a_large_prompt_arrives_whole_amid_noise_which_is_logged_and_passed_over(repo):
    prompt = "é line of the prompt\n" * 15_000
    script = r"""echo '{"type":"novel"}'; echo 'npm warn x'; echo '[]'; printf '\377\376\n'
        head -c 400000 /dev/zero | tr '\0' x >&2; cat > got; fin "$DONE" """
    result = await run(repo, script, prompt=prompt)
    assert result.status == "completed" and (repo / "got").read_text() == prompt
    logged = (record.event for record in sandreel.LogReader(result.log))
    output = (e for e in logged if type(e).__name__ == "CommandOutput" and e.stream == "stdout")
    assert b"npm warn x\n[]\n\xff\xfe\n" in b"".join(event.data for event in output)


LONG_LINE = r"""printf '{"type":"assistant","message":{"content":[{"type":"text","text":"'
head -c %d /dev/zero | tr '\0' x; printf '%%s"}]}}\n' "\\n$DONE"
"""


def test_a_line_of_20_megabytes_is_parsed():
    agent, code = after_hearing(LONG_LINE % 20_000_000)
    assert agent.exits(code) is None
    [finished] = agent.all(AgentFinished)
    assert finished.signal == DONE and len(finished.text) < 100_000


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
