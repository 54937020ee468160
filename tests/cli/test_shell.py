"""`sandreel shell`, into a live sandbox and into one that is rebuilt."""

import os
import re
import signal
import subprocess
import termios

import pytest

from tests.cli.test_terminal import Terminal
from tests.support.engines import configure, require
from tests.support.repos import commit, git, write
from tests.support.scenario import (
    agent_flags,
    alive,
    cli,
    cli_json,
    events,
    finish,
    logs,
    spawn,
    wait_until,
)

UNTIL_TOLD = 'until [ -e "$SANDREEL_SCRATCH/go" ]; do sleep 0.2; done'
TELL = 'touch "$SANDREEL_SCRATCH/go"'


def flags(script):
    """With the sandbox that is configured."""
    return ["--prompt", "Go.", *agent_flags(script)[:-2]]


def reached(repo, kind, **fields):
    def find():
        found = (
            log for log in logs(repo) for one in events(log, kind) if fields.items() <= one.items()
        )
        return next(found, None)

    return wait_until(find)


@pytest.mark.parametrize(
    "kind",
    [
        "bubblewrap",
        *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("none", "docker", "kubernetes")),
    ],
)
@pytest.mark.timeout(180)
def test_a_live_sandbox_is_entered_as_the_agents_user_and_the_log_says_so(repo, kind):
    configure(repo, kind)
    write(repo, {".sandreel/.env": "ANTHROPIC_API_KEY=sk-of-the-model\nDB_TOKEN=hunter2hunter2\n"})
    script = f"echo $(id -u) $$ > $SANDREEL_SCRATCH/me; echo draft > draft; tool wait; {UNTIL_TOLD}"
    running = spawn(repo, "run", *flags(f"{script}; work draft; say $DONE"))
    log = reached(repo, "ToolCalled")

    look = (
        'read uid pid < $SANDREEL_SCRATCH/me; [ "$uid" = "$(id -u)" ] && kill -0 $pid && cat draft;'
        'echo "$DB_TOKEN [$ANTHROPIC_API_KEY]" >&2;'
        'read line; echo "$line" > mine; exit 7 # hunter2hunter2'
    )
    # Its input stays open, as that of a script which calls us may.
    shell = spawn(repo, "shell", "last", "--", look, stdin=subprocess.PIPE)
    shell.stdin.write("typed\n")
    shell.stdin.flush()
    assert shell.wait(120) == 7
    assert shell.communicate() == ("draft\n", "hunter2hunter2 []\n")

    terminal = Terminal(repo, "shell")
    terminal.type("stty size; echo $TERM\r")
    terminal.expect("30 120")
    terminal.expect("xterm-256color")
    termios.tcsetwinsize(terminal.device, (20, 70))
    terminal.type("until [ \"$(stty size)\" = '20 70' ]; do sleep 0.1; done; ")
    terminal.type(f"{TELL}; sleep 86401\r")
    assert terminal.status() == 125 and terminal.is_restored()
    assert "has closed the shell" in terminal.read() and not alive("sleep 86401")

    assert "asked for a shell" in finish(running).stderr
    assert (repo / "mine").read_text() == "typed\n"
    first, second = events(log, "ShellRequested")
    assert first["by"]["login"] and second["terminal"] and "[secret:DB_TOKEN" in first["argv"][2]
    assert not [one for one in events(log, "CommandOutput") if one.get("role") == "shell"]
    assert not [path for path in log.parent.iterdir() if path.is_socket()]
    assert "exit 7" in cli(repo, "audit", "--show", "actions").stdout


@pytest.mark.slow
@pytest.mark.parametrize("status", [0, 1], ids=["removed", "reset for a second check"])
def test_what_is_changed_after_the_last_save_is_kept_and_no_reader_holds_the_run_up(
    repo, tmp_path, status
):
    configure(repo, "none")
    go = tmp_path / "go"
    check = f"until [ -e {go} ]; do sleep 0.2; done; exit {status}"
    running = spawn(repo, "run", "--check", check, *flags("work a; say $DONE"))
    log = reached(repo, "CheckSandboxStarted")

    left = spawn(repo, "shell", "--", "last", "sleep", "86402")
    wait_until(lambda: "sleep 86402" in alive("86402"))
    left.kill()
    left.communicate()
    reached(repo, "CommandExited", command="shell-1")
    assert not alive("sleep 86402")

    unread = spawn(repo, "shell", "last", "--", f"echo late > late; touch {go}; yes")
    finish(running, status)
    unread.kill()
    unread.communicate()
    (warning,) = events(log, "RunEnded")[0]["outcome"]["warnings"]
    ref = re.search(r"refs/[^,]*", warning)[0]
    assert git(repo, "show", f"{ref}:late") == "late"
    assert (repo / "a").exists() != status and not (repo / "late").exists()


@pytest.mark.parametrize(
    "option", ["--in-place", pytest.param("--sandbox-options", marks=pytest.mark.slow)]
)
def test_no_sandbox_sees_the_way_in(repo, option):
    require("bubblewrap")
    mount = f'mounts=["{repo}:/checkout"]'
    given = [option] if option == "--in-place" else [option, mount]
    script = f"tool wait; {UNTIL_TOLD}; say $DONE"
    running = spawn(repo, "run", *given, "--prompt", "Go.", *agent_flags(script, "bubblewrap"))
    log = reached(repo, "ToolCalled")
    log.with_name("beside-the-log").touch()
    look = f"find -L /workspace /checkout {repo} -name beside-the-log; ls /checkout; {TELL}"
    # The agent ends only after the listing, which may end the shell too.
    seen, _ = spawn(repo, "shell", "last", "--", look).communicate(timeout=120)
    finish(running)
    assert "beside-the-log" not in seen and ("README" in seen) == (option != "--in-place")
    assert not log.parent.stat().st_mode & 0o077


def change_a_rebuilt_sandbox(repo, kind):
    """Returns the ids of a failed run, and of a shell in which its work was seen and changed."""
    configure(repo, kind)
    commit(repo, {".gitignore": "notes/\n"})
    second = "echo half > b; mkdir notes; echo o > notes/o; exit 3"
    script = f"if [ $(start) = 1 ]; then work a; else {second}; fi"
    options = ("--hooks", "echo hooked > ~/tool", "--max-iterations", 2, "--max-restarts", 0)
    run = cli_json(repo, "run", *options, *flags(script), status=1)["run_id"]
    branches = git(repo, "for-each-ref", "refs/heads")

    look = "cat ~/tool a b notes/o; git status -s"
    change = "echo mine > c; git add c; git commit -qm Mine; echo more >> b; exit 4"
    done = cli(repo, "shell", run, "--", "sh", "-c", f"{look}; {change}", status=4)
    assert done.stdout == "hooked\na\nhalf\no\n?? b\n"
    shell = done.stderr.split()[-1]
    assert git(repo, "show", f"refs/sandreel/{shell}/close:b") == "half\nmore"
    assert f"refs/sandreel/{shell}/close" in done.stderr
    assert git(repo, "for-each-ref", "refs/heads") == branches and not (repo / "c").exists()
    return run, shell


def test_a_sandbox_is_rebuilt_for_any_iteration_and_nothing_lands_from_it(repo):
    run, shell = change_a_rebuilt_sandbox(repo, "bubblewrap")
    assert cli(repo, "shell", "last", "--iteration", 1, "--", "ls").stdout == "README.md\na\n"
    done = cli(repo, "shell", shell, "--", "git log -1 --format=%s; cat b")
    assert done.stdout == "Mine\nhalf\nmore\n" and "saved under" not in done.stderr
    assert "from 1 to 2" in cli(repo, "shell", run, "--iteration", 3, status=2).stderr


@pytest.mark.slow
def test_a_remote_sandbox_is_rebuilt_and_its_changes_come_back(repo):
    _, shell = change_a_rebuilt_sandbox(repo, "remote-docker")
    assert git(repo, "show", f"refs/sandreel/{shell}/close^:c") == "mine"


def test_a_hook_that_fails_does_not_keep_the_user_out(repo):
    configure(repo, "none")
    cli(
        repo,
        "run",
        "--hooks",
        "echo tried > tried; echo no such package; false",
        *flags(""),
        status=1,
    )
    done = cli(repo, "shell", "last", "--", "cat", "tried")
    assert done.stdout == "tried\n" and "no such package" in done.stderr
    cli(repo, "shell", "last", "--no-hooks", "--", "test", "-e", "tried", status=1)


@pytest.mark.slow
def test_someone_elses_run_is_rebuilt_in_a_sandbox_without_their_host_hooks_or_our_secrets(
    repo, tmp_path
):
    require("bubblewrap")
    mark, archive = tmp_path / "ran-on-the-host", tmp_path / "run.zip"
    hook = f'hooks = [{{ command = "touch {mark}", where = "host" }}]'
    write(repo, {".sandreel/config.toml": f'sandbox = "none"\n{hook}'})
    cli(repo, "run", *flags("echo half > b; exit 3"), status=1)
    cli(repo, "export", "last", "--commits", "-o", archive)
    mark.unlink()
    ours = tmp_path / "ours"
    git(tmp_path, "clone", "-q", "--no-local", repo, ours)
    git(ours, "config", "user.name", "Us")
    git(ours, "config", "user.email", "us@example.com")
    write(ours, {".sandreel/.env": "DB_TOKEN=hunter2hunter2\n"})
    done = cli(ours, "shell", archive, "--", 'cat b; echo "$PWD [$DB_TOKEN]"')
    assert done.stdout == "half\n/workspace []\n" and "--trust" in done.stderr and not mark.exists()


@pytest.mark.slow
def test_a_run_in_place_is_rebuilt_elsewhere_and_a_fleets_task_goes_by_its_id(repo):
    configure(repo, "none")
    write(repo, {"mine": "uncommitted\n", "p.md": "{{A}}", "t.csv": "A\n1\n"})
    cli(repo, "run", "--in-place", *flags("echo agent >> mine"))
    done = cli(repo, "shell", "last", "--", "cat mine; rm mine")
    assert done.stdout == (repo / "mine").read_text() == "uncommitted\nagent\n"
    assert cli(repo, "shell", "--iteration", 0, "last", "--", "cat mine").stdout == "uncommitted\n"

    cli(repo, "fleet", "p.md", "--tasks", "t.csv", *flags("work a; say $DONE")[2:])
    assert cli(repo, "shell", "task-1", "--", "cat", "a").stdout == "a\n"
    assert "is a fleet" in cli(repo, "shell", status=2).stderr
    assert "1 done" in cli(repo, "tasks").stdout


@pytest.mark.slow
@pytest.mark.crashes
def test_a_run_that_crashed_is_rebuilt_with_the_files_that_it_had_not_saved(repo):
    configure(repo, "none")
    running = spawn(repo, "run", *flags("echo draft > draft; tool wait; sleep 86403"))
    reached(repo, "ToolCalled")
    os.kill(running.pid, signal.SIGKILL)
    running.communicate()
    assert cli(repo, "shell", "last", "--", "cat", "draft").stdout == "draft\n"
