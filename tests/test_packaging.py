import os
import subprocess

import pytest

from tests.support.installed import CHECKOUT, from_git_url, from_wheel  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def files_in(folder):
    found = (file for file in folder.rglob("*") if "__pycache__" not in file.parts)
    return {file.relative_to(folder) for file in found if file.is_file()}


def installed_in(venv):
    """The bytes of each file of the package, and of what names its dependencies and its command."""
    [packages] = venv.glob("lib/python*/site-packages")
    [record] = packages.glob("sandreel-*.dist-info/RECORD")
    tops = {line.partition("/")[0] for line in record.read_text().splitlines()}
    assert tops == {"sandreel", record.parent.name, ".."}  # The last is the command.
    assert not {"events", "actors", "replay"} & set(os.listdir(packages))
    assert files_in(packages / "sandreel/scaffold") == files_in(CHECKOUT / "sandreel/scaffold")
    assert (venv / "bin/sandreel").exists()
    files = {name: packages / "sandreel" / name for name in files_in(packages / "sandreel")}
    files |= {name: record.with_name(name) for name in ("METADATA", "entry_points.txt")}
    return {name: file.read_bytes() for name, file in files.items()}


def test_a_wheel_and_a_git_url_install_the_same_whole_package_and_it_runs_the_demo(
    request, tmp_path
):
    from_git, venv = map(request.getfixturevalue, ("from_git_url", "from_wheel"))
    assert installed_in(from_git) == installed_in(venv)

    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    env["DOCKER_HOST"] = "unix:///nonexistent/docker.sock"
    demo = [venv / "bin/sandreel", "demo"]
    done = subprocess.run(demo, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "That was all" in done.stdout, done.stdout + done.stderr
