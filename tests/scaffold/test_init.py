import json
import os
import pty
import runpy
import subprocess
import sys
import tomllib

import pytest

from sandreel.actors.agent.adapters import FACTORIES
from sandreel.actors.agent.adapters.catalog import CLIS
from sandreel.actors.sandbox.backends.local import bubblewrap as bwrap
from sandreel.api.settings.config import read_config
from sandreel.scaffold.catalog import TEMPLATES, TRACKERS
from sandreel.trackers import Commands
from tests.scaffold.project import examine, init
from tests.support.engines import require
from tests.support.repos import commit, git, make_repo, write
from tests.support.scenario import cli, spawn

DOCKER = ("--sandbox", "docker")


def files_of(repo):
    folder = repo / ".sandreel"
    return {str(f.relative_to(folder)): f.read_text() for f in folder.rglob("*") if f.is_file()}


def on_a_terminal(repo, keys, *flags):
    ours, theirs = pty.openpty()
    with spawn(repo, "init", *flags, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        os.write(ours, keys.encode())
        shown = b""
        try:
            while data := os.read(ours, 4096):
                shown += data
        except OSError:  # Linux's way to say that the other side has closed.
            pass
    os.close(ours)
    return process.returncode, shown.decode()


def test_it_asks_on_a_terminal_for_what_no_flag_gave(repo):
    status, shown = on_a_terminal(repo, "nonsense\n3\ncodex\ngpt-5.5\n\n", *DOCKER)
    assert status == 0 and "Type a number from 1 to 5" in shown and "Sandbox [" not in shown
    config = read_config(repo)
    assert (config.agent, config.model, config.sandbox) == ("codex", "gpt-5.5", "docker")
    assert {"review.md", "tasks/README.md"} <= files_of(repo).keys()


@pytest.mark.slow
def test_with_a_remote_it_asks_about_pull_requests(repo):
    git(repo, "remote", "add", "origin", "https://github.com/o/r")
    status, shown = on_a_terminal(repo, "\n\n\n\nperhaps\ny\n", *DOCKER)
    assert status == 0 and "Type yes or no" in shown and "CI will run the agents' code" in shown
    assert read_config(repo).pull_request


def test_ending_the_input_writes_nothing(repo):
    status, shown = on_a_terminal(repo, "1\n\x04")
    assert (status, files_of(repo)) == (2, {}) and "nothing was written" in shown


def test_an_empty_command_is_asked_for_again(repo):
    status, _ = on_a_terminal(repo, "\ncodex\n\ncustom\n\ncat list\n \ntrue\n", *DOCKER)
    assert status == 0 and read_config(repo).agent == "codex"
    tracker = runpy.run_path(str(repo / ".sandreel/main.py"))["TRACKER"]
    assert tracker == Commands(list_tasks="cat list", close="true")


def test_a_script_that_is_kept_is_not_said_to_have_the_new_tracker(repo, capsys):
    init(repo, *DOCKER)
    capsys.readouterr()
    init(repo, "--tracker", "github", "--json")
    result = json.loads(capsys.readouterr().out)
    assert (result["template"], result["tracker"]) == (None, None)
    steps = " ".join(result["next"])
    assert "gh " not in steps and "delete it and run init again" in steps


def test_keys_are_to_be_ignored_before_they_are_written(repo, capsys):
    write(repo, {".sandreel/.gitignore": "runs/\n"})
    init(repo, *DOCKER, "--json")
    assert "Add a line .env" in json.loads(capsys.readouterr().out)["next"][0]


def test_without_a_terminal_it_wants_yes(repo):
    assert "--yes" in cli(repo, "init", status=2).stderr
    assert not files_of(repo)


def test_the_next_steps_come_in_order_and_git_ignores_the_keys(repo, capsys):
    init(repo, *DOCKER, "--json")
    result = json.loads(capsys.readouterr().out)
    assert sorted(result["written"]) == sorted(files_of(repo))
    wanted = ("ANTHROPIC_API_KEY", "build-image", "tasks/", "doctor", "start")
    assert all(word in step for word, step in zip(wanted, result["next"], strict=True))
    write(repo, {".sandreel/.env": "KEY=value"})
    git(repo, "add", ".")
    assert git(repo, "ls-files", ".sandreel/.env*") == ".sandreel/.env.example"


def test_nothing_is_overwritten_and_what_is_missing_fits_the_config(repo, tmp_path, capsys):
    init(repo, *DOCKER, "--agent", "codex")
    write(repo / ".sandreel", {"main.py": "# mine"})
    before = files_of(repo)
    (repo / ".sandreel/Dockerfile").unlink()
    (repo / ".sandreel/review.md").symlink_to(tmp_path / "elsewhere")
    init(repo, "--template", "sequential-reviewer")
    assert files_of(repo) == before and not (tmp_path / "elsewhere").exists()
    init(repo, "--agent", "pi", status=2)
    assert "set `agent` there" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--template", "simple_loop"), "did you mean 'simple-loop'"),
        (("--agent", "cursor"), "no agent 'cursor'"),
        (("--sandbox", "jail"), "no sandbox 'jail'"),
        (("--tracker", "custom"), "--list-command"),
        (("--tracker", "github", "--close-command", "true"), "--tracker custom"),
        (("--model", "a\nb"), "control character"),
    ],
)
def test_a_bad_answer_is_refused_and_nothing_is_written(repo, capsys, flags, said):
    init(repo, *flags, status=2)
    assert said in capsys.readouterr().err and not files_of(repo)


def test_answers_stay_text_in_the_files(repo):
    text = "a \"b\" 'c' \\n $(d) é 🙂"
    init(repo, *DOCKER, "--model", text, "--list-command", text, "--close-command", "x\\y\nz")
    assert read_config(repo).model == text
    tracker = runpy.run_path(str(repo / ".sandreel/main.py"))["TRACKER"]
    assert tracker == Commands(list_tasks=text, close="x\\y\nz")


@pytest.mark.parametrize("agent", FACTORIES)
def test_each_agent_gets_its_package_and_its_keys(repo, agent):
    init(repo, *DOCKER, "--agent", agent, "--tracker", "github")
    files = files_of(repo)
    assert CLIS[agent].package in files["Dockerfile"] and " gh \\" in files["Dockerfile"]
    assert all(key in files[".env.example"] for key in FACTORIES[agent]().traits.credentials)


@pytest.mark.parametrize(
    ("files", "install", "in_image"),
    [
        ({"pyproject.toml": "[project]\n"}, ".venv/bin/pip install -e", "python3-venv"),
        (
            {"pyproject.toml": "[dependency-groups]\ndocs = []\ntest = []"},
            "l --group test --",
            "git",
        ),
        ({"pyproject.toml": "[project"}, "pip install pytest", "python3-venv"),
        ({"requirements-test.txt": "", "setup.py": ""}, "-r requirements-test.txt -e", "git"),
        ({"requirements.txt": ""}, "pip install -r requirements.txt", "python3-venv"),
        ({"pyproject.toml": "", "uv.lock": ""}, "uv sync --frozen", "/opt/uv"),
        ({"pyproject.toml": "[tool.poetry]\n"}, "poetry install", "/opt/poetry"),
        ({"package.json": ""}, "npm install --no-package-lock", "node"),
        ({"package.json": "", "package-lock.json": ""}, "npm ci", "node"),
        ({"package.json": "", "pnpm-lock.yaml": ""}, "pnpm install", "--global pnpm"),
        ({"package.json": "", "yarn.lock": ""}, "yarn install", "corepack"),
        ({"go.mod": ""}, "go mod download", "/usr/local/go"),
        ({"Cargo.toml": ""}, "cargo fetch", "rustup"),
        ({"Makefile": ""}, "", "git"),
    ],
)
def test_it_fits_the_repository(repo, files, install, in_image):
    commit(repo, files)
    init(repo, *DOCKER)
    config, written = read_config(repo), files_of(repo)
    hooks = "\n".join(getattr(hook, "command", hook) for hook in config.hooks or ())
    assert not install or config.hooks[-1].optional
    assert install in hooks and bool(hooks) == bool(install) and config.check is None
    assert in_image in written.pop("Dockerfile")
    assert "package.json" in files or "npm" not in "".join(written.values())
    subprocess.run(["sh", "-n", "-c", hooks], check=True)


def test_every_suggestion_in_the_config_is_a_setting(repo):
    init(repo, *DOCKER)
    path = repo / ".sandreel/config.toml"
    lines = [
        line.removeprefix("# ") if " = " in line else line for line in path.read_text().split("\n")
    ]
    path.write_text("\n".join(lines))
    assert read_config(repo).given == tomllib.loads(path.read_text())
    assert read_config(repo).check


def test_the_default_sandbox_is_one_that_works(repo, tmp_path, monkeypatch, capsys):
    require("bubblewrap")
    write(tmp_path, {"bin/gemini": "#!/bin/sh\n"})
    (tmp_path / "bin/gemini").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:/usr/bin:/bin")
    monkeypatch.setenv("GEMINI_API_KEY", "dummy-key")
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    init(repo, "--yes", "--agent", "gemini", "--json")
    result = json.loads(capsys.readouterr().out)
    assert (result["sandbox"], len(result["next"])) == ("bubblewrap", 3)
    assert "bubblewrap works" in cli(repo, "doctor").stdout


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap needs Linux.")
def test_init_and_doctor_name_apparmor_when_it_blocks_bubblewrap(
    repo, tmp_path, monkeypatch, capsys
):
    script = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n"
    write(tmp_path, {"bin/bwrap": script, "switch": "1\n"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:/usr/bin:/bin")
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    monkeypatch.setattr(bwrap, "APPARMOR_SWITCH", tmp_path / "switch")
    init(repo, "--yes")
    assert "sudo apparmor_parser" in capsys.readouterr().out
    assert "sudo apparmor_parser" in examine(repo)["engine"][1]


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_with_the_agent_not_on_the_host_the_default_is_an_engine(repo, engine):
    require(engine)
    env = {"PATH": "/usr/bin:/bin"}
    if engine == "podman":
        env["DOCKER_HOST"] = "unix:///nonexistent/docker.sock"
        env["CONTAINER_HOST"] = os.environ["SANDREEL_TEST_PODMAN_HOST"]
    result = json.loads(cli(repo, "init", "--agent", "gemini", "--json", env=env).stdout)
    assert result["sandbox"] == engine and "build-image" in result["next"][1]
    assert read_config(repo).sandbox == (None if engine == "docker" else engine)


@pytest.mark.slow
def test_the_scripts_pass_ruff_and_mypy_as_scaffolded(tmp_path, pytestconfig):
    scripts = []
    pairs = [(t, "folder") for t in TEMPLATES] + [("simple-loop", t) for t in [*TRACKERS][1:-1]]
    for number, (template, tracker) in enumerate(pairs):
        repo = make_repo(tmp_path / str(number))
        init(repo, *DOCKER, "--template", template, "--tracker", tracker)
        scripts.append((repo / ".sandreel/main.py").rename(tmp_path / f"script{number}.py"))
    ruff = ("--config", "pyproject.toml")
    for tool in (("ruff", "check", *ruff), ("ruff", "format", "--check", *ruff), ("mypy",)):
        argv = [sys.executable, "-m", *tool, *scripts]
        done = subprocess.run(argv, cwd=pytestconfig.rootpath, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
