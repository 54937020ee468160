import base64
import json
import random
import re
import textwrap
from typing import Literal
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandreel.events.credentials import secret_variables
from sandreel.events.secrets import Secrets
from tests.support.pieces import cut, joined, seeded, sizes

KEY = "sk-ant-0123456789"
MASK = "[secret:API_KEY:n0]"
ODD = 'pä"ss\\w/<o>&rd😀\nline two\n'
SECRETS = Secrets({"API_KEY": KEY, "ODD": ODD}, "n0")


def chosen(declared, dotenv=None, credentials=(), plain=()):
    return secret_variables(declared, dotenv=dotenv or {}, credentials=credentials, plain=plain)


def streamed(secrets, chunks):
    stream = secrets.stream()
    return [*map(stream.feed, chunks), stream.flush()]


@pytest.mark.parametrize(
    "name",
    ["API_KEY", "GH_TOKEN", "PGPASSWORD", "MYSQL_PWD", "clientSecret", "APIKEY", "KEY_2", "GH_PAT"],
)
def test_a_variable_named_like_a_secret_is_one(name):
    assert chosen({name: "hunter2"}) == {name: "hunter2"}


@pytest.mark.parametrize(
    "name", ["MAX_TOKENS", "KEYBOARD", "MONKEY", "PWD", "PATH", "TOKEN_LIMIT", "KEY_FILE", "_"]
)
def test_a_name_that_only_resembles_one_is_not(name):
    assert chosen({name: "long-enough-value"}) == {}


@pytest.mark.parametrize(
    "line",
    [
        *("NODE_ENV=development", "DB_HOST=localhost", "STATE=completed", "DB_HOST=postgres16"),
        *("API=https://api.example.com/v1", "MODEL=claude-sonnet-4-5-20250929", "MAX=10485760"),
        *(
            "AWS_REGION=us-east-1",
            "TITLE=My Great App!",
            "FROM=noreply@example.com",
            "IP=10.0.0.12",
        ),
        *("CACHE=/var/cache/myApp", "TZ=America/New_York", "CLASS=DefaultQueueWorker"),
        *("POSTGRES_PASSWORD=postgres", "API_KEY=your-api-key", "SECRET=changeme", "KEY=${OTHER}"),
        *("DB=postgres://postgres:postgres@localhost:5432/app", "DB=mysql://root:password@db/x"),
        *("GIT=ssh://git@example.com:22/a.git", "PKG=http://localhost:4873/@scope/name"),
        *("TOKEN_URL=https://example.com/oauth/token", "NODE_OPTIONS=--max-old-space-size=4096"),
        *("NEXT_PUBLIC_SITE_ID=8f3a9c1e77b2", "LANG=en_US.UTF-8", "JWT_ALGORITHM=HS256"),
    ],
)
def test_an_ordinary_value_in_dotenv_is_no_secret(line):
    assert chosen({}, dict([line.split("=", 1)])) == {}


@pytest.mark.parametrize(
    "line",
    [
        *(
            "A=8f3a9c1e77b2",
            "A=hunter22",
            "A=correct-horse-battery-staple",
            "A=team-0123456789",
            "A=xKqPzRmWvTnB",
            "A=Tr0ub4dor&3",
            "PASSWORD_DB=swordfish",
        ),
        *("A=123e4567-e89b-12d3-a456-426614174000", "A=AB1C-D2E3-F4G5-H6J7", "DB_PW=swordfish"),
        *(
            "HOOK_URL=https://example.com/services/T024/x9Qw3LmZp0Aa",
            "A=abcdefghijklmnopqrstuvwxyz",
        ),
    ],
)
def test_a_value_in_dotenv_that_looks_generated_is_a_secret_unless_plain(line):
    name, value = line.split("=", 1)
    assert chosen({}, {name: value}) == {name: value}
    assert chosen({}, {name: value}, plain=[name]) == {}


def test_outside_dotenv_the_look_alone_makes_no_secret():
    assert chosen({"COMMIT": "8f3a9c1e77b2"}) == {}


def test_an_overridden_dotenv_value_is_still_a_secret():
    assert chosen({"A": "1"}, {"A": "8f3a9c1e77b2"}) == {"A.dotenv": "8f3a9c1e77b2"}


@pytest.mark.parametrize(
    ("value", "inside"),
    [
        ("postgres://app:swordfish@db:5432/app", ["swordfish"]),
        ("redis://:swordfish@cache", ["swordfish"]),
        ("amqp://app:p%40ss%2Fword@mq/", ["p%40ss%2Fword", "p@ss/word"]),
        ("mysql://app:sw@rd/fish@db/app", ["sw@rd/fish"]),
        ("mysql://app:sw@rdfish@db/app", ["sw@rdfish"]),
        ("mysql://app:x7q@db/app", ["app:x7q@"]),
        ("amqp://a:swordfish@one,amqp://b:marlinspike@two", ["swordfish", "marlinspike"]),
        ("https://8f3a9c1e77b28f3a9c1e77b2@example.com/7", ["8f3a9c1e77b28f3a9c1e77b2"]),
        ("jdbc:postgresql://db/app?user=app&password=swordfish&ssl=true", ["swordfish"]),
        ("Server=db;Uid=app;Pwd=swordfish;", ["swordfish"]),
        ("Authorization: Bearer 8f3a9c1e77b2", ["8f3a9c1e77b2"]),
    ],
)
def test_a_secret_inside_any_variable_is_one_by_itself(value, inside):
    found = chosen({"WHERE": value})
    assert list(found.values()) == [value, *inside]
    assert chosen({"WHERE": value}, credentials=["WHERE"]) == found  # as a resume finds them


def test_a_credential_cannot_be_plain_but_a_flag_is_no_secret():
    declared = {"LOGIN": KEY, "USE_BEDROCK": "1", "A_TOKEN": "true"}
    assert chosen(declared, credentials=declared, plain=["LOGIN"]) == {"LOGIN": KEY}


def test_the_long_strings_of_a_login_file_are_secrets():
    login = json.dumps({"mode": "chatgpt", "tokens": {"access": "a" * 30, "old": ["b" * 20]}})
    assert chosen({"AUTH": login}, credentials=["AUTH"]) == {
        "AUTH": login,
        "AUTH.tokens.access": "a" * 30,
        "AUTH.tokens.old.0": "b" * 20,
    }


def test_masks_are_stable_because_logs_store_them():
    assert SECRETS.mask(f"a {KEY} b") == f"a {MASK} b"
    assert SECRETS.mask(json.dumps(ODD)) == '"[secret:ODD:n0:a]"'
    later = Secrets({"ADDED": "something", "ODD": ODD}, "n0")
    assert later.unmask('"[secret:ODD:n0:a]"') == json.dumps(ODD)


def test_a_mask_that_is_not_ours_stays():
    text = "[secret:API_KEY:other] [secret:UNKNOWN:n0]"
    assert SECRETS.unmask(text) == text


ENCODERS = [
    json.dumps,
    lambda text: msgspec.json.encode(text).decode(),
    lambda text: json.dumps(text).replace("/", "\\/"),
    lambda text: json.dumps(text, ensure_ascii=False).translate(
        {ord("<"): "\\u003c", ord(">"): "\\u003e", ord("&"): "\\u0026"}
    ),
]


@pytest.mark.parametrize("printed", [ODD, ODD.replace("\n", "\r\n"), ODD.strip()])
def test_escaped_spellings_are_masked_and_json_stays_valid(printed):
    for inner in ENCODERS:
        for outer in [None, *ENCODERS]:
            text = outer(inner(printed)) if outer else inner(printed)
            masked = SECRETS.mask(text)
            decoded = json.loads(json.loads(masked) if outer else masked)
            assert decoded.startswith("[secret:ODD:n0:") and decoded.endswith("]")
            assert SECRETS.unmask(masked) == text
            assert SECRETS.mask_bytes(text.encode()) == masked.encode()


def readable_bytes(masked, value):
    """How many of the value's bytes can be decoded from the base64 that is left."""
    left = set()
    for run in re.findall(r"[\w+/-]{4,}", re.sub(r"\[secret:.*?\]|\\n", " ", masked)):
        for skip in range(4):
            groups = run[skip:][: (len(run) - skip) // 4 * 4]
            data = base64.b64decode(groups.replace("-", "+").replace("_", "/"))
            for at in range(0, len(data), 3):
                if (found := value.encode().find(data[at : at + 3])) >= 0:
                    left.update(range(found, found + 3))
    return len(left)


@pytest.mark.parametrize(
    ("size", "width"),
    [*((size, width) for size in (12, 108) for width in (60, 64, 76, 9999)), (40, 64), (300, 76)],
)
def test_base64_is_masked_and_found_at_any_offset_however_it_is_wrapped(size, width):
    value = base64.b85encode(random.Random(size).randbytes(size)).decode()[:size]
    secrets = Secrets({"K": value}, "n")
    for offset in range(57):
        encoded = base64.b64encode(b" " * offset + value.encode() + b"\n     ").decode()
        text = "\n".join(textwrap.wrap(encoded, width))
        assert any(form in text.encode() for form in secrets.forms)
        assert readable_bytes(text, value) >= size - 4
        for printed in (text, json.dumps(text), textwrap.indent(text, "    ")):
            masked = secrets.mask(printed)
            assert readable_bytes(masked, value) <= (0 if width == 9999 else 3)
            assert secrets.unmask(masked) == printed
            assert b"".join(streamed(secrets, cut(printed.encode(), [7]))).decode() == masked


def test_url_safe_base64_hex_and_percent_encoding_are_masked_and_found():
    value = "a?b>c~d/e f???>>>"
    secrets = Secrets({"K": value}, "n")
    for text in (
        base64.urlsafe_b64encode(value.encode()).decode(),
        value.encode().hex(),
        quote(value, safe=""),
    ):
        assert re.fullmatch(r"\[secret:K:n:\w+\].{0,2}", secrets.mask(text))
        assert any(form in text.encode() for form in secrets.forms)


def test_another_key_of_the_same_issuer_is_not_found():
    ours, other = (f"sk-ant-api03-{letter * 40}" for letter in "xy")
    forms = Secrets({"K": ours}, "n").forms
    assert not any(form in base64.b64encode(other.encode()) for form in forms)


def test_a_secret_that_holds_another_is_masked_whole():
    secrets = Secrets({"PASS": "hunter22", "URL": "db://u:hunter22@h", "MORE": "hunter22x"}, "n")
    assert secrets.mask("db://u:hunter22@h hunter22x hunter22") == (
        "[secret:URL:n] [secret:MORE:n] [secret:PASS:n]"
    )


def test_two_names_for_one_value_both_unmask():
    secrets = Secrets({"B": KEY, "A": KEY, "EMPTY": ""}, "n")
    assert secrets.names == ("A", "B")
    assert secrets.mask(KEY) == "[secret:A:n]"
    assert secrets.unmask("[secret:B:n]") == KEY


def test_any_name_gives_a_json_safe_mask():
    secrets = Secrets({'A.https://x/"é': KEY}, "n")
    masked = secrets.mask(KEY)
    assert json.dumps(masked) == f'"{masked}"' and masked != KEY
    assert secrets.unmask(masked) == KEY


def test_bytes_that_are_not_utf8_survive():
    secrets = Secrets({"K": "caf\udce9-key"}, "n")
    data = b"\xff caf\xe9-key \xc3"
    assert b"".join(streamed(secrets, cut(data, [1]))) == b"\xff [secret:K:n] \xc3"
    assert secrets.unmask_bytes(secrets.mask_bytes(data)) == data


FRAGMENTS = ("a", "b", "ab", "é", "😀", '"', "\\", "\n", "\r\n", "[", "]", "secret", "A", ":")
values = st.dictionaries(
    st.sampled_from("ABC"), joined(*FRAGMENTS, max_size=3).filter(str.strip), min_size=1
)


@seeded
@given(values, st.data(), sizes)
def test_masking_is_complete_reversible_idempotent_and_the_same_in_pieces(values, data, lengths):
    escaped = [json.dumps(value)[1:-1] for value in values.values()]
    text = data.draw(joined(*FRAGMENTS, *values.values(), *escaped))
    secrets = Secrets(values, "n0")
    masked = secrets.mask(text)
    assert secrets.unmask(masked) == text
    assert secrets.mask(masked) == masked
    # Another Secrets turns each mask into a separator, and leaves what was not masked.
    rest = Secrets(dict.fromkeys(values, "|"), "n0").unmask(masked)
    assert not any(value in rest for value in [*values.values(), *escaped])
    for chunks in (cut(text.encode(), lengths), cut(text.encode(), [1])):
        assert "".join(out.decode() for out in streamed(secrets, chunks)) == masked


def test_only_a_tail_that_could_begin_a_secret_is_held():
    stream = SECRETS.stream()
    assert stream.feed(b"plain text.") == b"plain text."
    assert stream.feed(b"ask-ant") == b"a"
    assert stream.feed(b"ler " + KEY.encode()) == b"sk-antler " + MASK.encode()
    assert stream.feed(b" sk") == b" "
    assert stream.flush() == b"sk"
    assert stream.flush() == b""


def test_without_secrets_a_character_is_still_never_cut():
    none = Secrets({}, "n")
    assert not none
    outs = streamed(none, cut("aé€😀".encode(), [1]))
    assert [out.decode() for out in outs if out] == ["a", "é", "€", "😀"]


class Inner(msgspec.Struct, frozen=True):
    text: str
    data: bytes = b""


class Outer(msgspec.Struct, frozen=True):
    status: Literal["completed"]
    maybe: Literal["completed"] | None
    either: Literal["x"] | str
    env: dict[str, list[tuple[Inner, int]]]


def test_values_are_masked_all_through_but_for_literals():
    secrets = Secrets({"K": "completed"}, "n")
    word, mask = "completed", "[secret:K:n]"
    value = Outer(word, word, word, {word: [(Inner(word, word.encode()), 1)]})
    masked = secrets.mask_value(value)
    assert masked == Outer(word, word, mask, {mask: [(Inner(mask, mask.encode()), 1)]})
    assert secrets.unmask_value(masked) == value
    assert Secrets({}, "n").mask_value(value) is value
