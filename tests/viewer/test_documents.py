import json
import shutil
from pathlib import Path

import pytest

import sandreel
from sandreel.events.agent import ToolCalled
from sandreel.events.base import Record
from sandreel.events.commands import CommandExited, CommandOutput, CommandStarted, Invocation
from sandreel.events.life import RunStarted
from sandreel.events.reader import LogReader
from sandreel.events.spec import AgentSpec
from sandreel.replay.model.fold import RunModel
from sandreel.viewer import rows, run_view
from sandreel.viewer.library import Missing
from sandreel.viewer.transcript import Transcript
from tests.replay.recorded import states_over
from tests.support.scenario import cli_json, events, rechain, scripted
from tests.viewer.conftest import OUTCOMES, documents

DATA = Path(__file__).parent.parent / "data"


def spans(page, lane):
    return [(kind, label) for name, kind, label, *_ in page["spans"] if name == lane]


def log_in(repo, result):
    return repo / ".sandreel/runs" / result.run_id / "events.jsonl"


def test_the_timeline_has_the_restart_the_landings_and_the_grace_window(story):
    page = documents(story.repo)(f"run/{story.rounding.run_id}")
    assert [label for _, label in spans(page, "Supervisor")] == [
        *("set-up", "iteration 1", "landing on main", "iteration 2", "backoff after overloaded"),
        *("iteration 2, attempt 2", "landing on main", "teardown"),
    ]
    assert [kind for kind, _ in spans(page, "Agent")] == ["agent", "bad", "agent"]
    assert ("bad", "Bash pytest tests/test_cart.py -q") in spans(page, "Tools")
    [grace] = [span[3:5] for span in page["spans"] if span[1] == "grace"]
    window = events(story.rounding.log, "GraceStarted", "GraceExpired")
    assert grace == [event["seq"] - 1 for event in window]
    assert page["costs"][-1][1] == page["cost"] == 1.06
    assert page["seal"]["state"] == "sealed"


def test_an_idle_kill_is_drawn_from_the_last_output_and_explained(story):
    get = documents(story.repo)
    page = get(f"run/{story.hanging.run_id}")
    [(first, last, limit)] = [span[3:] for span in page["spans"] if span[1] == "killed"]
    [kill] = events(story.hanging.log, "IdleKilled")
    heard = [e for e in events(story.hanging.log, "CommandOutput") if e["seq"] < kill["seq"]][-1]
    assert (first + 1, last + 1, limit) == (heard["seq"], kill["seq"], kill["seconds"])
    assert spans(page, "Tools")[-1] == ("cut", "Bash python manage.py runserver")
    assert last in [step["at"] for step in get(f"run/{page['id']}/why")["steps"]]


def test_the_rows_add_up_to_the_machines_states_at_every_event(story, monkeypatch):
    monkeypatch.setattr(rows, "PAGE", 50)
    found = documents(story.repo)(f"run/{story.rounding.run_id}/events/0")
    for index, (row, (_, states)) in enumerate(
        zip(found, states_over(story.rounding.log), strict=True)
    ):
        if index % 50 == 0:
            shown = {}
        for actor, changes in row["states"].items():
            shown.setdefault(actor, {}).update(changes)
        for actor, state in states.items():
            wanted = {k: v for k, v in state.items() if v is not None and k != "last_words"}
            wanted["about_to_post"] = state["about_to_post"][:1]
            assert {k: v for k, v in shown[actor].items() if v is not None} == wanted


def test_a_fleet_has_its_runs_their_commits_and_their_cost(story):
    page = documents(story.repo)(f"run/{story.fleet}")
    statuses = sorted(run["status"] for run in page["members"])
    assert statuses == ["completed", "completed", "failed", "failed"]
    assert spans(page, "Default to German") == [("wait", "queued"), ("bad", "failed")]
    assert page["costs"][-1][1] == page["cost"] == 1.73
    assert page["commits"] == 3  # A fourth conflicted.


def transcript_of(story, agent, output):
    spec = next(iter(LogReader(story.rounding.log))).event.spec
    spec = type(spec)(**{name: getattr(spec, name) for name in spec.__struct_fields__} | agent)
    transcript, model = Transcript(), RunModel(story.rounding.log, spec, "output")
    started = CommandStarted("agent-1", Invocation(argv=("x",), agent=0))
    for event in (RunStarted(1, "", spec), started, *output, CommandExited("agent-1", 0)):
        transcript.see(0, event, model.see(Record(1, None, 0, "sandbox", event)))
    return [(entry.kind, entry.text, entry.result) for entry in transcript.entries]


@pytest.mark.parametrize("name", ["claude-code", "codex", "gemini", "opencode", "pi", "copilot"])
def test_each_real_agents_words_calls_and_results_come_in_order(story, name):
    settings = {"type": "command", "shell_command": "x", "format": name}
    known = events(story.rounding.log)[0]["spec"]["agents"][0]
    settings = {key: settings.get(key, value) for key, value in known["settings"].items()}
    agent = AgentSpec(name="command", settings=settings, account="", resumes=False)
    data = (DATA / "recordings" / name / "commit.jsonl").read_bytes()
    reads = [
        CommandOutput.of("agent-1", "stdout", data[n : n + 99]) for n in range(0, len(data), 99)
    ]
    before, call, after = transcript_of(story, {"agents": (agent,)}, reads)
    assert before[:2] == ("words", "I will create the file and commit it.")
    assert "echo hello > hello.txt" in call[1] and "1 file changed" in call[2]
    assert after[1].startswith("Committed hello.txt")


def test_a_tool_call_is_shown_whole_with_all_its_arguments(story):
    command = f"echo {'x' * 300}; rm -rf data"
    edit = {"file_path": "a.py", "old_string": "x", "new_string": "y\nz", "replace_all": True}
    blocks = [
        {"type": "tool_use", "id": name, "name": name, "input": given}
        for name, given in {"Bash": {"command": command}, "Edit": edit, "Odd": 7}.items()
    ]
    line = json.dumps({"type": "assistant", "message": {"content": blocks}}).encode()
    found = transcript_of(story, {}, [CommandOutput.of("agent-1", "stdout", line)])
    shown = "a.py\n\nold_string: x\n\nnew_string:\ny\nz\n\nreplace_all: true"
    assert [text for _, text, _ in found] == [command, shown, ""]


def test_a_users_own_agent_shows_its_raw_output_and_its_recorded_calls(story):
    agent = AgentSpec(name="mine", settings=None, account="", resumes=False)
    output = [CommandOutput.of("agent-1", "stdout", b"caf\xe9\n"), ToolCalled("1", "sh", "ls")]
    found = transcript_of(story, {"agents": (agent,)}, output)
    assert found == [("output", "caf\ufffd\n", None), ("tool", "ls", None)]


@pytest.mark.parametrize("name", sorted(one.stem for one in DATA.glob("format-1/*.2")))
def test_a_resumed_chain_is_one_run_on_one_clock(name, tmp_path):
    logs = [DATA / "format-1" / link / "events.jsonl" for link in (name, f"{name}.2")]
    get = documents(tmp_path, logs[-1:])
    page, before = get(f"run/{name}"), len(events(logs[0]))
    assert page["links"] == [{"id": name, "first": 0}, {"id": f"{name}.2", "first": before}]
    assert page["count"] == before + len(events(logs[1])) and not page["problems"]
    assert page["times"] == sorted(page["times"])
    assert all(last is not None for *_, last, _ in page["spans"])
    assert get(f"run/{name}/why")["steps"][-1]["at"] == page["count"] - 1
    assert page["seal"]["state"] == "unsealed"


async def test_a_warm_sandbox_lists_its_runs_and_commands(repo):
    async with sandreel.open_sandbox(sandbox=sandreel.no_sandbox(), cwd=repo) as box:
        await box.exec("echo warm")
        result = await box.run(agent=scripted("work a; fin ok 0.25"), prompt="Go.")
        with pytest.raises(sandreel.RunError) as caught:
            await box.run(agent=scripted("fin no 0.5; exit 1"), prompt="Go.")
        await box.exec("git commit -q --allow-empty -m 'By hand'")
    get = documents(repo)
    page = get(f"run/{get(f'run/{result.run_id}')['owner']}")
    failed = caught.value.result.run_id
    assert page["kind"] == "sandbox" and page["lanes"] == ["Supervisor", "Sandbox"]
    assert [run["id"] for run in page["members"]] == [failed, result.run_id]
    assert ("bad", f"run {failed}") in spans(page, "Supervisor")
    overview = get("overview")
    for shown in (page, overview["rows"][-1]):
        assert (shown["cost"], shown["tokens"], shown["commits"]) == (0.75, 220, 2)
    assert overview["commits"] == 2
    listed = cli_json(repo, "ls")[-1]
    assert (listed["id"], listed["usage"]["cost_usd"], listed["commits"]) == (page["id"], 0.75, 2)
    assert ("iteration", f"run {result.run_id}") in spans(page, "Supervisor")
    assert "warm\n" in [entry.get("result") for entry in get(f"run/{page['id']}/transcript/0")]


def test_damage_shows_as_far_as_it_goes_and_hides_no_other_run(story, copy):
    get, log = documents(copy), log_in(copy, story.rounding)
    assert get(f"run/{story.fleet}")["seal"]["state"] == "sealed"
    assert get(f"run/{story.rounding.run_id}")["seal"]["state"] == "sealed"
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join(lines[:30] + lines[31:]))
    crashed = log_in(copy, story.hanging)
    crashed.write_bytes(b"".join(crashed.read_bytes().splitlines(keepends=True)[:25]) + b'{"se')
    log_in(copy, story.conflict).write_bytes(b"\xff\xfe not a log\n")

    statuses = sorted(row["status"] for row in get("overview")["rows"])
    assert statuses == ["completed", "damaged", "damaged", "damaged", "damaged"]
    page = get(f"run/{story.rounding.run_id}")
    assert (page["count"], page["seal"]["state"]) == (30, "altered")
    assert "line 31" in page["problems"][0]
    assert get(f"run/{story.hanging.run_id}")["seal"]["state"] == "altered"
    assert get(f"run/{story.conflict.run_id}")["count"] == 0
    assert get(f"run/{story.fleet}")["seal"]["state"] == "altered"


def test_the_seal_follows_the_keys_that_are_trusted_now(tmp_path, monkeypatch):
    monkeypatch.setenv("SANDREEL_CONFIG_DIR", str(tmp_path))
    get = documents(tmp_path, [OUTCOMES / "f2c9ca5e65/events.jsonl"])
    (tmp_path / "trusted").mkdir()
    key = Path(shutil.copy(OUTCOMES / "seal.pub", tmp_path / "trusted"))
    assert get("run/f2c9ca5e65")["seal"]["state"] == "sealed"
    key.unlink()
    assert get("run/f2c9ca5e65")["seal"]["state"] == "unknown_key"


def test_every_stored_outcome_shows_whole_and_nothing_in_it_still_runs(tmp_path_factory):
    repo = tmp_path_factory.mktemp("outcomes")
    shutil.copytree(OUTCOMES, repo / ".sandreel/runs")
    get = documents(repo)
    rows = get("overview")["rows"]
    assert {"fleet", "sandbox", "run"} == {row["kind"] for row in rows if row["status"] != "failed"}
    for row in rows:
        page, why = get(f"run/{row['id']}"), get(f"run/{row['id']}/why")
        assert not page["problems"] and row["id"] in why["headline"]
        assert "('" not in dict(why["facts"]).get("Settings", "")
        for _, _, label, _, last, _ in page["spans"]:
            assert last is not None and label != "running", row


def test_a_strangers_log_is_data(story, tmp_path):
    def spoil(lines):
        lines[0]["spec"]["agents"][0]["settings"] = {"type": "from the future"}
        lines[5] |= {"type": "Novelty", "cause": 10**9, "clock": -5}
        lines[6]["clock"] = 1e300
        for line in lines:
            if line["type"] == "CommandStarted":
                line["invocation"] |= {"argv": [], "agent": 7}

    log = Path(shutil.copy(story.rounding.log, tmp_path / "theirs.jsonl"))
    rechain(log, spoil)
    get = documents(tmp_path, [log])
    page = get(f"run/{story.rounding.run_id}")
    assert page["count"] == len(events(log)) and page["times"] == sorted(page["times"])
    row = get(f"run/{page['id']}/events/0")[5]
    assert (row["type"], row["cause"]) == ("Novelty", None)
    assert get(f"run/{page['id']}/why")["headline"]


def test_too_many_events_are_cut_with_a_word_of_it(story, monkeypatch):
    monkeypatch.setattr(run_view, "MOST_EVENTS", 20)
    get = documents(story.repo)
    page = get(f"run/{story.rounding.run_id}")
    assert page["count"] == 20 and "first 20 events" in page["problems"][0]
    assert page["status"] == "completed"
    assert get(f"run/{page['id']}/why")["steps"][-1]["at"] is None


@pytest.mark.parametrize(
    "path", ["run/..", "run/nope", "run/ID/events/-1", "run/ID/diff/HEAD", "run/ID/../x", "x"]
)
def test_no_other_path_gives_anything(story, path):
    with pytest.raises(Missing):
        documents(story.repo)(path.replace("ID", story.rounding.run_id))
