"""Whether the NetworkPolicy of docs/kubernetes.md really closes a pod's network.

Policies only add up, so the namespace's are read for one that opens what ours closes. And a cluster
stores them whether or not it enforces any, so one pod of ours tries to reach another.
"""

from contextlib import suppress

import trio

from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.backends.kubernetes.cluster import Cluster, patiently
from sandreel.actors.sandbox.backends.kubernetes.manifest import Json
from sandreel.actors.sandbox.backends.relay.process import Relay

DIAL_SECONDS = 2.0
CONTROL_SECONDS = 30.0
SETTLE_SECONDS = 10.0
"""Some network plug-ins apply a policy only a moment after a pod has started."""
OR_OPEN = "or set the sandbox's `network` to true, which leaves agents the cluster's network"


def selects(selector: Json, labels: dict[str, str]) -> bool:
    def holds(term: Json) -> bool:
        value, operator = labels.get(term["key"]), term["operator"]
        found = value in term["values"] if operator in ("In", "NotIn") else value is not None
        return found == (operator in ("In", "Exists"))

    exact = selector.get("matchLabels", {}).items() <= labels.items()
    return exact and all(map(holds, selector.get("matchExpressions", ())))


def objection(policies: list[Json], labels: dict[str, str], namespace: str) -> str | None:
    closed = set()
    for policy in policies:
        spec = policy["spec"]
        for direction in (
            spec["policyTypes"] if selects(spec.get("podSelector", {}), labels) else ()
        ):
            if spec.get(direction.lower()):
                return (
                    f"The NetworkPolicy {policy['metadata']['name']} lets agents' pods past the "
                    "Gateway: have it leave out pods with the label sandreel.network, use another "
                    f"`namespace`, {OR_OPEN}."
                )
            closed.add(direction)
    if closed != {"Ingress", "Egress"}:
        return (
            f"No NetworkPolicy closes the network of agents' pods in the namespace {namespace}: "
            f"have the one in docs/kubernetes.md applied there, {OR_OPEN}."
        )
    return None


async def read(cluster: Cluster, labels: dict[str, str]) -> None:
    path = f"/apis/networking.k8s.io/v1/namespaces/{cluster.namespace}/networkpolicies"
    listed = await patiently(lambda: cluster.call("list NetworkPolicies", "GET", path))
    if problem := objection(listed["items"], labels, cluster.namespace):
        raise SandboxError(problem, final=True)


async def greet(stream: trio.abc.Stream) -> None:
    """Serves the pod that is to be out of reach."""
    with suppress(trio.BrokenResourceError):
        await stream.send_all(b"!")


async def _reaches(relay: Relay, address: str, port: int, seconds: float) -> bool:
    with trio.move_on_after(seconds):
        async with relay.dial("tcp", address, port) as connection:
            return bool(await connection.receive_some())
    return False


async def try_out(closed: Relay, witness: Relay, address: str) -> None:
    """`witness` listens on its pod's `address`, and no policy of ours covers it."""
    began = trio.current_time()
    if not await _reaches(witness, address, witness.port, CONTROL_SECONDS):
        raise SandboxError(
            f"The NetworkPolicy cannot be tried, since a pod does not reach its own address: "
            f"fix the cluster's network, {OR_OPEN}."
        )
    # On a slow line, no answer in the usual time would prove nothing.
    seconds = DIAL_SECONDS + 4 * (trio.current_time() - began)
    while await _reaches(closed, address, witness.port, seconds):
        if trio.current_time() > began + SETTLE_SECONDS:
            raise SandboxError(
                "The cluster does not enforce its NetworkPolicy: a pod under it reached another. "
                f"Use a network plug-in that does, such as Calico or Cilium, {OR_OPEN}.",
                final=True,
            )
        await trio.sleep(0.5)
