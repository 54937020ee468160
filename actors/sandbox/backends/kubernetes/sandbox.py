"""`kubernetes(...)`."""

import hashlib
import os
import re
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Hashable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import trio

from sandreel.actors.concurrency import once, together
from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.gateway import hosts
from sandreel.actors.sandbox.backends import loopback, options, probe
from sandreel.actors.sandbox.backends.builtin import BUILD_STEP, NotTried
from sandreel.actors.sandbox.backends.docker import probe_owner, settings
from sandreel.actors.sandbox.backends.docker.box import ContainerBox
from sandreel.actors.sandbox.backends.kubernetes.manifest import Json, manifest
from sandreel.actors.sandbox.backends.kubernetes.settings import NO_ROOT, Settings
from sandreel.actors.sandbox.backends.relay.process import Relay, hang_up, relaying
from sandreel.actors.sandbox.protocol import Box, Plan
from sandreel.events.access import Network

if TYPE_CHECKING:
    from sandreel.actors.sandbox.backends.kubernetes.cluster import Cluster
    from sandreel.actors.sandbox.backends.kubernetes.session import Session

OWNER_LABEL, RUN_LABEL = "sandreel.owner", "sandreel.run"
"""The owner is a digest of the user's id and the repository's path. The run is its id."""
NETWORK_LABEL = "sandreel.network"
"""The NetworkPolicy covers the pods that have it."""
TRIAL_SECONDS = 120
WITNESS_REQUESTS = {"cpu": "10m", "memory": "32Mi"}
WITNESS_KEEPS = (
    "nodeName",
    "imagePullSecrets",
    "serviceAccountName",
    "priorityClassName",
    "tolerations",
)
"""Of the template, for the pod that the trial of the NetworkPolicy tries to reach."""
QUANTITY = re.compile(r"(\d+\.?\d*|\.\d+)([KMGTPE]i|[mkMGTPE]|[eE][+-]?\d+)?")
FEW_BYTES = re.compile(r"[\d.]+m|[1-9]\d{0,5}(\.\d*)?|0?\.\d+")

Amounts = Mapping[str, str | float]
Waiting = Callable[[str], object]


def owner_of(repository: Path) -> str:
    return hashlib.sha256(os.fsencode(f"{os.getuid()}:{repository.resolve()}")).hexdigest()[:16]


def _while_trying_the_policy(tell: Waiting, why: str) -> None:
    tell(f"Testing the NetworkPolicy needs a second pod. {why}")


def _metadata(run: str, repository: Path, cut_off: bool = False) -> Json:
    words = re.findall(r"[a-z0-9]+", run.lower()[:40])
    return {
        "name": "-".join(["sandreel", *words, secrets.token_hex(4)]),
        "labels": {
            "app.kubernetes.io/managed-by": "sandreel",
            OWNER_LABEL: owner_of(repository),
            RUN_LABEL: run,
            **({NETWORK_LABEL: "gateway"} if cut_off else {}),
        },
        "annotations": {
            "sandreel.host": socket.gethostname(),
            "sandreel.repository": repository.resolve().as_uri(),
        },
    }


class Kubernetes(Settings, frozen=True, tag="kubernetes"):
    summary = "a pod in your cluster"
    image_step = f"{BUILD_STEP} --image REGISTRY/NAME; push it, and set `image` in config.toml"
    harmless = (
        *("image", "user", "context", "namespace", "kubeconfig", "start_timeout"),
        *("requests", "limits", "node_selector", "tolerations", "runtime_class"),
    )
    leaves = "pods"

    @property
    def location(self) -> Hashable:
        return self.kubeconfig, self.context, self.namespace

    @property
    def refusal_of_root(self) -> str | None:
        return NO_ROOT

    @property
    def reach(self) -> Network:
        return loopback.reach_of(self.network)

    @property
    def isolated(self) -> bool:
        return True

    @property
    def remote(self) -> bool:
        return True

    def image_for(self, repository: Path) -> str:
        return self.image

    async def connect(self) -> "Cluster":
        from sandreel.actors.sandbox.backends.kubernetes.cluster import connect

        return await connect(self)

    async def examine_engine(self, repository: Path) -> str:
        await self.check_permissions()
        cluster = await self.connect()
        return f"Kubernetes at {cluster.server} lets you run pods in {cluster.namespace}"

    async def examine_image(self, repository: Path) -> str:
        if reason := await self.try_out(repository, ()):
            raise NotTried(reason)
        return f"{self.image}: a pod of it ran"

    async def examine_programs(self, repository: Path, programs: tuple[str, ...]) -> None:
        if await self.try_out(repository, programs):
            raise NotTried("No pod could start yet.")

    async def check_permissions(self) -> None:
        cluster = await self.connect()
        policies = self.reach != "open"
        if lacking := await once((cluster, policies), partial(cluster.forbidden, policies)):
            raise UsageError(
                f"In the namespace {cluster.namespace} you may not {', '.join(lacking)}: have the "
                "Role in docs/kubernetes.md bound to you, or give the sandbox another `namespace`."
            )

    async def check(self, repository: Path, programs: tuple[str, ...]) -> None:
        await self.try_out(repository, programs)

    async def try_out(self, repository: Path, programs: tuple[str, ...]) -> str | None:
        """Look for the programs in a pod. If none is to be had without waiting, says why."""
        key = (msgspec.json.encode(self), repository, programs)
        try:
            await self.check_permissions()
            return await once(key, partial(self._try_out, repository, programs))
        except SandboxError as error:
            raise UsageError(*error.args) from error

    async def _try_out(self, repository: Path, programs: tuple[str, ...]) -> str | None:
        await self.remove_leftovers(repository, lambda _: False)  # Those of killed checks.
        try:
            return await self._trial(repository, programs)
        except SandboxError as error:
            if error.final:
                raise
        # One eviction must not fail all the runs that wait for this answer.
        return await self._trial(repository, programs)

    async def _trial(self, repository: Path, programs: tuple[str, ...]) -> str | None:
        trial, reason = trio.move_on_after(TRIAL_SECONDS), "The pod did not start in time."

        def give_up(why: str) -> None:
            nonlocal reason
            reason = why
            trial.cancel()

        with trial:
            run, cut_off = probe_owner.new_owner(), self.reach != "open"
            async with self._running(run, repository, give_up, id, cut_off) as session:
                if lacking := await probe.missing(self._box(session), programs, self.env):
                    raise UsageError(
                        f"The image {self.image} lacks {', '.join(lacking)}: install it there, on "
                        "the PATH and for all users, and push the image again."
                    )
                async with relaying(session, self.user, hang_up) as relay:
                    if cut_off:
                        attempt = partial(
                            self._try_policy, session, relay, run, repository, give_up
                        )
                        await once(await self._policy_key(), attempt)
            return None
        return reason

    async def _policy_key(self) -> Hashable:
        return await self.connect(), "enforces NetworkPolicy"

    async def _try_policy(
        self, closed: "Session", relay: Relay, run: str, repository: Path, no_room: Waiting
    ) -> None:
        from sandreel.actors.sandbox.backends.kubernetes import network_policy

        # On the same node, so that no firewall between nodes can pass for the policy.
        spec = {**self.pod_template.get("spec", {}), "nodeName": closed.place[0]}
        spec = {key: spec[key] for key in WITNESS_KEEPS if key in spec}
        small = msgspec.structs.replace(
            self, pod_template={"spec": spec}, requests=WITNESS_REQUESTS, runtime_class=None
        )
        told = partial(_while_trying_the_policy, no_room)
        async with small._running(run, repository, told, id, cut_off=False) as session:
            address = session.place[1]
            async with relaying(session, self.user, network_policy.greet, address) as witness:
                await network_policy.try_out(relay, witness, address)

    async def _wait_to_try_policy(self, plan: Plan, no_room: Waiting) -> None:
        """For a cluster that had no room at the check. No agent runs before this has passed."""
        run, repository = plan.owner, plan.repository
        while True:
            # Holding the first pod for ever could keep the room from another supervisor's second.
            patience = trio.CancelScope()

            def second_waits(why: str, patience: trio.CancelScope = patience) -> None:
                no_room(why)
                patience.relative_deadline = TRIAL_SECONDS

            with patience:
                async with (
                    self._running(run, repository, no_room, plan.waiting, True) as session,
                    relaying(session, self.user, hang_up) as relay,
                ):
                    return await self._try_policy(session, relay, run, repository, second_waits)

    @asynccontextmanager
    async def open(self, plan: Plan) -> AsyncIterator[Box]:
        def no_room(why: str) -> None:
            plan.waiting(why)
            plan.no_room(why)

        cut_off = plan.gateway is not None and self.reach != "open"
        if cut_off:
            await once(await self._policy_key(), partial(self._wait_to_try_policy, plan, no_room))
        async with self._running(
            plan.owner, plan.repository, no_room, plan.waiting, cut_off
        ) as pod:
            box = self._box(pod)
            try:
                if plan.gateway is None:
                    yield box
                else:
                    async with relaying(pod, self.user, plan.gateway) as relay:
                        yield loopback.WithGateway(box, relay.port, cut_off, relay.java_options)
            finally:
                with trio.CancelScope(shield=True):
                    await box.end_kept()

    def _box(self, session: "Session") -> ContainerBox:
        return ContainerBox(session, settings.read_owner(self.user))

    @asynccontextmanager
    async def _running(
        self, run: str, repository: Path, no_room: Waiting, slow: Waiting, cut_off: bool
    ) -> AsyncIterator["Session"]:
        cluster = await self.connect()  # It says so if the extra is missing.
        from sandreel.actors.sandbox.backends.kubernetes import network_policy
        from sandreel.actors.sandbox.backends.kubernetes.pod import Pod
        from sandreel.actors.sandbox.backends.kubernetes.session import running

        body = manifest(self, _metadata(run, repository, cut_off))
        if cut_off:
            await network_policy.read(cluster, body["metadata"]["labels"])
        async with running(Pod(cluster, body, no_room, slow), self.start_timeout) as session:
            yield session

    async def leftovers(self, repository: Path, is_dead: Callable[[str], bool]) -> list[Json]:
        """This user's pods for this repository whose run is dead."""
        cluster = await self.connect()
        found = await cluster.list_pods(labelSelector=f"{OWNER_LABEL}={owner_of(repository)}")

        def is_left(metadata: Json) -> bool:
            here = metadata.get("annotations", {}).get("sandreel.host") == socket.gethostname()
            return probe_owner.is_left(metadata["labels"].get(RUN_LABEL, ""), is_dead, here)

        return [pod for pod in found["items"] if is_left(pod["metadata"])]

    async def name_leftovers(self, repository: Path, is_dead: Callable[[str], bool]) -> list[str]:
        return [pod["metadata"]["name"] for pod in await self.leftovers(repository, is_dead)]

    async def remove_leftovers(self, repository: Path, is_dead: Callable[[str], bool]) -> list[str]:
        """A pod ends by itself, but stays listed; one that never started may wait for ever."""
        cluster, pods = await self.connect(), await self.leftovers(repository, is_dead)
        from sandreel.actors.sandbox.backends.kubernetes.pod import remove_leftover

        await together(*(partial(remove_leftover, cluster, pod) for pod in pods))
        return [pod["metadata"]["name"] for pod in pods]


def _amounts(setting: str, amounts: Amounts) -> dict[str, str]:
    if not isinstance(amounts, Mapping):
        raise UsageError(f'The sandbox\'s {setting} must be like {{"cpu": 2, "memory": "4Gi"}}.')
    for name, amount in amounts.items():
        # To Kubernetes, 512m of memory is half a byte, and 512 is 512 bytes.
        tiny = name in ("memory", "ephemeral-storage") and FEW_BYTES.fullmatch(str(amount))
        if tiny or not QUANTITY.fullmatch(str(amount)):
            raise UsageError(
                f"{amount!r} in the sandbox's {setting} is not an amount of {name}: write CPUs "
                "like 2 or 500m, and memory like 512Mi or 4Gi."
            )
    return {name: str(amount) for name, amount in amounts.items()}


def kubernetes(
    image: str | None = None,
    *,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    requests: Amounts | None = None,
    limits: Amounts | None = None,
    node_selector: Mapping[str, str] | None = None,
    tolerations: Sequence[Mapping[str, Any]] = (),
    runtime_class: str | None = None,
    user: int | str = 1000,
    pod_template: Mapping[str, Any] | None = None,
    start_timeout: float = 900,
    network: bool | None = None,
    allow_hosts: Sequence[str] = (),
) -> Kubernetes:
    """Run in a pod of `image`, in the cluster and namespace that kubectl would use."""
    if image is None:
        raise UsageError(
            "The Kubernetes sandbox needs an image that the cluster can pull: build one with "
            "`sandreel build-image --image REGISTRY/NAME:TAG`, push it, and give it as `image`."
        )
    if isinstance(kubeconfig, str | os.PathLike):  # A resume may start in another folder.
        kubeconfig = os.path.abspath(os.path.expanduser(kubeconfig))
    try:
        template, tolerations = msgspec.json.decode(
            msgspec.json.encode([pod_template, tolerations])
        )
    except TypeError as error:
        raise UsageError(f"The pod_template and tolerations must be plain data: {error}.") from None
    sandbox = options.checked(
        Kubernetes,
        "kubernetes",
        image=image,
        namespace=namespace,
        context=context,
        kubeconfig=kubeconfig,
        env=options.environment(env),
        requests=None if requests is None else _amounts("requests", requests),
        limits=_amounts("limits", limits or {}),
        node_selector=node_selector or {},
        tolerations=tolerations,
        runtime_class=runtime_class,
        user=settings.read_user(user),
        pod_template=template or {},
        start_timeout=start_timeout,
        network=network,
        allow_hosts=hosts.checked(allow_hosts),
    )
    manifest(sandbox, _metadata("run", Path("/")))  # Refuses a template that will not do.
    return sandbox
