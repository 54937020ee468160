"""Carry one request to the model, with the real key, and its answer back piece by piece."""

import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import h11
import httpcore2
import trio

from sandreel.actors.gateway import bodies, dialects, hosts, upstream
from sandreel.actors.gateway.client import Client, Headers, passed_on
from sandreel.actors.gateway.exchange_log import Answer, ExchangeLog
from sandreel.actors.gateway.keys import HeldRoute
from sandreel.actors.gateway.playback.player import Player
from sandreel.actors.gateway.questions import Questions
from sandreel.events import gateway

LARGEST_REQUEST = 128 << 20
_CREDENTIALS = (b"authorization", b"x-api-key", b"x-goog-api-key", b"api-key", b"cookie")
_KEY_HEADERS = {"anthropic": b"x-api-key", "gemini": b"x-goog-api-key"}
_KEY_IN_QUERY = re.compile(r"(?:^|&)(?:key|access_token)=[^&]*")


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Else the provider might read another list of tools than the one that was checked."""
    if len(found := dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return found


def _parse(body: bytearray) -> dict[str, Any] | None:
    try:
        found = json.loads(body, object_pairs_hook=_each_key_once)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


async def _pass_on(
    response: httpcore2.Response, client: Client, answer: Answer, held: HeldRoute
) -> None:
    """A refusal may quote the key, so it is read whole and masked."""
    try:
        refused = response.status >= 300
        answer.status, reason = response.status, response.extensions.get("reason_phrase", b"")
        answer.headers = {name.lower(): value for name, value in response.headers}
        headers = [(name, held.masked(value)) for name, value in passed_on(response.headers)]
        await client.begin(response.status, headers, held.masked(reason))
        async for piece in response.aiter_stream():
            answer.take(piece)
            if not refused:
                await client.send(piece)
        if refused and answer.body:
            await client.send(held.masked(bytes(answer.body)))
    finally:
        with trio.CancelScope(shield=True):
            await response.aclose()


class ModelRoute:
    def __init__(
        self,
        questions: Questions,
        log: ExchangeLog,
        number: int,
        held: HeldRoute,
        player: Player | None = None,
    ) -> None:
        self._log, self._player = log, player
        self._questions, self._number, self._held = questions, number, held
        self._pool: httpcore2.AsyncConnectionPool | None = None

    async def close(self) -> None:
        if self._pool:
            await self._pool.aclose()

    async def serve(self, client: Client, request: h11.Request, target: str) -> None:
        """`target` is what follows the base URL."""
        with self._log.bodies.share() as reserve:
            await self._serve(client, request, target, reserve)

    async def _serve(
        self, client: Client, request: h11.Request, target: str, reserve: Callable[[int], bool]
    ) -> None:
        body, size = bytearray(), 0
        while piece := await client.piece():
            body += piece
            size += (more := bodies.size_once_parsed(piece))
            if size > LARGEST_REQUEST:
                message = f"Once parsed, the request would take over {LARGEST_REQUEST} bytes."
                return await client.refuse(413, message)
            if not reserve(more):  # A CLI tries again after this status.
                return await client.refuse(503, "The run's open requests take too much memory.")
        # Every user of this machine can read a command line, and so the token in the URL.
        if self._held.url_in_arguments and self._held.keys and not self._own(request):
            return await client.refuse(401, "This is not the key that the agent was given.")
        parsed = _parse(body)
        asked = self._describe(request, target.partition("?")[0], len(body), parsed)
        answer, error, refused = self._log.begin(asked, reserve), "the CLI hung up", False
        try:
            with trio.CancelScope() as self._questions.cuts[asked.exchange]:
                async with client.while_it_listens():
                    decision = await self._questions.ask(asked)
                    if isinstance(decision, gateway.ExchangeRefused):
                        refused = True
                        return await client.refuse(decision.status, decision.message)
                    assert isinstance(decision, gateway.ExchangeAllowed) and parsed is not None
                    sent = dialects.as_sent(parsed, decision.dialect, bool(decision.withheld))
                    content = bytes(body) if sent is parsed else json.dumps(sent).encode()
                    answer.was_asked_for = not self._player  # Else it is metered and recorded.
                    if self._player:
                        response = await self._player.answer(asked, parsed)
                    else:
                        response = await self._send(request, target, content, decision.dialect)
                    await _pass_on(response, client, answer, self._held)
                    error = ""
                    await client.end()
        except trio.BrokenResourceError:
            pass
        except upstream.FAULTS as fault:
            # An answer that has begun is cut off, as it was for us.
            answer.was_asked_for = answer.status is not None
            error, host = upstream.describe(fault), self._held.route.host
            await client.refuse(502, f"The Gateway could not reach {host}: {error}")
        finally:
            del self._questions.cuts[asked.exchange]
            if not refused:
                await self._log.end(asked, parsed, answer, error or None)
        return None

    def _describe(
        self, request: h11.Request, path: str, size: int, parsed: dict[str, Any] | None
    ) -> gateway.ExchangeRequested:
        return gateway.ExchangeRequested(
            next(self._questions.exchanges),
            self._number,
            request.method.decode()[:20],
            path[:500],
            size,
            dialects.model_of(path, parsed or {}),
            dialects.hosted_tools(parsed or {}),
            len(dialects.own_tools(parsed or {})),
            readable=parsed is not None and len(path) <= 500,
            longest_answer=dialects.longest_answer(parsed or {}),
        )

    def _own(self, request: h11.Request) -> Headers:
        """The headers in which the CLI sent a placeholder, with the real key in its place."""
        held = self._held
        real = {
            f"{scheme}{placeholder}".encode(): f"{scheme}{held.keys[name].strip()}".encode()
            for name, placeholder in held.placeholders.items()
            for scheme in ("", "Bearer ")
        }
        sent = request.headers
        return [(name, real[v]) for name, v in sent if name in _CREDENTIALS and v in real]

    def _credentials(self, request: h11.Request, dialect: str | None) -> Headers:
        if not self._held.keys:
            return [(name, value) for name, value in request.headers if name in _CREDENTIALS]
        key = next(iter(self._held.keys.values())).strip().encode()
        header = _KEY_HEADERS.get(dialect or "")
        return self._own(request) or [
            (header, key) if header else (b"authorization", b"Bearer " + key)
        ]

    async def _send(
        self, request: h11.Request, target: str, body: bytes, dialect: gateway.Dialect | None
    ) -> httpcore2.Response:
        base, place = urlsplit(self._held.route.upstream), hosts.of_url(self._held.route.upstream)
        assert place
        self._pool = self._pool or upstream.pool(base.scheme, *place)
        path, _, query = target.partition("?")
        prefix = base.path.rstrip("/")
        # Pi has one base URL for a provider, whose models may speak two dialects.
        prefix = prefix.removesuffix("/v1") if path.startswith("/v1/") else prefix
        query = "&".join(filter(None, (base.query, _KEY_IN_QUERY.sub("", query).lstrip("&"))))
        whole = f"{prefix}{path}?{query}" if query else prefix + path
        replaced = (*_CREDENTIALS, b"content-length", b"accept-encoding")
        headers = [
            (b"Host", base.netloc.encode()),
            *passed_on(request.headers.raw_items(), *replaced),
            *self._credentials(request, dialect),
            (b"Accept-Encoding", b"identity"),
            (b"Content-Length", b"%d" % len(body)),
        ]
        url = httpcore2.URL(
            scheme=base.scheme, host=place[0].strip("[]"), port=place[1], target=whole.encode()
        )
        return await self._pool.handle_async_request(
            httpcore2.Request(
                request.method, url, headers=headers, content=body, extensions=upstream.TIMEOUTS
            )
        )
