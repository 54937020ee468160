"""One log of a run: the real machines, with shells that act on the fake world."""

from msgspec.structs import replace

from sandreel.actors.catalog import actors_for
from sandreel.actors.sandbox.check_shell import CheckJob
from sandreel.api.launch.resume_point import progress_to_resume
from sandreel.events import agent, commands, landing, life, pull_requests, workspace
from sandreel.events.base import FORMAT, REVISION, VERSION
from sandreel.events.spec import Parent
from sandreel.events.values import Checkpoint, PriceTier
from tests.simulation import checks, workspaces
from tests.simulation.check_sandboxes import FakeCheck
from tests.simulation.commands import Commands
from tests.simulation.connections import Connections, with_agents
from tests.simulation.exchanges import Exchanges
from tests.simulation.landings import Landings
from tests.simulation.log import Log
from tests.simulation.messages import Messages
from tests.simulation.shells import Shells
from tests.simulation.sites import Site
from tests.simulation.world import EPOCH, Attempt

WORKSPACE_JOBS = {
    *workspace.WorkspaceJob.__args__,
    workspace.RescueRequested,
    workspace.WorkspaceRequested,
    workspace.SandboxRequested,
}
PRICE = PriceTier(above=0, input=1000, output=1000, cache_read=0, cache_write=0, cache_write_1h=0)


def next_spec(world, task, retry=False):
    """The spec with which a task starts or goes on, as `take_up` has it. None if it is over."""
    if not task.logs:
        return task.spec
    resumed = progress_to_resume(workspaces.tally_of(task.logs[-1]), retry)
    if resumed is None:
        return None
    progress, afresh = resumed
    if afresh:
        git, branches = task.spec.git, world.repository.branches
        tip = branches.get(git.branch)
        git = replace(git, base=tip or branches["main"], base_branch=None, ahead=tip is None)
        task.spec, task.logs, task.attempts = replace(task.spec, git=git), [], []
    elif retry:
        task.retried.append(task.logs[-1])
        if taken_up := progress.pending or progress.unsaved:
            for attempt in task.attempts:
                attempt.set_aside = attempt.number > taken_up.iteration.number
    for attempt in task.attempts:
        world.doomed &= ~attempt.pieces
    names = task.names
    left = tuple(name for name in names if name in world.sites and world.sites[name].on_disk)
    parent = Parent(run_id=names[-1], hash="", progress=progress, workspaces=left)
    return replace(task.spec, run_id=f"{names[0]}.{len(names) + 1}", parent=parent)


class Run:
    def __init__(self, world, task, spec, site=None, observers=()):
        spec = with_agents(spec)
        self.world, self.task, self.spec = world, task, spec
        self.site = site or Site(world, spec)
        self.log = Log(world, spec.run_id)
        self.outcome = self.attempt = self.agent_request = self.conversation_kept = None
        self.refused_for_good = self._cut_short = self._goes_on = self.has_started = False
        self.abort, self.began_at, self.attempts = None, world.clock.now, []
        self.stopped_at = self.hard_stopped_at = self.hard_stopped_when = None
        self.queue = self.key = None
        self.under_way = self.landed = 0
        self._commands, self._landings = Commands(self), Landings(self)
        self.check, self.connections = FakeCheck(self), Connections(self)
        self.exchanges = Exchanges(self)
        self.log.observers.append(Messages(self).watch)
        task.logs.append(self.log)
        task.names.append(spec.run_id)
        if task not in world.tasks:
            world.tasks.append(task)
        self.log.observers += [self._watch, self.check.watch, Shells(self).watch, *observers]
        stand_ins = {
            "supervisor": self._for_supervisor,
            "sandbox": self._for_sandbox,
            "landing": self._landings.carry_out,
            "agent": self._for_agent,
            "gateway": self._for_gateway,
        }
        shells = [
            (machine, shell and stand_ins[machine.actor]) for machine, shell in actors_for(spec)
        ]
        self.log.begin("supervisor", life.RunStarted(FORMAT, VERSION, spec, REVISION), shells)

    def begin(self, request, effect, actor="sandbox"):
        """A command's life has no `request`, since its exit names the command."""
        self.under_way += 1
        self.world.clock.spawn(self._answer(request, effect, actor))

    def _answer(self, request, effect, actor):
        self.log.sync()
        fact = yield from effect
        self.world.step(self.log, f"done, with no {type(fact).__name__} yet")
        self.under_way -= 1
        if request:
            self.log.reply(actor, request, fact)
        else:
            self.log.post(actor, fact)

    def _watch(self, record):
        event = record.event
        kind = type(event)
        if kind is life.StopRequested:
            self.stopped_at = self.stopped_at or record.seq
            if not event.gentle and self.spec.mode != "interactive":
                self.hard_stopped_at = self.hard_stopped_at or record.seq
                self.hard_stopped_when = self.hard_stopped_when or self.world.clock.now
        elif kind is life.IterationStarted:
            self.attempt, self.agent_request = Attempt(event.iteration), None
            self._cut_short = False
        elif kind is agent.AgentFinished:
            kinds = ("rate_limit", "overloaded", "interrupted")
            self._cut_short = event.failure and event.failure.kind in kinds
            if event.failure and event.failure.kind == "interrupted":
                self.attempt.sound = self.attempt.asked = False
            if self._cut_short and event.conversation and event.usage.tokens:
                self.attempt.conversation = event.conversation.id
                self.attempt.agent = event.conversation.agent
        elif kind is workspace.WorkSaved and self._cut_short:
            self._cut_short = False
            if not event.work.stranded:
                self.attempt.owed = self.attempt.pieces
        elif kind is life.RestartScheduled:
            checks.waits_to_restart(event.failure)
        elif kind is life.WarningRaised:
            checks.warns(self, event.message)
        elif kind is agent.ExpansionRequested:
            self._goes_on = event.alone  # In a conversation that has had the whole prompt.
        elif kind is agent.PromptExpanded and not self._goes_on:
            checks.prompts(self, event.text)
        elif kind is agent.AgentRequested:
            self.agent_request = event
            checks.not_after_stop(record, self.stopped_at)
        elif kind is landing.MoveRequested or kind is pull_requests.PushRequested:
            checks.not_after_stop(record, self.hard_stopped_at)
        elif kind is life.RunEnded:
            self.outcome = event.outcome
            checks.run_ends(self)

    def _for_sandbox(self, record):
        event = record.event
        kind = type(event)
        if kind in WORKSPACE_JOBS:
            self.begin(record, workspaces.do(self, event))
        elif isinstance(event, CheckJob):
            self.begin(record, self.check.do(event))
        elif kind is life.AbortRequested and not (event.gentle and self.has_started):
            self.abort = event.failure
        elif kind is commands.CommandStarted:
            self._commands.start(event.command, event.invocation)
        elif kind is commands.CommandKilled or kind is commands.CommandTimedOut:
            self._commands.kill(event.command)

    def _for_gateway(self, record):
        self.connections.carry_out(record)
        self.exchanges.carry_out(record)

    def _for_agent(self, record):
        event = record.event
        if type(event) is agent.PriceRequested:
            self.world.clock.spawn(self._find_price(record))
        elif type(event) is agent.UsageReadRequested:
            self.begin(record, self._read_usage(), "agent")

    def _find_price(self, request):
        """Not a step under way: a run that no longer needs the price ends without it."""
        yield self.world.moment()
        found = agent.PriceFound(request.event.model, (PRICE,), "the simulation")
        self.log.reply("agent", request, found)

    def _read_usage(self):
        yield self.world.moment()
        return agent.UsageRead("" if self.site.alive else None)

    def _for_supervisor(self, record):
        world, event = self.world, record.event
        kind = type(event)
        if kind is life.RecoveryRequested:
            self.begin(record, self._recover(event.run_id), "supervisor")
        elif kind is life.ValidationRequested:
            valid = (int(event.text), None) if event.text.isdigit() else (None, "Expected `int`")
            self.log.reply("supervisor", record, life.OutputValidated(*valid))
        elif kind is life.QuotaParked:
            world.quotas[event.account] = event.until
        elif kind is life.IterationStarted:
            for account, until in world.quotas.items():
                if until > EPOCH + world.clock.now:
                    self.log.post("supervisor", life.QuotaNoticed(account, until))

    def _recover(self, run_id):
        yield self.world.moment()
        if workspaces.breaks(self.world):
            return workspaces.BROKEN
        repository = self.world.repository
        snapshot = repository.refs.get(f"refs/sandreel/{run_id}/rescued")
        if not snapshot or any(log.power_cut for log in self.world.logs):
            return life.WorkRecovered(None)
        return life.WorkRecovered(Checkpoint(repository.commits[snapshot].parents[0], snapshot))
