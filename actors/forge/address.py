"""Which forge a remote's address leads to."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import trio

from sandreel.actors.errors import UsageError
from sandreel.actors.forge.api import ForgeFault
from sandreel.actors.forge.gitea import TOKEN, Gitea
from sandreel.actors.forge.github import GitHub
from sandreel.actors.forge.gitlab import GitLab
from sandreel.actors.forge.protocol import Forge
from sandreel.actors.forge.transports import Http
from sandreel.actors.git.config import without_credentials
from sandreel.actors.git.repository import Repository
from sandreel.actors.git.spawning import run_program
from sandreel.events.spec import ForgeAddress, ForgeKind

_WORDS: dict[str, ForgeKind] = {
    "github": "github",
    "ghe": "github",
    "gitlab": "gitlab",
    "gitea": "gitea",
    "forgejo": "gitea",
    "codeberg": "gitea",
}
_SSH_OVER_443 = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}


@dataclass(frozen=True)
class Location:
    host: str
    path: str
    web: str | None = None
    """The scheme, host and port, unless the address is for SSH."""

    @property
    def kind(self) -> ForgeKind | None:
        return next((_WORDS[w] for w in re.split(r"[.-]", self.host) if w in _WORDS), None)


def locate(url: str) -> Location | None:
    """None for a folder, or for anything else that names no host and repository."""
    web = None
    if "://" in url:
        parts = urlsplit(without_credentials(url))
        host, path = parts.hostname or "", parts.path
        web = f"{parts.scheme}://{parts.netloc}" if parts.scheme in ("http", "https") else None
    elif found := re.fullmatch(r"(?:[^/@]+@)?([^/:@]+):(.+)", url):
        host, path = found[1].lower(), found[2]
    else:
        return None
    path = path.strip("/").removesuffix(".git")
    if not host or host.startswith("-") or "/" not in path:
        return None
    return Location(_SSH_OVER_443.get(host, host), path, web)


async def find_forge(repo: Repository, remote: str, kind: ForgeKind | None) -> ForgeAddress:
    written = (await repo.run("config", "--get", f"remote.{remote}.url", accept=(1,))).text
    if not written:
        raise UsageError(
            f"A pull request needs the remote {remote!r}, which this repository lacks; "
            "add it with `git remote add`, or name another with `remote`."
        )
    # `insteadOf` may expand a short name, or lead from the forge to a mirror.
    urls = (await repo.git("ls-remote", "--get-url", "--", remote), written)
    places = [await _behind_alias(place) for place in map(locate, urls) if place]
    if not places:
        raise UsageError(
            f"The remote {remote} is at {without_credentials(written)}, which is on no forge; "
            "name another with `remote`, or use `--branch` and push that yourself."
        )
    place = next((one for one in places if one.kind), places[0])
    *prefix, owner, name = place.path.split("/")
    server = "/".join((place.web or f"https://{place.host}", *prefix))
    server = os.environ.get("GITEA_URL", "").rstrip("/") if not place.web else server
    server = server or f"https://{place.host}"
    kind = kind or place.kind or ("gitea" if await _answers_as_gitea(server) else None)
    if kind is None:
        raise UsageError(
            f"The name {place.host} does not say which forge it is; "
            "set `forge` to `github`, `gitlab` or `gitea` (which is also Forgejo)."
        )
    if kind == "gitea":
        return ForgeAddress(kind, server, f"{owner}/{name}")
    return ForgeAddress(kind, place.host, place.path)


async def _behind_alias(place: Location) -> Location:
    """People with two accounts have a name such as `github-work` in ~/.ssh/config."""
    if place.web is None:
        with suppress(OSError), trio.move_on_after(10):
            _, printed, _ = await run_program(["ssh", "-G", place.host])
            named = re.search(r"^hostname (\S+)", os.fsdecode(printed), re.MULTILINE)
            real = locate(f"{named[1]}:{place.path}") if named else None
            if real and (real.kind or "." not in place.host):
                return real
    return place


async def _answers_as_gitea(server: str) -> bool:
    if os.environ.get(TOKEN):  # It is not sent: this may be another kind of server.
        with suppress(ForgeFault), trio.move_on_after(10):
            reply = await Http(f"{server}/api/v1", {})("GET", "version", None)
            return reply.status == 200 and reply.body.startswith(b'{"version"')
    return False


def connect(address: ForgeAddress) -> Forge:
    kinds = {"github": GitHub, "gitlab": GitLab, "gitea": Gitea}
    forge: Forge = kinds[address.kind](address.server, address.path)
    return forge
