"""What the way to the Gateway adds to a sandbox's start, and how fast a download comes through it.

python -m benchmarks.relay [--sandbox bubblewrap docker podman] [--image IMAGE] [--host ENGINE]
"""

import argparse
import statistics
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trio

import sandreel
from benchmarks.common import make_repo, scratch
from sandreel.actors.sandbox.backends.catalog import FACTORIES
from sandreel.actors.sandbox.backends.relay.process import hang_up
from sandreel.actors.sandbox.protocol import Plan

MEGABYTES = 100
DOWNLOAD = """python3 - >>speed <<'END' && git add speed && git commit -qm Measure
import http.client, os, time
line = http.client.HTTPConnection(os.environ["http_proxy"].removeprefix("http://"))
line.set_tunnel("127.0.0.1", {port})
began, size = time.monotonic(), 0
line.request("GET", "/")
answer = line.getresponse()
while piece := answer.read(1 << 20):
    size += len(piece)
print(size / 1e6 / (time.monotonic() - began))
END"""


class Download(BaseHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        for _ in range(MEGABYTES):
            self.wfile.write(bytes(1_000_000))


async def seconds_to_start(sandbox: sandreel.Sandbox, plan: Plan, repeats: int) -> list[float]:
    """With the engine's own network and no Gateway, and then with the Gateway. They take turns."""
    times: list[list[float]] = [[], []]
    for _ in range(repeats):
        for taken, gateway in zip(times, (None, hang_up), strict=True):
            began = time.monotonic()
            async with sandbox.open(replace(plan, gateway=gateway)):
                taken.append(time.monotonic() - began)
    return [statistics.median(taken) for taken in times]


def megabytes_a_second(repo: Path, sandbox: sandreel.Sandbox, port: int) -> float:
    agent = sandreel.command(DOWNLOAD.format(port=port))
    for _ in range(3):
        sandreel.run_sync(agent=agent, sandbox=sandbox, cwd=repo, prompt="Go.")
    return statistics.median(map(float, (repo / "speed").read_text().split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandbox", nargs="+", default=["bubblewrap"])
    parser.add_argument("--image", help="for a container or pod; it needs git and python3")
    parser.add_argument("--host", help="the engine's address")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    with scratch() as folder, ThreadingHTTPServer(("127.0.0.1", 0), Download) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        port = server.server_address[1]
        for name in options.sandbox:
            settings = {} if name == "bubblewrap" else {"image": options.image}
            settings |= {"host": options.host} if name in ("docker", "podman") else {}
            sandbox = FACTORIES[name](allow_hosts=[f"127.0.0.1:{port}"], **settings)
            repo, work = make_repo(folder / name), folder / f"{name}-work"
            work.mkdir()
            plan = Plan("benchmark", repo, work, folder / f"{name}-state")
            bare, through = trio.run(seconds_to_start, sandbox, plan, options.repeats)
            speed = megabytes_a_second(repo, sandbox, port)
            print(f"{name}: starts in {through:.2f} s, or {bare:.2f} s without; {speed:.0f} MB/s")


if __name__ == "__main__":
    main()
