"""Tells a secret from a setting, by a variable's name and by the look of its value."""

import re
from collections.abc import Collection, Iterator, Mapping
from urllib.parse import unquote

import msgspec

from sandreel.events.patterns import lazy_pattern

# Shorter values turn up in any stream by chance ("true", "test"), and masks would wreck it.
SHORTEST_NAMED = 6
SHORTEST_UNNAMED = 8
SHORTEST_IN_DOCUMENT = 20

_NAME_WORD = lazy_pattern(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = lazy_pattern(
    r"(API|ACCESS|AUTH|SECRET|PRIVATE|SSH|MASTER|LICENSE)?KEYS?|PASS|PAT|CREDENTIALS?"
    r"|.*(TOKEN|SECRETS?|PASSWORDS?|PASSWD|PASSPHRASE)"
)
_SECRET_LAST_WORD = lazy_pattern(r"PWD?|SALT|PEPPER|MNEMONIC|AUTHORIZATION")
_ABOUT_A_SECRET = lazy_pattern(
    r"FILE|PATH|DIR|NAME|TYPE|LIMIT|BUDGET|COUNT|SIZE|LENGTH|TTL|TIMEOUT"
)
_MAY_HOLD_A_SECRET = lazy_pattern(
    r"URL|URI|ENDPOINT|HEADER|PREFIX|REGION|VERSION|DRIVER|PROVIDER|BACKEND|ALGORITHM|ISSUER"
    r"|AUDIENCE|ENABLED|EXPIRY|LIFETIME"
)
"""`TOKEN_URL` is a setting unless its value says otherwise, but `PASSWORD_DB` is a password."""
_SETTING_WORD = lazy_pattern(
    r"ENV|ENVIRONMENT|HOST|HOSTNAME|DOMAIN|PORT|ZONE|USER|USERNAME|EMAIL|DB|DATABASE|SCHEMA|BUCKET"
    r"|MODEL|IMAGE|TAG|BRANCH|LEVEL|MODE"
)
_PLACEHOLDER = lazy_pattern(
    r"postgres(ql)?|mysql|mariadb|mongo(db)?|redis|rabbitmq|minioadmin|elastic|root|admin|guest"
    r"|user|pass|passwd|password|secret|example|test(ing)?|dev|development|local|default|dummy"
    r"|true|false|none|null|change[-_]?(me|it)|placeholder|x+|\*+|your[-_][a-z_-]+"
    r"|<[a-z_ -]+>|\$\{\w+\}|(?-i:\$[A-Z_]+)",
    re.IGNORECASE,
)

_RUN = lazy_pattern(r"[A-Za-z0-9]+")
_WORDS = lazy_pattern(r"[0-9]{1,12}|[A-Z]{1,20}|[A-Z]?[a-z]{1,20}(?:[A-Z][a-z]{2,20}){0,5}")
_NUMBERED_WORD = lazy_pattern(r"[A-Za-z][a-z]{1,20}[0-9]{1,4}")
_MADE_UP = lazy_pattern(r"[A-Za-z]++(?:-[A-Za-z]++){3,}|[A-Za-z]\S*[^\d\s]\d{6,}")
"""A passphrase of four words or more, or a word with a long number."""
_SCRAMBLED = lazy_pattern(r"[0-9][A-Za-z]+[0-9]|[a-z][A-Z][a-z]?[A-Z0-9]|[0-9][a-z]*[A-Z][a-z]")
_PASSWORD_SYMBOL = lazy_pattern(r"[A-Za-z0-9][!#$%^&*]|[!#$%^&*][A-Za-z0-9]")
_ISSUED_KEY = lazy_pattern(
    r"(?<![\w-])(?:sk-|[sr]k_(?:live|test)_|gh[opsur]_|github_pat_|glpat-|xox[abprs]-|npm_|pypi-"
    r"|hf_|AIza)[\w-]{20,}+"
)
_URL = lazy_pattern(
    r"://(?P<user>[^\s:/@\"']*+)(?::(?P<password>(?:(?!://)[^\s\"']){1,512}))?@(?=[\w\[/])"
)
_PORT_AND_PATH = lazy_pattern(r"\d+/")
_PARAMETER = lazy_pattern(r"(?<![^?&;\s])(?:--?)?([A-Za-z][\w.-]{0,63}+)=([^\s&;\"']++)")
_BEARER = lazy_pattern(r"\b(?:Bearer|Basic) ([\w.~+/=-]{12,}+)")


def secret_variables(
    declared: Mapping[str, str],
    *,
    dotenv: Mapping[str, str],
    credentials: Collection[str],
    plain: Collection[str],
) -> dict[str, str]:
    """The values to mask, by name. `plain` exempts any variable but an agent's credential.

    A name with a dot is no variable: `AUTH.tokens.access` is a string in the JSON document that
    `AUTH` holds, `URL.password` is a part of `URL`, and `KEY.dotenv` is a value in `.env` that a
    declared one overrides.
    """
    found: dict[str, str] = {}
    for name, value in {**dotenv, **declared}.items():
        if name in plain and name not in credentials:
            continue
        values = {name: value}
        if dotenv.get(name, value) != value:
            values[f"{name}.dotenv"] = dotenv[name]
        for label, text in values.items():
            if len(text.strip()) < SHORTEST_NAMED:
                continue
            inside = {f"{label}.{part}": secret for part, secret in embedded_secrets(text)}
            if name in credentials or is_secret(name, text, by_look=name in dotenv):
                found |= {label: text, **dict(_parts(label, text))}
            elif inside:
                found[label] = text
            found |= {part: secret for part, secret in inside.items() if secret != text}
    return found


def is_secret(name: str, value: str, *, by_look: bool) -> bool:
    """With `by_look`, a value that seems generated is a secret whatever its name."""
    value, words = value.strip(), name_words(name)
    if len(value) < SHORTEST_NAMED or _PLACEHOLDER.fullmatch(value):
        return False
    last = words[-1] if words else ""
    about, may_hold = _ABOUT_A_SECRET.fullmatch(last), _MAY_HOLD_A_SECRET.fullmatch(last)
    # Alone, PWD is the working folder.
    named = any(map(_SECRET_WORD.fullmatch, words)) or "PWD" in words[1:]
    named = named or (words != ["PWD"] and bool(_SECRET_LAST_WORD.fullmatch(last)))
    if named and not (about or may_hold):
        return True
    if not (by_look or (named and may_hold)) or "PUBLIC" in words:
        return False
    is_setting = about or may_hold or _SETTING_WORD.fullmatch(last)
    return looks_generated(value, in_doubt=not is_setting)


def name_words(name: str) -> list[str]:
    return [word.upper() for word in _NAME_WORD.findall(name)]


def looks_generated(value: str, *, in_doubt: bool = False) -> bool:
    """Whether it is more than words and numbers, as hosts, paths, models and versions are.

    `hunter22` may be a password and `postgres16` a host, so `in_doubt` is the answer for those.
    """
    if len(value) < SHORTEST_UNNAMED:
        return False
    if in_doubt and (
        _NUMBERED_WORD.fullmatch(value)
        or _MADE_UP.fullmatch(value)
        or (_PASSWORD_SYMBOL.search(value) and not re.search(r"[\s/]", value))
    ):
        return True
    runs = _RUN.findall(value)
    odd = [run for run in runs if not (_WORDS.fullmatch(run) or _NUMBERED_WORD.fullmatch(run))]
    scrambled = sum(len(run) for run in odd if _SCRAMBLED.search(run))
    return scrambled >= SHORTEST_UNNAMED or any(len(run) >= SHORTEST_UNNAMED for run in odd)


def embedded_secrets(text: str) -> Iterator[tuple[str, str]]:
    """The secrets in URLs, connection strings and headers, and keys with an issuer's prefix."""
    seen: dict[str, int] = {}
    for kind, secret in dict.fromkeys(_embedded(text)):
        seen[kind] = seen.get(kind, 0) + 1
        yield kind + (str(seen[kind]) if seen[kind] > 1 else ""), secret


def _embedded(text: str) -> Iterator[tuple[str, str]]:
    for url in _URL.finditer(text):
        user, password = url["user"], url["password"]
        if len(user) >= SHORTEST_IN_DOCUMENT and looks_generated(user):
            yield "user", user
        if not password or password == user or _PORT_AND_PATH.match(password):
            continue
        if not _PLACEHOLDER.fullmatch(password):
            for form in (password, unquote(password)):
                yield "password", form if len(form) >= SHORTEST_NAMED else f"{user}:{form}@"
    for name, value in _PARAMETER.findall(text):
        # Here PWD is ODBC's password, and `sig` signs a URL.
        known = {"pwd": "password", "sig": "token", "signature": "token"}.get(name.lower(), name)
        if is_secret(known, value, by_look=False) and (
            name.lower() != "key" or looks_generated(value)
        ):
            yield from (("parameter", form) for form in (value, unquote(value)))
    for key in (*_BEARER.findall(text), *_ISSUED_KEY.findall(text)):
        if looks_generated(key):
            yield "key", key


def _parts(name: str, text: str) -> Iterator[tuple[str, str]]:
    """What may be printed apart: a document's strings, and the lines of a key in PEM form."""
    strings = list(_document_strings(name, text))
    yield from strings
    for label, value in strings or [(name, text)]:
        for number, line in enumerate(map(str.strip, value.splitlines()), 1):
            if len(line) >= SHORTEST_IN_DOCUMENT and line != value and not line.startswith("-----"):
                yield f"{label}.line{number}", line


def _document_strings(name: str, text: str) -> Iterator[tuple[str, str]]:
    try:
        todo = [(name, msgspec.json.decode(text))]
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return
    while todo:
        label, node = todo.pop()
        if isinstance(node, dict | list):
            children = node.items() if isinstance(node, dict) else enumerate(node)
            todo += [(f"{label}.{key}", child) for key, child in children]
        elif isinstance(node, str) and len(node) >= SHORTEST_IN_DOCUMENT and label != name:
            yield label, node
