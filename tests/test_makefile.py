"""`make` on a machine whose python3 is too old."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tools import tools


@pytest.fixture
def make(tmp_path):
    """Runs a copy of the Makefile. Of all Pythons, only the old one is on the PATH."""
    shutil.copy(Path(__file__).parent.parent / "Makefile", tmp_path)
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(tools("old-python") / "python3")

    def run(*args):
        argv, env = [shutil.which("make"), *args], {"PATH": str(tmp_path / "bin")}
        return subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("args", [(), ("PYTHON=python3",)])
def test_an_old_python_is_refused_in_a_line_and_leaves_nothing(make, tmp_path, args):
    done = make("demo", *args)
    assert done.returncode and not done.stdout and len(done.stderr.splitlines()) == 1
    assert "Python 3.11 or later" in done.stderr and "PYTHON=" in done.stderr
    assert not (tmp_path / ".venv").exists()


@pytest.mark.parametrize("name", ["notes.txt", ".hidden"])
def test_a_folder_that_is_no_environment_is_not_emptied(make, tmp_path, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text("mine")
    done = make("demo", "VENV=mine", f"PYTHON={sys.executable}")
    assert done.returncode and "no virtual environment" in done.stderr
    assert [path.name for path in (tmp_path / "mine").iterdir()] == [name]


@pytest.mark.slow
def test_a_newer_python_is_found_and_replaces_the_old_ones_environment(make, tmp_path):
    subprocess.run([tmp_path / "bin/python3", "-m", "venv", tmp_path / ".venv"], check=True)
    name = "python{}.{}".format(*sys.version_info)
    (tmp_path / "bin" / name).symlink_to(Path(sys.executable).resolve())
    assert make(".venv/bin/python").returncode == 0
    said = subprocess.check_output([tmp_path / ".venv/bin/python", "-m", "pip", "--version"])
    assert f"/{name}/".encode() in said
    (tmp_path / ".venv/installed").touch()
    assert make("--dry-run", "demo").stdout == ".venv/bin/sandreel demo\n"
