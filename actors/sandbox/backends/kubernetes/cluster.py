"""Talks to the API server. Short calls go through the official client, in a few threads."""

import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

import trio

from sandreel.actors.concurrency import once
from sandreel.actors.diagnostics import timed
from sandreel.actors.errors import SandboxError
from sandreel.actors.http_client import BROKEN, Exchange
from sandreel.actors.sandbox.backends.docker.engine import Refused, root_cause
from sandreel.actors.sandbox.backends.kubernetes.credentials import CONNECTIONS, Credentials
from sandreel.actors.sandbox.backends.kubernetes.manifest import Json
from sandreel.actors.sandbox.backends.kubernetes.settings import Settings
from sandreel.actors.sandbox.backends.kubernetes.transport import dial

T = TypeVar("T")

CALL_SECONDS = 20.0
LOG_IN_SECONDS = 120.0
PATIENCE = 60.0
"""For how long a call is tried again, as while an API server restarts."""

ROLE = {"pods": ("create", "list", "watch", "delete"), "pods/exec": ("create", "get")}
"""An exec over a WebSocket is a `get`, and newer servers ask for `create` as well."""
POLICY_ROLE = {"networkpolicies": ("list",)}
"""Needed unless the network is open."""


class Passing(SandboxError):
    """A fault that may be over in a moment."""


async def patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    deadline, pause = trio.current_time() + PATIENCE, 0.1
    while True:
        try:
            return await attempt()
        except Passing:
            if trio.current_time() + pause > deadline:
                raise
        await trio.sleep(pause)
        pause = min(2 * pause, 5)


class Cluster:
    def __init__(self, settings: Settings, credentials: Credentials) -> None:
        self._kubeconfig, self._credentials = settings.kubeconfig, credentials
        self.namespace = settings.namespace or credentials.namespace
        self.server = credentials.server
        self.pods = f"/api/v1/namespaces/{self.namespace}/pods"
        self._threads = trio.CapacityLimiter(CONNECTIONS)
        self._renewing = trio.Lock()

    async def call(self, what: str, method: str, path: str, body: Json | None = None) -> Json:
        """`what` completes "Kubernetes could not ..."."""
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        def request(credentials: Credentials, headers: dict[str, str]) -> tuple[int, bytes]:
            headers |= {"Content-Type": "application/json", "Accept": "application/json"}
            response = credentials.client.call_api(
                method, self.server + path, headers, body, _request_timeout=CALL_SECONDS
            )
            return response.status, response.response.data

        async def attempt(credentials: Credentials, headers: dict[str, str]) -> Json:
            try:
                status, content = await trio.to_thread.run_sync(
                    request, credentials, headers, abandon_on_cancel=True, limiter=self._threads
                )
            except (OSError, HTTPError, ApiException) as error:
                raise self._unreachable(root_cause(error)) from error
            if status < 300:
                with suppress(ValueError):
                    return dict(json.loads(content))
            raise _refusal(what, status, content)

        with timed("cluster", what):
            return await self._as_the_user(attempt)

    async def open(self, what: str, path: str, more: Mapping[str, str]) -> Exchange:
        """Begin a response that lasts. Its stream is the caller's to close."""
        server = urlsplit(self.server)

        async def ask(stream: trio.abc.Stream, headers: dict[str, str]) -> Exchange:
            exchange = Exchange(stream)
            headers |= {"Host": server.netloc, "User-Agent": "sandreel", **more}
            status = await exchange.ask("GET", server.path + path, headers)
            if status != (101 if "Upgrade" in more else 200):
                raise _refusal(what, status, await exchange.read_error())
            return exchange

        async def attempt(credentials: Credentials, headers: dict[str, str]) -> Exchange:
            try:
                with trio.move_on_after(CALL_SECONDS):
                    stream = await dial(credentials)
                    try:
                        return await ask(stream, headers)
                    except BaseException:
                        await trio.aclose_forcefully(stream)
                        raise
            except BROKEN as error:
                raise self._unreachable(root_cause(error)) from error
            raise self._unreachable(f"no answer within {CALL_SECONDS:g} s")

        with timed("cluster", what):
            return await self._as_the_user(attempt)

    async def list_pods(self, **selectors: str) -> Json:
        return await self.call("list pods", "GET", f"{self.pods}?{urlencode(selectors)}")

    async def delete(self, name: str, grace: int) -> None:
        path = f"{self.pods}/{name}?gracePeriodSeconds={grace}"
        try:
            await self.call(f"delete the pod {name}", "DELETE", path)
        except Refused as refusal:
            if refusal.status != 404:
                raise

    async def forbidden(self, policies: bool) -> list[str]:
        """What the user may not do, of all that the Role allows."""
        lacking = []
        for whole, verbs in (ROLE | POLICY_ROLE if policies else ROLE).items():
            resource, _, part = whole.partition("/")
            for verb in verbs:
                asked = {"namespace": self.namespace, "resource": resource, "subresource": part}
                asked["group"] = "networking.k8s.io" if whole in POLICY_ROLE else ""
                review = await self.call(
                    "say what you may do",
                    "POST",
                    "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
                    {"spec": {"resourceAttributes": {**asked, "verb": verb}}},
                )
                if not review["status"]["allowed"]:
                    lacking.append(f"{verb} {whole}")
        return lacking

    async def _as_the_user(
        self, attempt: Callable[[Credentials, dict[str, str]], Awaitable[T]]
    ) -> T:
        used = self._credentials
        try:
            return await attempt(used, await self._headers(used))
        except Refused as refusal:
            if refusal.status != 401:
                raise
        async with self._renewing:  # A token's file or a certificate may have been replaced.
            if self._credentials is used:
                fresh = await _logging_in(partial(Credentials, self._kubeconfig, used.context))
                if fresh.server == self.server:
                    self._credentials = fresh
        return await attempt(self._credentials, await self._headers(self._credentials))

    async def _headers(self, credentials: Credentials) -> dict[str, str]:
        async with self._renewing:
            return await _logging_in(credentials.headers)

    def _unreachable(self, reason: str) -> Passing:
        return Passing(
            f"Kubernetes does not answer at {self.server} ({reason}): "
            "check with `kubectl get pods`."
        )


def _refusal(what: str, status: int, content: bytes) -> SandboxError:
    reason = f"the answer was not the API's (status {status})"
    with suppress(ValueError, KeyError, TypeError):
        reason = json.loads(content)["message"].rstrip(".")
    if status == 401:
        reason = "it does not accept your credentials; log in again"
    message = f"Kubernetes could not {what}: {reason}."
    if status in (408, 429) or status >= 500:
        return Passing(message)
    refusal = Refused(message, status)
    refusal.final = status != 401
    return refusal


async def _logging_in(function: Callable[[], T]) -> T:
    with trio.move_on_after(LOG_IN_SECONDS):
        return await trio.to_thread.run_sync(function, abandon_on_cancel=True)
    raise SandboxError("The kubeconfig's plug-in does not answer: check with `kubectl get pods`.")


async def connect(settings: Settings) -> Cluster:
    """All of a process's sandboxes share it, so a change of context does not move a fleet."""

    async def load() -> Cluster:
        read = partial(Credentials, settings.kubeconfig, settings.context)
        return Cluster(settings, await _logging_in(read))

    return await once((Cluster, settings.kubeconfig, settings.context, settings.namespace), load)
