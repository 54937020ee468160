"""What `why` says of the agent's own calls, and of a check's output."""

import json
import shlex
import subprocess
import sys

import pytest

from sandreel.actors.landing.failing_tests import FailingTests, failing_tests
from sandreel.events.values import Failure
from sandreel.replay.explaining.evidence import Evidence
from sandreel.replay.explaining.why import explain
from tests.replay.recorded import seq_of
from tests.support.engines import sandbox_named
from tests.support.repos import write
from tests.support.scenario import failed, run


def block(kind, content, parent=None):
    line = {"type": kind, "parent_tool_use_id": parent, "message": {"content": [content]}}
    return f"printf '%s\\n' {shlex.quote(json.dumps(line))}\n"


def call(name, arguments, result=None, error=False, id="t", parent=None):
    made = block(
        "assistant", {"type": "tool_use", "id": id, "name": name, "input": arguments}, parent
    )
    if result is None:
        return made
    given = {"type": "tool_result", "tool_use_id": id, "content": result, "is_error": error}
    return made + block("user", given, parent)


def edit(path, result="Done", error=False):
    return call("Edit", {"file_path": path, "old_string": "a", "new_string": "b"}, result, error)


def bash(script, result=None, error=False, **more):
    return call("Bash", {"command": script}, result, error, **more)


async def test_a_run_that_changed_nothing_is_explained_by_its_failed_and_repeated_calls(repo):
    first = "".join(
        [
            edit("mended.py", "No match", True) + edit("mended.py"),
            (bash("make test", "1 failed") + edit("busy.py")) * 3,
            edit("parser.py", "String to replace not found", True) * 2,
            *(bash(f"try {n}", "x\n" * 999 + "the cause", True) for n in range(4)),
            bash("git status", "clean") * 3,
            *(bash("date", str(n)) for n in range(3)),
        ]
    )
    script = f"if [ $(start) = 1 ]; then\n{first}\nelse fin $DONE; fi"
    result = await run(repo, script, max_iterations=2)
    found = explain(result.log)
    assert [(one.summary, one.times) for one in found.failed_calls] == [
        ("parser.py", 2),
        *((f"try {n}", 1) for n in range(4)),
    ]
    assert [(one.summary, one.times) for one in found.repeated_calls] == [("git status", 3)]
    text = "\n".join(found.lines)
    for wanted in ("Edit: parser.py (2 times", "| String to replace", "| the cause", "and 2 more"):
        assert wanted in text
    assert len(found.lines) < 35 and found.next == [f"sandreel shell {result.run_id} --iteration 1"]

    done = await run(repo, f"{first}\nwork a; fin $DONE")
    assert explain(done.log).failed_calls == explain(done.log).next == []


async def test_what_a_dying_agent_says_of_its_subagents_call_is_its_output_and_no_failure(repo):
    began = call("Agent", {"description": "Port it"}, id="a")
    began += bash("ls", "ok", id="1", parent="a") + bash("npm test", id="2", parent="a")
    closed = bash("", "Listening on 3000", True, id="2", parent="a").split("\n")[1]
    script = f"bye() {{ {closed}; exit; }}; trap bye TERM\n{began}sleep 600 & wait"
    found = explain((await failed(repo, script, "idle_timeout", tool_timeout=0.2)).log)
    (hung,) = found.open_in_subagents
    assert (hung.summary, hung.output, hung.within) == (
        "npm test",
        "Listening on 3000",
        "Agent: Port it",
    )
    assert not found.failed_calls and found.next[0] == f"sandreel shell {found.id}"
    assert not any("{" in step.text for step in found.steps)


async def test_a_full_context_names_the_result_that_filled_it(repo):
    full = {"type": "result", "is_error": True, "result": "Prompt is too long"}
    script = (
        bash("cat huge.log", "x" * 9000) + bash("ls", "a") + f"ended=1; echo '{json.dumps(full)}'"
    )
    found = explain((await failed(repo, script, "context")).log)
    assert (
        "full in iteration 1" in found.context
        and "9,000 characters: Bash: cat huge" in found.context
    )
    assert found.next[-1].endswith("--max-iterations 3")


async def test_a_checks_failing_tests_are_named_and_the_remedy_runs_it_again(repo):
    check = "echo 'FAILED t.py::test_early - boom'; seq 9000; test ! -e a"
    result = await failed(repo, "work a; fin $DONE", "check", check=check)
    found = explain(result.log)
    assert "test_early -" not in result.error.message.split("\n", 1)[1]
    assert found.failing_tests == ["t.py::test_early"]
    assert shlex.split(found.next[0])[1:] == ["shell", result.run_id, "--", check]


async def test_a_refused_host_is_in_the_remedy(repo):
    ask = "import urllib.request as r; r.urlopen('http://docs.invalid:8000')"
    script = f'/usr/bin/python3 -c "{ask}" 2>/dev/null; exit 3'
    result = await failed(repo, script, "agent", sandbox=sandbox_named("bubblewrap"))
    assert explain(result.log).next[-1].endswith(" --allow-host docs.invalid:8000")


def test_a_failure_is_traced_whatever_its_words(recorded):
    log = recorded["idle_timeout"]
    evidence = Evidence(log, None)
    error = evidence.tally.outcome.error
    reworded = Failure(error.kind, "Other words.", data=error.data)
    assert evidence.origin_of(reworded) == seq_of(log, "AgentFinished")


@pytest.mark.parametrize(
    ("output", "names"),
    [
        (
            "\x1b[31mFAILED\x1b[0m a/t.py::T::test[a - b] - E\r\nERROR b.py",
            "a/t.py::T::test[a - b]|b.py",
        ),
        ("--- FAIL: TestA (0.00s)\n    --- FAIL: TestA/x (0.00s)\nFAIL\tm\t0.1s", "TestA|TestA/x"),
        ("test a::b ... FAILED\ntest a::c ... ok\ntest result: FAILED. 1 passed", "a::b"),
        ("  ● sum › adds\n  ● Console\n  ● sum › adds", "sum › adds"),  # noqa: RUF001
        (" FAIL  a.test.ts > sum > adds\n FAIL  b.test.js", "a.test.ts > sum > adds"),
        ("✖ adds (1.2ms)\n✖ failing tests:\n✖ adds (1.2ms)\n✖ 3 problems (3 errors)", "adds"),
        ("ok 1 - a\nnot ok 2 - b\nnot ok 3 c # TODO later", "b"),
        ("rspec ./spec/a_spec.rb:4 # A works", "./spec/a_spec.rb:4 # A works"),
        ("[ERROR] a.BTest.adds -- Time elapsed: 0.01 s <<< FAILURE!", "a.BTest.adds"),
        ("BTest > adds() FAILED\n> Task :test FAILED", "BTest > adds()"),
        ("  Failed A.B.Adds [12 ms]\nFailed!  - Failed: 1", "A.B.Adds"),
        ("ERROR connecting to db\nFAILED (failures=1)\nERROR: no such file", ""),
    ],
)
def test_each_runners_failures_are_read_from_output_in_any_pieces(output, names):
    found = FailingTests()
    for character in output:
        found.feed(character)
    assert "|".join(found.names) == "|".join(failing_tests(output)) == names


def test_the_failures_of_the_real_unittest_are_read(tmp_path):
    source = (
        "import unittest\nclass T(unittest.TestCase):\n def test_a(s): s.fail()\n def test_b(s): 1"
    )
    write(tmp_path, {"test_x.py": source})
    argv = [sys.executable, "-m", "unittest"]
    output = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True).stderr
    assert failing_tests(output) == ["test_a (test_x.T.test_a)"]
