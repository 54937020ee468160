"""`run` itself: secrets, set-up, observers, cancelling, bad options."""

import asyncio
import contextlib
import dataclasses
import runpy
import sys
from pathlib import Path
from random import Random

import pytest
import trio

import sandreel
from sandreel import Branch, Hook, InPlace, UsageError
from sandreel.actors.agent.protocol import Launch, Traits
from sandreel.actors.sandbox.backends.catalog import default_image
from tests.support.engines import EACH_KIND, LOCAL_KINDS, sandbox_named
from tests.support.repos import commit, git, write
from tests.support.scenario import DONE, alive, events, failed, logs, run, scripted

SECRET = 'sk-very"secret/0123456789'


def test_the_public_names_are_those_of_the_stub():
    everything = {}
    exec("from sandreel import *", everything)
    stub = runpy.run_path(str(Path(sandreel.__file__).with_suffix(".pyi")))
    public = {name: value for name, value in stub.items() if not name.startswith("_")}
    del everything["__builtins__"]
    assert everything == public | {"__version__": stub["__version__"]}
    assert len(public) > 70 and dir(sandreel) == sorted(everything)


def test_run_sync_works_in_a_thread_of_an_asyncio_program(repo):
    options = {"agent": scripted("work a"), "sandbox": sandreel.no_sandbox(), "prompt": "Go."}
    result = asyncio.run(asyncio.to_thread(sandreel.run_sync, cwd=repo, **options))
    assert result.commits == [git(repo, "rev-parse", "HEAD")]


@pytest.mark.parametrize("kind", LOCAL_KINDS)
async def test_declared_secrets_are_masked_and_others_never_passed(repo, monkeypatch, kind):
    monkeypatch.setenv("HOST_TOKEN", "undeclared-0123456789")
    write(repo, {".sandreel/.env": f"\ufeffMINE='{SECRET}'\r\n", "p.md": '!`printf %s "$MINE"`'})
    script = """test -z "$HOST_TOKEN" && test "$(cat)" = "$MINE" || exit 9
        printf %s "$MINE" | head -c 12; sleep 0.1; printf '%s\\n' "$MINE" | tail -c +13
        say "$(printf %s "$MINE" | sed 's/"/\\\\"/')"; echo "$MINE" >&2; exit 1"""
    result = await failed(repo, script, "agent", prompt_file="p.md", sandbox=sandbox_named(kind))
    assert "code 1:\n[secret:MINE:" in result.error.message and "[secret:MINE:" in result.text
    assert "0123456789" not in result.log.read_text() + repr(result)


async def test_masking_changes_no_prompt_command_or_branch(repo):
    write(repo, {".sandreel/.env": "PASSWORD=long-enough\n"})
    result = await run(
        repo,
        "cat > long-enough",
        prompt="a long-enough",
        strategy=Branch("long-enough"),
        allow_secrets=True,
    )
    assert result.branch == "long-enough"
    assert git(repo, "show", "long-enough:long-enough") == "a long-enough"
    assert "long-enough" not in result.log.read_text()


@dataclasses.dataclass
class Own:
    script: str = 'echo "${OWN_KEY:-none} ${OWN_LOGIN:-none}" | tr a-z A-Z'
    env: dict = dataclasses.field(default_factory=dict)
    traits = Traits("own", credentials=("OWN_KEY", "OWN_LOGIN"), needs_credentials=True)

    def launch(self, turn):
        return Launch(("sh", "-c", self.script))

    def parser(self, turn):
        return None


async def test_credentials_come_from_the_host_only_if_none_is_declared(repo, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "host-key")
    assert (
        await run(repo, "", agent=Own(), hooks=['test -z "$OWN_KEY"'])
    ).text == "HOST-KEY NONE\n"
    write(repo, {".sandreel/.env": "OWN_LOGIN=declared\n"})
    assert (await run(repo, "", agent=Own())).text == "NONE DECLARED\n"


async def test_having_no_credentials_in_a_sandbox_is_refused(repo):
    with pytest.raises(UsageError, match="OWN_KEY or OWN_LOGIN"):
        await run(repo, "", agent=Own(), sandbox=sandbox_named("bubblewrap"))


async def test_a_bug_in_an_adapter_ends_its_own_run_only_and_loses_nothing(repo):
    class Broken(Own):
        def parser(self, turn):
            return self

        def parse(self, line):
            raise KeyError("oops")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run, repo, "sleep 0.5; work sibling")
        result = await failed(repo, "", "internal", agent=Broken("echo x > a; echo; sleep 600.401"))
    assert "oops" in result.error.message and not alive("sleep 600.401")
    assert git(repo, "show", f"{result.saved_ref}:a") == "x" and (repo / "sibling").exists()


async def test_an_observer_sees_every_event_and_cannot_end_the_run(repo, capsys):
    seen = []

    def observer(record):
        seen.append(record.as_dict())
        if record.seq > 9:
            sys.exit()
        raise ValueError("observer's own")

    result = await run(repo, 'say hello; fin "$DONE"', on_event=observer)
    assert result.status == "completed" and "observer's own" in capsys.readouterr().err
    logged = [{k: v for k, v in event.items() if k != "prev"} for event in events(result.log)]
    assert [e["seq"] for e in seen if e["type"] != "AgentSpoke"] == [e["seq"] for e in logged]
    assert "".join(e["text"] for e in seen if e["type"] == "AgentSpoke") == f"hello\n{DONE}\n"


async def test_cancelling_saves_the_work_and_leaves_nothing_alive(repo):
    script = "echo x > a; setsid sleep 600.402 & tool wait; sleep 600.402"
    with trio.CancelScope() as scope:
        await run(
            repo,
            script,
            on_event=lambda r: type(r.event).__name__ == "ToolCalled" and scope.cancel(),
        )
    assert scope.cancelled_caught and not alive("sleep 600.402")
    outcome = events(logs(repo)[0], "RunEnded")[0]["outcome"]
    assert (
        outcome["status"] == "cancelled" and git(repo, "show", f"{outcome['saved_ref']}:a") == "x"
    )


@pytest.mark.slow
async def test_cancelling_at_any_step_ends_the_log_and_leaves_nothing(repo):
    """Each run is cancelled at the first event that the one before had not reached when it stopped.

    The simulation stops runs between any two events.
    """
    write(repo, {"p.md": "!`echo x`"})
    options = {"prompt_file": "p.md", "hooks": ["true"], "check": "true"}
    at = 1

    def cancel(record):
        if record.seq == at:
            scope.cancel()

    while True:
        before = set(logs(repo))
        with trio.CancelScope() as scope:
            await run(repo, "work a", on_event=cancel, **options)
        if not scope.cancel_called:
            break
        [log] = set(logs(repo)) - before
        stops = [stop["seq"] for stop in events(log, "StopRequested")]
        at = max([at + 1, *stops])
    assert len(logs(repo)) > 12
    assert {sandreel.verify_log(log).state for log in logs(repo)} == {"sealed"}
    assert list(repo.glob(".sandreel/runs/*/work")) == []


@pytest.mark.parametrize("kind", EACH_KIND[1:])
async def test_hooks_run_in_order_and_what_they_make_is_not_committed(repo, kind):
    hooks = [
        Hook("git status && echo 1 > order", where="host"),
        "echo 2 >> order",
        Hook("echo why; false", optional=True),
        Hook("echo 3 >> order"),
    ]
    result = await run(repo, "say $(cat order); work a", hooks=hooks, sandbox=sandbox_named(kind))
    assert result.text == "1 2 3\n" and git(repo, "ls-files").split() == ["README.md", "a"]
    assert result.warnings[0].endswith("code 1:\nwhy")


async def test_a_hook_may_be_root_in_a_container(repo):
    hooks = [Hook("id -u > /etc/by", root=True)]
    result = await run(
        repo, "say $(cat /etc/by); test $(id -u) != 0", hooks=hooks, sandbox=sandbox_named("docker")
    )
    assert result.text == "0\n"


async def test_what_a_hook_starts_lives_until_the_sandbox_closes(repo):
    hook = "sleep 600.403 >/dev/null 2>&1 & echo $! > $SANDREEL_SCRATCH/pid"
    await run(repo, "kill -0 $(cat $SANDREEL_SCRATCH/pid)", hooks=[hook], max_iterations=2)
    assert not alive("sleep 600.403")


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        (Hook("echo why; exit 4"), "code 4:\nwhy"),
        (Hook("sleep 600", timeout=0.2), "within 0.2 s"),
        (Hook("sleep 600", where="host", timeout=0.2), "within 0.2 s"),
    ],
)
async def test_after_a_failed_hook_nothing_starts(repo, hook, cause):
    result = await failed(repo, ":", "hook", hooks=[hook, "true"])
    assert cause in result.error.message and len(events(result.log, "CommandStarted")) == 1
    assert not (result.log.parent / "work").exists()


async def test_copied_files_go_in_and_are_never_committed_but_a_new_one_beside_them_is(repo):
    write(repo, {"local.cfg": "a", "deps/lib": "b", "cfg/local": "c"})
    script = "cat local.cfg deps/lib > got; git add -A; touch cfg/new; say $DONE"
    result = await run(repo, script, copy=["local.cfg", "deps/", "cfg/local", "cfg"])
    committed = git(repo, "ls-tree", "-r", "--name-only", result.commits[0]).split()
    assert committed == ["README.md", "cfg/new", "got"] and (repo / "got").read_text() == "ab"
    await run(repo, "test -e cfg/local -a -e cfg/new", copy=["cfg"])


@pytest.mark.parametrize(
    "path", ["link", "link/file", "../outside", "absent", "README.md", ".git", "."]
)
async def test_copy_takes_only_untracked_files_of_the_repository(repo, tmp_path, path):
    write(tmp_path, {"outside/file": "private"})
    (repo / "link").symlink_to(tmp_path / "outside")
    with pytest.raises(UsageError, match="`copy` names"):
        await run(repo, ":", copy=[path])


@pytest.mark.parametrize("kind", EACH_KIND)
async def test_collect_brings_out_plain_files_only_even_after_a_failure(repo, tmp_path, kind):
    write(tmp_path, {"outside/file": "private"})
    commit(repo, {".gitignore": "out/\n*.xml\n"})
    script = f"""mkdir out; echo 1 > 'out/a b'; echo 2 > r.xml
        ln -s {tmp_path}/outside/file out/link; ln -s /etc etc; exit 1"""
    patterns = ["out", "*.xml", "etc/passwd", "absent"]
    result = await failed(repo, script, "agent", collect=patterns, sandbox=sandbox_named(kind))
    assert {path.name: path.read_text() for path in result.collected} == {
        "a b": "1\n",
        "r.xml": "2\n",
    }
    assert sum(warning.startswith("Not collected") for warning in result.warnings) == 3
    assert not any(p.is_symlink() for p in result.log.parent.rglob("*"))


async def test_config_gives_the_defaults(repo):
    write(
        repo,
        {".sandreel/config.toml": '\ufeffmax-iterations = 2\r\n[env]\r\nA = "1"\r\nB = "1"\r\n'},
    )
    assert (await run(repo, "say $A$B", env={"B": "2"})).text == "12\n12\n"
    assert len((await run(repo, ":", max_iterations=1)).iterations) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_iteration": 2}, "did you mean 'max_iterations'"),
        ({"max_iterations": 0}, "`max_iterations` is 0"),
        ({"max_iterations": "2"}, "`max_iterations`: Expected `int`"),
        ({"idle_timeout": float("nan")}, "`idle_timeout` is nan"),
        ({"grace": -1}, "`grace` is -1"),
        ({"completion_signal": ""}, "signal is empty"),
        ({"failure_signal": DONE}, "both"),
        ({"prompt_file": "README.md", "prompt": "Go."}, "exactly one"),
        ({"prompt": None}, "exactly one"),
        ({"prompt_args": {"A": 1}}, "use a file"),
        ({"prompt": "\udcff"}, "UTF-8"),
        ({"env": {"A=": "1"}}, "cannot name a variable"),
        ({"agent": "claude"}, "not an agent"),
        ({"sandbox": "docker"}, "not a sandbox"),
        ({"strategy": "merge"}, "`strategy` is a str"),
        ({"strategy": Branch("main")}, "checked out"),
        ({"strategy": Branch("x", base="nowhere")}, "nowhere"),
        ({"strategy": InPlace(), "check": "true"}, "`check`"),
        ({"hooks": ["a", Hook("b", where="host")]}, "list them first"),
        ({"collect": ["/etc/passwd"]}, "inside the repository"),
    ],
)
async def test_bad_options_are_refused_and_leave_nothing(repo, options, message):
    with pytest.raises(UsageError, match=message):
        await run(repo, ":", **options)
    assert not list(repo.glob(".sandreel/runs/[!.]*"))


async def test_a_copied_file_that_the_agent_commits_does_not_land(repo):
    write(repo, {"local.env": "private"})
    script = (
        "git add -f local.env; git commit -qm a; git rm -q --cached local.env; git commit -qm b"
    )
    await failed(repo, script, "protected_path", copy=["local.env"], allow_protected=True)


async def test_collected_files_are_masked_and_otherwise_as_they_were_though_one_is_unreadable(repo):
    noise = Random(1).randbytes(3 << 20)
    commit(repo, {".gitignore": "out/\nnoise\n"})
    write(repo, {"noise": noise})
    script = """mkdir out; cp noise out; echo $DB_PASSWORD > out/report
        touch out/nope out/tool; chmod 0 out/nope; chmod +x out/tool"""
    options = {"copy": ["noise"], "collect": ["out"], "env": {"DB_PASSWORD": "correct-horse-9"}}
    result = await run(repo, script, sandbox=sandbox_named("bubblewrap"), **options)
    files = {path.name: path.read_bytes() for path in result.collected}
    assert files["noise"] == noise and files["report"].startswith(b"[secret:DB_PASSWORD")
    runnable = {path.name: bool(path.stat().st_mode & 0o100) for path in result.collected}
    assert runnable == {"noise": False, "report": False, "tool": True}
    assert len(result.warnings) == 1 and "nope" in result.warnings[0]


async def test_what_is_masked_and_what_is_not_and_that_a_mask_hides_no_error(repo, monkeypatch):
    monkeypatch.setenv("CLOUD_SECRET", "cloud-0123456789")
    write(repo, {".sandreel/.env": "PASSWORD=10000000\nSORT_KEY=production\n"})
    lines = ("first0123456789abcdefghij", "second0123456789abcdefghij")
    key = "\n".join(["-----BEGIN KEY-----", *lines, "-----END KEY-----"])
    error = '{"type":"result","is_error":true,"api_error_status":401,"duration_ms":10000000}'
    result = await failed(
        repo,
        f"""say $SORT_KEY; echo "$PEM_KEY" | cat -n >&2; echo '{error}'; ended=1""",
        "auth",
        env={"PEM_KEY": key},
        plain_env=["SORT_KEY"],
        hooks=[Hook("echo $CLOUD_SECRET", where="host")],
    )
    assert result.text == "production\n"
    assert events(result.log, "CommandOutput")[0]["text"].startswith("[secret:CLOUD_SECRET")
    assert "2\\t[secret:PEM_KEY" in result.log.read_text()
    assert "0123456789" not in result.log.read_text()


async def test_secrets_that_equal_words_of_ours_change_nothing_and_replay(repo):
    words = ("iteration", "expression", "idle_timeout", "sandreel", "workspace")
    write(repo, {".sandreel/.env": "".join(f"KEY_{n}={w}\n" for n, w in enumerate(words))})
    write(repo, {"p.md": "!`echo x`"})
    result = await failed(
        repo, "touch a; sleep 600", "idle_timeout", prompt_file="p.md", idle_timeout=0.5
    )
    assert git(repo, "ls-tree", "--name-only", result.saved_ref).split() == ["README.md", "a"]


async def test_an_observer_cannot_be_async(repo):
    async def observer(record):
        pass

    with pytest.raises(UsageError, match="plain function"):
        await run(repo, ":", on_event=observer)


@pytest.mark.slow
async def test_a_default_image_that_lacks_the_agent_is_refused_before_work_starts(repo):
    import docker

    base, image = sandbox_named("docker"), default_image(repo)
    with contextlib.closing(docker.APIClient(base.host)) as engine:
        engine.tag(base.image, image)
        try:
            with pytest.raises(UsageError, match="lacks claude"):
                agent = sandreel.claude_code(env={"ANTHROPIC_API_KEY": "dummy-key"})
                await run(repo, "", agent=agent, sandbox=None)
        finally:
            engine.remove_image(image)
    assert logs(repo) == []
