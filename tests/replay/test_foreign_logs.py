"""A log from someone else, or from another version, is data."""

import io
import random
import sys
import time

import pytest

from sandreel.cli import invoke
from sandreel.events import reader
from sandreel.events.base import REVISION, VERSION
from sandreel.events.reader import LogReader
from tests.replay.recorded import STORED, STORED_LOGS, command, forged, report, stored

CHECKED = STORED / "cb46bd5f68/events.jsonl"
CONTROLS = "\x1b]0;title\x07\x9b2J\u202e"


def readings(log):
    for args in (
        ("why",),
        ("why", "9"),
        ("replay", "--speed", "1"),
        ("replay", "--until", "15"),
        ("replay", "--step"),
        ("replay", "--set", "grace=0.01", "--set", "budget-seconds=0.5"),
        ("diff", str(CHECKED)),
        ("show",),
        ("events",),
    ):
        yield [args[0], str(log), *args[1:]]
        if "--speed" not in args:
            yield [args[0], str(log), *args[1:], "--json"]


def places(value):
    """Each (holder, key) under a JSON value."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def read_in_every_way(log, monkeypatch, capfd):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    for argv in readings(log):
        typed = io.BytesIO(b"n 14\nn\nwhy\nevent\nend\nback 9\nstate\n")
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(typed))
        assert invoke(argv) in (0, 1, 2)
        assert not set("".join(capfd.readouterr())) & set("\x1b\x07\x9b\u202e"), argv


def test_no_text_of_a_log_reaches_the_terminal_as_controls(tmp_path, monkeypatch, capfd):
    def infect(lines):
        for holder, key in places(lines):
            if key in ("name", "summary", "message", "text", "branch") and holder[key]:
                holder[key] += CONTROLS

    log = forged(CHECKED, tmp_path, infect)
    assert "?]0;title??2J?" in command("why", log)[0]
    read_in_every_way(log, monkeypatch, capfd)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_nonsense_with_a_good_chain_gives_no_traceback(seed, tmp_path, monkeypatch, capfd):
    chance = random.Random(seed)
    odd = {
        str: ["", CONTROLS, "agent", "../..", "\0"],
        int: [0, -1, 5, 2**62, 10**30],
        float: [0.0, -1.0, 1e308, -1e308],
        list: [[]],
        bool: [True, False],
    }

    def spoil(lines):
        fixed = ("seq", "type", "time", "format", "stream", "status", "base64")
        found = [(h, k) for h, k in places(lines) if type(h[k]) in odd and k not in fixed]
        for holder, key in chance.choices(found, k=chance.choice((1, 5, 40))):
            holder[key] = chance.choice(odd[type(holder[key])])
        if chance.random() < 0.3:
            lines.insert(chance.randrange(1, len(lines)), dict(chance.choice(lines)))
            del lines[chance.randrange(1, len(lines))]
        for seq, line in enumerate(lines, 1):
            line["seq"] = seq

    log = forged(chance.choice(STORED_LOGS), tmp_path, spoil)
    read_in_every_way(log, monkeypatch, capfd)


def test_a_divergence_says_so_if_another_version_wrote_the_log(tmp_path):
    def change(lines):
        lines[1]["again"] = True

    log = forged(
        stored("run")[0],
        tmp_path,
        lambda lines: lines[0].update(version=VERSION, revision=REVISION),
    )
    same = forged(log, tmp_path / "same", change)
    assert report("replay", same, status=1)["divergence"]["note"] is None
    older = forged(same, tmp_path / "older", lambda lines: lines[0].update(version="0.0.7"))
    said = f"Sandreel 0.0.7 wrote this log, and this is {VERSION}"
    assert said in command("replay", older, status=1)[0] and said in command("why", older)[0]


@pytest.mark.parametrize("log", STORED_LOGS, ids=lambda log: log.parent.name)
def test_reading_a_line_in_one_pass_gives_what_two_do(log):
    lines = log.read_bytes().splitlines()
    assert list(LogReader(log)) == [
        reader._upgraded(reader._decode_twice(line)[0]) for line in lines
    ]
