"""The proxy on real sockets, with curl as its client and the test's own servers behind it."""

from base64 import b64encode
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio
from msgspec.structs import replace

from sandreel.actors.gateway.unlogged import UnloggedGateway
from sandreel.actors.sandbox.backends.loopback import listening
from sandreel.events.access import GatewaySpec
from sandreel.events.secrets import Secrets
from tests.support.specs import run_spec

both_ways = pytest.mark.parametrize("way", ["--no-proxytunnel", "--proxytunnel"])


@asynccontextmanager
async def proxy(*allow_hosts):
    spec = replace(run_spec(), gateway=GatewaySpec(network="listed", allow_hosts=allow_hosts))
    gateway = UnloggedGateway(SimpleNamespace(spec=spec, secrets=Secrets({}, "0000")))
    async with listening(gateway.serve) as port:
        yield port


async def curl(port, *arguments):
    argv = ["curl", "-q", "-sS", "--noproxy", "", "--proxy", f"http://127.0.0.1:{port}", *arguments]
    done = await trio.run_process(argv, capture_stdout=True, capture_stderr=True, check=False)
    return done.stdout + done.stderr


@both_ways
async def test_an_allowed_host_gets_the_request_and_its_answer_comes_back_whole(way, server):
    server.body = bytes(range(256)) * 20_000
    async with proxy(server.place) as port:
        answers = await curl(port, way, "-d", "sent", f"{server.url}/a?b", f"{server.url}/c")
    assert answers == server.body * 2 and server.connections == 1
    assert [(one.path, one.body) for one in server.heard] == [("/a?b", b"sent"), ("/c", b"sent")]


@both_ways
async def test_a_host_that_is_not_allowed_gets_no_byte_and_no_lookup(way, server, looked_up):
    async with proxy("127.0.0.2:1") as port:
        for url in (server.url, "http://other.test"):
            assert b"403" in await curl(port, way, url)
    assert (server.connections, looked_up) == (0, [])


@both_ways
async def test_a_name_leads_to_loopback_only_if_that_address_is_named(way, server, looked_up):
    url = f"http://rebound.test:{server.port}"
    async with proxy("rebound.test") as port:
        assert b"403" in await curl(port, way, url)
    assert server.connections == 0
    # No resolver knows the name, so the address that was checked is the one that is dialled.
    async with proxy("rebound.test", server.place) as port:
        assert await curl(port, way, url) == b"served"


async def test_one_connection_cannot_go_on_to_another_host(server):
    async with proxy(server.place) as port:
        answers = await curl(port, server.url, "http://other.test", "-H", "Host: other.test")
    assert answers.startswith(b"served") and b"refused other.test" in answers
    assert [one.headers["host"] for one in server.heard] == [server.place]


@both_ways
async def test_a_host_that_cannot_be_reached_is_a_bad_gateway(way):
    async with proxy("unknown.test") as port:
        assert b"502" in await curl(port, way, "http://unknown.test")


@both_ways
async def test_this_machines_proxy_is_used_unless_no_proxy_says(way, server, company, monkeypatch):
    company.tunnel_to = server.server_address
    async with proxy("*.test", server.place) as port:
        assert await curl(port, way, "http://far.test/") == b"served"
        monkeypatch.setenv("NO_PROXY", "near.example, .rebound.test")
        assert await curl(port, way, f"http://rebound.test:{server.port}") == b"served"
    (asked,) = company.heard
    assert "far.test" in asked.path
    login = b64encode(b"ada:pass@word-of-the-proxy").decode()
    assert asked.headers["proxy-authorization"] == f"Basic {login}"


@pytest.mark.parametrize(
    "sent",
    [
        b"\x16\x03\x01 no HTTP\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: a\r\n\r\n",
        b"CONNECT a.test HTTP/1.1\r\nHost: a\r\n\r\n",
        b"CONNECT a\0.test:80 HTTP/1.1\r\nHost: a\r\n\r\n",
        b"CONNECT a.test:99999 HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET http://user@a.test/ HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET /" + b"a" * 70_000,
    ],
    ids=range(7),
)
async def test_bad_input_gets_an_error_and_nothing_is_looked_up(sent, looked_up):
    async with proxy("*.test") as port, await trio.open_tcp_stream("127.0.0.1", port) as stream:
        await stream.send_all(sent)
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 400")
    assert looked_up == []
