import json
import os
import signal
import subprocess

import pytest

from sandreel.trackers import Commands, Folder, Task, TrackerError
from tests.support.fork_server import python
from tests.support.repos import write
from tests.support.scenario import alive, wait_until


async def test_a_folder_is_read_in_order_as_people_save_it(tmp_path):
    files = {"10-c.md": "", "2-b.MD": "Plain", "1-a.md": b"\xef\xbb\xbf# Title\r\n\r\nBody\r\n"}
    write(tmp_path, files | {"README.md": "", ".hidden.md": "", "x.txt": "", "done/old.md": ""})
    assert await Folder(".").open_tasks(tmp_path) == [
        Task("1-a", "Title", "Body"),
        Task("2-b", "2-b", "Plain"),
        Task("10-c", ""),
    ]


async def test_a_task_may_be_named_readme_beside_the_folders_own(tmp_path):
    write(tmp_path, {"README.md": "About", "readme.md": "Mend it"})
    tasks = await Folder(".").open_tasks(tmp_path)
    ignores_case = len(list(tmp_path.iterdir())) == 1
    assert [task.body for task in tasks] == ([] if ignores_case else ["Mend it"])


async def test_closing_keeps_an_earlier_file_and_may_be_repeated(tmp_path):
    write(tmp_path, {"a.md": "new", "done/a.md": "old"})
    [task] = await Folder(".").open_tasks(tmp_path)
    for _ in range(2):
        await Folder(".").close_task(tmp_path, task)
    kept = {str(file.relative_to(tmp_path)): file.read_text() for file in tmp_path.rglob("*.md")}
    assert kept == {"done/a.md": "old", "done/a-2.md": "new"}


async def test_a_task_that_was_edited_meanwhile_stays_open(tmp_path):
    write(tmp_path, {"a.md": "One thing, and another"})
    with pytest.raises(TrackerError, match="edited"):
        await Folder(".").close_task(tmp_path, Task("a", "a", "One thing"))
    assert (tmp_path / "a.md").exists()


def test_every_id_has_a_valid_branch_of_its_own():
    ids = ["a", "A", "a b", "a-b", "a/b", "..", "é", "ü", "a.lock", "x" * 300, "x" * 301, "@{"]
    names = {Task(name, "").branch for name in ids}
    assert len({name.lower() for name in names}) == len(ids)
    for name in names:
        subprocess.run(["git", "check-ref-format", f"refs/heads/{name}"], check=True)


@pytest.mark.parametrize(
    ("row", "name"),
    [
        ({"number": 7, "title": "T", "body": "B"}, "7"),
        ({"id": 9001, "iid": 7, "title": "T", "description": "B", "labels": []}, "7"),
        ({"id": "bd-a1", "title": "T", "description": "B", "priority": 2}, "bd-a1"),
    ],
)
async def test_the_lists_of_gh_glab_and_bd_are_read(tmp_path, row, name):
    for document in ([row], {"schema_version": 1, "data": [row]}):
        write(tmp_path, {"list": json.dumps(document)})
        tasks = await Commands(list_tasks="cat list", close="true").open_tasks(tmp_path)
        assert tasks == [Task(name, "T", "B")]


@pytest.mark.parametrize("printed", ["", "[]", "null"])
async def test_an_empty_list_in_any_form_has_no_tasks(tmp_path, printed):
    assert await Commands(list_tasks=f"echo '{printed}'", close="true").open_tasks(tmp_path) == []


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("echo Log in first >&2; exit 4", "exited with 4 .Log in first"),
        ("echo 1 Fix it", "JSON list"),
        ("""echo '{"error": "No database"}'""", "JSON list"),
        ("""echo '[{"title": "T"}]'""", "printable id"),
        ("""echo '[{"id": "--all"}]'""", "dash"),
    ],
)
async def test_a_list_that_cannot_be_used_is_explained(tmp_path, command, said):
    with pytest.raises(TrackerError, match=said):
        await Commands(list_tasks=command, close="true").open_tasks(tmp_path)


def test_a_command_does_not_outlive_a_killed_sandreel(tmp_path):
    script = (
        "import trio; from sandreel.trackers import Commands\n"
        "trio.run(Commands(list_tasks='sleep $((86300 + 12)) & wait', close='').open_tasks, '.')"
    )
    with python(script, cwd=tmp_path) as process:
        try:
            wait_until(lambda: alive("sleep 86312"))
        finally:
            process.kill()
    wait_until(lambda: not alive("sleep 86312"))


async def test_a_server_that_a_command_starts_stays_and_its_stdin_is_empty(tmp_path):
    await Commands(list_tasks="cat; sleep 86313 & echo $! > pid", close="").open_tasks(tmp_path)
    wait_until(lambda: not alive("echo $! > pid"))
    assert alive("sleep 86313")
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)


async def test_a_command_that_hangs_is_killed_with_its_children(tmp_path):
    with pytest.raises(TrackerError, match="took over"):
        await Commands(list_tasks="sleep 86311 & wait", close="", timeout=0.2).open_tasks(tmp_path)
    wait_until(lambda: not alive("sleep 86311"))
