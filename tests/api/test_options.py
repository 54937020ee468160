"""Whatever is declared as an option reaches a run in each of the ways to give it."""

from types import SimpleNamespace
from typing import Literal, get_args, get_origin

import msgspec
import pytest
from cyclopts import App, Parameter

from sandreel import Budget, Hook, Limits, Prices, UsageError
from sandreel.api.forks.inheriting import config_of, distrusted
from sandreel.api.settings.config import FLEET_OPTIONS, RUN_OPTIONS, Config, read_config
from sandreel.api.settings.options import RunOptions
from sandreel.api.settings.request import make_request
from sandreel.cli.flags import FleetFlags, RunFlags
from sandreel.events.options import declared
from sandreel.events.spec import AgentSpec, GitSpec, PromptSpec, Rules, RunSpec, SandboxSpec

RULES = declared(Rules)
PRICED = {"prices.input": 1, "prices.output": 1}
every_rule = pytest.mark.parametrize("one", RULES, ids=lambda one: one.key)


def another_value(one):
    kind = one.kinds[0]
    if get_origin(kind) is Literal:
        return next(word for word in get_args(kind) if word != one.default)
    return {int: 7, float: 7.5, bool: True, str: "true"}.get(kind, ["agent"])


def parsed(*words, kind=RunFlags):
    def command(*, flags: kind | None = None):
        return flags

    app = App(default_command=command, default_parameter=Parameter(negative=(), json_list=False))
    return app(words, exit_on_error=False, result_action="return_value")


def flags_for(values):
    words = (
        f"--{key.replace('_', '-')}={value[0] if isinstance(value, list) else value}"
        for key, value in values.items()
    )
    return parsed(*words).config(Config())


def file_with(root, values):
    lines = (f"{key} = {msgspec.json.encode(value).decode()}" for key, value in values.items())
    (root / ".sandreel").mkdir()
    (root / ".sandreel/config.toml").write_text("\n".join(lines))
    return read_config(root)


def rules_of(config):
    return make_request(SimpleNamespace(), {"prompt": "Go."}, config=config).rules


def spec_with(rules, **more):
    command = {"kind": "command", "shell_command": "true", "format": "text"}
    where = {"base": "0" * 40, "branch": "main", "source_branch": "s", "target_branch": "main"}
    return RunSpec(
        run_id="r",
        repository="/r",
        agents=(AgentSpec(name="command", settings=command, account="a", resumes=False),),
        sandbox=SandboxSpec(name="none", settings={}),
        git=GitSpec(strategy="merge", ahead=False, **where),
        prompt=PromptSpec(text="Go."),
        rules=rules,
        nonce="n",
        **more,
    )


@every_rule
def test_a_rule_is_set_by_its_key_and_its_flag_and_comes_back_in_a_fork(one, tmp_path):
    value = another_value(one)
    values = (PRICED if one.key.startswith("prices.") else {}) | {one.key: value}
    wanted = tuple(value) if isinstance(value, list) else value
    rules = rules_of(file_with(tmp_path, values))
    assert one.value_in(rules) == wanted
    assert rules_of(config_of(spec_with(rules))) == rules
    wanted = (*one.default, *wanted) if one.option.adds else wanted
    assert one.value_in(rules_of(flags_for(values))) == wanted


@pytest.mark.parametrize(
    "one", [one for one in RULES if {int, float} & {*one.kinds}], ids=lambda one: one.key
)
def test_every_number_has_a_bound(one):
    below = 0 if one.option.positive else int(one.option.least) - 1
    with pytest.raises(UsageError, match=f"{one.path[-1]}` is {below}; give a finite"):
        rules_of(flags_for(PRICED | {one.key: below}))


def test_type_checkers_know_every_keyword():
    keywords = {one.python for one in RULES if not one.path[1:]}
    assert keywords - RunOptions.__annotations__.keys() == set(), "add it to TaskOptions"


def test_every_key_of_the_file_has_a_flag():
    keys = {one.key.partition(".")[0] for one in (*RUN_OPTIONS, *FLEET_OPTIONS)}
    assert keys == set(Config.__struct_fields__)
    words = ["--hooks=a", "--hooks=b", "--copy=c", "--collect=d", "--plain-env=E", "--fallback=pi"]
    assert parsed(*words).config(Config(hooks=["old"])) == Config(
        hooks=["a", "b"], copy=["c"], collect=["d"], plain_env=["E"], fallback=["pi"]
    )
    fleet = parsed("--max-parallel=2", "--fleet-budget-usd=3", kind=FleetFlags).config()
    assert (fleet.max_parallel, fleet.fleet_budget) == (2, Budget(usd=3))


def test_a_flag_sets_one_entry_of_a_table_and_leaves_the_others():
    base = Config(limits=Limits(run_output=5), sandbox_options={"memory": "1g", "cpus": 1})
    words = "--limits.landed-file=6 --sandbox-options=memory=8g --sandbox-options=network=false"
    config = parsed(*words.split()).config(base)
    assert config.limits == Limits(run_output=5, landed_file=6)
    assert config.sandbox_options == {"memory": "8g", "cpus": 1, "network": False}
    other = parsed("--sandbox=bubblewrap", "--sandbox-options=pids_limit=99").config(base)
    assert other.sandbox_options == {"pids_limit": 99}
    with pytest.raises(UsageError, match=r"`prices`.*output"):
        parsed("--prices.input=1").config(base)


def test_a_strangers_log_hands_a_fork_only_what_is_declared_harmless():
    rules = Rules(allow_secrets=True, allow_protected=True, grace=1, limits=Limits(run_output=1))
    # With these prices, the user's own budget would never be reached.
    rules = msgspec.structs.replace(rules, prices=Prices(input=0, output=0))
    hooks = Hook("a", where="host"), Hook("b", root=True), Hook("c", timeout=3)
    theirs = spec_with(rules, hooks=hooks, env={"A": "b"}, copy=(".env",), host_commands=("x",))
    safe, left_out = distrusted(theirs)
    assert safe == spec_with(Rules(grace=1), hooks=hooks[2:])
    assert {"`allow_secrets`", "`allow_protected`", "`limits`", "`prices`"} < set(left_out)
