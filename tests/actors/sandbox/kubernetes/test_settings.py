"""What needs no cluster."""

import copy
import json
import os
import subprocess
import sys

import pytest

from sandreel.actors.errors import UsageError
from sandreel.actors.sandbox.backends.catalog import kubernetes
from sandreel.actors.sandbox.backends.kubernetes import status
from sandreel.actors.sandbox.backends.kubernetes.credentials import Credentials
from sandreel.actors.sandbox.backends.kubernetes.manifest import USUAL_REQUESTS, manifest


def agent(**fields):
    return {"pod_template": {"spec": {"containers": [fields]}}}


def spec(**fields):
    return {"pod_template": {"spec": fields}}


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"image": None}, "needs an image"),
        ({"namespace": "a/../b"}, "namespace"),
        ({"user": 0}, "not root"),
        ({"limits": {"memory": "512m"}}, "like 512Mi"),
        ({"limits": {"memory": 4096}}, "like 512Mi"),
        ({"requests": {"memory": "4 GB"}}, "not an amount of memory"),
        ({"requests": "4Gi"}, "must be like"),
        ({"tolerations": {"key": "gpu"}}, "tolerations"),
        ({"pod_template": "pod.yaml"}, "pod_template"),
        ({"pod_template": {"spec": object()}}, "plain data"),
        ({"pod_template": {"spec": []}}, "not shaped like a pod"),
        ({"pod_template": {"kind": "Job"}}, "sets kind"),
        (spec(hostPID=True), "spec.hostPID"),
        (spec(automountServiceAccountToken=True), "automountServiceAccountToken"),
        (spec(securityContext={"runAsUser": 0}), "runAsUser"),
        (spec(securityContext={"seccompProfile": {"type": "Unconfined"}}), "seccomp"),
        (spec(volumes=[{"name": "a", "hostPath": {"path": "/"}}]), "folder of the node"),
        (spec(containers=[{}, {"name": "database"}]), "initContainers"),
        (spec(initContainers=[{"securityContext": {"privileged": True}}]), "privileged"),
        (agent(securityContext={"capabilities": {"add": ["SYS_ADMIN"]}}), "capabilities.add"),
        (agent(command=["sleep"]), "command"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(settings, said):
    with pytest.raises(UsageError, match=said):
        kubernetes(**{"image": "image", **settings})


@pytest.mark.parametrize(
    ("settings", "requests"),
    [
        ({}, USUAL_REQUESTS),
        ({"limits": {"memory": "64Mi"}}, {"cpu": "250m"}),
        ({"requests": {"cpu": 1.5}}, {"cpu": "1.5"}),
        (agent(resources={"requests": {"cpu": "3"}}), {"cpu": "3"}),
    ],
)
def test_a_pod_asks_for_room_unless_the_user_says_how_much(settings, requests):
    sandbox = kubernetes("image", **settings)
    before = copy.deepcopy(sandbox)
    assert manifest(sandbox, {})["spec"]["containers"][0]["resources"]["requests"] == requests
    assert sandbox == before


def pod(state=None, **fields):
    containers = [{"name": "agent", "image": "image", "state": state}] if state else []
    return {"metadata": {"name": "p"}, "status": {"containerStatuses": containers, **fields}}


def unstarted(message):
    return pod({"terminated": {"reason": "StartError", "exitCode": 128, "message": message}})


def pulling(message, reason="ErrImagePull"):
    return pod({"waiting": {"reason": reason, "message": message}})


@pytest.mark.parametrize(
    ("seen", "said", "final"),
    [
        (pod({"terminated": {"reason": "OOMKilled", "exitCode": 137}}), "out of memory", False),
        (pod(phase="Failed", reason="Evicted", message="Low on disk."), "evicted: Low", False),
        (pod(phase="Failed", reason="OutOfcpu", message="No CPU"), "its node: No CPU", False),
        (unstarted('exec: "/bin/sh": no such file or directory'), "cannot run /bin/sh", True),
        (unstarted("context deadline exceeded"), "started by its node: context", False),
        (pulling("failed to resolve reference: not found"), "could not pull", True),
        (pulling("pull access denied"), "could not pull", True),
        (pulling("429 Too Many Requests"), "could not pull", False),
    ],
)
def test_faults_that_the_test_cluster_cannot_make_are_named(seen, said, final):
    fault = status.fault(seen)
    assert said in str(fault) and fault.final == final


def test_a_pull_that_the_node_has_put_off_is_no_fault():
    assert status.fault(pulling("pull QPS exceeded")) is None
    # Older nodes do not say why they back off.
    assert status.fault(pulling('Back-off pulling image "a"', "ImagePullBackOff")) is None
    assert status.fault(pulling('Back-off pulling image "a": denied', "ImagePullBackOff")).final


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "no kubeconfig"),
        ("", "empty"),
        ("users: [{token: hunter2hunter2", "not valid YAML"),
        ("- a list", "cannot be used"),
        ("current-context: gone\ncontexts: []", "gone"),
    ],
)
async def test_a_kubeconfig_that_will_not_do_is_explained(tmp_path, content, said):
    if content is not None:
        (tmp_path / "config").write_text(content)
    with pytest.raises(UsageError, match=said) as caught:
        await kubernetes("image", kubeconfig=tmp_path / "config").check(tmp_path, ())
    assert "hunter2" not in str(caught.value)


def write_config(path, name, user=None, **cluster):
    server = {"server": "https://127.0.0.1:1", **cluster}
    context = {"cluster": name, "user": name, "namespace": name}
    parts = {"cluster": server, "context": context, "user": user or {"token": "dummy"}}
    lists = {f"{kind}s": [{"name": name, kind: part}] for kind, part in parts.items()}
    path.write_text(json.dumps({"current-context": name, **lists}), encoding="utf-8-sig")
    return path


async def test_the_context_is_the_one_that_kubectl_would_use(tmp_path, monkeypatch):
    files = [str(write_config(tmp_path / name, name)) for name in ("first", "second")]
    monkeypatch.setenv("KUBECONFIG", ":".join([str(tmp_path / "absent"), *files]))
    assert (await kubernetes("image").connect()).namespace == "first"
    assert (await kubernetes("image", context="second").connect()).namespace == "second"
    with pytest.raises(UsageError, match=r"does not answer at https://127\.0\.0\.1:1 \(Conn"):
        await kubernetes("image").check(tmp_path, ())


@pytest.mark.parametrize(
    ("user", "said"),
    [
        ({"exec": {"apiVersion": "v1", "command": "no-such-plug-in"}}, "no-such-plug-in.*log in"),
        ({"token": "dummy", "as": "someone"}, "impersonates"),
    ],
)
async def test_we_never_go_on_as_another_user_than_kubectl_would(tmp_path, user, said):
    sandbox = kubernetes("image", kubeconfig=write_config(tmp_path / "config", "a", user))
    with pytest.raises(UsageError, match=said):
        await sandbox.check(tmp_path, ())


@pytest.mark.parametrize(
    ("user", "cluster", "said"),
    [
        ({"auth-provider": {"name": "oidc", "config": {"refresh-token": "hunter2"}}}, {}, "id-tok"),
        ({"token": "hunter2\nhunter2"}, {}, "one line"),
        (None, {"proxy-url": "socks5://me:hunter2@127.0.0.1:1"}, "use an HTTP proxy"),
        (None, {"proxy-url": "http://me:hunter2@127.0.0.1:port"}, "cannot be used"),
    ],
)
async def test_a_complaint_about_a_kubeconfig_quotes_no_secret(tmp_path, user, cluster, said):
    config = write_config(tmp_path / "config", "a", user, **cluster)
    with pytest.raises(UsageError, match=said) as caught:
        await kubernetes("image", kubeconfig=config).check(tmp_path, ())
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("variables", "cluster", "proxy"),
    [
        ({"HTTPS_PROXY": "proxy.test:3128"}, {}, "http://proxy.test:3128"),
        ({"HTTPS_PROXY": "http://proxy.test", "NO_PROXY": ".test"}, {}, None),
        ({"HTTPS_PROXY": "http://proxy.test"}, {"server": "https://127.0.0.1:1"}, None),
        ({"ALL_PROXY": "socks5://proxy.test"}, {}, None),
        ({"NO_PROXY": "*"}, {"proxy-url": "http://proxy.test"}, "http://proxy.test"),
    ],
)
def test_the_proxy_is_the_one_that_kubectl_would_use(
    tmp_path, monkeypatch, variables, cluster, proxy
):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    config = write_config(tmp_path / "config", "a", **{"server": "https://api.test", **cluster})
    assert Credentials(str(config), None).proxy == proxy  # Nothing connects.


def test_the_extra_is_needed_only_for_use_and_its_lack_is_a_sentence(tmp_path):
    script = """if 1:
        import pathlib, sys, trio
        sys.modules["kubernetes"] = sys.modules["wsproto"] = None
        from sandreel.actors.sandbox.backends.catalog import kubernetes
        trio.run(kubernetes("image", kubeconfig="none").check, pathlib.Path(), ())
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "UsageError: The Kubernetes sandbox needs an extra" in done.stderr
