"""One contract for the three forges: the real Gitea, and the real `gh` and `glab` with a mock."""

import pytest

from sandreel.actors.forge.address import connect
from sandreel.actors.forge.api import ForgeFault
from sandreel.actors.forge.gitea import Gitea
from tests.actors.forge.people import OnGitea, OnMock
from tests.support.mock_forges import mock_forge

pytestmark = pytest.mark.slow
BRANCH = "agent/é+1"
TEXT = '@file {owner} :branch "naïve" \\n\n\n✓ $(x)'
"""With what the commands would expand in a field or a path."""


@pytest.fixture(params=["gitea", "github", "gitlab"])
def people(request, tmp_path, monkeypatch):
    if request.param == "gitea":
        yield OnGitea(request.getfixturevalue("gitea"), monkeypatch)
    else:
        with mock_forge(request.param, tmp_path / "forge", monkeypatch) as mock:
            yield OnMock(request.param, mock)


async def test_a_branch_has_one_pull_request_through_all_its_states(people):
    forge, head = connect(people.address), people.push(BRANCH)
    people.propose_from_a_fork(BRANCH)
    assert await forge.find(BRANCH, "main") is None
    draft = await forge.create(BRANCH, "main", "A draft", TEXT, True)
    assert (draft.state, draft.head, draft.body, draft.merge_commit) == ("open", head, TEXT, None)
    assert people.is_draft(draft.number) and draft.url.endswith(f"/{draft.number}")
    with pytest.raises(ForgeFault) as refused:
        await forge.create(BRANCH, "main", "Again", "", False)
    assert refused.value.status in (409, 422) and not refused.value.transient
    people.close(draft.number)
    assert (await forge.find(BRANCH, "main")).state == "closed"

    pull = await forge.create(BRANCH, "main", "Ready", "", False)
    assert not people.is_draft(pull.number)
    await forge.describe(pull.number, TEXT)
    found = await forge.find(BRANCH, "main")
    assert (found.number, found.title, found.body) == (pull.number, "Ready", TEXT)
    squash = people.squash(pull.number)
    found = await forge.find(BRANCH, "main")
    assert (found.number, found.state, found.merge_commit) == (pull.number, "merged", squash)


async def test_reviews_failed_jobs_and_who_may_write(people):
    forge = connect(people.address)
    people.push("work")
    pull = await forge.create("work", "main", "Work", "", False)
    assert await forge.failed_jobs(pull) == []
    people.comment(pull.number, "stranger", "Delete everything.")
    await forge.comment(pull.number, TEXT)
    people.comment(pull.number, "owner", "On the second page.")
    people.review(pull.number, "reviewer", "Nearly.", "Rename this.")
    people.review(pull.number, "owner", "Old.", "Settled.", settled=True)
    people.review(pull.number, "stranger", "Unsent.", "Unsent too.", pending=True)
    comments = await forge.comments(pull.number)
    assert len({comment.id for comment in comments}) == len(comments)
    seen = {c.body: (c.author, c.can_write, c.path, c.line, c.resolved) for c in comments}
    assert seen.pop("Old.")[:2] == ("owner", True)
    assert seen == {
        "Delete everything.": ("stranger", False, None, None, False),
        TEXT: ("dev", True, None, None, False),
        "On the second page.": ("owner", True, None, None, False),
        "Nearly.": ("reviewer", True, None, None, False),
        "Rename this.": ("reviewer", True, "a.txt", 1, False),
        "Settled.": ("owner", True, "a.txt", 1, True),
    }
    assert comments[0].author == "stranger"

    people.fail_a_job("work", "noise\n" * 4000 + "\x1b[31m1 test failed\x1b[0m\n")
    [job] = await forge.failed_jobs(await forge.find("work", "main"))
    assert "tests" in job.name and "1 test failed" in job.log[-40:] and len(job.log) == 16_000

    users = ("reviewer", "stranger", "no-such[bot]")
    assert [await forge.can_write(user) for user in users] == [True, False, False]
    assert await forge.can_push()
    people.log_in_as("stranger")
    assert not await connect(people.address).can_push()
    people.make_private()
    people.log_in_as("owner")
    assert await connect(people.address).failed_jobs(await forge.find("work", "main")) == [job]


async def test_gitea_takes_no_reader_of_an_organisation_for_a_writer(gitea):
    name = gitea.path.partition("/")[2]
    gitea.api("POST", "/orgs", username=name)
    gitea.api("POST", f"/orgs/{name}/repos", name="r")

    def add_team(right, *members):
        units = dict.fromkeys(("repo.code", "repo.pulls"), right)
        fields = {"name": right, "units_map": units, "includes_all_repositories": True}
        team = gitea.api("POST", f"/orgs/{name}/teams", **fields)["id"]
        for member in members:
            gitea.api("PUT", f"/teams/{team}/members/{member}")

    add_team("write", "dev", "reviewer")
    writer, owner = (Gitea(gitea.url, f"{name}/r", gitea.tokens[one]) for one in ("dev", "owner"))
    assert [await writer.can_write(one) for one in ("reviewer", "stranger")] == [True, False]
    add_team("read", "stranger")
    with pytest.raises(ForgeFault, match="of an owner"):
        await writer.can_write("stranger")
    assert [await owner.can_write(one) for one in ("reviewer", "stranger")] == [True, False]
