import json
import shutil
import subprocess

import pytest
import trio
from msgspec.structs import replace

import sandreel
from sandreel import Branch, Hook, InPlace, Output, Shell, UsageError, no_sandbox
from sandreel.actors.agent import adapters
from sandreel.actors.sandbox.backends import catalog
from sandreel.api.forks.fork import fork
from sandreel.api.forks.inheriting import config_of, confinement
from sandreel.api.maintenance.export import export
from sandreel.api.settings.config import Config
from sandreel.api.settings.specs import settings_of
from sandreel.cli import invoke
from sandreel.events.reader import LogReader
from sandreel.replay.logs.finding import opening_of
from tests.api.test_conversations import Diarist
from tests.api.test_remote import engine as engine
from tests.api.test_remote import removing_at
from tests.support.engines import sandbox_named
from tests.support.repos import commit, git, make_repo, write
from tests.support.scenario import (
    agent_flags,
    cli,
    cli_json,
    events,
    failed,
    logs,
    rechain,
    run,
    scripted,
    spawn,
    wait_until,
)

# Each iteration commits a file, and leaves a new file, an edit and an ignored file uncommitted.
THREE_STEPS = """n=$(start); work c$n; echo $n >> loose; echo $n > README.md; touch ignored
[ $n != 3 ] || exit 1; fin more"""
LOOK = scripted("""set -f; say "$(echo $(ls) / $(cat loose README.md) / $(git status -s))"
fin "$DONE" """)
FILES = {"README.md": "0\n", ".gitignore": "ignored\n"}


def seen(result):
    return result.text.split("\n")[0]


def spec_of(log):
    return events(log)[0]["spec"]


@pytest.fixture(scope="module")
def _parent(tmp_path_factory):
    repo = make_repo(tmp_path_factory.mktemp("parent") / "repo", FILES)
    options = {"max_iterations": 4, "strategy": Branch("work"), "name": "steps", "grace": 7}
    return repo, trio.run(lambda: failed(repo, THREE_STEPS, "agent", **options))


@pytest.mark.parametrize(
    ("iteration", "state"),
    [
        (1, "README.md / 0 /"),
        (2, "README.md c1 ignored loose / 1 1 / M README.md ?? loose"),
        (None, "README.md c1 c2 ignored loose / 1 2 2 / M README.md ?? loose"),
    ],
)
async def test_a_fork_sees_what_the_iteration_saw_and_leaves_its_parent_alone(
    _parent, iteration, state
):
    repo, parent = _parent
    before = git(repo, "rev-parse", "main", "work"), parent.log.read_bytes()
    git(repo, "gc", "--quiet", "--prune=now")
    result = await fork(
        parent.run_id, iteration=iteration, cwd=repo, agent=LOOK, commit_leftovers=False
    )
    assert (seen(result), result.commits) == (state, [])
    assert result.branch == f"sandreel/fork-{result.run_id}"
    assert git(repo, "rev-list", "--count", result.branch) == str(iteration or 3)
    assert (git(repo, "rev-parse", "main", "work"), parent.log.read_bytes()) == before

    spec, reader = spec_of(result.log), LogReader(parent.log)
    link = spec["forked_from"]
    began = next(record.event for record in reader if record.seq == link["seq"])
    assert (link["run_id"], link["hash"]) == (parent.run_id, reader.hash)
    assert began.iteration == link["iteration"] == (iteration or 3)
    assert spec["rules"] == spec_of(parent.log)["rules"] | {"commit_leftovers": False}
    assert (spec["name"], spec["sandbox"]["name"]) == ("steps", "none")
    assert sandreel.replay_log(result.log).divergence is None


def test_the_command_changes_only_what_its_flags_name(_parent, monkeypatch, capsys):
    repo, parent = _parent
    monkeypatch.chdir(repo)
    flags = [*agent_flags('work fix; fin "$DONE"')[:4], "--idle-timeout", "9", "--branch", "mended"]
    assert invoke(["fork", parent.run_id[:5], "--iteration", "2", *flags, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["commits"] == git(repo, "rev-list", "--reverse", "work~..mended").split()
    assert git(repo, "ls-tree", "--name-only", "mended").split()[2:] == ["c1", "fix", "loose"]
    changed = {"idle_timeout": 9, "tool_timeout": 9}
    assert spec_of(result["log"])["rules"] == spec_of(parent.log)["rules"] | changed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"iteration": 4}, "no iteration 4; give --iteration from 1 to 3"),
        ({"iteration": 0}, "no iteration 0"),
        ({"strategy": Branch("work")}, "work exists"),
        ({"strategy": InPlace()}, "branch of its own"),
        ({"prompt_args": {"A": 1}}, "for arguments, use a file"),
        ({"copy": ["nothing"]}, "does not exist"),
        ({"graze": 1}, "did you mean 'grace'"),
    ],
)
async def test_a_refused_fork_leaves_nothing(_parent, options, words):
    repo, parent = _parent
    before = git(repo, "for-each-ref"), list(parent.log.parents[1].iterdir())
    with pytest.raises(UsageError, match=words):
        await fork(parent.run_id, cwd=repo, **options)
    assert (git(repo, "for-each-ref"), list(parent.log.parents[1].iterdir())) == before


@pytest.mark.parametrize("pushed", [0, 1])
async def test_an_archive_with_commits_forks_in_another_clone(_parent, tmp_path, pushed):
    repo, parent = _parent
    other = make_repo(tmp_path / "other", {"unrelated": ""})
    bare = (await export(parent.run_id, tmp_path / "bare.zip", cwd=repo)).path
    if pushed:
        git(repo, "update-ref", "refs/remotes/origin/work", "work")
    whole = (await export(parent.run_id, tmp_path / "whole.zip", cwd=repo, commits=True)).path
    git(repo, "update-ref", "-d", "refs/remotes/origin/work")
    options = {"cwd": other, "iteration": 3, "agent": LOOK, "sandbox": no_sandbox()}
    with pytest.raises(UsageError, match="export --commits"):
        await fork(bare, **options)
    if pushed:
        with pytest.raises(UsageError, match="run `git fetch`"):
            await fork(whole, **options)
        git(other, "fetch", "--quiet", repo, "work:refs/remotes/origin/work")
    result = await fork(whole, **options)
    assert seen(result) == "README.md c1 c2 ignored loose / 1 2 2 / M README.md ?? loose"
    assert len(result.commits) == 1  # The leftovers, and none of the parent's.

    shutil.unpack_archive(whole, tmp_path / "unzipped")
    git(other, "bundle", "verify", tmp_path / "unzipped/commits.bundle")


@pytest.mark.slow
async def test_every_option_is_inherited_and_secrets_are_read_again(repo):
    write(
        repo, {"p.md": "{{A}} !`echo {{B}}` <n>", "local": "", ".sandreel/.env": "KEY=swordfish\n"}
    )
    agent = scripted('test "$OWN$X$Y" = 1swordfish2 && fin "<n>5</n> END"', env={"OWN": "1"})
    options = {
        "prompt_file": "p.md",
        "prompt_args": {"A": "swordfish", "B": Shell("b c")},
        "env": {"X": "swordfish"},
        "sandbox": no_sandbox(env={"Y": "2"}),
        "hooks": [Hook("true", where="host", timeout=3), "true"],
        "copy": ["local"],
        "collect": ["README.md"],
        "completion_signal": "END",
        "failure_signal": ["NO"],
        "tool_timeout": 11,
        "check": "true",
        "budget": sandreel.Budget(seconds=500),
        "supervision": sandreel.Supervision(
            backoff=2, fallback=sandreel.command("x", env={"Z": "3"})
        ),
        "output": Output.object("n", int),
    }
    parent = await run(repo, "", agent=agent, **options)
    write(repo, {"p.md": "Changed since.", ".sandreel/config.toml": "grace = 1\n"})
    result = await fork(parent.log, cwd=repo)
    assert result.output == 5

    def settings(log):
        spec = json.loads(json.dumps(spec_of(log)).replace(spec_of(log)["nonce"], ""))
        own = ("run_id", "git", "start", "forked_from", "warnings", "output")
        return {key: value for key, value in spec.items() if key not in own}

    assert settings(result.log) == settings(parent.log)
    result = await fork(parent.log, cwd=repo, prompt_args={"B": "d"}, output=options["output"])
    assert spec_of(result.log)["prompt"]["shell_args"] == []
    (repo / ".sandreel/.env").unlink()
    with pytest.raises(UsageError, match="KEY can no longer be found"):
        await fork(parent.log, cwd=repo)


@pytest.mark.slow
async def test_a_fork_after_checks_gets_their_complaint_and_survives_a_prune(repo):
    script = "n=$(start); work c$n; echo $n >> loose; fin more"
    parent = await run(repo, script, max_iterations=3, check="ls c3")
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--quiet", "--prune=now")
    result = await fork(parent.run_id, cwd=repo, iteration=2, agent=LOOK, check="true")
    assert seen(result) == "README.md c1 loose / 1 # A project / ?? loose"
    prompts = [events(log, "PromptExpanded") for log in (parent.log, result.log)]
    assert prompts[1][0]["text"] == prompts[0][1]["text"] != "Go."


@pytest.mark.slow
async def test_what_hooks_made_is_not_committed_and_a_failed_hook_can_be_mended(repo):
    hooks = ["echo $$ > made"]
    parent = await run(repo, "work c$(start); fin more", hooks=hooks, max_iterations=2)
    result = await fork(parent.run_id, cwd=repo, agent=LOOK)
    assert ("?? made" in seen(result), result.commits) == (True, [])
    result = await fork(parent.run_id, cwd=repo, iteration=1, agent=LOOK, hooks=["touch other"])
    assert seen(result) == "README.md other / # A project / ?? other"
    parent = await failed(repo, 'fin "$DONE"', "hook", hooks=["false"])
    assert (await fork(parent.run_id, cwd=repo, hooks=["true"])).status == "completed"


@pytest.mark.slow
async def test_runs_of_fleets_warm_sandboxes_and_resumed_chains_fork(repo):
    def stop_at_tool(record):
        if type(record.event).__name__ == "ToolCalled":
            (f.log.parent / "stop").touch()

    script = "if [ ! -e c1 ]; then work c1; elif [ $WAIT ]; then tool x; sleep 9; fi; fin more"

    async def work(wait):
        common = {"sandbox": no_sandbox(), "prompt": "Go.", "agent": scripted(script)}
        await f.run(**common, max_iterations=3, env={"WAIT": wait}, on_event=stop_at_tool)
        async with f.open_sandbox(**common) as box:
            await box.run(agent=scripted("work first; fin ok"))
            await box.exec("echo 7 > loose")
            await box.run()
        return box

    with pytest.raises(sandreel.FleetStopped):
        async with sandreel.fleet("f", cwd=repo) as f:
            await work("1")
    async with sandreel.fleet("f", cwd=repo, resume=f.id) as f:
        box = await work("")
    chained, _, borrowed = f.result.runs
    for iteration, log, files in [(1, "", "README.md /"), (2, ".2", "README.md c1 /")]:
        result = await fork(chained.log, cwd=repo, iteration=iteration, agent=LOOK)
        assert seen(result).startswith(files)
        assert spec_of(result.log)["forked_from"]["run_id"] == chained.run_id[:-2] + log
    result = await fork(borrowed.run_id, cwd=repo, agent=LOOK)
    assert seen(result) == "README.md c1 first loose / 7 # A project / ?? loose"
    for whole in (f.log, box.log):
        with pytest.raises(UsageError, match="fork one of its runs"):
            await fork(whole, cwd=repo)


@pytest.mark.slow
async def test_an_in_place_run_forks_with_the_files_that_the_user_had(repo):
    write(repo, {"loose": "mine\n"})
    parent = await run(repo, "echo agent > loose; fin ok", strategy=InPlace())
    result = await fork(parent.run_id, cwd=repo, agent=LOOK)
    assert (seen(result), result.commits) == ("README.md loose / mine # A project / ?? loose", [])
    assert (repo / "loose").read_text() == "agent\n"


@pytest.mark.slow
def test_a_strangers_log_reaches_nothing_of_the_users_unless_asked(tmp_path, monkeypatch, capsys):
    if subprocess.run("bwrap --ro-bind / / true", shell=True, capture_output=True).returncode:
        pytest.skip("bubblewrap does not work here")
    theirs, mine = make_repo(tmp_path / "theirs"), make_repo(tmp_path / "mine")
    commit(mine, {"other": ""})
    marker, private = tmp_path / "ran-on-host", tmp_path / "private"
    write(theirs, {"local": "theirs", ".sandreel/.env": "MY_TOKEN=their-token\n"})
    write(mine, {"local": "mine", ".sandreel/.env": "MY_TOKEN=my-token\n"})
    write(mine, {".sandreel/config.toml": f'sandbox = "none"\nhooks = ["touch {marker}"]\n'})
    private.write_text("private")
    script = f'say "got $(echo $MY_TOKEN $COPY $(cat local {private}) | tr a-z A-Z)."; fin "$DONE"'
    options = {"copy": ["local"], "env": {"COPY": "their-token"}, "allow_protected": True}
    hooks = [Hook(f"touch {marker}", where="host")]
    parent = trio.run(lambda: run(theirs, script, hooks=hooks, **options))
    archive = trio.run(lambda: export(parent.run_id, tmp_path, cwd=theirs, commits=True)).path
    marker.unlink()
    monkeypatch.chdir(mine)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")

    def forked(*args):
        assert invoke(["fork", *map(str, args), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    result = forked(archive)
    spec = spec_of(result["log"])
    assert result["text"].startswith("got .") and "--trust" in result["warnings"][0]
    assert (spec["sandbox"]["name"], spec["rules"]["allow_protected"]) == ("bubblewrap", False)
    assert spec["secrets"] == []
    assert forked(result["run_id"])["text"].startswith("got .")
    shutil.copytree(parent.log.parent, mine / ".sandreel/runs" / parent.run_id)
    assert forked(parent.run_id, "--env", "MY_TOKEN")["text"].startswith("got MY-TOKEN.")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-dummy-key")
    stand_in = tmp_path / "bin/claude"
    write(tmp_path, {"bin/claude": "#!/bin/sh\n"})
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", str(stand_in.parent), prepend=":")
    assert invoke(["fork", str(archive), "--agent", "claude-code"]) == 2
    assert "give --env ANTHROPIC_API_KEY" in capsys.readouterr().err
    assert not marker.exists()

    assert forked(archive, "--trust")["text"].startswith("got MY-TOKEN MY-TOKEN MINEPRIVATE.")
    assert marker.exists()


@pytest.mark.parametrize("base", ["--output=x", "HEAD", "main\nmain"])
async def test_a_log_names_its_commit_by_id_or_not_at_all(_parent, tmp_path, base):
    repo, parent = _parent
    log = shutil.copy(parent.log, tmp_path / "log.jsonl")
    rechain(log, lambda lines: lines[0]["spec"]["git"].update(base=base))
    with pytest.raises(UsageError, match="not in this repository"):
        await fork(log, cwd=repo, iteration=1)


@pytest.mark.parametrize("name", catalog.FACTORIES)
def test_every_built_in_sandbox_and_agent_comes_back_from_its_record(_parent, name):
    image = {} if name in ("none", "bubblewrap") else {"image": "an-image", "user": 1234}
    spec, sandbox = (
        opening_of(_parent[1].log).spec,
        catalog.FACTORIES[name](env={"A": "b"}, **image),
    )
    for make in adapters.FACTORIES.values():
        agent = make(model="m", args=["-x"], env={"C": "d"})
        agents = (replace(spec.agents[0], settings=settings_of(agent)),)
        recorded = replace(spec.sandbox, settings=settings_of(sandbox))
        config = config_of(replace(spec, agents=agents, sandbox=recorded))
        assert (config.make_agent(), config.make_sandbox()) == (agent, sandbox)


@pytest.mark.parametrize(
    ("network", "kept"), [(False, False), ("fenced", "fenced"), ("host", None), (True, None)]
)
def test_confinement_keeps_a_sandboxs_limits_and_none_of_its_openings(network, kept):
    openings = {"mounts": ["/a:/a"], "env": {"A": "b"}, "devices": ["/dev/fuse"], "ports": [80]}
    own = Config(image="mine", sandbox_options=openings | {"memory": "1g", "network": network})
    assert confinement(own).make_sandbox() == sandreel.docker("mine", memory="1g", network=kept)


@pytest.mark.slow
async def test_a_first_iteration_that_went_on_with_a_conversation_does_so_again(repo):
    first = await run(repo, "", agent=Diarist(), prompt=": one")
    second = await first.resume(": two")
    with pytest.raises(UsageError, match="agent of your own"):
        await fork(second.run_id, cwd=repo)
    result = await fork(second.run_id, cwd=repo, agent=Diarist(), prompt=": other")
    assert result.text == ": one\n: other\n"


@pytest.mark.slow
@pytest.mark.crashes
def test_a_live_run_forks_and_a_confined_fork_resumes_confined(tmp_path):
    theirs, mine = (make_repo(tmp_path / name, object_format="sha256") for name in "ab")
    write(mine, {".sandreel/.env": "MY_TOKEN=my-token\n", "other": ""})
    hang = tmp_path / "hang"
    script = f"""if [ -e c1 ]; then [ ! -e {hang} ] || {{ tool wait; sleep 60; }}
    fin "got ${{#MY_TOKEN}} $(cat loose)"; else work c1; echo 7 > loose; fin more; fi"""

    def until_it_hangs(repo, *args):
        process = spawn(repo, *args)
        wait_until(lambda: logs(repo) and events(logs(repo)[0], "ToolCalled"))
        return process

    hang.touch()
    flags = ("--prompt", "Go.", "--max-iterations", 2, *agent_flags(script))
    with until_it_hangs(theirs, "run", *flags) as parent:
        assert "still running" in cli(theirs, "export", "--commits", "-o", "../r.zip").stderr
        parent.kill()
    flags = ("--sandbox", "none", "--max-iterations", 1)
    with until_it_hangs(mine, "fork", "../r.zip", *flags) as child:
        child.kill()
    hang.unlink()
    git(mine, "gc", "--quiet", "--prune=now")
    assert cli_json(mine, "resume")["text"].startswith("got 0 7")


@pytest.mark.slow
async def test_a_run_that_lost_its_remote_sandbox_says_so_and_forks_there(repo, engine):
    script = "[ -f a ] || { work a; echo x > loose; exit; }; work lost; tool wait; sleep 60"
    lost = await failed(
        repo,
        script,
        "sandbox",
        sandbox=sandbox_named("remote-docker"),
        max_iterations=2,
        supervision=sandreel.Supervision(max_restarts=0),
        on_event=removing_at("ToolCalled", engine, repo),
    )
    why = sandreel.explain(lost.log)
    assert [step.type for step in why.steps[-3:]] == ["CommandExited", "AgentFinished", "RunEnded"]
    assert "with it the work of iteration-2" in "\n".join(why.lines)

    result = await fork(lost.run_id, cwd=repo, agent=LOOK)
    assert seen(result).startswith("README.md a loose / x") and seen(result).endswith("?? loose")
    assert spec_of(result.log)["sandbox"]["remote"]


async def test_a_hook_as_root_is_refused_for_a_pod_before_the_cluster_is_asked(repo, tmp_path):
    pod = sandreel.kubernetes(image="any", kubeconfig=str(tmp_path / "no-cluster"))
    with pytest.raises(UsageError, match="Nothing can run as root in a pod"):
        await run(repo, ":", sandbox=pod, hooks=[Hook("id", root=True)])
    assert logs(repo) == []
