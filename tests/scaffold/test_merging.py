from types import SimpleNamespace

from sandreel.actors.git.repository import Repository
from sandreel.backlog.merging import Merging
from tests.support.repos import commit, git


async def test_a_branch_with_no_work_has_none_though_another_lands_meanwhile(repo, monkeypatch):
    merging = Merging(SimpleNamespace(_repository=await Repository.discover(repo)), "main")
    merged_tree = merging._merged_tree

    async def and_then_another_lands(*commits):
        tree = await merged_tree(*commits)
        commit(repo, {"theirs": ""})
        return tree

    monkeypatch.setattr(merging, "_merged_tree", and_then_another_lands)
    git(repo, "branch", "idle")
    assert await merging._compare("idle") == "same"
