"""What is particular to bubblewrap and `no_sandbox`."""

import os
import shutil
import socket
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest
import trio
import trio.testing

from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.sandbox.backends.catalog import bubblewrap, choose_sandbox, no_sandbox
from sandreel.actors.sandbox.backends.local import bubblewrap as bwrap
from sandreel.actors.sandbox.backends.local import installations
from sandreel.actors.sandbox.backends.local.box import open_local
from sandreel.actors.sandbox.backends.local.launcher_process import LAUNCHER, forked, launcher_argv
from sandreel.actors.sandbox.protocol import Exit
from tests.actors.sandbox.boxes import Run, alive, make_plan, output, sleeper, succeeds, until
from tests.support.engines import require, sandbox_named
from tests.support.repos import write

pytestmark = pytest.mark.usefixtures("own_launcher")


async def test_no_sandbox_keeps_the_hosts_home_and_path(tmp_path):
    async with no_sandbox().open(make_plan(tmp_path)) as box:
        shown = await output(box, 'echo "$HOME"; echo "$PATH"')
    assert shown.splitlines() == [os.environ["HOME"], os.environ["PATH"]]


async def test_without_a_subreaper_trees_are_found_by_descent_group_and_tag(tmp_path):
    """The way of macOS, which works on Linux too."""
    sleep, kept = sleeper(), sleeper()
    code = 'import os, sys; os.setsid(); os.execvp("sleep", sys.argv[1:])'
    detach = f"{sys.executable} -c '{code}'"
    script = f"env -i {detach} {sleep} & (env -i {sleep} &); ({detach} {sleep} &); wait"
    argv = launcher_argv(str(LAUNCHER), adopt=False)
    async with open_local(forked(argv), str(tmp_path), {"PATH": os.environ["PATH"]}, "") as box:
        await output(box, f"({detach} {kept} &)", keep_children=True)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(Run(box), script)
            await until(lambda: (alive(sleep), alive(kept)) == (3, 1))
            nursery.cancel_scope.cancel()
        assert (alive(sleep), alive(kept)) == (0, 1)
        assert (await Run(box)("exit 3")).exit == Exit(3)
    assert not alive(kept)


async def test_a_socket_stays_open_until_the_launchers_parent_has_it(tmp_path, monkeypatch):
    """macOS would flush one that is closed in flight."""
    pairs, make_pair = [], trio.socket.socketpair

    async def start_another():
        async with no_sandbox().open(make_plan(tmp_path / "second")) as box:
            assert await output(box, "echo up") == "up"

    async with no_sandbox().open(make_plan(tmp_path)) as box, trio.open_nursery() as nursery:
        keeper = "import os, psutil; print(psutil.Process(os.getppid()).parent().ppid())"
        parent = psutil.Process(int(await output(box, f"exec {sys.executable} -c '{keeper}'")))
        assert parent.ppid() == os.getpid()
        monkeypatch.setattr(
            trio.socket, "socketpair", lambda: pairs.append(make_pair()) or pairs[-1]
        )
        parent.suspend()
        try:
            nursery.start_soon(start_another)
            await until(lambda: pairs)
            await trio.testing.wait_all_tasks_blocked(0.05)
            still_open = pairs[0][1].fileno() >= 0
        finally:
            parent.resume()
    assert still_open


async def test_a_watchdog_that_is_killed_is_a_lost_sandbox(tmp_path):
    async with no_sandbox().open(make_plan(tmp_path)) as box:
        script = "import os, psutil; psutil.Process(os.getppid()).parent().kill()"
        await Run(box)((sys.executable, "-c", script))
        with pytest.raises(SandboxError, match="lost"):
            await Run(box)("true")


@pytest.mark.parametrize("kind", ["none", "bubblewrap"])
async def test_running_commands_hold_no_threads_and_leave_no_descriptors(kind, tmp_path):
    sandbox, sleep = sandbox_named(kind), sleeper()
    descriptors = len(os.listdir("/dev/fd"))
    async with sandbox.open(make_plan(tmp_path)) as box, trio.open_nursery() as nursery:
        threads = threading.active_count()
        await output(box, f"{sleep} &", keep_children=True)
        for _ in range(12):
            nursery.start_soon(Run(box), sleep)
        await until(lambda: alive(sleep) == 13)
        assert threading.active_count() <= threads + 5
        nursery.cancel_scope.cancel()
    assert len(os.listdir("/dev/fd")) <= descriptors


@pytest.mark.slow
async def test_bubblewrap_outlives_the_thread_that_started_it(tmp_path):
    async with sandbox_named("bubblewrap").open(make_plan(tmp_path)) as box:
        assert await output(box, "sleep 12; echo awake") == "awake"


async def test_bubblewrap_lets_the_agent_reach_a_program_deep_in_a_closed_folder(tmp_path):
    plan = make_plan(tmp_path, programs=(sys.executable,))
    async with sandbox_named("bubblewrap").open(plan) as box:
        assert await output(box, (sys.executable, "-c", "import trio; print('ran')")) == "ran"


async def test_bubblewrap_refuses_root(tmp_path):
    async with sandbox_named("bubblewrap").open(make_plan(tmp_path)) as box:
        with pytest.raises(SandboxError, match="nothing can run as root"):
            await Run(box)("true", root=True)


async def test_bubblewrap_has_the_hosts_network_and_resolver_but_not_its_sockets(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        connect = f"import socket; socket.create_connection(('localhost', {port}))"
        async with sandbox_named("bubblewrap").open(make_plan(tmp_path)) as box:
            await output(box, ("python3", "-c", connect))
            resolver = await output(box, "cat /etc/resolv.conf")
            assert await output(box, "find /run /var /tmp -type s") == ""
    assert resolver == Path("/etc/resolv.conf").read_text().strip()


async def test_bubblewrap_shows_an_installation_in_the_home_and_no_more(tmp_path, monkeypatch):
    home = tmp_path / "home"
    modules = "npm/lib/node_modules"
    files = {
        f"{modules}/agent/cli": "#!/usr/bin/env runtime\ncat $(dirname $(realpath $0))/../dep/x",
        f"{modules}/dep/x": "from a dependency",
        ".nvm/v1/bin/runtime": '#!/bin/sh\nexec sh "$@"',
        ".local/share/single/v2": "#!/bin/sh\necho single",
        ".local/share/keyring": "private",
        ".local/bin/other": "private",
        ".ssh/key": "private",
    }
    write(home, files)
    for name in files:
        (home / name).chmod(0o755)
    (home / "npm/bin").mkdir()
    (home / "npm/bin/agent").symlink_to("../lib/node_modules/agent/cli")
    (home / ".nvm/current").symlink_to("v1")
    (home / ".local/bin/single").symlink_to(home / ".local/share/single/v2")
    folders = [str(home / name) for name in ("npm/bin", ".nvm/current/bin", ".local/bin")]
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", ":".join([*folders, os.environ["PATH"]]))
    sandbox, plan = sandbox_named("bubblewrap"), make_plan(tmp_path, programs=("agent", "single"))
    await sandbox.check(plan.repository, plan.programs)
    for _ in range(2):
        async with sandbox.open(plan) as box:
            assert await output(box, "single; agent") == "single\nfrom a dependency"
            assert not await succeeds(box, f"grep -r private {home}")
            assert not await succeeds(box, f"touch {home}/{modules}/dep/x")


async def test_bubblewrap_covers_a_repository_inside_what_it_shows(tmp_path, monkeypatch):
    write(tmp_path, {"system/tool": "", "system/repo/.sandreel/.env": "KEY=1"})
    monkeypatch.setattr(installations, "SYSTEM", (*installations.SYSTEM, str(tmp_path / "system")))
    async with sandbox_named("bubblewrap").open(make_plan(tmp_path / "system")) as box:
        assert await output(box, f"cd {tmp_path}/system; find . -type f") == "./tool"


async def test_the_default_is_bubblewrap_without_docker_and_never_the_host(tmp_path, monkeypatch):
    require("bubblewrap")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tempfile.gettempdir()}/absent-{os.getpid()}")
    assert await choose_sandbox(tmp_path, ("sh",)) == bubblewrap()
    with pytest.raises(UsageError, match=r"(?s)Docker does not answer.*cannot run no-such-agent"):
        await choose_sandbox(tmp_path, ("no-such-agent",))
    write(tmp_path, {"bin/bwrap": "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(UsageError, match=r"No permissions.*user namespaces"):
        await choose_sandbox(tmp_path, ())
    shutil.rmtree(tmp_path / "bin")
    with pytest.raises(UsageError, match="bubblewrap is not installed"):
        await choose_sandbox(tmp_path, ())


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap needs Linux.")
@pytest.mark.parametrize(
    ("switch", "complaint", "blamed"),
    [
        ("1", "setting up uid map: Permission denied", True),
        ("1", "loopback: Failed RTM_NEWADDR: Operation not permitted", True),
        ("1", "Unknown option --perms", False),
        ("0", "setting up uid map: Permission denied", False),
    ],
)
async def test_apparmor_is_named_with_its_remedy(tmp_path, monkeypatch, switch, complaint, blamed):
    """A stand-in says what bwrap says on Ubuntu 24.04, whose kernel the tests cannot have."""
    script = f"#!/bin/sh\necho 'bwrap: {complaint}' >&2; exit 1\n"
    write(tmp_path, {"bin/bwrap": script, "switch": f"{switch}\n"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setattr(bwrap, "APPARMOR_SWITCH", tmp_path / "switch")
    with pytest.raises(UsageError, match=complaint) as raised:
        await bubblewrap().check(tmp_path, ())
    assert ("AppArmor" in str(raised.value)) == blamed
    assert (f'profile bwrap "{tmp_path}/bin/bwrap"' in str(raised.value)) == blamed
