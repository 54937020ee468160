import shutil

import pytest
import trio

from sandreel.replay.index import cache
from sandreel.replay.index import runs as index
from tests.replay.auditing.history import (
    make_history,
)
from tests.support.repos import make_repo


@pytest.fixture(scope="session")
def history(tmp_path_factory):
    return trio.run(make_history, make_repo(tmp_path_factory.mktemp("history") / "repo"))


@pytest.fixture
def copy(history, tmp_path_factory, monkeypatch):
    """Its logs may be cached at once."""
    root = tmp_path_factory.mktemp("copy")
    shutil.copytree(history.repo / ".sandreel", root / ".sandreel")
    monkeypatch.setattr(cache, "SETTLED", -1)
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def reads(monkeypatch):
    """The logs that the index reads."""
    read, real = [], index.summarise
    monkeypatch.setattr(index, "summarise", lambda log: read.append(log.parent.name) or real(log))
    return read
