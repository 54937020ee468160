"""Pull requests on a real Gitea, whose main is protected."""

import json
import signal

import pytest

import sandreel
from sandreel import PullRequest
from sandreel.events.pull_requests import JOINER
from tests.support.fork_server import python
from tests.support.gitea import eventually
from tests.support.repos import commit, git, write
from tests.support.scenario import (
    PRELUDE,
    agent_flags,
    cli,
    cli_json,
    events,
    failed,
    logs,
    run,
    scripted,
)

pytestmark = pytest.mark.slow
CONFIG = ".sandreel/config.toml"


def on_remote(repo, branch):
    return git(repo, "ls-remote", "origin", f"refs/heads/{branch}").partition("\t")[0]


def files(repo, rev):
    return git(repo, "ls-tree", "-r", "--name-only", rev).split()


def test_a_shallow_detached_clone_gets_a_pull_request_that_blame_follows(gitea):
    gitea.commit({"tests/test_old.sh": "true\n"})
    repo = gitea.clone("repo", "--depth=1")
    issue = gitea.api("POST", "issues", title="Another matter")["number"]
    unpushed = commit(repo, {"private": "mine"})
    git(repo, "checkout", "--quiet", "--detach")
    write(
        repo, {"README.md": "edited", ".sandreel/.env": "GH_TOKEN=ghp_0123456789\nKEY=k3y-k3y-k3y"}
    )
    write(repo, {"p.md": "Add {{WHAT}}, and compare with {{TARGET_BRANCH}}."})
    base = gitea.commit({"newer": "theirs"})
    script = (
        'env > seen; git rev-parse main >> seen; git add seen; work a; work tests/test_old.sh ""; '
        f'say "Fixes #{issue}. Ask @reviewer about $KEY.\\\\n/close"; fin "$DONE" 0.25'
    ).replace("env >", "env | grep -c TOKEN >")
    flags = ("--pull-request", "--draft", "--check", "test -e a", "--arg", "WHAT=a feature")
    result = cli_json(repo, "run", "p.md", *flags, *agent_flags(script))

    [pull] = gitea.pulls()
    assert result["pull_request"] == {"url": pull["html_url"], "number": pull["number"]}
    branch, name = result["branch"], result["run_id"]
    assert (pull["head"]["ref"], pull["base"]["ref"], pull["draft"]) == (branch, "main", True)
    assert pull["head"]["sha"] == result["commits"][-1] and len(result["commits"]) == 2
    assert files(repo, branch) == ["README.md", "a", "newer", "seen", "tests/test_old.sh"]
    assert git(repo, "show", f"{branch}:seen").split() == ["0", base]
    assert on_remote(repo, "main") == base
    assert git(repo, "rev-parse", "HEAD", "main").split() == [unpushed, unpushed]
    assert (repo / "README.md").read_text() == "edited"
    assert any("GH_TOKEN" in warning for warning in result["warnings"])

    body, last = pull["body"].replace(JOINER, ""), cli_json(repo, "verify", name)["hash"]
    for text in (
        *("Add a feature", f"Fixes #{issue}. Ask @reviewer", "`test -e a` passed", "$0.25"),
        *("Tests changed: `tests/test_old.sh`", f"sandreel verify {name} --head {last}"),
    ):
        assert text in body
    assert "k3y-k3y" not in body and gitea.tokens["dev"] not in logs(repo)[0].read_text()

    # The squash's message is the description, with no Markdown around the agent's words.
    gitea.api("PATCH", f"pulls/{pull['number']}", title="Add a feature")
    squash = gitea.merge(pull["number"], MergeMessageField=pull["body"])
    witness = gitea.api("POST", "issues", title="Closed by the next push")["number"]
    gitea.commit({"later": "x"}, message=f"Fixes #{witness}")
    eventually(lambda: gitea.api("GET", f"issues/{witness}")["state"] == "closed")
    assert gitea.api("GET", f"issues/{issue}")["state"] == "open"
    assert gitea.api("GET", f"issues/{issue}/timeline") in (None, [])
    git(repo, "fetch", "--quiet")
    assert sandreel.blame(squash, cwd=repo).origin.run_id == name


async def test_a_branch_keeps_its_pull_request_and_what_others_put_on_it(gitea, tmp_path):
    repo, strategy = gitea.clone(), PullRequest(branch="agent/x")
    nothing = await run(repo, "say $DONE", strategy=strategy)
    assert nothing.pull_request is None and not on_remote(repo, "agent/x")
    first = await run(
        repo, "say Looking.; tool ls; out x; work a; say First.", strategy=strategy, prompt="Add a"
    )
    number = first.pull_request.number
    gitea.api("PATCH", f"pulls/{number}", body=gitea.pulls()[0]["body"] + "\n\nA person's note.")
    gitea.commit({".gitea/workflows/own.yml": "{}"}, "agent/x", user="reviewer")

    def push_meanwhile(record):
        if type(record.event).__name__ == "PushRequested" and not meanwhile:
            meanwhile.append(gitea.commit({"raced": "r"}, "agent/x", user="reviewer"))

    other, meanwhile = gitea.clone("other", "--depth=1"), []
    options = {"strategy": strategy, "on_event": push_meanwhile, "check": "test -e b"}
    second = await run(other, "test -e .gitea && work b; say Second.", **options)
    tip = on_remote(other, "agent/x")
    assert files(other, tip) == [".gitea/workflows/own.yml", "README.md", "a", "b", "raced"]
    git(other, "merge-base", "--is-ancestor", meanwhile[0], tip)
    assert events(second.log, "CheckFinished")[-1]["commit"] == tip and len(second.commits) == 1
    [pull] = gitea.pulls()
    assert second.pull_request == first.pull_request and pull["title"] == "Add a"
    assert all(text in pull["body"] for text in ("First.", "A person's note.", "Second."))
    assert "Looking." not in pull["body"]

    def close_meanwhile(record):
        if type(record.event).__name__ == "PublishRequested":
            gitea.api("PATCH", f"pulls/{number}", state="closed")

    late = await failed(repo, "work c", "conflict", strategy=strategy, on_event=close_meanwhile)
    assert "was closed" in late.error.message and on_remote(repo, "agent/x") == tip
    assert {"raced", "c"} <= set(files(repo, "agent/x"))
    for name, why in (("agent/x", "which is closed"), ("main", "checked out")):
        with pytest.raises(sandreel.UsageError, match=why):
            await run(repo, "work d", strategy=PullRequest(branch=name))
    git(repo, "checkout", "--quiet", "--detach")
    for base, why in (("main", "other than its base"), ("agent/x", "the default branch")):
        with pytest.raises(sandreel.UsageError, match=why):
            await run(repo, "work d", strategy=PullRequest(base, branch="main"))
    assert [pull["state"] for pull in gitea.pulls()] == ["closed"]


def test_a_refused_push_and_a_held_workflow_go_on_without_an_agent(gitea, tmp_path):
    repo = gitea.clone()
    write(repo, {CONFIG: "pull_request = true", "p.md": "{{F}}"})
    write(repo, {"t.csv": "F\nplain\n.gitea/workflows/ci.yml"})
    script = f'f=$(cat); echo >> {tmp_path}/paid; mkdir -p .gitea/workflows; work $f; say "$DONE"'
    gitea.api("POST", "branch_protections", rule_name="sandreel/*")
    fleet = ("fleet", "p.md", "--tasks", "t.csv", *agent_flags(script))
    refused, held = cli_json(repo, *fleet, status=1)["runs"]
    assert (refused["error"]["kind"], held["error"]["kind"]) == ("forge", "protected_path")
    assert "protected branch" in refused["error"]["message"]
    assert git(repo, "ls-remote", "--heads", "origin").count("\n") == 0
    assert "sandreel resume" in cli(repo, "why", refused["run_id"]).stdout

    gitea.api("DELETE", "branch_protections/sandreel%2F*")
    opened, held = cli_json(repo, "resume", status=1)["runs"]
    assert opened["pull_request"] and not on_remote(repo, held["branch"])
    advice = f"git push origin {held['branch']}"
    assert advice in held["error"]["message"]
    git(repo, *advice.split()[1:])
    shown = cli(repo, "resume").stdout
    assert [pull["html_url"] in shown for pull in gitea.pulls()] == [True, True]
    assert (tmp_path / "paid").read_text() == "\n\n"


KILLED = """
import os, sys, sandreel
def kill(record):
    if type(record.event).__name__ == sys.argv[2]:
        os.kill(os.getpid(), 9)
agent = sandreel.command(sys.argv[1], format="claude-code")
sandreel.run_sync(prompt=sys.argv[2], agent=agent, sandbox=sandreel.no_sandbox(), on_event=kill)
"""


@pytest.mark.crashes
def test_a_kill_and_a_resume_give_exactly_one(gitea, tmp_path):
    repo, points = gitea.clone(), ("BranchMoved", "BranchPushed", "PullRequestOpened", "RunEnded")
    write(repo, {CONFIG: "pull_request = true"})
    for number, point in enumerate(points, 1):
        work = f"work {point}; git commit -q --amend -m 'Thank @reviewer'"  # It is reworded.
        script = f'{PRELUDE}echo >> {tmp_path}/paid; {work}; say "$DONE"'
        assert python(KILLED, script, point, cwd=repo).wait() == -signal.SIGKILL
        if point == "PullRequestOpened":  # Nothing on the remote then shows that it was pushed.
            gitea.merge(number, delete_branch_after_merge=True)
        result = cli_json(repo, "resume")
        assert (result["status"], result["pull_request"]["number"]) == ("completed", number)
        assert result["commits"] == [git(repo, "rev-parse", result["branch"])]
        assert JOINER in git(repo, "log", "-1", "--format=%s", result["branch"])
        assert cli_json(repo, "verify", "last")["hash"] in gitea.pulls()[-1]["body"]
    assert [pull["title"] for pull in gitea.pulls()] == list(points)
    assert git(repo, "ls-remote", "--heads", "origin", "sandreel/*").count("refs/") == 3
    assert (tmp_path / "paid").read_text() == "\n" * 4


async def test_a_fleet_proposes_the_branch_that_its_runs_have_made(gitea):
    repo, common = gitea.clone(), {"sandbox": sandreel.no_sandbox()}
    write(repo, {CONFIG: 'check = "test -e a"\nsandbox = "none"'})
    async with sandreel.fleet("night", cwd=repo) as f:
        waiting = PullRequest(branch="task", push=False)
        async with f.open_sandbox(strategy=waiting, **common) as box:
            made = [
                await box.run(name=name, prompt=name, agent=scripted(f"work {name}; fin {name}. 1"))
                for name in "ab"
            ]
        assert not on_remote(repo, "task")
        shared = await f.land("task", name="share", strategy=PullRequest(open=False))
        assert on_remote(repo, "task") == made[1].commits[0] and not gitea.pulls()
        assert not shared.pull_request and not events(shared.log, "CheckFinished")
        wanted = PullRequest(title="Two files", task="Write both.", note="Closes #9")
        landed = await f.land("task", strategy=wanted)
    [pull] = gitea.pulls()
    assert (landed.pull_request.number, pull["title"]) == (pull["number"], "Two files")
    hashes = (sandreel.verify_log(one.log).hash for one in (*made, landed))
    for text in ("Write both.", "a.\n", "b.\n", "$2.00", "\n\nCloses #9\n", *hashes):
        assert text in pull["body"]


def test_doctor_and_a_run_try_the_access_before_an_agent_is_paid(gitea, tmp_path):
    repo = gitea.clone()
    shown = cli(repo, "init", "--pull-request", "--sandbox", "none", "--template", "blank").stdout
    assert "CI will run the agents' code" in shown

    def finding(**env):
        report = json.loads(cli(repo, "doctor", "--json", env=env, status=1).stdout)
        return next(
            f"{c['status']} {c['message']}" for c in report["checks"] if c["name"] == "forge"
        )

    assert finding().startswith(f"ok {gitea.path} on {gitea.url} (gitea)")
    assert "set `forge`" in finding(GITEA_TOKEN="")
    assert "answered 401" in finding(GITEA_TOKEN="wrong")
    assert "no write access" in finding(GITEA_TOKEN=gitea.tokens["stranger"])
    git(repo, "config", "--unset", "credential.helper")
    assert finding().startswith("problem `git push origin` failed")
    paying = agent_flags(f"touch {tmp_path}/paid")
    assert "git push origin" in cli(repo, "run", "--prompt", "Go.", *paying, status=2).stderr
    assert not (tmp_path / "paid").exists() and not logs(repo)


async def test_what_arrives_from_the_base_is_not_the_works_and_blame_sees_through_it(gitea):
    repo, strategy = gitea.clone(), PullRequest(branch="task")
    first = await run(repo, "work a one", strategy=strategy)
    reviewed = {".gitea/workflows/ci.yml": "{}", ".sandreel/x.md": "", "check.sh": "test -e b"}
    gitea.commit(reviewed)
    script = "git merge -q --no-edit main; work b; work a two"
    second = await run(repo, script, strategy=strategy, check="sh check.sh")
    assert second.pull_request == first.pull_request and not second.warnings
    gitea.commit({"c": "by a reviewer\n"}, "task", user="reviewer")
    squash = gitea.merge(first.pull_request.number)
    git(repo, "pull", "--quiet")
    found = [sandreel.blame(what, cwd=repo).origin for what in (squash, "a:1", "a:2", "c:1")]
    runs = [first.run_id, first.run_id, second.run_id, None]
    assert [origin and origin.run_id for origin in found] == runs


async def test_blame_tells_the_runs_of_one_sandbox_apart_after_a_squash(gitea):
    repo, strategy = gitea.clone(), PullRequest(branch="task", push=False)
    write(repo, {CONFIG: 'sandbox = "none"'})
    scripts = ("work a same; echo b > b; git add b; git commit -qm 'Fixes #9'", "work a same")
    async with sandreel.fleet("night", cwd=repo) as f:
        async with f.open_sandbox(strategy=strategy) as box:
            runs = [await box.run(agent=scripted(script), prompt="Go.") for script in scripts]
        proposed = await f.land("task", strategy=PullRequest(branch="task"))
    gitea.merge(proposed.pull_request.number)
    git(repo, "pull", "--quiet")
    found = [sandreel.blame(line, cwd=repo).origin.run_id for line in ("a:1", "b:1", "a:2")]
    assert found == [runs[0].run_id, runs[0].run_id, runs[1].run_id]


async def test_commit_messages_stay_text_and_a_fork_gets_no_token(gitea):
    repo, issue = gitea.clone(), gitea.api("POST", "issues", title="Another matter")["number"]
    write(repo, {".sandreel/.env": "GH_TOKEN=ghp_0123456789"})
    gitea.commit({"theirs": "x"}, message="Thank @reviewer")
    script = (
        'if [ -e b ]; then work c "token:$GH_TOKEN"; say "$DONE"; else work a; work b; '
        f'git commit -q --amend -m "Fixes #{issue} for @reviewer"; work d; fi'
    )
    options = {"strategy": PullRequest(), "max_iterations": 2, "check": "test -e a"}
    result = await run(repo, script, **options)
    [pull] = gitea.pulls()
    pushed = git(repo, "rev-list", "--reverse", f"origin/main..{pull['head']['sha']}").split()
    assert list(result.commits) == pushed and len(pushed) == 4 and len(result.warnings) == 1
    subject = git(repo, "log", "-1", "--format=%s", pushed[1])
    assert subject == f"Fixes #{JOINER}{issue} for @{JOINER}reviewer"
    assert events(result.log, "CheckFinished")[-1]["commit"] == pushed[-1]
    assert {sandreel.blame(one, cwd=repo).origin.run_id for one in pushed} == {result.run_id}

    gitea.merge(pull["number"], "merge")
    witness = gitea.api("POST", "issues", title="Closed by the next push")["number"]
    gitea.commit({"later": "x"}, message=f"Fixes #{witness}")
    eventually(lambda: gitea.api("GET", f"issues/{witness}")["state"] == "closed")
    assert gitea.api("GET", f"issues/{issue}")["state"] == "open"

    for _ in range(2):  # The second is a fork of the first.
        result = await sandreel.fork(result.run_id, cwd=repo)
        assert git(repo, "show", f"{result.branch}:c") == "token:"


async def test_with_pull_requests_set_a_run_on_a_local_branch_gets_no_token(repo):
    write(repo, {".sandreel/.env": "GH_TOKEN=ghp_0123456789"})
    for length, config in (("14", ""), ("0", "pull_request = true")):
        write(repo, {CONFIG: config})
        await run(repo, "work seen ${#GH_TOKEN}", strategy=sandreel.Branch(length))
        assert git(repo, "show", f"{length}:seen") == length


def test_a_task_files_tasks_follow_their_pull_requests(gitea):
    repo = gitea.clone()
    write(repo, {"p.md": "Do {{ID}}.", "rows.csv": "ID\na\nb\nc\n", "other.csv": "ID\nd\n"})
    flags = ("--pull-request", "--name={{ID}}", *agent_flags('work "f$$"; say "$DONE"'))

    def states():
        return {row["id"]: row["state"] for row in cli_json(repo, "tasks")}

    cli(repo, "fleet", "p.md", "--tasks=rows.csv", *flags)
    assert cli_json(repo, "fleet", "p.md", "--tasks=rows.csv", *flags)["runs"] == []
    assert states() == dict.fromkeys("abc", "in_review") and len(gitea.pulls()) == 3
    numbers = {row["id"]: row["pull_request"].rpartition("/")[2] for row in cli_json(repo, "tasks")}
    gitea.merge(numbers["a"])
    gitea.api("PATCH", f"pulls/{numbers['b']}", state="closed")
    cli(repo, "fleet", "p.md", "--tasks=other.csv", *flags)
    assert states() == {"a": "done", "b": "failed", "c": "in_review", "d": "in_review"}
    assert cli_json(repo, "tasks", "b")[0]["next"] is None
