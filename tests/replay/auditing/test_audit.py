import fcntl
import shutil
from datetime import datetime, timedelta

import pytest
import trio

import sandreel
from sandreel.events.keys import SigningKey, own_key
from sandreel.replay.auditing.audit import audit
from sandreel.replay.auditing.policy import Policy
from sandreel.replay.index import runs as index
from tests.replay.auditing.history import (
    FORMATS,
    LONG,
    RECORDINGS,
    command,
    cut,
    event_of,
    log_of,
    rules,
)
from tests.support.repos import git, write
from tests.support.scenario import cli, events, failed, rechain, run


def test_it_says_who_ran_what_and_what_came_of_it(history):
    found = audit(history.wild.run_id, cwd=history.repo)
    (row,) = found.runs
    assert found.ok and (row.status, row.seal, row.sandbox) == ("completed", "sealed", "none")
    assert git(history.repo, "config", "user.email") in row.started_by
    assert row.prompt == "=SUM(A1) !`git {{WHAT}}`"
    assert [one.text.startswith("=SUM(A1) On branch") for one in found.prompts] == [True]
    assert {one.kind: one.result for one in found.actions} == {
        **dict.fromkeys(("hook", "expression", "agent", "tool"), "ok"),
        "subagent_tool": None,
    }
    assert {one.text for one in found.actions if "tool" in one.kind} == {LONG, "sudo id"}
    assert {(one.path, one.landed) for one in found.files} == {("a", True), ("infra/main.tf", True)}
    assert [one.commit for one in found.commits] == list(history.wild.commits)


def test_each_dollar_is_counted_once(history):
    found = audit(cwd=history.repo)
    assert found.usage.cost_usd == 2 + history.mixed.usage.cost_usd + 0.25 + 0.125 == 3.375
    assert sum(row.usage.cost_usd or 0 for row in found.runs) == 3.375
    for by in ("day", "agent", "fleet"):
        assert sum(one.usage.cost_usd for one in found.totals if one.by == by) == 3.375
    fleets = {one.key: (one.runs, one.usage.cost_usd) for one in found.totals if one.by == "fleet"}
    assert fleets == {history.fleet: (2, 0.375), None: (2, 3)}
    assert found.totals[-1].unpriced == 1 and history.mixed.run_id in found.notes[0]
    twice = audit(history.fleet, history.warm.run_id, history.alone.log, cwd=history.repo)
    assert twice.ok and (len(twice.runs), twice.usage.cost_usd) == (4, 0.375)
    assert audit(history.warm.run_id, cwd=history.repo).runs[0].fleet == history.fleet


def test_an_unknown_cost_is_not_zero(history):
    (link,) = next(
        r
        for r in index.Index(history.mixed.log.parent.parent).runs()
        if r.id == history.mixed.run_id
    ).links
    assert [one.usage.cost_usd for one in link.spends] == [0.5, 0.5, None]
    since = audit(history.mixed.run_id, cwd=history.repo, since=link.spends[-1].time)
    assert since.usage == sandreel.Usage(input_tokens=7, output_tokens=3)


@pytest.mark.crashes
def test_a_resumed_run_is_one_run_and_vouches_for_its_crash(repo, capsys, monkeypatch):
    script = "[ -e 1 ] && work 2 || work 1; fin ok 1"
    first = trio.run(lambda: run(repo, script, max_iterations=2))
    second = next(e["seq"] for e in events(first.log, "IterationStarted") if e["iteration"] == 2)
    cut(first.log, len(events(first.log)) - second)
    git(repo, "reset", "-q", "--hard", first.commits[0])
    assert rules(audit(cwd=repo)) == [(first.run_id, "unfinished")]
    monkeypatch.chdir(repo)
    command(capsys, "resume", "last")
    found = audit(cwd=repo)
    assert found.ok and [(r.commits, r.usage.cost_usd, r.seal) for r in found.runs] == [
        (2, 2, "sealed")
    ]
    shutil.rmtree(first.log.parent)
    found = audit(cwd=repo)
    assert (rules(found), found.usage.cost_usd) == ([(f"{first.run_id}.2", "incomplete")], 2)


def test_filters(history):
    def ids(**filters):
        return {row.id for row in audit(cwd=history.repo, **filters).runs}

    today = events(history.wild.log)[0]["time"]
    day = datetime.fromisoformat(today).astimezone().date()
    assert ids(branch="side") == {history.mixed.run_id}
    assert ids(status="completed", agent="command") == {
        one.run_id for one in (history.wild, history.alone, history.warm)
    }
    assert ids(agent="codex") == ids(until="1h") == ids(until=day - timedelta(days=1)) == set()
    assert history.wild.run_id in ids(since=day, until=str(day)) & ids(since="1h")
    middle = events(history.mixed.log, "AgentRequested")[1]["time"]
    halves = [audit(cwd=history.repo, **{end: middle}).usage.cost_usd for end in ("until", "since")]
    assert halves == [2.5, 0.875]


def test_a_cost_is_judged_though_its_agent_began_before_the_time_asked_for(history):
    """An audit made meanwhile saw no cost yet, so no other would judge it."""
    for run_id, rule in ((history.wild.run_id, "run_cost"), (history.alone.run_id, "fleet_cost")):
        since = events(log_of(history.repo, run_id), "AgentFinished")[0]["time"]
        policy = Policy(max_run_usd=1.5, max_fleet_usd=0.1)
        until = events(log_of(history.repo, run_id))[-1]["time"]
        found = audit(cwd=history.repo, since=since, until=until, policy=policy)
        assert rules(found) == [(run_id, rule)]


def test_a_filter_that_names_nothing_here_is_pointed_out(history):
    found = audit(cwd=history.repo, agent=["claude", "command"], branch="mian")
    assert found.notes[:2] == [
        "No run here has the agent 'claude', only command.",
        "No run here has the branch 'mian', only main, side.",
    ]


@pytest.mark.parametrize(
    ("policy", "rule", "event", "said"),
    [
        (Policy(forbidden_commands=("git push",)), "forbidden_command", "ToolCalled", "`git push`"),
        (Policy(forbidden_commands=("sudo",)), "forbidden_command", "CommandOutput", "subagent"),
        (Policy(forbidden_commands=("git status",)), "forbidden_command", "CommandStarted", "expr"),
        (Policy(forbidden_patterns=("-v +sh",)), "forbidden_command", "CommandStarted", "hook-1"),
        (Policy(protected_paths=("infra/",)), "protected_path", "WorkSaved", "infra/main.tf"),
        (Policy(require_check=True), "unchecked_landing", "BranchMoved", "on main"),
        (Policy(forbid_secrets_in_output=True), "secret_in_output", "CommandOutput", "MY_TOKEN"),
        (Policy(max_run_usd=1, accept=("unknown_cost",)), "run_cost", "AgentFinished", "$2"),
    ],
)
def test_a_finding_names_its_run_and_event(history, policy, rule, event, said):
    (finding,) = audit(cwd=history.repo, policy=policy).findings
    assert (finding.run_id, finding.rule) == (history.wild.run_id, rule)
    assert event_of(history.repo, finding)["type"] == event and said in finding.message


def test_the_other_rules(history, copy):
    def broken(*runs, **policy):
        return rules(audit(*runs, policy=Policy(**policy)))

    mixed, warm = history.mixed.run_id, history.warm.run_id
    assert broken(mixed, require_check="true") == []
    assert broken(mixed, require_check="make test") == [(mixed, "unchecked_landing")]
    assert broken(mixed, forbidden_commands=("true",)) == [(mixed, "forbidden_command")]
    assert broken(max_fleet_usd=0.375) == []
    assert broken(max_fleet_usd=0.3) == [(warm, "fleet_cost")]
    assert broken(mixed, max_day_usd=9) == [(mixed, "unknown_cost")]
    assert (history.wild.run_id, "day_cost") in broken(max_day_usd=1.5)
    assert broken(mixed, require_sandbox=True) == [(mixed, "unsandboxed")]
    rechain(
        log_of(copy, mixed),
        lambda lines: lines[0]["spec"]["sandbox"].update(name="docker"),
        own_key(),
    )
    assert broken(mixed, require_sandbox=True) == []


@pytest.mark.parametrize("format", FORMATS)
async def test_a_long_command_is_found_in_each_clis_stream(repo, tmp_path, format):
    recorded = (RECORDINGS / format / "commit.jsonl").read_text()
    (tmp_path / "stream").write_text(recorded.replace("echo hello > hello.txt", LONG))
    result = await run(repo, "", agent=sandreel.command(f"cat {tmp_path}/stream", format=format))
    found = audit(result.run_id, cwd=repo, policy=Policy(forbidden_commands=("git push",)))
    (called,) = events(result.log, "ToolCalled")
    assert "git push" not in called["summary"]
    assert [(one.rule, one.seq) for one in found.findings] == [("forbidden_command", called["seq"])]
    assert [(one.seq, one.result) for one in found.actions[1:]] == [(called["seq"], "ok")]
    assert found.usage == result.usage
    models = {"claude-code": "claude-opus-4-8", "copilot": "gpt-4.1", "gemini": "gemini-2.5-pro"}
    assert found.runs[0].model == (models | {"pi": "claude-opus-4-8"}).get(format)


def test_a_cut_call_of_an_own_agent_is_not_passed(history, copy):
    wild = history.wild.run_id
    rechain(
        log_of(copy, wild),
        lambda lines: lines[0]["spec"]["agents"][0].update(settings=None),
        own_key(),
    )
    found = audit(wild, policy=Policy(forbidden_commands=("git push",)))
    assert rules(found) == [(wild, "unread_command")]


def test_what_doubtful_logs_do_to_the_verdict(history, copy):
    wild, stranger = history.wild.run_id, SigningKey(b"s" * 32)
    log = log_of(copy, wild)
    rechain(log, lambda _: None, stranger)
    assert rules(audit()) == [(wild, "unknown_key")] and audit(keys=[stranger.public]).ok
    rechain(log, lambda _: None)
    assert rules(audit()) == [(wild, "unsealed")] and audit(branch="side").ok
    cut(log)
    with log.open() as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        found = audit()
        assert found.ok and found.notes[0].startswith("Still running")
    assert rules(audit()) == [(wild, "unfinished")]
    found = audit(accept="unfinished")
    assert found.ok and len(found.accepted) == 1 and found.usage.cost_usd == 3.375


def test_a_run_that_is_missing_swapped_or_copied_is_found(history, copy):
    alone, runs = history.alone.run_id, copy / ".sandreel/runs"
    shutil.copytree(runs / alone, runs / "backup")
    assert (rules(audit()), audit().usage.cost_usd) == ([("backup", "altered")], 3.375)
    shutil.rmtree(runs / "backup")
    rechain(log_of(copy, alone), lambda lines: lines[1].update(clock=9), own_key())
    assert rules(audit()) == rules(audit(alone)) == [(alone, "altered")]
    shutil.rmtree(runs / alone)
    assert rules(audit()) == rules(audit(history.fleet)) == [(history.fleet, "incomplete")]


async def test_what_the_policy_kept_from_landing_is_a_finding(repo):
    write(repo, {".sandreel/policy.toml": 'protected_paths = ["*.pem"]'})
    result = await failed(repo, "work a.pem", "protected_path")
    found = audit("last", cwd=repo)
    assert rules(found) == [(result.run_id, "protected_path")]
    assert [(one.path, one.landed) for one in found.files] == [("a.pem", False)]
    assert result.commits and not found.commits


async def test_work_in_place_is_unchecked_and_the_users_own_edits_are_not_its(repo):
    write(repo, {"mine.pem": "edited before"})
    result = await run(repo, "touch theirs.pem", strategy=sandreel.InPlace())
    found = audit("last", cwd=repo, policy=Policy(require_check=True, protected_paths=("*.pem",)))
    assert {rule for _, rule in rules(found)} == {"unchecked_landing", "protected_path"}
    assert [(one.run_id, one.path) for one in found.files] == [(result.run_id, "theirs.pem")]


async def test_ls_counts_what_landed_before_a_retry_as_audit_does(repo):
    script = f"""
        if [ ! -e a ]; then work a; fin ok
        elif [ -e {repo}/.git/again ]; then work b; fin $DONE
        else exit 1; fi
    """
    first = await failed(repo, script, "agent", max_iterations=2)
    (repo / ".git/again").touch()
    cli(repo, "resume", first.run_id, "--retry-failed")
    (listed,) = index.Index(repo / ".sandreel/runs").runs()
    assert listed.commits == len(audit(cwd=repo).commits) == 2


async def test_a_fleets_steps_are_among_its_actions_once(repo):
    async def script(**options):
        async with sandreel.fleet("steps", cwd=repo, **options) as f:
            await f.step("list", int, "1")
            with pytest.raises(ValueError):
                await f.step("close", int, "x")
        return f.id

    first = await script()
    second = await script(resume=first)
    assert [(a.run_id, a.kind, a.name, a.result) for a in audit(first, cwd=repo).actions] == [
        (first, "step", "list", "ok"),
        (first, "step", "close", "failed"),
        (second, "step", "close", "failed"),
    ]


def test_a_command_in_a_fleets_sandbox_is_no_step_as_well(history):
    actions = audit(history.fleet, cwd=history.repo).actions
    assert [(a.kind, a.text) for a in actions if a.kind != "agent"] == [("exec", "echo warm")]
