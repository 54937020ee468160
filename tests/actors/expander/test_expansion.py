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
    got = repo.with_name("got")
    await run(repo, f"cat > {got}; say $DONE", **options)
    return got.read_bytes().decode()


async def test_an_inline_prompt_is_verbatim(repo):
    text = "{{KEY}} !`touch x`"
    assert await received(repo, prompt=text) == text and not (repo / "x").exists()


async def test_arguments_and_expressions_are_filled_in_and_values_are_data(repo, template):
    values = {
        "V0": "; touch x",
        "V1": "$(touch x)",
        "V2": "'\"`touch x`",
        "V3": "!`touch x` {{V3}}",
    }
    everywhere = """{{V}}|!`printf '%s|' {{V}} '{{V}}' "{{V}}"`"""
    lines = ["{{ N }} {{OK}} {{F}} !`cat README.md`|!`{{LIST}}`|!`{{C}} b`"]
    lines += (everywhere.replace("V", key) for key in values)
    args = {"N": 42, "OK": True, "F": 0.5, "LIST": "echo a | tr a A", "C": Shell("echo")}
    got = await received(repo, prompt_file=template("\n".join(lines)), prompt_args=args | values)
    assert got.split("\n") == [
        "42 true 0.5 # A project|A|b",
        *(f"{value}|" * 4 for value in values.values()),
    ]
    assert not (repo / "x").exists()


async def test_a_file_from_windows_with_the_built_in_branches_and_an_unused_argument(
    repo, template
):
    text = b"\xef\xbb\xbf{{SOURCE_BRANCH}} {{TARGET_BRANCH}}\r\n!`git branch --show-current`\r\n"
    options = {"prompt_args": {"SPARE": 1}, "strategy": Branch("fix/a")}
    result = await run(repo, ":", prompt_file=template(text), **options)
    assert events(result.log, "PromptExpanded")[0]["text"] == "fix/a main\nfix/a\n"
    assert result.warnings == ["The prompt does not use the argument SPARE."]


async def test_expressions_run_side_by_side_each_iteration_and_the_file_is_read_once(
    repo, template
):
    meet = "touch $SANDREEL_SCRATCH/{}; until [ -e $SANDREEL_SCRATCH/{} ]; do sleep 0.02; done"
    count = "git rev-list --count HEAD"
    file = template(f"!`{meet.format('a', 'b')}; {count}` !`{meet.format('b', 'a')}; echo x`")
    script = f"echo other > {file}; [ -e a ] || work a"
    result = await run(repo, script, prompt_file=file, max_iterations=2)
    assert [event["text"] for event in events(result.log, "PromptExpanded")] == ["1 x", "2 x"]
    assert [event["tokens"] for event in events(result.log, "ExpressionEvaluated")] == [1] * 4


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
