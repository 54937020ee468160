import fcntl
import os
import threading

import pytest

from sandreel.replay.auditing.audit import audit
from sandreel.replay.auditing.policy import Policy
from sandreel.replay.index import cache
from sandreel.replay.index import runs as index
from tests.replay.auditing.history import (
    log_of,
    rules,
)


def test_an_altered_log_is_found_behind_a_warm_cache_and_hides_no_other(history, copy, reads):
    assert audit().ok and len(reads) == 6
    assert audit().ok and len(reads) == 6
    log = log_of(copy, history.wild.run_id)
    before = log.stat()
    while log.stat().st_ctime_ns == before.st_ctime_ns:
        with log.open("r+b") as file:
            file.write(log.read_bytes().replace(b"git push", b"git pull"))
        os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))
    found = audit(branch="side")
    assert rules(found) == [(history.wild.run_id, "altered")] and found.findings[0].seq == 2
    assert [row.id for row in found.runs] == [history.mixed.run_id]
    assert reads[6:] == [history.wild.run_id]
    audit(fresh=True)
    assert len(reads) == 13


def test_a_log_that_has_just_changed_is_not_cached(copy, reads, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED", 3600)
    assert audit().ok and audit().ok and len(reads) == 12


def test_findings_are_cached_for_one_policy_only(history, copy):
    for pattern, number in (("git push", 1), ("git push", 1), ("git pull", 0), ("sudo", 1)):
        assert len(audit(policy=Policy(forbidden_commands=(pattern,))).findings) == number


@pytest.mark.parametrize("fault", ["flipped", "cut", "upgrade", "unwritable", "someone else's"])
def test_a_cache_that_cannot_be_used_costs_only_time(copy, reads, monkeypatch, fault):
    right = audit()
    path = cache.Cache(copy / ".sandreel/runs", index.Summary).path
    assert not path.is_relative_to(copy) and path.stat().st_mode & 0o077 == 0
    match fault:
        case "flipped":
            path.write_bytes(path.read_bytes().replace(b'"cost_usd":2', b'"cost_usd":1'))
        case "cut":
            path.write_bytes(path.read_bytes()[:-9])
        case "upgrade":
            monkeypatch.setattr(cache, "_code", lambda: b"newer")
        case "unwritable":
            path.unlink()
            path.mkdir()
        case _:
            monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert audit() == right and len(reads) == 12
    assert not list(path.parent.glob("tmp*"))


def test_commands_at_once_agree(copy, reads):
    results = []
    threads = [threading.Thread(target=lambda: results.append(audit(fresh=True))) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert results == [audit()] * 4 and len(reads) == 24


def test_a_kept_index_follows_a_running_log(history, copy, reads):
    log = log_of(copy, history.wild.run_id)
    lines, kept = log.read_bytes().splitlines(keepends=True), index.Index(log.parent.parent)
    with log.open("wb", buffering=0) as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        for part, cost in ((lines[:5], None), (lines[5:-1], 2)):
            writer.write(b"".join(part))
            assert (kept.runs()[-1].status, kept.runs()[-1].last.usage.cost_usd) == (
                "running",
                cost,
            )
        assert history.wild.run_id not in reads
        writer.write(lines[-1])
        assert kept.runs()[-1].status == "completed"


def test_last_is_the_fleet_and_not_one_of_its_runs(history, copy, monkeypatch):
    monkeypatch.setattr(index, "FEW", 2)
    for _ in ("cold", "warm"):
        assert index.last_started(copy / ".sandreel/runs") == history.fleet
        audit()
