"""Commands in a fake sandbox: hooks, expressions, checks, a caller's own, and the agent."""

from msgspec.structs import replace

from sandreel.events.commands import CommandExited
from tests.simulation import checks
from tests.simulation.agents import FakeAgent
from tests.simulation.sites import Killed, Lost, Process

GONE = "The sandbox is gone."


class Commands:
    def __init__(self, run):
        self._run, self._world, self._site = run, run.world, run.site
        self._processes = {}

    def start(self, name, invocation):
        site = self._site.check if invocation.in_check_sandbox else self._site
        process = Process(self._run.log, site, name, invocation.on_host, invocation.role)
        self._processes[name] = process
        self._run.begin(None, self._live(process, invocation))

    def kill(self, name):
        if name in self._processes:
            self._processes[name].kill()

    def _live(self, process, invocation):
        world, site = self._world, process.site
        process.log.sync()
        site.processes.append(process)
        if self._run.queue:
            self._run.queue.command_starts(invocation.role)
        try:
            yield from process.sleep(0)
            exited = CommandExited(process.name, (yield from self._program(process, invocation)))
        except Killed:
            # Some take their time over TERM, and some answer it with a clean exit.
            yield world.pick(0, 0.001, 5)
            exited = CommandExited(process.name, world.pick(143, 137, 0))
        except Lost:
            exited = CommandExited(process.name, None, lost=GONE)
        site.processes.remove(process)
        del self._processes[process.name]
        process.flush()
        return replace(exited, role=invocation.role)

    def _program(self, process, invocation):
        run, world, script = self._run, self._world, invocation.argv[-1]
        if invocation.role == "shell":  # Its connections have the rights of what runs beside it.
            return self._shell(process)
        run.connections.command_starts(process, invocation)
        if invocation.agent is not None:
            checks.agent_starts(run)
            return (world.agent or FakeAgent)(process, run).run()
        kind = invocation.role
        self._run.check.command_starts(process, invocation)
        causes = {"hook": ("hook",), "expression": ("expansion_timeout",), "check": ("check",)}
        causes["commit"] = ("commit_hook",)
        if invocation.in_check_sandbox:
            causes["hook"] = ("check",)
        slow = world.fault("command is slow", *causes.get(kind, ()))
        seconds = world.about(invocation.timeout) if slow else world.moment()
        return getattr(self, f"_{kind}")(process, script, seconds)

    def _hook(self, process, script, seconds):
        site = process.site
        if site is self._site:
            checks.discards(site, "open to a hook, which may overwrite them")
        site.run_hook(script)
        site.holds_port |= script == "serve" and self._world.fault("hook holds a port")
        yield from process.sleep(seconds)
        if self._world.fault("hook fails", "hook" if site is self._site else "check"):
            site.hooks_run.discard(script)
            return 1
        return 0

    def _commit(self, process, script, seconds):
        """The git hooks. One that refuses, or is cut short, leaves the files in disorder."""
        checks.is_set_up(self._run, self._site, "a git hook")
        checks.discards(self._site, "open to a git hook")
        repository, workspace = self._world.repository, self._site.workspace
        left, files = repository.commits[workspace.head], workspace.files
        workspace.head = left.parents[0]
        workspace.files = repository.tree(workspace.head) | repository.piece("hook")
        yield from process.sleep(seconds)
        if self._world.fault("git hook refuses", "commit_hook"):
            return 1
        workspace.head, workspace.files = repository.commit(left.tree, workspace.head), files
        checks.commits_leftovers(self._run, workspace.head, hooks_due=False)
        return 0

    def _expression(self, process, script, seconds):
        process.print("one task, naïvely\n")
        yield from process.sleep(seconds)
        return int(self._world.fault("expression fails", "prompt"))

    def _check(self, process, script, seconds):
        return self._run.check.run(process, self._world.check_seconds or seconds)

    def _shell(self, process):
        yield from process.sleep(self._world.pick(0, 0.5, 30, 1e7))
        return 0

    def _exec(self, process, script, seconds):
        repository, workspace = self._world.repository, self._site.workspace
        piece = repository.piece("work")
        workspace.files |= piece
        workspace.head = repository.commit(repository.tree(workspace.head) | piece, workspace.head)
        self._world.tell(f"exec makes piece {piece.bit_length() - 1}, in {workspace.head}")
        yield from process.sleep(seconds)
        return 0
