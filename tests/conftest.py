import os

import pytest

from sandreel import replay_log, verify_log
from tests.support.repos import make_repo


@pytest.fixture(autouse=True, scope="session")
def _keep_the_developers_settings_out():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        if "SANDREEL_TEST_IMAGE" not in os.environ:
            patch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
        yield


@pytest.fixture(autouse=True)
def _every_log_replays_and_verifies(tmp_path, request):
    """Whatever a test ran, and however that ended."""
    yield
    crashes = request.node.get_closest_marker("crashes")
    for log in tmp_path.glob("**/.sandreel/runs/*/events.jsonl"):
        verification = verify_log(log)
        assert verification.state == "finished" or crashes, verification
        assert verification.intact, verification.problem
        assert replay_log(log).divergence is None, log


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo")
