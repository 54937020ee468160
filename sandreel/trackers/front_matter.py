"""The YAML at the top of a task file, and a project's settings, as Backlog.md writes them."""

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from sandreel.actors.errors import UsageError
from sandreel.actors.inputs import read_text

T = TypeVar("T")
LIMIT = 64 << 10

_BLOCK = re.compile(r"---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_PEOPLE = re.compile(r"^(?:assignee|reporter):.*(?:\n[ \t]*- .*)*", re.MULTILINE)
_NULLS = ("", "~", "null")
_DONE = ("done", "completed", "closed", "cancelled", "canceled")
_OPEN = ("", "todo", "inprogress", "open", "ready", "new", "backlog", "pending")


class FrontMatter(msgspec.Struct, frozen=True):
    id: str = ""
    title: str = ""
    status: str = ""
    priority: str = ""
    ordinal: str = ""
    dependencies: str | tuple[str, ...] = ()

    @property
    def needs(self) -> list[str]:
        listed = self.dependencies
        names = listed.split(",") if isinstance(listed, str) else listed
        return [name.strip() for name in names if name.strip()]


class Project(msgspec.Struct, frozen=True):
    """The `config.yml` of a Backlog.md project. Its last status means that a task is done."""

    statuses: tuple[str, ...] = ("To Do", "In Progress", "Done")
    default_status: str = ""
    priorities: tuple[str, ...] = ("critical", "high", "medium", "low")

    @property
    def done(self) -> str:
        return self.statuses[-1] if self.statuses else "Done"

    def is_done(self, status: str) -> bool:
        return _plain(status) in (_plain(self.done), *_DONE)

    def may_start(self, status: str) -> bool:
        usual = self.default_status or next(iter(self.statuses), "")
        return _plain(status) in (_plain(usual), *_OPEN)

    def rank(self, priority: str) -> int:
        """The most urgent has the lowest."""
        known = [*map(_plain, self.priorities), _plain(priority)]
        return known.index(_plain(priority))


def _plain(word: str) -> str:
    return re.sub(r"[\s_-]", "", word).casefold()


def read_project(tasks: Path) -> Project | None:
    """None unless `tasks` is the tasks folder of a Backlog.md project."""
    homes = [tasks.parent / "config.yml", tasks.parent.parent / "backlog.config.yml"]
    for file in filter(Path.is_file, homes if tasks.name == "tasks" else ()):
        subject = f"The file {file}"
        fields = _load(read_text(file, "file", LIMIT), subject, 1)
        if isinstance(fields, dict) and fields.keys() & {"project_name", "statuses"}:
            return _convert(fields, Project, subject)
    return None


def split(text: str, file: Path) -> tuple[FrontMatter, str]:
    """The front matter, and the rest. Prose between two rules is no front matter."""
    found = _BLOCK.match(text)
    if found and re.search(r"^[\w-]+:", found[1], re.MULTILINE):
        if len(found[1]) > LIMIT:
            raise UsageError(f"The front matter of {file} is over 64 KiB: make it smaller.")
        return _parse(found[1], file), text[found.end() :].strip()
    return FrontMatter(), text


@lru_cache(4096)  # A fleet reads the folder every few seconds, and PyYAML is slow.
def _parse(block: str, file: Path) -> FrontMatter:
    subject = f"The front matter of {file}"
    return _convert(_load(_as_yaml(block), subject, 2), FrontMatter, subject)


def _as_yaml(block: str) -> str:
    """Backlog.md allows `assignee: @name`, which YAML does not. Every position stays."""
    return _PEOPLE.sub(lambda people: people[0].replace("@", "_"), block)


def _load(text: str, subject: str, first_line: int) -> Any:
    try:
        # Every value is text, so that the ids 1.10 and 1.1 stay apart.
        return yaml.load(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        raise UsageError(f"{subject} is not valid YAML on line {line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError):
        raise UsageError(f"{subject} has a control character, or nests too deep.") from None


def _convert(fields: Any, kind: type[T], subject: str) -> T:
    if isinstance(fields, dict):
        fields = {key: value for key, value in fields.items() if value not in _NULLS}
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{subject} is wrong: {str(error).replace('`$.', '`')}.") from None


def with_status(text: str, status: str) -> str:
    """The text of a file that has a `status`, with nothing else changed."""
    found = _BLOCK.search(text)
    mapping = found and yaml.compose(_as_yaml(found[1]), yaml.BaseLoader)
    assert found and mapping
    value = [value for key, value in mapping.value if key.value == "status"][-1]
    start, end = (found.start(1) + mark.index for mark in (value.start_mark, value.end_mark))
    written = status if re.fullmatch(r"\w[\w ]*", status) else json.dumps(status)
    return text[:start] + written + text[start + len(text[start:end].rstrip()) :]
