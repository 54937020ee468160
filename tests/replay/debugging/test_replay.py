import shutil

import pytest

from sandreel import codex, replay_log, verify_log
from sandreel.actors.agent import machine
from sandreel.actors.supervisor.lifecycle import Lifecycle
from sandreel.replay.debugging.recompute import _alike
from tests.api.test_run import Own
from tests.support.repos import write
from tests.support.scenario import cli, cli_json, events, rechain, run


@pytest.fixture(scope="module")
def original(recorded):
    script = 'work a; [ $(start) = 1 ] || { fin "$DONE"; sleep 600; }'
    options = {"prompt_file": "!`echo made`", "max_iterations": 3, "grace": 0.1}
    log = recorded.make("two iterations", script, **options)
    assert verify_log(log).state == "sealed"
    return log


@pytest.fixture
def log(original, tmp_path):
    """A copy of a run's log, alone in a folder."""
    (tmp_path / "empty").mkdir()
    return shutil.copy(original, tmp_path / "empty")


def test_a_log_replays_with_no_repository_git_or_engine(log, tmp_path):
    report = cli_json(tmp_path / "empty", "replay", "events.jsonl", env={"PATH": "/nonexistent"})
    assert (report["ok"], report["unchecked"], report["result"]["status"]) == (True, 0, "completed")
    assert report["decisions"] == sum("cause" in event for event in events(log))


def test_replay_notices_a_changed_supervisor(log):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Lifecycle, "_is_over", lambda self: bool(self._iterations))
        found = replay_log(log).divergence
    assert found.seq == events(log, "IterationStarted")[1]["seq"]
    assert (found.recorded["type"], found.recomputed["type"]) == (
        "IterationStarted",
        "TeardownRequested",
    )


def test_replay_notices_a_changed_timer(log):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "GRACE_CAP", 0.5)
        found = replay_log(log).divergence
    assert (found.actor, found.recorded["type"]) == ("agent", "GraceExpired")


def test_a_forged_log_with_a_good_chain_shows_both_sides(log, tmp_path):
    def forge(lines):
        next(line for line in lines if line.get("text") == "made\n")["text"] = "fake\n"

    rechain(log, forge)
    assert verify_log(log).state == "unsealed"
    *_, where, recorded, recomputed = cli(tmp_path, "replay", log, status=1).stdout.splitlines()
    assert where.endswith("where the expander gave another PromptExpanded.text:")
    assert (recorded, recomputed) == ('  recorded   "made"', '  recomputed "fake"')


def test_a_forged_outcome_is_noticed(log):
    rechain(log, lambda lines: lines[-1]["outcome"].update(commits=[]))
    found = replay_log(log).divergence
    assert found.recomputed["outcome"]["commits"] and found.field == ("outcome", "commits")


def test_a_log_cut_after_any_line_is_unfinished_and_no_divergence(log, tmp_path):
    lines = open(log, "rb").readlines()  # noqa: SIM115
    for count in range(1, len(lines)):
        (tmp_path / "cut").write_bytes(b"".join(lines[:count]) + lines[count][:20])
        report = replay_log(tmp_path / "cut")
        assert (report.divergence, report.finished, report.events) == (None, False, count)
    assert "Unfinished" in cli(tmp_path, "verify", "cut", status=1).stdout


def test_damage_is_reported_with_its_line(log, tmp_path):
    write(tmp_path, {"bad": open(log).read().replace("SetupFinished", "SetupFinishes")})  # noqa: SIM115
    line = events(log, "SetupFinished")[0]["seq"]
    assert f"line {line} was changed" in cli(tmp_path, "verify", "bad", status=1).stdout
    assert f"line {line + 1}" in cli(tmp_path, "replay", "bad", status=1).stderr


class Deaf(Own):
    def parser(self, turn):
        return codex().parser(turn)


async def test_an_agent_of_the_users_own_is_checked_only_when_supplied(repo):
    result = await run(repo, "", agent=Own())
    assert replay_log(result.log).unchecked == 2
    assert replay_log(result.log, [Own()]).unchecked == 0
    assert replay_log(result.log, [Own("another argv")]).divergence is None
    assert replay_log(result.log, [Deaf()]).divergence.actor == "agent"
    report = cli_json(".", "replay", result.log, "--adapter", "tests.api.test_run:Own")
    assert (report["ok"], report["unchecked"]) == (True, 0)


@pytest.mark.parametrize(
    ("recorded", "recomputed", "alike"),
    [
        ("a [secret:A:1] b", "a value b", True),
        ("a [secret:A:1]", "a [secret:A:1]; other", False),
        ("[secret:A:1]", "[secret:B:1]", False),
        ("[secret:A:1]", "", False),
        ("a [secret:A:1] b", "a value c", False),
    ],
)
def test_only_a_mask_that_replay_could_not_make_stands_for_text(recorded, recomputed, alike):
    assert _alike(recorded, recomputed) is alike


def test_a_landing_that_ignores_its_guards_does_not_replay(recorded, monkeypatch):
    log = recorded["protected_path"]
    monkeypatch.setattr("sandreel.actors.landing.guards.refusal", lambda *_: None)
    found = replay_log(log).divergence
    assert (found.actor, found.recomputed["type"]) == ("landing", "MoveRequested")
