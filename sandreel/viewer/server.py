"""Serve the viewer to this machine's user alone.

Other users of the machine can reach the port, so every request needs the token. A web page can
point a name of its own at 127.0.0.1, so the Host must be ours. The token is never a cookie, which
a browser would also send to every other port.
"""

import errno
import hashlib
import logging
import secrets
import socket
from collections.abc import Awaitable, Callable
from typing import Any, cast

import hypercorn.trio
import trio
from hypercorn.config import Config
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from sandreel.actors.errors import SandreelError, UsageError, describe_os_error
from sandreel.events.reader import LogError
from sandreel.viewer.library import Library, Missing
from sandreel.viewer.page import policy, render

HOST = "127.0.0.1"
Handler = Callable[[Request], Awaitable[Response]]


class Server:
    def __init__(self, library: Library, port: int = 0) -> None:
        """Listens at once, on a free port if `port` is 0."""
        if not 0 <= port <= 65535:
            raise UsageError(f"There is no port {port}; give one from 1 to 65535.")
        try:
            self._socket = socket.create_server((HOST, port))
        except OSError as error:
            why = "is in use" if error.errno == errno.EADDRINUSE else "cannot be used"
            raise UsageError(f"Port {port} {why}; give another, or none for a free one.") from None
        self._library, self._token = library, secrets.token_urlsafe(32)
        self.url = f"http://{HOST}:{self._socket.getsockname()[1]}/?token={self._token}"

    async def serve(self) -> None:
        """Until cancelled."""
        routes = [
            Route("/", self._guarded(self._page)),
            Route("/api/{path:path}", self._guarded(self._document)),
        ]
        app = Starlette(routes=routes)
        app.router.redirect_slashes = False
        config = Config()
        config.bind = [f"fd://{self._socket.detach()}"]
        config.errorlog = logging.getLogger(__name__)
        config.include_server_header = False
        await hypercorn.trio.serve(cast(Any, app), config)

    def _guarded(self, handler: Handler) -> Handler:
        headers = {
            "Content-Security-Policy": f"{policy(served=True)}; frame-ancestors 'none'",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            "Cross-Origin-Opener-Policy": "same-origin",
            "Cross-Origin-Resource-Policy": "same-origin",
        }

        async def guarded(request: Request) -> Response:
            response = self._refusal(request) or await handler(request)
            response.headers.update(headers)
            return response

        return guarded

    def _refusal(self, request: Request) -> Response | None:
        # The port is not compared, as a forwarded one may differ.
        name, _, port = request.headers.get("host", "").partition(":")
        if name.lower() not in (HOST, "localhost") or (port and not port.isdecimal()):
            return PlainTextResponse(f"The viewer answers only as {HOST} or localhost.", 403)
        given = request.query_params.get("token", "")
        if not secrets.compare_digest(given.encode(errors="replace"), self._token.encode()):
            return PlainTextResponse("Open the whole address that `sandreel ui` printed.", 403)
        return None

    async def _page(self, _: Request) -> Response:
        return HTMLResponse(b"".join(render(self._library)))

    async def _document(self, request: Request) -> Response:
        path = request.path_params["path"]
        try:
            # Abandoned, so that Ctrl-C does not wait for a long log to be read.
            body = await trio.to_thread.run_sync(self._library.get, path, abandon_on_cancel=True)
        except Missing as error:
            return PlainTextResponse(str(error), 404)
        except (LogError, SandreelError, OSError) as error:
            text = describe_os_error(error) if isinstance(error, OSError) else str(error)
            return PlainTextResponse(text.encode(errors="replace"), 409)
        version = {"ETag": f'"{hashlib.sha256(body).hexdigest()[:32]}"'}
        if request.headers.get("if-none-match") == version["ETag"]:
            return Response(None, 304, version)
        return Response(body, 200, version, "application/json")
