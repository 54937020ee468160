"""The Queue machine, with runs that answer at once and checks that end in rounds."""

from datetime import UTC, datetime

import pytest

from sandreel.actors.queue.machine import QueueMachine
from sandreel.events import fleet, queue
from sandreel.events.base import Record
from sandreel.events.queue import Place, Report
from sandreel.events.spec import Budget
from tests.simulation.night import play_night


class Runs:
    """A commit is the string of the one-letter runs in it. The check fails on any of `faults`."""

    def __init__(self, max_checks=None, faults=(), groups=None, shares_ports=False):
        spec = fleet.FleetSpec(
            fleet_id="f",
            name="f",
            repository="/",
            branch="main",
            max_parallel=4,
            max_checks=max_checks,
            budget=Budget(),
            origin=fleet.Origin(cwd="/"),
            nonce="0",
        )
        self._machine, self._faults, self._groups = QueueMachine(spec), faults, groups or {}
        self._shares_ports, self._inbox = shares_ports, []
        self.tip, self.moves, self.rounds, self.ended = "-", [], [], {}
        self.checking, self.places, self.freed = {}, {}, []
        self.moving, self.move_at_once = None, True

    def join(self, keys):
        for key in keys:
            self.tell(key, Report("joined", "main", None, None, True, 1, self._shares_ports))

    def tell(self, key, report):
        self.hear(queue.ReportReceived(key, key, report))

    def hear(self, event):
        self._inbox.append(event)
        while self._inbox:
            record = Record(1, datetime.now(UTC), 0, "script", self._inbox.pop(0))
            for decision in self._machine.take(record):
                match decision:
                    case queue.OrderGiven(key, order):
                        if report := self._obey(key, order):
                            self._inbox.append(queue.ReportReceived(key, key, report))
                    case queue.PlacesChanged(places):
                        self.places |= {one.key: one.place for one in places}
                    case queue.SlotFreed(key):
                        self.freed.append(key)

    def _obey(self, key, order):
        match order.kind:
            case "lead" | "build":
                onto = order.commit or self.tip
                return Report("built", None, onto, onto + key, True, self._groups.get(key, 1))
            case "check":
                self.checking[key] = order.commit
            case "call_off":
                return self.checking.pop(key, None) and Report("called_off")
            case "move" if not self.move_at_once:
                self.moving = key
            case "move":
                self.tip = order.commit
                self.moves.append(order.commit[1:])
                return Report("moved")
            case _:
                self.ended[key] = order.kind
                self.checking.pop(key, None)
                return Report("left")
        return None

    def end_checks(self):
        ending, self.checking = self.checking, {}
        self.rounds.append([commit[1:] for commit in ending.values()])
        for key, commit in ending.items():
            bad = any(set(fault) <= set(commit) for fault in self._faults)
            self.tell(key, Report("failed" if bad else "passed"))

    def finish(self):
        while self.checking:
            self.end_checks()
        return "".join(key for key, how in self.ended.items() if how == "at_fault")


def test_those_who_wait_during_a_check_land_together_and_free_their_slots():
    runs = Runs(max_checks=1)
    runs.join("abcd")
    assert runs.freed == ["b", "c", "d"] and runs.places["c"] == Place(3, "max_checks")
    runs.end_checks()
    assert [runs.places[key] for key in "bd"] == [Place(1, "check", "d"), Place(3, "own_check")]
    assert (runs.finish(), runs.moves, runs.rounds) == ("", ["a", "abcd"], [["a"], ["abcd"]])


@pytest.mark.parametrize("max_checks", [1, 3, 20])
@pytest.mark.parametrize(
    ("faults", "at_fault"),
    [("a", "a"), ("e", "e"), ("cdh", "cdh"), (["bg"], "g"), (["bg", "b"], "b")],
)
def test_only_the_run_at_fault_is_told_and_the_others_land(max_checks, faults, at_fault):
    runs = Runs(max_checks, faults)
    runs.join("abcdefgh")
    assert runs.finish() == at_fault
    assert runs.tip[1:] == "".join(key for key in "abcdefgh" if key not in at_fault)
    assert max(map(len, runs.rounds)) <= max_checks
    assert set(runs.moves) <= {commit for round in runs.rounds for commit in round}


def test_far_back_in_a_long_queue_a_run_keeps_its_slot_until_it_has_moved_up():
    runs = Runs(1)
    runs.join(keys := [chr(0x100 + number) for number in range(110)])
    assert runs.freed == keys[1:100]
    runs.end_checks()
    runs.end_checks()
    assert runs.freed == keys[1:]


def test_one_check_at_a_time_finds_the_fault_by_halves():
    runs = Runs(1, "k")
    runs.join("abcdefghijklmnopq")
    assert runs.finish() == "k" and len(runs.rounds) == 1 + 1 + 4 + 1


def test_on_a_red_branch_the_chain_shrinks_and_wastes_few_checks():
    runs = Runs(1, "-")
    runs.join(keys := [chr(0x100 + number) for number in range(60)])
    assert runs.finish() == "".join(keys) and len(runs.rounds) < 60 + 15


@pytest.mark.parametrize(
    ("max_checks", "shares_ports", "at_once"), [(None, False, 4), (None, True, 1), (3, True, 3)]
)
def test_how_many_checks_run_at_once(max_checks, shares_ports, at_once):
    runs = Runs(max_checks, shares_ports=shares_ports)
    runs.join("abcdef")
    assert len(runs.checking) == at_once


@pytest.mark.parametrize(("group", "moves"), [(2, ["a", "abc", "abcde"]), (None, None)])
def test_a_pass_lands_only_runs_with_the_same_check(group, moves):
    runs = Runs(1, groups={"d": group, "e": group})
    runs.join("abcde")
    runs.finish()
    assert runs.moves == (moves or ["a", "abc", "abcd", "abcde"])


def test_a_run_that_withdraws_is_left_out_unless_the_branch_is_already_moving():
    runs = Runs(1)
    runs.join("abcd")
    runs.end_checks()
    runs.tell("b", Report("withdrawn"))
    assert list(runs.checking.values()) == ["-acd"]
    runs.move_at_once = False
    runs.end_checks()
    runs.tell("d", Report("withdrawn"))
    assert "d" not in runs.ended
    runs.tell(runs.moving, Report("moved"))
    assert runs.ended == {"a": "landed", "b": "released", "c": "landed", "d": "landed"}


def test_a_run_that_dies_in_its_check_holds_nobody_up():
    runs = Runs(1)
    runs.join("abc")
    del runs.checking["a"]
    runs.hear(fleet.CallEnded(fleet.Call(key="a", kind="run", request="", number=0)))
    assert (runs.finish(), runs.moves) == ("", ["bc"])


def test_checks_outside_the_line_take_their_turn_and_none_is_run_on_what_has_just_passed():
    runs = Runs(1)
    runs.join("a")
    runs.tell("x", Report("wants_check", "own-branch", group=1))
    runs.join("b")
    runs.end_checks()
    assert list(runs.checking) == ["x"] and runs.freed == ["x", "b"]
    for key, group in (("y", 1), ("z", 2)):
        runs.tell(key, Report("wants_check", "main", commit="-a", group=group))
    assert runs.ended == {"a": "landed", "y": "known_good"}


def test_a_simulated_night_lands_everything_in_a_fraction_of_the_time_of_its_checks():
    morning = play_night(seed=1, runs=60)
    assert morning.told == 4
    assert morning.hours < 60 * 5 / 60 / 3 and morning.moves < 60
