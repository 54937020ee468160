"""`kubernetes(...)`."""

import hashlib
import os
import re
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import trio

from sandreel.actors.concurrency import once, together
from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.sandbox.backends import options, probe
from sandreel.actors.sandbox.backends.builtin import BUILD_STEP, NotTried
from sandreel.actors.sandbox.backends.docker import probe_owner, settings
from sandreel.actors.sandbox.backends.docker.box import ContainerBox
from sandreel.actors.sandbox.backends.kubernetes.manifest import Json, manifest
from sandreel.actors.sandbox.backends.kubernetes.settings import Settings
from sandreel.actors.sandbox.protocol import Box, Plan

if TYPE_CHECKING:
    from sandreel.actors.sandbox.backends.kubernetes.cluster import Cluster

OWNER_LABEL, RUN_LABEL = "sandreel.owner", "sandreel.run"
"""The owner is a digest of the user's id and the repository's path. The run is its id."""
TRIAL_SECONDS = 120
QUANTITY = re.compile(r"(\d+\.?\d*|\.\d+)([KMGTPE]i|[mkMGTPE]|[eE][+-]?\d+)?")
FEW_BYTES = re.compile(r"[\d.]+m|[1-9]\d{0,5}(\.\d*)?|0?\.\d+")

Amounts = Mapping[str, str | float]
Waiting = Callable[[str], object]


def owner_of(repository: Path) -> str:
    return hashlib.sha256(os.fsencode(f"{os.getuid()}:{repository.resolve()}")).hexdigest()[:16]


def _metadata(run: str, repository: Path) -> Json:
    words = re.findall(r"[a-z0-9]+", run.lower()[:40])
    return {
        "name": "-".join(["sandreel", *words, secrets.token_hex(4)]),
        "labels": {
            "app.kubernetes.io/managed-by": "sandreel",
            OWNER_LABEL: owner_of(repository),
            RUN_LABEL: run,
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
        return (
            "Nothing can run as root in a pod: drop root=True, and install what it needs in the "
            "image."
        )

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
        if lacking := await once((cluster, "forbidden"), cluster.forbidden):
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
            async with self._opened(probe_owner.new_owner(), repository, give_up, id) as box:
                lacking = await probe.missing(box, programs, self.env)
            if lacking:
                raise UsageError(
                    f"The image {self.image} lacks {', '.join(lacking)}: install it there, on the "
                    "PATH and for all users, and push the image again."
                )
            return None
        return reason

    def open(self, plan: Plan) -> AbstractAsyncContextManager[Box]:
        def no_room(why: str) -> None:
            plan.waiting(why)
            plan.no_room(why)

        return self._opened(plan.owner, plan.repository, no_room, plan.waiting)

    @asynccontextmanager
    async def _opened(
        self, run: str, repository: Path, no_room: Waiting, slow: Waiting
    ) -> AsyncIterator[Box]:
        cluster = await self.connect()  # It says so if the extra is missing.
        from sandreel.actors.sandbox.backends.kubernetes.pod import Pod
        from sandreel.actors.sandbox.backends.kubernetes.session import running

        pod = Pod(cluster, manifest(self, _metadata(run, repository)), no_room, slow)
        async with running(pod, self.start_timeout) as session:
            uid, gid = self.user.split(":")
            box = ContainerBox(session, (int(uid), int(gid)))
            try:
                yield box
            finally:
                with trio.CancelScope(shield=True):
                    await box.end_kept()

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
    )
    manifest(sandbox, _metadata("run", Path("/")))  # Refuses a template that will not do.
    return sandbox
