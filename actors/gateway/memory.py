"""The hosts that a repository's set-up hooks reached when they first ran, kept beside the logs."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from sandreel.actors.folders import runs_folder
from sandreel.events.spec import RunSpec


def path_for(root: Path, spec: RunSpec) -> Path:
    """Another image has other package sources, so it counts as other hooks."""
    hooks = [(hook.command, hook.root) for hook in spec.hooks if hook.where == "sandbox"]
    key = ascii((hooks, spec.sandbox.name, spec.sandbox.image))
    return runs_folder(root) / f".hosts-{sha256(key.encode()).hexdigest()[:16]}"


def recall(root: Path, spec: RunSpec) -> tuple[str, ...] | None:
    """None if these hooks have yet to run to their end."""
    try:
        lines = path_for(root, spec).read_text(errors="replace").split()
    except FileNotFoundError:
        return None
    return tuple(dict.fromkeys(line.replace(":NONCE", f":{spec.nonce}") for line in lines))


def remember(root: Path, spec: RunSpec, hosts: Sequence[str]) -> None:
    """Runs that start together all learn, so each adds its lines in one write."""
    lines = "".join(f"{host}\n" for host in hosts).replace(f":{spec.nonce}", ":NONCE")
    with suppress(OSError), path_for(root, spec).open("a") as file:  # Else the next run learns.
        file.write(lines)
