"""Finds what would fail on macOS in a script for `sh`.

There `sh` is bash 3.2 and the utilities are BSD's, and neither can be installed on CI's machine.
So the script is parsed, and held to POSIX less what bash 3.2 gets wrong.
"""

import re

import tree_sitter_bash
from tree_sitter import Language, Parser

PARSER = Parser(Language(tree_sitter_bash.language()))

NOT_POSIX = {
    *("[[", "((", "function", "select", "declare", "typeset", ";&", ";;&", "|&", "&>", "&>>"),
    *("array", "subscript", "process_substitution", "herestring_redirect", "ansi_c_string"),
    "brace_expression",
}
NOT_IN_AN_EXPANSION = {"/", "//", "/#", "/%", "^", "^^", ",", ",,", "@", "!", ":"}
NOT_ON_MACOS = {
    *("mapfile", "readarray", "coproc", "shopt", "source", "let", "pushd", "popd"),
    *("timeout", "tac", "nproc", "setsid", "flock", "shuf", "realpath", "md5sum", "getent"),
    *("stat", "truncate", "numfmt"),  # Either missing, or with other options altogether.
}
OPTIONS = {
    "awk": "F:f:v:",
    "base64": "d",
    "basename": "",
    "cat": "u",
    "chmod": "R",
    "cmp": "ls",
    "comm": "123",
    "cp": "HLPRafip",
    "cut": "b:c:d:f:ns",
    "date": "u",
    "dirname": "",
    "du": "HLaksx",
    "echo": "",  # As `sh`, bash 3.2 prints -n and -e.
    "env": "iu",
    "grep": "EFILcefhilnoqrsvwx",
    "head": "cn",
    "ln": "fns",
    "ls": "AFHLRSacdfgiklmnopqrstux1",
    "mkdir": "mp",
    "mktemp": "dqu",
    "mv": "fin",
    "od": "A:N:bcdj:ost:vx",
    "printf": "",
    "read": "r",
    "readlink": "n",
    "rm": "Rfir",
    "rmdir": "p",
    "sed": "Eefn",
    "sort": "Ccbdfikmnorstuz",
    "tail": "cfn",
    "tar": "CTcfhmoptvxz",
    "tee": "ai",
    "touch": "acmrt",
    "tr": "Ccds",
    "uniq": "cdfsu",
    "wait": "",
    "wc": "clmw",
    "xargs": "0EILnprstx",
}
"""The options that GNU's and macOS's utilities share. One with a colon takes a value."""
SHARED_LONG_OPTIONS = {("tar", "--null"), ("tar", "--exclude"), ("tar", "--no-recursion")}
GNU_FIND = {"-printf", "-fprintf", "-regextype", "-readable", "-writable", "-executable", "-xtype"}


def faults(script, *, exits_on_error=False):
    """(line, what is wrong) for each fault. `exits_on_error`: it runs after a `set -e`."""
    exits_on_error = exits_on_error or bool(re.search(r"(?m)^\s*set -\w*e", script))
    found = []
    for node in _walk(PARSER.parse(script.encode()).root_node):
        reasons = [*_syntax(node), *_substitution(node), *_utility(node)]
        if exits_on_error and _is_unchecked_subshell(node):
            reasons.append("bash 3.2 goes on after a failed ( ): follow it with [ $? -eq 0 ]")
        found += [(node.start_point.row + 1, reason) for reason in reasons]
    return found


def _walk(node):
    yield node
    for child in node.children:
        yield from _walk(child)


def _text(node):
    return node.text.decode()


def _syntax(node):
    within = node.parent.type if node.parent else None
    if node.type in NOT_POSIX:
        yield f"{_text(node)} is not POSIX"
    elif within == "expansion" and node.type in NOT_IN_AN_EXPANSION:
        yield f"{_text(node.parent)} is not POSIX"
    elif within == "variable_assignment" and node.type == "+=":
        yield "+= is not POSIX"
    elif node.type == "expansion" and _text(node) in ("${@}", "${*}"):
        yield f"under set -u, bash 3.2 takes an empty {_text(node)} for unset: drop the braces"


def _substitution(node):
    """bash 3.2 finds the end of a $( ) by counting brackets and quotes, without parsing it."""
    if node.type not in ("case_item", "comment", "heredoc_redirect"):
        return
    outer = node.parent
    while outer and not (outer.type == "command_substitution" and outer.text.startswith(b"$(")):
        outer = outer.parent
    if not outer:
        return
    if node.type == "case_item" and not node.text.startswith(b"("):
        yield "bash 3.2 ends a $( ) at the ) of a case pattern: write (pattern)"
    elif node.type != "case_item" and re.search(r"""['"`()]""", _text(node).split("\n", 1)[-1]):
        yield "bash 3.2 counts the quotes and brackets of a comment or here-document in a $( )"


def _utility(node):
    if node.type != "command" or not (name := node.child_by_field_name("name")):
        return
    words = [_text(word) for word in (name, *node.children_by_field_name("argument"))]
    while words[:1] in (["command"], ["exec"]):
        words = words[2:] if words[1:2] == ["-p"] else words[1:]
    if not words:
        return
    program, *arguments = words
    if program in NOT_ON_MACOS:
        yield f"macOS has no such {program}"
    if program == "find":
        yield from (f"macOS has no find {word}" for word in arguments if word in GNU_FIND)
    if program == "sed" and any(re.search(r"\\[+?|sSwWb]", word) for word in arguments):
        yield "macOS's sed lacks GNU's escapes: use -E and [[:classes:]]"
    if program not in OPTIONS:
        return
    for word in arguments[:1] if program in ("echo", "printf", "env", "xargs") else arguments:
        if word == "--":
            break
        if word.startswith("--"):
            if (program, word.partition("=")[0]) not in SHARED_LONG_OPTIONS:
                yield f"macOS has no {program} {word}"
        elif letters := re.match(r"-([A-Za-z]+)", word):
            for letter in letters[1]:
                if letter not in OPTIONS[program]:
                    yield f"macOS has no {program} -{letter}"
                elif f"{letter}:" in OPTIONS[program]:
                    break


def _is_unchecked_subshell(node):
    if node.type != "subshell":
        return False
    statement = node.parent if node.parent.type == "redirected_statement" else node
    if statement.parent.type not in ("program", "do_group", "compound_statement", "case_item"):
        return False
    if statement.next_sibling and statement.next_sibling.type == "&":
        return False
    following = statement.next_named_sibling
    while following and following.type == "comment":
        following = following.next_named_sibling
    return not (following and "$?" in _text(following))
