"""The `sandreel` command."""

import os
import re
import sys
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import NoReturn

from cyclopts import App, CycloptsError, Group, Parameter

from sandreel.actors.diagnostics import DEBUG
from sandreel.actors.errors import SandreelError, describe_os_error, first_cause
from sandreel.cli.terminal import FAILED, INTERRUPTED, USAGE, print_json, say
from sandreel.events.base import VERSION

# Each is imported only when it is used, so the list of them needs its own few words for each.
_GROUPS = {
    "Everyday": {
        "run": ("run:run", "Run an agent in a sandbox, and land its work."),
        "fleet": ("fleets:fleet", "Start one run for each row of a file."),
        "start": ("fleets:start", "Run a fleet's script."),
        "tasks": ("tasks:tasks", "List the tasks, with those that need you first."),
        "tell": ("tell:tell", "Answer an agent, or interrupt it with a message."),
        "ls": ("ls:ls", "List the runs and fleets."),
        "show": ("show_events:show", "Show the status of a run or fleet."),
        "why": ("why_diff:why", "Say why a run ended as it did."),
        "resume": ("fleets:resume", "Continue an interrupted run or fleet."),
        "stop": ("stop_gc:stop", "Stop a run or fleet, and keep its work."),
        "ui": ("ui:ui", "Look at the runs in a browser."),
        "interactive": ("run:interactive", "Use an agent's own interface in a sandbox."),
    },
    "Set up and maintain": {
        "demo": ("demo:demo", "See a night's work, with no key and no set-up."),
        "init": ("init:init", "Set this repository up for a fleet."),
        "doctor": ("doctor:doctor", "Check what a run needs, and say how to fix it."),
        "build-image": ("image:build_image", "Build the repository's sandbox image."),
        "gc": ("stop_gc:gc", "Save the work of crashed runs, and clean up after them."),
    },
    "Debug": {
        "events": ("show_events:events", "Print a log's events."),
        "shell": ("shell:shell", "Open a shell in a run's sandbox, live or rebuilt."),
        "replay": ("replay:replay", "Replay a log, step through it, or try another setting."),
        "diff": ("why_diff:diff", "Show where two runs diverge."),
        "rerun": ("rerun:rerun", "Run the agent again on the model's recorded answers, for free."),
        "fork": ("fork:fork", "Start a new run from an iteration of an old one."),
    },
    "Audit and share": {
        "audit": ("audit:audit", "Report what ran and what it cost, and check the policy."),
        "blame": ("blame:blame", "Find the run behind a commit or a line."),
        "verify": ("verify:verify", "Check that a log is intact, and who sealed it."),
        "export": ("export:export", "Write a run as an archive, a web page or traces."),
    },
}
COMMANDS = {name: command for group in _GROUPS.values() for name, command in group.items()}
# The parser has no flag whose value is optional: it would take a prompt file for that value.
_WITH_PATH = re.compile(r"\A--allow-protected=(?!(?i:true|false|yes|no|1|0)\Z)")


def make_app(wanted: str | None) -> App:
    app = App(
        name="sandreel",
        help="Run coding agents unattended, in sandboxes, with a log that replays.",
        help_epilogue="With --verbose, any command shows its git, engine and lock calls.",
        help_format="markdown" if wanted in COMMANDS else "plaintext",
        version=VERSION,
        group_commands=Group("Help", sort_key=len(_GROUPS)),
        default_parameter=Parameter(negative=(), json_list=False, json_dict=False),
    )
    for position, (title, commands) in enumerate(_GROUPS.items()):
        group = Group(title, sort_key=position)
        for order, (name, (where, summary)) in enumerate(commands.items()):
            listed = None if name == wanted else summary
            app.command(
                f"sandreel.cli.{where}", name=name, help=listed, group=group, sort_key=order
            )
    return app


def invoke(argv: Sequence[str]) -> int:
    """Run a command and return its exit status."""
    try:
        app = make_app(argv[0] if argv else None)
        ours = list(takewhile("--".__ne__, argv))
        words = [_WITH_PATH.sub("--allow-protected-path=", word) for word in ours]
        words += argv[len(ours) :]
        status = app(words, exit_on_error=False, print_error=False, result_action="return_value")
        return status if isinstance(status, int) else 0
    except (Exception, KeyboardInterrupt, BaseExceptionGroup) as error:
        return _explain(error, argv)


def _explain(error: BaseException, argv: Sequence[str]) -> int:
    from sandreel.actors.expander.template import TemplateError
    from sandreel.events.reader import LogError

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
    if "--json" in takewhile("--".__ne__, argv):
        print_json({"status": "failed", "error": {"kind": kind, "message": message}})
    return status


def main() -> NoReturn:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # Closed, as by `>&-`.
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    argv = sys.argv[1:]
    if "--verbose" in takewhile("--".__ne__, argv):  # Any command takes it.
        argv.remove("--verbose")
        os.environ[DEBUG] = "1"
    sys.exit(invoke(argv))
