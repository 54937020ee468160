import gc
import os
from contextlib import suppress
from importlib import import_module

import pytest

from sandreel import replay_log, verify_log
from sandreel.actors.errors import first_cause
from tests.support.gitea import gitea, gitea_server  # noqa: F401
from tests.support.repos import make_repo

pytest_plugins = ["tests.support.in_memory", "tests.support.shared_launcher"]


def pytest_xdist_auto_num_workers(config):
    """Many tests wait for a timer or a container, and the slow ones most."""
    return (3 if config.option.markexpr == "slow" else 2) * os.cpu_count()


def pytest_configure():
    gc.set_threshold(50_000)  # At the usual 700, collections take a tenth of the tests' time.


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session):
    """Each worker compiles a share of the tests first, and then finds the others' compiled."""
    config, worker = session.config, getattr(session.config, "workerinput", None)
    if worker and config.args == config.getini("testpaths"):
        files = sorted(config.rootpath.glob("tests/**/test_*.py"))
        for file in files[int(worker["workerid"].removeprefix("gw")) :: worker["workercount"]]:
            # Collecting the file will report these.
            with suppress(Exception, pytest.skip.Exception, pytest.fail.Exception):
                import_module(".".join(file.relative_to(config.rootpath).with_suffix("").parts))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Tests with a timeout of their own are long, and one that began last would be waited for.

    Each worker is dealt an equal stretch of the list, so they go to the start of those.
    """
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    long = [item for item in items if item.get_closest_marker("timeout")]
    items[:] = [item for item in items if not item.get_closest_marker("timeout")]
    stretch = (len(items) + len(long)) // workers
    for worker in range(workers):
        items[worker * stretch : worker * stretch] = long[worker::workers]


def pytest_collection_finish():
    gc.freeze()  # Or each full collection goes through all the modules and tests again.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """pytest-trio drops the reason for which an async test skips."""
    try:
        return (yield)
    except pytest.skip.Exception as skipped:
        raise (skipped if skipped.msg else first_cause(skipped.__context__)) from None


@pytest.fixture(autouse=True, scope="session")
def _keep_the_developers_settings_out(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SANDREEL_CONFIG_DIR", str(tmp_path_factory.mktemp("config")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SANDREEL_WORK_DIR", str(tmp_path_factory.mktemp("workspaces")))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        if "SANDREEL_TEST_IMAGE" not in os.environ:
            patch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
        yield


@pytest.fixture(autouse=True)
def _every_log_replays_and_verifies(request):
    """Whatever a test ran, and however that ended."""
    if "tmp_path" not in request.fixturenames:
        yield
        return
    tmp_path = request.getfixturevalue("tmp_path")
    yield
    crashes = request.node.get_closest_marker("crashes")
    unsealed = "no_usable_key" in request.fixturenames
    for log in {log.resolve() for log in tmp_path.glob("**/*sandreel/runs/*/events.jsonl")}:
        verification = verify_log(log)
        assert verification.ended or crashes, verification
        assert verification.key or not verification.ended or unsealed, verification
        assert verification.intact, verification.problem
        assert replay_log(log).divergence is None, log


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo")


@pytest.fixture
def no_usable_key(tmp_path, monkeypatch):
    """A config folder of the test's own, for it to spoil. Its logs may then be unsealed."""
    monkeypatch.setenv("SANDREEL_CONFIG_DIR", str(tmp_path / "config"))
    return tmp_path / "config"
