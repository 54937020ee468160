"""Real CLIs run again on the recorded answers, with the scripted model stopped."""

import json
import math
import os
import re
import subprocess
import tarfile
from pathlib import Path

import pytest

import sandreel
from sandreel.events.rerun import TurnAt
from tests.replay.test_walkthrough import PAGE, VARYING, blocks
from tests.support.clis import NAMES, installation, real_agent
from tests.support.engines import sandbox_named
from tests.support.model import DONE, Script, scripted_model
from tests.support.repos import commit, git, write
from tests.support.rerun_jobs import rich_job
from tests.support.scenario import alive, cli, cli_json, events, logs, scripted, spawn
from tests.support.servers import serving
from tests.support.steps import Shell, Subagent
from tests.support.stored_logs import store_if_asked

pytestmark = pytest.mark.slow
MAKEFILE = """test:
\t@echo half > half.txt; [ -e /tmp/database ] || sleep 731; echo 12 passed
start-db:
\t@touch /tmp/database
"""


async def record(repo, name, script, agent=None, **options):
    """The model is gone when this returns."""
    options.setdefault("sandbox", sandbox_named("bubblewrap"))
    with scripted_model(script) as model:
        agent = real_agent(name, model.url, **agent or {})
        try:
            return await sandreel.run(cwd=repo, agent=agent, prompt="Go.", **options)
        except sandreel.RunError as error:
            return error.result


@pytest.mark.parametrize("name", NAMES)
async def test_a_rich_job_comes_to_the_same_tree(name, repo):
    job = rich_job(name)
    original = await record(repo, name, job)
    assert original.status == "completed"
    assert (repo / "pong.txt").read_text() == "pong\n" and (repo / "b.txt").exists()
    branches = git(repo, "branch", "--verbose")

    again = await sandreel.rerun(original.log, cwd=repo)
    assert again.same and (again.difference, again.parted, again.warnings) == (None, None, ())
    assert again.verdict.served == again.verdict.turns == len(job.steps) + 1
    assert git(repo, "diff", "main", again.saved_ref) == ""
    assert git(repo, "branch", "--verbose") == branches


def with_a_shell(repo, typed, *flags, status=1):
    """What the shell printed, and the verdict that follows it."""
    process = spawn(repo, "rerun", "--shell", "--json", *flags, stdin=subprocess.PIPE, fresh=True)
    printed, said = process.communicate(typed, timeout=150)
    assert process.returncode == status, said
    in_shell, _, verdict = printed.partition("{")
    return in_shell, json.loads("{" + verdict)


def seeks(process):
    """Without -q, grep fails if any other process ends meanwhile."""
    return f"grep -qs '{process[:-1]}[{process[-1]}]' /proc/*/cmdline && echo alive\n"


def assert_it_shows(shown, printed):
    wanted, printed = (re.sub(VARYING, "#", one) for one in (shown.split("…\n")[1], printed))
    assert printed.startswith(wanted)


async def test_a_hang_is_reproduced_entered_and_cured_by_a_hook(repo):
    """As the first section of docs/debugging.md has it."""
    commit(repo, {"Makefile": MAKEFILE})
    original = await record(repo, "claude-code", Script("make test"), tool_timeout=5)
    assert original.error.kind == "idle_timeout"
    same, cured = blocks(PAGE, "text")[:2]

    assert_it_shows(same, cli(repo, "rerun", "last").stdout)
    seen, entered = with_a_shell(repo, f"cat half.txt; rm half.txt; {seeks('731')}")
    assert seen.split() == ["half", "alive"] and not alive("sleep 731")
    assert (entered["same_tree"], entered["same_outcome"]) == (None, True)
    assert (entered["original"], entered["failure_gone"]) == (original.run_id, False)
    store_if_asked("rerun", Path(entered["log"]), repo)
    cure = ("--hooks", "make start-db", "--tool-timeout", "60")
    assert_it_shows(cured, cli(repo, "rerun", *cure, status=1).stdout)
    assert "is a re-run" in cli(repo, "resume", "last", status=2).stderr
    assert f"{original.run_id} has no" in cli(repo, "fork", "--iteration", "9", status=2).stderr


async def test_a_planted_change_is_reported_at_its_turn_and_nothing_is_repeated(repo, tmp_path):
    """Two iterations with a check. The second reads a variable, and both push and migrate."""
    commit(repo, {".gitignore": "cache\n"})
    write(tmp_path, {"database/rows": ""})
    for path in (tmp_path / "database", tmp_path / "database/rows"):
        path.chmod(0o777)
    write(repo, {".sandreel/.env": "DEPLOY_TOKEN=a-long-made-up-token\n"})
    with serving() as forge:
        post = f"curl -sf -d push {forge.url}/$DEPLOY_TOKEN"
        on_host = f"echo made > generated; echo row >> {tmp_path}/migrations"
        # It has left the command's process group before the command ends, however busy the machine.
        detached = "setsid --wait sh -c 'sleep 732 &' >/dev/null 2>&1"
        steps = [
            Shell(
                f"({post}; echo row >> /data/rows; echo $DEPLOY_TOKEN >&3) >/dev/null 2>&1 3>&1; :"
            ),
            Shell(f"{detached}; echo >> cache; wc -l < cache >> count"),
            Shell('[ "$(wc -l < count)" = 1 ] || echo "$RETRIES retries" | tee retries'),
            Shell("git add -A && git commit -m More"),
        ]
        sandbox = sandreel.bubblewrap(
            mounts=[f"{tmp_path}/database:/data:rw"], allow_hosts=[forge.place]
        )
        original = await record(
            repo,
            "codex",
            Script(steps=steps, closing="More to come."),
            sandbox=sandbox,
            hooks=[sandreel.Hook(on_host, where="host"), f"curl -sf {forge.url}/package"],
            check="! grep -s '^0 ' retries",
            env={"RETRIES": "3"},
            max_iterations=2,
        )
        assert (repo / "count").read_text().split() == ["1", "2"]
        assert [one.path for one in forge.heard if one.method == "POST"] == [
            "/a-long-made-up-token"
        ] * 2
        forge.heard.clear()
        (tmp_path / "migrations").unlink()

        changed = await sandreel.rerun(original.log, cwd=repo, env={"RETRIES": "0"})
        assert changed.parted == changed.difference.at == TurnAt(2, 3)
        assert "-3 retries\n+0 retries" in changed.difference.diff
        assert (changed.same_tree, changed.paths) == (False, ("retries",))
        assert (changed.same_outcome, changed.verdict.again.failure.kind) == (False, "check")
        assert {one.path for one in forge.heard} == {"/package"}
        assert (tmp_path / "database/rows").read_text() == "row\n" * 2
        assert not (tmp_path / "migrations").exists() and "--trust" in changed.warnings[0]
        assert "DEPLOY_TOKEN" in changed.warnings[0] and forge.place in changed.warnings[1]
        assert events(changed.log, "RunEnded")[0]["outcome"]["usage"]["cost_usd"] == 0

        typed = f"cat count; echo ${{DEPLOY_TOKEN:-none}}; {seeks('732')}"
        seen, stopped = with_a_shell(repo, typed, "--iteration", "2", "--until", "3")
        assert seen.split() == ["1", "2", "none", "alive"]
        assert stopped["stopped_at"] == {"iteration": 2, "turn": 3} and stopped["served"] == 2
        assert stopped["same_tree"] is stopped["same_outcome"] is stopped["error"] is None


def helpers():
    """The second needs the first's file, which only the recorded order gives it."""
    first = Script(steps=[Shell("sleep 1; echo one > one.txt")], closing="One is done.")
    wait = Shell("until [ -e one.txt ]; do sleep 0.1; done")
    second = Script(steps=[wait, Shell("cat one.txt > two.txt")], closing="Two is done.")
    both = Subagent("Write the first file", first, beside=(Subagent("Copy that file", second),))
    return Script(steps=[both, Shell("git add -A && git commit -m Both")], closing=DONE)


async def test_a_fleet_is_rerun_from_its_archive_with_or_without_a_record(repo, tmp_path):
    sandbox = sandbox_named("bubblewrap")
    clone = tmp_path / "clone"
    git(tmp_path, "clone", "--quiet", repo, clone)
    git(clone, "config", "user.name", "Reader")
    git(clone, "config", "user.email", "r@example.com")
    with scripted_model(helpers()) as model, scripted_model(Script(errors=math.inf)) as spent:
        spent.script.status, spent.script.errors_after = 401, 1
        agents = {
            "subagents": real_agent("claude-code", model.url),
            "script": scripted("work notes"),
            "refused": real_agent("claude-code", spent.url, env={"CLAUDE_CODE_MAX_RETRIES": "0"}),
        }
        async with sandreel.fleet("night", cwd=repo, max_parallel=1) as fleet:
            for name, agent in agents.items():
                try:
                    await fleet.run(name=name, agent=agent, sandbox=sandbox, prompt="Go.")
                except sandreel.AuthError:
                    assert name == "refused"
    archive = (await sandreel.export("last", tmp_path, commits=True, cwd=repo)).path

    result = cli_json(clone, "rerun", archive, "--sandbox", "bubblewrap", status=1, fresh=True)
    subagents, script, refused = result["runs"]
    assert subagents["same"] and subagents["served"] == 8 and not subagents["parted"]
    assert "outside this checkout" in subagents["warnings"][0]
    assert refused["same"] and refused["not_repeated"]["kind"] == "auth"
    assert refused["failure_gone"] is None and not refused["unanswered"]
    assert "were not recorded" in script["error"]["message"] and len(logs(clone)) == 2
    assert result["same"] is False and result["same_tree"] is None


def test_a_log_of_the_first_release_is_rerun_from_claude_codes_stream(tmp_path):
    """Its run had a subscription's token, and did the rich job and that of `helpers`."""
    with tarfile.open(Path(__file__).parents[1] / "data/claude-code-0.1.0.tar.gz") as archive:
        write(tmp_path, {one.name: archive.extractfile(one).read() for one in archive})
    git(tmp_path, "clone", "--quiet", "--branch", "main", "commits.bundle", "repo")
    repo = tmp_path / "repo"
    git(repo, "config", "user.name", "Reader")
    git(repo, "config", "user.email", "test@example.com")
    flags = (tmp_path / "events.jsonl", "--sandbox", "bubblewrap")
    seen, again = with_a_shell(repo, "cat pong.txt two.txt", *flags, status=0)
    assert seen.split() == ["pong", "one"] and again["same_tree"] and again["source"] == "stream"
    assert again["served"] == again["turns"] > 15 and not again["parted"]


@pytest.mark.in_engine
async def test_an_attempt_that_a_provider_cut_short_is_rerun_in_a_container(repo):
    """The branch has moved on since, and the second attempt goes on with the conversation."""
    steps = [Shell("echo 1 >> a"), Shell("git log --format=%s main > log; git add -A")]
    script = Script(steps=steps, errors=1, errors_after=1, status=503)
    original = await record(
        repo,
        "claude-code",
        script,
        agent={"env": {"CLAUDE_CODE_MAX_RETRIES": "0"}},
        strategy=sandreel.Branch("review"),
        supervision=sandreel.Supervision(backoff=0),
    )
    assert len(events(original.log, "AgentFinished")) == 2
    commit(repo, {"later": ""})
    claude = (installation() / "bin/claude").resolve()
    sandbox = sandreel.docker(
        image=os.environ["SANDREEL_TEST_IMAGE"], mounts=[f"{claude}:/usr/local/bin/claude"]
    )
    again = await sandreel.rerun(original.log, cwd=repo, sandbox=sandbox)
    assert again.same and (again.verdict.served, again.parted) == (3, None)
    assert events(again.log, "AgentRequested")[1]["conversation"]
