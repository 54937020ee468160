"""Logs and workspaces outlive what users do to a checkout."""

import errno
import os
import shutil
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import pytest

import sandreel
from sandreel.actors import store, work_folders
from sandreel.actors.errors import UsageError
from sandreel.actors.folders import runs_folder
from tests.cli.test_operating import crash, hanging
from tests.support.engines import EACH_KIND, configure, sandbox_named
from tests.support.repos import git, make_repo, write
from tests.support.scenario import cli, cli_json, finish, logs, run

pytestmark = pytest.mark.crashes

OLD_STORE = Path(__file__).parents[1] / "data/store-0.1.0.tar.gz"
"""A repository in which Sandreel 0.1.0 completed one run, and was killed during another."""
OLD_FLEETS = OLD_STORE.with_name("fleets-0.1.0.tar.gz")
"""One in which it was killed in the second of three tasks: of a task file, and of a script."""
UNSAVED = "work committed; echo e > edited; tool wait; sleep 600"


def waits_for(gate):
    return f'work a; echo b > b; tool wait; until [ -e {gate} ]; do sleep 0.2; done; fin "$DONE"'


def documented(repo):
    return {log.parent.name: log.read_bytes() for log in repo.glob(".sandreel/runs/*/events.jsonl")}


def assert_saved(repo, ref):
    assert git(repo, "show", f"{ref}:edited") == "e" and git(repo, "show", f"{ref}^:committed")


@pytest.mark.parametrize("tidy", ["clean -xffd", pytest.param("stash -a", marks=pytest.mark.slow)])
def test_tidying_the_checkout_or_a_copy_takes_no_log_and_no_live_workspace(repo, tmp_path, tidy):
    process = hanging(repo, waits_for(tmp_path / "go"))
    [workspace] = repo.glob(".sandreel/runs/*/work/tree")
    assert ".git" not in workspace.resolve().parts
    copy = shutil.copytree(repo, tmp_path / "copy", symlinks=True)
    assert cli_json(copy, "gc", "--discard-work")["workspaces"] == []
    git(repo, *tidy.split())
    (tmp_path / "go").touch()
    finish(process)
    assert (repo / "a").exists() and (repo / "b").exists() and len(documented(repo)) == 1
    before = documented(repo)
    git(repo, *tidy.split())
    cli(repo, "verify", f".sandreel/runs/{next(iter(before))}/events.jsonl")
    assert documented(repo) == before and git(repo, "status", "--porcelain") == ""


async def test_each_worktree_has_its_own_runs_and_no_workspace_stays(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("SANDREEL_WORK_DIR", str(tmp_path / "workspaces"))
    write(repo, {".git/info/exclude": "mine"})
    git(repo, "worktree", "add", "-q", "-b", "other", other := tmp_path / "other")
    here, there = await run(repo, ":"), await run(other, "work b")
    git(other, "clean", "-xfd")
    git(repo, "worktree", "move", other, other := tmp_path / "moved")
    assert [one["id"] for one in cli_json(other, "ls")] == [*documented(other)] == [there.run_id]
    assert [*documented(repo)] == [here.run_id] and git(other, "status", "--porcelain") == ""
    assert (repo / ".git/info/exclude").read_text() == "mine\n/.sandreel/runs\n"
    assert list((tmp_path / "workspaces").iterdir()) == []


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.setenv("SANDREEL_WORK_DIR", str(tmp_path / "workspaces"))
    (repo := tmp_path / "old").mkdir()
    subprocess.run(["tar", "-xzof", OLD_STORE], cwd=repo, check=True)
    return repo


def test_an_old_store_moves_whole_and_its_crashed_run_goes_on(old):
    before = documented(old)
    assert sorted(one["status"] for one in cli_json(old, "ls")) == ["completed", "crashed"]
    git(old, "clean", "-xffd")
    git(old, "branch", "go")
    result = cli_json(old, "resume")
    assert result["status"] == "completed" and (old / "b").exists()
    assert_saved(old, result["warnings"][0].removesuffix(".").split()[-1])
    assert before.items() < documented(old).items()


@pytest.mark.parametrize(
    ("fleet", "tasks"),
    [("a679b2e150", "abc"), pytest.param("aa831646d6", "xyz", marks=pytest.mark.slow)],
    ids=["task file", "script"],
)
def test_an_old_crashed_fleet_goes_on_and_lands_each_task_once(tmp_path, fleet, tasks):
    (repo := tmp_path / "old").mkdir()
    subprocess.run(["tar", "-xzof", OLD_FLEETS], cwd=repo, check=True)
    before = documented(repo)
    again = cli(repo, "fleet", "prompt.md", "--tasks", "tasks.csv", status=2)
    assert "1 of 3 done" in again.stderr
    git(repo, "branch", "go")
    result = cli_json(repo, "resume", fleet)
    assert [one["status"] for one in result["runs"]] == ["completed"] * 3
    assert [(repo / task).read_text() for task in tasks] == [f"{task}\n" for task in tasks]
    [warning] = result["runs"][1]["warnings"]
    assert git(repo, "show", f"{warning.removesuffix('.').split()[-1]}:draft") == "draft"
    assert before.items() < documented(repo).items()


@pytest.mark.parametrize("other_disk", [False, True])
def test_a_move_that_is_cut_short_at_any_step_is_finished_later(old, tmp_path, other_disk):
    before, steps = documented(old), 0
    while True:
        repo = shutil.copytree(old, tmp_path / f"cut-{steps}", symlinks=True)
        was_cut = _move_until(repo, steps, other_disk)
        store.open_store(repo)
        git(repo, "clean", "-xffd")
        store.open_store(repo)
        assert documented(repo) == before
        [folder] = filter(None, (work_folders.existing_work_folder(repo, id) for id in before))
        assert (folder / "tree/edited").read_text() == "e\n" and ".git" not in folder.parts
        if not was_cut:
            break
        steps += 1
    assert steps >= 6


def _move_until(repo, steps, other_disk):
    """Move the store, and die before the rename of that number."""
    left = iter(range(steps))

    def rename(source, target):
        if next(left, None) is None:
            raise SystemExit
        if other_disk and source.parent != Path(target).parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        os.replace(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "rename", rename)
        patch.setattr(Path, "replace", rename)
        patch.setattr(os, "sync", lambda: None)
        try:
            store.open_store(repo)
        except SystemExit:
            return True
    return False


def test_logs_that_git_tracks_stay_in_the_checkout(old):
    git(old, "add", "--force", *old.glob(".sandreel/runs/*/events.jsonl"))
    assert len(cli_json(old, "ls")) == 2 and git(old, "diff", "--name-only") == ""


async def test_logs_that_the_user_sent_to_another_disk_stay_there(old, tmp_path):
    (old / ".sandreel/runs").rename(tmp_path / "disk")
    (old / ".sandreel/runs").symlink_to(tmp_path / "disk")
    store.open_store(old)
    git(old, "clean", "-xfd")
    await run(old, ":")
    assert len(list(tmp_path.glob("disk/*/events.jsonl"))) == len(documented(old)) == 3


@pytest.mark.parametrize("kind", EACH_KIND[1:])
def test_a_renamed_repository_keeps_a_crashed_runs_work(repo, tmp_path, kind):
    configure(repo, kind)
    crash(hanging(repo, UNSAVED, sandbox=kind))
    repo = repo.rename(tmp_path / "renamed")
    [ref] = cli_json(repo, "gc")["saved"].values()
    assert_saved(repo, ref)


def test_a_run_whose_repository_is_renamed_under_it_is_resumed_without_its_agent(repo, tmp_path):
    process = hanging(repo, f"echo >> {tmp_path}/paid; " + waits_for(tmp_path / "go"))
    repo = repo.rename(tmp_path / "renamed")
    (tmp_path / "go").touch()
    finish(process, 1)
    assert cli_json(repo, "resume")["status"] == "completed"
    assert (repo / "b").exists() and (tmp_path / "paid").read_text() == "\n"


async def test_gc_deletes_no_folder_just_because_a_log_links_to_it(repo, tmp_path):
    write(tmp_path, {"documents/thesis": "mine"})
    result = await run(repo, ":")
    result.log.with_name("work").symlink_to(tmp_path / "documents")
    cli(repo, "gc", "--discard-work", "--logs-older-than", 0)
    assert (tmp_path / "documents/thesis").exists() and logs(repo) == []


async def test_links_that_a_crash_left_without_a_workspace_are_removed(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("SANDREEL_WORK_DIR", str(tmp_path / "workspaces"))
    result = await sandreel.run(
        cwd=repo, prompt="p", agent=sandreel.command("true"), sandbox=sandreel.no_sandbox()
    )
    link = runs_folder(repo) / result.run_id / "work"
    for links, command in product((1, 2), (["gc"], ["resume", result.run_id])):
        work_folders.make_work_folder(repo, result.run_id)
        link.readlink().rmdir()
        if links == 1:
            link.unlink()
        cli_json(repo, *command)
        assert not link.is_symlink(), (links, command)
        assert not list((tmp_path / "workspaces").iterdir()), (links, command)


def test_gc_names_a_workspace_whose_repository_is_gone(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("SANDREEL_WORK_DIR", str(tmp_path / "workspaces"))
    (runs_folder(repo) / "a1").mkdir(parents=True)
    work_folders.make_work_folder(repo, "a1")
    folder = work_folders.work_folder(repo, "a1")
    shutil.rmtree(repo)
    [warning] = cli_json(make_repo(tmp_path / "other"), "gc", "--discard-work")["warnings"]
    assert str(folder) in warning and folder.is_dir()


def test_workspaces_are_never_in_the_repository_and_need_no_home(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("SANDREEL_WORK_DIR", str(repo / "work"))
    with pytest.raises(UsageError, match=r"inside the repository.*SANDREEL_WORK_DIR"):
        work_folders.usable_place(repo)
    monkeypatch.delenv("SANDREEL_WORK_DIR")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert work_folders.usable_place(repo).is_relative_to(tmp_path / "home")
    for home in (os.devnull, repo):
        monkeypatch.setenv("HOME", str(home))
        assert work_folders.usable_place(repo) == tmp_path / f"sandreel-{os.geteuid()}"


@pytest.mark.parametrize("kind", EACH_KIND[1:])
async def test_a_mount_of_the_git_folder_shows_no_log(repo, tmp_path, kind):
    git(repo, "worktree", "add", "-q", "-b", "other", other := tmp_path / "other")
    await run(other, "true")
    for folder in (repo / ".git").glob("**/sandreel/"):  # So that only the cover is in the way.
        subprocess.run(["chmod", "-R", "a+rwX", folder], check=True)
    look = "find /git -name HEAD -o -name runs -o -name 'events*' > seen; git add seen"
    script = f'{look}; git commit -qm Look; touch /git/sandreel/planted; fin "$DONE"'
    await run(repo, script, sandbox=sandbox_named(kind, mounts=[".git:/git:rw"]))
    seen = (repo / "seen").read_text().split()
    assert "/git/HEAD" in seen and {Path(path).name for path in seen} == {"HEAD"}
    assert not (repo / ".git/sandreel/planted").exists()
