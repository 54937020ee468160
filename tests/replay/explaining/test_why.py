import re

import pytest
import trio

import sandreel
from sandreel.events.base import Decision
from sandreel.events.catalog import EVENT_TYPES
from sandreel.events.life import QuotaParked
from sandreel.replay.explaining.causes import Causes
from sandreel.replay.explaining.why import explain
from tests.api.test_run import Own
from tests.replay.recorded import STORED_LOGS, command, forged, report, seq_of, stored
from tests.support.scenario import events, failed, logs, run, scripted


def types(log, seqs):
    lines = events(log)
    return [lines[seq - 1]["type"] for seq in seqs]


def test_an_idle_kill_is_told_with_its_setting_tool_words_stderr_and_work(recorded):
    log = recorded["idle_timeout"]
    text, name = command("why", log)[0], log.parent.name
    for wanted in (
        f"Run {name} failed (idle_timeout) in iteration 2",
        "tool-timeout = 0.3",
        f"Bash: make test (event {seq_of(log, 'ToolCalled')})",
        "last words  | Now the tests.",
        "stderr      | no tty",
        "1 commit on main",
        f"saved under refs/sandreel/{name}/iteration-2",
        f"sandreel fork {name} --iteration 2 --tool-timeout 0.9",
    ):
        assert wanted in text
    assert "Made a." not in text and len(text.splitlines()) < 22


def test_the_chain_crosses_the_timer_and_the_replies(recorded):
    log = recorded["idle_timeout"]
    chain = report("why", log)["chain"]
    assert " ".join(types(log, chain)) == (
        "CommandStarted CommandOutput TimerFired IdleKilled KillRequested CommandKilled "
        "CommandExited AgentFinished SaveRequested WorkSaved TeardownRequested SandboxClosed "
        "RunEnded"
    )
    assert chain[1] == seq_of(log, "CommandOutput")


def test_any_event_is_explained_as_things_stood_then(recorded):
    log = recorded["idle_timeout"]
    found = explain(log, seq_of(log, "BranchMoved"))
    assert (found.status, found.iteration, found.last_words) == (None, 1, "Made a.")
    assert (found.open_tool, found.stderr) == (None, "")
    assert [step.type for step in found.steps[-4:]] == [
        "InspectionRequested",
        "ChangesInspected",
        "MoveRequested",
        "BranchMoved",
    ]
    assert "this log has 1 to" in command("why", log, 999, status=2)[1]
    assert "no event 0" in command("why", log, 0, status=2)[1]


def test_a_restarts_timer_leads_back_to_the_fault(recorded):
    log = recorded["overloaded"]
    told = types(log, explain(log, seq_of(log, "IterationStarted")).chain)
    assert told[-3:] == ["RestartScheduled", "TimerFired", "IterationStarted"]
    assert "AgentFinished" in told
    assert explain(log).settings == {"max-restarts": 1}


def test_a_good_end_names_its_signal_and_the_grace(recorded):
    found = explain(recorded["completed"])
    assert (found.status, list(found.settings), found.next) == (
        "completed",
        ["signal", "grace"],
        [],
    )


@pytest.mark.parametrize("log", STORED_LOGS, ids=lambda log: log.parent.name)
def test_only_what_comes_from_outside_has_nothing_before_it(log):
    causes, roots = Causes(log), set()
    for record in causes.reader:
        causes.see(record)
        *_, root = causes.back_from(record.seq)
        roots.add(type(root.event).__name__)
    assert not any(issubclass(EVENT_TYPES[name], Decision) for name in roots)
    outside = {"StopRequested", "CallMade", "ExecRequested", "RunJoined", "CloseRequested"}
    assert roots - outside <= {"RunStarted", "FleetStarted", "ScriptEnded"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "step", "settings", "said"),
    [
        (
            "finished",
            "SignalIgnored",
            "signal-match max-iterations signal",
            "signal-match=anywhere",
        ),
        ("agent", "CommandExited", "", "| Segfault in libfoo"),
        ("auth", "AgentFinished", "", "sandreel doctor"),
        ("rate_limit", "AgentFinished", "max-restarts", "--max-restarts 3"),
        ("failure_signal", "SignalSeen", "failure-signal", "--prompt 1"),
        ("no_progress", "AgentFinished", "max-stalled", "--max-stalled 6"),
        ("prompt", "ExpansionFailed", "", "expression 2 exited with code 4"),
        ("expansion_timeout", "CommandTimedOut", "expansion-timeout", "expression 1: sleep 600"),
        ("hook", "SetupFinished", "", "hook 2 printed: no such package"),
        ("check", "CheckFinished", "check max-iterations", "--max-iterations 3"),
        ("check_timeout", "CommandTimedOut", "check-timeout check max-iterations", "timeout 0.3"),
        ("output", "OutputValidated", "output.max-retries", "validated: many"),
        ("budget", "UsageReported", "budget-tokens", "--budget-tokens 15000"),
        ("out_of_time", "RunStarted", "budget-seconds", "budget-seconds = 1.5"),
        ("limit", "LimitReached", "limits.run-output", "more than 100 bytes"),
        ("conflict", "LandingFinished", "", "1 commit on sandreel/"),
        ("protected_path", "LandingFinished", "allow-protected", ".sandreel/main.py"),
        ("secret", "LandingFinished", "allow-secrets", "API_KEY"),
        ("unsaved", "WorkSaved", "", "still in the workspace"),
        ("workspace", "StepFailed", "", "still in the workspace"),
        ("cancelled", "StopRequested", "", "sandreel resume"),
    ],
)
def test_each_kind_of_end_is_traced_to_what_decided_it(recorded, name, step, settings, said):
    found = explain(recorded[name])
    assert step in [one.type for one in found.steps]
    assert list(found.settings) == settings.split()
    assert said in "\n".join(found.lines) and len(found.lines) < 22


def test_the_fork_that_it_suggests_takes_the_mended_prompt_file(recorded):
    repo = recorded["prompt"].parents[4]
    [suggested] = report("why", cwd=repo)["next"]
    (repo / "p.md").write_text("!`echo mended`")
    assert report(*suggested.split()[1:], cwd=repo)["status"] == "finished"


async def test_a_call_that_the_agent_closes_as_it_is_killed_is_still_the_open_one(repo):
    script = "trap 'out killed; exit' TERM; tool make; sleep 600 & wait"
    log = (await failed(repo, script, "idle_timeout", tool_timeout=0.2)).log
    assert events(log, "ToolFinished") and explain(log).open_tool.summary == "make"


async def test_a_run_that_ends_while_it_waits_for_the_quota_says_until_when(repo):
    spent = '{"type":"rate_limit_event","rate_limit_info":{"status":"rejected","resetsAt":4e9}}'

    def stop(record):
        if isinstance(record.event, QuotaParked):
            scope.cancel()

    with trio.CancelScope() as scope:
        patient = sandreel.Supervision(max_quota_wait=4e9)
        await run(repo, f"echo '{spent}'; fail 429", supervision=patient, on_event=stop)
    [log] = logs(repo)
    assert explain(log).notes == ["The agent's quota was spent, until 2096-10-02 07:06 UTC."]


@pytest.mark.crashes
async def test_a_bug_in_an_adapter_is_traced_to_the_output_that_met_it(repo):
    class Buggy(Own):
        def parser(self, turn):
            return self

        def parse(self, line):
            raise KeyError(line)

    log = (await failed(repo, "", "internal", agent=Buggy("echo odd"))).log
    assert "the agent printed: odd" in "\n".join(explain(log, adapters=[Buggy("echo odd")]).lines)
    assert explain(log).error.kind == "internal"


def test_a_crashed_log_says_what_was_open_and_a_damaged_one_where(recorded, tmp_path):
    log = recorded["idle_timeout"]
    lines = log.read_bytes().splitlines(keepends=True)[: seq_of(log, "ToolCalled")]
    (tmp_path / "cut").write_bytes(b"".join(lines) + b'{"seq"')
    found = report("why", tmp_path / "cut")
    assert (found["status"], found["open_tool"]["summary"]) == ("crashed", "make test")
    assert found["last_words"] == "Now the tests." and "waiting for the agent" in found["notes"][1]
    assert "workspace" in found["work"] and found["next"] == []

    (tmp_path / "bad").write_bytes(b"".join(lines) + b"rubbish\n")
    found = report("why", tmp_path / "bad", status=1)
    assert found["status"] == "damaged" and f"line {len(lines) + 1}" in found["notes"][-1]


def test_a_fleet_counts_its_runs_in_one_way(checkout):
    for reader in ("show", "why"):
        assert set(re.findall(r" of (\d+) runs", command(reader, "aba", cwd=checkout)[0])) == {"3"}


def test_each_log_of_a_resumed_run_can_be_asked(checkout):
    assert report("why", "bdd", cwd=checkout)["status"] == "completed"
    first = report("why", "bdd", "--log", 1, cwd=checkout)
    assert (first["status"], first["open_tool"]["summary"]) == ("cancelled", "wait")
    assert "has 2 logs" in command("why", "bdd", "--log", 3, cwd=checkout, status=2)[1]


def test_a_stopped_fleet_names_the_stop_and_the_run_that_failed(checkout):
    text = command("why", "aba", "--log", 1, cwd=checkout)[0]
    assert "a stop was asked for" in text and "sandreel why efcee6b9bf" in text
    assert explain(stored("sandbox")).groups == []


def test_a_fleet_whose_runs_all_fail_differently_is_still_told_in_a_page(tmp_path):
    def many(lines):
        call = lines[-1]["runs"][0]
        errors = ({"kind": "agent", "message": letter} for letter in "ghijklmnopqrstuvwxyz")
        lines[-1]["runs"] = [call | {"kind": "run", "error": error} for error in errors]

    found = explain(forged(stored("fleet")[-1], tmp_path, many))
    assert len(found.groups) == 20 and len(found.lines) < 40
    assert "And 12 runs for other reasons, which --json lists." in found.lines


async def test_a_scripts_spent_budget_is_not_met_with_a_flag_that_resume_refuses(repo):
    async with sandreel.fleet("f", cwd=repo, budget=sandreel.Budget(seconds=0.01)) as fleet:
        await trio.sleep(0.2)
        options = {"agent": scripted(":"), "sandbox": sandreel.no_sandbox()}
        await fleet.map(lambda prompt: fleet.run(prompt=prompt, **options), ["Go."])
    found = explain(fleet.result.log)
    assert found.settings == {"fleet-budget-seconds": 0.01} and "in the script" in found.notes[0]
    assert found.next == [f"sandreel resume {fleet.id} --retry-failed"]


def test_a_fleets_log_alone_still_counts_its_failures(tmp_path):
    (tmp_path / "alone").write_bytes(stored("fleet")[-1].read_bytes())
    [group] = explain(tmp_path / "alone").groups
    assert [(one.name, one.log) for one in group.runs] == [("idle", None)]


@pytest.mark.slow
async def test_a_fleets_failures_are_grouped_by_cause(repo):
    scripts = {
        "a": "echo 'lost request 8f3a77 after 1.5 s' >&2; exit 3",
        "b": "fail 401",
        "c": "echo 'lost request 9bb012 after 20 s' >&2; exit 3",
        "d": "echo 'disk full' >&2; exit 3",
        "e": "true",
    }
    async with sandreel.fleet("f", cwd=repo, max_parallel=len(scripts)) as fleet:

        async def start(name):
            options = {"agent": scripted(scripts[name]), "sandbox": sandreel.no_sandbox()}
            return await fleet.run(name=name, prompt="Go.", **options)

        await fleet.map(start, "acde")
        await fleet.map(start, "b")  # Last, since a refused key lets no further run start.
    found = explain(fleet.result.log)
    groups = [(group.kind, sorted(one.name for one in group.runs)) for group in found.groups]
    assert groups[0] == ("agent", ["a", "c"])
    assert sorted(groups[1:]) == [("agent", ["d"]), ("auth", ["b"])]
    assert "4 of 5 runs" in found.headline and found.next[0].endswith("--retry-failed")
