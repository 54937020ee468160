"""Read a sandbox's requests, and hand each to a model's route or to the proxy."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from hmac import compare_digest

import h11
import trio

from sandreel.actors.gateway.client import Client
from sandreel.actors.gateway.exchange_log import ExchangeLog
from sandreel.actors.gateway.keys import HeldRoute
from sandreel.actors.gateway.model import ModelRoute
from sandreel.actors.gateway.playback.player import Player
from sandreel.actors.gateway.proxy import Proxy
from sandreel.actors.gateway.questions import Questions

# A CLI that ignores NO_PROXY sends the whole URL.
_ROUTED = re.compile(rb"(?:http://127\.0\.0\.1:\d+)?/([0-9a-f]+)([/?].*|)")


async def each_request(
    client: Client, proxy: Proxy, serve: Callable[[h11.Request], Awaitable[None]]
) -> None:
    """Nothing that a client sends or leaves unsent may end the run."""
    with suppress(OSError, trio.BrokenResourceError, trio.ClosedResourceError):
        try:
            while request := await client.request():
                await serve(request)
        except h11.ProtocolError:
            with suppress(h11.ProtocolError):
                await client.refuse(400, "The Gateway speaks HTTP/1.1 only.")
        finally:
            await proxy.close()


class Server:
    def __init__(
        self,
        questions: Questions,
        log: ExchangeLog,
        routes: Sequence[HeldRoute],
        proxies: bool,
        player: Player | None = None,
    ) -> None:
        self._questions, self._proxies = questions, proxies
        self._log = log
        self._routes = {
            held.token.encode(): ModelRoute(questions, log, number, held, player)
            for number, held in enumerate(routes)
        }

    async def close(self) -> None:
        for route in self._routes.values():
            await route.close()
        await self._log.close()

    async def serve(self, stream: trio.abc.Stream, in_check_sandbox: bool) -> None:
        client = Client(stream)
        proxy = Proxy(self._questions, client, in_check_sandbox)
        await each_request(client, proxy, partial(self._dispatch, client, proxy))

    async def _dispatch(self, client: Client, proxy: Proxy, request: h11.Request) -> None:
        found = _ROUTED.fullmatch(request.target)
        for token, route in self._routes.items():
            if found and compare_digest(token, found[1]):
                return await route.serve(client, request, found[2].decode("latin-1"))
        if self._proxies:
            return await proxy.serve(request)
        return await client.refuse(403, "This is no route to a model of this run.")
