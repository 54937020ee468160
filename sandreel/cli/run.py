"""`sandreel run` and `sandreel interactive`."""

from dataclasses import replace
from pathlib import Path

import trio

from sandreel.api.launch.execute import Ended, execute
from sandreel.api.launch.overrides import mendable
from sandreel.api.launch.prepare import Place
from sandreel.api.result import Result
from sandreel.api.runs import ready_for_terminal
from sandreel.api.settings.config import read_config
from sandreel.api.settings.request import Mode, find_repository, make_request
from sandreel.cli.display import displaying
from sandreel.cli.flags import RunFlags
from sandreel.cli.report import report

DEFAULT_PROMPT = Path(".sandreel/prompt.md")


def run(prompt_file: Path | None = None, /, *, flags: RunFlags | None = None) -> int:
    """Run an agent in a sandbox, and land its commits.

    Parameters
    ----------
    prompt_file
        The prompt's template, by default .sandreel/prompt.md.
    """
    return _carry_out(prompt_file, flags or RunFlags(), "run")


def interactive(prompt_file: Path | None = None, /, *, flags: RunFlags | None = None) -> int:
    """Use the agent's own interface, in a sandbox.

    Parameters
    ----------
    prompt_file
        The template of a first message.
    """
    return _carry_out(prompt_file, flags or RunFlags(), "interactive")


def _carry_out(prompt_file: Path | None, flags: RunFlags, mode: Mode) -> int:
    with displaying():
        ended = trio.run(_execute, prompt_file, flags, mode)
    return report(Result.of(ended.outcome, ended.log), flags.json)


async def _execute(prompt_file: Path | None, flags: RunFlags, mode: Mode) -> Ended:
    repository = await find_repository({})
    default = repository.root / DEFAULT_PROMPT
    if mode == "run" and prompt_file is None and flags.prompt is None and default.exists():
        prompt_file = default
    in_file = read_config(repository.root)
    config = flags.config(in_file)
    request = make_request(repository, flags.options(prompt_file), mode=mode, config=config)
    request = replace(request, configured=mendable(in_file))
    if mode == "interactive":
        request = await ready_for_terminal(request)
    return await execute(request, Place())
