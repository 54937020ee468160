import pytest

from sandreel.actors.agent.adapters import FACTORIES


@pytest.fixture(autouse=True)
def _no_key_or_engine_of_the_developers(monkeypatch):
    for make in FACTORIES.values():
        for name in make().traits.credentials:
            monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CONTAINER_HOST", "unix:///nonexistent/podman.sock")
