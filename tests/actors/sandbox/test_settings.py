"""Settings as Python and TOML give them, and the example in the manual."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest

from sandreel.actors.errors import UsageError
from sandreel.actors.sandbox.backends.catalog import (
    FACTORIES,
    BuiltinSandbox,
    default_image,
    docker,
)
from sandreel.actors.sandbox.protocol import Mount
from tests.actors.sandbox.boxes import make_plan, output


def test_toml_and_python_give_the_same_sandbox_and_it_survives_the_log():
    table = """
        mounts = ["a:/a", "~/b:~/b:rw", {host = "c", sandbox = "c", readonly = false}]
        env = {A = "1"}
        user = 1000
        groups = [44, "video"]
        ports = [3000, "[::1]:80:80/udp"]
        cpus = 2
        memory = "1.5GiB"
        selinux_label = false
    """
    sandbox = FACTORIES["docker"](**tomllib.loads(table))
    assert sandbox == docker(
        mounts=[
            {"host": Path("a"), "sandbox": "/a"},
            Mount("~/b", "/home/sandreel/b", readonly=False),
            Mount("c", "/workspace/c", readonly=False),
        ],
        env={"A": "1"},
        user="1000:1000",
        groups=["44", "video"],
        ports=["3000", "[::1]:80:80/udp"],
        cpus=2.0,
        memory=3 << 29,
    )
    stored = msgspec.json.decode(msgspec.json.encode(sandbox))
    assert msgspec.convert(stored, BuiltinSandbox) == sandbox


@pytest.mark.parametrize(
    ("kind", "settings", "named"),
    [
        ("none", {"image": "x"}, "no setting image"),
        ("none", {"env": {"A": 1}}, "variable A"),
        ("none", {"env": ["A=1"]}, "env"),
        ("none", {"env": {"A=b": "1"}}, "name"),
        ("bubblewrap", {"network": "host"}, "network"),
        ("bubblewrap", {"mounts": "a:/a"}, "list"),
        ("bubblewrap", {"mounts": ["a"]}, "not a mount"),
        ("bubblewrap", {"mounts": ["a:/a:wr"]}, "not a mount"),
        ("bubblewrap", {"mounts": [{"host": "a", "sandbox": "/a", "ro": True}]}, "not a mount"),
        ("bubblewrap", {"mounts": ["a:/workspace/x/.."]}, "cannot cover"),
        ("docker", {"image": "two words"}, "image"),
        ("docker", {"user": "root"}, "user"),
        ("docker", {"user": 0}, "user"),
        ("docker", {"cpus": -1}, "cpus"),
        ("docker", {"cpus": float("nan")}, "cpus"),
        ("docker", {"memory": "lots"}, "memory"),
        ("docker", {"memory": 512}, "memory"),
        ("docker", {"pids_limit": 0}, "pids_limit"),
        ("podman", {"ports": [70000]}, "not a port"),
        ("podman", {"ports": [80], "network": False}, "no network"),
        ("podman", {"devices": ["kvm"]}, "not a device"),
        ("podman", {"selinux_label": "x"}, "selinux_label"),
    ],
)
def test_a_bad_setting_is_named(kind, settings, named):
    with pytest.raises(UsageError, match=named):
        FACTORIES[kind](**settings)


def test_every_repository_has_a_valid_image_name_of_its_own(tmp_path):
    folders = ("a/My App", "b/My App", "_.-", "日本", "x" * 200)
    names = {default_image(tmp_path / folder) for folder in folders}
    assert len(names) == len(folders)
    assert all(re.fullmatch(r"sandreel(-[a-z0-9]{1,40})+", name) for name in names)


def test_the_docker_sdk_is_loaded_only_when_used():
    code = "import sys, sandreel; sandreel.docker(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"docker", "h11", "requests"} & set(loaded)


async def test_the_manuals_own_sandbox_works(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/sandboxes.md").read_text()
    example = re.search(r"## Writing your own.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    exec(example, names := {"__name__": __name__})
    sandbox = names["Nice"](names["no_sandbox"]())
    await sandbox.check(tmp_path, ("sh",))
    ask = (sys.executable, "-c", "import os; print(os.nice(0))")
    async with sandbox.open(make_plan(tmp_path)) as box:
        assert await output(box, ask) == str(min(os.nice(0) + 19, 19))
