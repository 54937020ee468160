import os
import subprocess

import pytest

from tests.support.installed import CHECKOUT, from_git_url, from_wheel  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def files_in(folder):
    found = (file for file in folder.rglob("*") if "__pycache__" not in file.parts)
    return {file.relative_to(folder) for file in found if file.is_file()}


@pytest.mark.parametrize("how", ["from_wheel", "from_git_url"])
def test_an_installation_is_one_whole_package_and_runs_the_demo(how, request, tmp_path):
    venv = request.getfixturevalue(how)
    [packages] = venv.glob("lib/python*/site-packages")
    [record] = packages.glob("sandreel-*.dist-info/RECORD")
    tops = {line.partition("/")[0] for line in record.read_text().splitlines()}
    assert tops == {"sandreel", record.parent.name, ".."}  # The last is the command.
    assert not {"events", "actors", "replay"} & set(os.listdir(packages))
    assert files_in(packages / "sandreel/scaffold") == files_in(CHECKOUT / "sandreel/scaffold")

    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    env["DOCKER_HOST"] = "unix:///nonexistent/docker.sock"
    demo = [venv / "bin/sandreel", "demo"]
    done = subprocess.run(demo, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "That was all" in done.stdout, done.stdout + done.stderr
