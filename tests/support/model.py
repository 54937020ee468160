"""A scripted model on loopback, for the real agent CLIs to talk to.

    with scripted_model(Script(command="make fix", closing="Fixed.", errors=2)) as model:
        ...  # point an agent at model.url
        assert model.heard("the prompt")

`python -m tests.support.model` serves the commit job, and prints its address.
"""

import itertools
import json
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import mock_model
from tests.support.mock_model import Reply, Tokens
from tests.support.steps import SHELL_TOOLS, Shell, Subagent

DONE = "<promise>COMPLETE</promise>"
COMMIT = "echo hello > hello.txt && git add hello.txt && git commit -m 'Add hello.txt'"
_calls = itertools.count(1)


@dataclass
class Script:
    """Say `opening`, run `command`, say `closing`. With no command, only say `closing`.

    `steps`, from tests.support.steps, take the place of the command, with one reply each.
    The first `errors` requests after step `errors_after` get `status`, `headers` and `body`.
    """

    command: str | None = COMMIT
    opening: str = "I will create the file and commit it."
    closing: str = f"Committed hello.txt. {DONE}"
    errors: float = 0
    status: int = 429
    headers: dict = field(default_factory=dict)
    call_id: str = field(default_factory=lambda: f"call_mock_{next(_calls):04}")
    body: dict | None = None
    errors_after: int = 0
    steps: list | None = None
    tokens: Tokens = field(default_factory=Tokens)
    """Of each reply."""
    stalls: bool = False
    """The closing reply stops half-way, and its connection stays open."""

    def position(self, history):
        """How many steps this conversation has taken."""
        return next(n for n in itertools.count() if self._id(n) not in history)

    def _id(self, number):
        return f"{self.call_id}_{number:03}"

    def speaker(self, history):
        """The script that this conversation follows: a subagent's own, or else this one."""
        for step in (one for first in self.steps or () for one in (first, *first.beside)):
            if isinstance(step, Subagent) and step.task in history and not self.position(history):
                return step.script
        return self

    def reply(self, history, tools):
        steps = self.steps or ([Shell(self.command, say=self.opening)] if self.command else [])
        number = self.position(history)
        if number >= len(steps):
            return Reply(self.closing, tokens=self.tokens)
        step = steps[number]
        call = (self._id(number), *step.call(tools, history))
        beside = tuple(
            (f"{call[0]}_{n}", *other.call(tools, history)) for n, other in enumerate(step.beside)
        )
        return Reply(step.say, call, step.think, self.tokens, beside)


@dataclass
class Request:
    """A request that offered a shell tool. Others, such as for a title, are not kept."""

    headers: dict
    body: dict

    @property
    def history(self):
        return self.body.get("messages") or self.body.get("input") or self.body.get("contents")


def _strings(node):
    if isinstance(node, str):
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _strings(child)


class Model(ThreadingHTTPServer):
    """`script` may be replaced between runs."""

    def __init__(self, script, host="127.0.0.1"):
        super().__init__((host, 0), _Handler)
        self.script = script
        self.requests = []
        self.replies = []
        self.closing = threading.Event()
        self.url = f"http://{host}:{self.server_address[1]}"

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # A CLI may be killed at any time.
            super().handle_error(request, address)

    @property
    def served(self):
        """The tokens of all replies so far."""
        return Tokens(*(sum(reply.tokens[n] for reply in self.replies) for n in range(3)))

    def heard(self, text):
        """Whether the conversation in the latest request holds this text."""
        return bool(self.requests) and any(text in s for s in _strings(self.requests[-1].history))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def send(self, status, data, content_type="application/json", headers=None):
        raw = (data if isinstance(data, str) else json.dumps(data)).encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(raw)))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(raw)

    def read_body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        raw = b""
        while size := int(self.rfile.readline(), 16):
            raw += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return raw

    def do_GET(self):
        self.send(404, {"error": {"message": "Not found (mock)"}})

    do_HEAD = do_GET

    def do_POST(self):
        body, path = json.loads(self.read_body() or "{}"), self.path.split("?")[0]
        if path.endswith(("count_tokens", ":countTokens")):
            return self.send(200, {"input_tokens": 100, "totalTokens": 100})
        dialect = next((d for end, d in mock_model.DIALECTS.items() if path.endswith(end)), None)
        if dialect is None:
            return self.do_GET()
        tools, script = dict(mock_model.tools_of(body.get("tools"))), self.server.script
        reply, stalls = Reply("Mock title"), False
        if any(name in tools for name in SHELL_TOOLS):
            request = Request(dict(self.headers), body)
            self.server.requests.append(request)
            history = json.dumps(request.history)
            script = script.speaker(history)
            if script.errors > 0 and script.position(history) >= script.errors_after:
                script.errors -= 1
                error = script.body or mock_model.error(dialect, script.status)
                return self.send(script.status, error, headers=script.headers)
            reply = script.reply(history, tools)
            stalls = script.stalls and not reply.call
        self.server.replies.append(reply)
        name = body.get("model") or path.rsplit("/", 1)[-1].split(":")[0]
        if path.endswith(":generateContent"):
            return self.send(200, next(mock_model.gemini(name, reply, split=False))[1])
        events = [
            (f"event: {event}\n" if event else "")
            + f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
            for event, data in dialect(name, reply)
        ]
        if stalls:
            return self.stall("".join(events[: len(events) // 2]), dialect)
        return self.send(200, "".join(events), "text/event-stream")

    def stall(self, beginning, dialect):
        """Send this much, and then only what keeps a connection alive."""
        pings = {mock_model.anthropic: 'event: ping\ndata: {"type": "ping"}\n\n'}
        ping = pings.get(dialect, "" if dialect is mock_model.gemini else ": ping\n\n")
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(beginning.encode())
        while not self.server.closing.wait(0.5):
            self.wfile.write(ping.encode())


@contextmanager
def scripted_model(script=None, host="127.0.0.1"):
    with Model(script or Script(), host) as model:
        thread = threading.Thread(target=model.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield model
        finally:
            model.closing.set()
            model.shutdown()
            thread.join()


if __name__ == "__main__":
    with Model(Script()) as server:
        print(server.url, flush=True)
        server.serve_forever()
