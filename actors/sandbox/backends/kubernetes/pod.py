"""One pod's life: made, watched, waited for, and removed."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import urlencode

import trio

from sandreel.actors.errors import SandboxError
from sandreel.actors.http_client import BROKEN
from sandreel.actors.sandbox.backends.docker.engine import Refused
from sandreel.actors.sandbox.backends.kubernetes import status
from sandreel.actors.sandbox.backends.kubernetes.cluster import Cluster, Passing, patiently
from sandreel.actors.sandbox.backends.kubernetes.manifest import Json

WATCH_SECONDS = 240
REMOVE_SECONDS = 20.0
QUOTA_PAUSE = 10.0
SLOW_START = 20.0


class Pod:
    def __init__(
        self,
        cluster: Cluster,
        manifest: Json,
        no_room: Callable[[str], object],
        slow: Callable[[str], object],
    ) -> None:
        """The last two are told why it is waiting."""
        self.cluster, self._manifest = cluster, manifest
        self._no_room, self._slow = no_room, slow
        self.name: str = manifest["metadata"]["name"]
        self.fault: SandboxError | None = None
        """The first reason for which it is of no more use."""
        self.lost = trio.Event()
        self._may_exist = False
        self._seen: Json | None = None
        self._changed = trio.Event()
        self._selector = {"fieldSelector": f"metadata.name={self.name}"}

    @property
    def place(self) -> tuple[str, str]:
        """Its node and its address, once it runs."""
        self.raise_if_lost()
        assert self._seen
        return self._seen["spec"]["nodeName"], self._seen["status"]["podIP"]

    def lose(self, fault: SandboxError) -> None:
        self.fault = self.fault or fault
        self.lost.set()
        self._changed.set()

    def raise_if_lost(self) -> None:
        if self.fault:
            raise SandboxError(str(self.fault), final=self.fault.final)

    async def create(self) -> None:
        pause, told = 0.5, False
        while quota := await patiently(self._try_to_create):
            if not told:
                told = True
                self._no_room(f"The namespace {self.cluster.namespace} has no room: {quota}")
            await trio.sleep(pause)
            pause = min(1.5 * pause, QUOTA_PAUSE)

    async def _try_to_create(self) -> str | None:
        """Returns what a quota has against it."""
        # After an answer that was lost, the pod that fills the quota may be this one.
        if self._may_exist and (await self.cluster.list_pods(**self._selector))["items"]:
            return None
        path = f"{self.cluster.pods}?fieldValidation=Strict"
        self._may_exist = True
        try:
            with trio.CancelScope(shield=True):  # Or it could appear after its removal.
                await self.cluster.call("create the pod", "POST", path, self._manifest)
        except Refused as refusal:
            said = str(refusal)
            if refusal.status == 409 or "status unknown for quota" in said:
                raise Passing(said) from None  # Others are drawing on the quota.
            self._may_exist = False
            if "exceeded quota" not in said:
                raise
            return said[said.index("exceeded quota") :]
        return None

    async def watch(self) -> None:
        """Keeps up with the pod, which may be gone by the time that we would ask what happened."""
        while not self.fault:
            with suppress(SandboxError, *BROKEN), trio.move_on_after(WATCH_SECONDS + 30):
                await self._follow()
            await trio.sleep(1)

    async def _follow(self) -> None:
        try:
            listed = await patiently(partial(self.cluster.list_pods, **self._selector))
            self._note(next(iter(listed["items"]), None))
            since = listed["metadata"]["resourceVersion"]
            query = {"watch": 1, "resourceVersion": since, "timeoutSeconds": WATCH_SECONDS}
            path = f"{self.cluster.pods}?{urlencode(query | self._selector)}"
            exchange = await patiently(partial(self.cluster.open, "watch the pod", path, {}))
        except SandboxError as error:
            if not (self._seen and status.is_running(self._seen)):
                self.lose(error)  # We would never learn that it has started.
            raise
        try:
            rest = b""
            while data := await exchange.read():
                *lines, rest = (rest + data).split(b"\n")
                for change in map(json.loads, lines):
                    if change["type"] in ("ADDED", "MODIFIED", "DELETED"):
                        self._note(change["object"])
                    if change["type"] == "DELETED":
                        self._note(None)
        finally:
            await trio.aclose_forcefully(exchange.stream)

    def _note(self, seen: Json | None) -> None:
        if seen:
            seen["metadata"].pop("managedFields", None)
        self._seen = seen
        self._changed.set()
        if fault := status.fault(seen) if seen else status.deleted(self.name):
            self.lose(fault)

    async def started(self, seconds: float) -> None:
        """There is no limit on the wait for a node, and `seconds` for the rest."""
        told = None
        while not status.has_node(pod := await self._latest()):
            if (reason := status.lack_of_room(pod)) and reason != told:
                told = reason
                self._no_room(f"No node has room for the pod {self.name}: {reason}.")
            await self._changed.wait()
        with trio.move_on_after(seconds):
            with trio.move_on_after(SLOW_START):
                return await self._until_running()
            self._slow(f"The pod {self.name} has a node, and waits for its image or volumes.")
            return await self._until_running()
        raise SandboxError(
            f"The pod {self.name} had not started {seconds:g} s after it was given a node: see "
            f"`kubectl events -n {self.cluster.namespace}`, or raise the sandbox's start_timeout."
        )

    async def _until_running(self) -> None:
        while not status.is_running(await self._latest()):
            await self._changed.wait()

    async def _latest(self) -> Json:
        """After this, `_changed` is set by the next change."""
        while not (self._seen or self.fault):
            await self._changed.wait()
        self.raise_if_lost()
        assert self._seen
        self._changed = trio.Event()
        return self._seen

    async def remove(self, idle: bool) -> bool:
        """Say whether nothing of the agent's runs any more. If `idle`, that is known already."""
        if self._may_exist:
            with trio.move_on_after(REMOVE_SECONDS), suppress(SandboxError):
                await _remove(self.cluster, self.name, idle)
                return True
        return idle or not self._may_exist


async def remove_leftover(cluster: Cluster, pod: Json) -> None:
    # One on a node that does not answer stays listed, but its lease has run out.
    with trio.move_on_after(REMOVE_SECONDS):
        await _remove(cluster, pod["metadata"]["name"], idle=not status.is_running(pod))


async def _remove(cluster: Cluster, name: str, idle: bool) -> None:
    """A pod in which something may still run is gone only when its node says so."""
    await patiently(partial(cluster.delete, name, grace=0 if idle else 1))
    find = partial(cluster.list_pods, fieldSelector=f"metadata.name={name}")
    while not idle and (await patiently(find))["items"]:
        await trio.sleep(0.3)
