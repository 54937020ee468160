"""A Gateway with no log and no model, for trying a run's hooks and its check."""

from datetime import UTC, datetime

import trio
from msgspec.structs import replace

from sandreel.actors.gateway.client import Client
from sandreel.actors.gateway.machine import GatewayMachine
from sandreel.actors.gateway.proxy import Proxy
from sandreel.actors.gateway.questions import Questions
from sandreel.actors.gateway.server import each_request
from sandreel.actors.job import Job
from sandreel.events.base import Event, Record
from sandreel.events.gateway import HostsLearned
from sandreel.events.life import WarningRaised


class UnloggedGateway:
    def __init__(self, job: Job) -> None:
        self._machine = GatewayMachine(replace(job.spec, parent=None))
        self._questions = Questions(self.tell, job.secrets)
        self.refusals: list[str] = []
        self.learned = job.spec.gateway.learned

    def tell(self, event: Event) -> None:
        record = Record(0, datetime.now(UTC), 0.0, self._machine.actor, event)
        for decision in self._machine.take(record) if self._machine.wants(record) else ():
            self._questions.hear(decision)
            if isinstance(decision, WarningRaised):
                self.refusals.append(decision.message)
            elif isinstance(decision, HostsLearned):
                self.learned = decision.hosts

    async def serve(self, stream: trio.abc.Stream) -> None:
        client = Client(stream)
        proxy = Proxy(self._questions, client, in_check_sandbox=False)
        await each_request(client, proxy, proxy.serve)
