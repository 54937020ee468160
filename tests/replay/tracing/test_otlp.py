import base64
import io
import json
import re
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import trio
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai

import sandreel
from sandreel import LogError
from sandreel.cli import invoke
from sandreel.replay.tracing.otlp import write_otlp
from tests.support.repos import make_repo
from tests.support.scenario import events, logs, rechain, scripted

# The conventions have renamed it, and their Python package still says cache_creation.
CACHE_WRITE = "gen_ai.usage.cache_write.input_tokens"
SCRIPT = r"""
echo '{"type":"system","subtype":"init","model":"claude-test-1","session_id":"s1"}'
[ $(start) = 2 ] || { tool hangs; fail 429; exit; }
tool 'private words'; out ok; work a; ended=1
printf '{"type":"result","subtype":"success","is_error":false,"result":"%s",' "$DONE"
echo '"total_cost_usd":0.5,"usage":{"input_tokens":100,"output_tokens":10,
"cache_read_input_tokens":20,"cache_creation_input_tokens":3}}' | tr -d '\n'; echo
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A fleet whose warm sandbox has one run, which is restarted once and checked."""
    repo = make_repo(tmp_path_factory.mktemp("otlp") / "repo")

    async def fleet():
        async with (
            sandreel.fleet("night", cwd=repo) as f,
            f.open_sandbox(sandbox=sandreel.no_sandbox()) as box,
        ):
            again = sandreel.Supervision(backoff=0.01)
            return await box.run(
                agent=scripted(SCRIPT), prompt="Private prompt", check="true", supervision=again
            )

    return repo, trio.run(fleet)


def exported(paths):
    out = io.BytesIO()
    write_otlp(paths, out)
    return out.getvalue()


def parsed(data):
    """By the official types, which refuse an unknown field. They want ids in base64."""

    def recode(fields):
        for name, digits in (("traceId", 32), ("spanId", 16), ("parentSpanId", 16)):
            if name in fields:
                assert re.fullmatch(f"[0-9a-f]{{{digits}}}", fields[name])
                fields[name] = base64.b64encode(bytes.fromhex(fields[name])).decode()
        assert not any("_" in name for name in fields)
        assert all(isinstance(fields.get(name, 0), int) for name in ("kind", "code"))
        return fields

    request = ParseDict(json.loads(data, object_hook=recode), ExportTraceServiceRequest())
    spans = request.resource_spans[0].scope_spans[0].spans
    assert len({span.span_id for span in spans}) == len(spans)
    assert all(0 < span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)
    return sorted(spans, key=lambda span: span.start_time_unix_nano)


def values(span):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in span.attributes}


def named(spans, start):
    return [span for span in spans if span.name.startswith(start)]


def test_a_fleet_is_one_trace_of_nested_spans(made):
    spans = parsed(exported(logs(made[0])))
    by_id = {span.span_id: span for span in spans}
    span, names = named(spans, "execute_tool")[-1], []
    while span:
        names.insert(0, span.name)
        span = by_id.get(span.parent_span_id)
    assert names == [
        *("invoke_workflow night", "sandbox", "run", "iteration"),
        *("invoke_agent command", "execute_tool Bash"),
    ]
    assert len({span.trace_id for span in spans}) == 1
    assert {span.kind for span in spans} == {Span.SPAN_KIND_INTERNAL}
    for span in spans[1:]:
        parent = by_id[span.parent_span_id]
        assert parent.start_time_unix_nano <= span.start_time_unix_nano
        assert span.end_time_unix_nano <= parent.end_time_unix_nano


def test_usage_model_and_errors(made):
    spans = parsed(exported(logs(made[0])))
    refused, worked = named(spans, "invoke_agent")
    assert refused.status.code == Status.STATUS_CODE_ERROR and "429" in refused.status.message
    assert values(refused)["error.type"] == "rate_limit" and not worked.HasField("status")
    assert values(worked).items() >= {
        (gen_ai.GEN_AI_USAGE_INPUT_TOKENS, 123),
        (gen_ai.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS, 20),
        (CACHE_WRITE, 3),
        (gen_ai.GEN_AI_USAGE_OUTPUT_TOKENS, 10),
        (gen_ai.GEN_AI_REQUEST_MODEL, "claude-test-1"),
        ("sandreel.cost_usd", 0.5),
    }
    counted = [span for span in spans if gen_ai.GEN_AI_USAGE_INPUT_TOKENS in values(span)]
    assert counted == [worked]
    assert [values(one).get("sandreel.unfinished") for one in named(spans, "exec")] == [True, None]
    [check], iteration = named(spans, "check"), named(spans, "iteration")[-1]
    assert (check.parent_span_id, values(check)["process.exit.code"]) == (iteration.span_id, 0)
    assert values(iteration.events[-1])["vcs.ref.head.revision"] == made[1].commits[0]


def test_every_name_is_the_conventions_or_our_own(made):
    official = {CACHE_WRITE}
    for topic in ("gen_ai", "error", "vcs", "process", "container", "user"):
        module = import_module(f"opentelemetry.semconv._incubating.attributes.{topic}_attributes")
        official |= {value for name, value in vars(module).items() if name.isupper()}
    spans = parsed(exported(logs(made[0])))
    used = {key for span in spans for one in (span, *span.events) for key in values(one)}
    assert {key for key in used - official if not key.startswith("sandreel.")} == set()
    operations = {values(span).get(gen_ai.GEN_AI_OPERATION_NAME) for span in spans} - {None}
    assert len(operations & {one.value for one in gen_ai.GenAiOperationNameValues}) == 3


def test_the_command_writes_the_same_each_time_and_no_prompt_or_argument(made, monkeypatch):
    repo, result = made
    monkeypatch.chdir(repo)
    assert invoke(["export", "last", "--format", "otlp", "--output", "../out.json"]) == 0
    data = (repo.parent / "out.json").read_bytes()
    assert data.count(b"\n") == 1 and b"rivate" not in data
    assert all(span in parsed(data) for span in parsed(exported([result.log])))


def test_a_log_cut_anywhere_gives_closed_spans_and_a_damaged_one_is_refused(made, tmp_path):
    lines, cut = made[1].log.read_bytes().splitlines(keepends=True), tmp_path / "cut"
    for count in range(1, len(lines)):
        cut.write_bytes(b"".join(lines[:count]))
        root, *inner = parsed(exported([cut]))
        assert values(root)["error.type"] == "crashed"
        assert {span.parent_span_id for span in inner} <= {s.span_id for s in (root, *inner)}
    forged_end = lines[-1].replace(b'"completed"', b'"finished"')
    for damaged in (lines[:3] + lines[4:], [*lines[:-1], forged_end], [*lines, b"{"]):
        cut.write_bytes(b"".join(damaged))
        with pytest.raises(LogError):
            exported([cut])


@pytest.mark.parametrize(
    ("agent", "model", "expected"),
    [
        ("claude-code", "opus", ("anthropic", "opus")),
        ("opencode", "google/gemini-x", ("gcp.gemini", "gemini-x")),
        ("pi", "xai/grok", ("x_ai", "grok")),
    ],
)
def test_providers_have_their_official_names(made, tmp_path, agent, model, expected):
    log = Path(shutil.copy(made[1].log, tmp_path))
    change = {"name": agent, "settings": {"model": model}}
    rechain(log, lambda lines: lines[0]["spec"]["agents"][0].update(change))
    found = values(named(parsed(exported([log])), "invoke_agent")[0])
    assert (found[gen_ai.GEN_AI_PROVIDER_NAME], found[gen_ai.GEN_AI_REQUEST_MODEL]) == expected
    assert expected[0] in {one.value for one in gen_ai.GenAiProviderNameValues}


def test_a_resume_is_in_the_same_trace_and_links_to_what_it_resumes():
    stored = sorted((Path(__file__).parents[2] / "data/format-1").glob("*/events.jsonl"))
    roots = {values(span).get("sandreel.id"): span for span in parsed(exported(stored))}
    resumed = [log.parent.name for log in stored if events(log)[0]["spec"]["parent"]]
    assert resumed
    for name in resumed:
        first, [link] = roots[name.partition(".")[0]], roots[name].links
        assert (link.trace_id, link.span_id) == (roots[name].trace_id, first.span_id)
        assert link.trace_id == first.trace_id
