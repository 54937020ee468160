"""Source code, highlighted by Pygments."""

from functools import lru_cache
from pathlib import PurePosixPath

from pygments import token
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.util import ClassNotFound

from sandreel.viewer.markup import Node

# Some lexers take quadratic time over a line, and minified code gains nothing from colour.
LONGEST_LINE = 1_000
LONGEST_TEXT = 200_000
_CLASSES = (
    (token.Comment, "comment"),
    (token.Keyword, "keyword"),
    (token.Operator.Word, "keyword"),
    (token.String, "string"),
    (token.Number, "literal"),
    (token.Name.Builtin, "literal"),
    (token.Name.Variable, "literal"),
    (token.Name.Attribute, "literal"),
    (token.Name.Function, "defined"),
    (token.Name.Class, "defined"),
    (token.Name.Decorator, "defined"),
    (token.Name.Tag, "defined"),
    (token.Generic.Heading, "defined"),
    (token.Generic.Subheading, "defined"),
    (token.Generic.Inserted, "ink-green"),
    (token.Generic.Deleted, "ink-red"),
)


@lru_cache(256)
def lexer_named(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None


def lexer_for(path: str) -> Lexer | None:
    file = PurePosixPath(path)
    # By the suffix alone, since each look-up tries the patterns of all lexers.
    return _lexer_for_name(f"file{file.suffix}" if file.suffix else file.name)


@lru_cache(256)
def _lexer_for_name(name: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(name)
    except ClassNotFound:
        return None


@lru_cache(512)
def _class_of(kind: token._TokenType) -> str:
    return next((name for family, name in _CLASSES if kind[: len(family)] == family), "")


def _tokens(text: str, lexer: Lexer | None) -> list[tuple[str, str]]:
    if not lexer or len(text) > LONGEST_TEXT or max(map(len, text.split("\n"))) > LONGEST_LINE:
        return [("", text)]
    found = [(_class_of(kind), words) for _, kind, words in lexer.get_tokens_unprocessed(text)]
    # A few lexers drop or reorder what they do not know, and a reviewer must see all of it.
    return found if "".join(words for _, words in found) == text else [("", text)]


def _append(nodes: list[Node], name: str, words: str) -> None:
    if name:
        nodes.append([f"span.{name}", words])
    elif nodes and isinstance(nodes[-1], str):
        nodes[-1] += words
    else:
        nodes.append(words)


def highlighted(text: str, lexer: Lexer | None) -> list[Node]:
    nodes: list[Node] = []
    for name, words in _tokens(text, lexer):
        _append(nodes, name, words)
    return nodes


def highlighted_lines(lines: list[str], lexer: Lexer | None) -> list[list[Node]]:
    """They are read as one text, so that a string or a comment may span several."""
    found: list[list[Node]] = [[]]
    for name, words in _tokens("".join(f"{line}\n" for line in lines), lexer):
        for number, piece in enumerate(words.split("\n")):
            if number:
                found.append([])
            if piece:
                _append(found[-1], name, piece)
    return found[:-1]
