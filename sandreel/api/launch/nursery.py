"""The body of an `async with` that runs beside actors of ours."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def plain_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery whose body's exception comes out as it is, and not in a group."""
    error = None
    async with trio.open_nursery() as nursery:
        try:
            yield nursery
        except BaseException as caught:
            error = caught
    if error:
        raise error
