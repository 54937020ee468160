"""What the fork server does once, so that no command has to."""

import gc
import shutil
from contextlib import suppress
from importlib import import_module

import msgspec
from cyclopts import App, CycloptsError

from sandreel.actors.agent.signals import SignalWatcher
from sandreel.actors.git.repository import _new_enough
from sandreel.cli import COMMANDS, make_app
from sandreel.events import reader
from sandreel.events.catalog import EVENT_TYPES
from sandreel.events.keys import SigningKey
from sandreel.events.patterns import _Uncompiled
from sandreel.replay.index import cache
from tests.support.scenario import DONE, agent_flags

for name in (
    "cryptography.exceptions",
    "cryptography.hazmat.primitives.asymmetric.ed25519",
    "docker",
    "encodings.utf_8_sig",
    "platformdirs",
    "rich.console",
    "rich.live",
    "rich.table",
    "sandreel.actors.gateway.server",
    "sandreel.actors.landing.check_facts",
    "sandreel.api.runs",
    "sandreel.backlog",
    "sandreel.trackers",
    *(f"sandreel.cli.{where.partition(':')[0]}" for where, _ in COMMANDS.values()),
):
    import_module(name)

SignalWatcher([DONE], anywhere=False)  # `re` keeps the pattern that this compiles.
for one in gc.get_objects():
    if type(one) is _Uncompiled:
        one.search("")
for kind in EVENT_TYPES.values():
    msgspec.json.Decoder(kind)  # The class keeps what this finds out about its fields.
reader._one_pass()
cache._code()
SigningKey(bytes(32)).sign(b"")  # OpenSSL sets itself up at the first key.
_new_enough.add(shutil.which("git"))

# To collect a command's flags can take as long as the rest of a short run. Parsing writes
# to the collection, so there is a spare one, which each child takes at most once.
_assemble, _spare = App.assemble_argument_collection, {}


def _keep_a_spare(app, **options):
    _spare[app.default_command, *options.items()] = _assemble(app, **options)
    return _assemble(app, **options)


def _take_the_spare(app, **options):
    return _spare.pop((app.default_command, *options.items()), None) or _assemble(app, **options)


App.assemble_argument_collection = _keep_a_spare
for name in ("run", "fleet", "resume", "start", "ls", "show", "gc", "shell", "tasks", "verify"):
    with suppress(CycloptsError):
        make_app(name).parse_args([name, *agent_flags(":")], exit_on_error=False, print_error=False)
App.assemble_argument_collection = _take_the_spare

gc.freeze()  # A collection would write to each of these objects, and so copy its page.
gc.set_threshold(50_000)
