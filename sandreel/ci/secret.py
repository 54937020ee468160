"""The one secret of a scheduled job, and the keys that are derived from it.

An artefact is a line of text, a salt, the AES-256-GCM ciphertext, and its tag. The salt gives each
artefact a key of its own, so the nonce can be fixed.
"""

import os
from typing import IO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from sandreel.actors.errors import UsageError

VARIABLE = "SANDREEL_KEY"
SHORTEST = 32

_MAGIC = b"sandreel artefact 1\n"
_SALT, _TAG, _CHUNK = 32, 16, 1 << 20
_NONCE = bytes(12)


def _derive(purpose: bytes, salt: bytes | None = None) -> bytes:
    secret = os.environ.get(VARIABLE, "").strip()
    if len(secret) < SHORTEST:
        raise UsageError(
            f"{VARIABLE} must hold at least {SHORTEST} random characters; make them with "
            "`openssl rand -hex 32`, and store them as a secret of that name."
        )
    return HKDF(SHA256(), 32, salt, purpose).derive(os.fsencode(secret))


def signing_seed() -> bytes:
    return _derive(b"sandreel seal")


def encrypt(plain: IO[bytes], out: IO[bytes]) -> None:
    salt = os.urandom(_SALT)
    cipher = Cipher(algorithms.AES(_derive(_MAGIC, salt)), modes.GCM(_NONCE)).encryptor()
    out.write(_MAGIC + salt)
    while chunk := plain.read(_CHUNK):
        out.write(cipher.update(chunk))
    out.write(cipher.finalize())
    out.write(cipher.tag)


def decrypt(sealed: IO[bytes], out: IO[bytes], name: str) -> None:
    """Nothing in `out` may be used unless this returns."""
    left = os.fstat(sealed.fileno()).st_size - len(_MAGIC) - _SALT - _TAG
    if sealed.read(len(_MAGIC)) != _MAGIC or left < 0:
        raise UsageError(f"{name} is not an artefact of `python -m sandreel.ci save`.")
    key = _derive(_MAGIC, sealed.read(_SALT))
    cipher = Cipher(algorithms.AES(key), modes.GCM(_NONCE)).decryptor()
    while chunk := sealed.read(min(left, _CHUNK)):
        left -= len(chunk)
        out.write(cipher.update(chunk))
    try:
        out.write(cipher.finalize_with_tag(sealed.read(_TAG)))
    except (InvalidTag, ValueError):
        raise UsageError(f"{name} is damaged, or was made with another {VARIABLE}.") from None
