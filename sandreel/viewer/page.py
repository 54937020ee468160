"""The one HTML page. Its script and style are inside it, and its policy allows nothing else."""

import base64
import gzip
import hashlib
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files

import jinja2

from sandreel.viewer.library import Library
from sandreel.viewer.records import PAGE

# The scripts share one scope, and the last one starts the page.
SCRIPTS = (
    *("dom", "format", "source", "address", "list", "search", "transcript", "chart", "timeline"),
    *("inspector", "changes", "panels", "listing", "overview", "heading", "run", "main"),
)
STYLES = ("theme", "layout", "listing", "run", "timeline", "transcript", "code")
MOST_PLAIN = 8 << 20
"""More data than this is compressed. Less stays as it is, so that it can be scanned for secrets."""

templates = jinja2.Environment(loader=jinja2.PackageLoader("sandreel.viewer"), autoescape=True)


@cache
def _joined(names: tuple[str, ...], suffix: str) -> str:
    folder = files("sandreel.viewer") / "assets"
    return "\n".join((folder / f"{name}.{suffix}").read_text(encoding="utf-8") for name in names)


def _script() -> str:
    return f'"use strict";\n{_joined(SCRIPTS, "js")}'


def _style() -> str:
    return _joined(STYLES, "css")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def policy(served: bool) -> str:
    """The Content-Security-Policy. Trusted types make the browser refuse any text as markup."""
    return (
        f"default-src 'none'; script-src {_hash(_script())}; style-src {_hash(_style())}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    ) + ("; connect-src 'self'" if served else "")


def _as_text(json: bytes) -> str:
    # In JSON a `<` can only be in a string, and without one nothing can end the element.
    return json.decode().replace("<", "\\u003c")


def _packed(json: bytes) -> str:
    return base64.b64encode(gzip.compress(json, 6, mtime=0)).decode()


def render(library: Library, documents: Mapping[str, bytes] | None = None) -> Iterator[bytes]:
    """With `documents`, the page has them inside it, and needs no server."""
    served = documents is None
    title = library.root.name if served else ""
    documents = documents or {}
    packed = sum(map(len, documents.values())) > MOST_PLAIN
    inside = zip(documents, map(_packed if packed else _as_text, documents.values()), strict=True)
    pieces = templates.get_template("page.html").generate(
        policy=policy(served),
        script=_script(),
        style=_style(),
        settings={"served": served, "home": library.home, "page": PAGE, "title": title},
        documents=inside,
        packed=packed,
    )
    return (piece.encode(errors="replace") for piece in pieces)
