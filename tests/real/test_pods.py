"""A real CLI in a real pod. Only the model is scripted."""

import os

import pytest

from sandreel import run
from tests.real.test_runs import files_with
from tests.support.clis import KEY, installation, real_agent
from tests.support.cluster import kubectl, pods_of
from tests.support.engines import sandbox_named
from tests.support.model import COMMIT, Script, scripted_model
from tests.support.repos import git

pytestmark = [pytest.mark.slow, pytest.mark.in_cluster]
NODE = "10.200.0.1"


def showing(program):
    """A template. The restricted standard lets a pod see a node's file only through a claim."""
    name, size = f"cli-{os.urandom(4).hex()}", {"storage": "1Gi"}
    both = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
    specs = {
        "PersistentVolume": {"capacity": size, "hostPath": {"path": str(program)}},
        "PersistentVolumeClaim": {"resources": {"requests": size}, "volumeName": name},
    }
    for kind, spec in specs.items():
        body = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec | both}
        kubectl("create", "-f", "-", body=body)
    volume = {"name": "cli", "persistentVolumeClaim": {"claimName": name, "readOnly": True}}
    agent = {"volumeMounts": [{"name": "cli", "mountPath": "/usr/local/bin/claude"}]}
    return {"spec": {"volumes": [volume], "containers": [agent]}}


async def test_claude_code_commits_in_one_pod_and_goes_on_talking_in_another(repo):
    claude = (installation() / "bin/claude").resolve()
    sandbox = sandbox_named("kubernetes", pod_template=showing(claude))
    script = Script(f"{COMMIT} && echo in $(hostname) with $ANTHROPIC_API_KEY")
    with scripted_model(script) as model:
        agent = real_agent("claude-code", model.url)
        first = await run(cwd=repo, agent=agent, sandbox=sandbox, prompt="Create hello.txt.")
        assert (first.status, first.warnings) == ("completed", [])
        assert model.heard(f"in sandreel-{first.run_id}-")
        assert KEY in model.requests[-1].headers.values()
        assert first.commits == [git(repo, "rev-parse", "main")]

        model.script = Script(COMMIT.replace("hello", "again"))
        await first.resume("Once more.")
        assert model.heard("Create hello.txt.") and (repo / "again.txt").exists()
    assert files_with(KEY, repo) == pods_of(repo) == []
