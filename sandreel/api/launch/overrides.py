"""What a resume takes in place of the recorded settings, so that a faulty check can be mended."""

from typing import Any

import msgspec

from sandreel.api.settings.config import Config

_LISTS = ("hooks", "copy")
MENDABLE = ("check", "check_timeout", *_LISTS)
"""The check, and the set-up that it needs."""


def mendable(config: Config) -> dict[str, Any]:
    """As a log stores them."""
    values = {name: getattr(config, name) for name in MENDABLE}
    stored: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(values))
    return stored


def edits_since(then: dict[str, Any] | None, config: Config) -> Config:
    """What config.toml now gives otherwise. The rest may have been overruled by a flag, and stays.

    A check that was taken out is no edit: work must not land unchecked by oversight.
    """
    now = mendable(config)
    edited = [name for name in MENDABLE if then is not None and then.get(name) != now[name]]
    values: dict[str, Any] = {name: [] for name in edited if name in _LISTS}
    return Config(**values | {name: config.given[name] for name in edited if name in config.given})
