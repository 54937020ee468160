"""What runs on this machine. A small one has no `ps`."""

import fcntl
import os
import resource
import sys
import termios

import psutil


def pauses():
    """Between looks at a condition. They grow, since a look at every process is not cheap."""
    pause = 0.01
    while True:
        yield pause
        pause = min(1.3 * pause, 0.2)


def command_lines() -> list[str]:
    """Those of the living: a zombie has none."""
    return [
        " ".join(p.info["cmdline"]) for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"]
    ]


def take_the_terminal() -> None:
    """For `spawn(prepare=...)`: stdin becomes the terminal of a new session."""
    os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def small_files() -> None:
    """For `spawn(prepare=...)`: no file can grow past 200 kB."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, resource.RLIM_INFINITY))


def no_stdout() -> None:
    """For `spawn(prepare=...)`: as a Python that is started with `>&-` finds itself."""
    os.close(1)
    sys.stdout = None
