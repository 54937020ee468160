"""Pods on a real cluster, as a user who has the manual's Role and no more."""

import json
import os
import sys
import tempfile
from base64 import b64encode
from functools import partial
from pathlib import Path
from urllib.parse import unquote_plus

import pytest
import trio

from sandreel.actors.concurrency import helpers
from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends import control_shell
from sandreel.actors.sandbox.backends.catalog import kubernetes
from sandreel.actors.sandbox.backends.docker import lifecycle as container
from sandreel.actors.sandbox.backends.docker.engine import Attachment
from sandreel.actors.sandbox.backends.kubernetes import streams
from sandreel.actors.sandbox.backends.kubernetes.cluster import POLICY_ROLE, ROLE, Cluster
from sandreel.actors.sandbox.backends.kubernetes.manifest import LEASE_OVER, manifest
from sandreel.actors.sandbox.backends.kubernetes.pod import Pod
from sandreel.actors.sandbox.protocol import Command, Exit, Terminal
from tests.actors.sandbox.boxes import Run, alive, make_plan, output, sleeper, until
from tests.support.cluster import (
    kubeconfig_of_tester,
    kubectl,
    name_of,
    new_namespace,
    open_wire,
    pods_of,
    write_kubeconfig,
)
from tests.support.engines import REMOTE_KINDS, require, sandbox_named
from tests.support.servers import check_certificates_as_new_pythons_do, home_made

pytestmark = pytest.mark.slow
on_cluster = partial(sandbox_named, "kubernetes")


@pytest.fixture
def plan(tmp_path):
    require("kubernetes")
    plan = make_plan(tmp_path)
    yield plan
    assert pods_of(plan.repository) == []


@pytest.fixture
def opened(monkeypatch):
    """Every exec, in order. The first is a pod's control shell."""
    execs, real = [], streams.Streams.open

    async def noting(*args):
        execs.append(await real(*args))
        return execs[-1]

    monkeypatch.setattr(streams.Streams, "open", noting)
    return execs


async def test_settings_take_effect_and_no_secret_is_in_the_spec_or_a_url(plan, monkeypatch):
    urls, real, secret = [], Cluster.open, os.urandom(12).hex()
    monkeypatch.setattr(Cluster, "open", lambda *args: urls.append(args[2]) or real(*args))
    image, sidecar = os.environ["SANDREEL_TEST_CLUSTER_IMAGE"], sleeper()
    helper = {"name": "db", "image": image, "command": sidecar.split(), "restartPolicy": "Always"}
    own = {"env": [{"name": "MINE", "value": "set"}]}
    sandbox = on_cluster(
        env={"TOKEN": secret},
        requests={"cpu": "10m"},
        limits={"memory": "64Mi"},
        node_selector={"kubernetes.io/hostname": "node-2"},
        tolerations=[{"key": "agents", "operator": "Exists"}],
        user="1234:5678",
        pod_template={
            "metadata": {"labels": {"team": "a"}},
            "spec": {"containers": [own], "initContainers": [helper]},
        },
    )
    async with sandbox.open(plan) as box:
        assert await output(box, f"echo $TOKEN {secret}", env=sandbox.env) == f"{secret} {secret}"
        keys, typed = trio.open_memory_channel(0)
        terminal = Terminal((80, 24), typed, typed.clone())
        assert await output(box, "echo ${#TOKEN}", env=sandbox.env, terminal=terminal) == "24"
        assert await output(box, "echo $(id -u):$(id -g) $MINE $(ls /sandreel-control)") == (
            "1234:5678 set lease"
        )
        assert await output(box, "ls /var/run/secrets 2>/dev/null; echo none") == "none"
        orphans = (
            "for n in $(seq 50); do (true &); done; "
            "while ps ax | grep -q [d]efunct; do sleep 0.1; done"
        )
        await output(box, orphans)
        hungry = await Run(box)(("python3", "-c", "b'x' * (1 << 30)"))
        assert hungry.exit == Exit(137, out_of_memory=True)
        with pytest.raises(SandboxError, match="as root"):
            await Run(box)("true", root=True)
        (pod,) = pods_of(plan.repository)
        assert alive(sidecar) == 1
    keys.close()
    assert len(urls) > 5 and secret not in unquote_plus("".join(urls)) + json.dumps(pod)
    assert pod["metadata"]["labels"].items() >= {"team": "a", "sandreel.run": "run-1"}.items()
    assert (pod["spec"]["nodeName"], pod["spec"]["tolerations"][0]["key"]) == ("node-2", "agents")
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "10m", "memory": "64Mi"}
    await until(lambda: not alive(sidecar))


async def test_commands_are_killed_under_gvisor_too(plan):
    """This one's /proc shows no limits."""
    sleep = sleeper()
    count = f"pgrep -cfx '{sleep}' || true"
    async with on_cluster(runtime_class="gvisor").open(plan) as box:
        assert "gVisor" in await output(box, "dmesg; test ! -e /proc/self/limits")
        await output(box, f"{sleep} &", keep_children=True)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run := Run(box), f"{sleep} & setsid {sleep} & wait")
            while await output(box, count) != "3":
                await trio.sleep(0.5)
            run.stop.set()
        assert (run.exit, await output(box, count)) == (Exit(143), "1")


def evict(name):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/agents/pods/{name}/eviction"
    kubectl("create", "--raw", path, "-f", "-", body=eviction)


def delete_by_force(name):
    kubectl("delete", "pod", name, "--force", "--wait=false")


@pytest.mark.parametrize(
    ("end", "said"), [(evict, "was evicted"), (delete_by_force, "was deleted")]
)
async def test_the_end_of_a_pod_under_a_command_is_named(plan, end, said):
    sleep = sleeper()

    async def end_it():
        await until(lambda: alive(sleep))
        end(name_of(*pods_of(plan.repository)))

    async with on_cluster().open(plan) as box, helpers() as nursery:
        nursery.start_soon(end_it)
        for _ in range(2):
            with pytest.raises(SandboxError, match=said) as caught:
                await Run(box)(sleep)
            assert not caught.value.final
    await until(lambda: not alive(sleep))


@pytest.mark.parametrize(
    ("settings", "said", "final"),
    [
        ({"image": "127.0.0.1:1/image:1"}, "could not pull the image 127.0.0.1:1/image:1", False),
        ({"image": "localhost/UPPER:1"}, "could not pull", True),
        ({"runtime_class": "absent"}, 'RuntimeClass "absent" not found', True),
        ({"pod_template": {"spec": {"nodeSelectr": {}}}}, "unknown field.*nodeSelectr", True),
        ({"pod_template": {"spec": {"nodeName": "absent"}}, "start_timeout": 1}, "had not", False),
    ],
)
async def test_a_pod_that_cannot_start_is_explained(plan, settings, said, final):
    with pytest.raises(SandboxError, match=said) as caught:
        async with on_cluster(**settings).open(plan):
            pass
    assert caught.value.final == final


async def test_a_full_quota_is_waited_for(tmp_path):
    reasons, sandbox = [], on_cluster(namespace=require("kubernetes") or new_namespace(pods="1"))
    plan, done = make_plan(tmp_path, waiting=reasons.append), []

    async def second():
        async with sandbox.open(plan) as box:
            done.append(await output(box, "echo second"))

    async with trio.open_nursery() as nursery, sandbox.open(plan):
        assert "has no room" in await sandbox.try_out(plan.repository, ())
        nursery.start_soon(second)
        await until(lambda: reasons)
    assert "exceeded quota" in reasons[0] and done == ["second"]


async def test_a_proxy_with_a_certificate_of_the_companys_own(plan, tmp_path, monkeypatch):
    check_certificates_as_new_pythons_do(monkeypatch)
    certificate = home_made(tmp_path / "proxy.pem", "127.0.0.1")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    async with open_wire(certificate=certificate) as wire:
        config = write_kubeconfig(tmp_path / "config", **{"proxy-url": wire.url})
        async with on_cluster(kubeconfig=config).open(plan) as box:
            assert await output(box, "cat", stdin=b"both ways") == "both ways"
    assert wire.connections


async def test_a_dropped_connection_costs_its_own_command_at_most(
    plan, tmp_path, opened, monkeypatch
):
    """All of it through a proxy that drops what is idle."""
    monkeypatch.setattr(streams, "PING_SECONDS", 0.3)
    monkeypatch.setattr(streams, "SILENT_SECONDS", 4)
    sleep, other = sleeper(), sleeper()

    async def dropped(box):
        with pytest.raises(SandboxError, match=r"stream .* was dropped"):
            await Run(box)(f"cat >/dev/null; sleep 0.7; {other}", stdin=bytes(2 * streams.PIPE))
        assert not alive(other)

    async with open_wire(idle_seconds=3) as wire:
        config = write_kubeconfig(tmp_path / "config", **{"proxy-url": wire.url})
        async with on_cluster(kubeconfig=config).open(plan) as box, trio.open_nursery() as nursery:
            nursery.start_soon(run := Run(box), sleep)
            await until(lambda: alive(sleep))
            wire.cut(opened[0])
            given_up = trio.current_time() + control_shell.RECONNECT_SECONDS + 2.5
            await until(lambda: len(opened) == 3)
            for harm in (wire.cut, wire.mute):
                async with trio.open_nursery() as inner:
                    inner.start_soon(dropped, box)
                    await until(lambda: alive(other))
                    harm(opened[-1])
            await trio.sleep_until(given_up)
            assert len(opened) == 5 and alive(sleep)
            run.stop.set()
    assert run.exit == Exit(143)


@pytest.mark.parametrize("kind", REMOTE_KINDS)
async def test_a_sandbox_ends_when_we_fall_silent_with_the_connection_open(
    kind, tmp_path, monkeypatch
):
    lease, create = 10, Pod.create

    async def create_then_shorten(pod):
        """A pod's first lease has to last until we connect, however long that takes."""
        await create(pod)
        monkeypatch.setattr(control_shell, "LEASE_SECONDS", lease)

    if kind == "kubernetes":
        monkeypatch.setattr(Pod, "create", create_then_shorten)
    else:
        monkeypatch.setattr(control_shell, "LEASE_SECONDS", lease)
    monkeypatch.setattr(control_shell, "BEAT_SECONDS", 0.3)
    sleep = sleeper()
    async with sandbox_named(kind).open(make_plan(tmp_path)) as box:
        await output(box, f"{sleep} &", keep_children=True)
        await trio.sleep(lease + 1.5)
        assert alive(sleep)
        monkeypatch.setattr(control_shell, "BEAT_SECONDS", 600)
        await until(lambda: not alive(sleep), lease + 30)
        with pytest.raises(SandboxError, match="ended itself" if kind == "kubernetes" else None):
            await Run(box)("true")


async def test_a_command_ends_once_a_remote_engine_answers_no_renewal(tmp_path, monkeypatch):
    monkeypatch.setattr(control_shell, "BEAT_SECONDS", 0.1)

    async def fall_silent(data):
        monkeypatch.setattr(container, "ANSWER_SECONDS", 0.1)
        monkeypatch.setattr(Attachment, "send", lambda *_: trio.lowlevel.checkpoint())

    async with sandbox_named("remote-docker").open(make_plan(tmp_path)) as box:
        command = Command(("sh", "-c", f"echo; {sleeper()}"))
        with (
            trio.fail_after(control_shell.LEASE_SECONDS / 3),
            pytest.raises(SandboxError, match="lost"),
        ):
            await box.run(command, fall_silent, fall_silent, trio.Event())


async def test_the_wait_for_room_ends_if_the_cluster_stops_answering(tmp_path, monkeypatch):
    require("kubernetes")
    monkeypatch.setattr("sandreel.actors.sandbox.backends.kubernetes.cluster.PATIENCE", 0.3)
    async with open_wire() as wire:
        config = write_kubeconfig(tmp_path / "config", **{"proxy-url": wire.url})
        plan = make_plan(tmp_path, waiting=lambda _: wire.close())
        with trio.fail_after(20), pytest.raises(SandboxError, match="does not answer"):
            async with on_cluster(kubeconfig=config, node_selector={"pool": "empty"}).open(plan):
                pass
    assert len(await on_cluster().remove_leftovers(plan.repository, lambda _: True)) == 1


async def test_a_key_inside_the_kubeconfig_is_left_in_no_other_file(tmp_path, monkeypatch):
    require("kubernetes")
    files = kubeconfig_of_tester()["users"][0]["user"]
    user = {f"{k}-data": b64encode(Path(file).read_bytes()).decode() for k, file in files.items()}
    config = write_kubeconfig(tmp_path / "config", user)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for namespace in ("agents", None):  # The client remembers the copies that it has made.
        await on_cluster(kubeconfig=config, namespace=namespace).check_permissions()
        assert list(tmp_path.iterdir()) == [config]


async def test_a_pod_that_starts_after_we_have_died_ends_by_itself(plan, monkeypatch):
    monkeypatch.setattr(control_shell, "LEASE_SECONDS", 1)
    sandbox, name = on_cluster(), f"orphan-{os.urandom(4).hex()}"
    await Pod(await sandbox.connect(), manifest(sandbox, {"name": name}), id, id).create()
    status = "{.status.containerStatuses[0].state.terminated.exitCode}"
    kubectl("wait", f"--for=jsonpath={status}={LEASE_OVER}", "--timeout=90s", f"pod/{name}")
    kubectl("delete", "pod", name, "--wait=false")


PLUG_IN = """
import json, pathlib, sys
status = {"token": pathlib.Path(sys.argv[1]).read_text(), "expirationTimestamp": sys.argv[2]}
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
                  "status": status}))
"""


async def test_tokens_are_renewed_whether_they_expire_or_are_withdrawn(tmp_path, monkeypatch):
    from kubernetes.config import incluster_config

    require("kubernetes")
    namespace, token = new_namespace(), tmp_path / "token"
    good = kubectl("create", "token", "default", "-n", namespace).strip()

    def plug_in(expiry):
        args = ["-c", PLUG_IN, str(token), expiry]
        version = "client.authentication.k8s.io/v1"
        return {"exec": {"apiVersion": version, "command": sys.executable, "args": args}}

    async def works_once_renewed(sandbox):
        token.write_text("withdrawn")
        cluster = await sandbox.connect()
        with pytest.raises(SandboxError, match="log in again"):
            await cluster.list_pods()
        token.write_text(good + "\n")
        watch = await cluster.open("watch", f"{cluster.pods}?watch=1", {})
        await trio.aclose_forcefully(watch.stream)
        assert (cluster.namespace, await cluster.forbidden(policies=True)) == (namespace, [])

    users = (
        {"tokenFile": str(token)},
        *map(plug_in, ["2001-01-01T00:00:00Z", "2999-01-01T00:00:00Z"]),
    )
    for number, user in enumerate(users):
        config = write_kubeconfig(tmp_path / str(number), user)
        await works_once_renewed(on_cluster(kubeconfig=config, namespace=namespace))

    # As from inside a pod.
    cluster = kubeconfig_of_tester()["clusters"][0]["cluster"]
    (tmp_path / "namespace").write_text(namespace)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", cluster["certificate-authority"])
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster["server"].rpartition(":")[2])
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    await works_once_renewed(kubernetes("image"))


def test_doctor_asks_for_just_what_the_manual_gives():
    require("kubernetes")
    rules = json.loads(kubectl("get", "role", "sandreel", "-o", "json"))["rules"]
    given = {name: tuple(rule["verbs"]) for rule in rules for name in rule["resources"]}
    assert given == ROLE | POLICY_ROLE
