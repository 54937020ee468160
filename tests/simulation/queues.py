"""A fleet's merge queue, as `QueueShell` serves it, with the rules that are about it alone."""

from sandreel.events import queue
from sandreel.events.landing import CheckFinished
from sandreel.events.spec import QueueSpec
from tests.simulation import checks


def queue_spec(spec):
    """Where the workspace is remote, it stands for a sandbox with a network of its own."""
    group = 1 + len(spec.hooks) if spec.rules.check else 0
    return QueueSpec(group=group, shares_ports=not spec.sandbox.remote)


class FakeQueue:
    def __init__(self, world, log, spec):
        self._world, self._log, self._spec = world, log, spec
        self._runs, self._candidates, self._waiting = {}, {}, {}
        self._move_ordered_at = 0

    def admit(self, key, run):
        self._runs[key], run.queue, run.key = run, self, key
        run.log.observers.append(lambda record: self._watch(run, record.event))

    def send(self, run, report):
        if report.kind == "built":
            run.log.sync()
            self._candidates[run] = report.commit
            report = queue.Report("blocked", onto=report.onto) if run.log.broken else report
        elif report.kind == "joined":
            self._waiting[run.key] = report.branch
        elif report.kind == "left":
            self._candidates.pop(run, None)
        if report.kind == "blocked":
            self._waiting.pop(run.key, None)
        self._log.post("script", queue.ReportReceived(run.key, run.spec.run_id, report))

    def carry_out(self, record):
        event = record.event
        if type(event) is queue.OrderGiven:
            self._is_fair(event.key, event.order.kind)
            if event.order.kind == "move":
                self._move_ordered_at = self._world.clock.now
            self._runs[event.key].log.post("queue", queue.OrderReceived(event.order))
        elif type(event) is queue.PlacesChanged:
            for one in event.places:
                self._runs[one.key].log.post("queue", queue.PlaceChanged(one.place))

    def _is_fair(self, key, order):
        if order in ("landed", "at_fault") and key in self._waiting:
            first = next(one for one, at in self._waiting.items() if at == self._waiting[key])
            if first != key:
                checks.fail("no run starves", f"{key} has its verdict before {first}")
        if order in ("landed", "at_fault", "released"):
            self._waiting.pop(key, None)

    def _watch(self, run, event):
        if type(event) is CheckFinished and event.failure:
            self.is_blamed(run, event.commit, "gets the check's failure")
        elif (
            type(event) is queue.PlaceChanged and self._world.is_crowd and self._world.chance(0.01)
        ):
            self._world.clock.after(self._world.moment(), run.log.stop)

    def is_blamed(self, run, commit, how):
        if run.spec.borrowed or run.spec.mode == "hold":  # It shares a workspace with others.
            return
        repository, theirs = self._world.repository, 0
        for task in self._world.tasks:
            for attempt in task.attempts if task is not run.task else ():
                theirs |= attempt.pieces
        unlanded = repository.tree(commit) & theirs & ~repository.ever_landed
        checks.none(unlanded, "only the run at fault", f"never landed, and {run.key} {how}")

    def command_starts(self, role):
        sites = [*self._world.sites.values()]
        sites += [site.check for site in sites if site.check]
        running = [one for site in sites for one in site.processes if one.role == role]
        most = self._spec.max_parallel
        if role == "check":
            most = self._spec.max_checks or most
            on_host = [one for one in running if not one.site.spec.sandbox.remote]
            if self._spec.max_checks is None and len(on_host) > 1:
                checks.fail("no false start", "two checks share the host's ports")
        if role in ("agent", "check") and len(running) > most:
            checks.fail("no false start", f"{len(running)} {role}s run at once, and {most} may")

    def carried_by(self, mover, tip, commit):
        """The other runs whose work lands with this move."""
        repository = self._world.repository
        riders = [
            run
            for run, own in self._candidates.items()
            if run is not mover and repository.has(commit, own) and not repository.has(tip, own)
        ]
        for run in riders:
            if run.hard_stopped_at and run.hard_stopped_when < self._move_ordered_at:
                checks.fail("nothing lands after a failure", f"{run.key} lands after its stop")
        return riders
