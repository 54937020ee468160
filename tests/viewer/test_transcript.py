import json
from pathlib import Path

import msgspec
import pytest

from sandreel.events import gateway
from sandreel.events.agent import AgentRequested, ToolCalled
from sandreel.events.base import Record
from sandreel.events.commands import CommandExited, CommandOutput, CommandStarted, Invocation
from sandreel.events.life import RunStarted
from sandreel.events.reader import LogReader
from sandreel.events.recording import Recorder
from sandreel.events.secrets import Secrets
from sandreel.events.spec import AgentSpec
from sandreel.replay.model.fold import RunModel
from sandreel.viewer.clipping import LONGEST
from sandreel.viewer.entries import Renderer
from sandreel.viewer.recorded_edits import RecordedEdits
from sandreel.viewer.transcript import Transcript
from tests.support.scenario import events
from tests.viewer.conftest import CLIS, documents, lines_of, stored_job, text_of

RECORDINGS = Path(__file__).parent.parent / "data/recordings"


def transcript_of(story, form, output, log=None):
    """Of an agent whose stream has that format, or with None of the user's own."""
    spec = next(iter(LogReader(story.rounding.log))).event.spec
    settings = form and spec.agents[0].settings | {"format": form}
    agent = AgentSpec(name="command", settings=settings, account="", resumes=False)
    spec, transcript = msgspec.structs.replace(spec, agents=(agent,)), Transcript()
    transcript.begin_log(RecordedEdits(log or story.rounding.log, lambda _: []))
    model = RunModel(story.rounding.log, spec, "output")
    started = CommandStarted("agent-1", Invocation(argv=("x",), agent=0))
    opening = RunStarted(1, "", spec), AgentRequested(0), started
    for event in (*opening, *output, CommandExited("agent-1", 0)):
        transcript.see(0, event, model.see(Record(1, None, 0, "sandbox", event)))
    return msgspec.to_builtins(list(map(Renderer([0], transcript.turns).shown, transcript.entries)))


def texts(entry):
    return [text_of(part) for part in (["", *entry.get("line", ())], *entry.get("parts", ()))]


def printed(*lines):
    return CommandOutput("agent-1", "stdout", "".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.parametrize("name", CLIS)
def test_each_real_agents_words_calls_and_results_come_in_order(story, name):
    data = (RECORDINGS / name / "commit.jsonl").read_bytes()
    pieces = (data[at : at + 99] for at in range(0, len(data), 99))
    found = transcript_of(story, name, [CommandOutput.of("agent-1", "stdout", p) for p in pieces])
    before, call, after = (texts(entry) for entry in found if entry["kind"] != "turn")
    assert before[-1] == "I will create the file and commit it."
    assert "echo hello > hello.txt" in "".join(call[:2]) and "1 file changed" in call[-1]
    assert after[-1].startswith("Committed hello.txt")
    # With no Gateway, the turns are what the stream reports. Some report only a total, or none.
    turns = [entry["turn"] for entry in found if entry["kind"] == "turn"]
    assert len(turns) == {"codex": 1, "gemini": 1, "copilot": 0}.get(name, 2)
    assert all(turn["usage"]["input_tokens"] for turn in turns)


@pytest.mark.parametrize("name", CLIS)
def test_the_turns_of_a_real_long_job_add_up_to_its_cost(name, tmp_path):
    get = documents(tmp_path, [log := stored_job(name, tmp_path)])
    path = f"run/{events(log)[0]['spec']['run_id']}"
    head, entries = get(path), get(f"{path}/transcript/0/9")
    turns = [entry["turn"] for entry in entries if entry["kind"] == "turn"]
    assert len(turns) == len(events(log, "ExchangeEnded"))
    assert [turn["number"] for turn in turns] == list(range(1, len(turns) + 1))
    assert sum(turn["usage"]["cost_usd"] for turn in turns) == pytest.approx(head["cost"])
    assert "All three modules pass.<promise>COMPLETE</promise>" in [texts(e)[-1] for e in entries]
    assert list(map(texts, get(f"{path}/text/0/9"))) == list(map(texts, entries))


def test_a_tool_call_is_shown_whole_and_an_edit_as_a_diff(story):
    command = f"echo {'x' * 300}; rm -rf data"
    edit = {"file_path": "a.py", "old_string": "w\nx", "new_string": "w\ny\nz", "replace_all": True}
    todo = {"todos": [{"content": 'say "hi"', "done": False}]}
    given = {"Bash": {"command": command}, "Edit": edit, "Todo": todo, "Odd": 7}
    blocks = [{"type": "tool_use", "id": n, "name": n, "input": one} for n, one in given.items()]
    line = {"type": "assistant", "message": {"content": blocks}}
    bash, edited, listed, odd = transcript_of(story, "claude-code", [printed(line)])
    assert (texts(bash), texts(odd)) == (["", command], [""])
    assert texts(edited)[:2] == ["a.py", "replace_all: true"] and edited["counts"] == (2, 1)
    assert lines_of(edited["parts"][-1]) == [" w", "-x", "+y", "+z"]
    assert texts(listed)[-1] == 'todos:\n  0:\n    content: say "hi"\n    done: false'


def test_codexs_edits_come_from_the_answer_that_asked_for_them(story, tmp_path):
    def exchange(number, *new_lines):
        patches = (f"*** Begin Patch\n*** Update File: a.py\n@@\n-0\n+{new}" for new in new_lines)
        answer = [{"type": "response.output_item.done", "item": {"input": one}} for one in patches]
        asked, answered = recorder.add({"number": number}, answer)
        yield gateway.ExchangeRequested(number, 0, "POST", "/")
        yield gateway.ExchangeEnded(number, 200, request=asked, answer=answered)

    def changed(number, name):
        item = {"id": str(number), "type": "file_change", "changes": [{"path": f"/w/{name}"}]}
        return printed({"type": "item.completed", "item": item})

    recorder = Recorder(log := tmp_path / "events.jsonl", Secrets({}, "run"))
    output = [*exchange(1, "did not apply"), *exchange(2, "one", "two")]
    output += [changed(1, "a.py"), changed(2, "a.py"), changed(3, "data.py")]
    first, second, unknown = transcript_of(story, "codex", output, log)
    assert [lines_of(one["parts"][-1]) for one in (first, second)] == [
        ["-0", "+one"],
        ["-0", "+two"],
    ]
    assert unknown["files"] == ["/w/data.py"] and "parts" not in unknown


def test_a_users_own_agent_shows_its_raw_output_and_its_recorded_calls(story):
    output = [CommandOutput.of("agent-1", "stdout", b"caf\xe9\n"), ToolCalled("1", "sh", "ls")]
    found = [(entry["kind"], texts(entry)) for entry in transcript_of(story, None, output)]
    assert found == [("stdout", ["", "caf\ufffd"]), ("tool", ["ls"])]


def test_plain_output_is_divided_only_between_lines(story):
    text = "".join(f"line {number} of many\n" for number in range(1000))
    reads = [CommandOutput("agent-1", "stdout", text[n : n + 99]) for n in range(0, len(text), 99)]
    found = [texts(entry)[-1] for entry in transcript_of(story, "text", reads)]
    assert len(found) > 3 and "\n".join(found) == text.rstrip()


def test_a_check_that_prints_a_lot_keeps_its_verdict_at_the_end(story):
    started = CommandStarted("check-1", Invocation(argv=("make test",), role="check"))
    pieces = ("first\n", *["." * 9000] * 30, "\n1 failed")
    output = [CommandOutput("check-1", "stdout", piece, role="check") for piece in pieces]
    ended = CommandExited("check-1", 1, role="check")
    [check] = transcript_of(story, "text", [started, *output, ended])
    shown = texts(check)[-1]
    assert shown.startswith("first") and shown.endswith("1 failed") and check["open"]
    assert f"{sum(map(len, pieces)) - LONGEST:,} characters left out" in shown
