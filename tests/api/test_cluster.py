"""Whole runs on a real cluster."""

import pytest

from benchmarks.evictions import soak
from tests.support.cluster import name_of, pods_of
from tests.support.engines import configure, require
from tests.support.repos import make_repo
from tests.support.scenario import (
    agent_flags,
    cli,
    cli_json,
    events,
    finish,
    logs,
    spawn,
    wait_until,
)

pytestmark = pytest.mark.slow


def add_setting(repo, line):
    config = repo / ".sandreel/config.toml"
    config.write_text(f"{config.read_text()}\nsandbox_options.{line}\n")


def start_waiting(repo):
    """A run whose pod no node will take."""
    before = set(logs(repo))
    flags = [*agent_flags("true", "kubernetes"), "--idle-timeout", 0.1, "--json"]
    process = spawn(repo, "run", "--prompt", "Go.", *flags)
    (log,) = wait_until(lambda: set(logs(repo)) - before)
    reason = wait_until(lambda: events(log, "SandboxWaiting"))[0]["reason"]
    assert "No node has room" in reason and reason.endswith("node affinity/selector.")
    return process, log


@pytest.mark.crashes
def test_waiting_for_room_can_be_stopped_and_gc_takes_only_what_is_ours_and_dead(repo, tmp_path):
    other = make_repo(tmp_path / "other")
    for each in (repo, other):
        configure(each, "kubernetes")
        add_setting(each, 'node_selector = { pool = "empty" }')
    (live, log), *killed = map(start_waiting, (repo, repo, other))
    try:
        for process, _ in killed:
            process.kill()
            process.communicate()
        dead = [name_of(pod) for pod in pods_of(repo) if log.parent.name not in name_of(pod)]
        assert len(dead) == 1
        assert cli_json(repo, "gc", "--dry-run")["pods"] == dead and len(pods_of(repo)) == 2
        assert "Removed 1 pod," in cli(repo, "gc").stdout
        assert (len(pods_of(repo)), len(pods_of(other))) == (1, 1)
        assert live.poll() is None
    finally:
        cli(repo, "stop", log)
        cli(other, "gc")
    assert "waiting: No node has room" in cli(repo, "replay", log).stdout
    assert '"cancelled"' in finish(live, 130).stdout
    assert pods_of(repo) == pods_of(other) == []


def test_doctor_tries_a_pod_and_names_the_permissions_that_are_lacking(repo):
    def findings():
        checks = cli_json(repo, "doctor", status=1)["checks"]
        return {each["name"]: f"{each['status']}: {each['message']}" for each in checks}

    configure(repo, "kubernetes")
    found = findings()
    assert found["engine"].startswith("ok") and found["image"].endswith("a pod of it ran")
    assert "lacks claude" in found["agent"] and pods_of(repo) == []
    add_setting(repo, 'node_selector = { pool = "empty" }')
    found = findings()
    assert found["image"].startswith("skipped: No node") and found["agent"].startswith("skipped")
    add_setting(repo, 'namespace = "default"')
    assert "you may not create pods, list pods" in findings()["engine"]


@pytest.mark.crashes
@pytest.mark.timeout(600)
def test_a_fleet_lands_each_task_once_despite_deleted_pods_and_a_killed_supervisor(tmp_path):
    require("kubernetes")
    assert "5 tasks each landed once" in soak(
        tmp_path, tasks=5, parallel=3, kills=1, seed=1, every=2
    )
