"""What a re-run is given, and what is refused before it starts. tests/real has whole re-runs."""

import os
import socket

import pytest
import trio
from msgspec.structs import replace

import sandreel
from sandreel import UsageError
from sandreel.actors.agent.adapters import FACTORIES
from sandreel.api.forks.inheriting import config_of
from sandreel.api.launch.gateway import settle
from sandreel.api.reruns.confinement import NO_KEY, Confinement
from sandreel.api.settings.environment import Environment
from sandreel.api.settings.specs import sandbox_spec
from sandreel.replay.rerunning.original import read_original
from tests.support.repos import commit, make_repo, write
from tests.support.scenario import cli, failed, logs, rechain, run
from tests.support.specs import run_spec

MASKED = "[secret:TOKEN:0000]"


def confined(root, sandbox, **settings):
    spec = replace(run_spec(), sandbox=sandbox_spec(sandbox, root), **settings)
    confinement = Confinement(root)
    return confinement.config(config_of(spec), spec, True), " ".join(confinement.left_out)


def test_nothing_that_acts_on_the_world_is_inherited(tmp_path):
    token = "TOKEN=made-up-and-long-enough\n"
    write(tmp_path, {"data/x": "", "run/x": "", "plain": "", ".env": token})
    write(tmp_path, {".sandreel/.env": f"{token}LEVEL=debug\n"})
    sandbox = sandreel.docker(
        image="ours",
        memory="1g",
        network=True,
        ports=[80],
        devices=["/dev/fuse"],
        mounts=["data:/data:rw", "run:/sockets:ro"],
        env={"A": "1", "B": MASKED},
    )
    with socket.socket(socket.AF_UNIX) as database, pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)  # A socket's path must be short.
        database.bind("run/database")
        config, left_out = confined(
            tmp_path,
            sandbox,
            env={"URL": f"https://u:{MASKED}@x.test", "CI": "1"},
            copy=("plain", ".env"),
            secrets=("TOKEN",),
        )
    mounts = [sandreel.Mount("data", "/data", readonly=True)]
    kept = sandreel.docker(image="ours", memory="1g", mounts=mounts, env={"A": "1"})
    assert config.make_sandbox() == kept
    assert (config.env, config.copy) == ({"LEVEL": "debug", "CI": "1"}, ["plain"])
    for named in ("TOKEN", "URL", ".env", "write to data", "run, which has a socket", "`network`"):
        assert named in left_out
    assert confined(tmp_path, sandreel.no_sandbox())[0].make_sandbox() is None


def test_a_pipe_deep_in_a_large_mount_is_found(tmp_path):
    sandbox = sandreel.docker(mounts=["data:/data:ro"])
    for number in range(2100):
        (tmp_path / f"data/{number}").mkdir(parents=True)
    (tmp_path / "data/loop").symlink_to(".")
    assert confined(tmp_path, sandbox)[0].make_sandbox().mounts
    os.mkfifo(f"{[*os.walk(tmp_path / 'data')][-1][0]}/commands")
    assert not confined(tmp_path, sandbox)[0].make_sandbox().mounts


@pytest.mark.parametrize("name", FACTORIES)
def test_whatever_an_agent_logged_in_by_it_asks_the_gateway_with_no_key(name, tmp_path):
    env = {"CLAUDE_CODE_USE_BEDROCK": "1", "CLAUDE_CODE_OAUTH_TOKEN": MASKED, "TZ": "UTC"}
    agent = Confinement(tmp_path).agent(FACTORIES[name](env=env), 0, run_spec())
    settled = settle([agent], sandreel.bubblewrap(), Environment({}, (agent.env,), {}, {}))
    assert {key for route in settled.routes for key in route.keys.values()} == {NO_KEY}
    assert settled.per_agent == ({"TZ": "UTC"},) and settled.spec.access[0].hosts == ()


@pytest.fixture(scope="module")
def _recorded(tmp_path_factory):
    """A log as Claude Code would leave it, with one turn and no Gateway."""
    repo = make_repo(tmp_path_factory.mktemp("rerun") / "repo")
    log = trio.run(run, repo, "say Done.").log
    command = log.read_bytes()

    def as_claude_code(lines):
        lines[0]["spec"]["agents"][0] |= {
            "name": "claude-code",
            "settings": {"kind": "claude-code"},
        }

    rechain(log, as_claude_code)
    (repo.parent / "command.jsonl").write_bytes(command)
    return repo


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"iteration": 2}, "has no iteration 2; give --iteration 1"),
        ({"until": 3}, "has 1 turn, so there is no turn 3"),
        ({"until": 0}, "no turn 0"),
        ({"until": "3"}, "`until`"),
        ({"sandbox": sandreel.no_sandbox()}, "isolated"),
        ({"prompt": "Other."}, "cannot change `prompt`"),
        ({"strategy": sandreel.Branch("x")}, "lands nothing"),
        ({"agent": sandreel.codex()}, "answers for claude-code"),
        ({"max_parallel": 0}, "max_parallel"),
    ],
)
async def test_what_cannot_be_done_is_refused_before_anything_starts(_recorded, options, words):
    with pytest.raises(UsageError, match=words):
        await sandreel.rerun(cwd=_recorded, **options)
    assert len(logs(_recorded)) == 1


def test_the_command_says_why_a_run_has_no_record(_recorded):
    said = cli(_recorded, "rerun", "../command.jsonl", status=2).stderr
    assert "its answers were not recorded" in said and "sandreel fork" in said
    assert "cannot change `model`" in cli(_recorded, "rerun", "--model", "x", status=2).stderr
    assert "one run" in cli(_recorded, "rerun", "last", "last", "--shell", status=2).stderr


async def test_a_retry_is_compared_as_it_last_stood(repo):
    """A mended check takes the place of the failed one, and a new start that of the old."""
    first = await failed(repo, "work a; fin $DONE", "check", check="false")
    assert read_original(logs(repo)).starts[0].recorded.ending.failure.kind == "check"
    cli(repo, "resume", first.run_id, "--retry-failed", "--check", "true")
    [start] = read_original([first.log, *(set(logs(repo)) - {first.log})]).starts
    assert start.recorded.ending.signal and start.recorded.check.commit

    second = await failed(repo, "[ -e mended ] || exit 1; work b", "agent")
    base = commit(repo, {"mended": ""})
    cli(repo, "resume", second.run_id, "--retry-failed")
    retried = second.log.parent.with_suffix(".2") / second.log.name
    [start] = read_original([second.log, retried]).starts
    assert (start.tip, start.only_set_up, start.recorded.ending.failure) == (base, True, None)
