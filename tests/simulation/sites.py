"""The truth about a workspace, its sandbox, and the commands that run in it."""

from sandreel.events.commands import CommandOutput
from tests.simulation.clock import Flag
from tests.simulation.repository import Workspace


class Lost(Exception):
    """The sandbox is not there."""


class Killed(Exception):
    pass


class Site:
    def __init__(self, world, spec):
        self.world, self.spec, self.remote = world, spec, spec.sandbox.remote
        self.on_disk = self.alive = False
        self.workspace = None
        self.kept = 0
        """The pieces of a remote workspace that was brought back whole."""
        self.processes = []
        self.hooks_run, self.conversations = set(), set()
        self._made_on_host = 0
        self.check = None
        self.holds_port = False
        self.installed = 0
        """The pieces that work only here, since the agent installed what they need."""
        self._register()

    def _register(self):
        self.world.sites[self.spec.run_id] = self

    @property
    def pieces(self):
        return self.kept | (self.workspace.pieces if self.workspace else 0)

    def create(self, baseline):
        repository, base = self.world.repository, self.spec.git.base
        self.on_disk, self._baseline = True, baseline
        self.workspace = Workspace(base, repository.tree(base) | repository.checkout, baseline)
        self.workspace.former = self.spec.former

    def open(self):
        if self.remote:
            self.create(self._baseline)
            self.workspace.files |= self._made_on_host
        self.alive = True

    def run_hook(self, name):
        """Each time it makes a file unlike the last one, as a timestamp would."""
        self.hooks_run.add(name)
        piece = self.world.repository.piece("hook")
        self.workspace.files |= piece
        if name == "host":
            self._made_on_host = piece

    def close(self):
        self.alive = self.holds_port = False
        self.hooks_run &= {"host"}
        if self.remote and self.workspace:
            self._baseline, self.workspace = self.workspace.baseline, None
            self.conversations.clear()
            self.installed = 0

    def die(self):
        if self.remote:
            self.world.destroyed |= self.pieces
        self.close()
        for process in self.processes:
            process.wake.set()

    def maybe_die(self):
        if self.alive and self.world.fault("lose sandbox", "sandbox"):
            self.die()

    def need(self):
        self.maybe_die()
        if not self.alive:
            raise Lost


class CheckSite(Site):
    """The check's own. It holds no work, and is found only through the run's."""

    def __init__(self, world, spec, base):
        super().__init__(world, spec)
        self.remote = False
        self.workspace = Workspace(base, world.repository.tree(base))

    def _register(self):
        pass


class Process:
    def __init__(self, log, site, name, on_host, role):
        self.role = role
        self.world, self.log, self.site, self.name = log.world, log, site, name
        self.on_host, self.killed, self.wake = on_host, False, Flag(log.world.clock)
        self._unread = b""

    def sleep(self, seconds):
        if not self.killed and (self.on_host or self.site.alive):
            self.wake = Flag(self.world.clock)
            self.world.clock.after(seconds, self.wake.set)
            yield self.wake
        if not self.on_host:
            self.site.need()
        if self.killed:
            raise Killed

    def kill(self):
        self.killed = True
        self.wake.set()

    def print(self, text):
        """A read ends anywhere, inside a character too, and may take in the next write."""
        data, draw = self._unread + text.encode(), self.world.random.random
        self._unread = b""
        if draw() < 0.3:
            cut = 1 + int(draw() * (len(data) - 1))
            data, self._unread = data[:cut], data[cut:]
        self.log.post("sandbox", CommandOutput.of(self.name, "stdout", data, self.role))

    def complain(self, text):
        self.log.post("sandbox", CommandOutput(self.name, "stderr", text, role=self.role))

    def flush(self):
        if data := self._unread:
            self._unread = b""
            self.log.post("sandbox", CommandOutput.of(self.name, "stdout", data, self.role))
