"""What runs on this machine. A small one has no `ps`."""

import psutil


def command_lines() -> list[str]:
    """Those of the living: a zombie has none."""
    return [
        " ".join(p.info["cmdline"]) for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"]
    ]
