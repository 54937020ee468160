"""Names and builds a repository's image."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import trio

from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.sandbox.backends.docker.engine import Engine

_PRIVATE = (".env", ".env.*", "runs")
_LOGS = ("**/.git/sandreel", "**/.git/**/sandreel/runs")
NEVER_SENT = (*_PRIVATE, *(f"**/.sandreel/{name}" for name in _PRIVATE), *_LOGS)
BUILD_SECONDS = 4 * 3600


def default_image(repository: Path) -> str:
    """The hash keeps two repositories with one name apart."""
    path = repository.resolve()
    words = re.findall(r"[a-z0-9]+", path.name.lower()[:40])
    return "-".join(["sandreel", *words, hashlib.sha256(os.fsencode(path)).hexdigest()[:8]])


def check_name(image: str) -> None:
    from docker.utils.build import match_tag

    if not match_tag(image):
        raise UsageError(
            f"{image!r} cannot name an image to build; use one in lower case, like my-agent:1."
        )


def pack_context(dockerfile: Path, archive: IO[bytes]) -> None:
    from docker.utils.build import create_archive, exclude_paths

    folder, ignore = str(dockerfile.parent), dockerfile.with_name(".dockerignore")
    try:
        text = dockerfile.read_text("utf-8-sig")
        lines = ignore.read_text("utf-8-sig").splitlines() if ignore.exists() else []
        patterns = [line.strip() for line in lines if line.strip() and line[0] != "#"]
        # The last pattern that matches decides, so no exception of the user's undoes ours.
        files = exclude_paths(folder, [*patterns, *NEVER_SENT], dockerfile.name)
        create_archive(folder, sorted(files), archive, extra_files=[(dockerfile.name, text)])
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{dockerfile} or a file beside it cannot be read: {error}.") from error


def _without_colours(text: str) -> str:
    """Docker paints a step's stderr red, and installers colour and move the cursor themselves."""
    return re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]", "", text)


async def build(
    engine: Engine,
    image: str,
    dockerfile: Path,
    build_args: Mapping[str, str],
    progress: Callable[[str], None],
) -> None:
    from sandreel.actors.sandbox.backends.docker.registries import Logins

    def show(line: str) -> None:
        # A progress bar redraws its line, of which a terminal would show the last state.
        if plain := _without_colours(line).rstrip().rpartition("\r")[2]:
            trio.from_thread.run_sync(progress, plain)

    def run() -> None:
        # The SDK's `build` takes no log-ins: it reads them from here.
        client: Any = engine.client
        client._auth_configs = Logins(client._auth_configs, show)
        with tempfile.TemporaryFile() as archive:
            pack_context(dockerfile, archive)
            pending = ""
            for event in engine.client.build(
                fileobj=archive,
                custom_context=True,
                dockerfile=dockerfile.name,
                tag=image,
                buildargs=dict(build_args),
                rm=True,
                forcerm=True,
                decode=True,
                timeout=BUILD_SECONDS,
            ):
                trio.from_thread.check_cancelled()
                if reason := event.get("error") or event.get("errorDetail", {}).get("message"):
                    show(pending)
                    reason = _without_colours(reason).strip()
                    raise SandboxError(f"{dockerfile} did not build: {reason}")
                if "status" in event and not event.get("progressDetail"):
                    pending += f"{event['status']} {event.get('id', '')}\n"
                *lines, pending = (pending + event.get("stream", "")).split("\n")
                for line in lines:
                    show(line)
            show(pending)

    await engine.call("build the image", run, BUILD_SECONDS)
