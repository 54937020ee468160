"""Each actor's state at a point of a log, read from the real machines as JSON values.

The machines keep their state private and know nothing of being looked at. Only this module
reaches into them. A script's phase is the name of the generator in which it waits.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from sandreel.actors.agent.machine import AgentMachine
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.actors.expander.machine import ExpanderMachine
from sandreel.actors.fleet.machine import FleetMachine
from sandreel.actors.gateway.machine import GatewayMachine
from sandreel.actors.landing.machine import LandingMachine
from sandreel.actors.machine import Player
from sandreel.actors.sandbox.machine import SandboxMachine
from sandreel.actors.supervisor.machine import SupervisorMachine
from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandOutput
from sandreel.events.fleet import FleetEnded
from sandreel.events.life import RunEnded, RunStarted
from sandreel.events.reader import LogReader
from sandreel.events.values import Usage
from sandreel.replay.debugging.recompute import Replayer

State: TypeAlias = dict[str, Any]
States: TypeAlias = dict[str, State]

LAST_WORDS = 200
MOST_NAMES = 20
PHASES = {
    "set_up": "setting up",
    "_set_up": "setting up",
    "require_programs": "looking for the check's programs",
    "_take_over": "taking over from the crashed run",
    "load_conversation": "loading the conversation",
    "attempt": "refreshing the workspace",
    "_turn": "waiting for the agent",
    "_get_output": "validating the output",
    "save_as": "saving the work",
    "pass_hooks": "running the git hooks",
    "_hold": "landing",
    "restore": "restoring the workspace",
    "land": "landing",
    "recover": "waiting to restart",
    "_wait_for_quota": "waiting for the quota",
    "hold": "holding the sandbox",
    "keep_conversation": "keeping the conversation",
    "collect": "collecting files",
    "_wind_up": "winding up",
    "_make_workspace": "making the workspace",
    "_run_hooks": "running a hook",
}
LANDING_PHASES = {"run": "running the check", "_keep": "keeping the work on a branch"}


def _scripts(player: Player) -> dict[str, Any]:
    """The frames of the generators that are under way, by name, outermost first."""
    frames: dict[str, Any] = {}
    script: Any = player._script
    while script is not None and script.gi_frame:
        frames[script.__name__] = script.gi_frame
        script = script.gi_yieldfrom
    return frames


def _phase(scripts: dict[str, Any], otherwise: str) -> str:
    return next((PHASES[name] for name in reversed(scripts) if name in PHASES), otherwise)


def _awaited(player: Player) -> list[str]:
    return [kind.__name__ for kind in player._awaited]


def _usage(usage: Usage) -> State:
    fields = msgspec.structs.asdict(usage).items()
    return {key: value for key, value in fields if value is not None and value is not False}


def _supervisor(machine: SupervisorMachine) -> State:
    scripts, context = _scripts(machine._player), machine._context
    state: State = {
        "phase": _phase(scripts, "working" if scripts else "ended"),
        "waits_for": _awaited(machine._player),
    }
    if "PromptExpanded" in state["waits_for"]:
        state["phase"] = "waiting for the prompt"
    if "_iterate" in scripts:
        local = scripts["_iterate"].f_locals
        state |= {"iteration": local.get("number"), "attempt": local.get("attempt")}
    if "live" in scripts:
        life = scripts["live"].f_locals["self"]
        state |= {
            "iterations_done": len(life._iterations),
            "restarts": len(life._restarts._times),
            "agent": life._restarts.agent_spec.name if context.spec.agents else None,
            "last_good_commit": life._work.good.head,
            "commits_landed": len(life._work.own),
            "may_hold_unsaved_work": life._work.unsaved,
        }
    return state | {"usage": _usage(context.usage), "stopping": context.halt and context.halt.kind}


def _sandbox(machine: SandboxMachine) -> State:
    running, scripts = list(machine._running), _scripts(machine._player)
    phase = _phase(scripts, "running commands" if running else "idle")
    return {
        "phase": "starting the sandbox" if phase == PHASES["_set_up"] else phase,
        "waits_for": _awaited(machine._player) or (["CommandExited"] if running else []),
        "running": running[:MOST_NAMES],
        "hooks_run": machine._hooks_run,
        "bytes_printed": machine._printed,
    }


def _landing(machine: LandingMachine) -> State:
    scripts, stop = _scripts(machine._player), machine._context.stop
    phase = next((LANDING_PHASES[name] for name in scripts if name in LANDING_PHASES), None)
    return {
        "phase": phase or ("in the merge queue" if scripts else "idle"),
        "waits_for": _awaited(machine._player),
        "stopping": stop and stop.kind,
    }


def _expander(machine: ExpanderMachine) -> State:
    script = _scripts(machine._player).get("_evaluate")
    running = script.f_locals["running"] if script else {}
    return {
        "phase": "running expressions" if script else "idle",
        "waits_for": _awaited(machine._player),
        "running": [one.expression.source for one in islice(running.values(), MOST_NAMES)],
        "rounds": machine._round,
    }


def _agent(machine: AgentMachine) -> State:
    process = machine._process
    if process is None:
        return {"phase": "idle", "waits_for": ["AgentRequested"], "starts": machine._starts}
    stream = process.stream
    phase = "working" if process.grace_since is None else "in grace"
    waits_for = ["CommandOutput", "CommandExited"]
    if process.exited:
        phase, waits_for = "counting its usage", ["UsageRead", "PriceFound"]
    elif process.killed:
        phase, waits_for = "killed", ["CommandExited"]
    return {
        "phase": phase,
        "waits_for": waits_for,
        "starts": machine._starts,
        "last_heard": process.heard,
        "open_tools": stream.tools.names[:MOST_NAMES],
        "signal": stream.signals.current,
        "gave_result": stream.finished is not None,
        "usage": _usage(machine._accounts.usage),
        "last_words": stream.text[-LAST_WORDS:],
    }


def _gateway(machine: GatewayMachine) -> State:
    return {"phase": "serving", "waits_for": [], "deadline": machine.deadline}


def _fleet(machine: FleetMachine) -> State:
    waiting = len(machine._behind_recalls) + sum(map(len, machine._waiting.values()))
    phase = "recalling results" if machine._to_recall else "running its script"
    return {
        "phase": "halted" if machine._halt else phase,
        "waits_for": ["CallMade", "CallEnded", "ScriptEnded"],
        "calls": len(machine._calls),
        "running": sorted(machine._in_slots)[:MOST_NAMES],
        "waiting": waiting,
        "to_recall": len(machine._to_recall),
        "usage": _usage(machine._usage),
        "stopping": machine._halt and machine._halt.failure.kind,
    }


_READERS: dict[str, Callable[[Any], State]] = {
    "supervisor": _supervisor,
    "sandbox": _sandbox,
    "landing": _landing,
    "expander": _expander,
    "agent": _agent,
    "gateway": _gateway,
    "fleet": _fleet,
}
_UNKNOWN: State = {"phase": "unknown: give its adapter", "waits_for": [], "deadline": None}


class Inspector:
    """Replays a log record by record, past any divergence, and says how the machines stand."""

    def __init__(self, log: Path, first: Event, adapters: Sequence[Agent] = ()) -> None:
        self.replayer = Replayer(log, first, adapters)
        self._states: States = {actor: {} for actor in self.replayer.machines}
        if isinstance(first, RunStarted):
            self._states.setdefault("agent", _UNKNOWN)
        self._stale = set(self.replayer.machines)
        self._ended = False

    def see(self, record: Record[Event]) -> list[tuple[str, Event]]:
        replayer, stale = self.replayer, self._stale
        takers = replayer.takers(record)
        made = replayer.follow(record)
        if type(record.event) is CommandOutput:  # The others only gather it.
            stale.update(("sandbox", "agent"), (actor for actor, _ in made))
        else:
            stale.update(machine.actor for machine in takers)
            stale.add(record.actor)
        if isinstance(record.event, RunEnded | FleetEnded):
            self._ended = True
            stale.update(replayer.machines)
        return made

    @property
    def states(self) -> States:
        """An actor's state is the same object for as long as nothing has touched it."""
        for actor in self._stale & self.replayer.machines.keys():
            self._states[actor] = self._read(actor)
        self._stale.clear()
        return dict(self._states)

    def _read(self, actor: str) -> State:
        machine, crash = self.replayer.machines[actor], self.replayer.crashed.get(actor)
        state = _READERS[actor](machine)
        state["deadline"] = machine.deadline and round(machine.deadline, 6)
        # A machine is ahead of the log by what it has decided and its shell has yet to post.
        decided = islice(self.replayer.expected[actor], MOST_NAMES)
        state["about_to_post"] = [type(event).__name__ for _, event in decided]
        if crash and crash.recomputed:
            state |= {"phase": "crashed", "waits_for": [], "raised": crash.recomputed["raised"]}
        elif self._ended:
            state |= {"phase": "ended", "waits_for": [], "deadline": None}
        return state


def no_such_event(seq: int, count: int) -> UsageError:
    return UsageError(f"There is no event {seq}; this log has 1 to {count}.")


def position(log: Path, seq: int, adapters: Sequence[Agent] = ()) -> tuple[Record[Event], States]:
    inspector = None
    for record in LogReader(log):
        inspector = inspector or Inspector(log, record.event, adapters)
        inspector.see(record)
        if record.seq == seq:
            return record, inspector.states
    raise no_such_event(seq, record.seq)


def states_at(log: Path | str, seq: int, adapters: Sequence[Agent] = ()) -> States:
    """Each actor's state after event `seq`. For many positions, use a `Debugger`."""
    return position(Path(log), seq, adapters)[1]
