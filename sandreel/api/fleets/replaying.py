"""Open a fleet whose script is replayed against its log."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import trio

from sandreel.actors.errors import first_cause
from sandreel.actors.git.repository import Repository
from sandreel.api.fleets import scripts
from sandreel.api.fleets.fleet import Fleet
from sandreel.api.fleets.recording import Recording
from sandreel.api.fleets.result import FleetStopped
from sandreel.api.launch.nursery import plain_nursery
from sandreel.api.launch.watchers import remember_secrets
from sandreel.api.settings.config import read_config
from sandreel.api.settings.environment import read_secrets_again
from sandreel.events.fleet import FleetSpec
from sandreel.events.secrets import Secrets
from sandreel.replay.logs.finding import find_root, is_own, opening_of


@asynccontextmanager
async def replay_fleet(log: Path, cwd: Any) -> AsyncIterator[Fleet]:
    spec, root = opening_of(log).spec, find_root(Path(cwd or ".").resolve())
    assert isinstance(spec, FleetSpec)
    # Someone else's log must not choose which of the user's secrets the script is handed.
    values = read_secrets_again(root, spec.secrets, {}, required=False) if is_own(log, root) else {}
    secrets = Secrets(values, spec.nonce)
    remember_secrets(secrets.values)
    recording, body = Recording(log, spec, secrets), trio.CancelScope()
    # Only its root is needed, for the settings and prompts, so there need be no git here.
    repository = Repository(root, root / ".git", root / ".git")
    opened = Fleet(repository, read_config(root), recording, cwd)
    scripts.note(f"Replaying the fleet {spec.fleet_id} ({spec.name}) from its log; nothing is run.")

    async def answer() -> None:
        await recording.turns.give_all()
        if recording.halted:
            await recording.turns.settle()
            body.cancel()

    try:
        with scripts.replaying_block():
            async with plain_nursery() as nursery:
                nursery.start_soon(answer)
                try:
                    with body:
                        yield opened
                        await recording.idle()
                finally:
                    nursery.cancel_scope.cancel()
    except BaseException as error:
        if not isinstance(first_cause(error), Exception | SystemExit):
            raise
        if recording.fault:
            raise recording.fault from None
        if isinstance(error, SystemExit):
            recording.check_all_made()
        raise
    finally:
        recording.is_over = True
    if recording.fault:
        raise recording.fault
    recording.check_all_made()
    if recording.halted:
        raise FleetStopped(opened.result)
