"""The program that starts and kills a local sandbox's commands. It is run, never imported.

It is process 1 under bubblewrap, and the watchdog of `no_sandbox`. Its stdin is a socket to
Sandreel: when that closes, for whatever reason, everything that was started here is killed.

For each command Sandreel sends a new socket, and the launcher forks a *keeper* to serve it:

    Sandreel: the request                keeper: the command's pipes, or its terminal
    Sandreel: "T" for TERM (optional)    keeper: the exit status, and whether children live on
    Sandreel: end of file, for KILL      launcher: end of file, once the whole tree is gone

On Linux a keeper is a subreaper, so no process can stop being its descendant. Elsewhere orphans go
to the system's init, and are found by their process group or by a tag in their environment.

Under bubblewrap it starts once for each sandbox, so it imports little, and nothing of Sandreel.
`signal`, `socket` and `contextlib` would double its start-up time, so it does without them.
Without a sandbox one `parent` starts, and forks a launcher for each socket that it is sent.
"""

import _socket
import ctypes
import fcntl
import marshal
import os
import resource
import select
import sys
import termios
import time
import warnings  # noqa: F401 - os.execvpe imports it, when the library may be out of our reach

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

PR_SET_DUMPABLE, PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 4, 15, 36
IGNORED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGPIPE)
ADOPTS_ORPHANS = sys.argv[1:2] == ["adopt"]
LIBC = ctypes.CDLL(None)


def prctl(option: int, value: int | bytes) -> None:
    if ADOPTS_ORPHANS:
        LIBC.prctl(option, value, 0, 0, 0)


def send_descriptors(line: _socket.socket, descriptors: list[int]) -> None:
    rights = b"".join(each.to_bytes(4, sys.byteorder) for each in descriptors)
    line.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])


def receive_lines(control: _socket.socket) -> tuple[bytes, list[_socket.socket]]:
    """A request and the sockets that came with it. There are none once Sandreel has gone."""
    request, attached, *_ = control.recvmsg(1, _socket.CMSG_SPACE(4 * 64))
    lines = [_socket.socket(fileno=n) for *_, data in attached for n in memoryview(data).cast("i")]
    for line in lines:
        os.set_inheritable(line.fileno(), False)
    return request, lines


def descendants() -> dict[int, list[int]]:
    """Linux's own lists of children. Unlike a look at every process, they cost a fleet nothing."""
    children: dict[int, list[int]] = {}
    pending = [os.getpid()]
    for pid in pending:
        found = children[pid] = []
        try:
            threads = os.listdir(f"/proc/{pid}/task")
        except OSError:
            continue
        for thread in threads:
            try:
                with open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
                    found += map(int, file.read().split())
            except OSError:
                continue
        pending += (child for child in found if child not in children)
    return children


def survey(tag: str, group: int) -> tuple[dict[int, list[int]], list[int]]:
    """The children of every process, and the processes that have `tag` or are in `group`."""
    children: dict[int, list[int]] = {}
    marked = []
    if ADOPTS_ORPHANS and os.path.exists("/proc/thread-self/children"):
        return descendants(), []
    if ADOPTS_ORPHANS:
        for name in filter(str.isdigit, os.listdir("/proc")):
            try:
                with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                    parent = int(file.read().rpartition(b")")[2].split()[1])
            except (OSError, IndexError):
                continue
            children.setdefault(parent, []).append(int(name))
        return children, []

    import subprocess

    with_environment = "-axEww" if sys.platform == "darwin" else "axeww"
    argv = ["/bin/ps", with_environment, "-o", "pid=,ppid=,pgid=,stat=,command="]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as ps:
        rows = [line.split(None, 4) for line in ps.communicate()[0].splitlines()]
    for row in rows:
        if len(row) == 5 and row[0].isdigit() and int(row[0]) != ps.pid and row[3][:1] != b"Z":
            children.setdefault(int(row[1]), []).append(int(row[0]))
            if int(row[2]) == group or f"SANDREEL_TAG={tag}".encode() in row[4]:
                marked.append(int(row[0]))
    return children, marked


class Tree:
    """Our descendants, and whatever has the tag, apart from the `spared` and theirs."""

    def __init__(self, tag: str, group: int = -1, spared: frozenset[int] = frozenset()) -> None:
        self.tag, self.group, self.spared = tag, group, spared
        self.ended: dict[int, int] = {}

    def reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                self.ended[child[0]] = child[1]
        except ChildProcessError:
            return False
        return True

    def send(self, number: int) -> bool:
        """Signal every member, and say whether there was one."""
        if not self.reap() and ADOPTS_ORPHANS:
            return False
        children, pending = survey(self.tag, self.group)
        pending += children.get(os.getpid(), [])
        seen, found = set(self.spared), False
        for pid in pending:
            if pid not in seen:
                seen.add(pid)
                pending += children.get(pid, [])
                try:
                    os.kill(pid, number)
                    found = True
                except ProcessLookupError:
                    found = True  # It may have forked since the survey: look again.
                except PermissionError:
                    pass
        return found

    def kill(self) -> None:
        while self.send(signal.SIGKILL):
            time.sleep(0.002)


def watch_children() -> int:
    """A descriptor that becomes readable when a child ends."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return reading


def become(argv: list[bytes], env: dict[bytes, bytes], folder: bytes, stdio: list[int]) -> None:
    try:
        os.setsid()
        for target, source in enumerate(stdio):
            os.dup2(source, target)
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for number in (*IGNORED, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.chdir(folder)
        os.execvpe(argv[0], argv, env)
    except (OSError, ValueError) as error:
        os.write(2, b"%s: %s\n" % (argv[0], os.fsencode(getattr(error, "strerror", str(error)))))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)
    finally:
        os._exit(126)


def keep(line: _socket.socket, tag: str) -> None:
    """Run one command, and end with all that it started."""
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    wakeup = watch_children()
    line.setblocking(True)
    with open(line.fileno(), "rb", closefd=False) as file:
        request = file.read(int(file.readline()))
    argv, env, folder, size, keep_children, kill_after = marshal.loads(request)
    if size:
        master, slave = os.openpty()
        termios.tcsetwinsize(master, size[::-1])
        theirs, stdio = [master], [slave] * 3
    else:
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        theirs, stdio = [stdin[1], stdout[0], stderr[0]], [stdin[0], stdout[1], stderr[1]]
    send_descriptors(line, theirs)
    started, starting = os.pipe()
    try:
        pid = os.fork()
    except BlockingIOError:
        os.write(stdio[2], b"%s: the limit on processes is reached\n" % argv[0])
        line.sendall(bytes([126, False]))
        return
    if pid == 0:
        become(argv, {**env, b"SANDREEL_TAG": tag.encode()}, folder, stdio)
    tree = Tree(tag, group=pid)
    try:
        os.close(starting)
        os.read(started, 1)  # Until its exec closes this, the child still ignores TERM.
        for descriptor in {*theirs, *stdio}:
            os.close(descriptor)
        deadline: float | None = None
        status: int | None = None
        reported = False
        while True:
            pause = None if deadline is None else 0.05
            ready = select.select([line.fileno(), wakeup], [], [], pause)[0]
            if wakeup in ready:
                os.read(wakeup, 4096)
            if line.fileno() in ready:
                if not line.recv(1):
                    return
                tree.send(signal.SIGTERM)
                deadline = time.monotonic() + kill_after
            if deadline is not None and time.monotonic() > deadline:
                tree.kill()
            tree.reap()
            status = tree.ended.get(pid) if status is None else status
            tree.ended.clear()
            # After TERM, the children have their time too, though the command itself has ended.
            if status is None or reported or (deadline is not None and tree.send(0)):
                continue
            code = os.waitstatus_to_exitcode(status)
            stays = keep_children and deadline is None
            line.sendall(bytes([code if code >= 0 else 128 - code, stays and tree.send(0)]))
            if not stays:
                return
            reported = True
    finally:
        tree.kill()


def send_listener(line: _socket.socket) -> None:
    """A socket stays in the network that it was made in, so Sandreel can accept on this one."""
    listener = _socket.socket()
    listener.bind(("127.0.0.1", 0))
    listener.listen(_socket.SOMAXCONN)
    send_descriptors(line, [listener.fileno()])
    listener.close()
    line.close()


def serve(control: _socket.socket) -> None:
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    prefix, count = os.urandom(8).hex(), 0
    keepers: dict[int, tuple[_socket.socket, str]] = {}
    everything = Tree(prefix)
    wakeup = watch_children()
    try:
        control.sendall(b"+")
        while True:
            ready = select.select([control.fileno(), wakeup], [], [])[0]
            if wakeup in ready:
                os.read(wakeup, 4096)
            everything.reap()
            while everything.ended:
                pid, status = everything.ended.popitem()
                if pid in keepers:
                    ended, tag = keepers.pop(pid)
                    if status:  # The keeper was killed, and its tree has fallen to us.
                        orphans = Tree(tag, spared=frozenset(keepers))
                        orphans.kill()
                        everything.ended |= orphans.ended
                    ended.close()
            if control.fileno() not in ready:
                continue
            request, lines = receive_lines(control)
            if not lines:
                return
            [line] = lines
            if request == b"L":
                send_listener(line)
                control.sendall(b"+")
                continue
            tag, count = f"{prefix}.{count}.", count + 1
            try:
                pid = os.fork()
            except BlockingIOError:
                line.close()
                control.sendall(b"+")
                continue
            if pid == 0:
                try:
                    for other in (control, *(other for other, _ in keepers.values())):
                        other.close()
                    keep(line, tag)
                    os._exit(0)
                finally:
                    os._exit(1)
            keepers[pid] = line, tag
            control.sendall(b"+")
    finally:
        if os.getpid() != 1:  # When process 1 ends, the kernel kills the rest.
            patience = time.monotonic() + 1  # Only the keepers know their process groups.
            while not ADOPTS_ORPHANS and everything.reap() and time.monotonic() < patience:
                time.sleep(0.01)
            everything.kill()
        os._exit(0)


def fork_launchers(control: _socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps them.
    control.sendall(b"+")
    while lines := receive_lines(control)[1]:
        control.sendall(b"+")
        while lines:
            line = lines.pop(0)
            try:
                is_child = os.fork() == 0
            except BlockingIOError:
                is_child = False
            if is_child:
                try:
                    for other in (control, *lines):
                        other.close()
                    os.setsid()
                    line.sendall(os.getpid().to_bytes(4))
                    serve(line)
                finally:
                    os._exit(1)
            line.close()
    os._exit(0)


def prepare(uid: int = -1, gid: int = -1, processes: int = 0) -> _socket.socket:
    for number in IGNORED:
        signal.signal(number, signal.SIG_IGN)
    if uid >= 0:
        os.setgroups([])
        os.setgid(gid)
        os.setuid(uid)
    if processes:
        most = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        processes = processes if most == resource.RLIM_INFINITY else min(processes, most)
        resource.setrlimit(resource.RLIMIT_NPROC, (processes, processes))
    prctl(PR_SET_DUMPABLE, 0)  # Commands have our uid, but must not trace us.
    prctl(PR_SET_NAME, b"sandreel-init")  # An agent's `killall python` is not meant for us.
    control = _socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)
    return control


if __name__ == "__main__":
    if sys.argv[2:] == ["parent"]:
        fork_launchers(prepare())
    serve(prepare(*map(int, sys.argv[2:])))
