"""In each isolated sandbox, the Gateway is the only way out.

Every address here is one that the test has bound, in a namespace that has no route to another.
"""

import base64
import hashlib
import io
import json
import os
import shlex
import socket
import tarfile
import threading
import zipfile
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest
from docker import APIClient

import sandreel
from tests.actors.sandbox.boxes import make_plan, output
from tests.real.test_pods import NODE, showing
from tests.support.clis import KEY, installation, real_agent
from tests.support.engines import remote_socket, sandbox_named
from tests.support.model import COMMIT, DONE, Script
from tests.support.repos import git, write
from tests.support.scenario import events

pytestmark = pytest.mark.slow
BRIDGE = "172.17.0.1"
PLACES = [
    pytest.param("bubblewrap", "127.0.0.2"),
    pytest.param("docker", BRIDGE, marks=pytest.mark.in_engine),
    pytest.param("podman", BRIDGE, marks=pytest.mark.in_engine),
    pytest.param("remote-docker", BRIDGE, marks=pytest.mark.in_engine(remote=True)),
    pytest.param("kubernetes", NODE, marks=pytest.mark.in_cluster),
]

PROBE = """
import contextlib, glob, os, socket, sys, urllib.request
address, allowed, tcp, udp = sys.argv[1], *map(int, sys.argv[2:5])
def attempt(name, action):
    try:
        print(name, action())
    except OSError as error:
        print(name, 'failed', getattr(error, 'code', ''))
fetch = lambda url: urllib.request.urlopen(url, timeout=30).read().decode()
question = bytes.fromhex('000101000001000000000000') + b'\\x04leak\\x07invalid\\0\\0\\1\\0\\1'
attempt('direct', lambda: socket.create_connection((address, tcp), 5).send(b'leak'))
with contextlib.suppress(OSError):
    socket.socket(type=socket.SOCK_DGRAM).sendto(question, (address, udp))
if 'http_proxy' in os.environ:
    attempt('allowed', lambda: fetch(f'http://{address}:{allowed}/page'))
    attempt('plain', lambda: fetch(f'http://{address}:{tcp}/leak'))
    attempt('tunnel', lambda: fetch(f'https://{address}:{tcp}/leak'))
    attempt('name', lambda: fetch('http://leak.invalid/'))
    seen = b''
    for file in glob.glob('/proc/*/environ') + glob.glob('/proc/*/cmdline'):
        with contextlib.suppress(OSError):
            seen += open(file, 'rb').read()
    print('key', b'ANTHROPIC_API_KEY=' in seen, sys.argv[5][::-1].encode() in seen)
"""


@contextmanager
def serving(folder, address):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer((address, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{address}:{server.server_address[1]}"
        server.shutdown()


def has_heard(server):
    server.setblocking(False)
    try:
        server.accept()[0].close() if server.type == socket.SOCK_STREAM else server.recv(512)
    except BlockingIOError:
        return False
    return True


def with_claude_code(kind, resources):
    """The settings that put it in the sandbox."""
    claude = (installation() / "bin/claude").resolve()
    if kind == "kubernetes":
        return {"pod_template": showing(claude)}
    if kind != "remote-docker":
        return {} if kind == "bubblewrap" else {"mounts": [f"{claude}:/usr/local/bin/claude"]}
    api = resources.enter_context(APIClient(remote_socket(), "auto", 600))
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.add(claude, "claude")
    container = api.create_container(os.environ["SANDREEL_TEST_IMAGE"], "true")
    resources.callback(api.remove_container, container)
    api.put_archive(container, "/usr/local/bin", archive.getvalue())
    api.commit(container, image := f"sandreel-claude-{os.getpid()}")
    resources.callback(api.remove_image, image)
    return {"image": image}


@pytest.mark.parametrize(("kind", "address"), PLACES)
async def test_claude_code_works_and_a_server_that_is_not_allowed_gets_no_byte(
    kind, address, repo, model, tmp_path
):
    write(tmp_path, {"site/page": "welcome"})
    with ExitStack() as resources:
        allowed = resources.enter_context(serving(tmp_path / "site", address))
        tcp = resources.enter_context(socket.create_server((address, 0)))
        udp = resources.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind((address, 0))
        ports = allowed.split(":")[1], *(str(each.getsockname()[1]) for each in (tcp, udp))
        probe = ("python3", "-c", PROBE, address, *ports, KEY[::-1])

        # The probe does reach both from an open network.
        async with sandbox_named(kind, network=True).open(make_plan(tmp_path / "open")) as box:
            await output(box, probe)
        assert has_heard(tcp) and has_heard(udp)

        sandbox = sandbox_named(kind, allow_hosts=[allowed], **with_claude_code(kind, resources))
        model.script = Script(f"{shlex.join(probe)} >seen.txt; git add seen.txt; {COMMIT}")
        agent = real_agent("claude-code", model.url)
        result = await sandreel.run(cwd=repo, agent=agent, sandbox=sandbox, prompt="Go.")
        assert not has_heard(tcp) and not has_heard(udp)

    assert (result.status, result.commits) == ("completed", [git(repo, "rev-parse", "main")])
    assert [line.strip() for line in (repo / "seen.txt").read_text().splitlines()] == [
        *("direct failed", "allowed welcome"),
        *("plain failed 403", "tunnel failed", "name failed 403", "key True False"),
    ]
    refused = [(each["host"], each["port"]) for each in events(result.log, "ConnectionRefused")]
    assert refused == [(address, int(ports[1]))] * 2 + [("leak.invalid", 80)]
    assert "leak.invalid" not in str(events(result.log, "LookupRequested"))
    assert all(KEY in one.headers.values() for one in model.requests)
    assert sandreel.replay_log(result.log).divergence is None


def publish_packages(folder, registry):
    """A wheel and an npm package, each named greeting."""
    (folder / "simple/greeting").mkdir(parents=True)
    with zipfile.ZipFile(folder / "simple/greeting/greeting-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "print('from pip')")
        about = "greeting-1.dist-info"
        wheel.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{about}/RECORD", "")
    package = {"name": "greeting", "version": "1.0.0"}
    files = {"package.json": json.dumps(package), "index.js": "console.log('from npm')"}
    write(folder / "package", files)
    with tarfile.open(folder / "greeting.tgz", "w:gz") as tar:
        tar.add(folder / "package", "package")
    digest = base64.b64encode(hashlib.sha512((folder / "greeting.tgz").read_bytes()).digest())
    dist = {"tarball": f"http://{registry}/greeting.tgz", "integrity": f"sha512-{digest.decode()}"}
    versions = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package | {"dist": dist}}}
    (folder / "greeting").write_text(json.dumps({"name": "greeting", **versions}))


@pytest.mark.parametrize("kind", ["bubblewrap", "docker"])
async def test_pip_and_npm_install_from_an_allowed_registry(kind, repo, tmp_path):
    node = (installation() / "bin/node").resolve().parents[1]
    mounts = [f"{node}:/tools/node", f"{Path(find_spec('pip').origin).parent}:/tools/python/pip"]
    with serving(tmp_path / "registry", "127.0.0.2") as registry:
        publish_packages(tmp_path / "registry", registry)
        job = f"""
            set -e
            export PATH=/tools/node/bin:$PATH PYTHONPATH=/tools/python
            cd "$SANDREEL_SCRATCH"
            python3 -m pip --isolated install --disable-pip-version-check --target . \
                --trusted-host 127.0.0.2 --index-url http://{registry}/simple greeting
            npm install --no-audit --no-update-notifier --registry http://{registry} greeting
            {{ python3 -m greeting; node -e 'require("greeting")'; }} >/workspace/said.txt
            cd /workspace; git add said.txt; git commit -qm Greet; echo '{DONE}'
        """
        sandbox = sandbox_named(kind, mounts=mounts, allow_hosts=[registry])
        agent = sandreel.command(job)
        result = await sandreel.run(cwd=repo, agent=agent, sandbox=sandbox, prompt="Go.")
    assert (result.status, (repo / "said.txt").read_text()) == ("completed", "from pip\nfrom npm\n")
    assert events(result.log, "ConnectionAllowed") and not events(result.log, "ConnectionRefused")
