"""The installed wheel and the real Claude Code, in a network namespace with no way out."""

import os
import subprocess
import sys

import pytest

from tests.scaffold.project import closed, landed
from tests.support import clis, engines
from tests.support.installed import CHECKOUT, from_wheel  # noqa: F401
from tests.support.repos import git, write

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

TASK = "Greet the world in hello.txt."
SERVE = f"""
import sys
from tests.support.model import scripted_model
with scripted_model() as model:
    print(model.url, flush=True)
    sys.stdin.read()
    print(model.heard({TASK!r}))
"""


def test_init_doctor_and_start_carry_a_task_to_a_landed_commit(repo, tmp_path, request):
    if sys.platform != "linux" or os.getuid() != 0:
        clis.unavailable("The real CLIs run in a network namespace, which needs root on Linux.")
    engines.require("bubblewrap")
    agents, venv = clis.installation(), request.getfixturevalue("from_wheel")
    (tmp_path / "home").mkdir()
    env = {
        "PATH": f"{agents}/bin:{venv}/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        "HOME": str(tmp_path / "home"),
        "DOCKER_HOST": "unix:///nonexistent/docker.sock",
    }
    sealed = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    serve = [*sealed, sys.executable, "-c", SERVE]
    with subprocess.Popen(serve, cwd=CHECKOUT, env=env, **pipes) as model:
        url = model.stdout.readline().strip()
        assert url

        def sandreel(*args, status=0):
            argv = ["nsenter", "--net", "--target", str(model.pid), "sandreel", *args]
            done = subprocess.run(argv, cwd=repo, env=env, input="", capture_output=True, text=True)
            assert done.returncode == status, done.stdout + done.stderr
            assert clis.KEY not in done.stdout + done.stderr
            return done.stdout

        assert "1. Copy .sandreel/.env.example" in sandreel("init", "--yes")
        assert "put ANTHROPIC_API_KEY" in sandreel("doctor", status=1)
        keys = (repo / ".sandreel/.env.example").read_text()
        keys = keys.replace("# ANTHROPIC_API_KEY=", f"ANTHROPIC_API_KEY={clis.KEY}")
        keys += f"ANTHROPIC_BASE_URL={url}\nCLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1\n"
        write(repo / ".sandreel", {".env": keys, "tasks/first.md": TASK})
        assert "All is ready" in sandreel("doctor")
        assert "1 task: 1 done" in sandreel("start")
        assert model.communicate()[0] == "True\n"

    assert (landed(repo), closed(repo)) == (["hello.txt"], ["first"])
    assert git(repo, "log", "-1", "--format=%s") == "Add hello.txt"
    assert (repo / "hello.txt").read_text() == "hello\n"
