"""A forge that is down or rate-limited, through the real `gh` and `glab`."""

import time

import pytest

import sandreel
from sandreel.actors.forge.address import connect
from sandreel.actors.forge.api import ForgeFault
from sandreel.events.spec import ForgeAddress
from tests.support.mock_forges import mock_forge
from tests.support.repos import git
from tests.support.scenario import cli_json, events, failed

pytestmark = pytest.mark.slow


@pytest.fixture(params=["github", "gitlab"])
def mock(request, tmp_path, monkeypatch):
    with mock_forge(request.param, tmp_path / "forge", monkeypatch) as server:
        server.kind = request.param
        yield server


async def test_each_fault_says_whether_to_wait_and_how_long(mock, monkeypatch):
    forge = connect(ForgeAddress(mock.kind, mock.host, mock.path))

    async def fault(reply=None):
        mock.faults = [("POST", reply)] if reply else []
        with pytest.raises(ForgeFault) as caught:
            await forge.comment(1, "Hello.")
        return caught.value

    spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3000}
    limited = await fault((403, spent, {"message": "API rate limit exceeded"}))
    assert limited.transient and 2000 < limited.retry_after <= 3000
    for reply, wait in (
        ((429, {"Retry-After": 7, "Content-Type": "text/plain"}, "Retry later"), 7),
        ((403, {}, {"message": "You have exceeded a secondary rate limit."}), 60),
        ((502, {"Content-Type": "text/html"}, "<h1>Bad gateway</h1>"), None),
    ):
        met = await fault(reply)
        assert (met.status, met.transient, met.retry_after) == (reply[0], True, wait)
    assert "does not describe" in str(await fault((200, {}, {"a": "login page"})))
    for name in ("GH_TOKEN", "GITLAB_TOKEN"):
        monkeypatch.setenv(name, "expired")
    assert not (denied := await fault()).transient and "auth status" in str(denied)
    monkeypatch.setenv("PATH", "/nonexistent")
    assert not (missing := await fault()).transient and "install it" in str(missing)


async def test_a_run_waits_for_the_forge_and_then_leaves_the_rest_to_a_resume(mock, repo, tmp_path):
    address, bare = f"https://{mock.host}/{mock.path}.git", tmp_path / "remote.git"
    git(tmp_path, "clone", "--quiet", "--bare", repo, bare)
    git(repo, "remote", "add", "origin", address)
    git(repo, "config", f"url.{bare}.insteadOf", address)
    (hook := repo / ".git/hooks/pre-push").write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    mock.login = "app" if mock.kind == "github" else "dev"
    mock.faults = [("POST", (429, {"Retry-After": 1}, {})), ("POST", (503, {}, {}))]
    result = await failed(
        *(repo, f"echo >> {tmp_path}/paid; work a; say Did it.; say $DONE", "forge"),
        strategy=sandreel.PullRequest(),
        supervision=sandreel.Supervision(max_restarts=1, backoff=0),
    )
    assert [one["delay"] for one in events(result.log, "RemoteRequested")] == [0, 1]
    assert git(bare, "rev-parse", result.branch) == result.commits[0] and not mock.pulls
    resumed = cli_json(repo, "resume")
    [pull] = mock.pulls
    assert resumed["pull_request"]["number"] == 1 and (tmp_path / "paid").read_text() == "\n"
    assert (pull.branch, pull.base) == (result.branch, "main") and "--head" in pull.body
    assert "```text\nDid it.\n```" in pull.body
