"""What the Gateway costs: delay for each piece of an answer, downloads, start-up, and memory.

python -m benchmarks.gateway [--sandbox bubblewrap|docker --image NAME] [--runs 200]

All traffic goes to a server that this program starts on loopback.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trio

import sandreel
from benchmarks.common import make_repo, scratch

HOST, PIECES, MEGABYTES = "127.0.0.2", 200, 500
RESULT = """echo '{"type":"result"}'"""
ASK = """curl -q -sSN -d '{"model":"claude-opus-4-8"}' "$ANTHROPIC_BASE_URL/v1/messages?%s" """
# Both ends read the same clock, since the sandbox is on this machine.
DELAYS = """perl -MTime::HiRes=time -ne 'printf STDERR "%.6f\\n", time - $1 if /"at":([\\d.]+)/'"""


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(MEGABYTES * 10**6))
        self.end_headers()
        for _ in range(MEGABYTES):
            self.wfile.write(bytes(10**6))

    def do_POST(self) -> None:
        """An answer in pieces, with as many seconds between them as the query says."""
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        for _ in range(PIECES):
            time.sleep(float(self.path.partition("?")[2]))
            delta = '{"type":"text_delta","text":"Some words."}'
            line = f'data: {{"type":"content_block_delta","at":{time.time()},"delta":{delta}}}\n\n'
            self.wfile.write(line.encode())


def serve() -> None:
    ThreadingHTTPServer.request_queue_size = 1024
    Handler.disable_nagle_algorithm = True
    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        print(f"{HOST}:{server.server_address[1]}", flush=True)
        server.serve_forever()


@contextmanager
def upstream():
    """In a process of its own, so that its time and memory are not counted as ours."""
    argv = [sys.executable, "-c", "from benchmarks.gateway import serve; serve()"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def as_claude(folder, place, script):
    """A script under the CLI's name gets a model route as the CLI would."""
    program = folder / "claude"
    program.write_text(f"#!/bin/sh\n{script}\n{RESULT}\n")
    program.chmod(0o755)
    agent = sandreel.claude_code(base_url=f"http://{place}", env={"ANTHROPIC_API_KEY": "dummy-key"})
    sandbox = sandreel.no_sandbox(env={"PATH": f"{folder}:{os.environ['PATH']}"})
    return {"agent": agent, "sandbox": sandbox, "prompt": "Go."}


async def delay(folder, repo, place) -> None:
    medians = []
    for ask in (ASK, ASK.replace("$ANTHROPIC_BASE_URL", f"http://{place}")):
        script = f"{ask % 0.01} | {DELAYS} 2> {folder}/delays"
        await sandreel.run(cwd=repo, **as_claude(folder, place, script))
        delays = sorted(1000 * float(line) for line in (folder / "delays").read_text().split())
        assert len(delays) == PIECES
        medians.append(f"median {statistics.median(delays):.2f} ms, worst {delays[-1]:.2f} ms")
    print(f"A piece of an answer: {medians[0]} through the Gateway; {medians[1]} without.")


async def sandboxes(repo, place, make) -> None:
    script = f"curl -q -sS -o /dev/null -w '%{{speed_download}}' http://{place}/"
    async with sandreel.open_sandbox(cwd=repo, sandbox=make(allow_hosts=[place])) as box:
        done = await box.exec(script)
    print(f"A download of {MEGABYTES} MB: {float(done.stdout) / 1e6:.0f} MB/s.")

    async def empty_run(**settings) -> float:
        began = time.perf_counter()
        await sandreel.run(
            cwd=repo, agent=sandreel.command(":"), sandbox=make(**settings), prompt="Go."
        )
        return time.perf_counter() - began

    times = [(await empty_run(), await empty_run(network=True)) for _ in range(7)]
    gated, plain = map(statistics.median, zip(*times, strict=True))
    print(f"An empty run: {gated:.2f} s behind the Gateway, {plain:.2f} s with an open network.")


async def crowd(folder, repo, place, runs: int) -> None:
    options = as_claude(folder, place, f"{ASK % 0.25} > /dev/null")
    streaming = most = 0

    def watch(record) -> None:
        nonlocal streaming, most
        streaming += {"ExchangeAllowed": 1, "ExchangeEnded": -1}.get(type(record.event).__name__, 0)
        most = max(most, streaming)

    async with trio.open_nursery() as nursery:
        for number in range(runs):
            branch = sandreel.Branch(f"run-{number}")
            nursery.start_soon(
                partial(sandreel.run, cwd=repo, strategy=branch, on_event=watch, **options)
            )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(f"{runs} runs, {most} of them streaming at once: {peak:.0f} MB.")


async def main(arguments: argparse.Namespace) -> None:
    make = getattr(sandreel, arguments.sandbox)
    make = partial(make, image=arguments.image) if arguments.image else make
    with scratch() as folder, upstream() as place:
        repo = make_repo(folder / "repo")
        await delay(folder, repo, place)
        await sandboxes(repo, place, make)
        if arguments.runs:
            await crowd(folder, repo, place, arguments.runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandbox", default="bubblewrap")
    parser.add_argument("--image")
    parser.add_argument("--runs", type=int, default=200)
    trio.run(main, parser.parse_args())
