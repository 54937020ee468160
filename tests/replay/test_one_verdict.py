"""Every reader says the same of a fleet whose logs were tampered with."""

import json
import shutil
import zipfile

import pytest
import trio

import sandreel
from sandreel.cli import invoke
from sandreel.events import reader
from sandreel.viewer.library import Library
from tests.support.repos import make_repo
from tests.support.scenario import rechain, scripted


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    repo = make_repo(tmp_path_factory.mktemp("verdict") / "repo")

    async def fleet():
        async with sandreel.fleet("two", cwd=repo) as f:
            options = {"sandbox": sandreel.no_sandbox(), "prompt": "Go."}
            with pytest.raises(sandreel.AgentError):
                await f.run(name="bad", agent=scripted("exit 3"), **options)
            await f.run(name="good", agent=scripted('fin "$DONE"'), **options)
        return f.result

    result = trio.run(fleet)
    return {"fleet": result.log} | {run.name: run.log for run in result.runs}


@pytest.fixture
def logs(made, tmp_path_factory, monkeypatch):
    root = tmp_path_factory.mktemp("copy")
    runs = shutil.copytree(made["fleet"].parents[1], root / ".sandreel/runs")
    monkeypatch.chdir(root)
    return {name: runs / log.parent.name / log.name for name, log in made.items()}


@pytest.fixture
def ask(capsys):
    def command(*args):
        capsys.readouterr()
        status = invoke([*args, "--json"])
        return status, json.loads(capsys.readouterr().out)

    return command


def rewrite(log):
    rechain(log, lambda lines: lines[-1]["outcome"].update(status="completed", error=None))


def cut(log):
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:-2]))


def break_chain(log):
    log.write_bytes(log.read_bytes().replace(b'"seq":3,', b'"seq":3, '))


def remove(log):
    shutil.rmtree(log.parent)


@pytest.mark.parametrize("tamper", [rewrite, cut, break_chain, remove])
def test_all_readers_agree(logs, ask, tamper):
    tamper(logs["bad"])
    ids = {name: log.parent.name for name, log in logs.items()}
    state = "incomplete" if tamper is remove else "altered"
    listed = {row["id"]: row for row in ask("ls")[1]}
    audited = {row["id"]: row for row in ask("audit")[1]["runs"]}
    library = Library(logs["fleet"].parents[3])
    overview = {row["id"]: row for row in json.loads(library.get("overview"))["rows"]}
    for run in [ids["fleet"]] + [ids["bad"]] * (tamper is not remove):
        assert ask("verify", run)[1]["state"] == state
        assert (listed[run]["integrity"], audited[run]["seal"]) == (state, state)
        rows = listed[run], audited[run], overview[run], json.loads(library.get(f"run/{run}"))
        assert [row["status"] for row in rows] == ["damaged"] * 4
        for command in ("show", "why"):
            status, answer = ask(command, run)
            assert (status, answer["status"]) == (1, "damaged")
    members = ask("show", ids["fleet"])[1]["runs"]
    assert [run["status"] for run in members] == ["damaged", "completed"]
    assert listed[ids["good"]]["status"] == ask("show", ids["good"])[1]["status"] == "completed"


@pytest.mark.parametrize(
    ("name", "tamper"), [("bad", rewrite), ("bad", break_chain), ("fleet", break_chain)]
)
def test_an_altered_fleet_is_exported_whole_with_a_warning(logs, ask, name, tamper):
    tamper(logs[name])
    status, done = ask("export", logs["fleet"].parent.name)
    assert status == 0 and "altered" in done["warnings"][0]
    with zipfile.ZipFile(done["path"]) as archive:
        packed = [archive.read(one) for one in archive.namelist() if one.endswith(".jsonl")]
    assert sorted(packed) == sorted(log.read_bytes() for log in logs.values())


def test_a_log_that_lost_its_seal_says_so_wherever_it_is_shown(logs, ask):
    remove(logs["fleet"])
    rewrite(logs["bad"])
    run = logs["bad"].parent.name
    assert [row["integrity"] for row in ask("ls")[1] if row["id"] == run] == ["unsealed"]
    assert "has no seal" in ask("show", run)[1]["warnings"][-1]
    assert "has no seal" in ask("why", run)[1]["notes"][0]


def test_a_huge_file_with_no_line_break_is_refused(tmp_path, capsys, monkeypatch):
    assert reader.LONGEST_LINE == 256 << 20
    monkeypatch.setattr(reader, "LONGEST_LINE", 2 << 20)  # To read that much takes seconds.
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(3 << 30)
    assert invoke(["show", str(tmp_path / "huge")]) == 1
    assert "line 1: this line is over 2 MiB" in capsys.readouterr().err
