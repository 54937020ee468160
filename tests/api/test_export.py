import contextlib
import io
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
import trio

import sandreel
from sandreel.api.maintenance import export as exporting
from sandreel.cli import invoke
from sandreel.replay.logs import archive
from sandreel.replay.lookup import resolve
from tests.support.repos import git, make_repo
from tests.support.scenario import logs, rechain, run, scripted, wait_until

# A window title, a C1 control and a change of direction.
HOSTILE = "\x1b]0;owned\x07\x9b2J\u202e"
MANIFEST = {archive.MANIFEST: '{"format": 1, "run": "a1"}'}


@pytest.fixture(scope="module")
def _fleet(tmp_path_factory):
    """A resumed fleet with a warm sandbox, in a repository that has another run too."""
    repo = make_repo(tmp_path_factory.mktemp("exported") / "repo")

    async def make():
        await run(repo, "fin ok")
        async with sandreel.fleet(HOSTILE, cwd=repo) as f:
            pass
        async with (
            sandreel.fleet(HOSTILE, cwd=repo, resume=f.id) as f,
            f.open_sandbox(sandbox=sandreel.no_sandbox()) as box,
        ):
            agent = sandreel.command("cat; exit 1")
            await f.map(lambda _: box.run(name=HOSTILE, prompt=HOSTILE, agent=agent), [1])
        return f

    return repo, trio.run(make)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(*args, status=0):
        found = invoke(list(map(str, args)))
        shown = "".join(capsys.readouterr())
        assert found == status, shown
        return shown

    return call


def zipped(path, members, **options):
    with zipfile.ZipFile(path, "w", **options) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def test_reading_commands_take_an_archive_where_there_is_no_repository(
    _fleet, command, tmp_path, monkeypatch
):
    repo, f = _fleet
    done = json.loads(command("export", f.log, "--json"))
    assert done["path"] == f"{f.id[:-2]}.sandreel.zip"
    assert len(done["logs"]) == len(logs(repo)) - 1 == 4
    assert stat.S_IMODE(os.stat(done["path"]).st_mode) == 0o600
    assert [log.read_bytes() for log in resolve(done["path"], tmp_path)][1] == f.log.read_bytes()

    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    failed = f.result.runs[0]
    for name, run_id in (
        (done["path"], f.id),
        (f"{done['path']}/{failed.run_id[:6]}", failed.run_id),
    ):
        shown = json.loads(command("show", name, "--json"))
        assert shown.get("run_id", shown.get("fleet_id")) == run_id
        for reader in (
            ["show"],
            ["events"],
            ["replay"],
            ["verify"],
            ["why"],
            ["audit"],
            ["diff", name],
        ):
            for form in ([], ["--json"]):
                text = command(*reader, name, *form)
                assert text and not set(text) & set("\x1b\x07\x9b\u202e"), (reader, form)
                assert "sandreel-archive-" not in text, (reader, form)  # That folder is gone.
        assert json.loads(command("why", shown["log"], "--json"))["log"] == shown["log"]
    assert f"{done['path']}/{failed.run_id}" in command("show", name)
    assert "has no run 'zz'" in command("show", f"{done['path']}/zz", status=2)
    monkeypatch.undo()
    monkeypatch.chdir(repo)
    assert "its own repository" in command("resume", tmp_path / done["path"], status=2)
    assert os.listdir(tmp_path) == [done["path"]]


@pytest.mark.parametrize(("format", "opening"), [("html", b"<!"), ("otlp", b"{")])
def test_the_other_formats_hold_every_run(_fleet, command, tmp_path, format, opening):
    command("export", _fleet[1].log, "--format", format)
    [content] = [path.read_bytes() for path in tmp_path.iterdir()]
    assert content.startswith(opening) and _fleet[1].result.runs[0].run_id.encode() in content
    assert "Only an archive" in command("export", "--format", format, "--commits", status=2)


def test_no_file_is_replaced_unasked_or_left_half_written(_fleet, command, tmp_path, monkeypatch):
    log, out = _fleet[1].log, tmp_path / "out"
    out.write_text("mine")
    (tmp_path / "dangling").symlink_to("elsewhere")
    for path, more, words in [
        (out, [], "--force"),
        ("dangling", [], "--force"),
        (log, ["--force"], "the log itself"),
        ("no/out", [], "not a writable folder"),
        (out, ["--force", "--commits"], "not in a git repository"),
    ]:
        assert words in command("export", log, "-o", path, *more, status=2)

    def fill_the_disk(file, *_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(exporting, "write_archive", fill_the_disk)
        for path in (out, "new"):
            assert "make room" in command("export", log, "-o", path, "--force", status=2)
    assert (sorted(os.listdir(tmp_path)), out.read_text()) == (["dangling", "out"], "mine")
    command("export", log, "-o", out, "--force")
    assert archive.is_archive(out)


def test_only_logs_are_unpacked_and_only_as_plain_files(_fleet, tmp_path):
    link = zipfile.ZipInfo("link/events.jsonl")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    tricks = [f"{tmp_path}/out/events.jsonl", "../events.jsonl", "a1/../../x", "a1/stop", "./x"]
    members = {"a1/events.jsonl": "", link: str(_fleet[1].log)} | dict.fromkeys(tricks, "x")
    [log] = resolve(zipped(tmp_path / "a.zip", MANIFEST | members).name, tmp_path)
    unpacked = [path for path in log.parents[1].rglob("*") if not path.is_dir()]
    assert sorted(unpacked) == [log, log.parents[1] / link.filename]
    assert not any(path.is_symlink() for path in unpacked) and os.listdir(tmp_path) == ["a.zip"]


def test_an_id_in_a_log_leads_to_no_other_folder(_fleet, command, tmp_path):
    _, f = _fleet
    private = f.result.runs[0].log.parent
    log = shutil.copytree(f.log.parent, tmp_path / "runs" / f.id) / f.log.name
    shutil.copytree(private, tmp_path / "private")
    for run_id in ("../private", str(tmp_path / "private"), "x" * 5000, "\0"):

        def point_away(lines, run_id=run_id):
            for line in lines:
                for holder in (line, line.get("call", {}), *line.get("runs", ())):
                    if "run_id" in holder:
                        holder["run_id"] = run_id

        rechain(log, point_away)
        assert json.loads(command("export", log, "--force", "--json"))["logs"] == [f.id]
        assert "private/events" not in command("show", log, "--json")
    rechain(log, lambda lines: lines[0]["spec"].update(fleet_id="../../x"))
    assert "an id that no run can have" in command("export", log, status=2)


def test_a_bad_archive_gets_a_sentence(command, tmp_path, monkeypatch):
    path, log = tmp_path / "a.zip", {"a1/events.jsonl": "0" * 5000}
    for members, options, words in [
        (log, {}, "not an archive of Sandreel's"),
        ({archive.MANIFEST: "[["}, {}, "is damaged"),
        ({archive.MANIFEST: '{"format": 2, "run": ""}'}, {}, "newer Sandreel"),
        ({archive.MANIFEST: '{"format": 1, "run": "/etc"}'}, {}, "has no run '/etc'"),
        (MANIFEST | log, {"compression": zipfile.ZIP_BZIP2}, "unknown way"),
        (MANIFEST | log | {"A1/events.jsonl": ""}, {}, "two files of one name"),
    ]:
        assert words in command("show", zipped(path, members, **options), status=2)
    whole = zipped(path, MANIFEST | log, compression=zipfile.ZIP_DEFLATED).read_bytes()
    for lie, words in [(archive.MOST_BYTES, "holds over 1 GiB"), (10, "is damaged")]:
        path.write_bytes(whole.replace((5000).to_bytes(4, "little"), lie.to_bytes(4, "little")))
        assert words in command("show", path, status=2)
    monkeypatch.setattr(archive, "_private_folder", lambda: Path(tempfile.mkdtemp(dir=tmp_path)))
    for at in range(4, len(whole)):
        for damaged in (whole[:at], whole[:at] + b"\xff" + whole[at + 1 :]):
            path.write_bytes(damaged)
            with contextlib.suppress(sandreel.UsageError):
                assert resolve(path.name, tmp_path)[0].read_text() == "0" * 5000


@pytest.mark.slow
@pytest.mark.parametrize("end", [None, signal.SIGKILL])
def test_nothing_stays_in_the_temp_folder(tmp_path, end):
    path, temp = zipped(tmp_path / "a.zip", MANIFEST | {"a1/events.jsonl": ""}), tmp_path / "temp"
    temp.mkdir()
    code = (
        f"from sandreel.replay.logs.archive import *; unpack(Path({str(path)!r})); print(); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = os.environ | {"TMPDIR": str(temp), "PATH": ""}
    with subprocess.Popen([sys.executable, "-uc", code], env=env, **pipes) as reader:
        reader.stdout.readline()
        assert len(list(temp.glob("*/a1/events.jsonl"))) == 1
        reader.send_signal(end) if end else reader.communicate(b"\n")
    wait_until(lambda: not os.listdir(temp), seconds=60 if end else 0)


def test_a_dash_is_stdout_unless_that_is_a_terminal(_fleet, tmp_path, monkeypatch, capsysbinary):
    log = _fleet[1].log
    monkeypatch.chdir(tmp_path)
    assert invoke(["export", str(log), "-o", "-"]) == 0
    with zipfile.ZipFile(io.BytesIO(capsysbinary.readouterr().out)) as piped:
        assert piped.read(f"{log.parent.name}/events.jsonl") == log.read_bytes()
    assert invoke(["export", str(log), "-o", "-", "--format", "otlp"]) == 0
    assert "resourceSpans" in json.loads(capsysbinary.readouterr().out)
    assert invoke(["export", str(log), "-o", "-", "--json"]) == 2
    assert b"give one" in capsysbinary.readouterr().err
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert invoke(["export", str(log), "-o", "-"]) == 2
    shown = capsysbinary.readouterr()
    assert b"is a terminal" in shown.err and not shown.out and not list(tmp_path.iterdir())


@pytest.mark.parametrize("rechained", [False, True])
def test_an_altered_log_is_packed_with_a_warning(_fleet, command, tmp_path_factory, rechained):
    repo, f = _fleet
    runs = shutil.copytree(repo / ".sandreel/runs", tmp_path_factory.mktemp("altered") / "runs")
    assert "warning" not in command("export", runs / f.id)
    log = runs / f.result.runs[-1].run_id / "events.jsonl"
    if rechained:
        rechain(log, lambda lines: lines[1].update(actor="other"))
    else:
        log.write_bytes(log.read_bytes().replace(b"exit 1", b"exit 0"))
    shown = command("export", runs / f.id, "--force")
    assert f"warning: A log was altered. {log}" in shown and "Wrote" in shown


async def test_commits_that_hold_a_secret_are_not_packed(repo, tmp_path):
    options = {"sandbox": sandreel.no_sandbox(), "prompt": "Go.", "env": {"MY_TOKEN": "x9Qw3LmZp0"}}
    async with sandreel.fleet("two", cwd=repo) as f:
        agents = [scripted("work a"), scripted('work b "$MY_TOKEN"')]
        good, bad = await f.map(lambda agent: f.run(agent=agent, **options), agents)
    done = await sandreel.export(f.id, tmp_path, commits=True, cwd=repo)
    assert done.warnings == [f"The commits of {bad.run_id} hold a secret, and are left out."]
    with zipfile.ZipFile(done.path) as packed:
        [bundle] = (packed.extract(n, tmp_path) for n in packed.namelist() if "bundle" in n)
    git(other := make_repo(tmp_path / "other"), "bundle", "unbundle", bundle)
    objects = git(other, "cat-file", "--batch-all-objects", "--batch-check")
    assert good.commits[0] in objects
    assert git(repo, "rev-parse", f"{bad.saved_ref}:b") not in objects
    with pytest.raises(sandreel.UsageError, match="hold a secret"):
        await sandreel.export(bad.run_id, tmp_path, commits=True, cwd=repo)
