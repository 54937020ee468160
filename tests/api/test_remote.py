"""Runs in a sandbox that shares no disk with us."""

import os
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import sandreel
from sandreel import Hook, InPlace, Supervision, UsageError
from sandreel.actors.git import remote_objects
from tests.support.engines import REMOTE_KINDS, configure, remote_socket, require, sandbox_named
from tests.support.fork_server import python
from tests.support.repos import commit, git, write
from tests.support.scenario import (
    agent_flags,
    alive,
    cli,
    cli_json,
    events,
    failed,
    run,
    scripted,
    spawn,
    wait_until,
)

pytestmark = pytest.mark.slow
AT_ONCE = Supervision(backoff=0.01)


@pytest.fixture(params=REMOTE_KINDS)
def sandbox(request):
    return sandbox_named(request.param)


@pytest.fixture
def engine():
    """The remote engine, asked behind Sandreel's back."""
    import docker

    require("remote-docker")
    with docker.APIClient(remote_socket(), "1.41") as client:
        yield client


def containers_of(engine, repo):
    return [c for c in engine.containers(all=True) if str(repo) in str(c["Labels"])]


def test_the_engine_cannot_see_the_repository(engine, repo):
    import docker

    seeing = engine.create_host_config(mounts=[docker.types.Mount("/x", str(repo), "bind")])
    with pytest.raises(docker.errors.APIError, match="does not exist"):
        engine.create_container(os.environ["SANDREEL_TEST_IMAGE"], "true", host_config=seeing)


async def test_commits_leftovers_and_files_cross_with_their_ids(repo, sandbox):
    git(repo, "tag", "v1")
    git(repo, "branch", "other")
    write(repo, {"notes/private": "copied\n"})
    script = """
        git rev-parse -q --verify v1 && git rev-parse -q --verify other || exit 9
        [ "$(cat notes/private)" = copied ] && [ -f hooked ] && [ -f from-host ] || exit 8
        n=$(start); work f$n; git rev-parse HEAD >>ids; git gc -q --prune=now
        [ $n = 1 ] || fin "$DONE"
    """
    hooks = [Hook("touch from-host", where="host"), Hook("touch hooked")]
    result = await run(
        repo,
        script,
        sandbox=sandbox,
        max_iterations=3,
        copy=["notes"],
        collect=["ids"],
        hooks=hooks,
        check="test -f f1",
    )
    assert result.status == "completed" and len(result.commits) == 3
    assert (repo / "ids").read_text().split() == result.commits[:2]
    assert Path(result.collected[0]).read_text() == (repo / "ids").read_text()
    assert git(repo, "ls-files").split() == ["README.md", "f1", "f2", "ids"]
    assert not (result.log.parent / "work").exists()


async def test_only_what_is_new_goes_in(repo, monkeypatch):
    commit(repo, {"large": os.urandom(1 << 20)})
    sizes, capture = [], remote_objects.capture

    async def measuring(box, command, **options):
        sizes.append(command.input_size)
        return await capture(box, command, **options)

    def commit_meanwhile(record):
        if type(record.event).__name__ == "IterationEnded":
            commit(repo, {"mine": str(record.seq)})

    monkeypatch.setattr(remote_objects, "capture", measuring)
    script = "n=$(start); [ $n = 1 ] || git show main:mine >/dev/null || exit 9; work f$n"
    sandbox = sandbox_named("remote-docker")
    await run(repo, script, sandbox=sandbox, max_iterations=3, on_event=commit_meanwhile)
    assert len(sizes) > 3 and 1 << 20 < sum(sizes) < 1.1 * (1 << 20)


async def test_a_lost_container_costs_the_iteration_in_progress(repo, engine):
    def remove_once(record):
        if getattr(record.event, "name", None) == "Bash" and not removed:
            removed.extend(containers_of(engine, repo))
            engine.remove_container(removed[0]["Id"], force=True, v=True)

    removed = []
    script = """
        [ -f made ] || exit 9
        [ -f a ] || { work a; echo draft >uncommitted; echo mine >notes.local; exit; }
        [ "$(start)" = 1 ] && [ -z "$(git reflog | grep restore)" ] &&
            { work lost; tool wait; sleep 60; }
        [ -f uncommitted ] && [ -f notes.local ] && work b && fin "$DONE"
    """
    (repo / ".git/info").mkdir(exist_ok=True)
    (repo / ".git/info/exclude").write_text("*.local\n")
    result = await run(
        repo,
        script,
        sandbox=sandbox_named("remote-docker"),
        max_iterations=2,
        hooks=[Hook("touch made", root=True), Hook("echo mine >>made")],
        supervision=AT_ONCE,
        on_event=remove_once,
    )
    assert result.status == "completed" and removed
    assert git(repo, "ls-files").split() == ["README.md", "a", "b", "uncommitted"]
    started = events(result.log, "IterationStarted")
    assert [(e["iteration"], e["attempt"]) for e in started] == [(1, 1), (2, 1), (2, 2)]


async def test_work_that_git_cannot_carry_comes_back_as_an_archive(repo, sandbox):
    script = "git init -q nested; cd nested; echo kept >file; git add .; "
    script += "git -c user.name=a -c user.email=a@b commit -qm x; chmod 0 file"
    result = await failed(repo, script, "unsaved", sandbox=sandbox)
    assert "Kept" in cli(repo, "gc").stdout
    with tarfile.open(result.workspace) as archive:
        assert archive.extractfile("./nested/file").read() == b"kept\n"


def removing_at(event, engine, repo):
    def remove(record):
        if type(record.event).__name__ == event:
            for container in containers_of(engine, repo):
                engine.remove_container(container["Id"], force=True, v=True)

    return remove


async def test_an_archive_that_was_lost_with_its_sandbox_is_reported(repo, engine):
    remove, sandbox = removing_at("TeardownRequested", engine, repo), sandbox_named("remote-docker")
    result = await failed(repo, "git init -q nested", "unsaved", sandbox=sandbox, on_event=remove)
    assert result.workspace is None and "went with the sandbox" in result.warnings[0]


async def test_a_run_does_not_follow_docker_host_to_a_local_engine(repo, engine, monkeypatch):
    local, remove = sandbox_named("docker"), removing_at("IterationEnded", engine, repo)

    def switch(record):
        remove(record)
        if type(record.event).__name__ == "IterationEnded":
            monkeypatch.setenv("DOCKER_HOST", local.host)

    monkeypatch.setenv("DOCKER_HOST", os.environ["SANDREEL_TEST_REMOTE_DOCKER"])
    options = {"max_iterations": 2, "supervision": AT_ONCE, "on_event": switch}
    sandbox = sandbox_named("docker", host=None)
    result = await failed(repo, "work a", "sandbox", sandbox=sandbox, **options)
    assert "has changed" in result.error.message and (repo / "a").read_text() == "a\n"


async def test_a_warm_sandbox_keeps_its_files_between_runs(repo, sandbox):
    async with sandreel.open_sandbox(sandbox=sandbox, cwd=repo) as box:
        await box.exec("echo warm >/tmp/note")
        for name in "ab":
            await box.run(agent=scripted(f"work {name} $(cat /tmp/note)"), prompt="Go.")
    assert [(repo / name).read_text() for name in "ab"] == ["warm\n"] * 2


@pytest.mark.crashes
def test_a_killed_supervisor_leaves_nothing_and_resumes(repo, engine):
    configure(repo, "remote-docker")
    script = """
        [ -f a ] || { work a; exit; }
        git show main:go >/dev/null 2>&1 || sleep 600.731
        work b; fin "$DONE"
    """
    flags = agent_flags(script, "docker")
    process = spawn(repo, "run", "--prompt", "Go.", "--max-iterations", 2, *flags)
    wait_until(lambda: "sleep 600.731" in alive("600.731"))
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_until(lambda: not alive("600.731") and not containers_of(engine, repo))
    commit(repo, {"go": ""})
    assert cli_json(repo, "resume", "last")["status"] == "completed"
    assert [(repo / name).read_text() for name in "ab"] == ["a\n", "b\n"]


async def test_what_needs_a_shared_disk_is_refused(repo):
    with pytest.raises(UsageError, match="cannot work in place"):
        await run(repo, "true", sandbox=sandbox_named("remote-docker"), strategy=InPlace())
    with pytest.raises(UsageError, match="cannot mount"):
        await run(repo, "true", sandbox=sandbox_named("remote-docker", mounts=[f"{repo}:/x"]))


@pytest.fixture
def over_ssh(tmp_path, monkeypatch):
    """A Docker context that names the engine by ssh, and an ssh that reads only our settings."""
    require("remote-docker")
    url, keys = os.environ["SANDREEL_TEST_SSH_DOCKER"], Path(os.environ["DOCKER_CERT_PATH"])
    known = f"[127.0.0.1]:{urlsplit(url).port} {(keys / 'ssh-host.pub').read_text()}"
    url = url.replace("127.0.0.1", "TheBuilder")  # To ssh, case counts in such a name.
    settings = f"Host TheBuilder\nIdentityFile {keys}/ssh-user\n"
    settings += f"Host *\nHostName 127.0.0.1\nUserKnownHostsFile {tmp_path}/known\n"
    settings += "IdentityFile none\nIdentitiesOnly yes\nIdentityAgent none\n"
    ssh = f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/settings "$@"\n'
    write(tmp_path, {"known": known, "settings": settings, "bin/ssh": ssh})
    (tmp_path / "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    for name in ("DOCKER_HOST", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"):
        monkeypatch.delenv(name)
    for words in (["create", "far", "--docker", f"host={url}"], ["use", "far"]):
        subprocess.run(["docker", "context", *words], check=True, capture_output=True)


def test_a_fleet_runs_on_an_engine_that_a_context_names_by_ssh(repo, engine, over_ssh, tmp_path):
    write(tmp_path, {"tasks.csv": "N\n0\n1", "p.md": "{{N}}"})
    flags = [*agent_flags('work "f$(cat)"', "docker"), "--image", os.environ["SANDREEL_TEST_IMAGE"]]
    tasks = ("--tasks", tmp_path / "tasks.csv", "--max-parallel", 2)
    result = cli_json(repo, "fleet", tmp_path / "p.md", *tasks, *flags)
    assert [len(one["commits"]) for one in result["runs"]] == [1, 1]
    assert not any(events(one["log"], "RestartScheduled") for one in result["runs"])
    wait_until(lambda: not alive(str(tmp_path / "settings")) and not containers_of(engine, repo))

    (tmp_path / "known").write_text("")
    refused = cli(repo, "run", "--prompt", "Go.", *flags, status=2)
    assert "Host key verification failed" in refused.stderr


AT_ONCE_OVER_SSH = """
import os, sys, trio, sandreel
from tests.actors.sandbox.boxes import make_plan, output

async def main():
    sandbox = sandreel.docker(os.environ["SANDREEL_TEST_IMAGE"])
    async with sandbox.open(make_plan(sys.argv[1])) as box, trio.open_nursery() as nursery:
        for _ in range(24):
            nursery.start_soon(output, box, "true")

trio.run(main)
"""


def test_more_commands_start_at_once_than_sshd_lets_log_in(over_ssh, tmp_path):
    assert python(AT_ONCE_OVER_SSH, tmp_path).wait() == 0


def test_calls_share_an_ssh_process(repo, over_ssh, tmp_path):
    flags = [*agent_flags("sleep 600.732", "docker"), "--image", os.environ["SANDREEL_TEST_IMAGE"]]
    process = spawn(repo, "run", "--prompt", "Go.", *flags)
    try:
        wait_until(lambda: "sleep 600.732" in alive("600.732"))
        # The calls, the sandbox and the agent; that of the last command may be yet to end.
        assert 3 <= len(alive(str(tmp_path / "settings"))) <= 4
    finally:
        process.terminate()
        process.communicate()
