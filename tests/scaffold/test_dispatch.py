"""Which task starts when."""

import shutil
from pathlib import Path

import pytest

from tests.scaffold.project import branches, closed, landed, scaffold, states
from tests.support.repos import write
from tests.support.scenario import cli, cli_json, spawn, wait_until

pytestmark = pytest.mark.slow


def after(*names, text):
    return f"---\ndependencies: [{', '.join(names)}]\n---\n{text}"


@pytest.mark.crashes
def test_no_slot_waits_for_a_task_that_hangs_and_the_night_resumes_and_replays(repo, tmp_path):
    def do(name):
        return f"DO: echo {name} >> {tmp_path}/paid; work {name}"

    tasks = {
        "1-hangs": f"DO: until [ -e {tmp_path}/go ]; do sleep 0.2; done; work hung",
        "2-first": do("first"),
        "3-second": after("2", text=f"DO: test -e first && {do('second')[4:]}"),
        "4-last": after("1-hangs", text="DO: test -e hung && work last"),
        "7-asks": 'DO: case $prompt in *Blu[e]*) work blue ;; *) fin "Which?"; exit ;; esac',
        "5-old": "---\nstatus: Done\n---\nDO: work old",
    }
    scaffold(repo, "parallel-planner", tasks, max_parallel=2)
    with spawn(repo, "start") as process:
        try:
            wait_until(lambda: len(closed(repo)) == 2, 120)
            write(repo / ".sandreel", {"added": do("added")})
            (repo / ".sandreel/added").rename(repo / ".sandreel/tasks/6-added.md")
            wait_until(lambda: len(closed(repo)) == 3, 120)
            wait_until(lambda: states(repo)["7-asks"] == ("needs_you", "Which?"), 120)
            cli(repo, "tell", "7-asks", "Blue")
            wait_until(lambda: len(closed(repo)) == 4, 120)
            now = states(repo)
        finally:
            process.kill()
            process.communicate()
    assert (now["1-hangs"][0], now["4-last"]) == ("running", ("waiting", "It waits for 1-hangs."))
    (tmp_path / "go").touch()
    result = cli_json(repo, "resume")
    assert not result["warnings"]
    assert (tmp_path / "paid").read_text().split() == ["first", "second", "added"]
    assert landed(repo) == ["added", "blue", "first", "hung", "last", "second"]
    assert {state for state, _ in states(repo).values()} == {"done"}
    assert branches(repo) == ["main"]
    cli(repo, "start", "--replay", result["fleet_id"])


def test_only_the_named_task_is_done_and_none_whose_dependency_failed(repo):
    tasks = {"a": "DO: true", "b": after("a", text="DO: work b"), "c": "DO: work c"}
    scaffold(repo, "simple-loop", tasks | {"d": after("x", text="DO: work d")})
    assert "There is no open task 'cc'" in cli(repo, "start", "--only", "cc", status=2).stderr
    fleet = cli_json(repo, "start", "--only", "C")["fleet_id"]
    assert (closed(repo), states(repo)["a"]) == (["c"], ("waiting", "`--only` left it out."))
    cli(repo, "start", "--replay", fleet)
    cli(repo, "start", status=1)
    now = states(repo)
    assert (now["a"][0], now["b"], landed(repo)) == (
        "failed",
        ("waiting", "It waits for a."),
        ["c"],
    )
    assert "depends on x" in now["d"][1]
    for name in "ad":
        write(repo, {f".sandreel/tasks/{name}.md": "---\nstatus: On Hold\n---\nDO: true"})
    assert cli_json(repo, "start")["runs"] == []
    assert cli_json(repo, "start", "--only", "b", status=1)["runs"] == []


def test_only_is_refused_where_there_is_no_backlog(repo):
    scaffold(repo, "blank")
    assert "opened no backlog" in cli(repo, "start", "--only", "a", status=1).stderr
    assert landed(repo) == []


def test_a_script_from_the_first_release_still_works_in_rounds(repo):
    scaffold(repo, "parallel-planner", {"a": "DO: work a", "b": after("a", text="DO: work b")})
    old = Path(__file__).parents[1] / "data/templates-0.1.0"
    shutil.copytree(old, repo / ".sandreel", dirs_exist_ok=True)
    cli(repo, "start")
    assert (landed(repo), closed(repo)) == (["a", "b"], ["a", "b"])
