"""The prompt as it reaches the agent, through whole runs."""

import pytest

from sandreel import Branch, Limits, Shell, UsageError
from tests.support.scenario import alive, events, failed, logs, run


@pytest.fixture
def template(tmp_path):
    def write(text):
        (tmp_path / "prompt.md").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "prompt.md"

    return write


async def received(repo, **options):
    await run(repo, "cat > got; say $DONE", **options)
    return (repo / "got").read_text()


async def test_an_inline_prompt_is_verbatim(repo):
    text = "{{KEY}} !`touch x`"
    assert await received(repo, prompt=text) == text and not (repo / "x").exists()


async def test_arguments_and_expressions_are_filled_in(repo, template):
    file = template("{{ N }} {{OK}} {{F}} !`cat README.md`|!`{{LIST}}`|!`{{C}} b`")
    args = {"N": 42, "OK": True, "F": 0.5, "LIST": "echo a | tr a A", "C": Shell("echo")}
    assert await received(repo, prompt_file=file, prompt_args=args) == "42 true 0.5 # A project|A|b"


async def test_the_built_in_branches(repo, template):
    file = template("{{SOURCE_BRANCH}} {{TARGET_BRANCH}} !`git branch --show-current`")
    result = await run(repo, ":", prompt_file=file, strategy=Branch("fix/a"))
    assert events(result.log, "PromptExpanded")[0]["text"] == "fix/a main fix/a"


@pytest.mark.parametrize("value", ["; touch x", "$(touch x)", "'\"`touch x`", "!`touch x` {{V}}"])
async def test_values_and_output_are_data(repo, template, value):
    file = template("""{{V}}|!`printf '%s|' {{V}} '{{V}}' "{{V}}"`""")
    assert await received(repo, prompt_file=file, prompt_args={"V": value}) == f"{value}|" * 4
    assert not (repo / "x").exists()


async def test_expressions_run_again_each_iteration_and_the_file_is_read_once(repo, template):
    file = template("!`git rev-list --count HEAD`")
    result = await run(repo, f"echo other > {file}; work a", prompt_file=file, max_iterations=2)
    assert [event["text"] for event in events(result.log, "PromptExpanded")] == ["1", "2"]
    assert [event["tokens"] for event in events(result.log, "ExpressionEvaluated")] == [1, 1]


async def test_expressions_run_side_by_side(repo, template):
    meet = "touch $SANDREEL_SCRATCH/{}; until [ -e $SANDREEL_SCRATCH/{} ]; do sleep 0.02; done"
    file = template(f"!`{meet.format('a', 'b')}; echo 1` !`{meet.format('b', 'a')}; echo 2`")
    assert await received(repo, prompt_file=file) == "1 2"


async def test_a_failed_expression_kills_the_others_and_no_agent_starts(repo, template):
    file = template("!`sleep 600.201`\n!`echo why >&2; exit 7`")
    result = await failed(repo, ":", "prompt", prompt_file=file)
    assert result.error.message == (
        "The expression `echo why >&2; exit 7` on line 2 exited with code 7:\nwhy"
    )
    assert not alive("sleep 600.201") and not events(result.log, "AgentRequested")


async def test_a_slow_expression_times_out(repo, template):
    file = template("!`sleep 600.202`")
    result = await failed(repo, ":", "expansion_timeout", prompt_file=file, expansion_timeout=0.2)
    assert events(result.log, "CommandTimedOut") and not alive("sleep 600.202")


async def test_an_expression_that_floods_is_stopped(repo, template):
    limits = Limits(expression_output=10_000)
    result = await failed(repo, ":", "prompt", prompt_file=template("!`yes`"), limits=limits)
    assert "more than 10000 bytes" in result.error.message


async def test_a_file_from_windows_reads_the_same(repo, template):
    file = template(b"\xef\xbb\xbfOne\r\n!`echo two`\r\n")
    assert await received(repo, prompt_file=file) == "One\ntwo\n"


async def test_an_unused_argument_is_a_warning(repo, template):
    result = await run(repo, ":", prompt_file=template("Go."), prompt_args={"SPARE": 1})
    assert result.warnings == ["The prompt does not use the argument SPARE."]


@pytest.mark.parametrize(
    ("text", "args", "message"),
    [
        ("{{A}}\n{{B}}", {"B": None}, r"\{\{A\}\} \(line 1\), \{\{B\}\} \(line 2"),
        ("{{TARGET_BRANCH}}", {"TARGET_BRANCH": "x"}, "built in"),
        ("{{A}}", {"A": [1]}, "is a list"),
        ("Go.".encode("utf-16"), {}, "UTF-16"),
        (" \n", {}, "empty"),
        ("!`:` " * 201, {}, "201 expressions"),
    ],
)
async def test_a_bad_template_is_refused_before_there_is_a_run(repo, template, text, args, message):
    with pytest.raises(UsageError, match=message):
        await run(repo, ":", prompt_file=template(text), prompt_args=args)
    assert logs(repo) == []
