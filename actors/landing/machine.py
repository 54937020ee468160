"""The Landing machine: it takes one request at a time, and gives one verdict on each."""

from collections.abc import Sequence

from sandreel.actors.landing.check import Check
from sandreel.actors.landing.context import Context
from sandreel.actors.landing.inputs import LandingInput, Replies
from sandreel.actors.landing.publication import Publication
from sandreel.actors.landing.queued_turn import QueuedTurn
from sandreel.actors.landing.rerun import only_check
from sandreel.actors.landing.turn import Turn
from sandreel.actors.machine import Machine, Snapshot
from sandreel.actors.script import Player
from sandreel.events import commands, landing, life, pull_requests, queue, workspace
from sandreel.events.base import Decision, Record
from sandreel.events.spec import RunSpec


class LandingMachine(Machine[LandingInput]):
    actor = "landing"

    def __init__(self, spec: RunSpec) -> None:
        self._context = Context(spec)
        self._check = Check(self._context)
        self._player = Player(self, Replies)

    def step(self, record: Record[LandingInput]) -> Sequence[Decision]:
        context = self._context
        match event := record.event:
            case commands.CommandOutput():  # Nearly all of a log.
                pass
            case pull_requests.PublishRequested():
                return self._player.start(event, Publication(context, self._check, event).take())
            case landing.LandingRequested() if context.spec.rerun:
                return self._player.start(event, only_check(self._check, event))
            case landing.LandingRequested():
                # A branch of the run's own has no other runs to share it with.
                shared = context.spec.queue and not context.spec.git.for_review
                turn = (QueuedTurn if shared else Turn)(context, self._check, event)
                return self._player.start(event, turn.take())
            case queue.OrderReceived(order):
                context.seat.receive(order)
            case life.IterationEnded():
                context.iterations += 1
            case (
                workspace.WorkspaceRefreshed(str(tip))
                | landing.AncestryFound(str(tip), speculative=False)
                | life.RunLeft(landed_head=str(tip))
            ):
                context.former[tip] = None
            case life.AbortRequested(gentle=False):
                context.stop = context.stop or event.failure
            case life.StopRequested(gentle=False) if context.spec.mode != "interactive":
                # The Supervisor's abort may come too late for the next step. Only the Supervisor
                # knows whether Ctrl-C in an interactive session is meant for the landing.
                context.stop = context.stop or event.failure
        # At once, and not when a step ends: until the queue knows, the work may go into a batch.
        withdrawal = context.seat.withdraw() if context.stop else []
        return [*withdrawal, *self._player.offer(event)]

    def snapshot(self) -> Snapshot:
        context = self._context
        return {
            "phase": context.phase if self._player.awaited else "idle",
            "waits_for": self._player.waits_for,
            "stopping": context.stop and context.stop.kind,
        }
