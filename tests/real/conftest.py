"""Runs each test here again in a network namespace with no way out, and an empty environment.

The real CLIs then reach only the scripted model, and see no key or setting of this machine's.
A test marked `in_engine` joins the test engine's namespace, which its containers can share;
with `remote=True`, the remote engine's.
One marked `in_cluster` joins the cluster's, where pods reach the nodes' addresses.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.real.sealed import run_sealed
from tests.support import clis, engines, quick_start
from tests.support.model import scripted_model

SEALED = "SANDREEL_TEST_SEALED"
SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"


def network_for(item):
    """The process whose network namespace the test joins, or None for a new one."""
    if sys.platform != "linux" or os.getuid() != 0:
        clis.unavailable("The real CLIs run in a network namespace, which needs root on Linux.")
    if marker := item.get_closest_marker("in_engine"):
        if marker.kwargs.get("remote"):
            engines.require("remote-docker")
            pid = Path(os.environ["DOCKER_CERT_PATH"]).with_name("run") / "remote-dockerd.pid"
            return pid.read_text().strip()
        engines.require("docker")
        return os.environ["SANDREEL_TEST_NETNS_PID"]
    if item.get_closest_marker("in_cluster"):
        engines.require("kubernetes")
        return os.environ["SANDREEL_TEST_CLUSTER_NETNS_PID"]
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if SEALED in os.environ:
        assert not has_default_route()
        quick_start.prepare(clis.installation())
        return None
    agents = clis.installation()
    kept = ("SANDREEL_TEST_", "SANDREEL_REQUIRE_", "DOCKER_HOST", "DOCKER_TLS", "DOCKER_CERT")
    env = {name: value for name, value in os.environ.items() if name.startswith(kept)}
    env |= {SEALED: "1", "SANDREEL_TEST_AGENTS": str(agents), "LANG": "C.UTF-8"}
    env["PATH"] = f"{agents}/bin:{Path(sys.executable).parent}:{SYSTEM_PATH}"
    root, network = pyfuncitem.config.rootpath, network_for(pyfuncitem)
    folder = pyfuncitem.funcargs["tmp_path_factory"].mktemp("s")
    status, output = run_sealed(pyfuncitem.nodeid, root, env, network, folder)
    summary = output.strip().rpartition("\n")[2]
    if status == 0 and summary.startswith("1 skipped"):
        pytest.skip(output)
    if status or not re.search(r"^1 passed", output, re.MULTILINE):
        pytest.fail(output, pytrace=False)
    return True


def has_default_route():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    return any(route.split()[1] == "00000000" for route in routes)


@pytest.fixture
def model():
    with scripted_model() as model:
        yield model
