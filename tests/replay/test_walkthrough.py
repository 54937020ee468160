"""docs/debugging.md, run as it is written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sandreel
from tests.support.repos import make_repo, write

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "debugging.md").read_text()
# Ids, events' numbers, times and counts of events are another in each run.
VARYING = (
    r"\b[0-9a-f]{10}\b|^ +\d+(?= +\d:)|\d:\d\d|(?<=vent )\d+|(?<=<- )\d+|\d+\.\d+|\d+(?= decis)"
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.S)


def walk_through(folder, set_up, sessions):
    """Run the script `set_up`, then each command of `sessions`, which must print what is shown."""
    identity = {
        f"GIT_{who}_{what}": value
        for who in ("AUTHOR", "COMMITTER")
        for what, value in (("NAME", "Test"), ("EMAIL", "test@example.com"))
    }
    program = f'sandreel() {{ "{sys.executable}" -m sandreel "$@"; }}\n'

    def shell(script):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        argv = ["sh", "-c", program + script]
        return subprocess.run(argv, cwd=folder, env=os.environ | identity, **options)

    assert shell(set_up).returncode == 0
    statuses = []
    for typed, shown in re.findall(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", sessions, re.M):
        done = shell(typed)
        shown, printed = (re.sub(VARYING, "#", one, flags=re.M) for one in (shown, done.stdout))
        pattern = "(?:.*\n)*".join(map(re.escape, shown.split("…\n")))
        assert re.fullmatch(pattern, printed), f"$ {typed}{done.stdout}"
        statuses.append(done.returncode)
    assert statuses == [1, 0, 0, 0, 0, 1, 0, 0, 0, 0]


@pytest.mark.slow
def test_the_walk_through_gives_the_output_that_it_shows(tmp_path):
    walk_through(tmp_path, *blocks(PAGE, "sh"), "".join(blocks(PAGE, "console")))


async def test_the_regression_test_passes_with_the_fixed_adapter_only(tmp_path, monkeypatch):
    fixed = blocks((DOCS / "agents.md").read_text(), "python")[-1]
    faulty, scope = fixed.replace('kind == "error"', 'kind == "eror"'), {}
    assert faulty != fixed
    exec(faulty, scope)
    repo = make_repo(tmp_path / "repo")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "logs").mkdir()
    for name, line in (("good", "say Hello"), ("missed-error", "error No credit")):
        write(tmp_path, {"acme": f"#!/bin/sh\necho {line}\n"})
        (tmp_path / "acme").chmod(0o755)
        options = {"agent": scope["Acme"](), "sandbox": sandreel.no_sandbox(), "cwd": repo}
        result = await sandreel.run(prompt="Go.", **options)
        shutil.copy(result.log, tmp_path / f"logs/{name}.jsonl")
    monkeypatch.chdir(tmp_path)

    def run_the_tests(adapter):
        tests = {}
        exec(adapter + blocks(PAGE, "python")[0].replace("from acme import Acme", ""), tests)
        tests["test_a_good_run_is_read_as_it_was"]()
        tests["test_the_error_that_was_once_missed_is_a_failure"]()

    run_the_tests(fixed)
    with pytest.raises(AttributeError, match="message"):
        run_the_tests(faulty)
