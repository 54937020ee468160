"""Every template, as `init` writes it, run by `sandreel start`."""

import ast
import json
import os
import re
import signal
from importlib.resources import files

import pytest

from sandreel.trackers import Task
from tests.scaffold.project import branches, closed, landed, scaffold, states
from tests.support.engines import require
from tests.support.repos import commit, git, write
from tests.support.scenario import cli, cli_json, spawn, wait_until

slow = pytest.mark.slow
PLANNERS = ("parallel-planner", "parallel-planner-with-review")
LOOPS = ("simple-loop", "sequential-reviewer", *PLANNERS)
EACH_PART = ("simple-loop", "parallel-planner-with-review")
"""Between them, these have both ways to choose tasks and both ways to do one."""


def each(templates, quick):
    marked = [pytest.param(name, marks=() if name in quick else slow) for name in templates]
    return pytest.mark.parametrize("template", marked)


def names(result):
    return sorted(run["name"] for run in result["runs"])


def test_the_four_loops_are_made_of_two_ways_to_choose_tasks_and_two_to_do_one():
    """So a case need not be run on all four."""

    def functions(template):
        script = files("sandreel.scaffold") / "scripts" / f"{template.replace('-', '_')}.py"
        parts = ast.parse(script.read_text().replace(f'"{template}"', "NAME")).body
        return {one.name: ast.dump(one) for one in parts if isinstance(one, ast.AsyncFunctionDef)}

    simple, reviewer, planner, both = map(functions, LOOPS)
    assert reviewer == simple | {"do": both["do"]}
    assert planner == both | {"do": simple["do"]}


def test_blank_runs_from_any_folder_and_its_script_is_short(repo):
    scaffold(repo, "blank")
    (repo / "deep").mkdir()
    assert cli_json(repo / "deep", "start")["status"] == "completed"
    assert landed(repo) == ["hello.txt"]
    assert len([*filter(None, (repo / ".sandreel/main.py").read_text().splitlines())]) <= 12


def test_run_with_no_argument_works_beside_a_task_loop(repo):
    scaffold(repo, "parallel-planner")
    assert cli_json(repo, "run")["status"] == "completed"
    assert landed(repo) == ["hello.txt"]


def earlier_work(repo, content, branch="sandreel/task-a"):
    git(repo, "switch", "-qc", branch)
    commit(repo, content)
    git(repo, "switch", "-q", "main")


@each(LOOPS, quick=EACH_PART)
def test_new_and_earlier_work_lands_and_the_users_changes_stay_theirs(repo, template):
    """The tasks are not committed, and the agent adds nothing to the branch that is ahead."""
    earlier_work(repo, {"b": "done before"}, Task(id="Fix_B!", title="", body="").branch)
    tasks = {"a": "# Add a\n\nDO: work a\nREVIEW: work a-test", "Fix_B!": "DO: true"}
    scaffold(repo, template, tasks, fleet_budget_usd=5)
    write(repo, {"staged": "mine", "README.md": "edited"})
    git(repo, "add", "staged")
    result = cli_json(repo, "start")
    assert result["status"] == "completed"
    assert landed(repo) == (["a", "a-test", "b"] if "review" in template else ["a", "b"])
    assert (closed(repo), branches(repo)) == (["Fix_B!", "a"], ["main"])
    assert git(repo, "status", "--short", "-uno") == "M README.md\nA  staged"
    assert not any(name.startswith("resolve") for name in names(result))
    assert "no open tasks" in cli(repo, "start").stdout


@slow
@pytest.mark.parametrize("template", EACH_PART)
def test_tasks_that_fail_stay_open_and_the_rest_go_on(repo, template):
    tasks = {
        "1-crash": "DO: work half; exit 3",
        "2-idle": "DO: true",
        "3-blocked": 'DO: work some; fin "No such API.\\\\n$BLOCKED"; exit',
        "4-endless": "DO: work more; fin Later; exit",
        "5-good": "DO: work good",
    }
    scaffold(repo, template, tasks)
    done = cli(repo, "start", "--json", status=1)
    assert (landed(repo), closed(repo)) == (["good"], ["5-good"])
    assert json.loads(done.stdout)["status"] == "failed"
    assert "Tasks left undone: 4 of 5" in done.stderr
    now = states(repo)
    assert [now[name][0] for name in tasks] == ["failed", "failed", "needs_you", "failed", "done"]
    assert "The agent changed nothing" in now["2-idle"][1] and "No such API" in now["3-blocked"][1]
    assert branches(repo) == ["main", "sandreel/task-3-blocked", "sandreel/task-4-endless"]
    assert "sandreel/task-4-endless" in done.stderr.partition("\nTASK ")[2]


@each(("sequential-reviewer", "parallel-planner"), quick=("parallel-planner",))
def test_when_nothing_was_merged_nothing_says_so(repo, template):
    scaffold(repo, template, {"a": "DO: true"})
    before = git(repo, "rev-parse", "main")
    done = cli(repo, "start", status=1)
    assert "merged" not in (done.stdout + done.stderr).replace(str(repo), "")
    assert (git(repo, "rev-parse", "main"), closed(repo), branches(repo)) == (before, [], ["main"])


def clashing(tmp_path, resolve):
    """Each waits until the other has begun, so both start from one commit."""
    meet = f"until [ -e {tmp_path}/a -a -e {tmp_path}/b ]; do sleep 0.05; done"
    return {
        name: f"DO: touch {tmp_path}/{name}; {meet}; work same {name}\nRESOLVE: {resolve}"
        for name in "ab"
    }


def test_an_agent_is_called_for_a_conflict(repo, tmp_path):
    scaffold(repo, "parallel-planner", clashing(tmp_path, "unite same"))
    result = cli_json(repo, "start")
    assert result["status"] == "completed"
    assert sum(name.startswith("resolve") for name in names(result)) == 1
    assert ((repo / "same").read_text(), closed(repo)) == ("a\nb\n", ["a", "b"])


@slow
def test_a_conflict_that_is_not_resolved_leaves_its_task_open(repo, tmp_path):
    scaffold(repo, "parallel-planner", clashing(tmp_path, "true"))
    assert "It still conflicts with main" in cli(repo, "start", status=1).stdout
    [winner] = closed(repo)
    assert (repo / "same").read_text() == f"{winner}\n"
    assert len(branches(repo)) == 2


@slow
def test_old_work_that_conflicts_is_resolved_after_the_user_commits_the_scaffold(repo):
    earlier_work(repo, {"same": "a\n"})
    scaffold(repo, "sequential-reviewer", {"a": "DO: true\nRESOLVE: unite same"})
    git(repo, "add", ".sandreel")
    git(repo, "commit", "-m", "Add Sandreel")
    commit(repo, {"same": "b\n"})
    cli(repo, "start")
    assert ((repo / "same").read_text(), closed(repo)) == ("a\nb\n", ["a"])


@slow
def test_resolving_is_no_way_to_change_the_scripts(repo):
    earlier_work(repo, {"same": "a\n"})
    commit(repo, {"same": "b\n"})
    resolve = "unite same; mkdir .sandreel; work .sandreel/new.py"
    scaffold(repo, "simple-loop", {"a": f"DO: true\nRESOLVE: {resolve}"})
    cli(repo, "start", status=1)
    _, report = states(repo)["a"]
    assert "changes .sandreel/" in report and report.count("on the branch") == 1
    assert (landed(repo), closed(repo)) == (["same"], [])


@slow
def test_a_merge_that_fails_the_check_goes_to_an_agent(repo):
    earlier_work(repo, {"a": "a"})
    commit(repo, {"b": "b"})
    tasks = {"a": "DO: true\nRESOLVE: git merge -q main >/dev/null; work glue"}
    scaffold(repo, "simple-loop", tasks, check="test ! -e a || test ! -e b || test -e glue")
    cli(repo, "start", status=1)  # One run did fail.
    assert (landed(repo), closed(repo)) == (["a", "b", "glue"], ["a"])


@slow
@pytest.mark.parametrize(("planner", "said"), [("plan a ghost", "ghost"), ("plan", "chose none")])
def test_a_plan_of_unknown_tasks_or_of_none_starts_nothing(repo, planner, said):
    scaffold(repo, "parallel-planner", {"a": "DO: work a"}, planner=f"work stray; {planner}")
    cli(repo, "start", status=1)
    state, reason = states(repo)["a"]
    assert state == "waiting" and said in reason
    assert (landed(repo), branches(repo)) == ([], ["main"])


@slow
def test_a_later_round_builds_on_the_earlier(repo):
    tasks = {"a": "DO: work a", "b": "DO: test -e a && work b"}
    scaffold(repo, "parallel-planner", tasks, planner="plan $(waiting | head -1)")
    cli(repo, "start")
    assert landed(repo) == ["a", "b"]


@pytest.mark.parametrize("setting", [{"branch": "agents"}, {"in_place": True}])
def test_a_setting_that_spares_the_checked_out_branch_is_not_overridden(repo, setting):
    scaffold(repo, "simple-loop", {"a": "DO: work a"}, **setting)
    assert f"sets `{next(iter(setting))}`" in cli(repo, "start", status=2).stderr
    assert (landed(repo), closed(repo), branches(repo)) == ([], [], ["main"])


@each(("parallel-planner", "simple-loop"), quick=("parallel-planner",))
@slow
def test_what_is_paid_for_lands_past_the_budget_and_resume_leaves_no_branch(repo, template):
    tasks = {name: f'DO: work {name}; fin "$DONE" 1; exit' for name in "abc"}
    scaffold(repo, template, tasks, max_parallel=1, fleet_budget_usd=1.5)
    cli(repo, "start", status=1)
    assert len(closed(repo)) == 2 and landed(repo) == closed(repo)
    config = repo / ".sandreel/config.toml"
    config.write_text(config.read_text().replace("usd = 1.5", "usd = 9"))
    cli(repo, "resume")
    assert (landed(repo), closed(repo), branches(repo)) == ([*"abc"], [*"abc"], ["main"])


@slow
def test_what_is_refused_does_not_land_and_is_passed_on_only_after_a_change(repo):
    do = "case $prompt in *Lacks?[4]*) work mended ;; *) work a ;; esac"
    refuse = 'fin "Lacks $((2 + 2)) tests.\\n$BLOCKED"; exit'
    task = f'DO: {do}\nREVIEW: test "$(grep -sc . mended)" = 2 || {{ {refuse}; }}'
    scaffold(repo, "sequential-reviewer", {"a": task})
    cli(repo, "start", status=1)
    assert (landed(repo), closed(repo)) == ([], [])
    assert git(repo, "show", "sandreel/task-a:a") == "a"
    assert cli_json(repo, "start", status=1)["runs"] == []

    git(repo, "switch", "-q", "sandreel/task-a")
    commit(repo, {"a": "by hand"})
    git(repo, "switch", "-q", "main")
    cli(repo, "start", status=1)
    assert git(repo, "show", "sandreel/task-a:mended") == "mended"

    write(repo, {".sandreel/tasks/a.md": f"Again.\n{task}"})
    cli(repo, "start")
    assert (landed(repo), closed(repo)) == (["a", "mended"], ["a"])


def test_an_empty_task_goes_to_no_agent(repo):
    scaffold(repo, "simple-loop", {"a": "", "b": " \n"})
    done = cli(repo, "start", "--json", status=1)
    assert states(repo)["a"] == ("waiting", "It is empty; write the task.")
    assert (json.loads(done.stdout)["runs"], closed(repo)) == ([], [])


@slow
def test_a_task_that_the_users_edits_block_has_one_branch_and_lands_on_resume(repo):
    scaffold(repo, "simple-loop", {"a": "DO: work README.md"})
    write(repo, {"README.md": "mine"})
    done = cli(repo, "start", status=1)
    assert "(README.md)" in done.stdout and "sandreel/task-a" in done.stdout
    assert branches(repo) == ["main", "sandreel/task-a"]
    git(repo, "restore", "README.md")
    cli(repo, "resume")
    assert (closed(repo), branches(repo)) == (["a"], ["main"])


@slow
def test_closing_a_committed_task_is_no_uncommitted_change(repo):
    scaffold(repo, "simple-loop", {"a": "DO: work a", "b": "DO: work b"})
    git(repo, "add", ".sandreel")
    git(repo, "commit", "-m", "Add Sandreel")
    assert [run["warnings"] for run in cli_json(repo, "start")["runs"]] == [[]] * 4


@slow
def test_a_bad_key_is_not_tried_on_every_task(repo):
    scaffold(repo, "simple-loop", {"a": "DO: fail 401; exit 1", "b": "DO: work b"})
    cli(repo, "start", status=1)
    assert states(repo)["b"] == ("waiting", "The fault of `implement a` would only come again.")
    assert landed(repo) == []


@slow
@pytest.mark.parametrize(
    ("template", "how"),
    [
        *(pytest.param(each, signal.SIGKILL, marks=pytest.mark.crashes) for each in EACH_PART),
        ("sequential-reviewer", signal.SIGINT),
        ("parallel-planner", signal.SIGINT),
    ],
)
def test_resume_repeats_no_finished_task(repo, tmp_path, template, how):
    reached = tmp_path / "reached"
    tasks = {
        "a": f"DO: echo a >> {tmp_path}/paid; work a",
        "b": f"DO: test -e {reached} || {{ touch {reached}; sleep 100; }}; work b",
    }
    scaffold(repo, template, tasks)
    with spawn(repo, "start") as process:
        try:
            wait_until(lambda: reached.exists() and closed(repo))
        finally:
            process.send_signal(how)
            process.communicate(timeout=60)
    assert cli_json(repo, "resume")["status"] == "completed"
    assert (tmp_path / "paid").read_text() == (repo / "a").read_text() == "a\n"
    assert (landed(repo), closed(repo), branches(repo)) == (["a", "b"], ["a", "b"], ["main"])


@slow
def test_own_commands_close_a_task_only_after_its_merge_and_its_text_stays_data(repo, tmp_path):
    name = f"x'; touch {tmp_path}/ran; \"$(touch {tmp_path}/ran)"
    body = f"!`touch {tmp_path}/ran` {{{{MISSING}}}}\nDO: work a"
    write(tmp_path, {"open.json": json.dumps([{"id": name, "title": name, "body": body}])})
    close = f'test -e a && printf %s "$TASK_ID" > {tmp_path}/closed'
    flags = ("--list-command", f"cat {tmp_path}/open.json", "--close-command", close)
    scaffold(repo, "simple-loop", None, *flags)
    cli(repo, "start")  # It ends, though the list still has the task.
    assert (tmp_path / "closed").read_text() == name
    assert not (tmp_path / "ran").exists()


@slow
def test_a_task_that_could_not_be_closed_is_closed_by_resume(repo, tmp_path):
    write(tmp_path, {"open.json": '[{"id": 7, "body": "DO: work a"}]'})
    flags = ("--list-command", f"cat {tmp_path}/open.json")
    scaffold(repo, "simple-loop", None, *flags, "--close-command", f"touch {tmp_path}/up/closed")
    assert "merged, but could not be closed" in cli(repo, "start", status=1).stdout
    (tmp_path / "up").mkdir()
    cli(repo, "resume")
    assert (tmp_path / "up/closed").exists() and (repo / "a").read_text() == "a\n"


@slow
def test_what_a_hook_installs_is_not_committed_and_its_failure_ends_nothing(repo):
    require("bubblewrap")
    commit(repo, {"requirements.txt": "./not-there\n", "package.json": "not json"})
    do = "test -d .venv && mkdir -p node_modules && touch node_modules/x && git add -A && work a"
    scaffold(repo, "simple-loop", {"a": f"DO: {do}"}, sandbox="bubblewrap")
    with (repo / ".sandreel/config.toml").open("a") as config:
        config.write("[sandbox_options]\nnetwork = false\n")
    warnings = cli_json(repo, "start")["runs"][0]["warnings"]
    assert any("npm install" in warning for warning in warnings)
    assert landed(repo) == ["a", "package.json", "requirements.txt"]


@slow
def test_in_place_the_hooks_leave_the_users_packages_and_git_folder_alone(repo):
    commit(repo, {"package.json": "{}", "package-lock.json": "{}"})
    write(repo, {"node_modules/mine": "", ".git/info/exclude": "node_modules\n"})
    scaffold(repo, "blank")
    cli(repo, "run", "--in-place")
    assert (repo / "node_modules/mine").exists()
    assert (repo / ".git/info/exclude").read_text() == "node_modules\n/.sandreel/runs\n"


@slow
@pytest.mark.parametrize(("check", "set_ups"), [({}, 1), ({"check": "true"}, 3)])
def test_a_merge_runs_the_hooks_only_for_a_check(repo, tmp_path, check, set_ups):
    scaffold(repo, "simple-loop", {"a": "DO: work a"}, hooks=[f"echo >> {tmp_path}/n"], **check)
    cli(repo, "start")
    assert (tmp_path / "n").read_text() == "\n" * set_ups


@slow
def test_a_tracker_that_never_runs_dry_is_cut_off(repo):
    listing = """printf '[{"id": "%s", "body": "DO: work a"}]' $(git rev-list --count HEAD)"""
    scaffold(repo, "simple-loop", None, "--list-command", listing, "--close-command", "true")
    script = repo / ".sandreel/main.py"
    script.write_text(script.read_text().replace("f, TRACKER)", "f, TRACKER, max_tasks=2)"))
    cli(repo, "start", status=1)
    assert states(repo)["3"] == ("waiting", "`max_tasks` is 2.")


@slow
def test_the_largest_template_runs_in_containers(repo):
    require("docker")
    commit(repo, {"package.json": "{}"})  # The image has no npm, which must not matter.
    tasks = {"a": "DO: work a\nREVIEW: work a-test", "b": "DO: work b"}
    image = os.environ["SANDREEL_TEST_IMAGE"]
    scaffold(repo, "parallel-planner-with-review", tasks, sandbox="docker", image=image)
    cli(repo, "start")
    assert (landed(repo), closed(repo)) == (["a", "a-test", "b", "package.json"], ["a", "b"])


@slow
def test_a_planners_fleet_keeps_a_strict_policy(repo):
    priced = {"planner": 'fin "" 1; plan a', "check": "test -e a"}
    scaffold(repo, "parallel-planner", {"a": 'DO: work a; fin "$DONE" 1; exit'}, **priced)
    write(repo, {".sandreel/policy.toml": 'require_check = "test -e a"\nmax_day_usd = 50'})
    progress = cli(repo, "start").stderr
    assert "no agent, with no sandbox" in progress and "merge a: iteration" not in progress
    audit = cli(repo, "audit", "last").stdout
    assert audit.endswith("\n\n3 runs and 1 fleet audited: 0 findings.\n")
    assert "Task a\n  DO: work a" in cli(repo, "blame", "HEAD").stdout
    assert cli(repo, "resume").stderr.count("taken from the record") == 1


@slow
def test_a_check_that_fails_says_why_and_the_fleets_clock_only_goes_on(repo):
    check = "sleep 1; echo Starting; echo '== 1 failed =='; false"
    tasks = {"a": 'DO: work a; fin "All is well.\\\\n$DONE"; exit', "b": "DO: exit 3"}
    scaffold(repo, "simple-loop", tasks, check=check)
    script = repo / ".sandreel/main.py"
    script.write_text(script.read_text().replace("max_iterations=5", "max_iterations=1"))
    done = cli(repo, "start", status=1)
    assert re.search(r"the check failed on \w+: 1 failed\n", done.stderr)
    run = re.search(r"with code 1: 1 failed\. See `sandreel why (\w+)`", states(repo)["a"][1])[1]
    assert f' sandreel tell {run} "..."' in cli(repo, "why", "a").stdout
    times = re.findall(r"(?m)^\d:\d\d(?= implement)", done.stderr)
    assert times == sorted(times) and times[-1] != "0:00"
