"""Whole runs behind the Gateway, in bubblewrap. Every host is a server that the test started."""

from types import SimpleNamespace

import pytest

import sandreel
from sandreel.replay.explaining.why import explain
from tests.support.engines import sandbox_named
from tests.support.repos import commit, git, write
from tests.support.scenario import agent_flags, cli, cli_json, events, run, scripted
from tests.support.servers import serving

FETCH = 'for url in $(cat sources); do curl -q -fsS "$url" || true; done >&2'
OWN_SERVER = """import http.server as web, subprocess, threading
server = web.HTTPServer(("0.0.0.0", 0), web.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for name in ("localhost", "127.0.0.1", "0.0.0.0", "app.localhost"):
    subprocess.run(["curl", "-qfsSo/dev/null", f"http://{name}:{server.server_port}"], check=True)
"""


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def servers(monkeypatch):
    """A package source and a stranger, for which the test's server answers as a proxy."""

    async def resolve(host, port):
        return ()

    with serving() as proxy:
        monkeypatch.setattr("sandreel.actors.gateway.upstream.resolve", resolve)
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        yield [
            SimpleNamespace(url=f"http://{n}.test", proxy=proxy) for n in ("packages", "stranger")
        ]


def paths(server):
    urls = (one.path.replace(".test:80", ".test") for one in server.proxy.heard)
    return [url.removeprefix(server.url) for url in urls if url.startswith(server.url)]


async def confined(repo, script, **options):
    return await run(repo, f"{script}\nfin $DONE", sandbox=sandbox_named("bubblewrap"), **options)


async def test_set_up_learns_once_and_what_an_agent_adds_to_it_is_refused(repo, servers):
    packages, stranger = servers
    commit(repo, {"sources": f"{packages.url}/hook\n"}, "Name the source")
    script = f"curl -q -s {packages.url}/agent >&2; work sources {stranger.url}"
    first = await confined(repo, script, hooks=[FETCH], check="true")
    assert paths(packages) == ["/hook", "/agent", "/hook"]
    assert events(first.log, "HostsLearned")[0]["hosts"] == ["packages.test:80"]
    second = await confined(repo, "", hooks=[FETCH])
    assert paths(packages)[3:] == ["/hook"] and not paths(stranger)
    for result in (first, second):
        (warning,) = result.warnings
        assert "--allow-host stranger.test" in warning
        assert warning in "\n".join(explain(result.log).lines)
    await confined(repo, "", hooks=[f"{FETCH} # The user has changed it."])
    assert paths(stranger) == ["/"]


async def test_a_tasks_branch_that_comes_first_has_set_up_learn_from_the_base(repo, servers):
    packages, stranger = servers
    commit(repo, {"sources": f"{packages.url}/base\n"}, "Name the source")
    git(repo, "switch", "-qc", "task")
    commit(repo, {"sources": f"{packages.url}/task {stranger.url}\n"}, "An agent's")
    git(repo, "switch", "-q", "main")
    result = await confined(repo, "work a", hooks=[FETCH], strategy=sandreel.Branch("task"))
    assert paths(packages) == ["/base", "/task"] and not paths(stranger)
    assert result.status == "completed" and len(result.commits) == 1


async def test_expressions_keep_their_hosts_and_give_the_agent_none(repo, servers):
    tracker, stranger = servers
    files = {"sources": f"{tracker.url}/tasks\n", "prompt.md": f"Do !`{FETCH}`"}
    commit(repo, files, "Add the prompt")
    script = f"curl -q -s {tracker.url}/agent >&2; work sources {stranger.url}"
    sandbox = sandbox_named("bubblewrap")
    await run(repo, script, sandbox=sandbox, prompt_file="prompt.md", max_iterations=2)
    assert paths(tracker) == ["/tasks", "/tasks"] and not paths(stranger)


async def test_a_warm_sandbox_logs_each_connection_with_the_run_that_made_it(repo, servers):
    packages, stranger = servers
    fetch, sandbox = f"curl -q -s {packages.url}", sandbox_named("bubblewrap")
    agent = scripted(f"{fetch}/run >&2; curl -q -s {stranger.url} >&2")
    async with sandreel.open_sandbox(cwd=repo, sandbox=sandbox, agent=agent, hooks=[fetch]) as box:
        result = await box.run(prompt="Go.")
        assert (await box.exec(f"{fetch}/exec")).stdout == "served"
    assert paths(packages) == ["/", "/run", "/exec"] and not paths(stranger)
    assert [len(events(log, "ConnectionAllowed")) for log in (box.log, result.log)] == [2, 1]


def test_hosts_of_the_file_and_of_the_flag_add_up_and_the_first_lines_say_so(repo):
    sandbox_named("bubblewrap")
    with serving() as one, serving() as two, serving() as other:
        write(repo, {".sandreel/config.toml": f'allow_hosts = ["{one.place}"]'})
        flags = agent_flags(f"curl -q -s {one.url} {two.url} {other.url} >&2", "bubblewrap")
        told = cli(repo, "run", "--prompt", "Go.", *flags, "--allow-host", two.place).stderr
    assert [server.connections for server in (one, two, other)] == [1, 1, 0]
    assert f"network: the model, and {one.place}, {two.place}" in told
    assert "command: it keeps its own key" in told and f"refused {other.place}" in told


def test_resume_takes_the_flag_that_a_refusal_names(repo):
    sandbox_named("bubblewrap")
    with serving() as server:
        flags = agent_flags(f"curl -q -fsS {server.url} >&2 || exit; fin $DONE", "bubblewrap")
        told = cli(repo, "run", "--prompt", "Go.", "--max-restarts", "0", *flags, status=1).stderr
        assert f"--allow-host {server.place}" in told and server.connections == 0
        cli(repo, "resume", "--retry-failed", "--allow-host", server.place)
    assert server.connections == 1


def test_doctor_offers_hosts_and_names_one_that_the_check_was_refused(repo):
    sandbox_named("bubblewrap")
    with serving() as server:
        settings = 'sandbox = "bubblewrap"\nagent_command = "true"\n'
        settings += f'check = "curl -q -fsS {server.url}"'
        files = {".sandreel/config.toml": settings, ".npmrc": "registry=https://npm.test/"}
        commit(repo, files, "Add the settings")
        found = {one["name"]: one for one in cli_json(repo, "doctor", status=1)["checks"]}
    assert 'allow_hosts = ["npm.test"]' in found["hosts"]["message"]
    assert f"--allow-host {server.place}" in found["check"]["message"] and not server.connections


def test_init_offers_the_projects_hosts(repo):
    commit(repo, {".npmrc": "registry=https://npm.test/"}, "Name the registry")
    assert "reach npm.test" in cli(repo, "init", "--yes", "--sandbox", "bubblewrap").stdout
    assert '# allow_hosts = ["npm.test"]' in (repo / ".sandreel/config.toml").read_text()


async def test_a_server_in_the_sandbox_is_reached_by_each_of_its_usual_names(repo):
    write(repo, {"own.py": OWN_SERVER})
    result = await confined(repo, "/usr/bin/python3 own.py || exit", copy=["own.py"])
    assert result.status == "completed" and not events(result.log, "ConnectionRequested")
