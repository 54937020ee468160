"""The built-in sandboxes, and the choice among them."""

import inspect
from collections.abc import Callable
from pathlib import Path

from sandreel.actors.errors import UsageError
from sandreel.actors.sandbox.backends.docker.images import default_image
from sandreel.actors.sandbox.backends.docker.sandbox import Docker, Podman, docker, podman
from sandreel.actors.sandbox.backends.kubernetes.sandbox import Kubernetes, kubernetes
from sandreel.actors.sandbox.backends.local.bubblewrap import Bubblewrap, bubblewrap
from sandreel.actors.sandbox.backends.local.host import NoSandbox, no_sandbox

__all__ = [
    "FACTORIES",
    "SANDBOXES",
    "Bubblewrap",
    "BuiltinSandbox",
    "Docker",
    "Kubernetes",
    "NoSandbox",
    "Podman",
    "bubblewrap",
    "choose_sandbox",
    "default_image",
    "docker",
    "kubernetes",
    "no_sandbox",
    "podman",
]

BuiltinSandbox = Docker | Podman | Kubernetes | Bubblewrap | NoSandbox
_MAKERS: dict[type[BuiltinSandbox], Callable[..., BuiltinSandbox]] = {
    Docker: docker,
    Podman: podman,
    Kubernetes: kubernetes,
    Bubblewrap: bubblewrap,
    NoSandbox: no_sandbox,
}
SANDBOXES = {str(kind.__struct_config__.tag): kind for kind in _MAKERS}


def _from_config(name: str, make: Callable[..., BuiltinSandbox]) -> Callable[..., BuiltinSandbox]:
    def factory(**settings: object) -> BuiltinSandbox:
        known = inspect.signature(make).parameters
        if unknown := [key for key in settings if key not in known]:
            raise UsageError(
                f"The sandbox {name!r} has no setting {', '.join(unknown)}: "
                f"it takes {', '.join(known)}."
            )
        return make(**settings)

    return factory


FACTORIES = {name: _from_config(name, _MAKERS[kind]) for name, kind in SANDBOXES.items()}
"""By name, for settings read from a file: an unknown one is a `UsageError`."""


async def choose_sandbox(repository: Path, programs: tuple[str, ...]) -> BuiltinSandbox:
    """Docker if it has the repository's image, else bubblewrap. Never the bare host."""
    try:
        await docker().check_image(repository)
    except UsageError as no_docker:
        try:
            await bubblewrap().check(repository, tuple(programs))
        except UsageError as no_bubblewrap:
            raise UsageError(
                f"No sandbox is ready; either of these will do.\n- {no_docker}\n- {no_bubblewrap}"
            ) from None
        return bubblewrap()
    return docker()
