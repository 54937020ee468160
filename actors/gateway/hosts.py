"""Hosts, the patterns that allow them, and the addresses that only their own name allows.

A host is in lower case with no dot at its end, and an IPv6 address is in brackets.
"""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from sandreel.actors.errors import UsageError

_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_WITH_PORT = re.compile(r"(.*?)(?::([0-9]{1,5}))?", re.DOTALL)
PORTS = {"http": 80, "https": 443}

# Those of AWS (IPv6), Azure and Alibaba Cloud, which are not link-local.
_METADATA = ("fd00:ec2::254", "168.63.129.16", "100.100.100.200")


def split(text: str) -> tuple[str, int | None]:
    found = _WITH_PORT.fullmatch(text)
    assert found
    return found[1], int(found[2]) if found[2] else None


def address_of(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host.strip("[]"))
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def normal(host: str) -> str | None:
    """None if it is neither a name nor an address."""
    host = host.lower().removesuffix(".") if host.isascii() else ""
    if re.fullmatch(r"\[[0-9a-f:.]+\]", host) and (address := address_of(host)):
        return f"[{address}]" if address.version == 6 else str(address)
    return host if len(host) <= 253 and _NAME.fullmatch(host) else None


def of_url(url: str) -> tuple[str, int] | None:
    """The host and port of an http or https address."""
    try:
        parts = urlsplit(url)
        name, port = parts.hostname or "", parts.port
    except ValueError:
        return None
    host = normal(f"[{name}]" if ":" in name else name)
    return (host, port or PORTS[parts.scheme]) if host and parts.scheme in PORTS else None


def shown(host: str, port: int) -> str:
    return host if port in PORTS.values() else f"{host}:{port}"


def checked(patterns: object) -> tuple[str, ...]:
    """`allow_hosts`, as the user gave it."""
    if not isinstance(patterns, list | tuple):
        raise UsageError(f"allow_hosts must be a list of hosts, not {patterns!r}.")
    return tuple(dict.fromkeys(map(_checked, patterns)))


def _checked(pattern: object) -> str:
    name, port = split(pattern.strip()) if isinstance(pattern, str) else ("", None)
    star = "*." if name.startswith("*.") else ""
    host = normal(name.removeprefix(star))
    if not host or (star and address_of(host)) or (port is not None and not 0 < port < 65536):
        remedy = "write a name, *.suffix or an address, with :port if you wish"
        if pattern == "*":
            remedy = "to allow every host, set the sandbox's `network` to true"
        elif isinstance(pattern, str) and (found := of_url(pattern)):
            raise UsageError(f"allow_hosts takes hosts, not URLs: write {shown(*found)}.")
        raise UsageError(f"allow_hosts cannot hold {pattern!r}: {remedy}.")
    return f"{star}{host}:{port}" if port else star + host


def matches(patterns: Iterable[str], host: str, port: int) -> bool:
    for name, only in map(split, patterns):
        below = name.startswith("*.") and host.endswith(name[1:]) and not address_of(host)
        if (below or name == host) and only in (None, port):
            return True
    return False


def is_local(address: str) -> bool:
    """Whether it leads to this machine's own services, or to a cloud's metadata."""
    found = address_of(address)
    if found is None or str(found) in _METADATA:
        return True
    return found.is_loopback or found.is_link_local or found.is_unspecified


def is_named(patterns: Iterable[str], address: str, port: int) -> bool:
    """Whether a pattern names this very address. `localhost` names the usual two."""
    found = address_of(address)
    for name, only in map(split, patterns):
        names = ("127.0.0.1", "::1") if name == "localhost" else (name,)
        if found and only in (None, port) and found in map(address_of, names):
            return True
    return False
