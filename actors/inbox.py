"""Messages on their way into a log. Each is a file beside the logs, where no sandbox can write.

A message is for a task's key or a run's id. Its file is removed only once a log has it on disk, so
a crash may bring it twice, and never loses it.
"""

import os
import tempfile
from collections.abc import Container
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from sandreel.events.outcome import Message
from sandreel.events.writer import sync_folder

FOLDER = ".messages"


class Inbox:
    def __init__(self, runs: Path) -> None:
        """`runs` is the folder of all runs."""
        self._folder = runs / FOLDER

    def send(self, to: str, message: Message) -> None:
        """Returns once the message is on disk."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".draft-") as draft:
            draft.write(msgspec.json.encode(message))
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, self._path(to, message))
        for folder in (self._folder, self._folder.parent):
            sync_folder(folder)

    def waiting(self, to: Container[str] | None = None) -> dict[str, list[Message]]:
        """By whom they are for, oldest first."""
        found: dict[str, list[Message]] = {}
        for name in os.listdir(self._folder) if os.path.isdir(self._folder) else ():
            recipient = name.partition(".")[0]
            if recipient and (to is None or recipient in to):
                # Its run may have taken it since the listing.
                with suppress(FileNotFoundError, msgspec.DecodeError):
                    message = msgspec.json.decode((self._folder / name).read_bytes(), type=Message)
                    found.setdefault(recipient, []).append(message)
        return {key: sorted(some, key=lambda one: one.time) for key, some in found.items()}

    def holds(self, to: str, message: Message) -> bool:
        return self._path(to, message).exists()

    def remove(self, to: str, message: Message) -> None:
        self._path(to, message).unlink(missing_ok=True)

    def _path(self, to: str, message: Message) -> Path:
        return self._folder / f"{to}.{sha256(message.id.encode()).hexdigest()[:32]}"
