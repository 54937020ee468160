"""Start a run's log and its actors, and see them through to the last line."""

import traceback
from collections.abc import Iterable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Protocol

import trio
from msgspec.structs import replace

from sandreel.actors.catalog import ACTORS, actors_for
from sandreel.actors.diagnostics import diagnostics
from sandreel.actors.errors import first_cause
from sandreel.actors.job import Job
from sandreel.actors.runtime import Bus, Observer, open_bus
from sandreel.actors.sandbox.rescue import rescue
from sandreel.actors.sandbox.site import Site
from sandreel.events.base import FORMAT, REVISION, VERSION, Event, Record
from sandreel.events.keys import own_key
from sandreel.events.life import RunEnded, RunStarted
from sandreel.events.outcome import Outcome
from sandreel.events.tally import Tally
from sandreel.events.values import Failure


class Shell(Protocol):
    """The half of an actor that acts on the world, and posts facts about it."""

    def __init__(self, nursery: trio.Nursery, bus: Bus, job: Job, site: Site) -> None: ...

    def carry_out(self, record: Record[Event]) -> None:
        """Sees each of its machine's inputs and decisions, and must not wait."""


_SHELLS: dict[str, type[Shell]] = {
    one.shell: resolve_name(one.shell) for one in ACTORS if one.shell
}


def _key_warnings() -> list[str]:
    """Known at the start, while the user may still be there to put it right."""
    try:
        own_key()
    except Exception as error:  # Whatever it is, the run matters more than its seal.
        return [f"The log will be unsealed. {error}"]
    return []


class Runner:
    def __init__(self, job: Job, observers: Iterable[Observer], site: Site | None = None) -> None:
        """Create the log. `site` is the warm sandbox's, for a run that borrows it."""
        self.job, self.site = job, site
        spec = replace(job.spec, warnings=(*job.spec.warnings, *_key_warnings()))
        spec = job.secrets.mask_value(spec)
        own = [
            agent
            for agent, as_logged in zip(job.agents, spec.agents, strict=True)
            if not as_logged.settings
        ]
        self._actors, self._tally = actors_for(spec, own), Tally(spec)
        started = RunStarted(FORMAT, VERSION, spec, REVISION)
        self.bus = open_bus(job.repository.root, job.spec.run_id, started, job.secrets)
        self.bus.observers += [self._tally.see, *observers]
        self.bus.begin(machine for machine, _ in self._actors)

    @property
    def outcome(self) -> Outcome:
        assert self._tally.outcome
        return self._tally.outcome

    async def run(self) -> None:
        """Cancelling this stops the run in order: its work is saved and its log is ended."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._conduct_shielded)
            try:
                await self.bus.ended.wait()
            except BaseException:
                self.bus.stop("The task that awaited the run was cancelled.")
                raise

    async def _conduct_shielded(self) -> None:
        with trio.CancelScope(shield=True):
            try:
                await self._run_actors()
            except Exception as error:
                await self._end_after_bug(error)
            finally:
                await self.bus.close()

    async def _run_actors(self) -> None:
        job, bus = self.job, self.bus
        async with trio.open_nursery() as nursery:
            self.site = site = self.site or Site(
                nursery, job.repository, job.spec, job.sandbox, job.programs
            )
            for machine, shell in self._actors:
                carry_out = _SHELLS[shell](nursery, bus, job, site).carry_out if shell else None
                nursery.start_soon(bus.drive, machine, carry_out)
            nursery.start_soon(bus.tend)
            await bus.ended.wait()
            nursery.cancel_scope.cancel()

    async def _end_after_bug(self, error: Exception) -> None:
        """A bug, ours or a user's adapter's, ends this run only. Its commands are dead by now."""
        job, bus = self.job, self.bus
        trace = job.secrets.mask("".join(traceback.format_exception(error)))
        diagnostics(bus.path, "runtime").debug("bug", traceback=trace)
        message = (
            f"Sandreel or an adapter has a bug: {first_cause(error)!r}. "
            "Use --verbose, or set SANDREEL_DEBUG=1, to see where."
        )
        outcome = self._tally.outcome_so_far(Failure("internal", message))
        if self.site and not bus.ended.is_set():
            outcome = replace(outcome, workspace=str(self.site.workspace.path))
            if not job.spec.borrowed:
                with suppress(Exception):
                    saved = await rescue(job.repository, self._tally, job.sandbox, job.secrets)
                    kept = outcome.workspace if saved.problem else None
                    outcome = replace(outcome, saved_ref=saved.ref, workspace=kept)
        bus.post("runtime", RunEnded(outcome))
