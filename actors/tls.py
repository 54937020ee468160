"""How the certificates of engines, clusters, proxies, forges and models are checked."""

import ssl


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
    context = as_other_clients(ssl.create_default_context(cafile=authority if verify else None))
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if client:
        context.load_cert_chain(*client, password="")  # Or OpenSSL would ask at the terminal.
    return context
