"""A container sandbox's settings: how they are read, and what the engine is told."""

import os
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec

from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.sandbox.backends import layout, options
from sandreel.actors.sandbox.backends.builtin import Builtin
from sandreel.actors.sandbox.backends.docker.lifecycle import MAIN
from sandreel.actors.sandbox.backends.owners import Owner
from sandreel.actors.sandbox.backends.relay.ports import Port
from sandreel.actors.sandbox.protocol import WORKDIR, Mount
from sandreel.events.patterns import lazy_pattern

PORT = lazy_pattern(r"(?:(?:\[?([0-9A-Fa-f.:]+)\]?:)?(\d{1,5}):)?(\d{1,5})(?:/(tcp|udp))?")
DEVICE = lazy_pattern(r"(/[^:]+)(?::(/[^:]+))?(?::([rwm]{1,3}))?")
PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "no_proxy")
HOSTNAME = "sandreel"
OWN_FOLDERS = (WORKDIR, options.HOME, layout.SCRATCH)

# Only root in the container has these: package managers need them, and so does the main shell.
ROOTS_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"]


class Settings(Builtin, frozen=True):
    image: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][\w.:/@-]*$")] | None = None
    mounts: tuple[Mount, ...] = ()
    env: dict[str, str] = {}
    network: bool | Annotated[str, msgspec.Meta(min_length=1)] | None = None
    user: str | None = None
    groups: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    ports: tuple[str, ...] = ()
    cpus: Annotated[float, msgspec.Meta(ge=0.01, le=4096)] | None = None
    memory: Annotated[int, msgspec.Meta(ge=6 << 20)] | None = None
    pids_limit: Annotated[int, msgspec.Meta(ge=16)] = 4096
    selinux_label: Literal["z", "Z"] | None = None
    host: str | None = None
    shared_disk: bool | None = None
    allow_hosts: tuple[str, ...] = ()


def read_user(user: int | str | None) -> str | None:
    if user is None:
        return None
    match = re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", str(user))
    if not match or not int(match[1]):
        raise UsageError(f"The sandbox's user must be UID or UID:GID, and not root: got {user!r}.")
    return f"{match[1]}:{match[2] or match[1]}"


def read_owner(user: str) -> Owner:
    uid, gid = user.split(":")
    return int(uid), int(gid)


def read_memory(memory: int | str | None) -> int | None:
    if not isinstance(memory, str):
        return memory
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)i?b?", memory.lower()):
        return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
    raise UsageError(f"{memory!r} is not an amount of memory: write it like 512m or 4g.")


def read_port(port: int | str) -> str:
    match = PORT.fullmatch(str(port))
    if not match or not all(0 < int(number) < 65536 for number in match.group(2, 3) if number):
        raise UsageError(f"{port!r} is not a port: write it like 3000, 8080:80 or 0.0.0.0:80:80.")
    return str(port)


def ports_of(settings: Settings) -> list[Port]:
    return [
        Port(port[1] or "127.0.0.1", int(port[2] or port[3]), int(port[3]), port[4] or "tcp")
        for port in filter(None, map(PORT.fullmatch, settings.ports))
    ]


def read_device(device: str) -> str:
    if not DEVICE.fullmatch(str(device)):
        raise UsageError(f"{device!r} is not a device: write it like /dev/kvm or /dev/a:/dev/b:rw.")
    return str(device)


def identity(settings: Settings, name: str, features: frozenset[str], stand_in: Owner) -> Owner:
    """Who the agent is in the container."""
    if settings.user:
        return read_owner(settings.user)
    if "rootless" in features and name == "docker":
        return 0, 0  # The only one there who is the user outside.
    return (os.geteuid(), os.getegid()) if os.geteuid() else stand_in


def _mounts(mounts: Sequence[Mount] | None, label: str | None, name: str) -> dict[str, Any]:
    if mounts is None:  # Volumes without a name go when the container does.
        empty = {"Type": "volume", "VolumeOptions": {"NoCopy": True}}
        return {"Mounts": [{**empty, "Target": folder} for folder in OWN_FOLDERS]}
    paths = "".join(m.host + m.sandbox for m in mounts)
    if label is None and not (name == "podman" and "," in paths):
        return {
            "Mounts": [
                {"Type": "bind", "Source": m.host, "Target": m.sandbox, "ReadOnly": m.readonly}
                for m in mounts
            ]
        }
    # Only this older form can relabel, or take a comma under Podman.
    if ":" in paths:
        raise SandboxError("With these settings, no mounted path may hold a colon: rename it.")
    modes = {True: "ro", False: "rw"}
    if label:  # What is read-only may be shared with other sandboxes.
        modes = {True: "ro,z", False: f"rw,{label}"}
    return {"Binds": [f"{m.host}:{m.sandbox}:{modes[m.readonly]}" for m in mounts]}


def config(
    settings: Settings,
    name: str,
    features: frozenset[str],
    image: str,
    user: Owner,
    mounts: Sequence[Mount] | None,
    labels: dict[str, str],
    offline: bool,
    cut_off: bool = True,
) -> dict[str, Any]:
    """The body of the request that creates the container. It holds no secret.

    `mounts` is None on a remote engine. A container that is `cut_off` has loopback only.
    """
    host: dict[str, Any] = {
        "AutoRemove": True,
        "Init": True,
        "LogConfig": {"Type": "none"},
        "CapDrop": ["ALL"],
        "CapAdd": ROOTS_CAPABILITIES,
        "SecurityOpt": ["no-new-privileges"],
        "PidsLimit": settings.pids_limit,
        "GroupAdd": list(settings.groups),
        "Devices": [],
        "PortBindings": {},
        **_mounts(mounts, settings.selinux_label, name),
    }
    if settings.selinux_label is None:
        host["SecurityOpt"].append("label=disable")
    if cut_off:  # Programs look their own host up, and no engine lists one that has no address.
        host |= {"NetworkMode": "none", "ExtraHosts": [f"{HOSTNAME}:127.0.0.1"]}
    elif isinstance(settings.network, str):
        host["NetworkMode"] = settings.network
    if settings.cpus:
        host |= {"CpuPeriod": 100_000, "CpuQuota": round(settings.cpus * 100_000)}
    if settings.memory:
        host |= {"Memory": settings.memory, "MemorySwap": settings.memory}
    if "rootless" in features and name == "podman":
        host["UsernsMode"] = "keep-id" + (f":uid={user[0]},gid={user[1]}" if settings.user else "")
    elif "userns" in features:
        host["UsernsMode"] = "host"  # Remapped, the agent could not write to the workspace.
    for device in filter(None, map(DEVICE.fullmatch, () if offline else settings.devices)):
        host["Devices"].append(
            {
                "PathOnHost": device[1],
                "PathInContainer": device[2] or device[1],
                "CgroupPermissions": device[3] or "rwm",
            }
        )
    for port in () if cut_off else ports_of(settings):
        binding = {"HostIp": port.address, "HostPort": str(port.outside)}
        host["PortBindings"].setdefault(f"{port.inside}/{port.protocol}", []).append(binding)
    env = dict(layout.ENV)
    if name == "podman":  # It would pass these on, with any password in them.
        env |= {variable: "" for variable in os.environ if variable.lower() in PROXIES}
    return {
        "Image": image,
        **({"Hostname": HOSTNAME} if cut_off else {}),
        "Entrypoint": ["/bin/sh"],
        "Cmd": ["-c", MAIN, "sandreel-init", str(user[0]), str(user[1]), options.HOME],
        "User": "0:0",
        "Env": [f"{variable}={value}" for variable, value in env.items()],
        "WorkingDir": WORKDIR,
        "Labels": labels,
        "Healthcheck": {"Test": ["NONE"]},
        "ExposedPorts": {port: {} for port in host["PortBindings"]},
        **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout"), True),
        "HostConfig": host,
    }
