"""Today's machines must decide as the stored logs of today's revision did.

If a rule is meant to change, see "Changing a rule" in docs/extending.md.
"""

import gzip

import pytest

from sandreel import LogReader, replay_log
from sandreel.api.result import _ERRORS
from sandreel.events.base import REVISION, Decision
from sandreel.events.catalog import EVENT_TYPES
from tests.replay.recorded import report
from tests.support.clis import NAMES
from tests.support.stored_logs import FOLDER, features

STORED = sorted(path.name.partition(".")[0] for path in FOLDER.glob("*.jsonl.gz"))


@pytest.fixture
def unpack(tmp_path):
    def log_named(name):
        log = tmp_path / f"{name}.jsonl"
        log.write_bytes(gzip.decompress((FOLDER / f"{name}.jsonl.gz").read_bytes()))
        return log

    return log_named


@pytest.mark.parametrize("name", STORED)
def test_a_stored_log_replays_whole(name, unpack):
    found = replay_log(unpack(name))
    assert (found.revision, found.divergence, found.unchecked) == (REVISION, None, 0)


@pytest.mark.parametrize("name", NAMES)
def test_each_real_cli_has_a_stored_log(name, unpack):
    log = unpack(name)
    assert next(iter(LogReader(log))).event.spec.agents[0].name == name
    result = report("show", log)
    assert (result["status"], len(result["commits"])) == ("completed", 4)


def test_the_stored_logs_hold_every_decision_and_kind_of_failure(unpack):
    decisions = {name for name, kind in EVENT_TYPES.items() if issubclass(kind, Decision)}
    # Of these two, the first leaves no log and the second is a bug.
    kinds = {kind for kinds in _ERRORS.values() for kind in kinds} - {"usage", "internal"}
    seen = set().union(*(features(list(LogReader(unpack(name)))) for name in STORED))
    # A log that could not be written has no end that names the failure.
    assert (decisions | kinds) - seen <= {"log"}
