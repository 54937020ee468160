import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from sandreel import Output, UsageError, command
from tests.support.scenario import events, failed, run


class Plan(msgspec.Struct):
    steps: list[int]


def answering(*answers):
    cases = "".join(f"{n}) printf '%s\\n' '{text}';;\n" for n, text in enumerate(answers, 1))
    script = f"echo >> $SANDREEL_SCRATCH/n; case $(wc -l < $SANDREEL_SCRATCH/n) in {cases} esac"
    return {"agent": command(script), "prompt": "Answer in <plan> tags."}


async def test_the_last_tag_is_decoded_and_a_fence_is_fine(repo):
    answer = '<plan>{"steps": [0]}</plan> No: <plan>\n```json\n{"steps": [1, 2]}\n```\n</plan>'
    result = await run(repo, "", output=Output.object("plan", Plan), **answering(answer))
    assert result.output == Plan([1, 2]) and result.as_dict()["output"] == {"steps": [1, 2]}


async def test_a_string(repo):
    result = await run(repo, "", output=Output.string("plan"), **answering("<plan> a b </plan>"))
    assert result.output == "a b"


async def test_a_validation_error_is_fed_back_within_the_iteration(repo):
    options = answering("nothing", '<plan>["x"]</plan>', "<plan>[3]</plan>")
    result = await run(repo, "", output=Output.object("plan", list[int], max_retries=2), **options)
    assert (result.output, len(result.iterations)) == ([3], 1)
    assert "Expected `int`, got `str`" in events(result.log, "PromptExpanded")[2]["text"]


async def test_a_tag_in_tool_output_is_no_answer_and_nothing_lands(repo):
    script = "work a; tool cat; out '<plan>x</plan>'"
    result = await failed(repo, script, "output", output=Output.string("plan"), prompt="<plan>")
    assert result.output is None and not (repo / "a").exists()


async def test_a_tag_or_type_that_cannot_work_is_refused(repo):
    with pytest.raises(UsageError, match="never asks for <plan>"):
        await run(repo, ":", output=Output.string("plan"))
    with pytest.raises(UsageError, match="cannot decode"):
        await run(repo, ":", output=Output.object("plan", Exception), prompt="<plan>")


TYPED = """
from typing import assert_type
from sandreel import Output, fleet, open_sandbox, run, run_sync

async def main() -> None:
    result = await run(prompt="", output=Output.object("a", list[int]))
    assert_type(result.output, list[int])
    assert_type((await result.resume("", output=Output.string("a"))).output, str)
    assert_type(run_sync(prompt="").output, None)
    async with fleet("f") as f, open_sandbox() as box:
        assert_type((await f.run(output=Output.string("a"))).output, str)
        assert_type((await box.run(output=Output.object("a", int))).output, int)
    await run(max_iterations="2")  # type: ignore[call-overload]
"""


@pytest.mark.slow
def test_a_type_checker_knows_the_output(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    argv = [sys.executable, "-m", "mypy", "--strict", tmp_path / "typed.py"]
    done = subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
