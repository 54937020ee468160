"""What is particular to Docker and Podman."""

import hashlib
import io
import json
import os
import shutil
import ssl
import subprocess
import tarfile
import tempfile
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path

import pytest
import trio
from docker import APIClient
from hypothesis import given, settings
from hypothesis import strategies as st

from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.sandbox.backends import catalog
from sandreel.actors.sandbox.backends.docker import engine, images
from sandreel.actors.sandbox.backends.docker import lifecycle as container
from sandreel.actors.sandbox.backends.docker.exec_stream import Marks
from sandreel.actors.sandbox.protocol import Exit
from tests.actors.sandbox.boxes import (
    Run,
    alive,
    as_root,
    command_lines,
    make_plan,
    output,
    owners,
    sleeper,
    start_owner,
    succeeds,
    until,
    wait_for,
)
from tests.support.engines import require, sandbox_named
from tests.support.repos import write
from tests.support.servers import check_certificates_as_new_pythons_do, home_made


@pytest.fixture(params=["docker", pytest.param("podman", marks=pytest.mark.slow)])
def kind(request):
    return request.param


@pytest.fixture
def plan(tmp_path):
    return make_plan(tmp_path)


@pytest.fixture
def short_folder():
    """For sockets, whose paths are limited to about 100 bytes."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def client(sandbox):
    return APIClient(sandbox.host, version="auto")


def containers(sandbox, plan):
    label = f"sandreel.repository={plan.repository.as_uri()}"
    with client(sandbox) as api:
        return api.containers(all=True, filters={"label": label})


async def test_settings_take_effect_and_no_secret_is_in_the_container(kind, plan):
    sandbox = sandbox_named(
        kind,
        env={"TOKEN": "a-secret-value"},
        groups=[4444],
        devices=["/dev/zero:/dev/nothing"],
        ports=["18080:80"],
        cpus=0.5,
        memory="64m",
        selinux_label="z",
    )
    async with sandbox.open(plan) as box:
        assert "4444" in (await output(box, "id -G", env=sandbox.env)).split()
        assert await succeeds(box, "head -c 1 /dev/nothing && touch file")
        limit = "cd /sys/fs/cgroup; cat cpu.max || cat cpu/cpu.cfs_quota_us"
        assert (await output(box, limit)).split()[0] == "50000"
        with client(sandbox) as api:
            described = api.inspect_container(containers(sandbox, plan)[0])
        assert "a-secret-value" not in json.dumps(described)
        assert described["HostConfig"]["PortBindings"] == {
            "80/tcp": [{"HostIp": "127.0.0.1", "HostPort": "18080"}]
        }
        hungry = await Run(box)(("python3", "-c", "b'x' * (1 << 30)"))
        assert hungry.exit == Exit(137, out_of_memory=True)
        assert (await Run(box)("kill -9 $$")).exit == Exit(137)
    assert not containers(sandbox, plan)


async def test_what_root_makes_is_the_agents_and_never_setuid_root(kind, plan):
    async with sandbox_named(kind).open(plan) as box:
        script = "id -u; touch /usr/tool; umask 077; mkdir made; cp /bin/sh made; chmod u+s made/sh"
        assert await output(box, script, root=True) == "0"
        assert await succeeds(box, "test -e /usr/tool && test ! -u made/sh && touch made/more")
    assert {uid for uid, _ in owners(plan.workspace).values()} == {os.geteuid()}


@as_root
async def test_a_named_user_gets_the_workspace(kind, plan):
    async with sandbox_named(kind, user="1234:5678").open(plan) as box:
        assert await output(box, "touch file; stat -c %u:%g file") == "1234:5678"
    assert set(owners(plan.workspace).values()) == {(0, 0)}


class Relay:
    """Stands between Sandreel and the real engine, to break or stall connections."""

    def __init__(self, sandbox):
        self.upstream = sandbox.host.removeprefix("unix://")
        self.execs, self.requests = [], []
        self.stalls = lambda data: False

    async def serve(self, near):
        async def copy(source, target):
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    if source is near:
                        self.requests.append(data)
                        if b"/exec/" in data and b"/start" in data:
                            self.execs.append(nursery.cancel_scope)
                        if self.stalls(data):
                            await trio.sleep_forever()
                    await target.send_all(data)
            nursery.cancel_scope.cancel()

        async with (
            await trio.open_unix_socket(self.upstream) as far,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(copy, near, far)
            nursery.start_soon(copy, far, near)


@asynccontextmanager
async def listening(handler, path):
    with trio.socket.socket(trio.socket.AF_UNIX) as listener:
        await listener.bind(str(path))
        listener.listen()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.serve_listeners, handler, [trio.SocketListener(listener)])
            yield f"unix://{path}"
            nursery.cancel_scope.cancel()


async def test_a_dropped_connection_costs_its_command_and_a_removed_container_the_sandbox(
    kind, plan, short_folder
):
    direct, sleep = sandbox_named(kind), sleeper()
    relay = Relay(direct)

    async def remove():
        await until(lambda: alive(sleep))
        with client(direct) as api:
            await trio.to_thread.run_sync(api.kill, containers(direct, plan)[0])

    async with (
        listening(relay.serve, short_folder / "s") as host,
        sandbox_named(kind, host=host).open(plan) as box,
    ):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run := Run(box), sleep)
            await until(lambda: alive(sleep))
            relay.execs[-1].cancel()
        assert (run.exit, alive(sleep)) == (Exit(None), 0)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(remove)
            with pytest.raises(SandboxError, match="lost"):
                await Run(box)(sleep)
            with pytest.raises(SandboxError):
                await Run(box)("true")


async def test_an_engine_that_accepts_and_never_answers(plan, short_folder, monkeypatch):
    monkeypatch.setattr(engine, "HELLO_SECONDS", 0.2)
    async with listening(lambda stream: trio.sleep_forever(), short_folder / "s") as host:
        with pytest.raises(UsageError, match="does not answer"):
            await catalog.docker(host=host).check(plan.repository, ())
        with pytest.raises(SandboxError, match="does not answer"):
            async with catalog.docker(host=host).open(plan):
                pass


@pytest.mark.slow
@pytest.mark.parametrize("step", [b"/create", b"/attach", b"/start", b"/exec", b"KILL"])
async def test_an_engine_that_falls_silent_at_any_step(step, plan, short_folder, monkeypatch):
    monkeypatch.setattr(engine, "CALL_SECONDS", 3)
    monkeypatch.setattr(container, "ANSWER_SECONDS", 1)
    monkeypatch.setattr(container, "REMOVE_SECONDS", 2)
    direct = sandbox_named("docker")
    relay = Relay(direct)
    relay.stalls = lambda data: step in data.partition(b"\n")[0]
    async with listening(relay.serve, short_folder / "s") as host:
        with pytest.raises(SandboxError, match="does not answer"):
            async with sandbox_named("docker", host=host).open(plan) as box:
                await Run(box)("true")
    await until(lambda: not containers(direct, plan))
    assert {uid for uid, _ in owners(plan.repository).values()} == {os.geteuid()}


@pytest.mark.slow
async def test_cancelling_the_start_at_any_moment_leaves_no_container(kind, plan):
    sandbox = sandbox_named(kind)
    await sandbox.check_image(plan.repository)
    for seconds in (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3):
        with trio.move_on_after(seconds):
            async with sandbox.open(plan):
                await trio.sleep_forever()
        assert not containers(sandbox, plan)


async def test_a_kill_between_create_and_start_leaves_one_for_gc(kind, plan, short_folder):
    sandbox = sandbox_named(kind)
    relay = Relay(sandbox)
    relay.stalls = lambda data: b"/start" in data.partition(b"\n")[0]
    async with listening(relay.serve, short_folder / "s") as host:
        process = start_owner(sandbox_named(kind, host=host), plan, "true")
        try:
            await until(lambda: any(map(relay.stalls, relay.requests)))
        finally:
            process.kill()
            process.wait()
    assert await sandbox.remove_leftovers(plan.repository, lambda owner: False) == []
    assert await sandbox.remove_leftovers(plan.workspace, lambda owner: True) == []
    assert len(await sandbox.remove_leftovers(plan.repository, {"run-1"}.__contains__)) == 1
    assert not containers(sandbox, plan)


def test_a_killed_owners_container_removes_itself(kind, plan):
    sandbox, sleep = sandbox_named(kind), sleeper()
    process = start_owner(sandbox, plan, sleep)
    try:
        wait_for(lambda: alive(sleep))
    finally:
        process.kill()
        process.wait()
    wait_for(lambda: not containers(sandbox, plan))


async def test_many_checks_at_once_start_one_container(plan, short_folder):
    relay = Relay(sandbox_named("docker"))
    async with listening(relay.serve, short_folder / "s") as host, trio.open_nursery() as nursery:
        for _ in range(50):
            nursery.start_soon(sandbox_named("docker", host=host).check, plan.repository, ("sh",))
    assert sum(b"/containers/create" in request for request in relay.requests) == 1


@pytest.mark.slow
async def test_a_built_image_is_the_default_and_holds_no_secret(kind, plan, monkeypatch):
    base, repository = sandbox_named(kind), plan.repository
    sandbox = sandbox_named(kind, image=None)
    with pytest.raises(UsageError, match="sandreel build-image"):
        await sandbox.check(repository, ())
    recipe = 'ARG BASE\nFROM $BASE\nCOPY . /sent\nENTRYPOINT ["false"]\nUSER nobody\nWORKDIR /usr\n'
    write(repository / ".sandreel", {"Dockerfile": recipe, ".env": "K=1", "tool": ""})
    dockerfile, lines = repository / ".sandreel/Dockerfile", []
    image = await sandbox.build_image(repository, dockerfile, {"BASE": base.image}, lines.append)
    try:
        assert image == catalog.default_image(repository)
        assert any("COPY" in line for line in lines)
        async with sandbox.open(plan) as box:
            assert (await output(box, "pwd; ls -A /sent")).split() == [
                "/workspace",
                "Dockerfile",
                "tool",
            ]
        monkeypatch.setenv("DOCKER_HOST", base.host)
        assert await catalog.choose_sandbox(repository, ()) == catalog.docker()
        dockerfile.write_text(f"FROM {base.image}\nRUN exit 9\n")
        with pytest.raises(SandboxError, match=r"did not build.*9"):
            await sandbox.build_image(repository, dockerfile, {}, lines.append)
    finally:
        with client(base) as api:
            api.remove_image(image, force=True)


def test_no_exception_in_dockerignore_sends_secrets_or_logs(tmp_path):
    names = ("Dockerfile", ".env", "runs/1/log", "a/.sandreel/.env", "ignored", "kept")
    write(tmp_path, dict.fromkeys(names, "") | {".dockerignore": "ignored\r\n!.env\n!runs/1/log"})
    images.pack_context(tmp_path / "Dockerfile", archive := io.BytesIO())
    with tarfile.open(fileobj=archive) as sent:
        files = {each.name for each in sent if each.isfile()}
    assert files == {".dockerignore", "Dockerfile", "kept"}


async def test_an_image_of_busybox_alone_works_but_lacks_git(plan):
    base = sandbox_named("docker")
    if not (busybox := shutil.which("busybox")):
        pytest.skip("busybox is not installed")
    needs = subprocess.run(["ldd", busybox], capture_output=True, text=True).stdout.split()
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", dereference=True) as archive:
        for path in (busybox, *(word for word in needs if word.startswith("/"))):
            archive.add(path)
        for name in ("sh", "head", "cat", "sleep", "setsid"):
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, busybox
            archive.addfile(link)
    image, sleep = f"sandreel-busybox-{os.getpid()}", sleeper()
    with client(base) as api:
        api.import_image_from_data(data.getvalue(), image, "latest", ["ENV PATH=/bin"])
        try:
            sandbox = sandbox_named("docker", image=image)
            async with sandbox.open(plan) as box, trio.open_nursery() as nursery:
                assert await output(box, "cat", stdin=b"in") == "in"
                nursery.start_soon(run := Run(box), f"setsid /bin/{sleep} & wait")
                await until(lambda: alive(f"/bin/{sleep}"))
                run.stop.set()
            assert run.exit == Exit(143)
            with pytest.raises(UsageError, match="lacks git"):
                await sandbox.check(plan.repository, ())
        finally:
            api.remove_image(image, force=True)


def use_context(monkeypatch, config, host):
    digest = hashlib.sha256(b"desktop").hexdigest()
    meta = {"Name": "desktop", "Endpoints": {"docker": {"Host": host, "SkipTLSVerify": False}}}
    write(config, {"config.json": '{"currentContext": "desktop"}'})
    write(config, {f"contexts/meta/{digest}/meta.json": json.dumps(meta)})
    monkeypatch.setenv("DOCKER_CONFIG", str(config))
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)


async def test_the_context_in_use_is_followed(tmp_path, monkeypatch):
    base = sandbox_named("docker")
    use_context(monkeypatch, tmp_path, base.host)
    await catalog.docker(base.image).check_image(tmp_path)
    monkeypatch.setenv("DOCKER_CONTEXT", "gone")
    with pytest.raises(UsageError, match="context gone"):
        await catalog.docker(base.image).check_image(tmp_path)
    for url in ("npipe:////./pipe/engine", "tcp://127.0.0.1:port", "tcp://[::1"):
        monkeypatch.setenv("DOCKER_HOST", url)
        with pytest.raises(UsageError, match="engine's address"):
            await catalog.docker(base.image).check_image(tmp_path)


def make_keys(folder, name="127.0.0.1"):
    home_made(folder / "ca.pem", name)
    for copy in ("cert.pem", "key.pem"):
        shutil.copy(folder / "ca.pem", folder / copy)


@asynccontextmanager
async def behind_tls(keys, monkeypatch):
    """Docker, for those with a certificate of the authority in `keys`."""
    base = sandbox_named("docker")
    check_certificates_as_new_pythons_do(monkeypatch)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_verify_locations(keys / "ca.pem")
    context.load_cert_chain(keys / "cert.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
    monkeypatch.setenv("DOCKER_CERT_PATH", str(keys))

    async def serve(stream):
        with suppress(trio.BrokenResourceError):
            await stream.do_handshake()
            await Relay(base).serve(stream)

    listen = partial(trio.serve_ssl_over_tcp, host="127.0.0.1", https_compatible=True)
    async with trio.open_nursery() as nursery:
        (listener,) = await nursery.start(listen, serve, 0, context)
        host = "tcp://{}:{}".format(*listener.transport_listener.socket.getsockname())
        yield catalog.docker(base.image, host=host)
        nursery.cancel_scope.cancel()


async def test_an_engine_behind_tls_with_a_client_certificate(plan, tmp_path, monkeypatch):
    make_keys(tmp_path)
    async with behind_tls(tmp_path, monkeypatch) as sandbox, sandbox.open(plan) as box:
        assert await output(box, "cat", stdin=b"both ways") == "both ways"


async def test_an_engine_with_a_certificate_for_another_name_is_refused(tmp_path, monkeypatch):
    make_keys(tmp_path, "127.0.0.9")
    async with behind_tls(tmp_path, monkeypatch) as sandbox:
        with pytest.raises(UsageError, match=r"TLS with Docker .*IP address mismatch"):
            await sandbox.check_image(tmp_path)


async def test_only_the_authority_beside_the_keys_vouches_for_an_engine(tmp_path, monkeypatch):
    make_keys(tmp_path)
    async with behind_tls(tmp_path, monkeypatch) as sandbox:
        public = str(shutil.copy(tmp_path / "ca.pem", tmp_path / "public.pem"))
        monkeypatch.setenv("SSL_CERT_FILE", public)
        monkeypatch.setattr("requests.adapters.DEFAULT_CA_BUNDLE_PATH", public)
        home_made(tmp_path / "ca.pem", "127.0.0.1")
        with pytest.raises(UsageError, match="CERTIFICATE_VERIFY_FAILED"):
            await sandbox.check_image(tmp_path)
        monkeypatch.delenv("DOCKER_TLS_VERIFY")
        monkeypatch.setenv("DOCKER_TLS", "1")
        with pytest.warns(match="Unverified HTTPS"):
            await sandbox.check_image(tmp_path)


def encrypt(key):
    command = ["openssl", "pkey", "-in", key, "-aes256", "-passout", "pass:a-password"]
    key.write_bytes(subprocess.check_output(command))


@pytest.mark.parametrize(
    ("name", "spoil", "reason"),
    [
        *product(("ca.pem", "cert.pem", "key.pem"), [Path.unlink], ["No such file"]),
        *product(("ca.pem", "cert.pem", "key.pem"), [lambda file: file.write_text("")], ["empty"]),
        ("key.pem", encrypt, "password"),
        ("key.pem", lambda key: home_made(key, "other.test"), "mismatch"),
    ],
)
async def test_a_tls_file_that_cannot_be_used_is_named(name, spoil, reason, tmp_path, monkeypatch):
    make_keys(tmp_path)
    async with behind_tls(tmp_path, monkeypatch) as sandbox:
        monkeypatch.setenv("SSL_CERT_FILE", str(shutil.copy(tmp_path / "ca.pem", tmp_path / "all")))
        spoil(tmp_path / name)
        with pytest.raises(UsageError, match=f"{name} cannot be loaded: .*{reason}"):
            await sandbox.check_image(tmp_path)


@pytest.mark.slow
def test_podman_needs_no_service_and_leaves_none(plan, short_folder):
    require("podman")
    sandbox, sleep = sandbox_named("podman", host=None, network=False), sleeper()
    env = {k: v for k, v in os.environ.items() if k != "CONTAINER_HOST"}
    process = start_owner(sandbox, plan, sleep, env=env | {"TMPDIR": str(short_folder)})
    try:
        wait_for(lambda: alive(sleep))
    finally:
        process.kill()
        process.wait()
    wait_for(lambda: not [line for line in command_lines() if str(short_folder) in line])
    wait_for(lambda: not alive(sleep) and not containers(sandbox_named("podman"), plan))
    assert not list(short_folder.glob("sandreel-*"))


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(st.lists(st.sampled_from([b"\xff", b"\xffab", b"ab", b"x", None])), st.integers(1, 12))
def test_marks_are_found_however_the_stream_is_cut(pieces, step):
    stream = b"".join(piece or b"\xffabcd137" for piece in [*pieces, None])
    marks = Marks("abcd")
    found = [p for at in range(0, len(stream), step) for p in marks.feed(stream[at : at + step])]
    shown = b"".join(p if isinstance(p, bytes) else f"<{p}>".encode() for p in found)
    assert shown == b"".join(piece or b"<137>" for piece in [*pieces, None])
