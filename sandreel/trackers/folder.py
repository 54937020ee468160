"""A tracker that is a folder of Markdown files."""

import itertools
import math
import os
import re
import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import trio
from msgspec.structs import replace

from sandreel.actors.errors import UsageError, describe_os_error
from sandreel.actors.inputs import read_text
from sandreel.trackers.front_matter import FrontMatter, Project, read_project, split, with_status
from sandreel.trackers.protocol import Task, TrackerError

TASK_LIMIT = 1 << 20


@dataclass(frozen=True)
class _File:
    path: Path
    task: Task
    front: FrontMatter


@dataclass(frozen=True)
class Folder:
    """A Markdown file for each task, committed or not. Closing moves it to `done/`.

    In a Backlog.md project, closing sets its status.
    """

    path: str = ".sandreel/tasks"
    poll_seconds: ClassVar[float] = 1

    async def open_tasks(self, root: Path) -> list[Task]:
        if not (root / self.path).is_dir():
            raise TrackerError(f"There is no folder {root / self.path}; make it, and add tasks.")
        return await trio.to_thread.run_sync(_open_tasks, root / self.path)

    async def close_task(self, root: Path, task: Task) -> None:
        project = read_project(root / self.path)
        for file in _files(root / self.path):
            if file.task.id != task.id or (project or Project()).is_done(file.front.status):
                continue
            if file.task.digest != task.digest:
                raise TrackerError(
                    f"{file.path} was edited meanwhile; start again to have that done."
                )
            try:
                if project and file.front.status:
                    _set_status(file.path, project.done)
                else:
                    _move_to_done(file.path)
            except OSError as error:
                raise TrackerError(describe_os_error(error)) from error


def _open_tasks(folder: Path) -> list[Task]:
    found = read_project(folder)
    project, files = found or Project(), _files(folder)
    undone = [file for file in files if not project.is_done(file.front.status)]
    closed = [file for file in files if project.is_done(file.front.status)]
    if any(file.front.needs for file in undone):
        closed += _files(folder / "done") + (_files(folder.parent / "completed") if found else [])
    by_id: defaultdict[str, list[_File]] = defaultdict(list)
    for file in undone:
        by_id[file.task.id].append(file)
    names, tasks = _Names(undone, closed), []
    for file in sorted(undone, key=lambda file: _urgency(file.front, project)):
        first, *others = by_id[file.task.id]
        if file is not first:
            continue
        task, status = names.resolve(file), file.front.status
        if others:
            both = f"{first.path.name} and {others[0].path.name}"
            task = replace(task, problem=f"{both} have the same id; change one.")
        if not project.may_start(status):
            task = replace(task, on_hold=f"Its status is {status}.")
        tasks.append(task)
    return tasks


class _Names:
    """A dependency names a task by its id or its file, or else by the number that it has."""

    def __init__(self, undone: list[_File], closed: list[_File]) -> None:
        self._named: defaultdict[str, set[str]] = defaultdict(set)
        self._numbered: defaultdict[str, set[str]] = defaultdict(set)
        for files, is_open in ((undone, True), (closed, False)):
            for file in files:
                ids = [file.task.id] if is_open else []
                for name in (file.task.id, file.path.stem, file.path.name):
                    self._named[_spelling(name)].update(ids)
                if start := re.match(r"([a-z]+-)?([0-9]+(\.[0-9]+)*)\b", _spelling(file.task.id)):
                    self._numbered[start[0]].update(ids)
                    self._numbered[start[2]].update(ids)

    def resolve(self, file: _File) -> Task:
        """With the ids of the open tasks that it depends on."""
        ids, unknown = list[str](), []
        for name in file.front.needs:
            found = self._named.get(_spelling(name), self._numbered.get(_spelling(name)))
            if found is None:
                unknown.append(name)
            ids += sorted(found or ())
        task = replace(file.task, depends_on=tuple(dict.fromkeys(ids)))
        if unknown:
            problem = (
                f"It depends on {', '.join(unknown)}, but there is no such task; "
                f"correct `dependencies` in {file.path.name}."
            )
            return replace(task, problem=problem)
        return task


def _spelling(name: str) -> str:
    """To Backlog.md, TASK-007 is task-7."""
    return re.sub(r"(?<![0-9])0+(?=[0-9])", "", name.casefold())


def _urgency(front: FrontMatter, project: Project) -> tuple[int, float]:
    ordinal = math.inf
    with suppress(ValueError):
        ordinal = float(front.ordinal)
    return project.rank(front.priority), ordinal


def _files(folder: Path) -> list[_File]:
    paths = [path for path in folder.glob("[!.]*.[mM][dD]") if path.is_file()]
    # A folder has one README, so a readme.md beside README.md is a task about one.
    readmes = sorted(path for path in paths if path.stem.lower() == "readme")
    files = map(_read, sorted(set(paths) - set(readmes[:1]), key=_by_number))
    # One may have been closed, or renamed by an editor, since the folder was listed.
    return [file for file in files if not file.task.problem or file.path.exists()]


def _by_number(file: Path) -> tuple[str, str]:
    """So that 2-b comes before 10-a."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), file.stem.lower()), file.name


def _read(path: Path) -> _File:
    try:
        front, text = split(read_text(path, "task file", TASK_LIMIT).strip(), path)
    except UsageError as error:  # One file's fault does not keep the other tasks back.
        return _File(path, Task(path.stem, path.stem, problem=str(error)), FrontMatter())
    name = " ".join(front.id.split()) or path.stem
    first, _, rest = text.partition("\n")
    if front.title:
        task = Task(name, " ".join(front.title.split()), text)
    elif heading := re.match(r"#+\s+(.+)", first):
        task = Task(name, heading[1].strip(), rest.strip())
    else:
        task = Task(name, name if text else "", text)
    return _File(path, task, front)


def _move_to_done(file: Path) -> None:
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (file.parent / "done" / f"{file.stem}{end}{file.suffix}" for end in endings)
    free = next(name for name in names if not os.path.lexists(name))
    free.parent.mkdir(exist_ok=True)
    file.rename(free)


def _set_status(file: Path, status: str) -> None:
    file = file.resolve()
    new = file.with_name(".sandreel-closing")
    new.write_bytes(with_status(file.read_bytes().decode(), status).encode())
    shutil.copymode(file, new)
    new.replace(file)
