"""A port on the commands' loopback that leads to the Gateway, and the variables that name it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import trio

from sandreel.actors.concurrency import helpers
from sandreel.actors.sandbox.protocol import Box, Command, Exit, Plan, Sink
from sandreel.events.access import Network


def reach_of(network: bool | str | None) -> Network:
    """What a sandbox's `network` setting lets it reach."""
    if network is None:
        return "listed"
    return "model" if network in (False, "none") else "open"


def is_cut_off(reach: Network, plan: Plan) -> bool:
    """With no Gateway, as inside a sandbox of the user's own, the default is the open network."""
    return plan.offline or reach == "model" or (reach == "listed" and plan.gateway is not None)


def proxied(env: Mapping[str, str], port: int, java_options: str = "") -> dict[str, str]:
    """Ours replace the user's: no other proxy can be reached, and no host without one."""
    url = f"http://127.0.0.1:{port}"
    # A test may ask its own server by the address that it was bound to.
    direct = "localhost,.localhost,127.0.0.1,0.0.0.0,::1"
    proxies = {"http_proxy": url, "https_proxy": url, "no_proxy": direct}
    java = [env.get("JAVA_TOOL_OPTIONS", java_options)]
    java += [f"-D{s}.proxyHost=127.0.0.1 -D{s}.proxyPort={port}" for s in ("http", "https")]
    return {
        **env,
        **proxies,
        **{name.upper(): value for name, value in proxies.items()},
        "NODE_USE_ENV_PROXY": "1",
        "JAVA_TOOL_OPTIONS": " ".join(filter(None, java)),
    }


@dataclass(frozen=True)
class WithGateway:
    box: Box
    gateway_port: int
    is_only_way_out: bool = False
    java_options: str = ""
    """The image's own, which a command's variable would replace."""

    async def run(self, command: Command, stdout: Sink, stderr: Sink, stop: trio.Event) -> Exit:
        if self.is_only_way_out:
            env = proxied(command.env, self.gateway_port, self.java_options)
            command = replace(command, env=env)
        return await self.box.run(command, stdout, stderr, stop)


@asynccontextmanager
async def listening(
    serve: Callable[[trio.abc.Stream], Awaitable[None]], listener: trio.SocketListener | None = None
) -> AsyncIterator[int]:
    """By default, on this machine's loopback."""
    listener = listener or (await trio.open_tcp_listeners(0, host="127.0.0.1"))[0]
    with listener.socket:
        async with helpers() as nursery:
            nursery.start_soon(trio.serve_listeners, serve, [listener])
            yield listener.socket.getsockname()[1]
