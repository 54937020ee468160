import json
import os
import shlex
import shutil
from functools import partial

import pytest
import trio

import sandreel
from sandreel import Branch, InPlace, UsageError
from sandreel.cli import invoke
from sandreel.replay.blame import blame
from tests.replay.explaining.test_agent_faults import bash
from tests.replay.explaining.test_agent_faults import call as tool_call
from tests.support.repos import commit, git, make_repo, write
from tests.support.scenario import (
    agent_flags,
    cli,
    cli_json,
    events,
    failed,
    logs,
    run,
    scripted,
    spawn,
    wait_until,
)

slow = pytest.mark.slow
ODD = "docs/a b:7 é.txt"
TWO_ITERATIONS = rf"""
echo '{{"type":"system","subtype":"init","model":"claude-test-1"}}'
if [ $(start) = 1 ]; then
    mkdir docs; tool 'echo one > {ODD}'; out ok; work '{ODD}' one
    tool 'echo early > left'; out ok; echo early > left
    git -C "$REPO" commit -q --allow-empty -m Meanwhile
else
    tool 'ls \u001b[31m'; out ok; work '{ODD}' two; echo late >> left; fin "$DONE"
fi
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    repo = make_repo(tmp_path_factory.mktemp("blame") / "repo")
    write(repo.parent, {"p.md": "Iteration !`git rev-list --count HEAD`"})
    options = {"prompt_file": repo.parent / "p.md", "max_iterations": 2, "env": {"REPO": str(repo)}}
    return repo, trio.run(partial(run, repo, TWO_ITERATIONS, **options))


@pytest.fixture
def done(made, tmp_path_factory):
    """A copy of that repository, and the run's result."""
    return shutil.copytree(made[0], tmp_path_factory.mktemp("copy") / "repo"), made[1]


def told(repo, target, *fields):
    origin = blame(target, cwd=repo).origin
    return origin and tuple(getattr(origin, field) for field in fields)


def test_a_commit_leads_to_its_iteration_prompt_model_and_calls(made):
    repo, result = made
    first, second = (blame(one, cwd=repo).origin for one in result.commits[:2])
    assert (first.run_id, first.kind, first.matched_by) == (result.run_id, "agent", "id")
    assert (first.iteration, first.prompt, first.model) == (1, "Iteration 1", "claude-test-1")
    assert [call.text for call in first.tool_calls] == [f"echo one > {ODD}", "echo early > left"]
    assert (second.iteration, second.prompt, len(second.tool_calls)) == (2, "Iteration 2", 1)
    assert events(first.log)[first.seq - 1]["type"] == "WorkSaved" and first.seal == "sealed"


def test_merges_and_leftovers_are_the_runs_and_the_users_commits_are_not(made):
    repo, result = made
    assert told(repo, "HEAD", "kind", "iteration") == ("merge", 2)
    assert told(repo, "HEAD^", "kind", "iteration") == ("merge", 1)
    assert told(repo, result.commits[-1], "kind", "iteration") == ("leftovers", 2)
    assert [told(repo, one) for one in (":/Meanwhile", "README.md:1")] == [None, None]


def test_a_line_goes_to_the_iteration_that_wrote_it_though_a_later_one_committed_it(made):
    assert [told(made[0], f"left:{n}", "iteration") for n in (1, 2)] == [(1,), (2,)]


def test_a_line_is_followed_through_odd_names_renames_and_edits_above_it(done):
    repo, _ = done
    calls = blame("a b:7 é.txt:1", cwd=repo / "docs").origin.tool_calls
    assert [call.names_file for call in calls] == [True, False]
    git(repo, "mv", "--", ODD, "-new*")
    assert told(repo, "-new*:2", "iteration") == (2,)
    git(repo, "commit", "-qm", "Rename")
    git(repo, "config", "blame.ignoreRevsFile", "absent")
    write(repo, {"-new*": "mine\none\ntwo\n", "untracked": "one\n"})
    origin = blame("../-new*:2", cwd=repo / "docs").origin
    assert origin.iteration == 1 and origin.tool_calls[0].names_file
    for target in ("-new*:1", "untracked:1"):
        assert (blame(target, cwd=repo).commit, told(repo, target)) == (None, None)


def test_a_trailer_alone_proves_nothing(done):
    repo, result = done
    found = blame(commit(repo, {"x": "x"}, f"Mine\n\nSandreel-Run: {result.run_id}"), cwd=repo)
    assert found.origin is None and result.run_id in found.warnings[0]


def test_a_damaged_log_hides_no_other_and_an_altered_one_is_flagged(done):
    repo, result = done
    [log] = logs(repo)
    write(repo, {".sandreel/runs/abad/events.jsonl": "nonsense\n"})
    found = blame(result.commits[0], cwd=repo)
    assert (found.origin.seal, len(found.damaged)) == ("sealed", 1)
    log.write_text(log.read_text().replace("SandboxClosed", "SandboxCloses"))
    assert told(repo, result.commits[0], "seal") == ("altered",)


@pytest.mark.parametrize("target", ["", "nope", "left", "left:0", "left:3", "--all", "HEAD:left"])
def test_what_is_no_commit_or_line_is_refused(made, target):
    with pytest.raises(UsageError):
        blame(target, cwd=made[0])


def test_the_command(made, monkeypatch, capsys, tmp_path):
    repo, result = made
    monkeypatch.chdir(repo)
    assert invoke(["blame", f"{ODD}:2"]) == invoke(["blame", "README.md:1"]) == 0
    said = capsys.readouterr().out
    assert all(part in said for part in (result.run_id, "Iteration 2", "ls ?[31m", "No run made"))
    assert invoke(["blame", "left:1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["origin"]["prompt"] == "Iteration 1"
    monkeypatch.chdir(tmp_path)
    assert invoke(["blame", "HEAD"]) == 2 and "not in a git checkout" in capsys.readouterr().err


def test_copies_are_matched_and_say_how(done):
    repo, result = done
    one, two, _ = result.commits
    git(repo, "checkout", "-q", "--detach", ":/Meanwhile")
    git(repo, "cherry-pick", one, two)
    assert told(repo, "HEAD^", "matched_by", "original", "iteration") == ("patch", one, 1)
    assert told(repo, f"{ODD}:2", "matched_by", "original", "iteration") == ("patch", two, 2)
    write(repo, {ODD: "one\ntwo\nmine\n"})
    git(repo, "commit", "-qa", "--amend", "--no-edit")
    assert told(repo, f"{ODD}:2", "matched_by", "original") == ("author", two)
    assert told(repo, f"{ODD}:3") is None


@slow
async def test_a_branch_that_was_rebased_or_squashed_or_is_in_another_worktree(repo, tmp_path):
    script = 'n=$(start); work a line$n; [ $n = 1 ] || fin "$DONE"'
    result = await run(repo, script, max_iterations=2, strategy=Branch("work"))
    commit(repo, {"other": "x"})
    git(repo, "merge", "--squash", "work")
    git(repo, "commit", "-qm", "All of it")
    found = [told(repo, f"a:{n}", "matched_by", "iteration") for n in (1, 2)]
    assert found == [("squash", 1), ("squash", 2)]
    git(repo, "worktree", "add", tmp_path / "review", "work")
    git(tmp_path / "review", "rebase", "main^")
    assert told(tmp_path / "review", "a:1", "matched_by", "original") == (
        "patch",
        result.commits[0],
    )


@slow
async def test_the_squash_of_a_run_that_was_resumed(repo, tmp_path):
    script = (
        f'[ -e a ] || {{ work a; exit; }}; mkdir {tmp_path}/once && exit 1; work b; fin "$DONE"'
    )
    first = await failed(repo, script, "agent", max_iterations=2, strategy=Branch("work"))
    cli(repo, "resume", "last", "--retry-failed")
    git(repo, "merge", "--squash", "work")
    git(repo, "commit", "-qm", "All of it")
    found = [told(repo, f"{name}:1", "matched_by", "original") for name in "ab"]
    assert found == [("squash", first.commits[0]), ("squash", git(repo, "rev-parse", "work"))]


@slow
async def test_the_same_change_made_again_by_hand_is_not_the_runs(repo):
    await run(repo, "work a")
    git(repo, "revert", "--no-edit", "HEAD")
    commit(repo, {"a": "a\n"}, "Again")
    assert told(repo, "a:1") is None


@slow
async def test_a_failed_runs_saved_work_that_the_user_merged(repo):
    script = "git checkout -qb side; work s; git checkout -q -; work a; echo b > b; exit 1"
    result = await failed(repo, script, "agent")
    git(repo, "merge", "--no-ff", "-qm", "Take it", result.saved_ref)
    write(repo, {"s": "s\n"})
    fields = ("kind", "matched_by", "status", "iteration")
    assert told(repo, "a:1", *fields) == ("agent", "id", "failed", 1)
    assert told(repo, "b:1", *fields) == ("snapshot", "id", "failed", 1)
    assert told(repo, f"{result.saved_ref}^2", *fields) == ("agent", "ref", "failed", 1)
    assert told(repo, "HEAD") is None


@slow
async def test_the_commit_that_a_run_began_from_is_not_its_own(repo):
    git(repo, "checkout", "-q", "--detach")
    mine = commit(repo, {"mine": "x"})
    result = await run(repo, "work a", strategy=Branch("work"))
    assert mine in events(result.log, "WorkSaved")[0]["work"]["commits"]
    assert (told(repo, mine), told(repo, "work", "kind")) == (None, ("agent",))


@slow
async def test_a_second_attempt_and_a_hook_are_told_apart(repo):
    script = 'if [ $(start) = 1 ]; then work a one; fail 429; else work a two; fin "$DONE"; fi'
    hook = "git commit -q --allow-empty -m Hook"
    await run(repo, script, hooks=[hook], supervision=sandreel.Supervision(backoff=0.01))
    assert [told(repo, f"a:{line}", "iteration", "attempt") for line in (1, 2)] == [(1, 1), (1, 2)]
    assert told(repo, ":/Hook", "kind", "prompt") == ("setup", None)


@slow
async def test_runs_and_commands_in_a_fleets_warm_sandbox(repo):
    async with (
        sandreel.fleet("f", cwd=repo) as f,
        f.open_sandbox(sandbox=sandreel.no_sandbox()) as box,
    ):
        await box.exec("echo x > x; git add x; git commit -qm Exec")
        runs = [await box.run(agent=scripted(f"work {n}"), prompt=f"Make {n}") for n in "ab"]
        await box.exec("echo y > y; git add y; git commit -qm Last")
    fields, inside = ("run_id", "prompt", "fleet_id", "warm_sandbox"), box.log.parent.name
    for name, result in zip("ab", runs, strict=True):
        expected = (result.run_id, f"Make {name}", f.result.fleet_id, inside)
        assert told(repo, f"{name}:1", *fields) == expected
    assert told(repo, "x:1", "kind", "prompt") == told(repo, "y:1", "kind", "prompt")
    assert told(repo, "y:1", "kind", "run_id") == ("exec", inside)


@slow
async def test_a_fork_owns_only_what_it_added(repo):
    script = "if [ -e a ]; then work b; else work a; fi"
    first = await run(repo, script, max_iterations=2, strategy=Branch("first"))
    second = await sandreel.fork(
        first.run_id, iteration=2, cwd=repo, agent=scripted('work c; fin "$DONE"')
    )
    assert told(repo, second.branch, "run_id", "forked_from") == (second.run_id, first.run_id)
    assert told(repo, f"{second.branch}^", "run_id", "iteration") == (first.run_id, 1)


@slow
@pytest.mark.crashes
def test_a_crashed_runs_rescued_work_and_what_its_resume_lands(repo):
    script = f"""if [ -e {repo}/../again ]; then tool second; work b; fin "$DONE"; else
        tool first; work a; echo c > c; touch {repo}/../again; sleep 60; fi"""
    process = spawn(repo, "run", "--prompt", "Go.", *agent_flags(script))
    wait_until(lambda: (repo.parent / "again").exists() and events(logs(repo)[0], "ToolCalled"))
    process.kill()
    process.communicate()
    run_id = logs(repo)[0].parent.name
    cli_json(repo, "resume")
    git(repo, "merge", "-qm", "Take it", f"refs/sandreel/{run_id}/rescued")
    for target, kind, by, call in [
        ("a:1", "agent", "ref", "first"),
        ("c:1", "snapshot", "ref", "first"),
        ("b:1", "agent", "id", "second"),
    ]:
        origin = blame(target, cwd=repo).origin
        found = (origin.run_id, origin.kind, origin.matched_by, origin.tool_calls[0].text)
        assert found == (run_id, kind, by, call)
    assert run_id in cli(repo, "blame", "a:1").stdout


@slow
@pytest.mark.crashes
def test_a_merge_made_by_a_resume_leads_to_the_iteration_before_the_crash(repo, monkeypatch):
    log = trio.run(partial(run, repo, 'tool first; work a; fin "$DONE"')).log
    kept = log.read_bytes().splitlines(True)[: events(log, "WorkAccepted")[0]["seq"]]
    log.write_bytes(b"".join(kept))
    git(repo, "reset", "-q", "--hard", "HEAD^")
    commit(repo, {"other": "x"})
    monkeypatch.chdir(repo)
    assert invoke(["resume"]) == 0
    assert told(repo, "HEAD", "kind", "iteration", "prompt", "seal") == (
        "merge",
        1,
        "Go.",
        "sealed",
    )
    assert told(repo, "a:1", "log") == (str(log),)


@slow
async def test_lines_written_in_place_are_found_by_their_text(repo):
    write(repo, {"README.md": "# A project\nmine\n"})
    result = await run(repo, "echo theirs >> README.md", strategy=InPlace())
    write(repo, {"README.md": "# A project\nmine\ntheirs\nmine too\n"})
    for _ in ("uncommitted", "committed by the user"):
        assert told(repo, "README.md:3", "run_id", "matched_by") == (result.run_id, "text")
        assert told(repo, "README.md:2") is None
        git(repo, "commit", "-qam", "Both", "--allow-empty", "--date=2020-01-01T00:00:00")
    git(repo, "checkout", "-q", "--detach", result.saved_ref)
    assert [told(repo, f"README.md:{n}", "matched_by") for n in (2, 3)] == [None, ("id",)]


@slow
async def test_sha256_ids_and_a_name_that_is_not_utf8(tmp_path):
    repo = make_repo(tmp_path / "repo", object_format="sha256")
    await run(repo, "work a")
    name = os.fsdecode(b"caf\xe9")
    try:
        (repo / "a").rename(repo / name)
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    git(repo, "add", "-A")
    assert told(repo, f"{name}:1", "kind") == ("agent",)


@slow
async def test_a_merge_that_failed_its_check_is_still_sandreels(repo):
    script = f"""if [ $(start) = 1 ]; then work a; git -C {repo} commit -q --allow-empty -m Mine
        else work b; fi; fin "$DONE" """
    await run(repo, script, check="test -e b", max_iterations=2)
    found = [told(repo, one, "kind", "iteration") for one in ("HEAD", "HEAD^", ":/Mine")]
    assert found == [("agent", 2), ("merge", 1), None]


@slow
async def test_the_commit_that_replaces_amended_work_is_sandreels(repo):
    script = """if [ $(start) = 1 ]; then work a; else
        echo more >> a; git commit -qa --amend --no-edit; fin "$DONE"; fi"""
    await run(repo, script, max_iterations=2)
    assert told(repo, ":/Replace", "kind", "iteration") == ("merge", 2)
    assert told(repo, "a:2", "kind", "iteration") == ("agent", 2)


async def test_a_line_leads_to_the_call_that_wrote_it_and_not_to_one_that_only_holds_it(repo):
    def tool(name, error=False, **arguments):
        return tool_call(name, {"file_path": "/workspace/src/a", **arguments}, "ok", error)

    lines = ["kept", "added", "x = 2 * y", "echoed", "}", "}", "formatted"]
    script = "".join(
        [
            "say 'To begin.'\n" + tool("Write", content="kept\nx = 1 + y\n}\n"),
            tool("Write", content="kept\nx = 1 + y\n}\nmore"),
            tool("Edit", old_string="kept", new_string="kept\nadded\n}"),
            tool("Edit", error=True, old_string="none", new_string="added"),
            tool("Edit", old_string="1 + y", new_string="2 * y"),
            tool_call("Write", {"file_path": "/workspace/other/a", "content": "added"}, "ok"),
            bash("echo echoed >> src/a", "") + bash("grep echoed src/a", "echoed"),
            f"mkdir src; printf '%s\\n' {shlex.join(lines)} > src/a; git add .; git commit -qm A",
        ]
    )
    seqs = [one["seq"] for one in events((await run(repo, script)).log, "ToolCalled")]
    found = [blame(f"src/a:{n}", cwd=repo).origin.written_by for n in range(1, 8)]
    assert [one and (seqs.index(one.seq), one.how, one.others) for one in found] == [
        *[(0, "edit", 0), (2, "edit", 0), (4, "part", 0), (6, "command", 0)],
        *[(2, "edit", 1), (2, "edit", 1), None],
    ]
    assert "wrote it in this call" in (text := cli(repo, "blame", "src/a:1").stdout)
    assert "| To begin." in text and "rerun" not in text
