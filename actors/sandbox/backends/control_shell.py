"""The control shell of a container, whoever runs that: it signals commands for us.

The shell reads requests from its stdin. It uses builtins only, so it works at the process limit.

No engine can kill an exec, so each command's processes carry a tag: their limit on resident
memory, set to terabytes. Linux ignores that limit, but it is inherited, it survives `setsid` and an
emptied environment, and it can be read without the right to trace. Where /proc shows no limits, as
in some versions of gVisor, the tag is a variable in the environment.

On another machine, the container also holds a lease, which each request renews: a supervisor that
loses power closes no connection.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol

import trio

from sandreel.actors.errors import SandboxError
from sandreel.actors.sandbox.protocol import Command

ANSWER_SECONDS = 20.0
BEAT_SECONDS = 10.0
LEASE_SECONDS = 60
RECONNECT_SECONDS = 3
"""How long a lease outlasts the shell that held it."""

# Both scripts take the file in $lease, if there is one, and its length in $term. The file is
# written in place, so that it is never empty and needs no more room. Stderr stays open: once an
# exec has closed it, containerd ends its stdin.
SERVE = """
exec 3>&2 2>/dev/null
renew() {
    [ "$lease" ] && read -r now _ </proc/uptime && echo "$$ $((${now%.*} + $1))" 1<>"$lease"
}
if [ -e /proc/self/limits ]; then
    tagged() {
        while read -r _ what _ _ tag _; do [ "$what" = resident ] && break; done <"$1/limits" &&
            case $tag in "$one" | "$other") ;; *) false ;; esac
    }
else
    tagged() {
        while IFS= read -r line || [ "$line" ]; do
            case $line in *"SANDREEL_TAG=$((one >> 10))."* | *"SANDREEL_TAG=$((other >> 10))."*)
                return 0
            esac
            line=
        done <"$1/environ"
        false
    }
fi
renew "$term"
echo 0 0
while read -r signal one other; do
    found=0 killed=0
    if [ "$signal" = end ]; then
        kill -KILL -1
        echo 0 0
        renew 0
        kill -KILL -1
        exit
    fi
    renew "$term"
    for process in /proc/[0-9]*; do
        tagged "$process" && found=1 && kill -"$signal" "${process#/proc/}"
    done
    for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
        while read -r what count; do [ "$what" = oom_kill ] && killed=$count; done <"$file"
    done
    echo "$found $killed"
done
"""

# Returns once the lease is over. `command eval` outlives a fork that fails at the process limit.
AWAIT_EXPIRY = f"""
exec 2>/dev/null
clock() {{ read -r now _ </proc/uptime; now=${{now%.*}}; }}
clock
expiry=$((now + term)) held=$now
while [ "$now" -lt "$expiry" ]; do
    command eval 'command -p sleep 1'
    clock
    if read -r holder expires <"$lease"; then
        expiry=$expires
        kill -0 "$holder" && held=$now
        [ $((now - held)) -gt {RECONNECT_SECONDS} ] && break
    else
        held=$now
    fi
done
"""

Resize = Callable[[int, int], Awaitable[None]]


def leasing(file: str) -> str:
    return f"lease={file} term={LEASE_SECONDS}\n"


class Line(Protocol):
    """A connection to the standard streams of a process in a container."""

    async def send(self, data: bytes) -> None:
        """A broken connection is for the reader to notice."""

    async def receive(self) -> list[tuple[int, bytes]]:
        """Some output, by channel. It is empty at the end."""

    async def aclose(self) -> None: ...


class Control(ABC):
    """What commands need of their container."""

    def __init__(self) -> None:
        self.memory_kills = 0
        """How many processes had been killed for want of memory at the latest answer."""
        self._tags = itertools.count(1 << 32, 2)

    @abstractmethod
    async def start(self, argv: Sequence[str], command: Command, user: str) -> tuple[Line, Resize]:
        """Start `argv` in the workspace, with the command's variables and its kind of stdin."""

    @abstractmethod
    async def ask(self, request: bytes) -> bool:
        """Have the shell answer a request, or raise `SandboxError` if the container is lost."""

    def new_tag(self) -> int:
        """In KiB, as `ulimit` takes it. The number after it is free for the command's wrapper."""
        return next(self._tags)

    async def signal(self, name: str, *tags: int) -> bool:
        """Signal the processes with one or two tags, and say whether there were any."""
        return await self.ask(f"{name} {tags[0] << 10} {tags[-1] << 10}\n".encode())

    async def kill(self, *tags: int) -> None:
        with trio.move_on_after(6 * ANSWER_SECONDS):
            while await self.signal("KILL", *tags):
                await trio.sleep(0.002)
            return
        raise SandboxError("A process in the sandbox outlives KILL.")

    async def renew_lease(self) -> None:
        """Until the container is lost, which the next command finds out for itself."""
        with suppress(SandboxError):
            while True:
                await trio.sleep(BEAT_SECONDS)
                await self.signal("0", 0)

    def read_answer(self, said: bytes) -> bool | None:
        """Whether the shell found any process, or None if this is no answer."""
        match said.split():
            case [found, kills] if kills.isdigit() and said.endswith(b"\n"):
                self.memory_kills = int(kills)
                return found == b"1"
        return None
