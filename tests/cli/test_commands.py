import json
import os
import shutil
import subprocess

import pytest

from tests.support.processes import no_stdout, small_files
from tests.support.repos import git, make_repo, write
from tests.support.scenario import agent_flags, cli, cli_json, events, finish, logs, spawn

GO = ("run", "--prompt", "Go.")
FLOOD = "yes $(printf %0999d 0)"
FIELDS = """run_id status completion_signal iterations commits branch saved_ref text output usage
warnings log error"""


def test_a_run_piped_and_then_read_by_every_command(repo):
    write(repo, {"sub/p.md": "{{WHO}}"})
    script = 'say "hello $(cat)"; tool ls; out x; work a; fin "$DONE" 0.5'
    reader, writer = os.pipe()  # The agent's `cat` gets EOF, though our own stdin stays open.
    done = cli(repo / "sub", "run", "p.md", "--arg", "WHO=none", *agent_flags(script), stdin=reader)
    os.close(reader), os.close(writer)
    assert "level=debug" not in done.stderr, "--verbose is off by default"
    assert "| hello none\n" in done.stderr and "Bash: ls\n" in done.stderr
    assert "\x1b" not in done.stderr and "1 commit on main" in done.stdout

    shown = cli_json(repo, "show", "last")
    assert set(FIELDS.split()) <= set(shown) and shown["usage"]["cost_usd"] == 0.5
    name = shown["run_id"]
    assert cli_json(repo / "sub", "show", name[:4]) == shown == cli_json(repo, "show", shown["log"])
    assert [(e["id"], e["status"]) for e in cli_json(repo, "ls")] == [(name, "completed")]
    assert cli_json(repo, "events", name) == events(shown["log"])
    assert len(cli(repo, "events", "last", "--type", "ToolCalled").stdout.splitlines()) == 1
    assert "sealed" in cli(repo, "verify", "last").stdout
    assert "| hello none" in cli(repo, "replay", "last").stdout
    assert "no run or log 'zz'" in cli(repo, "show", "zz", status=2).stderr


def test_a_failure_gives_its_cause_its_work_and_its_replay(repo):
    flags = agent_flags("cat > got; echo why >&2; exit 3")
    done = cli(repo, "run", "--prompt", "- a list", *flags, "--json", status=1)
    result = json.loads(done.stdout)
    assert git(repo, "show", f"{result['saved_ref']}:got") == "- a list"
    assert result["error"] == {
        "kind": "agent",
        "message": "The agent exited with code 3:\nwhy",
        "data": {"exit_code": 3, "out_of_memory": False},
    }
    for text in ("code 3", result["saved_ref"], f"sandreel replay {result['run_id']}"):
        assert text in done.stderr


def test_no_command_lets_an_agents_text_steer_the_terminal(repo):
    script = r"printf '\033]0;title\007\302\233 said\n'; printf '\033[2J' >&2; exit 1"
    flags = ("--agent-command", script, "--sandbox", "none", "--name", "a\x1b[1m")
    shown = [cli(repo, *GO, *flags, status=1).stderr]
    shown += (cli(repo, name).stdout for name in ("show", "replay", "events", "ls"))
    assert "said" in shown[0] and not set("".join(shown)) & set("\x1b\x07\x9b")


def test_flags_outrank_the_config(repo):
    config = 'agent = "codex"\nmodel = "m"\nimage = "i"\nmax_iterations = 3\nbranch = "b"\n'
    write(repo, {".sandreel/config.toml": config, ".sandreel/prompt.md": "Go."})
    result = cli_json(repo, "run", *agent_flags(":"), "--max-iterations", 2)
    assert (len(result["iterations"]), result["branch"]) == (2, "b")


@pytest.mark.parametrize(
    ("args", "files", "message"),
    [
        (["absent.md"], {}, "absent.md"),
        (["p.md"], {"p.md": "Go.".encode("utf-16")}, "UTF-16"),
        (["p.md"], {"p.md": "{{A}}"}, "--arg KEY=VALUE"),
        (["p.md", "--arg", "A"], {"p.md": "{{A}}"}, "KEY=VALUE"),
        ([], {}, "exactly one"),
        (["README.md", "--branch", "a b"], {}, "cannot be a branch"),
        (["README.md", "--idle-timeout", "-1"], {}, "above 0"),
        (["README.md", "--grace", "soon"], {}, "--grace"),
        (["README.md", "--frobnicate"], {}, "--frobnicate"),
        (["README.md", "--branch", "b", "--in-place"], {}, "exclude each other"),
        (
            ["README.md"],
            {".sandreel/config.toml": "idle_timout = 1"},
            "did you mean 'idle_timeout'",
        ),
        (["README.md"], {".sandreel/config.toml": "grace = 'x'"}, "`grace`"),
        (["README.md"], {".sandreel/config.toml": "grace ="}, "not valid TOML"),
        (["README.md"], {".sandreel/.env": "A=1".encode("utf-16")}, "UTF-16"),
    ],
)
def test_bad_input_gets_one_sentence_and_leaves_nothing(repo, args, files, message):
    write(repo, files)
    done = cli(repo, "run", *args, *agent_flags(":"), "--json", status=2)
    assert message in done.stderr and len(done.stderr.splitlines()) == 1
    assert message in json.loads(done.stdout)["error"]["message"]
    assert not (repo / ".sandreel/runs").exists()


def test_a_place_that_cannot_work_is_refused_with_the_remedy(tmp_path):
    def refusal(cwd, *flags, **env):
        return cli(cwd, *GO, *(flags or agent_flags(":")), status=2, env=env).stderr

    assert "git init" in refusal(tmp_path)
    git(tmp_path, "init", "-q", "empty")
    assert "no commit yet" in refusal(tmp_path / "empty")
    repo = make_repo(tmp_path / "repo")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    bare = {"PATH": str(tmp_path / "bin"), "DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    assert "claude" in refusal(repo, "--sandbox", "none", **bare)
    assert "Docker" in refusal(repo, "--sandbox", "docker", **bare)
    assert "bubblewrap" in refusal(repo, "--agent-command", "true", **bare)
    git(repo, "switch", "-q", "--detach")
    assert "detached" in refusal(repo)
    git(repo, "config", "--remove-section", "user")
    assert "user.name" in refusal(repo)
    assert logs(repo) == []


@pytest.mark.crashes
def test_a_log_that_cannot_grow_stops_the_run_and_loses_nothing(repo, tmp_path):
    script = f'if mkdir {tmp_path}/once; then echo x > half; {FLOOD}; else work a; fin "$DONE"; fi'
    result = cli_json(repo, *GO, *agent_flags(script), prepare=small_files, status=1)
    assert result["error"]["kind"] == "log" and "make room" in result["error"]["message"]
    assert git(repo, "show", f"{result['saved_ref']}:half") == "x"
    assert cli_json(repo, "resume")["status"] == "completed"


@pytest.mark.slow
@pytest.mark.crashes
def test_a_disk_that_fills_up(repo, tmp_path):
    runs = repo / ".sandreel/runs"
    runs.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", runs]).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        result = cli_json(repo, *GO, *agent_flags(f"echo x > half; {FLOOD}"), status=1)
        assert "make room" in result["error"]["message"]
        kept = result["workspace"] and open(f"{result['workspace']}/half").read()  # noqa: SIM115
        assert (kept or git(repo, "show", f"{result['saved_ref']}:half")).strip() == "x"
        subprocess.run(f"cat /dev/zero > {runs}/rest", shell=True, capture_output=True)
        assert "make room" in cli(repo, *GO, *agent_flags(":"), status=2).stderr
        assert len(logs(repo)) == 1
    finally:
        subprocess.run(["umount", runs], check=True)


@pytest.mark.parametrize(("script", "status"), [(":", 0), ("exit 3", 1)])
def test_a_closed_pipe_leaves_the_exit_status_as_it_is(repo, script, status):
    """Each way is tried once in a new Python, whose own start and exit look at stdout too."""
    process = spawn(repo, *GO, *agent_flags(script), "--json", fresh=bool(status))
    process.stdout.close()
    assert process.wait() == status and "Traceback" not in process.stderr.read()
    cli(repo, *GO, *agent_flags(script), status=status, prepare=no_stdout, fresh=not status)


@pytest.mark.slow
def test_the_demo(tmp_path):
    done = finish(spawn(tmp_path, "demo", env={"TMPDIR": str(tmp_path)}, fresh=True))
    for text in (
        "a script, not a model",
        "The sandbox is",
        "| Should the words be joined with dashes",
        "open tool   Bash: preview MANUAL.md",
        "-- cat MANUAL.md\nHalf a manual\n",
        "4 tasks: 4 done",
        "Join the words with dashes",
    ):
        assert text in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_a_file_in_the_current_folder_is_never_taken_for_a_module(repo):
    write(repo, {"cyclopts.py": "raise SystemExit('the file was run')"})
    assert cli(repo, "--version", fresh=True).stdout.strip()
