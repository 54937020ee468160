"""What a new agent, sandbox, strategy or request needs, beyond what the contract suites ask."""

import inspect
import pkgutil
import re
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

import sandreel
from sandreel.actors.agent.adapters.catalog import CLIS, Format
from sandreel.actors.agent.protocol import Turn
from sandreel.actors.catalog import actors_for
from sandreel.actors.git.repository import Repository
from sandreel.actors.sandbox.backends.builtin import Builtin
from sandreel.actors.sandbox.backends.catalog import SANDBOXES, BuiltinSandbox
from sandreel.api.settings.strategies import STRATEGIES, Start
from sandreel.events.catalog import REPLIES
from sandreel.events.spec import GitSpec
from tests.support.repos import git
from tests.support.specs import run_spec


def names_in(files, pattern):
    return {name for file in files for name in re.findall(pattern, file.read_text())}


def made_by_public_names():
    public = (getattr(sandreel, name) for name in sandreel.__all__)
    return {get_type_hints(each).get("return") for each in public if inspect.isfunction(each)}


@pytest.mark.parametrize("name", CLIS)
def test_an_agent_is_public_installable_and_a_format(name):
    cli = CLIS[name]
    assert cli in made_by_public_names(), "add its function to sandreel/__init__.pyi"
    assert name in get_args(Format)
    assert cli().traits.name == name and cli.package and cli.version


@pytest.mark.parametrize("name", CLIS)
def test_an_agent_tells_the_gateway_which_of_its_keys_to_hold(name):
    agent = CLIS[name](model="anthropic/m", base_url="http://127.0.0.1:1")
    held = {key for api in agent.vendor({}).apis for key in api.keys}
    assert held & set(agent.traits.credentials)


@pytest.mark.parametrize("name", CLIS)
def test_an_agent_says_if_other_users_can_read_the_gateways_url(name):
    agent = CLIS[name](model="anthropic/m", base_url="http://127.0.0.1:1")
    for api in agent.vendor({}).apis:
        launch = agent.launch(Turn(base_urls={api.provider: "http://127.0.0.1:2/token"}))
        assert any(":2/token" in word for word in launch.argv) == api.url_in_arguments


def test_a_shell_is_given_every_request_that_it_answers():
    """One that never reaches the shell gets no reply, and its run waits for ever."""
    requests = {kind.__name__: kind for kind in REPLIES}
    for machine, shell in actors_for(run_spec()):
        if shell:
            file = Path(inspect.getfile(pkgutil.resolve_name(shell)))
            own = set(Path(inspect.getfile(type(machine))).parent.glob("*.py")) - {file}
            made = names_in(own, r"(?<!case )(?<![\w.])(?:\w+\.)?(\w+)\(")
            others = names_in([file], r"\w+") & requests.keys() - made
            unseen = {name for name in others if requests[name] not in machine.takes}
            assert not unseen, f"add {unseen} to the inputs of the {machine.actor}"


def test_a_sandbox_can_be_read_from_a_log_and_offered_by_init():
    assert set(SANDBOXES.values()) == set(get_args(BuiltinSandbox))
    for kind in SANDBOXES.values():
        assert kind.reach is not Builtin.reach, "without `reach`, the key goes into the sandbox"
        assert kind.summary and set(kind.harmless) <= set(kind.__struct_fields__)
        assert not {"env", "mounts", "devices", "ports", "pod_template"} & set(kind.harmless)


def test_a_log_can_name_every_strategy():
    assert set(STRATEGIES) == set(get_args(get_type_hints(GitSpec)["strategy"]))


@pytest.mark.parametrize("strategy", [sandreel.Merge(), sandreel.Branch("b"), sandreel.InPlace()])
async def test_a_strategy_comes_back_from_its_record(repo, strategy):
    start = Start(await Repository.discover(repo), "main", git(repo, "rev-parse", "HEAD"), "source")
    recorded = await strategy.git_spec(start)
    assert await STRATEGIES[recorded.strategy].recorded_as(recorded).git_spec(start) == recorded
    assert recorded.in_place == strategy.in_place
