"""The user's signing key, and the public keys that the user trusts.

- The key is made on first use. Of several processes that try at once, all end up with the same.
- A key file is never replaced: a damaged one may be the only trace of a key that can be restored.
"""

import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

PUBLIC = "ed25519:[0-9a-f]{64}"
_PRIVATE = "sandreel-private-key"
_LARGEST_FILE = 1 << 20


class BadKey(ValueError):
    """A key cannot be read or made. The message gives the cause and the remedy."""


def config_folder() -> Path:
    if named := os.environ.get("SANDREEL_CONFIG_DIR"):
        return Path(os.path.expanduser(named)).absolute()
    return user_folder("config")


def user_folder(kind: Literal["config", "cache", "state"]) -> Path:
    from platformdirs import user_cache_path, user_config_path, user_state_path

    find = {"config": user_config_path, "cache": user_cache_path, "state": user_state_path}[kind]
    with suppress(RuntimeError):
        if (folder := find("sandreel")).is_absolute():
            return folder
    # An account with no home, as in some containers, gets a folder that cannot be made.
    return Path(os.devnull, "no-home")


def key_file() -> Path:
    return config_folder() / "seal.key"


def trusted_folder() -> Path:
    return config_folder() / "trusted"


def holds_key(path: str | Path) -> bool:
    """Whether a sandbox that is shown `path` could read the key, or change whom the user trusts."""
    shown = Path(os.path.realpath(path))
    ours = (config_folder(), key_file(), trusted_folder())
    return any(Path(os.path.realpath(each)).is_relative_to(shown) for each in ours)


class SigningKey:
    def __init__(self, seed: bytes) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        key = Ed25519PrivateKey.from_private_bytes(seed)
        self.sign = key.sign
        self.public = f"ed25519:{key.public_key().public_bytes_raw().hex()}"


def own_key() -> SigningKey:
    path = key_file()
    try:
        if not os.path.lexists(path):
            _make_key(path, os.urandom(32))
        return _read_key(path)
    except OSError as error:
        raise BadKey(
            f"The signing key {path} cannot be read or made ({error.strerror}); fix that, "
            "or set SANDREEL_CONFIG_DIR to a folder of your own."
        ) from None


def adopt_key(seed: bytes) -> SigningKey:
    """Make this the user's key, on a machine that has none yet."""
    path, key = key_file(), SigningKey(seed)
    if not os.path.lexists(path):
        _make_key(path, seed)
    if _read_key(path).public != key.public:
        raise BadKey(f"{path} holds another key; set SANDREEL_CONFIG_DIR to a new folder.")
    return key


def _read_key(path: Path) -> SigningKey:
    # Any 32 bytes are a key, so only the public half beside them can show that they are damaged.
    found = re.match(rf"{_PRIVATE} ([0-9a-f]{{64}}) ({PUBLIC})", _text_of(path).lstrip())
    if found and (key := SigningKey(bytes.fromhex(found[1]))).public == found[2]:
        return key
    raise BadKey(f"The signing key {path} is damaged; restore it, or remove it to get a new one.")


def _make_key(path: Path, seed: bytes) -> None:
    public = SigningKey(seed).public
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):  # Another process was first, and its key counts.
        _create(path, f"{_PRIVATE} {seed.hex()} {public}\n")
        # With this, its logs stay trusted after the key itself is lost or replaced.
        trusted_folder().mkdir(mode=0o700, exist_ok=True)
        _create(trusted_folder() / f"own-{public[-8:]}.pub", f"{public}\n")


def _create(path: Path, text: str) -> None:
    """The file appears whole or not at all, for its owner only."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".draft-") as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)


def trusted_keys(given: Iterable[str | Path] = ()) -> dict[str, str]:
    """Each trusted public key, with whose it is. `given` are more: keys, or files of them.

    A bad file in the config folder only makes fewer keys trusted. A bad one in `given` is an error.
    """
    trusted: dict[str, str] = {}
    for each in given:
        trusted |= _given_keys(str(each))
    for path in sorted(trusted_folder().glob("[!.]*")):
        with suppress(OSError):
            trusted |= dict.fromkeys(_public_keys(_text_of(path)), f"the key in {path}")
    with suppress(OSError, BadKey):
        trusted[_read_key(key_file()).public] = "your own key"
    return trusted


def _given_keys(given: str) -> dict[str, str]:
    if _PRIVATE in given:  # Not repeated in the message, which may end up in a CI log.
        raise BadKey("That is a private key; give what `sandreel verify --public-key` prints.")
    if keys := _public_keys(given):
        return dict.fromkeys(keys, "the key that you gave")
    try:
        if keys := _public_keys(_text_of(Path(os.path.expanduser(given)))):
            return dict.fromkeys(keys, f"the key in {given}")
        problem = "holds no public key"
    except OSError as error:
        problem = f"is neither a public key nor a file that can be read ({error.strerror})"
    raise BadKey(f"{given!r} {problem}; give what `sandreel verify --public-key` prints.")


def _public_keys(text: str) -> list[str]:
    """A key opens its line, so one that is commented out does not count."""
    return re.findall(rf"^[ \t]*({PUBLIC})(?!\S)", text.lower(), re.MULTILINE)


def _text_of(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_LARGEST_FILE)
