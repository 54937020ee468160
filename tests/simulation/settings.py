"""A run's settings, drawn from the seed."""

import msgspec

import sandreel
from sandreel.events import spec
from sandreel.events.outcome import ConversationState
from sandreel.events.values import Checkpoint, Usage
from tests.simulation.connections import draw_network

GIVE_UP = "<promise>STUCK</promise>"
TEMPLATE = "Do !`tasks` for {{SOURCE_BRANCH}}, after !`notes`. Answer in <answer>."
HOOKS = (
    spec.Hook("host", where="host", timeout=20),
    spec.Hook("install", timeout=20),
    spec.Hook("serve", timeout=20, optional=True),
)


def _agent(agent, account):
    settings = msgspec.json.decode(msgspec.json.encode(agent))
    resumes = bool(agent.traits.load_conversation)
    return spec.AgentSpec(
        name=agent.traits.name, settings=settings, account=account, resumes=resumes
    )


CLAUDE, OTHER_CLAUDE = (_agent(sandreel.claude_code(model), model) for model in "ab")
PLAIN = _agent(sandreel.command("plain"), "c")


def draw_site(world, run_id, strategies=("merge",) * 5 + ("branch",) * 2 + ("in_place",)):
    """What a warm sandbox fixes for all of its runs."""
    repository = world.repository
    if "user takes a commit out" in world.faults and not world.logs:
        tip = repository.branches["main"]
        files = repository.tree(tip) | repository.piece("user")
        repository.branches["main"] = repository.commit(files, tip)
        repository.users.add(repository.branches["main"])
    strategy, base = world.pick(*strategies), repository.branches["main"]
    remote = strategy != "in_place" and world.chance(0.45)
    named = f"feature/{run_id}" if strategy == "merge" and world.chance(0.1) else None
    if named:
        files = repository.tree(base) | repository.piece("user")
        base = repository.branches[named] = repository.commit(files, base)
    git = spec.GitSpec(
        strategy=strategy,
        base=base,
        base_branch=named,
        branch={"merge": "main", "branch": f"agent/{run_id}", "in_place": None}[strategy],
        ahead=strategy == "branch" or named is not None,
        source_branch=f"sandreel/{run_id}",
        target_branch="main",
    )
    hooks = world.pick((), (), HOOKS[1:2], HOOKS)
    return {
        "sandbox": spec.SandboxSpec(name="fake", settings=None, remote=remote),
        "git": git,
        "hooks": hooks,
        "gateway": draw_network(world, git, hooks),
    }


def draw_spec(world, run_id, site, **fixed):
    pick, chance = world.pick, world.chance
    agents = pick((CLAUDE,), (CLAUDE,), (PLAIN,), (CLAUDE, OTHER_CLAUDE), (CLAUDE, PLAIN))
    drawn = {
        "agents": agents,
        "prompt": spec.PromptSpec(
            text=TEMPLATE + pick("", spec.DEFAULT_SIGNAL),
            file="prompt.md" if chance(0.25) else None,
        ),
        "rules": _draw_rules(world, lands=site["git"].branch is not None),
        "collect": ("report",) if chance(0.15) else (),
    }
    if chance(0.15):
        drawn["output"] = spec.OutputSpec(tag="answer", type_name="int", max_retries=pick(0, 2))
    if agents[0].resumes and chance(0.15):
        state = ConversationState("earlier", 0, Usage())
        drawn["continues"] = spec.Continuation(run_id="r0", conversation=state, fork=chance(0.5))
    if site["git"].branch and not fixed and chance(0.1):
        repository, base = world.repository, site["git"].base
        files = repository.tree(base) | repository.piece("inherited")
        drawn["start"] = Checkpoint(base, repository.commit(files, base))
    if "agent asks" in world.faults:
        drawn["task"] = spec.TaskSpec(key=run_id)
    settings = site | drawn | world.settings | fixed
    return spec.RunSpec(run_id=run_id, repository="/repo", nonce="0000", **settings)


def draw_budget(world):
    if not world.chance(0.2):
        return spec.Budget()
    world.causes.add("budget")
    kind, most = world.pick(("usd", 1.0), ("tokens", 300), ("seconds", 2), ("seconds", 12))
    return spec.Budget(**{kind: most})


def _draw_rules(world, lands):
    pick, limits = world.pick, spec.Limits()
    if world.chance(0.03):
        limits = pick(spec.Limits(run_output=400), spec.Limits(expression_output=4))
        world.causes.update(("limit", "prompt"))
    rules = spec.Rules(
        max_iterations=pick(1, 1, 2, 3),
        failure_signals=(GIVE_UP,),
        idle_timeout=60,
        tool_timeout=pick(60, 90),
        grace=10,
        expansion_timeout=20,
        check="check" if world.chance(0.35) else None,
        check_timeout=20,
        max_stalled=pick(0, 2, 5),
        commit_leftovers=pick(None, None, None, True, False),
        restarts=spec.RestartPolicy(
            restart_on=pick(spec.TRANSIENT, (*spec.TRANSIENT, "idle_timeout", "agent")),
            max_restarts=pick(0, 1, 3, 3),
            within=pick(None, None, 30),
            backoff=pick(0, 5),
            max_quota_wait=pick(100, 3600),
        ),
        budget=draw_budget(world),
        limits=limits,
    )
    return msgspec.structs.replace(rules, **world.rules | ({} if lands else {"check": None}))
