"""Read a shell command for the programs that it calls, without running it.

This is no parser of the shell's whole language. Each question says which way it errs.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator

import msgspec

from sandreel.events.patterns import lazy_pattern

_TOKEN = lazy_pattern(
    r"""(?P<blank>[ \t\r]+|\\\n|\#[^\n]*)
      | (?P<redirect>\d*[<>]+[&|]?)
      | (?P<operator>&&|\|\||[;|&()`\n])
      | (?P<word>(?>(?:'[^']*+'|"(?>(?:\\.|[^"\\]++)*)"|\\.|[^\s;|&()<>`'"\\]++)+))
      | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
_ASSIGNMENT = lazy_pattern(r"[A-Za-z_]\w*=")
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "for", "case", "do", "function", "{"}
# These run the rest of their words as a command.
_WRAPPERS = {"!", "command", "env", "exec", "nice", "nohup", "npx", "sudo", "time", "timeout"}
_WRAPPERS |= {"xvfb-run", "if", "then", "elif", "else", "while", "until", "do", "{"}
_RUNNERS = {"bundle", "coverage", "hatch", "pdm", "pipenv", "poetry", "uv"}
_CHANGES_WHAT_IS_FOUND = {".", "source", "eval", "export", "alias", "exec", "exit", "sh", "bash"}
_MAY_INSTALL = lazy_pattern(r"install|\b(ci|i|add|get|sync|set-?up|bootstrap|deps|tools|enable)\b")


class Call(msgspec.Struct, frozen=True):
    """A program with its arguments, and the folder it starts in, relative to the workspace."""

    words: tuple[str, ...]
    folder: str

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0])

    def path(self, word: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, word))


def _split(script: str) -> Iterator[tuple[list[str], str]]:
    """Each simple command's words, with the operator that ends it."""
    words: list[str] = []
    redirected = False
    for token in _TOKEN.finditer(script + "\n"):
        if token.lastgroup == "word" and not redirected:
            words += shlex.split(token[0])
        elif token.lastgroup in ("operator", "stray") or token[0].endswith("<<"):
            yield words, token[0]
            words = []
        if token.lastgroup != "blank":
            redirected = token.lastgroup == "redirect"


def calls(script: str, folder: str = "") -> Iterator[Call]:
    """All that `script` may call, less what only wraps it. It errs towards too many."""
    outer = []
    for words, operator in _split(script):
        if words := _unwrapped(words):
            call = Call(tuple(words), folder)
            if words[0] == "cd" and len(words) > 1 and "$" not in words[-1]:
                folder = call.path(words[-1])
            yield call
        if operator == "(":
            outer.append(folder)
        elif operator == ")" and outer:
            folder = outer.pop()


def _unwrapped(words: list[str]) -> list[str]:
    at, wrapped = 0, False
    while at < len(words):
        word = words[at]
        if word in _RUNNERS and words[at + 1 : at + 2] in (["run"], ["exec"]):
            at, wrapped = at + 1, True
        elif word in _WRAPPERS:
            wrapped = True
        elif not (_ASSIGNMENT.match(word) or (wrapped and re.fullmatch(r"-.*|[\d.]+\w?", word))):
            break
        at += 1
    return words[at:]


def needed_programs(check: str) -> tuple[str, ...]:
    """The programs that must be on the PATH before `check` begins. It errs towards too few.

    A path in the workspace is never one: the task may be to write that script.
    """
    names: list[str] = []
    for words, operator in _split(check):
        settings = [word for word in words if word.startswith("PATH=")]
        while words and _ASSIGNMENT.match(words[0]):
            del words[0]
        if settings or operator not in ("&&", ";", "|", "\n") or _KEYWORDS.intersection(words[:1]):
            break
        if not words:
            continue
        is_plain = re.fullmatch(r"(/[\w.+/-]*)?[\w.+-]+", words[0]) and words[0] != "."
        # An isolated sandbox shows the workspace, HOME and /tmp at paths that the work may fill.
        if is_plain and not words[0].startswith(("/workspace/", "/home/", "/tmp/")):
            names.append(words[0])
        if "/" in words[0] or "$" in words[0] or words[0] in _CHANGES_WHAT_IS_FOUND:
            break
        if _MAY_INSTALL.search(" ".join(words)):
            break
    return tuple(dict.fromkeys(names))
