import gzip
import json
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio

from sandreel.viewer.library import Library
from sandreel.viewer.server import Server
from tests.support.stored_logs import FOLDER
from tests.viewer.story import tell

CLIS = ("claude-code", "codex", "gemini", "opencode", "pi", "copilot")
OUTCOMES = Path(__file__).parent.parent / "data/format-1/outcomes"


@pytest.fixture(scope="session")
def story(tmp_path_factory):
    repo, log, results = trio.run(tell, tmp_path_factory.mktemp("story") / "shop")
    names = {"rounding": "Fix cart rounding", "hanging": "Upgrade payments"}
    names |= {"conflict": "Default to German", "asking": "Store the sessions"}
    runs = {short: results[name] for short, name in names.items()}
    return SimpleNamespace(repo=repo, log=log, fleet=log.parent.name, **runs)


@pytest.fixture
def copy(story, tmp_path_factory):
    """The story's repository, for a test to spoil."""
    return shutil.copytree(story.repo, tmp_path_factory.mktemp("copy") / "shop", symlinks=True)


def documents(cwd, logs=None):
    library = Library(cwd, logs)
    return lambda path: json.loads(library.get(path))


def text_of(tree):
    """Of what the server gives for Markdown, code or a diff."""
    if isinstance(tree, list):
        return "".join(map(text_of, tree[1:]))
    return tree if isinstance(tree, str) else ""


def lines_of(patch):
    """Each with its sign, as in a unified diff."""
    signs = {"div.added": "+", "div.removed": "-", "div.same": " ", "div.hunk": ""}
    return [signs[row[0]] + text_of(row).removesuffix("\n") for row in (patch or [""])[1:]]


def stored_job(name, folder):
    """The log of a real CLI's long job."""
    log = folder / f"{name}.jsonl"
    log.write_bytes(gzip.decompress((FOLDER / f"{name}.jsonl.gz").read_bytes()))
    return log


@contextmanager
def serving(cwd, logs=None):
    """Gives the viewer's address. It runs in a thread of this process."""
    server, stop = Server(Library(cwd, logs)), threading.Event()

    async def serve():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.serve)
            await trio.to_thread.run_sync(stop.wait)
            nursery.cancel_scope.cancel()

    thread = threading.Thread(target=partial(trio.run, serve))
    thread.start()
    try:
        yield server.url
    finally:
        stop.set()
        thread.join()
