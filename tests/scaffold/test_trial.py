"""`doctor` runs the set-up hooks and the check."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.scaffold.project import examine, init
from tests.support.engines import EVERY_KIND, configure, require
from tests.support.repos import commit, git, write
from tests.support.scenario import alive, cli, finish, logs, spawn, wait_until

CONFIG, KEY = ".sandreel/config.toml", "dummy-key-that-is-never-shown"


def set_up(repo, settings, sandbox="none"):
    configure(repo, sandbox)
    chosen = (repo / CONFIG).read_text()
    files = {".sandreel/main.py": "", ".sandreel/.gitignore": ".env\n"}
    write(repo, files | {CONFIG: f'agent_command = "exit 9"\n{settings}\n{chosen}\n'})


def traces(repo):
    """All that a trial could leave behind."""
    workspaces = sorted(Path(os.environ["SANDREEL_WORK_DIR"]).glob("doctor-*"))
    status = git(repo, "status", "--porcelain", "--ignored", "-uall")
    return git(repo, "for-each-ref"), status, logs(repo), workspaces


@pytest.mark.parametrize("sandbox", EVERY_KIND)
def test_the_check_runs_after_the_copies_and_hooks_and_nothing_is_left(repo, sandbox):
    commit(repo, {".gitignore": "copied\n"})
    write(repo, {"copied": "1\n"})
    settings = """
        copy = ["copied"]
        hooks = [{ command = "echo 2 >>copied", where = "host" }, "echo 3 >>copied"]
        check = "test $(tr -d '\\\\n' <copied) = 123 && git commit --allow-empty -m Stray"
    """
    set_up(repo, settings, sandbox)
    before = traces(repo)
    found = examine(repo)
    assert found["hooks"] == ("ok", "2 set-up hooks ran"), found
    assert found["check"][0] == "ok" and "passes" in found["check"][1]
    assert traces(repo) == before


def test_in_place_the_trial_still_has_a_workspace_of_its_own(repo):
    set_up(repo, 'in_place = true\nhooks = ["rm README.md"]')
    before = traces(repo)
    assert examine(repo)["hooks"] == ("ok", "1 set-up hook ran")
    assert traces(repo) == before and (repo / "README.md").exists()


@pytest.mark.parametrize(
    ("settings", "statuses", "said"),
    [
        ('hooks = ["echo no $((1+1)); exit 3"]\ncheck = "true"', "problem skipped", "3:\nno 2"),
        (
            'hooks = [{ command = "false", optional = true }]\ncheck = "true"',
            "problem ok",
            "`false`",
        ),
        ('hooks = [{ command = "false", where = "host" }]', "problem ok", "exited with code 1"),
        ('hooks = [{ command = "sleep 60", timeout = 0.1 }]', "problem ok", "within 0.1 s"),
        ('check = "echo $((1+1)) failed; false"', "ok problem", "2 failed"),
        ('check = "sleep 60"\ncheck_timeout = 0.1', "ok problem", "within 0.1 s"),
        ('check = "no-such-program"', "ok problem", "install it on this machine"),
    ],
)
def test_what_fails_is_a_problem_with_its_output(repo, settings, statuses, said):
    set_up(repo, settings)
    found = examine(repo)
    assert f"{found['hooks'][0]} {found['check'][0]}" == statuses
    assert said in found["hooks"][1] + found["check"][1]


def test_the_check_gets_no_key_of_the_model_and_output_is_masked(repo):
    set_up(repo, "check = 'echo \"key: ${GEMINI_API_KEY:-none}, $MY_TOKEN\"; false'")
    write(repo, {".sandreel/.env": f"GEMINI_API_KEY={KEY}\nMY_TOKEN={KEY}-too\n"})
    message = examine(repo)["check"][1]
    assert "key: none, " in message and KEY not in message


@pytest.mark.parametrize(
    ("sandbox", "remedy"),
    [("bubblewrap", "`mounts`"), pytest.param("docker", "build-image", marks=pytest.mark.slow)],
)
def test_a_sandbox_without_the_uv_that_init_asks_for(repo, sandbox, remedy, monkeypatch):
    require(sandbox)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    commit(repo, {"pyproject.toml": "", "uv.lock": ""})
    init(repo, "--sandbox", sandbox)
    image = (
        f"image = {json.dumps(os.environ['SANDREEL_TEST_IMAGE'])}" if sandbox == "docker" else ""
    )
    config = (repo / CONFIG).read_text()
    write(
        repo, {CONFIG: config.replace('agent = "claude-code"', f'agent_command = "true"\n{image}')}
    )
    said = cli(repo, "doctor", status=1).stdout
    assert "uv: not found" in said and remedy in said and "All is ready" not in said


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["INT", "TERM"])
def test_an_interrupted_trial_leaves_nothing(repo, number):
    kept, checking = (f"sleep 600.{os.getpid()}{n}" for n in (1, 2))
    set_up(repo, f'hooks = ["{kept} &"]\ncheck = "{checking}"')
    before = traces(repo)
    doctor = spawn(repo, "doctor")
    wait_until(lambda: alive(checking))
    doctor.send_signal(number)
    assert "ok       run" in finish(doctor, 130).stdout
    assert not alive(kept) and not alive(checking) and traces(repo) == before
