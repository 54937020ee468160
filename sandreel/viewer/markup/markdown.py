"""An agent's Markdown, parsed by markdown-it-py. HTML, links and images stay text."""

import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from sandreel.viewer.markup import Node
from sandreel.viewer.markup.code import highlighted, lexer_named
from sandreel.viewer.markup.terminal import coloured, has_colours

# A definition of a link would show nowhere, so it is left as the text that it is.
_PARSER = MarkdownIt("js-default", {"html": False}).disable(["reference", "image", "autolink"])
_PARSER.normalizeLink = str  # type: ignore[method-assign,assignment]
DEEPEST = 30
"""The parser drops what is nested far deeper, so such a text is shown as it was written."""
_ONE_PLAIN_LINE = re.compile(r"[A-Za-z][^\n\r\0\x1b\\`*_~\[&]*")
_TAGS = {"h1": "h4", "h2": "h4", "h3": "h5", "h4": "h6", "h5": "h6", "a": "span.cited"}
"""An agent's headings rank below the page's own."""


def rendered(text: str, *, highlight: bool = True) -> Node:
    text = text.strip("\n")
    if _ONE_PLAIN_LINE.fullmatch(text):
        return ["div.markdown", ["p", text]]
    root: list[Any] = ["div.markdown"]
    tokens = _PARSER.parse(text)
    if any(one.level > DEEPEST for token in tokens for one in (token, *(token.children or ()))):
        return ["pre", text]
    _build(root, tokens, highlight)
    return root


def _build(root: list[Any], tokens: list[Token], highlight: bool) -> None:
    parents, link = [root], ""
    for token in tokens:
        parent = parents[-1]
        if token.hidden:  # A paragraph in a tight list.
            continue
        if token.nesting > 0:
            parents.append([_TAGS.get(token.tag, token.tag)])
            parent.append(parents[-1])
            if "start" in token.attrs:
                parents[-1].append({"start": token.attrs["start"]})
            if token.type == "link_open":
                link = " ".join(map(str, token.attrs.values()))
        elif token.nesting < 0:
            if parents.pop()[1:] != [link] and token.type == "link_close":
                parents[-1].append(["span.muted", f" ({link})"])
        elif token.type == "inline":
            _build(parent, token.children or [], highlight)
        else:
            parent.append(_leaf(token, highlight))


def _leaf(token: Token, highlight: bool) -> Node:
    match token.type:
        case "fence" | "code_block":
            language = token.info.strip().partition(" ")[0]
            lexer = lexer_named(language) if highlight and language else None
            remark = "" if lexer_named(token.info.strip()) else token.info.strip()
            is_output = has_colours(token.content)
            code = coloured(token.content) if is_output else highlighted(token.content, lexer)
            return ["pre", ["span.muted", f"{remark}\n"], *code] if remark else ["pre", *code]
        case "code_inline":
            return ["code", *coloured(token.content)]
        case "softbreak" | "hardbreak":
            return "\n"
        case "hr":
            return ["hr"]
    return ["span", *coloured(token.content)] if has_colours(token.content) else token.content
