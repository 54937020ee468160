"""The `sandreel` command."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from sandreel.actors.effects import first_cause
from sandreel.actors.errors import SandreelError, describe_os_error
from sandreel.actors.expander.template import TemplateError
from sandreel.cli.terminal import FAILED, INTERRUPTED, USAGE, print_json, say
from sandreel.events.base import VERSION
from sandreel.events.reader import LogError

# Each is imported only when it is used.
COMMANDS = {
    "demo": "demo:demo",
    "init": "init:init",
    "doctor": "doctor:doctor",
    "build-image": "image:build_image",
    "run": "running:run",
    "interactive": "running:interactive",
    "fleet": "fleets:fleet",
    "start": "fleets:start",
    "resume": "fleets:resume",
    "stop": "operating:stop",
    "gc": "operating:gc",
    "ls": "reading:ls",
    "show": "reading:show",
    "events": "reading:events",
    "replay": "checking:replay",
    "verify": "checking:verify",
}


def make_app(wanted: str | None = None) -> App:
    app = App(
        name="sandreel",
        help="Run coding agents unattended, in sandboxes, with a log that replays.",
        version=VERSION,
        default_parameter=Parameter(negative=(), json_list=False, json_dict=False),
    )
    for order, (name, where) in enumerate(COMMANDS.items()):
        if wanted not in COMMANDS or name == wanted:
            module, function = where.split(":")
            found = getattr(import_module(f"sandreel.cli.{module}"), function)
            app.command(found, name=name, sort_key=order)
    return app


def invoke(argv: Sequence[str]) -> int:
    """Run a command and return its exit status."""
    try:
        app = make_app(argv[0] if argv else None)
        status = app(argv, exit_on_error=False, print_error=False, result_action="return_value")
        return status if isinstance(status, int) else 0
    except (Exception, KeyboardInterrupt, BaseExceptionGroup) as error:
        return _explain(error, argv)


def _explain(error: BaseException, argv: Sequence[str]) -> int:
    cause = first_cause(error)
    match cause:
        case KeyboardInterrupt():
            return INTERRUPTED
        case CycloptsError():
            topic = f"{argv[0]} " if argv and argv[0] in COMMANDS else ""
            kind, status, message = "usage", USAGE, f"{cause} See `sandreel {topic}--help`."
        case SandreelError():
            kind = "prompt" if isinstance(cause, TemplateError) else "usage"
            status, message = USAGE, str(cause)
        case LogError():
            kind, status, message = "log", FAILED, str(cause)
        case OSError():
            kind, status, message = "usage", USAGE, describe_os_error(cause)
        case _:
            raise error
    say(f"sandreel: {message}")
    if "--json" in argv:
        print_json({"status": "failed", "error": {"kind": kind, "message": message}})
    return status


def main() -> NoReturn:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # Closed, as by `>&-`.
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    sys.exit(invoke(sys.argv[1:]))
