"""What the agent did not commit: when it lands, what is left out, and the project's hooks."""

import json
import re
import shlex

import pytest

import sandreel
from sandreel.actors.folders import runs_folder
from sandreel.replay.index.runs import Index
from sandreel.viewer.listing import rows_of
from tests.actors.git.harness import files_of, slow
from tests.support.engines import sandbox_named
from tests.support.repos import commit, git, write
from tests.support.scenario import (
    DONE,
    agent_flags,
    cli,
    cli_json,
    events,
    failed,
    finish,
    logs,
    run,
    scripted,
    spawn,
    wait_until,
)
from tests.support.tools import tools


def added(repo, revision="main"):
    first = git(repo, "rev-list", "--max-parents=0", "main")
    return files_of(repo, revision) - files_of(repo, first)


def hook(name, script):
    text = shlex.quote(f"#!/bin/sh\n{script}")
    return f"printf '%s\\n' {text} > .git/hooks/{name} && chmod +x .git/hooks/{name}"


async def test_without_the_signal_leftovers_go_on_a_branch_and_commits_land(repo):
    result = await run(repo, "work sound; echo x > broken; say This is broken, do not merge.")
    assert (result.status, result.ok, added(repo)) == ("finished", True, {"sound"})
    assert added(repo, result.branch) == {"sound", "broken"}
    assert result.commits == git(repo, "rev-parse", "main", result.branch).split()
    assert events(result.log, "PromptExpanded")[0]["text"] == "Go."
    assert "left it uncommitted" in cli(repo, "blame", result.branch).stdout
    [command] = re.findall(r"`git (.*?)`", " ".join(result.warnings))
    git(repo, *command.split())
    assert added(repo) == {"sound", "broken"}


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("Hm.", {"commit_leftovers": True}),
        ("'<a>yes</a>'", {"prompt": f"Use <a>, or {DONE}", "output": sandreel.Output.string("a")}),
    ],
    ids=["always", "output"],
)
async def test_leftovers_land_without_a_signal_on_request_or_with_an_output(repo, words, options):
    result = await run(repo, f"echo x > new; say {words}", **options)
    assert (result.branch, added(repo), result.warnings, result.ok) == ("main", {"new"}, [], True)


async def test_unfinished_work_with_a_secret_gets_no_branch(repo):
    env = {"API_KEY": "k3y-0123456789abcdef"}
    result = await failed(repo, 'echo "$API_KEY" > leak', "secret", env=env)
    assert git(repo, "branch", "--format=%(refname:short)") == "main"
    assert added(repo, result.saved_ref) == {"leak"}


async def test_a_later_signal_in_a_warm_sandbox_is_not_for_an_earlier_run_until_taken_up(repo):
    async with sandreel.open_sandbox(sandbox=sandreel.no_sandbox(), cwd=repo) as box:
        first = await box.run(agent=scripted("echo x > half; echo x > rest"), prompt="Go.")
        for file, landed in (("other", {"other"}), ("half", {"other", "half", "rest"})):
            agent = scripted(f"test -f rest && echo y >> {file} && say $DONE")
            await box.run(agent=agent, prompt="Go.")
            assert added(repo) == landed
    assert added(repo, first.branch) == {"half", "rest"}


def test_no_report_counts_a_run_whose_signal_never_came(repo):
    write(repo, {"p.md": f"Do {{{{n}}}}, then say {DONE}", "t.jsonl": '{"n":"a"}\n{"n":"b"}\n'})
    agent = agent_flags('if grep -q "Do a"; then say $DONE; else say Half of it.; fi')
    told = cli(repo, "fleet", "p.md", "--tasks", "t.jsonl", *agent, status=1)
    assert "1 of 2 runs ended well" in told.stderr
    assert "1 of 2 runs went wrong" in cli(repo, "why").stdout
    rows = cli_json(repo, "ls")
    assert sorted((row["kind"], row["signal_missing"]) for row in rows) == [
        *(("fleet", True), ("run", False), ("run", True))
    ]
    assert cli(repo, "ls").stdout.count("finished (no signal)") == 2
    assert cli(repo, "audit").stdout.count("finished (no_signal)") == 2
    shown = rows_of(Index(runs_folder(repo)).runs())
    assert sorted(row["error"]["kind"] for row in shown if row["error"]) == ["no_signal", "runs"]


async def test_debris_without_the_signal_that_was_asked_for_makes_no_commit_and_no_branch(repo):
    result = await run(repo, "echo x > nohup.out; say Hm.", prompt=f"End with {DONE}.")
    assert (result.status, result.signal_missing, result.ok) == ("finished", True, False)
    assert (result.commits, result.branch) == ([], "main")
    assert added(repo, result.saved_ref) == {"nohup.out"}


@pytest.mark.parametrize("kind", ["none", *slow("docker")])
async def test_the_agents_debris_and_ignored_files_are_saved_left_out_and_named(repo, kind):
    ignore = "lib/\nweb/node_modules/\ndist/\nthird/\n*.pyc\n*.local\n"
    commit(repo, {".gitignore": ignore, "conf/a": ""})
    write(repo, {"conf/keys.local": "the user's"})
    hooks = ["echo x > made.local; echo x > edited.local; mkdir third; cd third; touch $(seq 501)"]
    script = """
    large() { dd if=/dev/zero of=$1 bs=1048576 count=0 seek=51 2>/dev/null; }
    mkdir -p node_modules/p src; for n in $(seq 30); do echo $n > node_modules/p/$n.js; done
    large dump.sql; echo x > nohup.out; ln -s /opt tools; echo x > src/new.js; ln -s src/new.js near

    mkdir -p lib web/node_modules/p dist; echo mine > lib/util.py; echo x > 'lib/a b"c'
    touch lib/util.pyc web/node_modules/p/x.js dist/x.js conf/new.local third/more
    large lib/huge; echo more >> edited.local; say $DONE"""
    result = await run(repo, script, hooks=hooks, copy=["conf"], sandbox=sandbox_named(kind))
    assert added(repo) == {".gitignore", "conf/a", "src/new.js", "near"}
    debris = {"dump.sql", "nohup.out", "tools", *(f"node_modules/p/{n}.js" for n in range(1, 31))}
    ignored = {"lib/util.py", 'lib/a b"c', "edited.local", "conf/new.local"}
    ref = result.saved_ref
    assert files_of(repo, ref) - files_of(repo, "main") == debris | ignored
    assert git(repo, "show", f"{ref}:lib/util.py") == "mine"
    of_debris, of_ignored = result.warnings
    for words in ("node_modules/ (30 files", "dump.sql", "nohup.out", "tools"):
        assert words in of_debris
    assert debris <= files_of(repo, re.search(r"refs/[^:]*", of_debris)[0])
    assert "lib/util.py" in of_ignored and of_ignored.endswith("lib/huge.")
    assert "third" not in of_ignored, "set-up filled it"


@pytest.mark.parametrize("kind", ["none", *slow("bubblewrap")])
async def test_the_workspaces_hook_refuses_leftovers_and_loses_nothing(repo, tmp_path, kind):
    write(repo, {".git/hooks/pre-commit": f"#!/bin/sh\ntouch {tmp_path}/on-host"})
    (repo / ".git/hooks/pre-commit").chmod(0o755)
    hooks = [
        hook("pre-commit", "[ ! -e bad ] || { rm bad; echo 'bad is bad'; exit 1; }"),
        "mv .git/hooks .git/on; git config core.hooksPath .git/on",
    ]
    options = {"hooks": hooks, "commit_leftovers": True, "sandbox": sandbox_named(kind)}
    result = await failed(repo, "work good; echo mine > bad; say $DONE", "commit_hook", **options)
    assert "bad is bad" in result.error.message
    assert added(repo) == {"good"}
    assert git(repo, "show", f"{result.branch}:bad") == "mine"
    assert not (tmp_path / "on-host").exists(), "the user's own hook never runs"


@pytest.mark.parametrize("kind", ["none", *slow("docker")])
async def test_honest_leftovers_pass_a_formatter_and_a_rule_for_messages(repo, kind):
    hooks = [
        hook("pre-commit", "grep -q tidy new || { echo tidy > new; exit 1; }"),
        hook("commit-msg", 'grep -q "^chore: " "$1"'),
    ]
    script = "echo messy > new; echo x > nohup.out; git config user.name ''; say $DONE"
    result = await run(repo, script, hooks=hooks, sandbox=sandbox_named(kind))
    assert (result.status, added(repo)) == ("completed", {"new"})
    assert git(repo, "show", "main:new") == "tidy"
    assert git(repo, "log", "-1", "--format=%an %cn") == "Test User Test User"
    assert result.commits == [git(repo, "rev-parse", "main")]
    assert "left it uncommitted" in cli(repo, "blame", "main").stdout


@pytest.mark.slow
async def test_the_pre_commit_framework_mends_and_refuses_leftovers(repo, tmp_path):
    rules = [
        {"id": "a", "name": "a", "language": "pygrep", "entry": "FIXME", "files": "^new"},
        {"id": "b", "name": "b", "language": "system", "entry": "sh tidy.sh", "files": "^new"},
    ]
    config = json.dumps({"repos": [{"repo": "local", "hooks": rules}]})
    tidy = 'for f; do sort -o "$f" "$f"; done'
    commit(repo, {".pre-commit-config.yaml": config, "tidy.sh": tidy})
    options = {
        "hooks": [f"{tools('hooks')}/pre-commit install"],
        "env": {"PRE_COMMIT_HOME": str(tmp_path / "cache")},
    }
    await run(repo, "printf 'b\\na\\n' > new; say $DONE", **options)
    result = await failed(repo, "echo FIXME >> new; say $DONE", "commit_hook", **options)
    assert "new:3:FIXME" in result.error.message
    assert (repo / "new").read_text() == "a\nb\n"


@pytest.mark.slow
@pytest.mark.crashes
@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_an_end_during_a_hook_does_not_run_the_agent_again(repo, tmp_path, end):
    began, starts = tmp_path / "began", tmp_path / "starts"
    slow_once = hook("pre-commit", f"[ -e {began} ] || {{ rm new; touch {began}; sleep 600; }}")
    agent = agent_flags(f"echo >> {starts}; echo x > new; say $DONE")
    write(repo, {".sandreel/config.toml": f"hooks = [{json.dumps(slow_once)}]"})
    process = spawn(repo, "run", "--prompt", "Go.", *agent)
    wait_until(began.exists)
    getattr(process, end)()
    finish(process, 130 if end == "terminate" else -9)
    assert cli_json(repo, "resume", "last")["status"] == "completed"
    assert (added(repo), starts.read_text(), len(logs(repo))) == ({"new"}, "\n", 2)


@pytest.mark.crashes
def test_a_resumed_run_has_its_ignored_files_again(repo, tmp_path):
    commit(repo, {".gitignore": "lib/\n"})
    script = f"""
    if [ ! -e a ]; then mkdir lib; echo mine > lib/util.py; work a
    elif mkdir {tmp_path}/began; then sleep 600
    else cp lib/util.py seen; say $DONE; fi"""
    process = spawn(repo, "run", "--prompt", "Go.", "--max-iterations", 2, *agent_flags(script))
    wait_until((tmp_path / "began").exists)
    process.kill()
    finish(process, -9)
    result = cli_json(repo, "resume")
    assert (repo / "seen").read_text() == "mine\n"
    assert git(repo, "show", f"{result['saved_ref']}:lib/util.py") == "mine"
