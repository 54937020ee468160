import pytest

from benchmarks.crashes import soak
from tests.cli.test_commands import FLOOD
from tests.support.engines import sandbox_named
from tests.support.processes import small_files
from tests.support.repos import git, write
from tests.support.scenario import agent_flags, cli, cli_json, finish, logs, spawn

WORK = 'work "$(cat)"; fin "$DONE" 0.5'


def fleet_of(repo, names, *flags, sandbox="none"):
    write(repo, {"p.md": "{{FILE}}", f"{names[0]}.csv": "\n".join(["FILE", *names])})
    return spawn(
        repo, "fleet", "p.md", "--tasks", f"{names[0]}.csv", *agent_flags(WORK, sandbox), *flags
    )


def test_a_run_for_each_row_of_a_file_as_a_spreadsheet_saves_it(repo):
    write(repo, {"p.md": "{{FILE}}", "t.csv": "\ufeffId;File;Note\r\n7;a;x\r\n\r\n8;b;y\r\n"})
    flags = ("--branch", "agent/{{ID}}", "--name", "fix {{ID}}", *agent_flags(WORK))
    result = cli_json(repo, "fleet", "p.md", "--tasks", "t.csv", *flags)
    assert (result["status"], result["usage"]["cost_usd"]) == ("completed", 1)
    assert [(run["name"], run["branch"]) for run in result["runs"]] == [
        ("fix 7", "agent/7"),
        ("fix 8", "agent/8"),
    ]
    assert git(repo, "show", "agent/8:b") == "b" and cli_json(repo, "show", "last") == result
    assert len(cli_json(repo, "replay", "last")["logs"]) == 3


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ('[{"FILE": "a"}, {"OTHER": "b"}]', (), "FILE"),
        ('[{"FILE": "a"}, {"FILE": "b"}]', ("--branch", "one"), "share the branch"),
        ('[{"FILE": "a"}, {"FILE": "b c"}]', ("--branch", "x/{{FILE}}"), "cannot be a branch"),
        ('[{"FILE": "a"}]', ("--max-parallel", "0"), "max_parallel"),
        ('[{"FILE": "a"}, {"FILE": "a/b"}]', ("--branch", "x/{{FILE}}"), "both x/a and"),
        ('[{"FILE": "a"}, {"FILE": "main"}]', ("--branch", "{{FILE}}"), "checked out"),
    ],
)
def test_all_rows_are_checked_before_any_starts(repo, rows, flags, message):
    write(repo, {"p.md": "{{FILE}}", "t.json": rows})
    done = cli(repo, "fleet", "p.md", "--tasks", "t.json", *flags, *agent_flags(WORK), status=2)
    assert message in done.stderr and logs(repo) == []


def test_a_mistake_in_a_script_shows_the_scripts_own_line(repo):
    write(repo, {".sandreel/main.py": "import sys\nprint(sys.argv[1:])\n1 / 0\n"})
    stdout, stderr = (process := spawn(repo, "start", ".sandreel/main.py", "a")).communicate()
    assert (process.returncode, stdout) == (1, "['a']\n")
    assert 'main.py", line 3' in stderr and "runpy" not in stderr


@pytest.mark.slow
def test_runs_from_two_processes_all_land(repo):
    halves = [[f"{side}{n}" for n in range(5)] for side in "ab"]
    for process in [fleet_of(repo, names, "--max-parallel", 5) for names in halves]:
        finish(process)
    assert git(repo, "ls-files").split() == ["README.md", *halves[0], *halves[1]]


@pytest.mark.slow
@pytest.mark.parametrize(("count", "sandbox"), [(12, "none"), (3, "docker"), (3, "bubblewrap")])
def test_many_runs_all_land_on_one_branch(repo, count, sandbox):
    """`benchmarks.fleet` does it with hundreds."""
    flags = ["--image", sandbox_named(sandbox).image] if sandbox == "docker" else []
    sandbox_named(sandbox)
    names = [f"f{number:03}" for number in range(count)]
    process = fleet_of(repo, names, "--max-parallel", 10, *flags, sandbox=sandbox)
    assert f"{count} of {count} runs ended well" in finish(process).stdout
    assert git(repo, "ls-files").split() == ["README.md", *names]
    assert git(repo, "rev-list", "--count", "--no-merges", "HEAD") == str(count + 1)
    assert git(repo, "status", "--porcelain", "--untracked-files=no") == ""


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize(("kills", "kind"), [(4, "none"), (2, "docker")])
@pytest.mark.crashes
def test_a_fleet_that_is_killed_again_and_again_lands_every_task_once(tmp_path, kills, kind):
    image = getattr(sandbox_named(kind), "image", None)
    assert soak(tmp_path, kills, 1, kind, image).startswith(f"{kills} kills")


LEAKY = """
import trio
from sandreel import command, fleet

async def main():
    async with fleet("f") as f:
        await f.run(agent=command("true"), prompt="Go.", env={"A_TOKEN": "run-0123456789"})
        raise ValueError("run-0123456789 box-0123456789")

trio.run(main)
"""


def test_no_secret_of_a_fleets_reaches_its_log_or_the_terminal(repo):
    config = 'sandbox = "none"\nsandbox_options.env.NPM_TOKEN = "box-0123456789"'
    write(repo, {".sandreel/config.toml": config, ".sandreel/main.py": LEAKY})
    finish(fleet_of(repo, ["a"]))
    cli(repo, "resume")
    shown = "".join(spawn(repo, "start").communicate())
    assert "ValueError: [secret:" in shown
    assert "0123456789" not in shown + "".join(log.read_text() for log in logs(repo))


def test_failed_tasks_can_be_tried_again_with_a_larger_budget(repo, tmp_path):
    write(repo, {"p.md": "{{FILE}}", "t.csv": "FILE\na\nb\nc\n"})
    script = f'f=$(cat); [ $f = a ] && mkdir {tmp_path}/once && exit 1; work $f; fin "$DONE" 1'
    flags = ("--max-parallel", 1, "--fleet-budget-usd", 1, *agent_flags(script))
    first = cli_json(repo, "fleet", "p.md", "--tasks", "t.csv", *flags, status=1)
    assert [run["error"] and run["error"]["kind"] for run in first["runs"]] == [
        "agent",
        None,
        "budget",
    ]
    again = cli_json(repo, "resume", "--retry-failed", "--fleet-budget-usd", 5)
    assert [run["name"] for run in again["runs"]] == ["task-1", "task-2", "task-3"]
    assert again["usage"]["cost_usd"] == 3 and [(repo / f).read_text() for f in "abc"] == [
        "a\n",
        "b\n",
        "c\n",
    ]


@pytest.mark.crashes
def test_a_task_whose_log_could_not_grow_is_resumed(repo, tmp_path):
    write(repo, {"p.md": "{{FILE}}", "t.csv": "FILE\na\n"})
    flags = agent_flags(f"mkdir {tmp_path}/once && {FLOOD}; work a")
    first = cli_json(
        repo, "fleet", "p.md", "--tasks", "t.csv", *flags, prepare=small_files, status=1
    )
    assert first["runs"][0]["error"]["kind"] == "log"
    assert cli_json(repo, "resume")["status"] == "finished" and (repo / "a").exists()
