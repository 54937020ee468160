"""The README's examples as they stand, one after another, with the real Claude Code."""

import pty
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import HTTPCookieProcessor, build_opener

import pytest

from tests.support import engines
from tests.support.clis import KEY
from tests.support.model import DONE, Script
from tests.support.repos import commit, git

pytestmark = pytest.mark.slow
README = Path(__file__).parents[2] / "README.md"
PROJECT = {"Makefile": "test:\n\ttest -f parser.py\n", "parser.py": "", "printer.py": ""}
WORK = "mktemp -p . work-XXXXXX && git add work-* && git commit -m Work"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README.read_text(), re.M | re.S)


def succeed(repo, *argv, **streams):
    streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE} | streams
    done = subprocess.run(argv, cwd=repo, stdout=subprocess.PIPE, text=True, **streams)
    assert done.returncode == 0, f"{argv[-1]}\n{done.stdout}{done.stderr}"
    return done.stdout


def press_enter_at_each_question(repo, line):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb"):
        keys.write(b"\n" * 20)
        return succeed(repo, "sh", "-c", line, stdin=terminal, stderr=terminal)


def look_and_interrupt(repo, line):
    argv = ["sh", "-c", f"exec {line}"]
    with subprocess.Popen(argv, cwd=repo, stdout=subprocess.PIPE, text=True) as server:
        try:
            with build_opener(HTTPCookieProcessor).open(server.stdout.readline().strip()) as page:
                text = page.read().decode()
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 130
    return text


def test_the_examples_work_in_order(repo, model, monkeypatch):
    engines.require("bubblewrap")
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    monkeypatch.setenv("BROWSER", "true")
    commit(repo, PROJECT)
    model.script = Script(command=WORK, closing=f"Committed.\n{DONE}")
    special = {"sandreel init": press_enter_at_each_question, "sandreel ui": look_and_interrupt}
    said = {}
    for line in "".join(blocks("sh")).splitlines():
        if line.startswith(("make ", "pip install ")):
            continue
        name = " ".join(line.split()[:2])
        said[name] = (
            special[name](repo, line) if name in special else succeed(repo, "sh", "-c", line)
        )
        if "put your key" in line:
            with (repo / ".sandreel/.env").open("a") as file:
                file.write(f"ANTHROPIC_API_KEY={KEY}\nANTHROPIC_BASE_URL={model.url}\n")
                file.write("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1\n")

    assert git(repo, "ls-files", "work-*").count("work-") == 3  # One run, and a fleet of two.
    assert len(model.requests) == 6  # Resuming paid for nothing again.
    assert "2 of 2 runs ended well" in said["sandreel resume"]
    assert "completed" in said["sandreel why"]
    assert "no decision would have differed" in said["sandreel replay"]
    assert "3 runs and 1 fleet audited: 0 findings" in said["sandreel audit"]
    assert "Add type hints to p" in said["sandreel blame"]
    assert "Sandreel" in said["sandreel ui"]

    [program] = blocks("python")
    printed = succeed(repo, sys.executable, "-c", program)
    assert printed.startswith("completed") and git(repo, "rev-parse", "agent/hints") in printed
    assert model.heard("Add type hints to parser.py")
