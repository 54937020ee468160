"""Refuse a task file's fleet while one with the same tasks is unfinished: they would land twice."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import runs_folder
from sandreel.actors.git.locks import claim
from sandreel.actors.git.repository import Repository
from sandreel.api.fleets.matching import fingerprint
from sandreel.api.settings.environment import read_secrets_again
from sandreel.events.fleet import FleetSpec
from sandreel.events.reader import LogError, LogReader
from sandreel.events.secrets import Secrets
from sandreel.events.writer import has_writer
from sandreel.replay.logs.finding import all_chains, opening_of
from sandreel.replay.logs.fleet_tally import FleetTally


@contextmanager
def only_once(repository: Repository, table: Mapping[str, Any]) -> Iterator[None]:
    """`table` is as a log stores it."""
    _refuse_if_unfinished(repository.root, table)
    # For two that are typed at the same moment, before either has a log.
    with claim(repository, f"tasks:{repository.root}:{_tasks_of(table)}", "this task file"):
        yield


def _tasks_of(table: Mapping[str, Any]) -> str:
    prompt = table["prompt"]
    return fingerprint(prompt["text"], prompt["args"], sorted(map(fingerprint, table["rows"])))


def _refuse_if_unfinished(root: Path, table: Mapping[str, Any]) -> None:
    same = sorted(_fleets_like(root, table), reverse=True)
    anew = "To do all of its tasks again, add --start-over."
    for _, name, log in same:
        if has_writer(log):
            raise UsageError(
                f"The fleet {name} is running with this prompt and these tasks. Wait for it, or "
                f"stop it and later continue with `sandreel resume {name}`. {anew}"
            )
    for _, name, log in same[:1]:  # The user has started over from any before it.
        with suppress(LogError):  # It could not be resumed.
            tally = FleetTally.read(LogReader(log))
            if _is_unfinished(tally):
                done = sum(call.status in ("completed", "finished") for call in tally.runs)
                raise UsageError(
                    f"The fleet {name} has this prompt and these tasks, and is unfinished, with "
                    f"{done} of {len(table['rows'])} done. Continue with `sandreel resume {name}`. "
                    f"{anew}"
                )


def _fleets_like(root: Path, table: Mapping[str, Any]) -> Iterator[tuple[float, str, Path]]:
    """When each began or was last resumed, its id, and its last log."""
    wanted, env = _tasks_of(table), table["config"].get("env") or {}
    for name, logs in all_chains(runs_folder(root)).items():
        with suppress(LogError, OSError):
            opening = opening_of(logs[-1])
            spec = opening.spec
            if isinstance(spec, FleetSpec) and (theirs := spec.origin.table):
                if len(theirs["rows"]) != len(table["rows"]):
                    continue
                values = read_secrets_again(root, spec.secrets, env, required=False)
                if _tasks_of(Secrets(values, spec.nonce).unmask_value(theirs)) == wanted:
                    yield opening.time.timestamp(), name, logs[-1]


def _is_unfinished(tally: FleetTally) -> bool:
    """Whether a resume has work left. A task that was refused for its settings would be again."""
    if tally.ended is None or tally.ended.status == "cancelled":
        return True
    if tally.ended.error and tally.ended.error.kind == "halted":
        return True
    if any(call.failed_with and call.failed_with.question for call in tally.runs):
        return True
    left = (call for call in tally.runs if call.resumable or not call.settled)
    return any(not call.error or call.error.kind != "usage" for call in left)
