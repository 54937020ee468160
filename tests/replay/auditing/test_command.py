import csv
import io
import json
import os

import pytest

from sandreel.cli.spreadsheet import as_cell
from sandreel.replay.auditing.audit import audit
from tests.replay.auditing.history import (
    LONG,
    command,
    log_of,
)
from tests.support.scenario import events, rechain


def _set(kind, **fields):
    return lambda lines: next(one for one in lines if one["type"] == kind).update(fields)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda log: log.write_bytes(b""),
        lambda log: log.write_bytes(b"\xff\n"),
        lambda log: (log.unlink(), os.mkfifo(log)),
        lambda log: (log.unlink(), log.symlink_to(log)),
        lambda log: rechain(log, _set("AgentRequested", agent=7)),
        lambda log: rechain(log, _set("RunStarted", time="2026-01-01T00:00:00")),
        lambda log: rechain(log, _set("RunStarted", time="0001-01-01T00:00:00Z")),
    ],
)
def test_one_bad_log_is_reported_with_the_rest(history, copy, capsys, spoil):
    spoil(log_of(copy, history.wild.run_id))
    listed = {e["id"]: e["status"] for e in json.loads(command(capsys, "ls", "--json").out)}
    assert len(listed) == 6 and listed[history.wild.run_id] == "damaged"
    found = json.loads(command(capsys, "audit", "--show", "all", "--json", status=1).out)
    assert [one["run_id"] for one in found["findings"]] == [history.wild.run_id]
    assert found["totals"][-1]["usage"]["cost_usd"] == 1.375


def test_absurd_costs_are_findings(history, copy, capsys):
    def inflate(lines):
        for line in lines:
            if line["type"] == "AgentFinished":
                line["usage"]["cost_usd"] = 1.7e308

    rechain(log_of(copy, history.mixed.run_id), inflate)
    (copy / ".sandreel/policy.toml").write_text("max_run_usd = 5")
    assert "run_cost" in command(capsys, "audit", status=1).out


def test_the_command_fails_on_a_finding_in_every_form(history, copy, capsys):
    assert command(capsys, "audit").out.endswith(
        "were checked.\n5 runs and 1 fleet audited: 0 findings.\n"
    )
    (copy / ".sandreel/policy.toml").write_text('forbidden_commands = ["git push"]')
    wild, seq = history.wild.run_id, events(history.wild.log, "ToolCalled")[0]["seq"]
    table = command(capsys, "audit", wild, status=1).out
    assert LONG in table and history.wild.commits[0] in table and "a-secret-value" not in table
    assert [wild, str(seq), "forbidden_command"] in [line.split()[:3] for line in table.split("\n")]
    assert not json.loads(command(capsys, "audit", "--json", status=1).out)["ok"]
    printed = command(capsys, "audit", "--csv", status=1)
    row = list(csv.DictReader(io.StringIO(printed.out)))[-1]
    assert (row["name"], row["prompt"][:5], row["cost_usd"]) == ("'=1+1", "'=SUM", "2.0")
    assert row["cache_read_tokens"] == "" and "forbidden_command" in printed.err
    for part in ("prompts", "actions", "files", "commits", "totals", "findings"):
        text = command(capsys, "audit", "--csv", "--show", part, status=1).out
        head, *rows = csv.reader(io.StringIO(text))
        assert {len(row) for row in rows} == {len(head)}


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--since", "01/02/2026"], "give a day"),
        (["--since", "1h", "--until", "2h"], "swap them"),
        (["--status", "complete"], "did you mean 'completed'"),
        (["--csv", "--show", "all"], "one list"),
        (["--policy", "nowhere.toml"], "does not exist"),
        (["--accept", "altered"], "no `accept` value"),
        (["nothing"], "no run or log"),
    ],
)
def test_bad_usage(copy, capsys, args, said):
    assert said in command(capsys, "audit", *args, status=2).err


def test_text_stays_text_in_a_spreadsheet():
    formulas = ["=1+1", "+a", "-rf", "@a", " =a", "\ta", "\n=a", "\uff1da", "'a"]
    values = ["007", "12345e6789", "1" * 40, "1/2", "2026-12-31", "dec1", "Mar 3", "5%", "TRUE"]
    for text in (*formulas, *values, "1:30 PM", "$5", "#N/A", "Friday, March 3, 2026"):
        assert as_cell(text) == f"'{text}"
    for text in ("a0695862c0", "51fe94aea6", "main", "git push\n=1", "may", ""):
        assert as_cell(text) == text
    assert as_cell("\r\x1b=a") == "?=a" and as_cell("\r=a") == "'=a"


@pytest.mark.parametrize("letter", ["x", "\U0001f600"])
def test_text_that_no_cell_can_hold_is_cut_and_says_so(letter):
    cell = as_cell(f"={letter * 40_000}=1+1")
    assert cell.startswith(f"'={letter * 10_000}") and cell.endswith("--json has all]")
    assert len(cell.encode("utf-16-le")) // 2 <= 32_767
    assert as_cell("x" * 30_000) == "x" * 30_000


def test_an_account_with_no_home_does_without_a_cache(copy, capsys, monkeypatch):
    for name in ("XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert len(json.loads(command(capsys, "ls", "--json").out)) == 6
    assert command(capsys, "audit").out.endswith("5 runs and 1 fleet audited: 0 findings.\n")
    assert os.listdir(copy) == [".sandreel"]


def test_an_archive_is_audited_without_its_repository(history, copy, capsys, tmp_path, monkeypatch):
    command(capsys, "export", history.fleet, "--output", tmp_path / "night.zip")
    here = audit(history.fleet)
    monkeypatch.chdir(tmp_path)
    there = audit("night.zip")
    assert there.ok and (there.totals, there.actions) == (here.totals, here.actions)
    assert len(there.runs) == 4
