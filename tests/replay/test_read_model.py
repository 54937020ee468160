"""The fold, and that every report which renders it gives the same figures."""

import json
from collections import Counter
from pathlib import Path

import pytest

import sandreel
from sandreel.actors.agent.adapters.catalog import CLIS
from sandreel.actors.agent.adapters.tool_calls import edits_in_patch
from sandreel.actors.agent.protocol import Edit, Turn, View
from sandreel.cli.report import describe
from sandreel.events.reader import LogReader
from sandreel.replay.model.activities import AgentTurn, Began, Ended, OutputPrinted, ToolCall
from sandreel.replay.model.fold import RunModel
from sandreel.replay.tracing.spans import spans_of
from sandreel.viewer.library import Library
from tests.replay.recorded import STORED_LOGS, command
from tests.support.read_model import begun, updates_of
from tests.support.repos import git
from tests.support.scenario import events, run, scripted

RECORDINGS = Path(__file__).parents[1] / "data/recordings"
RUN_LOGS = [log for log in STORED_LOGS if events(log)[0]["type"] == "RunStarted"]
CONFLICT = 'work b; (cd "$REPO" && work b other); fin "$DONE"'
ENDINGS = {
    "landed": ('work a; work b; fin "$DONE"', {}, 2),
    "in place": ('work a; fin "$DONE"', {"strategy": sandreel.InPlace()}, 0),
    "conflict": (CONFLICT, {}, 0),
    "failed check": ('work a; fin "$DONE"', {"check": "test ! -e a"}, 0),
    "protected path": ('work .envrc; fin "$DONE"', {}, 0),
    "held leftovers": ("work a; echo half > b; fin later", {}, 1),
    "landed, then conflict": (
        f"if [ -e a ]; then {CONFLICT}; else work a; fin more; fi",
        {"max_iterations": 2},
        1,
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
async def test_every_report_counts_as_landed_only_what_the_branch_has(repo, ending):
    script, options, expected = ENDINGS[ending]
    try:
        result = await run(repo, f"tool make; out ok; {script}", env={"REPO": str(repo)}, **options)
    except sandreel.RunError as error:
        result = error.result
    on_main = git(repo, "rev-list", "main").split()
    made = [one for save in events(result.log, "WorkSaved") for one in save["work"]["commits"]]
    landed = [commit for commit in dict.fromkeys(made) if commit in on_main]
    assert len(landed) == expected and made

    [listed] = json.loads(command("ls", "--json", cwd=repo)[0])
    audit = sandreel.audit_runs(result.run_id, cwd=repo)
    side = sandreel.diff_runs(result.log, result.log).a
    library = Library(repo)
    overview, page = (json.loads(library.get(path)) for path in ("overview", f"run/{side.id}"))
    spans = list(spans_of(result.log))
    assert listed["commits"] == audit.runs[0].commits == expected
    assert overview["commits"] == page["commits"] == expected
    assert [one.commit for one in audit.commits] == list(side.commits) == landed
    assert [one["commit"] for one in page["changes"] if one["landed"]] == landed
    traced = (span.attributes.get("sandreel.commits") or () for span in spans)
    assert [commit for commits in traced for commit in commits] == landed
    assert sum(file.landed for file in audit.files) == expected

    calls = len(events(result.log, "ToolCalled"))
    assert calls == len(result.iterations) == audit.runs[0].iterations == page["iterations"]
    assert calls == audit.runs[0].tool_calls == side.tool_calls
    assert calls == sum(action.kind == "tool" for action in audit.actions)
    assert calls == sum(span.name.startswith("execute_tool") for span in spans)
    timeline = json.loads(library.get(f"run/{side.id}/timeline"))
    assert calls == sum(lane == "Tools" for lane, *_ in timeline["spans"])
    entries = json.loads(library.get(f"run/{side.id}/transcript/0"))
    assert calls == sum(entry["kind"] == "tool" for entry in entries)


async def test_a_fleets_report_does_not_count_a_conflicted_commit(repo):
    options = {"sandbox": sandreel.no_sandbox(), "prompt": "Go.", "env": {"REPO": str(repo)}}
    async with sandreel.fleet("one", cwd=repo) as fleet:
        with pytest.raises(sandreel.RunError):
            await fleet.run(name="clash", agent=scripted(CONFLICT), **options)
    assert describe(fleet.result).split("\n")[1].split()[1:4] == ["clash", "failed", "0"]


@pytest.mark.parametrize("log", RUN_LOGS, ids=lambda log: log.parent.name)
def test_wherever_a_log_is_cut_each_activity_begins_once_and_then_ends_once(log):
    records = list(LogReader(log))
    for length in {*range(1, len(records), 7), len(records)}:
        model, seen = RunModel(log, records[0].event.spec, "output"), Counter()
        updates = [update for record in records[:length] for update in model.see(record)]
        for update in (*updates, *model.close()):
            if isinstance(update, Began | Ended):
                assert seen[update.activity] == isinstance(update, Ended)
                seen[update.activity] += 1
        assert set(seen.values()) <= {2}
    assert sum(isinstance(one, ToolCall) and one.logged for one in seen) == len(
        events(log, "ToolCalled")
    )


@pytest.mark.parametrize("name", CLIS)
def test_views_come_only_when_asked_for_and_change_nothing_else(name):
    views = []
    for recording in (RECORDINGS / name).iterdir():
        live, reading = (CLIS[name]().parser(Turn(views=wanted)) for wanted in (False, True))
        for line in recording.read_bytes().split(b"\n"):
            items = reading.parse(line)
            assert [item for item in items if not isinstance(item, View)] == list(live.parse(line))
            views += (item for item in items if isinstance(item, View))
    assert views


async def test_a_call_that_never_returns_has_its_output_so_far_and_the_model_is_named(repo):
    call = {"toolCallId": "1", "toolName": "bash", "args": {"command": "./install"}}
    asked = {"content": [{"type": "text", "text": "Overwrite? [y/N]"}]}
    lines = [
        {"type": "message_start", "message": {"role": "assistant", "model": "default-1"}},
        {"type": "tool_execution_start", **call},
        {"type": "tool_execution_update", **call, "partialResult": asked},
    ]
    script = "cat <<'END'\n" + "\n".join(map(json.dumps, lines)) + "\nEND"
    with pytest.raises(sandreel.RunError) as caught:
        await run(repo, "", agent=sandreel.command(script, format="pi"))
    result = caught.value.result
    updates = updates_of(result.log)
    [turn], [hung] = begun(updates, AgentTurn), begun(updates, ToolCall)
    assert turn.model == "default-1" == sandreel.audit_runs(cwd=repo).runs[0].model
    assert (hung.text, hung.output, hung.result) == ("./install", "Overwrite? [y/N]", None)
    assert [one.output.failed for one in updates if isinstance(one, OutputPrinted)] == [None]
    entries = json.loads(Library(repo).get(f"run/{result.run_id}/transcript/0"))
    [call] = [entry for entry in entries if entry["kind"] == "tool"]
    assert call["parts"][-1] == ["div.output", ["pre", hung.output.rstrip()]]


def test_a_patch_is_an_edit_for_each_hunk():
    patch = """*** Begin Patch
*** Add File: new.py
+one
*** Update File: old.py
@@ def f():
 kept
-before
+after
@@
-gone
*** Delete File: dead.py
*** End Patch
"""
    assert edits_in_patch(patch) == (
        Edit("new.py", None, "one\n"),
        Edit("old.py", "kept\nbefore\n", "kept\nafter\n"),
        Edit("old.py", "gone\n", ""),
        Edit("dead.py"),
    )
