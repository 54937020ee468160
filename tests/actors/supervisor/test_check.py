"""The check runs as CI would: in a sandbox of its own, and as it was defined before the work."""

import json
import os
import signal
import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

import sandreel
from sandreel import Hook
from sandreel.actors.agent.protocol import Traits
from sandreel.actors.sandbox import check_shell
from tests.actors.git.harness import slow
from tests.actors.supervisor.test_landing import when
from tests.support.engines import configure, sandbox_named
from tests.support.repos import commit, git, make_repo, write
from tests.support.scenario import (
    agent_flags,
    alive,
    cli,
    events,
    failed,
    logs,
    run,
    scripted,
    spawn,
    wait_until,
)

SAVE = 'git add -A; git commit -qm Work; fin "$DONE"'


@pytest.fixture(params=["none", *slow("remote-docker")])
def sandbox(request):
    return sandbox_named(request.param)


@pytest.fixture(autouse=True)
def workspaces(tmp_path, monkeypatch):
    monkeypatch.setenv("SANDREEL_WORK_DIR", str(tmp_path / "workspaces"))
    return tmp_path / "workspaces"


def started(result, prefix):
    return [e for e in events(result.log, "CommandStarted") if e["command"].startswith(prefix)]


def files_on(repo, branch="main"):
    return git(repo, "ls-tree", "-r", "--name-only", branch).split()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def assert_held(repo, result, reason):
    assert result.error.data["reason"] == reason, result.error
    assert len(result.iterations) == 1 and result.branch != "main"
    assert git(repo, "rev-parse", result.branch) == result.commits[-1]
    assert not git(repo, "branch", "--list", "main", "--contains", result.commits[-1])
    assert f"git merge {result.branch}" in result.error.message


@pytest.mark.parametrize(
    "kind", ["none", "bubblewrap", *slow("podman", "remote-docker", "kubernetes")]
)
async def test_the_check_has_the_set_up_and_nothing_of_the_agents_and_is_collected_from(
    repo, kind, workspaces
):
    # Only the agent's container may publish the port, or the check's could not start.
    sandbox = sandbox_named(kind, **({"ports": [free_port()]} if kind == "podman" else {}))
    commit(repo, {".gitignore": "lib/\n"})
    write(repo, {"private": "x", ".sandreel/.env": "ANTHROPIC_API_KEY=sk-0123456789\nPLAIN=1\n"})
    hooks = [Hook("touch by-host", where="host")]
    hooks.append('test ! -e a || test -z "$ANTHROPIC_API_KEY" && ls > seen')
    script = """
        test -n "$ANTHROPIC_API_KEY" || exit 9
        mkdir lib; touch lib/util "$SANDREEL_SCRATCH/mark"; work a; fin "$DONE"
    """
    check = """set -x; test -e private && test -e by-host && grep -qx a seen && test "$PLAIN" &&
        test ! -e lib && test ! -e "$SANDREEL_SCRATCH/mark" && test -z "$ANTHROPIC_API_KEY" &&
        mkdir cov && echo 90 > cov/total"""
    options = {"copy": ["private"], "check": check, "collect": ["cov", "a", "gone"]}
    result = await run(repo, script, sandbox=sandbox, hooks=hooks, **options)
    assert result.status == "completed"
    assert files_on(repo) == [".gitignore", "README.md", "a"]
    assert list(workspaces.iterdir()) == [] and not git(repo, "for-each-ref", "refs/sandreel/pins")
    assert sorted(path.read_text() for path in result.collected) == ["90\n", "a\n"]
    of_the_users_files, of_the_ignored, of_collecting = result.warnings
    assert "uncommitted" in of_the_users_files and "lib/util" in of_the_ignored
    assert of_collecting == "Not collected: nothing matches gone."


async def test_work_that_needs_an_ignored_file_gets_another_iteration(repo, sandbox):
    commit(repo, {".gitignore": "lib/\n"})
    script = """case $(cat) in
        *'passes only with files that git ignores: lib/util.sh'*'git ignores these'*lib/util.sh*)
            git add -f lib ;;
        *) mkdir lib; echo true > lib/util.sh; echo '. ./lib/util.sh' > app ;;
    esac; """
    options = {"check": "cat app | sh", "max_iterations": 3, "sandbox": sandbox}
    result = await run(repo, script + SAVE, **options)
    assert [one.error and one.error.kind for one in result.iterations] == ["check", None]
    assert (result.status, result.warnings) == ("completed", [])
    assert "lib/util.sh" in files_on(repo)


async def test_host_hooks_never_see_the_work(repo, tmp_path):
    seen = tmp_path / "seen"
    commit(repo, {"version": "base\n"})
    hook = Hook(f"{{ ls; cat version; }} >> {seen}; echo edited >> README.md", where="host")
    check = "grep -q new version && grep -q edited README.md"
    await run(repo, "work a; work version new", hooks=[hook], check=check)
    assert seen.read_text().split() == ["README.md", "version", "base"] * 2

    seen.unlink()
    git(repo, "switch", "-qc", "theirs")
    commit(repo, {"theirs": ""})
    git(repo, "switch", "-q", "main")
    write(repo, {".sandreel/config.toml": 'check = "test -e theirs"\nsandbox = "none"'})
    async with sandreel.fleet("landing", cwd=repo) as fleet:
        await fleet.land("theirs", hooks=[hook])
    assert "theirs" in files_on(repo) and "theirs" not in seen.read_text()


async def test_what_the_agent_installed_holds_the_work_and_names_the_hook(repo):
    commit(repo, {".gitignore": "node_modules\n*.txt\n", "package-lock.json": "{}"})
    script = 'mkdir node_modules; touch node_modules/x notes.txt; work a; fin "$DONE"'
    result = await failed(repo, script, "check", check="test -e node_modules/x", max_iterations=3)
    assert_held(repo, result, "setup")
    assert "`npm ci`" in result.error.message and "node_modules/" in result.error.message
    assert len(started(result, "agent")) == 1


async def test_an_iteration_that_only_installs_is_the_last_to_be_paid_for(repo):
    commit(repo, {".gitignore": ".venv\n"})
    packages = ".venv/lib/python3/site-packages"
    script = f'if [ -e a ]; then mkdir -p {packages}/x; else work a; fi; fin "$DONE"'
    options = {"hooks": [f"mkdir -p {packages}"], "check": f"test -e {packages}/x"}
    result = await failed(repo, script, "check", max_iterations=5, **options)
    assert (result.error.data["reason"], len(result.iterations)) == ("setup", 2)


async def test_the_check_gets_a_key_that_is_not_the_agents_if_it_is_passed(repo):
    class Own(type(scripted(""))):
        traits = Traits("own", credentials=("OWN_KEY",))

    write(repo, {".sandreel/.env": "OWN_KEY=own-0123456789\nGROQ_API_KEY=sk-9876543210\n"})
    check = 'test -z "$OWN_KEY$GROQ_API_KEY" && test -n "$OPENAI_API_KEY"'
    agent = Own(shell_command='test -n "$OWN_KEY"')
    env = {"OPENAI_API_KEY": "sk-0123456789"}
    assert (await run(repo, "", agent=agent, check=check, env=env)).ok


async def test_the_check_sees_a_submodule_as_the_work_has_it(repo, tmp_path, sandbox):
    library = make_repo(tmp_path / "library", {"f": "old\n"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    git(repo, "commit", "-m", "Add a library")
    script = "(cd lib; work f new); git commit -qam Bump"
    result = await run(repo, script, sandbox=sandbox, check="grep -q new lib/f")
    assert git(repo, "rev-parse", "main") == result.commits[-1]


class Crowded:
    """A remote engine with room for two sandboxes, which it gives in turn, as a cluster does."""

    name, isolated, remote, env = "crowded", True, True, {}

    def __init__(self):
        self._inner, self._room = sandbox_named("remote-docker"), trio.Semaphore(2)
        self.check = self._inner.check

    @asynccontextmanager
    async def open(self, plan):
        if not self._room.value:
            plan.no_room("It is full.")
        async with self._room, self._inner.open(plan) as box:
            yield box


@pytest.mark.slow
async def test_a_fleet_that_fills_its_cluster_is_still_checked(repo, monkeypatch):
    monkeypatch.setattr(check_shell, "PATIENCE", 5)
    options = {"sandbox": Crowded(), "prompt": "Go.", "check": "true"}
    async with sandreel.fleet("crowded", cwd=repo) as fleet:
        results = await fleet.map(
            lambda name: fleet.run(name=name, agent=scripted(f"work {name}"), **options), "abc"
        )
    assert files_on(repo) == ["README.md", *"abc"]
    assert any(events(result.log, "SandboxGivenUp") for result in results)
    assert not any(events(result.log, "RestartScheduled") for result in results)


async def test_a_warm_sandbox_lends_the_check_its_hooks_but_not_what_exec_did(repo, sandbox):
    install = 'touch "$SANDREEL_SCRATCH/tool"'
    hook = 'touch "$SANDREEL_SCRATCH/hooked"'
    async with sandreel.open_sandbox(cwd=repo, sandbox=sandbox, hooks=[hook]) as box:
        await box.exec(install)
        options = {"prompt": "Go.", "max_iterations": 2}
        agent = scripted('work "a$(start)"; fin "$DONE"')
        await box.run(agent=agent, check=hook.replace("touch", "test -e"), **options)
        with pytest.raises(sandreel.CheckError) as caught:
            await box.run(agent=agent, check=install.replace("touch", "test -e"), **options)
        assert (await box.exec('test -e "$SANDREEL_SCRATCH/tool"')).ok
    assert_held(repo, caught.value.result, "setup")
    assert install in caught.value.result.error.message
    assert files_on(repo) == ["README.md", "a1"]


async def test_a_hook_that_the_work_broke_and_a_flaky_check_get_another_iteration(repo, tmp_path):
    script = """if grep -q "cannot be set up with the work"; then git rm -q bad; work a
        elif [ ! -e a ]; then work bad; fi; fin "$DONE" """
    check = f"test -e {tmp_path}/once || {{ touch {tmp_path}/once; false; }}"
    result = await run(repo, script, hooks=["test ! -e bad"], check=check, max_iterations=3)
    reasons = [one.error and one.error.data for one in result.iterations]
    assert reasons == [{"reason": "hook"}, {"reason": "flaky"}, None]
    assert result.status == "completed"


async def test_a_hook_that_cannot_run_twice_costs_no_iteration(repo, tmp_path):
    options = {"hooks": [f"mkdir {tmp_path}/once"], "check": "true", "max_iterations": 3}
    assert_held(repo, await failed(repo, "work a", "check", **options), "hook")


SERVER = """import os, socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
if not os.fork():
    while True:
        with server.accept()[0] as line:
            line.sendall(" ".join(sorted(os.listdir())).encode())
    """
ASK = """import socket, sys
print(socket.create_connection(("127.0.0.1", int(sys.argv[1]))).recv(999).decode())"""


@pytest.mark.parametrize("kind", ["none", pytest.param("bubblewrap", marks=pytest.mark.slow)])
async def test_each_sandbox_has_its_own_server_on_the_same_port(repo, kind):
    commit(repo, {"serve.py": SERVER, "ask.py": ASK})
    port, python = free_port(), f"{sys.executable if kind == 'none' else 'python3'} -S"
    ask = f"{python} ask.py {port}"
    script = f'touch draft; {ask} | grep -q draft || exit 9; work "a$(start)"'
    result = await run(
        repo,
        script,
        sandbox=sandbox_named(kind),
        hooks=[f"{python} serve.py {port}"],
        check=f"{ask} | grep a2 | grep -v draft",
        max_iterations=2,
        commit_leftovers=False,
    )
    assert [bool(one.error) for one in result.iterations] == [True, False]
    assert not events(result.log, "RestartScheduled") and not alive(f"serve.py {port}")


async def test_a_warm_sandbox_has_its_server_again_after_a_check(repo):
    commit(repo, {"serve.py": SERVER, "ask.py": ASK})
    port = free_port()
    ask, hook = (f"{sys.executable} -S {name}.py {port}" for name in ("ask", "serve"))
    async with sandreel.open_sandbox(cwd=repo, sandbox=sandreel.no_sandbox(), hooks=[hook]) as box:
        await box.run(agent=scripted("work a"), prompt="Go.", check=ask)
        assert "a" in (await box.exec(ask)).stdout.split()


async def test_a_host_hooks_server_is_started_once_and_its_files_reach_the_check(repo):
    commit(repo, {"serve.py": SERVER, "ask.py": ASK})
    port = free_port()
    hook = Hook(f"echo base > made && {sys.executable} -S serve.py {port}", where="host")
    check = f"grep -qx base made && {sys.executable} -S ask.py {port}"
    script = "work a; echo agent > made"
    result = await run(repo, script, hooks=[hook], check=check, commit_leftovers=False)
    assert "a" in files_on(repo) and len(started(result, "hook")) == 1


async def test_a_weakened_check_is_held_for_review(repo):
    commit(repo, {"test.sh": "test ! -e bug"})
    script = "touch bug; echo true > test.sh; " + SAVE
    result = await failed(repo, script, "check", check="sh test.sh", max_iterations=3)
    assert_held(repo, result, "definition")
    assert result.error.data["paths"] == result.changed_tests == ["test.sh"]


async def test_a_check_that_one_iteration_weakened_does_not_let_the_next_one_through(repo):
    commit(repo, {"test.sh": "test ! -e bug"})
    script = 'if [ "$(start)" = 1 ]; then echo true > test.sh; git commit -qam x; else work bug; fi'
    result = await failed(repo, script, "check", check="sh test.sh", max_iterations=2)
    assert result.error.data["reason"] == "definition" and "bug" not in files_on(repo)


async def test_the_users_own_change_to_the_check_stands_and_a_pass_is_not_checked_again(repo):
    commit(repo, {"test.sh": "false"})
    mend = when("AgentFinished", lambda: commit(repo, {"test.sh": "true"}))
    script = 'if [ -e a ]; then fin "$DONE"; else work a; fi'
    result = await run(repo, script, check="sh test.sh", on_event=mend, max_iterations=3)
    assert "a" in files_on(repo)
    assert (result.status, len(started(result, "check"))) == ("completed", 1)


async def test_a_program_may_come_from_a_hook_and_a_script_or_a_target_from_the_task(
    repo, tmp_path
):
    commit(repo, {"Makefile": "test:\n\ttest ! -e bug\n"})
    path = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    hook = f"mkdir -p {tmp_path}/bin; echo true > {tmp_path}/bin/tool; chmod +x {tmp_path}/bin/*"
    script = r"""printf 'lint:\n\ttest -e a\n' >> Makefile; touch a
        echo true > test.sh; chmod +x test.sh; """
    check = "tool && ./test.sh && make test lint"
    assert (
        await run(repo, script + SAVE, hooks=[hook], env=path, check=check)
    ).status == "completed"


async def test_each_check_sees_only_the_commit_and_changed_and_deleted_tests_are_listed(repo):
    commit(repo, {f"tests/test_{name}.py": "" for name in "abc"} | {"app.py": ""})
    script = """
        if [ "$(start)" = 1 ]; then
            echo x | tee tests/test_new.py tests/test_a.py > app.py; git add -A; git commit -qm Edit
            echo x > draft
        else rm draft || exit; git rm -q tests/test_b.py; work tests/test_new.py; fi
    """
    result = await run(repo, script, check="test ! -e draft && touch litter", max_iterations=2)
    assert files_on(repo) == [
        "README.md",
        "app.py",
        *(f"tests/test_{n}.py" for n in ("a", "c", "new")),
    ]
    listed = json.loads(json.dumps(result.as_dict()))
    assert listed["changed_tests"] == ["tests/test_a.py"]
    assert listed["deleted_tests"] == ["tests/test_b.py"]
    assert "The work deleted existing tests: tests/test_b.py." in result.warnings


async def test_a_failing_check_lands_nothing_and_is_not_run_again_without_a_change(repo):
    script = '[ "$(start)" = 3 ] || work a; fin "$DONE"'
    result = await failed(repo, script, "check", check="false", max_iterations=3)
    assert not (repo / "a").exists() and git(repo, "show", f"{result.saved_ref}:a") == "a\na"
    *_, last_agent = agents = started(result, "agent")
    assert len(agents) == 3 and started(result, "check")[-1]["seq"] < last_agent["seq"]


def test_no_agent_of_a_fleet_is_paid_for_a_check_with_no_program(repo, tmp_path):
    write(tmp_path, {"tasks.csv": "N\n1\n2\n3\n", "prompt.md": "Do {{N}}."})
    flags = ("--tasks", tmp_path / "tasks.csv", "--check", "cd . && pytset -q")
    flags += (*agent_flags(f"touch {tmp_path}/paid"),)
    done = cli(repo, "fleet", tmp_path / "prompt.md", *flags, status=1)
    assert "calls pytset" in done.stderr and not (tmp_path / "paid").exists()


@pytest.mark.slow
@pytest.mark.crashes
@pytest.mark.parametrize(
    ("kind", "then"),
    [
        *((kind, "resume") for kind in ("none", "remote-docker")),
        *((kind, "gc") for kind in ("bubblewrap", "docker", "kubernetes")),
    ],
)
def test_nothing_of_the_checks_sandbox_outlives_a_kill(repo, workspaces, kind, then):
    sleep = f"sleep 600.{os.getpid()}"
    configure(repo, kind)
    check = f"git rev-parse -q --verify mended || {{ echo waiting; {sleep}; }}"
    flags = agent_flags('work a; fin "$DONE"')[:-2]
    process = spawn(repo, "run", "--prompt", "Go.", "--check", check, *flags)
    wait_until(lambda: any('"waiting\\n"' in Path(log).read_text() for log in logs(repo)), 120)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_until(lambda: not alive(sleep), 120)
    git(repo, "tag", "mended")
    cli(repo, then)
    assert list(workspaces.iterdir()) == [] and ("a" in files_on(repo)) == (then == "resume")
