"""How a script's call is known again, when the script is resumed or replayed.

Fleets' logs store these hashes, so what goes into them, and its spelling, is part of the format.
"""

from hashlib import sha256

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.api.settings.request import Request
from sandreel.api.settings.specs import settings_of
from sandreel.events.fleet import CallKind


class ScriptChanged(UsageError):
    """A resumed or replayed script does not make the calls that are on record."""


def fingerprint(*parts: object) -> str:
    return sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]


def fingerprint_of(request: Request) -> str:
    """Of what is asked for, and not how: timeouts, keys or a file's text may be put right."""
    prompt, agent, continues = request.prompt, request.agents[0], request.continues
    settings = settings_of(agent) or {}
    return fingerprint(
        (prompt.file, prompt.args) if prompt.file else prompt.text,
        (agent.traits.name, settings.get("model"), settings.get("shell_command")),
        # A fork's branch gets a new name each time.
        None if continues and continues.fork else request.strategy.destination,
        request.output.spec.tag if request.output else None,
        (continues.run_id, continues.fork) if continues else None,
    )


def name_for(kind: CallKind, request: Request, asked: str) -> str:
    return request.name or f"{kind}-{asked[:8]}"
