"""What a built-in sandbox tells `init`, `doctor`, `gc` and `fork`, beyond the Sandbox protocol.

The defaults suit a sandbox that is a process on this machine, with no image.
"""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import ClassVar, Literal

import msgspec

from sandreel.events.access import Network

BUILD_STEP = "Build the sandbox's image: sandreel build-image"
ADD_TO_IMAGE = (
    "The sandbox lacks a program: add it to .sandreel/Dockerfile, and run `sandreel build-image`."
)


class NotTried(Exception):
    """Says why something that `doctor` would try cannot be tried now."""


class Builtin(msgspec.Struct, frozen=True, tag_field="kind"):
    """Its fields are the settings that a log stores, and its tag is its name."""

    summary: ClassVar[str]
    """A few words for `init`'s menu."""
    image_step: ClassVar[str | None] = None
    """What `init` tells the user to do about its image. None if it runs the host's programs."""
    missing_program: ClassVar[str] = ADD_TO_IMAGE
    """How to install a program that a hook or the check did not find."""
    harmless: ClassVar[tuple[str, ...]] = ()
    """The settings that open nothing of the user's. A fork of a stranger's run keeps only these."""
    leaves: ClassVar[Literal["containers", "pods"] | None] = None
    """What may be left of it after a crash, as `gc` lists it."""

    @property
    def name(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def reach(self) -> Network:
        """What its commands can connect to. With `own` it has no Gateway, and holds the key."""
        return "own"

    @property
    def refusal_of_root(self) -> str | None:
        """Why a hook cannot run as root in it."""
        return None

    @property
    def location(self) -> Hashable:
        """Sandboxes of one location have the same leftovers, so `gc` asks only one."""
        return self.name

    async def check(self, repository: Path, programs: tuple[str, ...]) -> None:
        raise NotImplementedError

    async def get_ready(self) -> None:
        """Called as a run begins, before it has a workspace, and cancelled when it ends."""

    async def examine_engine(self, repository: Path) -> str:
        """A line for `doctor`. Like the next two, it raises `UsageError` or `NotTried`."""
        await self.check(repository, ())
        return f"{self.name} works"

    async def examine_image(self, repository: Path) -> str:
        return "none is needed"

    async def examine_programs(self, repository: Path, programs: tuple[str, ...]) -> None:
        await self.check(repository, programs)

    async def remove_leftovers(self, repository: Path, is_dead: Callable[[str], bool]) -> list[str]:
        """Remove what this repository's dead runs have left, and return the names."""
        return []

    async def name_leftovers(self, repository: Path, is_dead: Callable[[str], bool]) -> list[str]:
        """Those that `gc --dry-run` lists."""
        return []
