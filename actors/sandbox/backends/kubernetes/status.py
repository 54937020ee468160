"""What a pod's status means for its sandbox."""

import re
from typing import Any

from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends.kubernetes.manifest import CONTAINER, LEASE_OVER, Json

_PULL_FAILED = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError")
_NO_SUCH_IMAGE = ("InvalidImageName", "ErrImageNeverPull", "SignatureValidationFailed")
_REGISTRY_SAID_NO = re.compile(
    r"not found|manifest unknown|denied|unauthorized|forbidden|no match for platform", re.IGNORECASE
)
_PUT_OFF = re.compile(r'QPS exceeded|^Back-off pulling image "[^"]*"$')
"""A node limits its own rate of pulls, and comes back to those that it put off. An older one does
not say why it backs off, but each pull that fails has a status of its own."""
_AFTERTHOUGHTS = re.compile(r"[.,] (no new claims to deallocate|preemption:)")
"""The scheduler's account of how it failed to make room."""


def _said(part: Json) -> str:
    return str(part.get("message") or part.get("reason") or "no reason given").strip().rstrip(".")


def _condition(pod: Json, kind: str, value: str) -> Json:
    conditions: list[Json] = pod["status"].get("conditions", [])
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, value)), {})


def _agent_state(pod: Json) -> dict[str, Any]:
    statuses = pod["status"].get("containerStatuses", ())
    return next((each["state"] for each in statuses if each["name"] == CONTAINER), {})


def is_running(pod: Json) -> bool:
    return "running" in _agent_state(pod)


def has_node(pod: Json) -> bool:
    return bool(pod["spec"].get("nodeName"))


def lack_of_room(pod: Json) -> str | None:
    unscheduled = _condition(pod, "PodScheduled", "False")
    return _AFTERTHOUGHTS.split(_said(unscheduled))[0] if unscheduled else None


def fault(pod: Json) -> SandboxError | None:
    """Why the pod is of no more use, if it is not."""
    status, name = pod["status"], f"The pod {pod['metadata']['name']}"
    ended = _agent_state(pod).get("terminated", {})
    if disruption := _condition(pod, "DisruptionTarget", "True"):
        return SandboxError(f"{name} was evicted: {_said(disruption)}.")
    if status.get("reason") == "Evicted":
        return SandboxError(f"{name} was evicted: {_said(status)}.")
    if "deletionTimestamp" in pod["metadata"]:
        return deleted(pod["metadata"]["name"])
    if ended.get("exitCode") == LEASE_OVER:
        return SandboxError(f"{name} ended itself, since its connection to Sandreel had dropped.")
    if ended.get("reason") == "OOMKilled":
        return SandboxError(f"{name} ran out of memory: raise the sandbox's memory limit.")
    if ended.get("reason") in ("StartError", "ContainerCannotRun"):
        said = _said(ended)
        if "/bin/sh" in said:
            return SandboxError(f"{name} cannot run /bin/sh in its image: {said}.", final=True)
        return SandboxError(f"{name} could not be started by its node: {said}.")
    if "reason" in status and status.get("phase") == "Failed":
        return SandboxError(f"{name} was ended by its node: {_said(status)}.")
    if ended:
        return SandboxError(f"{name} has ended, with status {ended.get('exitCode')}.")
    for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if error := _start_fault(name, each):
            return error
    if status.get("phase") in ("Failed", "Succeeded"):
        return SandboxError(f"{name} ended before it began: check its init containers.")
    return None


def deleted(name: str) -> SandboxError:
    return SandboxError(f"The pod {name} was deleted.")


def _start_fault(name: str, container: Json) -> SandboxError | None:
    waiting = container["state"].get("waiting", {})
    reason, said = waiting.get("reason"), _said(waiting)
    if reason in _PULL_FAILED + _NO_SUCH_IMAGE and not _PUT_OFF.search(said):
        return SandboxError(
            f"{name} could not pull the image {container['image']} ({said}): check its name, "
            "that it was pushed, and the pod_template's imagePullSecrets.",
            final=reason in _NO_SUCH_IMAGE or bool(_REGISTRY_SAID_NO.search(said)),
        )
    if reason == "CreateContainerConfigError":
        return SandboxError(f"{name} cannot start: {said}.", final="not found" in said)
    return None
