"""How the certificates of engines, clusters, proxies, forges and models are checked."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_NONE_FOUND = "NO_CERTIFICATE_OR_CRL_FOUND"


def as_other_clients(context: ssl.SSLContext) -> ssl.SSLContext:
    """Accept the authorities that docker, kubectl, git and Node.js accept.

    Since 3.13, Python also demands extensions that many private ones lack, such as those made as
    Docker's manual shows. Signatures, names and dates are checked either way.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def client_context(
    authority: str | None = None, client: tuple[str, str | None] | None = None, verify: bool = True
) -> ssl.SSLContext:
    """Trusts `authority` alone, or else the system's. `client` is a certificate and its key."""
    with reading(f"the authority {authority}"):
        context = as_other_clients(ssl.create_default_context(cafile=authority if verify else None))
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if client:
        certificate, key = client
        # Alone first, since OpenSSL does not say which of the two is at fault.
        with reading(f"the certificate {certificate}"):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(certificate)
        with reading(f"the key {key or certificate}"):
            context.load_cert_chain(certificate, key, _no_password)
    return context


def _no_password() -> NoReturn:
    """Or OpenSSL would ask at the terminal."""
    raise OSError("it has a password")


@contextmanager
def reading(what: str) -> Iterator[None]:
    """OpenSSL's errors name no file."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or str(error)
        if isinstance(error, ssl.SSLError) and error.reason in (None, "PEM_LIB", _NONE_FOUND):
            reason = "it is empty, or not in PEM format"
        raise OSError(f"{what} cannot be loaded: {reason}") from None
