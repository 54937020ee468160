"""The seal: the last field of a log's last line.

It signs every byte of that line before the signature, and so through `prev` the whole log. What
follows the signature is fixed, and hex has one spelling here, so no byte is left free to change.
"""

import re

from sandreel.events.keys import PUBLIC, SigningKey

_PURPOSE = b"sandreel log seal 1\n"
_SEAL = re.compile(
    rb',"seal":\{"key":"(%b)","signature":"([0-9a-f]{128})"\}\}\n\Z' % PUBLIC.encode()
)
_NO_SEAL = re.compile(rb'"prev": ?"[0-9a-f]{64}"\}\n\Z')
TAIL = 512
"""A seal lies within this many bytes of the end."""


class BrokenSeal(Exception):
    """The message says how."""


def sealed(line: bytes, key: SigningKey) -> bytes:
    signed = b'%b,"seal":{"key":"%b","signature":"' % (line[:-2], key.public.encode())
    return b'%b%b"}}\n' % (signed, key.sign(_PURPOSE + signed).hex().encode())


def has_seal(line: bytes) -> bool:
    return bool(_SEAL.search(line[-TAIL:]))


def sealer_of(line: bytes) -> str | None:
    """The public key that sealed this last line, or None if it was left unsealed."""
    if _NO_SEAL.search(line[-TAIL:]):
        return None
    if not (seal := _SEAL.search(line, max(0, len(line) - TAIL))):
        raise BrokenSeal("its seal is malformed")

    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    public, signature = seal[1].decode(), bytes.fromhex(seal[2].decode())
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public.partition(":")[2]))
    try:
        key.verify(signature, _PURPOSE + line[: seal.start(2)])
    except InvalidSignature:
        raise BrokenSeal(
            "the seal does not fit, so this line was changed or the log was rewritten"
        ) from None
    return public
