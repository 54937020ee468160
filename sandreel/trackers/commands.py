"""A tracker that is two shell commands of the user's own."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from sandreel.actors.host_command import run_on_host
from sandreel.trackers.protocol import Task, TrackerError

LIST_LIMIT = 64 << 20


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
        done = await run_on_host(
            command, root, timeout=self.timeout, env=env, stdout_limit=LIST_LIMIT + 1
        )
        if done is None:
            raise TrackerError(
                f"`{command}` took over {self.timeout:g} s; try it in {root}, "
                "or raise the tracker's `timeout`."
            )
        if done.code:
            said = (done.stderr.strip() or done.stdout)[:1000].decode(errors="replace")
            raise TrackerError(
                f"`{command}` exited with {done.code} ({' '.join(said.split())}); "
                f"make it work in {root}."
            )
        if len(done.stdout) > LIST_LIMIT:
            raise TrackerError(f"`{command}` printed over 64 MiB; have it list fewer tasks.")
        return done.stdout.decode("utf-8-sig", errors="replace").strip()
