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

SANDBOXES = ["none", *slow("bubblewrap", "docker")]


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
        ("$DONE", {}),
        ("Hm.", {"commit_leftovers": True}),
        ("'<a>yes</a>'", {"prompt": f"Use <a>, or {DONE}", "output": sandreel.Output.string("a")}),
        ("Hm.", {"strategy": sandreel.Branch("side")}),
    ],
    ids=["signal", "always", "output", "branch"],
)
async def test_leftovers_land_when_the_work_is_done_or_on_its_own_branch(repo, words, options):
    result = await run(repo, f"echo x > new; say {words}", **options)
    assert result.branch == ("side" if "strategy" in options else "main")
    assert (added(repo, result.branch), result.warnings, result.ok) == ({"new"}, [], True)


async def test_unfinished_work_with_a_secret_gets_no_branch(repo):
    env = {"API_KEY": "k3y-0123456789abcdef"}
    result = await failed(repo, 'echo "$API_KEY" > leak', "secret", env=env)
    assert git(repo, "branch", "--format=%(refname:short)") == "main"
    assert added(repo, result.saved_ref) == {"leak"}


@pytest.mark.parametrize(
    ("second", "landed"),
    [("echo y > other", {"other"}), ("echo y >> half", {"half", "rest"})],
    ids=["other work", "taken up"],
)
async def test_a_later_signal_in_a_warm_sandbox_is_not_for_an_earlier_run(repo, second, landed):
    async with sandreel.open_sandbox(sandbox=sandreel.no_sandbox(), cwd=repo) as box:
        first = await box.run(agent=scripted("echo x > half; echo x > rest"), prompt="Go.")
        await box.run(agent=scripted(f"test -f rest && {second} && say $DONE"), prompt="Go.")
    assert (added(repo), added(repo, first.branch)) == (landed, {"half", "rest"})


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


async def test_a_signal_is_missing_only_if_the_prompt_asked_for_it(repo):
    asked = await run(repo, "say Hm.", prompt=f"End with {DONE}.")
    assert (asked.status, asked.signal_missing, asked.ok) == ("finished", True, False)
    assert (await run(repo, "say Hm.")).ok


@pytest.mark.parametrize("kind", SANDBOXES)
async def test_debris_is_saved_left_out_and_named(repo, kind):
    script = """
    mkdir -p node_modules/p src; for n in $(seq 30); do echo $n > node_modules/p/$n.js; done
    dd if=/dev/zero of=dump.sql bs=1048576 count=0 seek=51 2>/dev/null
    echo x > nohup.out; ln -s /opt tools; echo x > src/new.js; ln -s src/new.js near; say $DONE"""
    result = await run(repo, script, sandbox=sandbox_named(kind))
    assert added(repo) == {"src/new.js", "near"}
    assert len(added(repo, result.saved_ref)) == 35
    [warning] = result.warnings
    for words in ("node_modules/ (30 files", "dump.sql", "nohup.out", "tools", result.saved_ref):
        assert words in warning


async def test_debris_alone_makes_no_commit_and_no_branch(repo):
    result = await run(repo, "echo x > nohup.out")
    assert (result.commits, result.branch) == ([], "main")
    assert added(repo, result.saved_ref) == {"nohup.out"}


@pytest.mark.parametrize("kind", SANDBOXES)
async def test_a_hook_that_refuses_leftovers_loses_nothing(repo, kind):
    hooks = [hook("pre-commit", "[ ! -e bad ] || { rm bad; echo 'bad is bad'; exit 1; }")]
    script = "work good; echo mine > bad; say $DONE"
    result = await failed(repo, script, "commit_hook", hooks=hooks, sandbox=sandbox_named(kind))
    assert "bad is bad" in result.error.message
    assert added(repo) == {"good"}
    assert git(repo, "show", f"{result.branch}:bad") == "mine"


async def test_the_hooks_that_run_are_the_workspaces_and_never_the_users(repo, tmp_path):
    write(repo, {".git/hooks/pre-commit": f"#!/bin/sh\ntouch {tmp_path}/on-host"})
    (repo / ".git/hooks/pre-commit").chmod(0o755)
    hooks = [
        hook("pre-commit", "exit 1"),
        "mv .git/hooks .git/on; git config core.hooksPath .git/on",
    ]
    await failed(repo, "echo x > new; say $DONE", "commit_hook", hooks=hooks, commit_leftovers=True)
    assert not (tmp_path / "on-host").exists()


@pytest.mark.parametrize("kind", SANDBOXES)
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


@pytest.mark.parametrize("kind", SANDBOXES)
async def test_ignored_files_that_the_agent_wrote_are_saved_and_named(repo, kind):
    commit(repo, {".gitignore": "lib/\nnode_modules/\ndist/\n*.pyc\n*.local\n", "conf/a": ""})
    write(repo, {"conf/keys.local": "the user's"})
    script = """
    mkdir -p lib node_modules/p dist; echo mine > lib/util.py; echo x > 'lib/a b"c'
    touch lib/util.pyc node_modules/p/x.js dist/x.js conf/new.local
    dd if=/dev/zero of=lib/huge bs=1048576 count=0 seek=51 2>/dev/null
    echo more >> edited.local; say $DONE"""
    hooks = ["echo x > made.local; echo x > edited.local"]
    result = await run(repo, script, hooks=hooks, copy=["conf"], sandbox=sandbox_named(kind))
    ref = result.saved_ref
    assert files_of(repo, ref) - files_of(repo, "main") == {
        "lib/util.py",
        'lib/a b"c',
        "edited.local",
        "conf/new.local",
    }
    assert git(repo, "show", f"{ref}:lib/util.py") == "mine"
    [warning] = result.warnings
    assert "lib/util.py" in warning and warning.endswith("lib/huge.")


async def test_a_folder_that_set_up_filled_is_not_the_agents(repo):
    commit(repo, {".gitignore": "third/\n"})
    hooks = ["mkdir third; cd third; touch $(seq 501)"]
    assert (await run(repo, "touch third/more; say $DONE", hooks=hooks)).warnings == []


async def test_a_failed_check_names_the_ignored_files(repo):
    commit(repo, {".gitignore": "lib/\n"})
    script = """
    if grep -q 'git ignores.*lib/util.py'; then git add -f lib; git commit -qm Lib
    else mkdir lib; echo x > lib/util.py; work app; fi; say $DONE"""
    check = "git ls-files --error-unmatch lib/util.py"
    result = await run(repo, script, check=check, max_iterations=2)
    assert (result.status, result.warnings) == ("completed", [])


async def test_a_failed_run_keeps_its_ignored_files_too(repo):
    commit(repo, {".gitignore": "lib/\n"})
    result = await failed(repo, "mkdir lib; echo x > lib/util.py; exit 3", "agent")
    assert git(repo, "show", f"{result.saved_ref}:lib/util.py") == "x"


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
