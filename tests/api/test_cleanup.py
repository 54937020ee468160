"""What `gc` finds on an engine that shares no disk with us."""

import pytest

from sandreel.actors.sandbox.backends.docker.engine import connect
from tests.support.engines import sandbox_named
from tests.support.scenario import cli_json, run

pytestmark = pytest.mark.slow


async def test_a_container_that_never_started_goes_though_its_run_ended_well(repo):
    sandbox = sandbox_named("docker", shared_disk=False)
    result = await run(repo, "fin ok", sandbox=sandbox)
    client = (await connect(sandbox.name, sandbox.host)).client

    def create(owner):
        labels = sandbox._labels(owner, repo)
        return client.create_container(sandbox.image, "true", labels=labels)["Id"]

    def present():
        return {one["Id"] for one in client.containers(all=True)} & {left, unknown}

    left, unknown = create(result.run_id), create("a-run-with-no-log-here")
    try:
        cli_json(repo, "gc", "--dry-run")
        assert present() == {left, unknown}
        assert len(cli_json(repo, "gc")["containers"]) == 1
        assert present() == {unknown}
    finally:
        for container in present():
            client.remove_container(container)
