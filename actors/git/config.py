"""git's settings and small files: reading the user's, and writing a clone's."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from sandreel.actors.git.repository import Repository


async def read_config(repo: Repository, *args: str, accept: Sequence[int] = ()) -> dict[str, str]:
    entries = (await repo.run("config", "-z", *args, accept=accept)).fields
    parts = (entry.partition("\n") for entry in entries)
    return {key: value if has_value else "true" for key, has_value, value in parts}


def config_entry(key: str, value: str) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'(["\\])', r"\\\1", text).replace("\n", "\\n") + '"'

    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    header = f"{section} {quoted(subsection)}" if subsection else section
    return f"[{header}]\n\t{name} = {quoted(value)}\n"


def without_credentials(url: str) -> str:
    """Over HTTP a user name may be a token. Over SSH it is needed, and is no secret."""
    found = re.fullmatch(r"(.*?://)(?:([^/]*)@)?([^?#]*).*", url, re.DOTALL)
    if not found:
        return url
    scheme, user, place = found.groups()
    return f"{scheme}{user.split(':')[0]}@{place}" if user and "ssh" in scheme else scheme + place


def text_if_any(file: Path) -> str:
    return os.fsdecode(file.read_bytes()) if file.is_file() else ""
