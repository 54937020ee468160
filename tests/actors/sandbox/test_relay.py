"""The port that leads to the Gateway, and published ports, in each sandbox and with each relay."""

import hashlib
import os
import socket
from contextlib import suppress
from dataclasses import replace

import pytest
import trio

from sandreel.actors.concurrency import helpers
from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.sandbox.backends.relay import frames, process
from tests.actors.sandbox.boxes import Run, make_plan, output, until
from tests.support.clis import installation
from tests.support.engines import EVERY_KIND, sandbox_named

ISOLATED = [*EVERY_KIND[1:], pytest.param("node", marks=pytest.mark.slow)]
WITH_PORTS = [pytest.param(k, marks=pytest.mark.slow) for k in ("docker", "podman", "node")]
CONNECT = "import socket, sys; dial = lambda: socket.create_connection(('127.0.0.1', {}))\n"


def without_perl(monkeypatch):
    monkeypatch.setattr(process, "START", process.START.replace("perl -MErrno", "no-perl"))


@pytest.fixture
def make(kind, monkeypatch, tmp_path):
    if kind != "node":
        return lambda **settings: sandbox_named(kind, **settings)
    without_perl(monkeypatch)
    prefix = (installation() / "bin/node").resolve().parents[1]
    (node := tmp_path / "node").write_text('#!/bin/sh\nexec /opt/node/bin/node "$@"')
    node.chmod(0o755)
    mounts = [f"{prefix}:/opt/node", f"{node}:/usr/local/bin/node"]
    return lambda **settings: sandbox_named("docker", mounts=mounts, **settings)


class Service:
    """The first byte asks for an echo, for no end of bytes, or for no reading at all."""

    poured = 0

    async def __call__(self, stream):
        with suppress(trio.BrokenResourceError):
            match await stream.receive_some(1):
                case b"e":
                    async for data in stream:
                        await stream.send_all(data)
                    await stream.send_all(b"\x1e")  # Podman's first detach key.
                case b"p":
                    while True:
                        await stream.send_all(bytes(1 << 16))
                        self.poured += 1 << 16
                case b"s":
                    await trio.sleep_forever()


@pytest.fixture
def plan(tmp_path):
    return make_plan(tmp_path, gateway=Service())


async def python(box, script):
    return await output(box, ("python3", "-c", CONNECT.format(box.gateway_port) + script))


ECHO = """
import os, threading
def echo(size):
    data, line = os.urandom(size), dial()
    threading.Thread(target=lambda: (line.sendall(b'e' + data), line.shutdown(1))).start()
    return line.makefile('rb').read() == data + b'\\x1e'
"""
UNTIL_IT_IS_BACK = """
import time
for _ in range(600):
    try:
        if echo(10):
            sys.exit(print('back'))
    except OSError:
        time.sleep(0.1)
"""


@pytest.mark.parametrize("kind", ISOLATED)
async def test_bytes_pass_whole_beside_stalled_connections_and_a_killed_relay_comes_back(
    kind, make, plan
):
    script = """
from concurrent.futures import ThreadPoolExecutor
unread, unheard = dial(), dial()
unread.sendall(b'p')
unheard.settimeout(1)
try:
    unheard.sendall(b's' + bytes(200 << 20))
except TimeoutError:
    print(*set(ThreadPoolExecutor(12).map(echo, [0, 1, 65536, 5 << 20] * 3)))
"""
    async with make().open(plan) as box:
        assert await python(box, ECHO + script) == "True"
        if kind != "bubblewrap":
            await output(box, "pkill -9 -x sandreel-relay")  # In the sandbox's own process table.
            assert await python(box, ECHO + UNTIL_IT_IS_BACK) == "back"
    assert 0 < plan.gateway.poured < 32 << 20


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


SERVERS = """
import hashlib, socket, threading
tcp, udp = socket.create_server(('', 3000)), socket.socket(type=socket.SOCK_DGRAM)
udp.bind(('', 3000))
def reverse():
    while True:
        data, sender = udp.recvfrom(65536)
        udp.sendto(data[::-1], sender)
threading.Thread(target=reverse, daemon=True).start()
print('ready', flush=True)
while True:
    with tcp.accept()[0] as line, line.makefile('rb') as file:
        line.sendall(hashlib.sha256(file.read()).digest())
"""


@pytest.mark.parametrize("kind", WITH_PORTS)
async def test_published_ports_lead_in_though_there_is_no_network(make, plan):
    port, idle, data = free_port(), free_port(), os.urandom(3 << 20)
    sandbox = make(ports=[f"{port}:3000", f"{port}:3000/udp", f"{idle}:3001"])
    async with sandbox.open(plan) as box, helpers() as nursery:
        assert (await output(box, "getent hosts $(hostname)")).startswith("127.0.0.1")
        nursery.start_soon(servers := Run(box), ("python3", "-c", SERVERS))
        await servers.printed("ready")
        async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
            await stream.send_all(data)
            await stream.send_eof()
            assert await stream.receive_some() == hashlib.sha256(data).digest()
        async with await trio.open_tcp_stream("127.0.0.1", idle) as stream:
            assert await stream.receive_some() == b""
        with trio.socket.socket(type=socket.SOCK_DGRAM) as udp, trio.fail_after(60):
            for datagram in (b"one", data[:20000]):
                await udp.sendto(datagram, ("127.0.0.1", port))
                assert await udp.recv(65536) == datagram[::-1]
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.slow
async def test_a_port_that_is_taken_is_named(plan):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(SandboxError, match=f"Port {port} cannot be published"):
            async with sandbox_named("docker", ports=[port]).open(plan):
                pass


@pytest.mark.slow
async def test_an_image_with_neither_perl_nor_node_is_refused(plan, tmp_path):
    (broken := tmp_path / "broken").touch()
    sandbox = sandbox_named("docker", mounts=[f"{broken}:/usr/bin/perl"])
    with pytest.raises(UsageError, match=r"neither perl nor node. Install perl or Node\.js"):
        await sandbox.check(plan.repository, ())
    async with sandbox.open(replace(plan, gateway=None, offline=True)) as box:
        assert await output(box, "echo rescued") == "rescued"


@pytest.mark.parametrize("network", [None, False, True])
async def test_the_proxy_variables_are_set_unless_the_network_is_open(network, plan):
    theirs = {"HTTPS_PROXY": "http://theirs.invalid", "JAVA_TOOL_OPTIONS": "-Xmx1g"}
    async with sandbox_named("bubblewrap", network=network).open(plan) as box:
        lines = (await output(box, "env", env=theirs)).splitlines()
        assert await python(box, ECHO + "print(echo(1))") == "True"
    env, port = dict(line.split("=", 1) for line in lines), box.gateway_port
    if network:
        assert theirs.items() <= env.items() and "http_proxy" not in env
    else:
        assert env["HTTPS_PROXY"] == env["http_proxy"] == f"http://127.0.0.1:{port}"
        assert env["JAVA_TOOL_OPTIONS"].startswith("-Xmx1g -Dhttp.proxyHost=127.0.0.1")


class Scripted:
    """A relay that says these bytes, one at a time if they are few, and reads nothing."""

    def __init__(self, said):
        self.pieces = [bytes([byte]) for byte in said] if len(said) < 99 else [said]

    async def receive(self):
        await until(lambda: self.pieces)
        return [(1, self.pieces.pop(0))]

    async def send(self, data):
        await trio.sleep_forever()


def frame(kind, body=b""):
    return frames.HEAD.pack(kind, 1, len(body)) + body


@pytest.mark.parametrize(
    ("said", "why"),
    [
        (frame(b"O") + frame(b"D", b"s" * frames.PIECE) * 6, "more than it may"),
        (frame(b"O") + frames.HEAD.pack(b"D", 1, 1 << 31), "no frame"),
    ],
    ids=["past its credit", "too long"],
)
async def test_a_relay_that_breaks_the_protocol_cannot_fill_our_memory(said, why):
    with pytest.raises(SandboxError, match=why):
        await frames.Link(Scripted(said)).carry(Service())
