"""Who may reach what, on the machine alone. Its addresses are made up, and nothing is dialled."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from sandreel.actors.errors import UsageError
from sandreel.actors.gateway import hosts
from sandreel.actors.gateway.machine import GatewayMachine
from sandreel.events import gateway
from sandreel.events.access import Access, GatewaySpec, Route
from sandreel.events.base import Record
from sandreel.events.commands import CommandExited, CommandStarted, Invocation
from sandreel.events.life import WarningRaised
from sandreel.events.spec import ForkPoint
from tests.support.specs import run_spec

PUBLIC = "192.0.2.1"


class Gate:
    def __init__(self, *allow_hosts, network="listed", **more):
        more.setdefault("access", (Access(credential="own"),))
        spec = GatewaySpec(network=network, allow_hosts=allow_hosts, **more)
        self.spec = replace(run_spec(), gateway=spec)
        self.machine, self.warnings = GatewayMachine(self.spec), []
        self.now = 0.0

    def tell(self, event):
        decisions = self.machine.take(Record(1, datetime.now(UTC), self.now, "gateway", event))
        self.warnings += (one.message for one in decisions if isinstance(one, WarningRaised))
        return decisions[0] if decisions else None

    def run(self, **invocation):
        self.tell(CommandExited("command", 0))
        self.tell(CommandStarted("command", Invocation(argv=(), **invocation)))

    def decide(self, host, port=443, at=(PUBLIC,), check=False):
        decision = self.tell(gateway.ConnectionRequested(1, host, port, check))
        if isinstance(decision, gateway.LookupRequested):
            return self.tell(gateway.HostResolved(1, at))
        return decision

    def ask(self, *arguments, **options):
        decision = self.decide(*arguments, **options)
        return getattr(decision, "ground", None) or decision.objection


@pytest.mark.parametrize(
    ("host", "port", "allowed"),
    [
        ("one.test", 8443, True),
        ("sub.one.test", 443, False),
        ("a.b.many.test", 443, True),
        ("many.test", 443, False),
        ("notmany.test", 443, False),
        ("a.many.test.other.test", 443, False),
        ("port.test", 8080, True),
        ("port.test", 443, False),
    ],
)
def test_a_pattern_is_a_name_or_a_suffix_with_or_without_a_port(host, port, allowed):
    gate = Gate(*hosts.checked(["One.Test.", "*.many.test", "port.test:8080"]))
    assert gate.ask(host, port) == ("allow_hosts" if allowed else "not_allowed")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("one.test", "must be a list"),
        (["*"], "`network`"),
        (["https://one.test:8443/simple"], "write one.test:8443"),
        (["one.test:99999"], "cannot hold"),
        (["a b"], "cannot hold"),
        (["one.test\0.two.test"], "cannot hold"),
        ([7], "cannot hold"),
    ],
)
def test_a_bad_pattern_is_refused_with_the_remedy(given, words):
    with pytest.raises(UsageError, match=words):
        hosts.checked(given)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "::1", "0.0.0.0", "169.254.7.7", "fe80::7%lo"),
        *("::ffff:127.0.0.1", "fd00:ec2:0::254", "100.100.100.200"),
    ],
)
def test_a_local_address_behind_an_allowed_name_is_never_dialled(address):
    gate = Gate("one.test")
    assert gate.ask("one.test", at=(address,)) == "local_address"
    assert address in gate.warnings[0] and "allow_hosts" in gate.warnings[0]
    assert gate.decide("one.test", at=(address, PUBLIC)).addresses == (PUBLIC,)
    gate.run(learns=True)
    assert gate.ask("two.test", at=(address,)) == "local_address"


def test_what_a_cli_asks_for_as_it_starts_is_no_warning_but_a_later_request_is():
    gate = Gate(access=(Access(credential="key", at_start=("own.test",)),))
    gate.run(agent=0)
    gate.now = 100
    assert gate.decide("own.test").routine
    gate.tell(gateway.ExchangeEnded(1, 200))
    assert gate.decide("own.test").routine and gate.warnings == []
    gate.now = 200
    assert not gate.decide("own.test").routine and "own.test" in gate.warnings[0]


def test_a_local_address_that_is_named_is_allowed_on_its_port():
    gate = Gate("one.test", "169.254.7.7:81", "localhost:82")
    assert gate.ask("one.test", 81, at=("169.254.7.7",)) == "allow_hosts"
    assert gate.ask("one.test", 82, at=("169.254.7.7",)) == "local_address"
    assert gate.ask("localhost", 82, at=("::1", "127.0.0.1")) == "allow_hosts"


def test_hooks_learn_once_and_only_in_their_own_sandbox():
    gate = Gate()
    gate.run(learns=True, in_check_sandbox=True)
    assert gate.ask("one.test", check=True) == "set_up"
    assert gate.ask("two.test") == "not_allowed"
    assert gate.tell(gateway.LearningEnded(True)) == gateway.HostsLearned(("one.test:443",))
    gate.run(agent=0)
    assert [gate.ask("one.test"), gate.ask("one.test", 22)] == ["set_up", "not_allowed"]


def test_hooks_that_fail_teach_nothing():
    gate = Gate()
    gate.run(learns=True)
    gate.ask("one.test")
    assert gate.tell(gateway.LearningEnded(False)) is None
    gate.run(agent=0)
    assert gate.ask("one.test") == "not_allowed"


def test_expressions_keep_their_hosts_and_the_agent_gets_none_of_them():
    gate = Gate()
    gate.run(role="expression")
    assert gate.ask("one.test") == "expression"
    gate.run(agent=0)
    assert gate.ask("one.test") == "not_allowed"
    gate.run(role="expression")
    assert [gate.ask("one.test"), gate.ask("two.test")] == ["expression", "not_allowed"]


def test_a_strangers_expressions_get_no_host_of_their_own():
    gate, fork = Gate(), ForkPoint(run_id="a0", hash="", seq=1, iteration=1, trusted=False)
    gate.machine = GatewayMachine(replace(gate.spec, forked_from=fork))
    gate.run(role="expression")
    assert gate.ask("one.test") == "not_allowed"


def test_with_no_network_only_a_subscriptions_hosts_are_left_and_only_for_its_agent():
    gate = Gate(network="model", access=(Access(credential="login", hosts=("one.test",)),))
    gate.run(role="expression")
    assert gate.ask("one.test") == "no_network"
    gate.run(agent=0)
    assert [gate.ask("one.test"), gate.ask("two.test")] == ["model", "no_network"]


def test_the_models_host_takes_no_tunnel_though_it_is_listed():
    route = Route(agent=0, provider="p", upstream="https://one.test", host="one.test", keys=("K",))
    gate = Gate("one.test", routes=(route,))
    assert [gate.ask("one.test"), gate.ask("one.test", 80)] == ["model_host"] * 2


def test_each_host_is_named_once_up_to_a_limit_and_a_clis_own_are_not():
    gate = Gate(access=(Access(credential="key", routine=("usage.test",)),))
    gate.run(agent=0)
    assert gate.decide("usage.test").routine and not gate.warnings
    for number in [0, 0, *range(100)]:
        gate.ask(f"host{number}.test", 8080)
    assert "--allow-host host0.test:8080" in gate.warnings[0] and "host1." in gate.warnings[1]
    assert len(gate.warnings) == 21 and "audit" in gate.warnings[-1]
