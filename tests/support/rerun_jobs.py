"""Steps whose answers quote what differs from one pass to the next, for tests of re-runs."""

from tests.support.model import DONE, Script
from tests.support.steps import WHERE, Call, Edit, Quoting, Shell, Write

HASH = r"\[\S+ ([0-9a-f]{7,})\]"
"""In what `git commit` prints."""
ANSWER = "[ -s /tmp/answer ] || echo pong > /tmp/answer"
"""Once only: to write it again would empty it for a moment, perhaps while it is read."""
SERVER = f"while :; do if [ -e /tmp/ask ]; then {ANSWER}; fi; sleep 0.1; done"
ASK = "touch /tmp/ask; for n in $(seq 300); do [ -s /tmp/answer ] && break; sleep 0.1; done"


def in_background(name):
    """Starts a process by the CLI's own means, has it write pong.txt, and stops it by its id."""
    ask = Shell(f"{ASK}; cp /tmp/answer pong.txt")
    if name == "claude-code":
        start = Call("Bash", {"command": f"echo ready; {SERVER}", "run_in_background": True})
        read = Quoting(r"(/tmp/claude[^ \"]*\.output)", lambda path: Shell(f"cp {path} said.txt"))
        stop = Quoting(r"with ID: (\w+)", lambda task: Call("TaskStop", {"task_id": task}))
        return [start, ask, read, stop]
    if name == "codex":
        command = "read line; echo $line > pong.txt"
        start = Call("exec_command", {"cmd": command, "tty": True, "yield_time_ms": 250})

        def write(session):
            return Call("write_stdin", {"session_id": int(session), "chars": "pong\n"})

        return [start, Quoting(r"session ID (\d+)", write)]
    start = Shell(f"setsid sh -c '{SERVER}' >/dev/null 2>&1 </dev/null & echo \"pid: $!\"")
    stop = Quoting(r"pid: (\d+)", lambda pid: Shell(f"kill {pid} && echo stopped > stopped.txt"))
    return [start, ask, stop]


def rich_job(name):
    """Edits, parallel calls, a background process, and a commit whose hash is quoted later."""
    steps = [
        WHERE,
        Write("cart.sh", "total() {\n  echo 1\n}\n", think="The cart comes first."),
        Shell("echo a > a.txt; date", beside=(Shell("echo b > b.txt; ls -l cart.sh"),)),
        Shell("git add -A && git commit -m 'Add the cart'"),
        Edit("cart.sh", "  echo 1", "  echo 2"),
        Quoting(HASH, lambda hash: Shell(f"git diff --stat {hash} > stat.txt")),
        Quoting(HASH, lambda hash: Write("CHANGES", f"The cart came with {hash}.\n")),
        *in_background(name),
        Shell("git rev-parse HEAD > head.txt; git log --format=%s main > main.txt"),
        Shell("git add -A && git commit -m 'Finish the cart'"),
    ]
    return Script(steps=steps, closing=f"The cart is done.\n{DONE}")
