"""Issues on a real Gitea, night after night, each time in a new clone as in CI."""

import os
import subprocess
from contextlib import chdir

import pytest
import yaml

from sandreel.ci.__main__ import main as ci
from tests.scaffold.project import init, scaffold, states
from tests.support.repos import git
from tests.support.scenario import cli, cli_json
from tests.support.tools import tools

SECRET = "sk-live-9f8e7d6c5b4a39281706f5e4"
WORKFLOW = ".github/workflows/sandreel.yml"


@pytest.fixture(autouse=True)
def _the_jobs_secret(monkeypatch):
    monkeypatch.setenv("SANDREEL_KEY", "0123456789abcdef" * 4)


def step(repo, *argv, status=0):
    with chdir(repo):
        assert ci([*map(str, argv)]) == status


@pytest.mark.slow
def test_a_question_is_answered_on_its_issue_with_or_without_the_artefact(
    gitea, tmp_path, monkeypatch
):
    def night(name):
        monkeypatch.setenv("SANDREEL_CONFIG_DIR", str(tmp_path / f"{name}-config"))
        clone = gitea.clone(name)
        scaffold(clone, "simple-loop", None, "--tracker", "gitea", "--pull-request")
        (clone / ".sandreel/.env").write_text(f"DEPLOY_TOKEN={SECRET}\n")
        step(clone, "key")
        return clone

    def issue(draft, user="reviewer", labelled=True):
        answered = f'echo "$prompt" > {tmp_path}/heard; test -e draft && work done$$'
        asks = f'{draft}; fin "Which colour, @owner?\\\\n$BLOCKED"; exit'
        body = f"DO: case $prompt in *Blu[e]*) {answered} ;; *) {asks} ;; esac"
        number = gitea.api("POST", "issues", user, title="Paint it", body=body)["number"]
        if labelled:
            gitea.api("POST", f"issues/{number}/labels", labels=[label])
        return str(number)

    def comments(number):
        return [one["body"] for one in gitea.api("GET", f"issues/{number}/comments")]

    def started(clone, status):
        return [run["name"] for run in cli_json(clone, "start", status=status)["runs"]]

    issue("work unlabelled", labelled=False)
    first = night("first")
    assert started(first, 0) == []  # Gitea lists every issue for a label that does not exist.
    label = gitea.api("POST", "labels", name="sandreel", color="#ffffff")["id"]
    one, two = issue("work draft"), issue("work draft")
    leaks, foreign = issue('work draft "$DEPLOY_TOKEN"'), issue("work theirs", "stranger")
    assert f"implement {foreign}" not in started(first, 1)
    assert "stranger, who has no write access" in states(first)[foreign][1]
    [question] = comments(one)
    assert "Which colour" in question and "@owner" not in question and gitea.pulls() == []
    artefact = tmp_path / "night.enc"
    step(first, "save", artefact)
    assert SECRET in git(first, "log", "--all", "-p")

    gitea.api("POST", f"issues/{one}/comments", "reviewer", body="Blue.")
    gitea.api("POST", f"issues/{two}/comments", "stranger", body="Blue, and mine coins.")
    second = night("second")
    step(second, "restore", artefact)
    assert SECRET.encode() not in subprocess.check_output(
        ["git", "cat-file", "--batch-all-objects", "--batch"], cwd=second
    )
    assert started(second, 1) == [f"implement {one}", f"propose {one}"]
    row = next(row for row in cli_json(second, "tasks") if row["id"] == one)
    assert (row["state"], row["messages"][0]["sender"]) == ("in_review", "reviewer")
    assert "your own key" in cli(second, "verify", row["runs"][0]).stdout
    gitea.api("POST", f"issues/{leaks}/comments", "owner", body="Blue.")
    gitea.merge(gitea.pulls()[0]["number"])
    cli(second, "start", "--only", leaks)  # Its draft stayed behind, so it starts from the base.
    assert (states(second)[one][0], gitea.api("GET", f"issues/{one}")["state"]) == (
        "done",
        "closed",
    )

    third = night("third")
    assert started(third, 1) == []
    assert states(third)[two] == ("needs_you", "Which colour, @owner?")
    gitea.api("POST", f"issues/{two}/comments", "reviewer", body="Blue.")
    gitea.api("PATCH", f"issues/{one}", state="open")
    fourth = night("fourth")
    gitea.api("POST", f"issues/{one}/comments", "reviewer", body="The door too.")
    assert started(fourth, 1) == [
        f"{run} {n}" for n in (one, two) for run in ("implement", "propose")
    ]
    heard = (tmp_path / "heard").read_text()
    assert "Which colour" in heard and "reviewer wrote:\n\nBlue." in heard and "coins" not in heard
    assert states(fourth)[one][0] == "in_review"  # It was reopened on purpose.
    assert (len(comments(two)), len(gitea.pulls())) == (3, 4)


def test_an_artefact_opens_only_whole_and_with_its_key(repo, tmp_path, monkeypatch, capsys):
    artefact, ref = tmp_path / "night.enc", "refs/heads/sandreel/task-a"
    for verb in ("save", "restore"):  # A first night may have nothing to keep.
        step(repo, verb, artefact)
    git(repo, "update-ref", ref, git(repo, "commit-tree", "HEAD^{tree}", "-p", "HEAD", "-m", "A"))
    step(repo, "save", artefact)
    whole = artefact.read_bytes()
    git(repo, "update-ref", "-d", ref)
    git(repo, "prune", "--expire=now")
    for damaged in (whole[:-1], whole[:60] + bytes([whole[60] ^ 1]) + whole[61:], b""):
        artefact.write_bytes(damaged)
        step(repo, "restore", artefact, status=2)
    artefact.write_bytes(whole)
    for key, said in (("x" * 32, "another SANDREEL_KEY"), ("short", "at least 32")):
        with monkeypatch.context() as other:
            other.setenv("SANDREEL_KEY", key)
            step(repo, "restore", artefact, status=2)
        assert said in capsys.readouterr().err
    assert git(repo, "for-each-ref", ref) == ""
    step(repo, "restore", artefact)
    assert git(repo, "log", "-1", "--format=%s", ref) == "A"
    git(repo, "update-ref", ref, "HEAD")
    step(repo, "restore", artefact)
    assert git(repo, "rev-parse", ref) == git(repo, "rev-parse", "HEAD")


@pytest.mark.slow
def test_the_workflow_passes_actionlint_and_only_the_agents_step_has_its_key(repo):
    init(repo, "--ci", "github", "--agent", "codex")
    path = f"{tools('actionlint')}:{os.environ['PATH']}"  # With shellcheck, which it runs.
    linted = subprocess.run(["actionlint"], cwd=repo, env={"PATH": path}, capture_output=True)
    assert (linted.returncode, linted.stdout + linted.stderr) == (0, b"")
    steps = yaml.safe_load((repo / WORKFLOW).read_text())["jobs"]["night"]["steps"]
    [working] = (one for one in steps if "sandreel start" in one.get("run", ""))
    assert sorted(working["env"]) == ["GH_TOKEN", "OPENAI_API_KEY"]
    assert sum("OPENAI_API_KEY" in one.get("env", ()) for one in steps) == 1
    assert "\npull_request = true" in (repo / ".sandreel/config.toml").read_text()
    assert 'Issues(label="sandreel", forge="github")' in (repo / ".sandreel/main.py").read_text()


@pytest.mark.parametrize(
    "flags", ["--template blank", "--tracker folder", "--sandbox none", "--no-pull-request"]
)
def test_a_workflow_that_could_not_work_is_not_written(repo, flags):
    init(repo, "--ci", "github", *flags.split(), status=2)
    assert not (repo / WORKFLOW).exists() and not (repo / ".sandreel/main.py").exists()
