import pytest

from sandreel.actors.gateway import upstream
from sandreel.api.launch.gateway import OF_THE_NETWORK
from tests.support.servers import serving


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    """No test here uses this machine's proxy, certificates or resolver. A name has no address."""
    for name in OF_THE_NETWORK:
        monkeypatch.delenv(name, raising=False)
    names = []

    async def resolve(host, port):
        names.append(host)
        return {"127.0.0.2": (host,), "rebound.test": ("127.0.0.2",)}.get(host, ())

    monkeypatch.setattr(upstream, "resolve", resolve)
    return names


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def company(monkeypatch):
    """This machine's proxy."""
    with serving("127.0.0.1") as proxy:
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://ada:pass%40word-of-the-proxy@{proxy.place}")
        yield proxy
