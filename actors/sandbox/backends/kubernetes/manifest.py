"""A pod's manifest: the user's template, then the settings, then what no pod may be without.

It holds no secret: those reach each command on its stdin.
"""

import copy
from collections.abc import Mapping
from typing import Any

from sandreel.actors.errors import UsageError
from sandreel.actors.sandbox.backends import control_shell, layout, options
from sandreel.actors.sandbox.backends.kubernetes.settings import Settings
from sandreel.actors.sandbox.protocol import WORKDIR

Json = dict[str, Any]

CONTAINER = "agent"
PRIVATE = "/sandreel-control"
"""A folder in memory, so that a secret on its way to a terminal never reaches the node's disk."""
LEASE = f"{PRIVATE}/lease"
LEASE_OVER = 75
"""The exit status of a pod that ended itself."""
USUAL_REQUESTS = {"cpu": "250m", "memory": "512Mi"}
"""With none, the scheduler would see room for any number of agents."""
FOLDERS = {"workspace": WORKDIR, "home": options.HOME, "scratch": layout.SCRATCH, "tmp": "/tmp"}

_POD = {
    "restartPolicy": "Never",
    "automountServiceAccountToken": False,
    **dict.fromkeys(("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace"), False),
    "securityContext": {"runAsNonRoot": True},
}
_EACH_CONTAINER = {
    "securityContext": {
        "runAsNonRoot": True,
        "privileged": False,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"], "add": []},
    }
}


def manifest(settings: Settings, metadata: Json) -> Json:
    try:
        pod = copy.deepcopy(settings.pod_template)
        _require(pod, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}, "")
        _fill(pod.setdefault("spec", {}), settings)
    except (AttributeError, TypeError):
        raise UsageError(
            "The pod_template is not shaped like a pod: give it `metadata` and `spec`."
        ) from None
    return pod


def _fill(spec: Json, settings: Settings) -> None:
    uid, gid = map(int, settings.user.split(":"))
    _require(spec, _POD, "spec.")
    _require(spec, {"securityContext": {"runAsUser": uid, "runAsGroup": gid}}, "spec.")
    spec["securityContext"].setdefault("seccompProfile", {"type": "RuntimeDefault"})
    spec.setdefault("enableServiceLinks", False)
    spec.setdefault("terminationGracePeriodSeconds", 1)
    spec["tolerations"] = [*spec.get("tolerations", ()), *settings.tolerations]
    spec["nodeSelector"] = spec.get("nodeSelector", {}) | settings.node_selector
    if settings.runtime_class:
        spec["runtimeClassName"] = settings.runtime_class

    agent, *others = spec["containers"] = spec.get("containers") or [{}]
    if others:
        raise UsageError(
            "A second container would keep the pod alive after Sandreel has died: move it to the "
            "pod_template's initContainers, with restartPolicy Always."
        )
    _fill_agent(agent, settings)
    _add_folders(spec, agent)
    for container in (agent, *spec.get("initContainers", ())):
        _require(container, _EACH_CONTAINER, "container ")
    for part in (spec, agent, *spec.get("initContainers", ())):
        if part["securityContext"].get("seccompProfile", {}).get("type") == "Unconfined":
            raise UsageError("The pod_template turns seccomp off: drop that.")
    if any("hostPath" in volume for volume in spec["volumes"]):
        raise UsageError("The pod_template mounts a folder of the node: use a volume claim.")


def _fill_agent(agent: Json, settings: Settings) -> None:
    # As the first process, the shell reaps orphans, and nothing in the pod can kill it.
    script = f"{control_shell.leasing(LEASE)}{control_shell.AWAIT_EXPIRY}exit {LEASE_OVER}"
    command = ["/bin/sh", "-c", script.replace("$", "$$"), "sandreel-init"]  # The kubelet's escape.
    ours = {"name": CONTAINER, "image": settings.image, "command": command, "workingDir": WORKDIR}
    _require(agent, ours, "container ")
    agent["env"] = [
        *agent.get("env", ()),
        *({"name": k, "value": v} for k, v in layout.ENV.items()),
    ]
    requests = settings.requests
    if requests is None and "resources" not in agent:  # A limit is its own request.
        requests = {k: v for k, v in USUAL_REQUESTS.items() if k not in settings.limits}
    resources = agent.setdefault("resources", {})
    for kind, amounts in (("requests", requests or {}), ("limits", settings.limits)):
        resources[kind] = resources.get(kind, {}) | amounts


def _add_folders(spec: Json, agent: Json) -> None:
    mounts, volumes = agent.setdefault("volumeMounts", []), spec.setdefault("volumes", [])
    taken = {mount.get("mountPath") for mount in mounts}
    for name, path in {**FOLDERS, "control": PRIVATE}.items():
        if path not in taken:
            kind = {"medium": "Memory"} if path == PRIVATE else {}
            volumes.append({"name": f"sandreel-{name}", "emptyDir": kind})
            mounts.append({"name": f"sandreel-{name}", "mountPath": path})


def _require(theirs: Json, ours: Mapping[str, Any], where: str) -> None:
    for key, value in ours.items():
        if isinstance(value, dict):
            _require(theirs.setdefault(key, {}), value, f"{where}{key}.")
        elif theirs.setdefault(key, value) != value:
            raise UsageError(
                f"The pod_template sets {where}{key}, which is Sandreel's to set: drop it."
            )
