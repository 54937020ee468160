"""Many agents streaming at once in one process, while one floods and some fall silent.

python -m benchmarks.crowd [--agents 1000]
"""

import argparse
import resource
import shlex
from collections import Counter
from pathlib import Path

import psutil
import trio

import sandreel
from benchmarks.common import AGENT, make_repo, scratch
from sandreel.events.agent import IdleKilled
from sandreel.events.commands import CommandExited, CommandOutput

IDLE = 10
SILENT = 50
SECONDS = 25
RESULT = '{"type":"result"}'
LINE = '{"type":"assistant","message":{"content":[{"type":"text","text":"Working."}]}}'


def talk_until(sign: Path) -> str:
    return f"until echo '{LINE}'; [ -e {shlex.quote(str(sign))} ]; do sleep 2; done"


class Crowd:
    def __init__(self, folder: Path, size: int) -> None:
        self.repo, self.size = make_repo(folder / "repo"), size
        self.all_there, self.over = folder / "all-there", folder / "over"
        self.streaming: set[int] = set()
        self.endings = Counter[tuple[str, str]]()
        self.killed_after: list[float] = []
        self.dead_after: list[float] = []
        self.flooded = 0

    async def one(self, number: int) -> None:
        role = "flooding" if not number else "silent" if number <= SILENT else "steady"
        flood = f"echo words 100000 | {shlex.quote(str(AGENT))} | grep -v result"
        script = {
            "flooding": f"{talk_until(self.all_there)}; "
            f"until [ -e {shlex.quote(str(self.over))} ]; do {flood}; done",
            "silent": f"{talk_until(self.all_there)}; exec sleep 600",
            "steady": talk_until(self.over),
        }[role]
        script += f"; echo '{RESULT}'"
        heard, killed = 0.0, False

        def watch(record: sandreel.Record) -> None:
            nonlocal heard, killed
            if isinstance(record.event, CommandOutput):
                heard = record.clock
                self.streaming.add(number)
                self.flooded += record.event.size if role == "flooding" else 0
            elif isinstance(record.event, IdleKilled):
                killed = True
                self.killed_after.append(record.clock - heard - IDLE)
            elif killed and isinstance(record.event, CommandExited):
                self.dead_after.append(record.clock - heard - IDLE)

        try:
            result = await sandreel.run(
                agent=sandreel.command(script, format="claude-code"),
                sandbox=sandreel.no_sandbox(),
                cwd=self.repo,
                prompt="Go.",
                env={"API_KEY": "sk-0123456789abcdef"},
                idle_timeout=IDLE,
                on_event=watch,
            )
        except sandreel.RunError as error:
            result = error.result
        self.endings[role, result.error.kind if result.error else result.status] += 1
        self.streaming.add(number)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            began = trio.current_time()
            for number in range(self.size):
                nursery.start_soon(self.one, number)
            while len(self.streaming) < self.size:
                await trio.sleep(0.5)
            print(f"{self.size} agents stream after {trio.current_time() - began:.0f} s")
            self.all_there.touch()
            await trio.sleep(SECONDS)
            helpers = await trio.to_thread.run_sync(helpers_megabytes)
            self.over.touch()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        print(f"Peak memory {peak:.0f} MB, and {helpers:.0f} MB in the processes that watch them")
        print(f"One agent flooded {self.flooded / 1e6:.0f} MB")
        killed, dead = max(self.killed_after), max(self.dead_after)
        print(
            f"At worst, an idle kill was {killed:.2f} s late, and seen through after {dead:.2f} s"
        )
        for (role, ending), count in sorted(self.endings.items()):
            print(f"{count} {role}: {ending}")


def helpers_megabytes() -> float:
    children = psutil.Process().children(recursive=True)
    ours = (
        child for child in psutil.process_iter(["name"]) if child.info["name"] == "sandreel-init"
    )
    return sum(child.memory_full_info().pss for child in set(ours) & set(children)) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000)
    # As in a usual terminal.
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    with scratch() as folder:
        trio.run(Crowd(folder, parser.parse_args().agents).run)


if __name__ == "__main__":
    main()
