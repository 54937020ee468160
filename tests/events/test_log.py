import json
from datetime import UTC, datetime
from hashlib import sha256

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandreel import LogError, LogReader, verify_log
from sandreel.events.base import FORMAT, Record, UnknownEvent
from sandreel.events.catalog import EVENT_TYPES
from sandreel.events.commands import CommandOutput
from sandreel.events.life import RunStarted
from sandreel.events.writer import LogWriter, has_writer
from tests.support.scenario import rechain
from tests.support.specs import run_spec


def record(seq, event):
    return Record(seq, datetime.now(UTC), seq / 10, "sandbox", event)


def open_log(path):
    return LogWriter(path, record(1, RunStarted(FORMAT, "0", run_spec())))


@pytest.fixture
def log(tmp_path):
    writer = open_log(tmp_path / "events.jsonl")
    for seq, text in enumerate(["one", "two \u2028 lines?", "thrée"], 2):
        writer.append(record(seq, CommandOutput("c", "stdout", text)))
    writer.close()
    return writer.path


def test_each_line_is_chained_to_the_bytes_of_the_one_before(log):
    lines = log.read_bytes().splitlines(keepends=True)
    hashes = ["0" * 64] + [sha256(line).hexdigest() for line in lines]
    assert [json.loads(line)["prev"] for line in lines] == hashes[:-1]
    assert verify_log(log).hash == hashes[-1]
    assert "thrée" in log.read_text() and log.stat().st_mode & 0o777 == 0o600


def test_a_log_has_one_writer_ever(tmp_path):
    writer = open_log(tmp_path / "events.jsonl")
    assert has_writer(writer.path)
    with pytest.raises(FileExistsError):
        open_log(writer.path)
    writer.close()
    assert not has_writer(writer.path)
    with pytest.raises(FileExistsError):
        open_log(writer.path)
    assert list(tmp_path.iterdir()) == [writer.path]


def test_a_log_cut_at_any_byte_of_its_last_line_opens(log):
    whole = log.read_bytes()
    start = whole.rindex(b"\n", 0, -1) + 1
    for end in range(start, len(whole)):
        log.write_bytes(whole[:end])
        found = verify_log(log)
        assert (found.state, found.events, found.torn) == ("unfinished", 3, end > start)


def test_any_changed_byte_before_the_last_line_is_reported(log):
    whole = log.read_bytes()
    start, end = whole.index(b"\n") + 1, whole.rindex(b"\n", 0, -1)
    for at in range(start, end):
        log.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        line = whole.count(b"\n", 0, at) + 1
        assert verify_log(log).line in (line, line + 1)


@pytest.mark.parametrize("order", [(0, 1, 3), (0, 2, 1, 3), (0, 1, 1, 2), (1, 2, 3), ()])
def test_removed_moved_and_repeated_lines_are_reported(log, order):
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join(lines[index] for index in order))
    with pytest.raises(LogError, match="line"):
        list(LogReader(log))


def test_unknown_types_and_fields_are_read_past(log):
    def change(lines):
        lines[1]["type"], lines[2]["novel"] = "Novel", 1

    rechain(log, change)
    found = [record.event for record in LogReader(log)]
    assert found[1] == UnknownEvent("Novel") and found[2].text.startswith("two")


def test_a_newer_format_is_refused_by_name(log):
    rechain(log, lambda lines: lines[0].update(format=FORMAT + 1))
    assert "newer Sandreel" in verify_log(log).problem


@settings(derandomize=True, deadline=None)
@given(st.binary() | st.text().map(str.encode))
def test_any_output_survives_exactly(data):
    stored = msgspec.json.encode(CommandOutput.of("c", "stdout", data))
    output = msgspec.json.decode(stored, type=CommandOutput)
    assert (output.data, output.size) == (data, len(data))


def test_no_event_has_a_field_that_the_line_itself_uses():
    taken = {"seq", "time", "clock", "actor", "cause", "reply_to", "type", "prev", "seal"}
    assert [n for n, kind in EVENT_TYPES.items() if taken & set(kind.__struct_fields__)] == []
