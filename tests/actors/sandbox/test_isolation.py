"""What bubblewrap, Docker and Podman all protect."""

import os
import stat
from dataclasses import replace

import pytest
import trio

from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.sandbox.protocol import Exit, Mount
from tests.actors.sandbox.boxes import (
    CONTAINERS,
    Run,
    alive,
    as_root,
    make_plan,
    output,
    owners,
    sleeper,
    start_owner,
    succeeds,
    until,
)
from tests.support.engines import sandbox_named
from tests.support.repos import git, make_repo, write


@pytest.fixture(
    params=["bubblewrap", *(pytest.param(k, marks=pytest.mark.slow) for k in CONTAINERS)]
)
def kind(request):
    return request.param


@pytest.fixture
def plan(tmp_path):
    return make_plan(tmp_path)


async def test_the_agent_is_unprivileged_sees_nothing_of_the_users_and_cannot_end_the_sandbox(
    kind, plan, tmp_path
):
    write(tmp_path, {"repo/.sandreel/.env": "KEY=1", "beside": ""})
    async with sandbox_named(kind).open(plan) as box:
        who = "id -u && whoami && cat /proc/self/status"
        uid, name, *status = (await output(box, who)).splitlines()
        assert uid != "0" and name
        assert {"CapEff:\t" + "0" * 16, "CapPrm:\t" + "0" * 16, "NoNewPrivs:\t1"} <= set(status)
        paths = plan.repository, tmp_path / "beside", plan.state, f"/proc/{os.getpid()}/x"
        assert await output(box, ";".join(f"! test -e {one} || echo {one}" for one in paths)) == ""
        assert not await succeeds(box, "touch /usr/x || touch /etc/x || cat /etc/shadow")
        assert await succeeds(box, "touch ~/x /tmp/x /var/tmp/x /dev/shm/x")
        assert (await Run(box)("kill -9 -1; exit 0")).exit == Exit(None)
        assert await output(box, "echo on") == "on"


async def test_mounts_are_as_declared_and_absent_from_a_rescue(kind, plan, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write(tmp_path, {"home/notes/a": "A", "repo/cache/b": "B", "one,file": "C"})
    (tmp_path / "repo/cache").chmod(0o777)
    mounts = ["~/notes:~/.config/notes", "cache:/cache:rw", f"{tmp_path}/one,file:deep/file"]
    sandbox = sandbox_named(kind, mounts=mounts)
    before = owners(tmp_path / "repo/cache")
    async with sandbox.open(plan) as box:
        assert await output(box, "cat ~/.config/notes/a /cache/b deep/file") == "ABC"
        assert owners(tmp_path / "repo/cache") == before
        assert await succeeds(box, "touch /cache/new ~/.config/beside")
        assert "Read-only" in (await Run(box)("touch ~/.config/notes/new")).err.decode()
    assert not list(plan.workspace.iterdir())
    async with sandbox.open(replace(plan, offline=True)) as box:
        assert not await succeeds(box, "test -e /cache || test -e ~/.config/notes/a")
        assert await output(box, "grep -c : /proc/net/dev") == "1"


async def test_a_missing_mount_is_refused_and_not_created(kind, tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        await sandbox_named(kind, mounts=["absent:/data"]).check(tmp_path, ())
    assert not (tmp_path / "absent").exists()


async def test_no_mount_point_is_made_through_a_symlink(kind, plan, tmp_path):
    write(tmp_path, {"data/a": "A", "outside/b": ""})
    async with sandbox_named(kind).open(plan) as box:
        await output(box, f"ln -s {tmp_path}/outside link; ln -s {tmp_path}/outside ~/link")
    async with sandbox_named(kind, mounts=[f"{tmp_path}/data:~/link/data"]).open(plan) as box:
        assert await output(box, "cat ~/link/data/a") == "A"
    with pytest.raises(SandboxError, match="symlink"):
        async with sandbox_named(kind, mounts=[f"{tmp_path}/data:link/data"]).open(plan):
            pass
    assert os.listdir(tmp_path / "outside") == ["b"]


async def test_later_commands_reach_a_kept_server_with_the_network_off(kind, plan):
    serve = """if True:
        import os, socket
        server = socket.create_server(("127.0.0.1", 5432))
        while not os.fork():
            server.accept()[0].sendall(b"rows")
            server.accept()
    """
    ask = "import socket; print(socket.create_connection(('127.0.0.1', 5432)).recv(4).decode())"
    async with sandbox_named(kind, network=False).open(plan) as box:
        await output(box, ("python3", "-c", serve), keep_children=True)
        assert await output(box, ("python3", "-c", ask)) == "rows"
        assert await output(box, "grep -c : /proc/net/dev") == "1"


async def test_orphans_are_reaped_and_a_command_at_the_process_limit_can_be_stopped(kind, plan):
    sleep = sleeper()
    async with sandbox_named(kind, pids_limit=64).open(plan) as box:
        await output(box, "for i in $(seq 130); do (true &) || exit 1; sleep 0.001; done")
        async with trio.open_nursery() as nursery:
            run = Run(box)
            fill = f"(for i in $(seq 100); do {sleep} & done); echo full; exec {sleep}"
            nursery.start_soon(run, fill)
            await run.printed("full")
            assert 16 < alive(sleep) < 64
            run.stop.set()
        assert (run.exit, alive(sleep)) == (Exit(143), 0)


@as_root
async def test_changing_owners_follows_no_link_and_makes_nothing_setuid_root(kind, plan, tmp_path):
    write(tmp_path, {"outside/file": "", "outside/linked": ""})
    os.chown(tmp_path / "outside/file", 4321, 4321)
    (plan.workspace / "soft").symlink_to(tmp_path / "outside")
    (plan.workspace / "hard").hardlink_to(tmp_path / "outside/linked")
    write(plan.workspace, {"twin": ""})
    (plan.workspace / "other twin").hardlink_to(plan.workspace / "twin")
    before = owners(tmp_path / "outside")
    async with sandbox_named(kind).open(plan) as box:
        await output(box, f"ln -s {tmp_path}/outside/file new; echo >twin")
        await output(box, "cp /bin/sh shell; chmod 6755 shell; test -u shell")
        assert not await succeeds(box, "echo >hard")
        assert owners(tmp_path / "outside") == before
    assert owners(tmp_path / "outside") == before
    assert stat.S_IMODE((plan.workspace / "shell").stat().st_mode) == 0o755


async def test_borrowed_files_are_readable_under_a_strict_umask_even_new_ones(kind, tmp_path):
    umask = os.umask(0o077)
    try:
        write(tmp_path, {"objects/ab/old": "old"})
        plan = make_plan(tmp_path, mounts=(Mount(str(tmp_path / "objects"), "/borrowed/objects"),))
        async with sandbox_named(kind).open(plan) as box:
            assert await output(box, "cat /borrowed/objects/ab/old; touch ~/x /tmp/x") == "old"
            write(tmp_path, {"objects/cd/new": "new"})
            assert await output(box, "cat /borrowed/objects/cd/new") == "new"
            assert not await succeeds(box, "touch /borrowed/objects/x")
    finally:
        os.umask(umask)
    assert stat.S_IMODE((tmp_path / "objects/ab/old").stat().st_mode) == 0o600


def in_place(tmp_path):
    plan = make_plan(tmp_path)
    repo = make_repo(plan.repository, {"mine": "", "folder/theirs": ""})
    write(repo, {".sandreel/.env": "KEY=1"})
    private = make_repo(plan.workspace) / ".git"
    mounts = (Mount(str(private), "/workspace/.git", readonly=False),)
    return replace(plan, workspace=repo, mounts=mounts, hidden=(".sandreel",))


async def test_in_place_the_users_git_folder_and_logs_are_out_of_reach(kind, tmp_path):
    plan = in_place(tmp_path)
    repo, head = plan.workspace, git(plan.workspace, "rev-parse", "HEAD")
    before = owners(repo / ".git")
    async with sandbox_named(kind).open(plan) as box:
        assert await output(box, "ls -A .sandreel") == ""
        await output(box, "echo x >mine; echo y >new; git add -A; git commit -qm Work")
        assert owners(repo / ".git") == before
        assert (repo / ".sandreel/.env").stat().st_uid == os.geteuid()
        assert git(repo, "rev-parse", "HEAD") == head  # The user's git still trusts the checkout.
    assert (repo / "new").read_text() == "y\n"


async def test_in_place_a_git_file_is_covered_by_a_file(kind, tmp_path):
    plan = make_plan(tmp_path)
    write(tmp_path, {"repo/.git": "the user's", "private": "ours"})
    mounts = (Mount(str(tmp_path / "private"), "/workspace/.git", readonly=False),)
    plan = replace(plan, workspace=plan.repository, mounts=mounts, hidden=(".sandreel",))
    async with sandbox_named(kind).open(plan) as box:
        assert await output(box, "cat .git; echo changed >.git") == "ours"
    assert (plan.repository / ".git").read_text() == "the user's"
    assert (tmp_path / "private").stat().st_uid == os.geteuid()


@as_root
async def test_in_place_files_get_back_the_owners_they_had_even_after_a_crash(kind, tmp_path):
    plan, sleep, sandbox = in_place(tmp_path), sleeper(), sandbox_named(kind)
    repo = plan.workspace
    os.chown(repo / "folder/theirs", 4321, 1234)
    os.chown(repo / ".git/config", 4322, 4322)
    repo.chmod(0o700)
    before = owners(repo)
    process = start_owner(sandbox, plan, f"echo x >folder/theirs && touch new && {sleep}")
    try:
        await until(lambda: alive(sleep))
    finally:
        process.kill()
        process.wait()
    await until(lambda: not alive(sleep))
    assert (repo / "new").stat().st_uid != 0
    async with sandbox.open(replace(plan, offline=True)):
        pass
    after = owners(repo)
    assert after == dict.fromkeys(after, (0, 0)) | before
    assert stat.S_IMODE(repo.stat().st_mode) == 0o700
