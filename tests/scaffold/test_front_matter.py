"""Task files as Backlog.md writes them."""

import pytest

from sandreel.backlog.standing import Listed, with_dependencies
from sandreel.trackers import Folder, Task, TrackerError
from tests.support.repos import write

WRITTEN = """---
id: TASK-1.10
title: >-
  Cache the parsed
  files
status: To Do  # for now
assignee:
  - @ada
reporter: @bo
created_date: '2026-02-04 02:57'
labels: []
dependencies: []
priority: medium
---

## Description

status: not this one
"""
CONFIG = 'project_name: "P"\nstatuses: ["Inbox", "Review", "Shipped"]\ndate_format: yyyy-mm-dd\n'


def front(**fields):
    return "---\n" + "".join(f"{key}: {value}\n" for key, value in fields.items()) + "---\nText\n"


async def standings(root, files, folder="."):
    write(root, files)
    listed = with_dependencies([*map(Listed.of, await Folder(folder).open_tasks(root))])
    return {task.id: task.problem or task.on_hold or task.reason for task in listed}


@pytest.mark.parametrize("saved", [WRITTEN, "\ufeff" + WRITTEN.replace("\n", "\r\n")])
async def test_in_a_project_closing_changes_the_status_and_no_other_byte(tmp_path, saved):
    name, folder = "backlog/tasks/task-1.10 - Cache.md", Folder("backlog/tasks")
    write(tmp_path, {name: saved.encode(), "backlog/config.yml": CONFIG})
    [task] = await folder.open_tasks(tmp_path)
    body = "## Description\n\nstatus: not this one"
    assert task == Task("TASK-1.10", "Cache the parsed files", body)
    for _ in range(2):
        await folder.close_task(tmp_path, task)
    assert (tmp_path / name).read_bytes() == saved.replace("To Do", "Shipped").encode()
    assert await folder.open_tasks(tmp_path) == []


async def test_elsewhere_closing_moves_the_file_unless_its_text_was_edited(tmp_path):
    write(tmp_path, {"a.md": WRITTEN + "- [ ] Fast"})
    [task] = await Folder(".").open_tasks(tmp_path)
    write(tmp_path, {"a.md": WRITTEN + "More"})
    with pytest.raises(TrackerError, match="edited"):
        await Folder(".").close_task(tmp_path, task)
    write(tmp_path, {"a.md": WRITTEN.replace("To Do", "In Progress") + "- [x] Fast"})
    await Folder(".").close_task(tmp_path, task)
    assert [file.parent.name for file in tmp_path.rglob("*.md")] == ["done"]


async def test_the_status_says_which_are_open_and_the_priority_which_come_first(tmp_path):
    files = {
        "1.md": front(status="done"),
        "2.md": "Plain",
        "3.md": front(priority="low", status="In Progress"),
        "4.md": front(priority="High", ordinal=2000),
        "5.md": front(priority="high", ordinal=1000, status="null"),
        "6.md": front(status="Blocked", priority="medium"),
        "7.md": "---\nA rule above, and one below.\n---\nText",
    }
    found = await standings(tmp_path, files)
    assert list(found) == [*"546327"]
    assert {name: why for name, why in found.items() if why} == {"6": "Its status is Blocked."}


async def test_a_dependency_is_done_open_unknown_or_in_a_cycle(tmp_path):
    files = {
        "config.yml": CONFIG,
        "completed/task-1 - Old.md": front(id="TASK-1"),
        "tasks/done/2-moved.md": "Text",
        "tasks/task-3 - Shipped.md": front(id="TASK-3", status="Shipped"),
        "tasks/task-4 - Free.md": front(id="TASK-4", dependencies="[task-001, 2, 2-moved.md, 3]"),
        "tasks/task-5 - Next.md": front(id="TASK-5", dependencies="\n  - task-4", status="Inbox"),
        "tasks/lost.md": front(dependencies="[TASK-4, TASK-99]"),
        "tasks/a.md": front(dependencies="b"),
        "tasks/b.md": front(dependencies="[c]"),
        "tasks/c.md": front(dependencies="[a]"),
        "tasks/d.md": front(dependencies="[a]"),
        "tasks/self.md": front(dependencies="[self]"),
    }
    found = await standings(tmp_path, files, "tasks")
    assert (found["TASK-4"], found["TASK-5"]) == ("", "It waits for TASK-4.")
    assert "depends on TASK-99, but there is no such task" in found["lost"]
    assert found["a"] == found["b"] == found["c"] and "(a → b → c → a)" in found["a"]
    assert found["d"] == "It waits for a." and "(self → self)" in found["self"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (front(id="x", title="a: b"), "not valid YAML on line 3"),
        (front(dependencies="{a: b}"), "`dependencies`"),
        (front(labels="[" * 600), "nests too deep"),
        (front(title="x" * 70_000), "over 64 KiB"),
        (b"caf\xe9", "not UTF-8"),
        (front(id="good"), "bad.md and good.md have the same id"),
    ],
    ids=range(6),
)
async def test_a_bad_file_is_named_and_keeps_no_other_back(tmp_path, text, said):
    found = await standings(tmp_path, {"bad.md": text, "good.md": "Text", "other.md": "Text"})
    assert said in (found.get("bad") or found["good"]) and found["other"] == ""
