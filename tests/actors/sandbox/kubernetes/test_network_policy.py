"""No agent starts in a pod whose network is not known to be closed."""

import pytest

from sandreel.actors.errors import SandboxError, UsageError
from sandreel.actors.sandbox.backends.kubernetes import network_policy
from sandreel.actors.sandbox.backends.relay.process import hang_up
from tests.actors.sandbox.boxes import make_plan, output
from tests.support.cluster import kubectl, new_namespace, pods_of
from tests.support.engines import require, sandbox_named

LABELS = {"sandreel.network": "gateway", "team": "a"}
OURS = {"matchLabels": {"sandreel.network": "gateway"}}


def policy(name, selector, directions=("Ingress", "Egress"), **rules):
    spec = {"podSelector": selector, "policyTypes": directions, **rules}
    return {"metadata": {"name": name}, "spec": spec}


def term(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("selector", "covers"),
    [
        ({}, True),
        ({"matchLabels": {"team": "b"}}, False),
        (term("team", "In", "a", "b"), True),
        (term("other", "In", "a"), False),
        (term("team", "NotIn", "a"), False),
        (term("other", "NotIn", "a"), True),
        (term("team", "Exists"), True),
        (term("sandreel.network", "DoesNotExist"), False),
    ],
)
def test_a_policy_that_allows_more_is_named_if_it_covers_the_pod(selector, covers):
    dns = policy("dns", selector, ["Egress"], egress=[{"ports": [{"port": 53}]}])
    objection = network_policy.objection([policy("sandreel", OURS), dns], LABELS, "agents")
    assert "NetworkPolicy dns lets" in objection if covers else objection is None


@pytest.mark.parametrize("policies", [[], [policy("half", OURS, ["Ingress"])]])
def test_both_directions_must_be_closed(policies):
    assert "No NetworkPolicy closes" in network_policy.objection(policies, LABELS, "agents")


@pytest.fixture
def plan(tmp_path):
    require("kubernetes")
    plan = make_plan(tmp_path, gateway=hang_up)
    yield plan
    assert pods_of(plan.repository) == []


@pytest.mark.slow
async def test_a_cluster_that_enforces_nothing_is_refused_unless_the_network_is_open(
    plan, monkeypatch
):
    monkeypatch.setattr(network_policy, "SETTLE_SECONDS", 1)
    namespace = new_namespace("unenforced")
    sandbox, remedy = sandbox_named("kubernetes", namespace=namespace), "not enforce.*`network`"
    with pytest.raises(UsageError, match=remedy):
        await sandbox.check(plan.repository, ())
    with pytest.raises(SandboxError, match=remedy):  # As when the check found no room.
        async with sandbox.open(plan):
            pass

    kubectl("delete", "networkpolicy", "sandreel", "-n", namespace)
    with pytest.raises(UsageError, match=f"No NetworkPolicy closes .* {namespace}"):
        await sandbox.check(plan.repository, ())
    sandbox = sandbox_named("kubernetes", namespace=namespace, network=True)
    await sandbox.check(plan.repository, ())
    async with sandbox.open(plan) as box:
        assert await output(box, 'echo "${http_proxy-none}"') == "none" and box.gateway_port
