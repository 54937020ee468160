"""What every built-in agent must make of its CLI's stream."""

import json
import tracemalloc

import pytest

from sandreel import command
from sandreel.actors.agent.adapters import FACTORIES
from sandreel.actors.agent.adapters.json_values import at
from sandreel.actors.agent.adapters.stream import MAX_NOTICES
from sandreel.actors.agent.protocol import Finished, Notice, ToolCall, ToolResult, Turn
from sandreel.events.values import Usage
from tests.actors.agent.dialects import RECORDINGS, fail, having, hear, lines, play, recording, say
from tests.support.model import DONE
from tests.support.streams import read

every_agent = pytest.mark.parametrize("name", FACTORIES)
# Copilot's usage is in a file, which the tests with the real CLI cover.
with_usage = pytest.mark.parametrize("name", [name for name in FACTORIES if name != "copilot"])
SAID = ["I will create the file and commit it.", f"Committed hello.txt. {DONE}"]


def counts(usage):
    return usage.input_tokens, usage.cache_read_tokens, usage.output_tokens


@every_agent
def test_the_commit_job_is_two_messages_and_one_tool_call(name):
    reading = play(name, "commit")
    assert reading.messages == SAID
    [call], [result] = reading.all(ToolCall), reading.all(ToolResult)
    assert "git add hello.txt" in call.summary
    assert call.id
    assert result == ToolResult(call.id, is_error=False)
    assert reading.conversation.encode() in reading.stdout
    assert reading.all(Finished) == [Finished()]
    assert not reading.all(Notice)


@with_usage
def test_usage_is_counted_once_and_cost_only_where_it_is_measured(name):
    usage = play(name, "commit").usage
    assert counts(usage) == (200, 40, 20)
    assert usage.cost_usd == (0.00152 if "cost" in FACTORIES[name]().traits.measures else None)


@with_usage
def test_a_resumed_conversation_counts_only_its_own_usage(name):
    turn = Turn("earlier", spent_before=play(name, "commit").usage)
    usage = play(name, "resume", turn=turn).usage
    assert counts(usage) == (100, 20, 10)
    assert usage.cost_usd in (None, 0.00076)


@pytest.mark.parametrize("name", ["claude-code", "opencode", "pi"])
def test_usage_arrives_before_the_end(name):
    first_half = recording(name, "commit").split(b"Committed he")[0]
    assert read(FACTORIES[name](), first_half).usage.input_tokens == 100


@every_agent
def test_usage_that_is_not_reported_is_unknown(name):
    reading = hear(name, say(name, "Hello"), fail(name, "No"))
    assert reading.messages == ["Hello"]
    assert reading.usage == Usage()


@pytest.mark.parametrize("name", having("signal-in-tool-output"))
def test_tool_output_and_the_echoed_prompt_are_not_words(name):
    reading = play(name, "signal-in-tool-output")
    assert DONE.encode() in reading.stdout
    assert reading.messages == [
        "I will read the file.",
        "I read the file. There is more work to do.",
    ]


@pytest.mark.parametrize("name", having("tool-error"))
def test_a_failed_tool_is_no_failed_agent(name):
    reading = play(name, "tool-error")
    assert [result.is_error for result in reading.all(ToolResult)] == [True]
    assert reading.failure is None


@pytest.mark.parametrize(
    ("name", "scenario", "kind", "status"),
    [(name, "auth-error", "auth", "401") for name in having("auth-error")]
    + [(name, "rate-limited", "rate_limit", "429") for name in having("rate-limited")],
)
def test_an_api_error_is_named_whatever_stderr_says(name, scenario, kind, status):
    reading = play(name, scenario, stderr="Warning: something harmless")
    assert reading.failure.kind == kind
    assert status in reading.failure.message
    assert reading.messages == []


@every_agent
def test_an_error_with_exit_code_0_is_a_failure_and_the_agents_words_do_not_classify_it(name):
    talk = say(name, "status 429: rate limit. Not logged in.")
    failure = hear(name, talk, fail(name, "It broke"), exit_code=0).failure
    assert (failure.kind, failure.message) == ("agent", "It broke")


@every_agent
def test_lines_that_it_does_not_know_mean_nothing(name):
    noise = b'npm warn x\n[]\n7\nnull\n"a"\n{}\n{"type":"new"}\n{"type":[]}\n{"type":\n\xff\n\n'
    noise += b"[" * 100_000 + b"\n" + b'{"a":' * 100_000 + b"\n" + b"9" * 5000 + b"\n"
    noisy = recording(name, "commit").replace(b"}\n", b"}\r\n" + noise, 3)
    assert read(FACTORIES[name](), noisy).items == play(name, "commit").items


@every_agent
@pytest.mark.parametrize("damage", [rb"\ud83d", rb"\udc00", b"\xff", b"\xe2\x82", b"\t"])
def test_damaged_text_loses_neither_words_nor_verdict(name, damage):
    stream = lines(say(name, f"é @@ {DONE}"), fail(name, "It @@ broke")).replace(b"@@", damage)
    reading = read(FACTORIES[name](), stream)
    [message] = reading.messages
    assert message.startswith("é ")
    assert message.endswith(DONE)
    assert reading.failure.message.endswith("broke")
    json.dumps([message, reading.failure.message], ensure_ascii=False).encode()


ODD = [None, True, -1, 1.5, float("nan"), 10**400, "", [], [[], 1, None], {}, {"type": {}}]


def variants(node):
    """The node with one value, at any depth, replaced by one of another type."""
    if isinstance(node, dict):
        for key, child in node.items():
            yield from ({**node, key: odd} for odd in (*ODD, *variants(child)))
    elif isinstance(node, list) and node:
        yield from ([odd, *node[1:]] for odd in (*ODD, *variants(node[0])))


@every_agent
def test_no_field_of_an_odd_type_stops_the_parser_or_loses_the_verdict(name):
    events = [json.loads(line) for line in recording(name, "auth-error").splitlines()]
    events += [json.loads(line) for line in recording(name, "commit").splitlines()]
    kinds = {(e["type"], e.get("subtype"), at(e, "message", "role")): e for e in events}
    parser, verdicts = FACTORIES[name]().parser(Turn()), 0
    for event in kinds.values():
        is_result = event["type"] in ("result", "turn.completed", "turn.failed")
        for variant in variants(event):
            items = parser.parse(json.dumps(variant).encode())
            finished = any(isinstance(item, Finished) for item in items)
            verdicts += finished
            assert finished or not (is_result and variant["type"] == event["type"]), variant
    assert verdicts


@every_agent
def test_memory_and_notices_stay_bounded(name):
    stream = (recording(name, "auth-error") + recording(name, "commit")).splitlines()
    parser, notices, sizes = FACTORIES[name]().parser(Turn()), 0, []
    tracemalloc.start()
    try:
        for round in range(400):
            for line in stream:
                fresh = line.replace(b'id":"', b'id":"%d' % round) if len(line) < 900 else b""
                notices += sum(isinstance(item, Notice) for item in parser.parse(fresh))
            if round in (199, 399):
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20_000
    assert notices <= MAX_NOTICES


@every_agent
def test_a_command_can_speak_any_built_in_format(name):
    agent = command("cat", format=name)
    assert read(agent, recording(name, "commit")).items == play(name, "commit").items
    assert agent.traits.deltas == FACTORIES[name]().traits.deltas
    assert agent.traits.save_conversation is None


def paths_to(text, node, path=()):
    if node == text:
        yield path
    elif isinstance(node, dict):
        for key, child in node.items():
            yield from paths_to(text, child, (*path, key))


@every_agent
def test_text_that_comes_in_pieces_is_declared(name):
    streams = (path.read_bytes() for path in (RECORDINGS / name).iterdir())
    events = [json.loads(line) for stream in streams for line in stream.splitlines()]
    found = {path for event in events for path in paths_to("I will creat", event)}
    declared = set(FACTORIES[name]().traits.deltas)
    assert found <= declared
    assert bool(found) == bool(declared)
