"""The cluster that `.ci/cluster start` provides, seen as its administrator, and a wire to it."""

import base64
import json
import os
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import trio
import yaml

from sandreel.actors.concurrency import helpers
from sandreel.actors.sandbox.backends.kubernetes.sandbox import OWNER_LABEL, owner_of


def kubectl(*args, body=None) -> str:
    admin = Path(os.environ["SANDREEL_TEST_CLUSTER_ADMIN"])
    own = ["--kubeconfig", admin, "--cache-dir", admin.with_name("cache")]
    done = subprocess.run(
        [os.environ["SANDREEL_TEST_KUBECTL"], *own, *args],
        input=json.dumps(body),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def pods_of(repository) -> list[dict]:
    selector = f"{OWNER_LABEL}%3D{owner_of(Path(repository))}"
    return json.loads(kubectl("get", "--raw", f"/api/v1/pods?labelSelector={selector}"))["items"]


def name_of(pod) -> str:
    return pod["metadata"]["name"]


def new_namespace(prefix="test", **quota) -> str:
    """One in which the tester, and its default service account, have the manual's Role.

    It has the manual's NetworkPolicy too, which nothing enforces if the prefix is `unenforced`.
    """
    name, api = f"{prefix}-{os.urandom(4).hex()}", "rbac.authorization.k8s.io"
    role = json.loads(kubectl("get", "role", "sandreel", "-o", "json"))
    enforced = {"pod-security.kubernetes.io/enforce": "restricted"}
    inside = {"metadata": {"name": "sandreel", "namespace": name}}
    binding = {
        "kind": "RoleBinding",
        "roleRef": {"apiGroup": api, "kind": "Role", "name": "sandreel"},
        "subjects": [
            {"kind": "User", "name": "tester"},
            {"kind": "ServiceAccount", "name": "default", "namespace": name},
        ],
    }
    items = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": enforced}},
        role | inside,
        json.loads(kubectl("get", "networkpolicy", "sandreel", "-o", "json")) | inside,
        {"apiVersion": f"{api}/v1", **binding, **inside},
        {"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": quota}, **inside},
    ]
    kubectl("create", "-f", "-", body={"apiVersion": "v1", "kind": "List", "items": items})
    kubectl("wait", "--for=create", "serviceaccount/default", "-n", name)
    return name


def kubeconfig_of_tester() -> dict:
    return yaml.safe_load(Path(os.environ["SANDREEL_TEST_KUBECONFIG"]).read_text())


def write_kubeconfig(path, user=None, **cluster) -> Path:
    """The tester's, as another user or with more settings for the cluster."""
    config = kubeconfig_of_tester()
    config["clusters"][0]["cluster"] |= cluster
    config["users"][0]["user"] = user or config["users"][0]["user"]
    path.write_text(json.dumps(config))
    return path


def _port_of(streams) -> int:
    return streams._stream.transport_stream.socket.getsockname()[1]


@dataclass
class Wire:
    """An HTTP proxy to the cluster, whose connections a test can cut, and which may time out."""

    idle_seconds: float
    certificate: object = None
    url: str = ""
    connections: dict[int, trio.CancelScope] = field(default_factory=dict)
    """By the client's port."""
    muted: set[int] = field(default_factory=set)
    closed: bool = False

    def close(self):
        self.closed = True
        for scope in self.connections.values():
            scope.cancel()

    def cut(self, streams):
        self.connections[_port_of(streams)].cancel()

    def mute(self, streams):
        """It stays open, and nothing gets through."""
        self.muted.add(_port_of(streams))

    async def serve(self, near):
        if self.closed:
            return
        server = urlsplit(kubeconfig_of_tester()["clusters"][0]["cluster"]["server"])
        port = near.socket.getpeername()[1]
        scope = self.connections[port] = trio.CancelScope()
        if self.certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate)
            near = trio.SSLStream(near, context, server_side=True, https_compatible=True)

        async def carry(source, sink):
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    scope.relative_deadline = self.idle_seconds
                    if port not in self.muted:
                        await sink.send_all(data)
            scope.cancel()

        request = b""
        while not request.endswith(b"\r\n\r\n"):
            if not (data := await near.receive_some()):
                return
            request += data
        assert request.startswith(f"CONNECT {server.netloc} ".encode())
        assert b"Proxy-Authorization: Basic " + base64.b64encode(b"me:p@ss") in request
        async with await trio.open_tcp_stream(server.hostname, server.port) as far:
            await near.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
            with scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(carry, near, far)
                    nursery.start_soon(carry, far, near)


@asynccontextmanager
async def open_wire(idle_seconds=600, certificate=None):
    wire, scheme = Wire(idle_seconds, certificate), "https" if certificate else "http"
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    wire.url = f"{scheme}://me:p%40ss@127.0.0.1:{listeners[0].socket.getsockname()[1]}"
    async with helpers() as nursery:
        await nursery.start(trio.serve_listeners, wire.serve, listeners)
        yield wire
