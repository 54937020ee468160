"""The Agent's shell: it looks up prices, and reads a CLI's usage files in the sandbox."""

import json
import subprocess
import sys
from datetime import date
from pathlib import Path

import msgspec
import trio

from sandreel.actors.agent.protocol import Turn
from sandreel.actors.effects import failure_of
from sandreel.actors.job import Job
from sandreel.actors.per_loop import per_loop
from sandreel.actors.runtime import Bus
from sandreel.actors.sandbox.capture import capture
from sandreel.actors.sandbox.protocol import Command
from sandreel.actors.sandbox.site import Site
from sandreel.events.agent import PriceFound, PriceRequested, UsageRead, UsageReadRequested
from sandreel.events.base import Event, Record

ACTOR = "agent"
PATIENCE = 30
# With -P, no module is taken from the folder that the program is in or runs in.
_PRICE_LIST = (sys.executable, "-P", str(Path(__file__).with_name("price_list.py")))
_known: dict[tuple[str, date], PriceFound] = {}
_one_at_a_time = per_loop(trio.Lock)


async def price_of(model: str) -> PriceFound:
    key = model, date.today()  # The list has prices that begin on a date.
    if key in _known:
        return _known[key]
    async with _one_at_a_time():
        try:
            if key not in _known:
                with trio.fail_after(PATIENCE):
                    done = await trio.run_process(
                        _PRICE_LIST,
                        stdin=json.dumps(model).encode(),
                        capture_stdout=True,
                        stderr=subprocess.DEVNULL,
                        start_new_session=True,  # Ctrl-C is for the run, which needs the price.
                    )
                _known[key] = msgspec.json.decode(done.stdout, type=PriceFound)
        except (OSError, subprocess.CalledProcessError, trio.TooSlowError) as error:
            return PriceFound(model, (), f"genai-prices could not be read: {error!r}")
    return _known[key]


class MeteringShell:
    def __init__(self, nursery: trio.Nursery, bus: Bus, job: Job, site: Site) -> None:
        self._nursery, self._bus, self._job, self._site = nursery, bus, job, site

    def carry_out(self, record: Record[Event]) -> None:
        if isinstance(record.event, PriceRequested):
            self._nursery.start_soon(self._find_price, record, record.event.model)
        elif isinstance(record.event, UsageReadRequested):
            self._nursery.start_soon(self._read_usage, record, record.event)

    async def _find_price(self, asked: Record[Event], model: str) -> None:
        found = await price_of(self._bus.secrets.unmask(model))
        self._bus.post_masked(
            ACTOR, msgspec.structs.replace(found, model=model), reply_to=asked.seq
        )

    async def _read_usage(self, asked: Record[Event], request: UsageReadRequested) -> None:
        job, agent, lines = self._job, self._job.agents[request.agent], None
        assert agent.traits.read_usage
        turn = Turn(confined=job.spec.gateway.confined)
        env = {**self._site.env, **job.env, **agent.launch(turn).env}
        argv = ("sh", "-c", agent.traits.read_usage, "sh", self._bus.secrets.unmask(request.key))
        try:
            command = Command(argv, {**env, **job.agent_env[request.agent]})
            done = await capture(self._site.box, command, seconds=PATIENCE, limit=16 << 20)
            lines = done.stdout.decode(errors="replace") if done.code == 0 else None
        except Exception as error:
            failure_of(error)  # If the sandbox is lost, the next step finds that out.
        self._bus.reply(ACTOR, asked, UsageRead(lines))
