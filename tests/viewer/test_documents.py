import fcntl
import json
import shutil
from pathlib import Path

import pytest
import trio

import sandreel
from sandreel.viewer import run_view
from sandreel.viewer.library import Missing
from sandreel.viewer.records import PAGE
from tests.replay.recorded import states_over
from tests.support.scenario import cli_json, events, rechain, scripted
from tests.viewer.conftest import OUTCOMES, documents, text_of
from tests.viewer.story import PULL_REQUEST

DATA = Path(__file__).parent.parent / "data"


def spans(page, lane):
    return [(kind, label) for name, kind, label, *_ in page["spans"] if name == lane]


def whole(get, run_id):
    """The head of a run's page, with its timeline."""
    return get(f"run/{run_id}") | get(f"run/{run_id}/timeline")


def log_in(repo, result):
    return repo / ".sandreel/runs" / result.run_id / "events.jsonl"


def test_the_timeline_has_the_restart_the_landings_and_the_grace_window(story):
    page = whole(documents(story.repo), story.rounding.run_id)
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
    page = whole(get, story.hanging.run_id)
    [(first, last, limit)] = [span[3:6] for span in page["spans"] if span[1] == "killed"]
    [kill] = events(story.hanging.log, "IdleKilled")
    heard = [e for e in events(story.hanging.log, "CommandOutput") if e["seq"] < kill["seq"]][-1]
    assert (first + 1, last + 1, limit) == (heard["seq"], kill["seq"], kill["seconds"])
    assert spans(page, "Tools")[-1] == ("cut", "Bash python manage.py runserver")
    assert last in [step["at"] for step in get(f"run/{page['id']}/why")["steps"]]


def test_the_changes_add_up_to_the_machines_states_at_every_event(story):
    get = documents(story.repo)
    last, first = (get(f"run/{story.rounding.run_id}/states/{pages}") for pages in ("1/9", "0"))
    for index, (row, (_, states)) in enumerate(
        zip(first + last, states_over(story.rounding.log), strict=True)
    ):
        if index % PAGE == 0:
            shown = {}
        for actor, changes in row.items():
            shown.setdefault(actor, {}).update(changes)
        for actor, state in states.items():
            wanted = {k: v for k, v in state.items() if v is not None and k != "last_words"}
            wanted["about_to_post"] = state["about_to_post"][:1]
            assert {k: v for k, v in shown[actor].items() if v is not None} == wanted


async def test_a_failed_check_has_its_verdict_and_all_that_why_says_of_the_agent(repo):
    call = {"type": "tool_use", "id": "a", "name": "Bash", "input": {"command": "make lint"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "no rule", "is_error": True}
    line = json.dumps({"type": "assistant", "message": {"content": [call, result]}})
    agent = scripted(f"echo '{line}'; [ -e f ] || work f; say $DONE")
    check = "echo 'FAILED tests/a.py::test_b - boom'; echo 1 failed; false"
    options = {"sandbox": sandreel.no_sandbox(), "check": check, "max_iterations": 2}
    with pytest.raises(sandreel.CheckError):
        await sandreel.run(cwd=repo, agent=agent, prompt="Go.", **options)
    get = documents(repo)
    [row] = get("overview")["rows"]
    assert row["error"]["line"].endswith("exited with code 1: 1 failed")
    why = await trio.to_thread.run_sync(get, f"run/{row['id']}/why")
    facts = {name: text_of(["", *nodes]) for name, nodes in why["facts"]}
    assert "make lint" in facts["Failed call"] and "tests/a.py::test_b" in facts["Tests"]
    assert [step["text"].partition(" on ")[0] for step in why["steps"][-2:]] == [
        *("the check has already failed", "the run ended: failed (check)")
    ]
    assert "manifests" not in str(why["steps"])


@pytest.mark.parametrize(("script", "group"), [("exit 1", None), ("say $DONE", "wrong")])
async def test_a_script_that_exits_for_a_failed_run_is_no_second_failure(repo, script, group):
    options = {"agent": scripted(script), "sandbox": sandreel.no_sandbox(), "prompt": "Go."}
    with pytest.raises(SystemExit):
        async with sandreel.fleet("night", cwd=repo) as fleet:
            await fleet.map(lambda _: fleet.run(**options), [1])
            raise SystemExit("Tasks left undone: 1 of 1.")
    rows = documents(repo)("overview")["rows"]
    assert [row["group"] for row in rows if row["kind"] == "fleet"] == [group]


def test_a_fleet_has_its_runs_their_commits_and_their_cost(story):
    page = whole(documents(story.repo), story.fleet)
    assert page["shares"] == {"well": 2, "wrong": 2, "asks": 1, "unstarted": 1}
    assert [run["name"] for run in page["members"] if not run["id"]] == ["Expire old sessions"]
    assert spans(page, "Default to German") == [("wait", "queued"), ("bad", "failed")]
    assert page["costs"][-1][1] == page["cost"] == pytest.approx(1.85 + 0.096)
    assert page["commits"] == 3  # A fourth conflicted.


@pytest.mark.parametrize("name", sorted(one.stem for one in DATA.glob("format-1/*.2")))
def test_a_resumed_chain_is_one_run_on_one_clock(name, tmp_path):
    logs = [DATA / "format-1" / link / "events.jsonl" for link in (name, f"{name}.2")]
    get = documents(tmp_path, logs[-1:])
    page, before = whole(get, name), len(events(logs[0]))
    assert page["links"] == [{"id": name, "first": 0}, {"id": f"{name}.2", "first": before}]
    assert page["count"] == before + len(events(logs[1])) and not page["problems"]
    assert page["times"] == sorted(page["times"])
    assert all(span[4] is not None for span in page["spans"])
    shown = [(row["seq"], row["title"]) for row in get(f"run/{name}/events/0/9")]
    assert shown == [(event["seq"], event["type"]) for log in logs for event in events(log)]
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
    page = whole(get, get(f"run/{result.run_id}")["owner"])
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
    assert text_of(get(f"run/{page['id']}/transcript/0")[0]["parts"][-1]) == "warm"


def test_damage_shows_as_far_as_it_goes_and_hides_no_other_run(story, copy):
    get, log = documents(copy), log_in(copy, story.rounding)
    assert get(f"run/{story.fleet}")["seal"]["state"] == "sealed"
    assert get(f"run/{story.rounding.run_id}")["seal"]["state"] == "sealed"
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join(lines[:30] + lines[31:]))
    crashed = log_in(copy, story.hanging)
    crashed.write_bytes(b"".join(crashed.read_bytes().splitlines(keepends=True)[:25]) + b'{"se')
    log_in(copy, story.conflict).write_bytes(b"\xff\xfe not a log\n")

    statuses = sorted(row["status"] for row in get("overview")["rows"] if row["id"])
    assert statuses == ["completed", "damaged", "damaged", "damaged", "damaged", "failed"]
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
    rows = [row for row in get("overview")["rows"] if row["id"]]
    assert {"fleet", "sandbox", "run"} == {row["kind"] for row in rows if row["status"] != "failed"}
    for row in rows:
        page, why = whole(get, row["id"]), get(f"run/{row['id']}/why")
        assert not page["problems"] and row["id"] in why["headline"]
        assert "('" not in text_of(["", *dict(why["facts"]).get("Settings", ())])
        assert len(get(f"run/{row['id']}/transcript/0/9")) == page["entries"] == page["settled"]
        for _, _, label, _, last, *_ in page["spans"]:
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
    page = whole(get, story.rounding.run_id)
    assert page["count"] == len(events(log)) and page["times"] == sorted(page["times"])
    row = get(f"run/{page['id']}/events/0")[5]
    assert (row["title"], row["cause"]) == ("Novelty", None)
    assert get(f"run/{page['id']}/why")["headline"]


def test_a_log_read_in_slices_has_its_outcome_at_once_and_comes_to_the_same(story, monkeypatch):
    path, at_once = f"run/{story.rounding.run_id}", documents(story.repo)
    wanted = [at_once(f"{path}{part}") for part in ("", "/timeline", "/transcript/0/9")]
    monkeypatch.setattr(run_view, "FIRST_SLICE", 5000)
    monkeypatch.setattr(run_view, "SLICE", 9000)
    get = documents(story.repo)
    first = get(path)
    assert first["reading"] and 0 < first["count"] < 20 and first["seal"]["state"] == "checking"
    assert (first["status"], first["cost"], first["work"]) == ("completed", 1.06, wanted[0]["work"])
    while get(path)["reading"]:
        pass
    assert [get(f"{path}{part}") for part in ("", "/timeline", "/transcript/0/9")] == wanted


@pytest.mark.parametrize("altered", [False, True])
def test_a_live_log_is_read_on_and_is_checked_whole_when_it_ends(story, tmp_path, altered):
    lines, log = story.rounding.log.read_bytes().splitlines(keepends=True), tmp_path / "live.jsonl"
    path = f"run/{story.rounding.run_id}"
    with log.open("wb", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # As its writer does.
        file.write(b"".join(lines[:40]))
        get = documents(tmp_path, [log])
        assert (get(path)["status"], get(path)["count"]) == ("running", 40)
        file.write(b"".join(lines[40:130]) + lines[130][:9])
        assert get(path)["count"] == 130 and len(get(f"{path}/events/1")) == 30
        file.write(b"".join(lines[130:])[9:])
        if altered:
            file.seek(len(b"".join(lines[:9])))
            file.write(lines[9].replace(b'"time":"2', b'"time":"3'))
    head = get(path)
    assert (head["status"], head["count"]) == (
        ("damaged", 10) if altered else ("completed", len(lines))
    )
    wanted = documents(tmp_path, [log])(f"{path}/transcript/0")
    assert get(f"{path}/transcript/0") == wanted


def test_only_a_web_address_becomes_a_link_to_a_pull_request(story, tmp_path):
    def opened(url):
        def spoil(lines):
            lines[-1]["outcome"]["pull_request"] = {"number": 7, "url": url}

        log = Path(shutil.copy(story.rounding.log, tmp_path / "theirs.jsonl"))
        rechain(log, spoil)
        return documents(tmp_path, [log])(f"run/{story.rounding.run_id}")["pull_request"]

    assert opened(PULL_REQUEST) == PULL_REQUEST
    assert opened("javascript:alert(1)") is opened("file:///etc/passwd") is None


def test_too_many_events_are_cut_with_a_word_of_it(story, monkeypatch):
    monkeypatch.setattr(run_view, "MOST_EVENTS", 20)
    get = documents(story.repo)
    page = get(f"run/{story.rounding.run_id}")
    assert page["count"] == 20 and "first 20 events" in page["problems"][0]
    assert page["status"] == "completed"
    assert get(f"run/{page['id']}/why")["steps"][-1]["at"] is None


@pytest.mark.parametrize(
    "path", ["run/..", "run/nope", "run/ID/events/-1", "run/ID/commit/HEAD", "run/ID/x/0", "x"]
)
def test_no_other_path_gives_anything(story, path):
    with pytest.raises(Missing):
        documents(story.repo)(path.replace("ID", story.rounding.run_id))
