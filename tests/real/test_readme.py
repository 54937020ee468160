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
WORK = "touch work-$(git branch --show-current | tr / -) && git add work-* && git commit -m Work"


def blocks(language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", README.read_text(), re.M | re.S)


def without_costs(text):
    return re.sub(r"~?\$[\d.]+\d", "$", text).split()


def succeed(repo, *argv, status=0, **streams):
    streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE} | streams
    done = subprocess.run(argv, cwd=repo, stdout=subprocess.PIPE, text=True, **streams)
    assert done.returncode == status, f"{argv[-1]}\n{done.stdout}{done.stderr}"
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


class Night(Script):
    """The sessions' agent asks, and its conversation then goes on with the answer."""

    asks = Script("echo draft > sessions.py", closing="Should it be SQLite or Postgres?")
    answered = Script(f"grep draft sessions.py && git add sessions.py && {WORK}", closing=DONE)

    def speaker(self, history):
        if "We have no server" in history:
            return self.answered
        return self.asks if "Store the sessions" in history else self


def test_the_examples_work_in_order(repo, model, monkeypatch):
    engines.require("bubblewrap")
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    monkeypatch.setenv("BROWSER", "true")
    commit(repo, PROJECT)
    model.script = Night(command=WORK, closing=f"Committed.\n{DONE}")
    special = {"sandreel init": press_enter_at_each_question, "sandreel ui": look_and_interrupt}
    said = {}
    for block in blocks("sh|console"):
        if block.startswith("$ "):
            typed, _, shown = block[2:].partition("\n")
            assert without_costs(succeed(repo, "sh", "-c", typed)) == without_costs(shown)
            continue
        for line in block.splitlines():
            name = " ".join(line.split()[:2])
            if name in special:
                said[name] = special[name](repo, line)
            elif not line.startswith(("make ", "pip install ")):
                is_first_night = name == "sandreel start" and name not in said
                said[name] = succeed(repo, "sh", "-c", line, status=int(is_first_night))
            if "put your key" in line:
                with (repo / ".sandreel/.env").open("a") as file:
                    file.write(f"ANTHROPIC_API_KEY={KEY}\nANTHROPIC_BASE_URL={model.url}\n")
                    file.write("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1\n")

    assert "2 tasks: 2 done" in said["sandreel start"]
    assert git(repo, "ls-files", "work-*").count("work-") == 2 and (repo / "sessions.py").exists()
    assert len(model.requests) == 6  # Neither `resume` nor `rerun` asked the model.
    assert "SQLite or Postgres" in str(model.requests[-1].history)
    assert "completed" in said["sandreel why"] and "Work" in said["sandreel shell"]
    assert "same" in said["sandreel rerun"]
    assert "sessions" in said["sandreel blame"]
    assert "Sandreel" in said["sandreel ui"]

    [program] = blocks("python")
    printed = succeed(repo, sys.executable, "-c", program)
    assert printed.startswith("completed") and git(repo, "rev-parse", "hints") in printed
    assert model.heard("Add type hints to parser.py")
