import json
import os
from contextlib import chdir

import pytest
import trio

from sandreel.cli import doctor, invoke
from tests.scaffold.project import init
from tests.support.engines import require
from tests.support.repos import git, write

KEY = "dummy-key-that-is-never-shown"
CONFIG, ENV, MAIN = ".sandreel/config.toml", ".sandreel/.env", ".sandreel/main.py"
SETTINGS = 'agent_command = "true"\nsandbox = "none"\n'
HEALTHY = {
    CONFIG: SETTINGS,
    MAIN: "raise SystemExit('It must not be run.')",
    ENV: f"GEMINI_API_KEY={KEY}\n",
    ".sandreel/.gitignore": ".env\n",
}


@pytest.fixture
def problems(capsys):
    def examine(folder):
        with chdir(folder), pytest.MonkeyPatch.context() as patch:
            examination = doctor._Examination()
            patch.setattr(doctor, "_Examination", lambda: examination)
            status = invoke(["doctor", "--json"])
            printed = capsys.readouterr()
            # The same findings again, as text.
            examination.examine = examination.try_out = trio.lowlevel.checkpoint
            assert invoke(["doctor"]) == status
        assert KEY not in "".join([*printed, *capsys.readouterr()])
        result = json.loads(printed.out)
        found = {c["name"]: c["message"] for c in result["checks"] if c["status"] == "problem"}
        assert (status, result["ok"]) == ((1, False) if found else (0, True))
        return found

    return examine


def test_a_healthy_repository_has_no_problem(repo, problems):
    write(repo, HEALTHY)
    assert problems(repo) == {}


@pytest.mark.parametrize(
    ("files", "command", "name", "remedy"),
    [
        ({}, "config --unset user.email", "identity", "git config"),
        ({}, "switch --detach", "run", "check one out"),
        ({}, "switch --orphan new", "repository", "git commit"),
        ({}, f"add --force {ENV}", "env", "git rm --cached"),
        ({".sandreel/.gitignore": ""}, "", "env", "add a line .env"),
        ({CONFIG: "modle = 'x'"}, "", "config", "did you mean 'model'"),
        ({CONFIG: "idle_timeout = -1"}, "", "config", "idle_timeout"),
        ({ENV: f'KEY="{KEY}'}, "", "env", "Line 1"),
        ({ENV: f"KEY={KEY}".encode("utf-16")}, "", "env", "UTF-8"),
        ({CONFIG: f"{SETTINGS}copy = ['absent']"}, "", "run", "absent, which does not exist"),
        ({CONFIG: f"{SETTINGS}budget_usd = 1"}, "", "run", "in seconds only"),
        ({CONFIG: f"{SETTINGS}fleet_budget_usd = 1"}, "", "run", "in seconds only"),
        ({CONFIG: f"{SETTINGS}branch = 'main'"}, "", "run", "is checked out"),
        ({CONFIG: f"{SETTINGS}branch = 'b'", MAIN: "open_backlog()"}, "", "script", "remove that"),
        ({MAIN: "def"}, "", "script", "line 1"),
        ({MAIN: "f.run(prompt_file='gone.md')"}, "", "script", "gone.md"),
        ({MAIN: "trackers.Folder('todo')"}, "", "tracker", "no folder"),
        ({MAIN: "Folder()", ".sandreel/tasks/a.md": ""}, "", "tracker", "is empty"),
        ({MAIN: "Commands(list_tasks='A=b no-such x')"}, "", "tracker", "needs no-such"),
        ({MAIN: "Commands(close='./README.md')"}, "", "tracker", "not executable"),
        ({MAIN: "Commands(close='if true')"}, "", "tracker", "not valid for sh"),
        ({CONFIG: 'agent = "pi"\nsandbox = "bubblewrap"', ENV: ""}, "", "keys", "pi has no"),
    ],
)
def test_each_problem_comes_with_its_remedy(repo, problems, files, command, name, remedy):
    write(repo, HEALTHY | files)
    if command:
        git(repo, *command.split())
    assert remedy in problems(repo)[name]


def test_a_script_is_needed_and_its_tracker_is_not_run(repo, problems, capsys):
    write(repo, {CONFIG: SETTINGS})
    assert "sandreel init" in problems(repo)["script"]
    init(repo, "--list-command", "cd . && touch ran", "--close-command", '"$SHELL" -c "touch ran"')
    capsys.readouterr()
    assert problems(repo) == {} and not (repo / "ran").exists()


def test_a_root_hook_under_bubblewrap(repo, problems):
    require("bubblewrap")
    hooks = 'hooks = [{ command = "true", root = true }]'
    write(repo, HEALTHY | {CONFIG: SETTINGS.replace("none", "bubblewrap") + hooks})
    assert "nothing can run as root" in problems(repo)["run"]


def test_git_missing_or_old_and_no_repository(tmp_path, problems, monkeypatch):
    assert "git init" in problems(tmp_path)["repository"]
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Install git 2.38" in problems(tmp_path)["git"]
    write(tmp_path, {"git": "#!/bin/sh\necho git version 2.30.1\n"})
    (tmp_path / "git").chmod(0o755)
    assert "too old" in problems(tmp_path)["git"]


def test_all_problems_are_found_at_once(repo, problems, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    files = {MAIN: "", CONFIG: 'sandbox = "docker"', f"{ENV}.example": f"ANTHROPIC_API_KEY={KEY}"}
    write(repo, files)
    found = problems(repo)
    assert found.keys() == {"env", "engine", "keys"}
    assert "start it" in found["engine"] and "ANTHROPIC_API_KEY" in found["keys"]


def test_an_image_that_is_missing_or_lacks_the_agent(repo, problems):
    require("docker")
    config = 'agent = "gemini"\nsandbox = "docker"\n'
    write(repo, HEALTHY | {CONFIG: config})
    [(name, message)] = problems(repo).items()
    assert name == "image" and "sandreel build-image" in message
    write(repo, {CONFIG: f'{config}image = "{os.environ["SANDREEL_TEST_IMAGE"]}"'})
    [(name, message)] = problems(repo).items()
    assert name == "agent" and "lacks gemini" in message
