import json
import shutil
from functools import partial

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import sandreel
from sandreel import UsageError, verify_log
from sandreel.cli import invoke
from sandreel.events.keys import SigningKey, own_key
from tests.support.repos import make_repo
from tests.support.scenario import events, rechain, run, scripted

STRANGER = SigningKey(b"s" * 32)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A run, a run that was cut short and resumed twice, and a fleet with a warm sandbox."""
    repo = make_repo(tmp_path_factory.mktemp("sealed") / "repo")
    options = {"agent": scripted(":"), "sandbox": sandreel.no_sandbox(), "prompt": "Go."}

    async def fleet():
        async with sandreel.fleet("two", cwd=repo) as f:
            first = await f.run(**options)
            async with f.open_sandbox(sandbox=sandreel.no_sandbox()) as box:
                inner = await box.run(agent=scripted(":"), prompt="Go.")
        return {"fleet": f.result.log, "member": first.log, "box": box.log, "inner": inner.log}

    logs = trio.run(fleet) | {"run": trio.run(partial(run, repo, "say é")).log}
    cut = logs["crashed"] = trio.run(partial(run, repo, ":")).log
    for link in (2, 3):
        cut.write_bytes(b"".join(cut.read_bytes().splitlines(keepends=True)[:3]) + b'{"seq":4')
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(repo)
            assert invoke(["resume", logs["crashed"].parent.name]) == 0
        cut = logs[link] = cut.parent.with_suffix(f".{link}") / cut.name
    return logs


@pytest.fixture
def logs(made, tmp_path_factory, monkeypatch):
    """Copies, in a checkout that the command is run in."""
    root = tmp_path_factory.mktemp("copy")
    runs = shutil.copytree(made["run"].parents[1], root / ".sandreel/runs")
    monkeypatch.chdir(root)
    return {name: runs / log.parent.name / log.name for name, log in made.items()}


@pytest.fixture
def command(capsys):
    def verify(*args, status):
        capsys.readouterr()
        assert invoke(["verify", *map(str, args)]) == status
        return "".join(capsys.readouterr())

    return verify


def test_a_copied_file_carries_its_seal(made, tmp_path, command):
    copy = shutil.copy(made["run"], tmp_path / "any name")
    assert "sealed by your own key" in command(copy, status=0)
    report = json.loads(command(copy, "--json", status=0))
    assert (report["ok"], report["state"], report["key"]) == (True, "sealed", own_key().public)
    last = events(copy)[-1]
    assert (last["type"], last["seal"]["key"]) == ("RunEnded", own_key().public)


def test_an_archive_carries_the_seals_of_a_whole_fleet(logs, command):
    assert invoke(["export", logs["fleet"].parent.name, "--output", "fleet.zip"]) == 0
    shutil.rmtree(".sandreel")
    assert "3 other logs" in command("fleet.zip", status=0)


def test_every_bit_around_the_seal_counts(made, tmp_path):
    """Bit 5 gives hex its other spelling."""
    whole, copy = made["run"].read_bytes(), tmp_path / "copy"
    for at in range(whole.rindex(b'"prev"'), len(whole)):
        for bit in (1, 32):
            copy.write_bytes(whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :])
            found = verify_log(copy)
            assert (found.state, found.line) == ("altered", whole.count(b"\n")), (at, bit)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(data=st.data())
def test_any_changed_byte_is_reported_with_its_line(made, data):
    lines, copy = made["run"].read_bytes().splitlines(True), made["run"].parents[3] / "copy"
    number = data.draw(st.integers(0, len(lines) - 1) | st.just(len(lines) - 1))
    line = lines[number] = bytearray(lines[number])
    line[data.draw(st.integers(0, len(line) - 1))] ^= data.draw(st.integers(1, 255))
    copy.write_bytes(b"".join(lines))
    found = verify_log(copy)
    assert found.state == "altered" and found.line in (number + 1, number + 2)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(data=st.data())
def test_any_removed_added_or_moved_line_is_caught(made, data):
    lines, copy = made["run"].read_bytes().splitlines(True), made["run"].parents[3] / "copy"
    changed = list(lines)
    for _ in range(data.draw(st.integers(1, 3))):
        at, to = (data.draw(st.integers(0, len(changed) - 1)) for _ in range(2))
        how = data.draw(st.sampled_from(["remove", "move", "repeat", "blank"]))
        line = changed.pop(at) if how in ("remove", "move") else changed[at]
        if how != "remove":
            changed.insert(to + 1, b"\n" if how == "blank" else line)
    copy.write_bytes(b"".join(changed))
    cut = changed == lines[: len(changed)]
    expected = "sealed" if changed == lines else "unfinished" if cut else "altered"
    assert verify_log(copy).state == expected


def forge(lines):
    lines[0]["spec"]["prompt"]["text"] = "Something else."


def test_a_rewrite_cannot_keep_the_seal(logs, command):
    log = logs["run"]
    seal = log.read_bytes().rpartition(b',"seal"')[2]
    rechain(log, forge)
    log.write_bytes(log.read_bytes()[:-2] + b',"seal"' + seal)
    assert f"line {len(events(log))}: the seal does not fit" in command(log, status=1)


def test_a_stripped_seal_is_no_seal(logs, command):
    log = logs["run"]
    log.write_bytes(log.read_bytes().rpartition(b',"seal"')[0] + b"}\n")
    assert command(log, status=1).startswith("Ended, but unsealed")


def test_another_key_counts_only_once_it_is_trusted(logs, command, no_usable_key, tmp_path):
    rechain(logs["run"], forge, STRANGER)
    name, public = logs["run"].parent.name, STRANGER.public
    assert public in command(name, status=1) and verify_log(logs["run"]).state == "unknown_key"
    command(name, "--key", SigningKey(b"t" * 32).public, status=1)
    command(name, "--key", public, status=0)
    (tmp_path / "team").write_text(f"# Two keys\r\n{public} night shift\r\n", encoding="utf-8-sig")
    command(name, "--key", tmp_path / "team", status=0)
    assert not no_usable_key.exists()
    (no_usable_key / "trusted/folder").mkdir(parents=True)
    (no_usable_key / "trusted/ci.pub").write_text(f"# {public}\n")
    command(name, status=1)
    (no_usable_key / "trusted/ci.pub").write_text(public)
    assert "ci.pub" in command(name, status=0)


def test_a_public_key_is_printed_and_a_private_one_is_not_taken(logs, command, no_usable_key):
    assert command("--public-key", status=0) == own_key().public + "\n"
    private = no_usable_key / "seal.key"
    for bad in (private, private.read_text(), "ed25519:12", "nowhere", no_usable_key, ""):
        said = command("--key", bad, status=2)
        assert "--public-key" in said and private.read_text().split()[1] not in said


def test_a_head_hash_catches_even_the_holder_of_the_key(logs, command):
    log, head = logs["run"], verify_log(logs["run"]).hash
    assert "as you gave it" in command(log, "--head", head.upper(), status=0)
    rechain(log, forge, own_key())
    command(log, status=0)
    assert command(log, "--head", head, status=1).startswith("Altered")
    with pytest.raises(UsageError, match="64 hex digits"):
        verify_log(log, head=head[:12])


async def test_a_running_log_is_not_yet_good(repo):
    states = set()

    def look(record):
        if record.seq == 3:
            states.update(verify_log(log).state for log in repo.glob(".sandreel/runs/*/events.*"))

    await run(repo, ":", on_event=look)
    assert states == {"running"}


def test_a_fleet_is_checked_with_all_its_runs(logs, command):
    assert "3 other logs" in command(logs["fleet"].parent.name, status=0)


@pytest.mark.parametrize("name", ["member", "box", "inner"])
def test_a_missing_cut_swapped_or_resealed_member_is_caught(logs, name):
    log, whole = logs[name], logs[name].read_bytes()
    rechain(log, forge, own_key())
    cut = whole[: whole.rindex(b"\n", 0, -1) + 1]
    for content in (log.read_bytes(), cut, logs["run"].read_bytes(), b""):
        log.write_bytes(content)
        found = verify_log(logs["fleet"])
        assert found.state == "altered" and str(log) in found.problem
    log.unlink()
    found = verify_log(logs["fleet"])
    assert (found.state, found.missing) == ("incomplete", [log.parent.name])


def test_a_sealed_log_in_the_place_of_another_is_caught(logs, command):
    shutil.copy(logs["run"], logs["member"])
    assert "in the place of" in command(logs["member"].parent.name, status=1)


def test_each_member_needs_a_trusted_seal_of_its_own(logs):
    old = verify_log(logs["member"]).hash
    rechain(logs["member"], forge, STRANGER)
    text = logs["fleet"].read_text().replace(old, verify_log(logs["member"]).hash)
    logs["fleet"].write_text(text)
    rechain(logs["fleet"], lambda lines: None, own_key())
    assert verify_log(logs["fleet"]).state == "unknown_key"
    assert verify_log(logs["fleet"], keys=STRANGER.public).state == "sealed"


def test_the_runs_of_a_crashed_fleet_are_checked_though_it_gives_no_hash(logs):
    count = events(logs["fleet"], "CallAdmitted")[0]["seq"]
    logs["fleet"].write_bytes(b"".join(logs["fleet"].read_bytes().splitlines(True)[:count]))
    assert verify_log(logs["fleet"]).state == "unfinished"
    logs["member"].write_text(logs["member"].read_text().replace("Go.", "No."))
    assert verify_log(logs["fleet"]).state == "altered"


def test_an_id_in_a_log_leads_nowhere_else(logs):
    outside = f"../runs/{logs[2].parent.name}"
    rechain(logs[3], lambda lines: lines[0]["spec"]["parent"].update(run_id=outside), own_key())
    assert verify_log(logs[3]).missing == [outside]


def test_a_sealed_successor_vouches_for_crashed_logs(logs, command):
    name = logs["crashed"].parent.name
    assert "vouches for 2 crashed logs" in command(name, status=0)
    assert command(logs["crashed"], status=1).startswith("Unfinished")
    rechain(logs[3], lambda lines: None, STRANGER)
    assert [other.state for other in verify_log(logs[3]).named] == ["unfinished"] * 2
    logs["crashed"].write_bytes(b"".join(logs["crashed"].read_bytes().splitlines(True)[:2]))
    assert command(name, status=1).startswith("Altered")
    shutil.rmtree(logs[2].parent)
    assert command(name, status=1).startswith("Incomplete")
