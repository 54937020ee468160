"""A forge's REST API: typed replies, paging, and which faults a wait may mend."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import trio

from sandreel.actors.errors import SandreelError
from sandreel.actors.git.repository import printable

T = TypeVar("T")
PATIENCE = 120.0
"""Seconds for one request."""


class ForgeFault(SandreelError):
    """The forge or its git server did not do what was asked.

    A `transient` fault may pass by itself, and `retry_after` is the wait that the forge names.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        transient: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.transient, self.retry_after = status, transient, retry_after


class Reply(msgspec.Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    """By their names in lower case."""
    body: bytes


Transport: TypeAlias = Callable[[str, str, bytes | None], Awaitable[Reply]]
"""Sends a method, a path below the API's root, and perhaps JSON."""


def segment(name: str) -> str:
    return quote(name, safe="")


class Api(msgspec.Struct, frozen=True):
    """A path is relative to `repository`, unless it begins with a slash."""

    host: str
    repository: str
    transport: Transport
    page_size: Mapping[str, int]
    login_advice: str

    async def get(self, kind: type[T], path: str = "", **query: object) -> T:
        return self._decode(kind, await self._ask("GET", path, query))

    async def get_if_any(self, kind: type[T], path: str, **query: object) -> T | None:
        try:
            return await self.get(kind, path, **query)
        except ForgeFault as fault:
            if fault.status != 404:
                raise
            return None

    async def send(self, kind: type[T], method: str, path: str, **fields: object) -> T:
        return self._decode(kind, await self._ask(method, path, {}, msgspec.json.encode(fields)))

    async def log(self, path: str, tail: int) -> str | None:
        """The end of a job's log. None if it has expired, or is not for this login to read."""
        try:
            return (await self._ask("GET", path, {})).body.decode(errors="replace")[-tail:]
        except ForgeFault as fault:
            if fault.transient:
                raise
            return None

    async def pages(self, kind: type[T], path: str, key: str = "", **query: object) -> list[T]:
        """Every item of a list, which is under `key` if the reply is an object."""
        return [item async for page in self.each_page(kind, path, key, **query) for item in page]

    def each_page(
        self, kind: type[T], path: str, key: str = "", **query: object
    ) -> AsyncIterator[list[T]]:
        return _Pages(self, kind, path, key, {**query, **self.page_size})

    async def _ask(
        self, method: str, path: str, query: Mapping[str, object], body: bytes | None = None
    ) -> Reply:
        target = path[1:] if path.startswith("/") else f"{self.repository}/{path}".rstrip("/")
        with trio.move_on_after(PATIENCE):
            asked = f"{target}?{urlencode(query)}" if query else target
            reply = await self.transport(method, asked, body)
            if 200 <= reply.status < 300:
                return reply
            raise self._refusal(f"{method} {target}", reply)
        raise ForgeFault(f"{self.host} gave no answer in {PATIENCE:g} s.", transient=True)

    def _refusal(self, request: str, reply: Reply) -> ForgeFault:
        status, said = reply.status, printable(" ".join(_complaint(reply.body).split())[:300])
        message = f"{self.host} answered {status} to {request}" + (f" ({said})." if said else ".")
        wait = _wait_named(reply.headers)
        # Only its words tell GitHub's secondary limit from a lack of rights.
        if status == 429 or (status == 403 and (wait is not None or "rate limit" in said.lower())):
            wait = 60 if wait is None else wait
            return ForgeFault(message, status=status, transient=True, retry_after=wait)
        if status in (401, 403, 404):
            message += f" {self.login_advice}"
        return ForgeFault(message, status=status, transient=status >= 500 or status == 408)

    def _decode(self, kind: type[T], reply: Reply, key: str = "") -> T:
        try:
            value = msgspec.json.decode(reply.body)
            return msgspec.convert((value[key] or []) if key else value, kind)
        except (msgspec.DecodeError, KeyError, TypeError) as error:
            raise ForgeFault(
                f"{self.host} gave a reply that its API does not describe ({error}); "
                "see that `forge` names the right kind."
            ) from None


class _Pages(AsyncIterator[list[T]]):
    """It counts the pages itself: a link could lead the token to another host."""

    def __init__(self, api: Api, kind: Any, path: str, key: str, query: dict[str, object]) -> None:
        self._api, self._kind, self._path, self._key, self._query = api, kind, path, key, query
        self._numbers, self._seen, self._more = count(1), 0, True

    async def __anext__(self) -> list[T]:
        if not self._more:
            raise StopAsyncIteration
        query = {**self._query, "page": next(self._numbers)}
        reply = await self._api._ask("GET", self._path, query)
        items: list[T] = self._api._decode(list[self._kind], reply, self._key)  # type: ignore[name-defined]
        self._seen += len(items)
        total = reply.headers.get("x-total-count", "")  # Some of Gitea's lists have no links.
        self._more = 'rel="next"' in reply.headers.get("link", "") or (
            bool(items) and total.isdecimal() and self._seen < int(total)
        )
        return items


def _complaint(body: bytes) -> str:
    with suppress(msgspec.DecodeError):
        said = msgspec.json.decode(body, type=dict[str, Any])
        return " ".join(str(said[key]) for key in ("message", "error", "errors") if said.get(key))
    return ""


def _wait_named(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        if "retry-after" in headers:
            wait = float(headers["retry-after"])
        elif headers["x-ratelimit-remaining"] == "0":
            wait = float(headers["x-ratelimit-reset"]) - time.time()
        else:
            return None
        return max(wait, 1) if math.isfinite(wait) else None
    return None
