"""What is peculiar to each CLI's stream."""

import pytest

from sandreel.actors.agent.protocol import (
    Conversation,
    Finished,
    Notice,
    ToolCall,
    ToolResult,
    Turn,
)
from sandreel.events.values import Usage
from tests.actors.agent.dialects import fail, hear, play, say

CLAUDE = "claude-code"


def assistant(*blocks, parent=None, **message):
    message = {"content": list(blocks), **message}
    return {"type": "assistant", "message": message, "parent_tool_use_id": parent}


def result(text, **fields):
    return {"type": "result", "subtype": "success", "is_error": False, "result": text, **fields}


TOOL = {"type": "tool_use", "id": "t1", "name": "Read", "input": {"file_path": "a.py"}}


@pytest.mark.parametrize(
    ("events", "messages"),
    [
        ([say(CLAUDE, "Done\n"), result("Done")], ["Done\n"]),
        ([say(CLAUDE, "Working"), result("Done")], ["Working", "Done"]),
        ([say(CLAUDE, "Done"), assistant(TOOL), result("Done")], ["Done", "Done"]),
        ([result("Done")], ["Done"]),
        ([assistant({"type": "thinking", "thinking": "Hm"}), result("")], []),
        ([{**say(CLAUDE, "The prompt"), "type": "user"}], []),
    ],
)
def test_claude_says_its_result_unless_it_has_just_said_it(events, messages):
    assert hear(CLAUDE, *events).messages == messages


def test_claude_subagents_spend_but_do_not_speak_or_call_tools():
    def message(id, parent):
        text = {"type": "text", "text": id}
        return assistant(text, TOOL, id=id, usage={"input_tokens": 5}, parent=parent)

    reading = hear(CLAUDE, *[message("a", "t0"), message("b", "t0")] * 2, message("top", None))
    assert reading.messages == ["top"]
    assert reading.all(ToolCall) == [ToolCall("t1", "Read", "a.py")]
    assert reading.usage == Usage(input_tokens=15)


def test_claude_partial_messages_are_not_said_twice():
    assert play(CLAUDE, "partial-messages").messages == play(CLAUDE, "commit").messages


def test_claude_results_add_their_tokens_and_replace_the_running_cost():
    results = [result("", usage={"output_tokens": 7}, total_cost_usd=cost) for cost in (1.5, 1.75)]
    turn = Turn("earlier", spent_before=Usage(cost_usd=1.0))
    assert hear(CLAUDE, *results, turn=turn).usage == Usage(output_tokens=14, cost_usd=0.75)


def test_claude_names_a_quota_with_its_reset_time_a_budget_and_a_lost_session():
    quota = play(CLAUDE, "quota").failure
    assert (quota.kind, quota.resets_at) == ("rate_limit", 1_900_000_000)
    assert play(CLAUDE, "budget").failure.kind == "budget"
    assert "No conversation found" in play(CLAUDE, "resume-unknown").failure.message


def test_claude_warning_of_a_limit_gives_no_reset_time():
    limit = {"status": "allowed_warning", "resetsAt": 1_900_000_000}
    warning = {"type": "rate_limit_event", "rate_limit_info": limit}
    failure = hear(CLAUDE, warning, {**fail(CLAUDE, "Slow"), "api_error_status": 429}).failure
    assert (failure.kind, failure.resets_at) == ("rate_limit", None)


@pytest.mark.parametrize(("status", "kind"), [(403, "auth"), (529, "overloaded"), (400, "agent")])
def test_claude_is_classified_by_status(status, kind):
    assert hear(CLAUDE, {**fail(CLAUDE, "No"), "api_error_status": status}).failure.kind == kind


def test_claude_api_error_is_the_verdict_only_if_nothing_follows():
    error = {**say(CLAUDE, "API Error: refused"), "error": "server_error"}
    assert hear(CLAUDE, error).failure.kind == "overloaded"
    assert hear(CLAUDE, error, say(CLAUDE, "Back")).all(Finished) == []
    assert hear(CLAUDE, error, result("Back")).all(Finished) == [Finished()]


def test_claude_reports_a_denied_tool():
    [notice] = play(CLAUDE, "permission-denied").all(Notice)
    assert "Bash" in notice.message


@pytest.mark.parametrize("id", ["../../x", "--help", "a b", "a/b", "$(x)", "a" * 200])
def test_a_conversation_id_that_is_no_plain_name_is_dropped(id):
    assert not hear("codex", {"type": "thread.started", "thread_id": id}).all(Conversation)


def test_codex_that_reconnects_and_completes_has_succeeded():
    retry = {"type": "error", "message": "Reconnecting... 1/5 (unexpected status 503)"}
    reading = hear("codex", retry, say("codex", "Done"), {"type": "turn.completed"})
    assert reading.all(Finished) == [Finished()]
    assert reading.all(Notice) == [
        Notice(f"Codex retries a request that failed: {retry['message']}")
    ]


def test_codex_reports_an_edit_only_when_it_is_made():
    item = {"id": "i", "type": "file_change", "changes": [{"path": "a.py"}], "status": "failed"}
    items = hear("codex", {"type": "item.completed", "item": item}).items
    assert items == [ToolCall("i", "file_change", "a.py"), ToolResult("i", is_error=True)]


def test_a_running_total_that_started_again_is_taken_whole():
    done = {"type": "turn.completed", "usage": {"input_tokens": 10, "output_tokens": 5}}
    turn = Turn("earlier", spent_before=Usage(input_tokens=500, output_tokens=1))
    assert hear("codex", done, turn=turn).usage == Usage(input_tokens=10, output_tokens=5)


@pytest.mark.parametrize(
    ("name", "error", "kind"),
    [
        ("codex", "You\u2019ve hit your usage limit. Try again at 5:46 PM.", "rate_limit"),
        ("codex", "Your access token could not be refreshed.", "auth"),
        ("codex", "stream disconnected before completion", "overloaded"),
        ("codex", "unexpected status 400 Bad Request: no rate limit for 429 things", "agent"),
        ("pi", '429 {"type":"error"}', "rate_limit"),
        ("pi", "Connection error.", "overloaded"),
        ("pi", "prompt is too long: 401 tokens over", "context"),
    ],
)
def test_an_error_with_no_status_field_is_classified_by_the_clis_wording(name, error, kind):
    assert hear(name, fail(name, error), exit_code=1).failure.kind == kind


def test_pi_that_retries_and_recovers_never_reports_a_failure():
    retry, settled = {"type": "auto_retry_start"}, {"type": "agent_settled"}
    reading = hear("pi", fail("pi", "429 Slow"), retry, say("pi", "Done"), settled)
    assert reading.all(Finished) == [Finished()]


def test_gemini_counts_thinking_as_output():
    stats = {"total_tokens": 200, "input_tokens": 120, "cached": 20, "output_tokens": 10}
    reading = hear("gemini", {"type": "result", "status": "success", "stats": stats})
    assert reading.usage == Usage(100, 20, None, 80)


def test_gemini_that_ends_on_an_error_has_failed_though_it_says_success():
    error = {"type": "error", "severity": "error", "message": "Maximum session turns exceeded"}
    reading = hear("gemini", error, {"type": "result", "status": "success"})
    assert reading.failure.message == error["message"]


def test_copilot_subagents_do_not_speak():
    subagent = {**say("copilot", "Sub"), "agentId": "a"}
    assert hear("copilot", subagent, say("copilot", "Top")).messages == ["Top"]
