"""Docker and Podman: one container for as long as the sandbox is open."""

import os
import socket
import sys
from collections.abc import AsyncIterator, Callable, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Generic, Literal, TypeVar

import msgspec

from sandreel.actors.concurrency import once
from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.gateway import hosts
from sandreel.actors.sandbox.backends import loopback, options, owners, probe
from sandreel.actors.sandbox.backends.builtin import BUILD_STEP
from sandreel.actors.sandbox.backends.control_shell import Control
from sandreel.actors.sandbox.backends.docker import images, probe_owner, settings
from sandreel.actors.sandbox.backends.docker.box import ContainerBox, TidyBox
from sandreel.actors.sandbox.backends.docker.endpoints import is_remote
from sandreel.actors.sandbox.backends.docker.engine import Engine, Refused, connect
from sandreel.actors.sandbox.backends.docker.lifecycle import remove, running
from sandreel.actors.sandbox.backends.docker.remote_box import RemoteBox
from sandreel.actors.sandbox.backends.docker.settings import Settings, config, identity, read_owner
from sandreel.actors.sandbox.backends.layout import Layout
from sandreel.actors.sandbox.backends.relay.ports import published
from sandreel.actors.sandbox.backends.relay.process import hang_up, relaying
from sandreel.actors.sandbox.protocol import Box, Plan
from sandreel.events.access import Network

OWNER_LABEL, REPOSITORY_LABEL = "sandreel.owner", "sandreel.repository"
REMOTE_USER = (1000, 1000)


class ContainerSandbox(Settings, frozen=True):
    summary = "a container"
    image_step = BUILD_STEP
    harmless = ("image", "user", "cpus", "memory", "pids_limit", "selinux_label", "host")
    leaves = "containers"

    @property
    def location(self) -> Hashable:
        return self.name, self.host

    @property
    def remote(self) -> bool:
        return is_remote(self.name, self.host) if self.shared_disk is None else not self.shared_disk

    @property
    def reach(self) -> Network:
        return loopback.reach_of(self.network)

    @property
    def isolated(self) -> bool:
        return True

    def _labels(self, owner: str, repository: Path) -> dict[str, str]:
        # Others may use a remote engine too, from the same path on another machine.
        machine = socket.gethostname() if self.remote else ""
        where = repository.resolve().as_uri().replace("//", f"//{machine}", 1)
        return {OWNER_LABEL: owner, REPOSITORY_LABEL: where}

    def _remote_user(self) -> owners.Owner:
        return read_owner(self.user) if self.user else REMOTE_USER

    def image_for(self, repository: Path) -> str:
        return self.image or images.default_image(repository)

    async def examine_engine(self, repository: Path) -> str:
        engine = await connect(self.name, self.host)
        return f"{engine.title} answers at {engine.endpoint.url}"

    async def examine_image(self, repository: Path) -> str:
        await self.check_image(repository)
        return self.image_for(repository)

    async def check_image(self, repository: Path) -> None:
        """Raise `UsageError` unless the engine answers and has the image."""
        image = self.image_for(repository)
        try:
            engine = await connect(self.name, self.host)
            await once((engine.endpoint, image), lambda: self._inspect(engine, image))
        except SandboxError as error:
            raise UsageError(*error.args) from error

    async def _inspect(self, engine: Engine, image: str) -> None:
        try:
            await engine.call("find the image", partial(engine.client.inspect_image, image))
        except Refused as refusal:
            if refusal.status != 404:
                raise
            pull = f", or fetch it with `{self.name} pull {image}`" if self.image else ""
            raise UsageError(
                f"{engine.title} has no image {image}: build it with `sandreel build-image`{pull}."
            ) from None

    async def check(self, repository: Path, programs: tuple[str, ...]) -> None:
        if self.remote and self.mounts:
            raise UsageError(
                "A remote engine cannot mount this machine's folders: use `copy`, or put the files "
                "in the image. If it does see them, set `shared_disk`."
            )
        mounts = options.located(self.mounts, repository)
        await self.check_image(repository)
        image = self.image_for(repository)

        async def try_out() -> None:
            engine = await connect(self.name, self.host)
            await self.remove_leftovers(repository, lambda _: False)  # Those of killed checks.
            user = identity(self, self.name, engine.features, owners.stand_in(repository))
            user = self._remote_user() if self.remote else user
            labels = self._labels(probe_owner.new_owner(), repository)
            body = config(self, self.name, engine.features, image, user, mounts, labels, True)
            async with running(engine, body) as container:
                lacking = await probe.missing(ContainerBox(container, user), programs, self.env)
                if not lacking:
                    async with relaying(container, "{}:{}".format(*user), hang_up):
                        pass
            if lacking:
                raise UsageError(
                    f"The image {image} lacks {', '.join(lacking)}: install it in the Dockerfile, "
                    "on the PATH and for all users, and run `sandreel build-image`."
                )

        try:
            await once((msgspec.json.encode(self), repository, programs), try_out)
        except SandboxError as error:
            raise UsageError(*error.args) from error

    def open(self, plan: Plan) -> AbstractAsyncContextManager[Box]:
        sandbox = self if plan.publish_ports else msgspec.structs.replace(self, ports=())
        return sandbox._open_remote(plan) if self.remote else sandbox._open_local(plan)

    @asynccontextmanager
    async def _open_remote(self, plan: Plan) -> AsyncIterator[Box]:
        engine, user = await connect(self.name, self.host), self._remote_user()
        image, labels = self.image_for(plan.repository), self._labels(plan.owner, plan.repository)
        closed = plan.offline, loopback.is_cut_off(self.reach, plan)
        body = config(self, self.name, frozenset(), image, user, None, labels, *closed)
        async with running(engine, body, remote=True) as container:
            inner = ContainerBox(container, user, bool(self.groups), self.network == "host")
            async with (
                RemoteBox(inner, user).opened() as box,
                self._with_gateway(box, container, user, plan) as connected,
            ):
                yield connected

    @asynccontextmanager
    async def _with_gateway(
        self, box: Box, container: Control, user: owners.Owner, plan: Plan
    ) -> AsyncIterator[Box]:
        if plan.gateway is None:
            yield box
            return
        cut_off = loopback.is_cut_off(self.reach, plan)
        async with (
            relaying(container, "{}:{}".format(*user), plan.gateway) as relay,
            published(relay, settings.ports_of(self) if cut_off else ()),
        ):
            yield loopback.WithGateway(box, relay.port, cut_off, relay.java_options)

    @asynccontextmanager
    async def _open_local(self, plan: Plan) -> AsyncIterator[Box]:
        engine = await connect(self.name, self.host)
        stand_in = owners.stand_in(plan.workspace.resolve())
        user = identity(self, self.name, engine.features, stand_in)
        # On macOS the engine's file sharing maps the owners.
        lending = sys.platform == "linux" and not os.geteuid() and user[0] != 0
        folders = Layout(plan, self.mounts, user if lending else None)
        image, labels = self.image_for(plan.repository), self._labels(plan.owner, plan.repository)
        closed = plan.offline, loopback.is_cut_off(self.reach, plan)
        async with folders.ready():
            body = config(
                self, self.name, engine.features, image, user, folders.mounts, labels, *closed
            )
            async with running(engine, body) as container:
                host_uid = user[0] if lending else os.geteuid()
                inner = ContainerBox(container, user, bool(self.groups), self.network == "host")
                async with (
                    TidyBox(inner, folders, host_uid).opened() as box,
                    self._with_gateway(box, container, user, plan) as connected,
                ):
                    yield connected

    async def build_image(
        self,
        repository: Path,
        dockerfile: Path,
        build_args: Mapping[str, str],
        progress: Callable[[str], None],
    ) -> str:
        """Build from the Dockerfile's folder, less `.env*` and `runs/`. Returns its name."""
        image = self.image_for(repository)
        engine = await connect(self.name, self.host)
        await images.build(engine, image, repository / dockerfile, build_args, progress)
        return image

    async def remove_leftovers(self, repository: Path, is_dead: Callable[[str], bool]) -> list[str]:
        """Remove this repository's containers whose owner is dead, and return their names.

        A container ends with its owner, unless that was killed between creating and starting it.
        """
        engine = await connect(self.name, self.host)
        label = f"{REPOSITORY_LABEL}={self._labels('', repository)[REPOSITORY_LABEL]}"
        found = await engine.call(
            "list its containers",
            lambda: engine.client.containers(all=True, filters={"label": label}),
        )
        removed = []
        for each in found:
            owner, name = each["Labels"].get(OWNER_LABEL, ""), each["Names"][0].lstrip("/")
            if probe_owner.is_left(owner, is_dead):
                if not await remove(engine, name):
                    raise SandboxError(f"{engine.title} did not remove the container {name}.")
                removed.append(name)
        return removed


class Docker(ContainerSandbox, frozen=True, tag="docker"):
    pass


class Podman(ContainerSandbox, frozen=True, tag="podman"):
    pass


S = TypeVar("S", Docker, Podman)


class Factory(Generic[S]):
    """`docker(...)` and `podman(...)`, which take the same settings."""

    def __init__(self, kind: type[S]) -> None:
        self._kind: type[S] = kind

    def __call__(
        self,
        image: str | None = None,
        *,
        mounts: Sequence[options.MountLike] = (),
        env: Mapping[str, str] | None = None,
        network: bool | str | None = None,
        allow_hosts: Sequence[str] = (),
        user: int | str | None = None,
        groups: Sequence[int | str] = (),
        devices: Sequence[str] = (),
        ports: Sequence[int | str] = (),
        cpus: float | None = None,
        memory: int | str | None = None,
        pids_limit: int = 4096,
        selinux_label: Literal["z", "Z", False] | None = None,
        host: str | None = None,
        shared_disk: bool | None = None,
    ) -> S:
        """Run in a container of `image`, by default the one built for the repository."""
        if ports and network in (False, "none"):
            raise UsageError("Ports cannot be published with no network: drop one of the two.")
        return options.checked(
            self._kind,
            self._kind().name,
            image=image,
            mounts=[options.mount(each) for each in options.listed("mounts", mounts)],
            env=options.environment(env),
            network=network,
            allow_hosts=hosts.checked(allow_hosts),
            user=settings.read_user(user),
            groups=[str(each) for each in options.listed("groups", groups)],
            devices=[settings.read_device(d) for d in options.listed("devices", devices)],
            ports=[settings.read_port(each) for each in options.listed("ports", ports)],
            cpus=cpus,
            memory=settings.read_memory(memory),
            pids_limit=pids_limit,
            selinux_label=selinux_label or None,
            host=host,
            shared_disk=shared_disk,
        )


docker = Factory(Docker)
podman = Factory(Podman)
