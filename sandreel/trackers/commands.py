"""A tracker that is two shell commands of the user's own."""

import os
import signal
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import trio

from sandreel.trackers.protocol import Task, TrackerError

LIST_LIMIT = 64 << 20

# Stdin is a pipe that closes however Sandreel ends, and then the command's group is killed.
# What a finished command has left running, such as the tracker's server, stays.
_WATCHED = """
exec 3<&0 </dev/null 4>&2 2>/dev/null
(read -r _ <&3; kill -s KILL 0) &
(exec sh -c "$1" 2>&4 3<&- 4>&-)
status=$?
kill -s KILL $!
wait $!
exit $status
"""


class _Listed(msgspec.Struct):
    """As `gh`, `glab` and `bd` print a task. GitLab's `id` is not the one that people use."""

    number: int | str | None = None
    iid: int | str | None = None
    id: int | str | None = None
    title: str | None = None
    body: str | None = None
    description: str | None = None


class _Envelope(msgspec.Struct):
    """What `bd` puts around its list under BD_JSON_ENVELOPE=1."""

    data: list[_Listed] | None


@dataclass(frozen=True, kw_only=True)
class Commands:
    """Two commands for `sh`, run in the repository's root with your own environment.

    `list_tasks` prints a JSON list of objects with `id`, `title` and `body`.
    `close` finds the id in `$TASK_ID`. Nothing of a task is ever pasted into a command.
    """

    list_tasks: str
    close: str
    timeout: float = 120

    async def open_tasks(self, root: Path) -> list[Task]:
        printed = await self._run(self.list_tasks, root, {})
        try:
            rows = msgspec.json.Decoder(list[_Listed] | _Envelope | None).decode(printed or "[]")
        except msgspec.DecodeError as error:
            raise TrackerError(
                f"`{self.list_tasks}` must print a JSON list of objects with id, title and body "
                f"({error})."
            ) from None
        tasks = []
        for row in (rows.data if isinstance(rows, _Envelope) else rows) or ():
            name = next((str(n) for n in (row.number, row.iid, row.id) if n is not None), "")
            # The closing command would take a leading dash for an option.
            if not name or name.startswith("-") or not name.isprintable():
                raise TrackerError(
                    f"`{self.list_tasks}` gave a task the id {name!r}; give each a printable id "
                    "that does not begin with a dash."
                )
            tasks.append(Task(name, row.title or name, row.body or row.description or ""))
        return tasks

    async def close_task(self, root: Path, task: Task) -> None:
        await self._run(self.close, root, {"TASK_ID": task.id})

    async def _run(self, command: str, root: Path, env: dict[str, str]) -> str:
        reading, writing = os.pipe()
        with (
            os.fdopen(reading, "rb") as lifeline,
            os.fdopen(writing, "wb"),
            # Files and not pipes, which a server that the command starts would hold open.
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
        ):
            with trio.move_on_after(self.timeout) as waiting:
                done = await trio.run_process(
                    ["sh", "-c", _WATCHED, "sh", command],
                    cwd=root,
                    env={**os.environ, **env},
                    stdin=lifeline,
                    stdout=stdout,
                    stderr=stderr,
                    check=False,
                    start_new_session=True,
                    deliver_cancel=_kill_group,
                )
            if waiting.cancelled_caught:
                raise TrackerError(
                    f"`{command}` took over {self.timeout:g} s; try it in {root}, "
                    "or raise the tracker's `timeout`."
                )
            stdout.seek(0)
            stderr.seek(0)
            printed = stdout.read(LIST_LIMIT + 1)
            if done.returncode:
                said = (stderr.read(1000).strip() or printed[:1000]).decode(errors="replace")
                raise TrackerError(
                    f"`{command}` exited with {done.returncode} ({' '.join(said.split())}); "
                    f"make it work in {root}."
                )
        if len(printed) > LIST_LIMIT:
            raise TrackerError(f"`{command}` printed over 64 MiB; have it list fewer tasks.")
        return printed.decode("utf-8-sig", errors="replace").strip()


async def _kill_group(process: trio.Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
