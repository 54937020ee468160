"""No mended check, full disk or command typed twice has an agent do finished work again."""

import os
import subprocess

import pytest

from tests.scaffold.project import closed, scaffold
from tests.support.repos import git, make_repo, write
from tests.support.scenario import agent_flags, cli, cli_json, finish, spawn, wait_until

slow = pytest.mark.slow
CONFIG = ".sandreel/config.toml"


def counted(tmp_path, script='work $f; fin "$DONE" 1'):
    return agent_flags(f"f=$(cat); echo $f >> {tmp_path}/paid; {script}")


def paid(tmp_path):
    return sorted((tmp_path / "paid").read_text().split())


def fleet(repo, names):
    write(repo, {"p.md": "{{FILE}}", "t.csv": "\n".join(["FILE", *names])})
    return "fleet", "p.md", "--tasks", "t.csv"


def test_a_fleet_lands_the_work_it_has_through_a_mended_check(repo, tmp_path):
    cli(repo, *fleet(repo, "ab"), "--check", "false", *counted(tmp_path), status=1)
    cli(repo, "resume", "--retry-failed", "--check", "mistyped-program", status=1)
    result = cli_json(repo, "resume", "--retry-failed", "--check", "test -e README.md")
    assert (result["status"], result["usage"]["cost_usd"]) == ("completed", 2)
    assert [len(run["commits"]) for run in result["runs"]] == [1, 1]
    assert paid(tmp_path) == ["a", "b"] and (repo / "a").exists() and (repo / "b").exists()


@pytest.mark.parametrize("in_fleet", [False, pytest.param(True, marks=slow)])
def test_a_retry_takes_the_check_and_hooks_as_mended_in_the_config(repo, tmp_path, in_fleet):
    write(repo, {CONFIG: 'check = "false"'})
    command = fleet(repo, "a") if in_fleet else ("run", "--prompt", "a")
    cli(repo, *command, *counted(tmp_path), status=1)
    write(repo, {CONFIG: 'check = "test -e ready"\nhooks = ["touch ready"]'})
    assert cli_json(repo, "resume", "--retry-failed")["status"] == "completed"
    assert paid(tmp_path) == ["a"] and (repo / "a").exists()


def test_work_that_fails_the_check_again_is_done_afresh(repo, tmp_path):
    write(repo, {CONFIG: 'check = "true"'})  # The flag overruled it, and still does.
    script = f'mkdir {tmp_path}/once && work bad || work good; fin "$DONE" 1'
    flags = ("--check", "test ! -e bad", *counted(tmp_path, script))
    cli(repo, "run", "--prompt", "a", *flags, status=1)
    result = cli_json(repo, "resume", "--retry-failed")
    assert (result["status"], result["usage"]["cost_usd"]) == ("completed", 2)
    assert (repo / "good").exists() and not (repo / "bad").exists()
    cli(repo, "verify", "last")


@pytest.fixture
def small_disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disk")
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.crashes
@pytest.mark.parametrize(
    ("full", "left"),
    [
        ("repository", "300K"),  # Enough for the log to record that the agent has finished.
        pytest.param("workspaces", "300K", marks=slow),
        pytest.param("workspaces", "0", marks=slow),
    ],
)
def test_resume_goes_on_after_a_disk_that_filled_during_a_save(
    tmp_path, small_disk, monkeypatch, full, left
):
    repo = make_repo((small_disk if full == "repository" else tmp_path) / "repo")
    if full == "workspaces":
        monkeypatch.setenv("SANDREEL_WORK_DIR", str(small_disk / "work"))
    filler = small_disk / "filler"
    script = f"""work $f; head -c 600000 /dev/urandom | base64 > notes.txt
    cat /dev/zero > {filler} 2>/dev/null; truncate -s -{left} {filler}; fin "$DONE" 1"""
    # One disk is tried with a fleet, and the other with a single run.
    command = fleet(repo, "a") if full == "repository" else ("run", "--prompt", "a")
    first = cli(repo, *command, *counted(tmp_path, script), status=1)
    assert "sandreel resume" in first.stderr and not (repo / "a").exists()
    too_early = spawn(repo, "resume")
    assert "No space left" in too_early.communicate()[1] and too_early.returncode in (1, 2)
    filler.unlink()
    assert cli_json(repo, "resume")["status"] == "completed"
    assert paid(tmp_path) == ["a"] and (repo / "a").exists() and (repo / "notes.txt").exists()
    git(repo, "fsck", "--full")


@pytest.mark.crashes
@pytest.mark.parametrize("end", ["terminate", pytest.param("kill", marks=slow)])
@pytest.mark.timeout(180)
def test_the_same_fleet_typed_again_is_refused_until_it_is_finished(repo, tmp_path, end):
    script = f'[ $f = b ] && mkdir {tmp_path}/once && sleep 600; work $f; fin "$DONE"'
    command = (*fleet(repo, "ab"), "--max-parallel", 1, *counted(tmp_path, script))
    process = spawn(repo, *command)
    wait_until((tmp_path / "once").exists)
    assert "is running" in cli(repo, *command, status=2).stderr
    getattr(process, end)()
    process.communicate()
    fleet(repo, "ba")
    refusal = cli(repo, *command, status=2).stderr
    assert "1 of 2 done" in refusal and "sandreel resume" in refusal and "--start-over" in refusal
    assert (repo / "a").read_text() == "a\n"
    cli(repo, *(("resume",) if end == "kill" else (*command, "--start-over")))
    assert (repo / "a").read_text() == "a\n" * (1 if end == "kill" else 2)
    cli(repo, *command)


@slow
def test_a_fleet_that_its_budget_halted_is_unfinished_but_other_tasks_may_start(repo, tmp_path):
    flags = ("--max-parallel", 1, "--fleet-budget-usd", 1, *counted(tmp_path, 'fin "$DONE" 1'))
    cli(repo, *fleet(repo, "ab"), *flags, status=1)
    assert "--start-over" in cli(repo, *fleet(repo, "ab"), *flags, status=2).stderr
    cli(repo, *fleet(repo, "cd"), *agent_flags(":"))


@slow
def test_a_fleet_that_halted_at_its_last_task_is_unfinished(repo, tmp_path):
    command = (*fleet(repo, "abcde"), *agent_flags("exit 3"), "--max-parallel", 5)
    assert cli_json(repo, *command, status=1)["error"]["kind"] == "halted"
    assert "sandreel resume" in cli(repo, *command, status=2).stderr


def test_two_overlapping_starts_never_work_on_one_task(repo, tmp_path):
    gate = f"mkdir {tmp_path}/once && until [ -e {tmp_path}/go ]; do sleep 0.2; done"
    tasks = {name: f"DO: echo {name} >> {tmp_path}/paid; {gate}; work {name}" for name in "ab"}
    scaffold(repo, "simple-loop", tasks, max_parallel=1)
    script = (repo / ".sandreel/main.py").read_text()
    other_query = script.replace('".sandreel/tasks"', '"./.sandreel/tasks"')
    write(tmp_path, {"same.py": script, "other.py": other_query})
    first = spawn(repo, "start")
    wait_until((tmp_path / "once").exists)
    try:
        assert "main.py" in cli(repo, "start", status=2).stderr
        assert "these tasks" in cli(repo, "start", tmp_path / "same.py", status=2).stderr
        assert "no open tasks" in cli(repo, "start", tmp_path / "other.py").stdout
    finally:
        (tmp_path / "go").touch()
    finish(first)
    assert paid(tmp_path) == closed(repo) == ["a", "b"]
