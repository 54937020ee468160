"""Runs an adapter's commands with the real CLI and nothing of Sandreel's around it."""

import fcntl
import os
import pty
import select
import shutil
import signal
import struct
import subprocess
import tempfile
import termios
import time
from contextlib import suppress
from pathlib import Path

from sandreel.actors.agent.protocol import Turn
from tests.support import clis
from tests.support.streams import read

NOBODY = 65534
AS_USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}
GIT = "git init -q -b main && git config user.name T && git config user.email t@example.com"


class Place:
    """A fresh HOME, scratch folder and repository. Their paths have a space in them."""

    def __init__(self, home=None):
        self.root = Path(tempfile.mkdtemp(prefix="sandreel cli-")).resolve()
        self.home, self.scratch, self.workspace = (self.root / n for n in ("home", "s", "work"))
        if AS_USER:
            os.chown(self.root, NOBODY, NOBODY)
        self.env = {
            "HOME": str(home or self.home),
            "PATH": f"{clis.installation()}/bin:/usr/bin:/bin",
            "SANDREEL_SCRATCH": str(self.scratch),
        }
        set_up = f"mkdir home s work && cd work && {GIT} && git commit -q --allow-empty -m Start"
        subprocess.run(["sh", "-c", set_up], cwd=self.root, env=self.env, check=True, **AS_USER)

    def remove(self):
        shutil.rmtree(self.root, ignore_errors=True)

    def call(self, argv, env=None, stdin=b""):
        env = {**self.env, **(env or {})}
        options = {"cwd": self.workspace, "env": env, "input": stdin, "timeout": 100}
        return subprocess.run(argv, capture_output=True, **options, **AS_USER)

    def run(self, agent, prompt, turn=None):
        launch = agent.launch(turn or Turn())
        done = self.call(launch.argv, {**launch.env, **agent.env}, prompt.encode())
        return read(agent, done.stdout, done.returncode, done.stderr.decode(), turn)

    def script(self, agent, script, *arguments):
        env = {**agent.launch(Turn()).env, **agent.env}
        done = self.call(["sh", "-c", script, "sh", *arguments], env)
        assert done.returncode == 0, done.stderr

    def save(self, agent, conversation):
        folder = self.call(["mktemp", "-d", self.scratch / "saved.XXXXXX"]).stdout.decode().strip()
        self.script(agent, agent.traits.save_conversation, conversation, folder)
        return Path(folder)

    def load(self, agent, conversation, folder):
        self.script(agent, agent.traits.load_conversation, conversation, folder)

    def interact(self, agent, prompt, until, patience=60):
        """Start the CLI's own interface, type nothing, and return what it drew."""
        launch = agent.launch(Turn(interactive=True))
        env = {**self.env, **launch.env, **agent.env}
        env |= {"SANDREEL_PROMPT": prompt, "TERM": "xterm-256color"}
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        argv = ["setsid", "--ctty", *launch.argv]
        process = subprocess.Popen(argv, cwd=self.workspace, env=env, **streams, **AS_USER)
        screen, deadline = b"", time.monotonic() + patience
        try:
            while not until() and process.poll() is None and time.monotonic() < deadline:
                if select.select([ours], [], [], 0.1)[0]:
                    screen += (drawn := os.read(ours, 65536))
                    if b"\x1b[6n" in drawn:  # Where is the cursor?
                        os.write(ours, b"\x1b[1;1R")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            os.close(ours)
            os.close(theirs)
        return screen.decode(errors="replace")
