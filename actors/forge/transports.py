"""Two ways to a forge's API: HTTP with a token, and the forge's own command with its own login."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from sandreel.actors.forge.api import ForgeFault, Reply
from sandreel.actors.git.repository import printable
from sandreel.actors.git.spawning import run_program

_QUIET = {
    "NO_COLOR": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_PROMPT_DISABLED": "1",
    "GLAB_CHECK_UPDATE": "false",
}
_DECORATING = ("GH_FORCE_TTY", "CLICOLOR_FORCE", "GH_DEBUG", "DEBUG", "GLAB_DEBUG_HTTP")
_NOT_LOGGED_IN = 4
"""gh's exit code."""
_ESCAPES = "--allow-escape-sequences"


@dataclass(frozen=True)
class Http:
    root: str
    headers: Mapping[str, str] = field(repr=False)

    async def __call__(self, method: str, path: str, body: bytes | None) -> Reply:
        # Here, since it loads an HTTP client, which most runs should not wait for.
        from sandreel.actors.gateway import upstream

        url = urlsplit(self.root)
        port = url.port or (443 if url.scheme == "https" else 80)
        headers = [*self.headers.items(), ("Content-Type", "application/json")]
        try:
            async with upstream.pool(url.scheme, url.hostname or "", port) as pool:
                reply = await pool.request(
                    method,
                    f"{self.root}/{path}",
                    headers=headers,
                    content=body,
                    extensions=upstream.TIMEOUTS,
                )
        except upstream.FAULTS as error:
            message = f"{url.netloc} cannot be reached: {upstream.describe(error)}."
            raise ForgeFault(message, transient=True) from None
        named = {name.decode().lower(): value.decode("latin-1") for name, value in reply.headers}
        return Reply(reply.status, named, reply.content)


@dataclass(frozen=True)
class Cli:
    """`gh api` and `glab api` take the same flags."""

    program: str
    host: str

    async def __call__(self, method: str, path: str, body: bytes | None) -> Reply:
        argv = [self.program, "api", path, "--hostname", self.host, "--method", method, "--include"]
        if body is not None:
            argv += ("--input", "-", "--header", "Content-Type: application/json")
        code, printed, said = await self._run(argv, body)
        if code and method == "GET" and _ESCAPES in said:  # Older versions lack the flag.
            code, printed, said = await self._run([*argv, _ESCAPES], body)
        head, *rest = re.split(rb"\r?\n\r?\n", printed, maxsplit=1)
        first, *lines = head.decode("latin-1").splitlines() or [""]
        status = re.match(r"HTTP/\S+ (\d{3})", first)
        if not status or (code and status[1].startswith("2")):
            reason = printable(" ".join(said.split())[-400:]) or f"exit code {code}"
            raise ForgeFault(
                f"{self.program} got no answer from {self.host}: {reason}",
                transient=code != _NOT_LOGGED_IN,
            )
        fields = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in fields}
        return Reply(int(status[1]), headers, b"".join(rest))

    async def _run(self, argv: list[str], body: bytes | None) -> tuple[int, bytes, str]:
        env = {name: value for name, value in os.environ.items() if name not in _DECORATING}
        try:
            # Outside the repository, whose remotes and settings are to have no say.
            code, printed, errors = await run_program(argv, Path("/"), env | _QUIET, body)
        except FileNotFoundError:
            raise ForgeFault(
                f"Pull requests on {self.host} need `{self.program}`; install it, and run "
                f"`{self.program} auth login --hostname {self.host}`."
            ) from None
        return code, printed, errors.decode(errors="replace")
