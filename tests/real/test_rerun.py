"""Real CLIs run again on the recorded answers, with the scripted model stopped."""

import pytest

import sandreel
from tests.support.clis import NAMES, real_agent
from tests.support.engines import sandbox_named
from tests.support.model import scripted_model
from tests.support.repos import git
from tests.support.rerun_jobs import rich_job

pytestmark = pytest.mark.slow


async def record(repo, name, script, agent=None, **options):
    """The model is gone when this returns."""
    options.setdefault("sandbox", sandbox_named("bubblewrap"))
    with scripted_model(script) as model:
        agent = real_agent(name, model.url, **agent or {})
        try:
            return await sandreel.run(cwd=repo, agent=agent, prompt="Go.", **options)
        except sandreel.RunError as error:
            return error.result


@pytest.mark.parametrize("name", NAMES)
async def test_a_rich_job_comes_to_the_same_tree(name, repo):
    job = rich_job(name)
    original = await record(repo, name, job)
    assert original.status == "completed"
    assert (repo / "pong.txt").read_text() == "pong\n" and (repo / "b.txt").exists()
    branches = git(repo, "branch", "--verbose")

    again = await sandreel.rerun(original.log, cwd=repo)
    assert again.same and (again.difference, again.parted, again.warnings) == (None, None, ())
    assert again.verdict.served == again.verdict.turns == len(job.steps) + 1
    assert git(repo, "diff", "main", again.saved_ref) == ""
    assert git(repo, "branch", "--verbose") == branches
