"""`run`, `run_sync` and `interactive`."""

import os
import sys
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, Unpack, overload

import msgspec
import trio

from sandreel.actors.errors import UsageError
from sandreel.actors.expander.template import BUILT_IN, keys_needed
from sandreel.api.launch.asyncio_bridge import also_under_asyncio, require_trio
from sandreel.api.launch.execute import start_alone, start_for_result
from sandreel.api.result import Result, checked
from sandreel.api.settings.choices import Output
from sandreel.api.settings.options import RunOptions
from sandreel.api.settings.request import Request, find_repository, make_request, with_arguments

T = TypeVar("T")


@overload
async def run(*, output: Output[T], **options: Unpack[RunOptions]) -> Result[T]: ...
@overload
async def run(**options: Unpack[RunOptions]) -> Result[None]: ...
@also_under_asyncio
async def run(*, output: Output[Any] | None = None, **options: Any) -> Result[Any]:
    """Run an agent in a sandbox until it signals or its iterations are used up, and land its work.

    Raises `UsageError` before anything starts, and a `RunError` if the run fails. Cancelling it
    stops the run in order: its work is saved, and nothing of it stays alive. It works under trio
    and asyncio.
    """
    request = make_request(await find_repository(options), options, output)
    return checked(await start_for_result(start_alone, request, options))


@overload
def run_sync(*, output: Output[T], **options: Unpack[RunOptions]) -> Result[T]: ...
@overload
def run_sync(**options: Unpack[RunOptions]) -> Result[None]: ...
def run_sync(**options: Any) -> Result[Any]:
    """`run`, for a plain script. An asyncio program awaits `run`, which it can cancel."""
    return trio.run(partial(run, **options))


async def interactive(**options: Unpack[RunOptions]) -> Result[None]:
    """Hand the terminal to the agent's own interface, in a sandbox, and land its work after."""
    require_trio("interactive")
    request = make_request(await find_repository(options), options, mode="interactive")
    return checked(await start_for_result(start_alone, await ready_for_terminal(request), options))


async def ready_for_terminal(request: Request) -> Request:
    """Ask for the keys that the prompt lacks."""
    if not (os.isatty(0) and os.isatty(1)):
        raise UsageError("Interactive mode needs a terminal on stdin and stdout; else use `run`.")
    prompt = request.prompt
    for key in keys_needed(prompt.text) if prompt.file else ():
        if key not in BUILT_IN and prompt.args.get(key) is None:
            print(f"Value for {{{{{key}}}}}: ", end="", file=sys.stderr, flush=True)
            await trio.lowlevel.wait_readable(0)
            if not (line := os.read(0, 1 << 16)):
                raise UsageError(f"No value came for {key}; type one, or give --arg {key}=VALUE.")
            prompt = with_arguments(prompt, {key: os.fsdecode(line).rstrip("\r\n")})
    # One session: when the user leaves the interface, it does not come back.
    rules = msgspec.structs.replace(request.rules, max_iterations=1)
    return replace(request, prompt=prompt, rules=rules)
