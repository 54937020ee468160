"""Finds the secrets in the files that `copy` brings into a sandbox."""

import io
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from dotenv.parser import parse_stream

from sandreel.actors.errors import UsageError
from sandreel.events.credentials import (
    SHORTEST_IN_DOCUMENT,
    embedded_secrets,
    is_secret,
    looks_generated,
    name_words,
    secret_variables,
)
from sandreel.events.patterns import lazy_pattern

LARGEST_SEARCHED = 1 << 20
MOST_SECRETS = 500

_DEPENDENCIES = {
    *("node_modules", "bower_components", "vendor", "site-packages", ".venv", "venv", "Pods"),
    *("target", "build", "dist", ".next", ".cache", "__pycache__", ".git", ".terraform"),
}
_DOTENV = lazy_pattern(r"\.env.*|.*\.env|\.dev\.vars")
_SETTINGS = lazy_pattern(
    r"\.[\w.-]+|[\w-]+|.*\.(json|ya?ml|toml|ini|cfg|conf|config|properties|tfvars|xml|pem|key)"
)
_PAIR = lazy_pattern(
    r"""(?<![\w-])([A-Za-z_][\w-]{0,63}+)["']?[ \t]*+(?:=>|[=:])[ \t]*+"""
    r"""(?:"([^"\n]{1,4096}+)"|'([^'\n]{1,4096}+)'|([^\s"'(){}\[\]<>]{1,4096}+)(?=\s|$))"""
)
_NETRC = lazy_pattern(r"\b(password)\s++(\S++)")
_ELEMENT = lazy_pattern(r"<(\w{1,64}+)>([^<\s]++)</")
_PRIVATE_KEY = lazy_pattern(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,8}-----((?>(?:[^-]++|-(?!-))*))"
)
_KEY_LINE = lazy_pattern(rf"[A-Za-z0-9+/=]{{{SHORTEST_IN_DOCUMENT},}}")
_PASSWORD_WORDS = {"PASSWORD", "PASSWD", "PASS", "PASSPHRASE", "SECRET"}


def copied_secrets(root: Path, copy: Sequence[str], plain: Collection[str]) -> dict[str, str]:
    """The values to mask, by name. `plain` exempts a name, or a path as `copy` gives it."""
    found: dict[str, str] = {}
    for path in (path for path in copy if path not in plain):
        for file in _files(root / path):
            for name, value in _secrets_in(file, plain):
                variable, dot, part = name.partition(".")
                label = f"{variable}.copied{dot}{part}"
                if found.setdefault(label, value) != value and value not in found.values():
                    found[f"{label}.{len(found)}"] = value
                if len(found) > MOST_SECRETS:
                    raise UsageError(
                        f"`copy` brings in over {MOST_SECRETS} values that look like secrets, the "
                        f"last in {file}; copy less, or list {path} in `plain_env` if it has none."
                    )
    return found


def _files(path: Path) -> Iterator[Path]:
    """A file that is named is searched whatever it is. In a folder, files of settings are."""
    if not path.is_dir():
        yield path
    elif path.name not in _DEPENDENCIES:
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(set(folders) - _DEPENDENCIES)
            for name in sorted(names):
                file = Path(folder, name)
                wanted = _DOTENV.fullmatch(name) or _SETTINGS.fullmatch(name)
                if (wanted or _names_a_secret(file)) and not file.is_symlink():
                    yield file


def _names_a_secret(file: Path) -> bool:
    return is_secret(file.name, "any value", by_look=False)


def _secrets_in(file: Path, plain: Collection[str]) -> Iterator[tuple[str, str]]:
    try:
        if not file.is_file() or file.stat().st_size > LARGEST_SEARCHED:
            return
        text = file.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError:
        return  # It cannot be copied either, and that names the cause.
    if "\0" in text:
        return
    stem = re.sub(r"\W", "_", file.name.lstrip("."))
    if _DOTENV.fullmatch(file.name):
        # The file is another program's, so a line that we cannot read is no error.
        bindings = list(parse_stream(io.StringIO(text)))
        for key, value in ((one.key, one.value) for one in bindings if one.key and one.value):
            yield from secret_variables(
                {}, dotenv={key: value}, credentials=(), plain=plain
            ).items()
        # A key that was commented out may still work.
        text = "".join(one.original.string for one in bindings if not one.key)
    elif _names_a_secret(file) and len(text.split()) == 1 and looks_generated(text.strip()):
        yield stem, text.strip()

    pairs = [(name, "".join(values)) for name, *values in _PAIR.findall(text)]
    pairs += _ELEMENT.findall(text) + (_NETRC.findall(text) if "netrc" in file.name else [])
    for name, value in pairs:
        if name not in plain and _is_secret_setting(name, value.rstrip(",;"), file):
            yield name, value.rstrip(",;")
    exempt = [value for name, value in pairs if name in plain]
    for part, value in embedded_secrets(text):
        # In code, `token=response.token` looks like a part of a connection string.
        doubtful = part.startswith("parameter") and not looks_generated(value)
        if not doubtful and not any(value in other for other in exempt):
            yield f"{stem}.{part}", value
    for body in _PRIVATE_KEY.findall(text):
        for number, line in enumerate(_KEY_LINE.findall(body.replace("\\n", "\n")), 1):
            yield f"{stem}.line{number}", line


def _is_secret_setting(name: str, value: str, file: Path) -> bool:
    """Data and code use words like `key` and `token` freely, so the value must fit too."""
    words = name_words(name)
    if words == ["AUTH"]:  # Docker's and npm's logins
        return looks_generated(value)
    if words == ["KEY"] or not is_secret(name, value, by_look=False):
        return False
    is_password = words[-1] in _PASSWORD_WORDS and _SETTINGS.fullmatch(file.name)
    return bool(is_password) or looks_generated(value, in_doubt=True)
