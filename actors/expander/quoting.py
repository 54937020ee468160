"""Writes a shell script in which each value is a reference to an environment variable.

No value is ever part of the script, so the shell cannot read one as code. This module follows the
quoting of POSIX sh only to spell each reference so that it is neither split nor globbed, and to
refuse the places where the shell would not expand it, or would go on to evaluate it.
"""

import re
from collections.abc import Sequence

import msgspec

from sandreel.events.patterns import lazy_pattern

HOLE = "\0"
"""Stands for a value in the code that is given to `fill`. No script can hold this character."""

_AS_CODE = 'if it is meant as code, give it as Shell("...") or with --shell-arg'
_COMMAND_NAME = (
    "stands as a command's name, but a plain value is only data: make the placeholder the whole "
    'expression, or give the value as Shell("...") or with --shell-arg'
)
_ARITHMETIC = f"is in shell arithmetic, which would evaluate it: use expr, or {_AS_CODE}"
_EVALUATED = f'would be run as code: pass it as an argument and use "$1", or {_AS_CODE}'
_QUOTED_DOCUMENT = "is in a quoted here-document, where nothing expands: unquote the delimiter"

_WORD_END = " \t\n;&|<>()"
_OPERATOR = lazy_pattern(r";;&?|;&|<<<|<<-?|[<>][&>|]?|[;&|()\n]")
_ASSIGNMENT = lazy_pattern(r"[A-Za-z_][A-Za-z0-9_]*+=")
_PARAMETER = lazy_pattern(r"(?:[A-Za-z0-9_]++|[@*#?$!-])(:?[-=?+]|[#%])")
_DOLLAR_QUOTES = lazy_pattern(r"\$'(?>(?:[^'\\]++|\\.)*)'", re.DOTALL)
_BACKTICKS = lazy_pattern(r"`(?>(?:[^`\\]++|\\.)*)`", re.DOTALL)
_SHELL = lazy_pattern(r"(?:.*/)?(?:ba|da|z|k|a)?sh")
_DASH_C = lazy_pattern(r"-[a-z]*c")
_BEFORE_A_COMMAND = {"!", "{", "if", "then", "elif", "else", "while", "until", "do", "time", "exec"}
_EVALUATORS = {"eval": _EVALUATED, "trap": _EVALUATED, "alias": _EVALUATED, "let": _ARITHMETIC}
_UNQUOTE = str.maketrans("", "", "'\"\\")


class QuotingError(ValueError):
    """A value cannot be kept as data. `hole` is its index, and the message goes on from its key."""

    def __init__(self, hole: int, reason: str) -> None:
        super().__init__(reason)
        self.hole = hole


def fill(code: str, variables: Sequence[str]) -> str:
    """`code` with each HOLE replaced by a reference to the variable of the same index."""
    if not variables:
        return code
    writer = _Writer(code, variables)
    try:
        writer.commands(nested=False)
    except RecursionError:
        raise QuotingError(0, "is in a command that is nested too deeply: simplify it") from None
    return "".join(writer.out)


class _Command(msgspec.Struct):
    """What has been read of one simple command."""

    name: str | None = None
    words: int = 0
    in_shell: bool = False
    script_next: bool = False


class _List(msgspec.Struct):
    """Where a list of commands stands."""

    command: _Command = msgspec.field(default_factory=_Command)
    parentheses: int = 0
    cases: int = 0
    in_pattern: bool = False
    in_test: bool = False
    redirect: str | None = None
    documents: list[tuple[str, bool]] = msgspec.field(default_factory=list)


class _Writer:
    """Copies code to `out`. Each method reads one construct, from its first character."""

    def __init__(self, code: str, variables: Sequence[str]) -> None:
        self.out: list[str] = []
        self._code = code
        self._variables = variables
        self._at = 0
        self._holes = 0
        self._documents = 0

    def commands(self, *, nested: bool) -> None:
        state = _List()
        while char := self._peek():
            if char in " \t":
                self._copy(1)
            elif self._sees("\\\n"):
                self._copy(2)
            elif char == "#":
                self._comment()
            elif self._sees("((") and not state.in_pattern:
                self._arithmetic("(", ")")
            elif operator := _OPERATOR.match(self._code, self._at):
                self._copy(len(operator[0]))
                if operator[0] == ")" and nested and not (state.in_pattern or state.parentheses):
                    return
                self._after_operator(operator[0], state)
            else:
                self._word(state)
        if nested:
            raise self._unclosed("$(")

    def _after_operator(self, operator: str, state: _List) -> None:
        if operator[0] in "<>":
            state.redirect = operator
            return
        state.command = _Command()
        if operator == "\n":
            for delimiter, strip_tabs in state.documents:
                self._document(delimiter, strip_tabs)
            state.documents.clear()
        elif state.in_pattern:
            state.in_pattern = operator != ")"
        elif operator in ("(", ")"):
            state.parentheses += 1 if operator == "(" else -1
        elif operator in (";;", ";&", ";;&"):
            state.in_pattern = state.cases > 0

    def _word(self, state: _List) -> None:
        start, hole = self._at, self._holes
        while (char := self._peek()) and char not in _WORD_END:
            self._part(quoted=False)
        word = self._code[start : self._at]
        if word.isdigit() and self._peek() in ("<", ">"):
            return
        if (refusal := self._place(word, state)) and self._holes > hole:
            raise QuotingError(hole, refusal)

    def _place(self, word: str, state: _List) -> str | None:
        """Take note of a word, and say why it may hold no value, if so."""
        command = state.command
        if redirect := state.redirect:
            state.redirect = None
            if redirect in ("<<", "<<-"):
                state.documents.append((word, redirect == "<<-"))
                return "is a here-document's delimiter: use a fixed word"
        elif state.in_test:
            state.in_test = word != "]]"
            return _not_portable("[[ ]]")
        elif word == "esac" and command.name is None and state.cases:
            state.cases -= 1
            state.in_pattern = False
        elif state.in_pattern:
            pass
        elif command.name is not None:
            return self._argument(word, state)
        elif word not in _BEFORE_A_COMMAND and not _ASSIGNMENT.match(word):
            command.name = word.translate(_UNQUOTE)
            command.in_shell = bool(_SHELL.fullmatch(command.name))
            state.in_test = word == "[["
            # In `./scripts/{{NAME}}.sh` the author has said that the value is part of a path.
            return None if "/" in word else _COMMAND_NAME
        return None

    def _argument(self, word: str, state: _List) -> str | None:
        command = state.command
        command.words += 1
        if command.name == "case" and command.words == 2:
            state.cases += 1
            state.in_pattern = True
            state.command = _Command()
        if command.script_next:
            command.script_next = command.in_shell = False
            return _EVALUATED
        command.script_next = command.in_shell and bool(_DASH_C.fullmatch(word))
        command.in_shell = command.in_shell or bool(_SHELL.fullmatch(word))
        return _EVALUATORS.get(command.name or "")

    def _part(self, *, quoted: bool) -> None:
        """One character, or the construct that it opens. `quoted`: as in double quotes."""
        char = self._peek()
        if char == HOLE:
            self._value("{}" if quoted else '"{}"')
        elif char == "\\" and self._peek(1) == HOLE:
            self._replace(1, "\\\\" if quoted else "")
        elif char == "\\":
            self._copy(2)
        elif char == "$":
            self._dollar(quoted=quoted)
        elif char == "`":
            self._opaque(_BACKTICKS, "backticks")
        elif char == "'" and not quoted:
            self._single_quotes()
        elif char == '"' and not quoted:
            self._double_quotes()
        else:
            self._copy(1)

    def _single_quotes(self) -> None:
        self._copy(1)
        while self._inside("'", "'"):
            if self._peek() == HOLE:
                self._value("'\"{}\"'")
            else:
                self._copy(1)

    def _double_quotes(self) -> None:
        self._copy(1)
        while self._inside('"', '"'):
            self._part(quoted=True)

    def _dollar(self, *, quoted: bool) -> None:
        if self._peek(1) == HOLE:
            self._replace(1, "\\$")
        elif self._sees("$(("):
            self._copy(1)
            self._arithmetic("(", ")")
        elif self._sees("$["):
            self._copy(1)
            self._arithmetic("[", "]")
        elif self._sees("$("):
            self._copy(2)
            self.commands(nested=True)
        elif self._sees("${"):
            self._parameter(quoted=quoted)
        elif self._sees("$'") and not quoted:
            self._opaque(_DOLLAR_QUOTES, "$'...'")
        else:
            self._copy(2 if self._sees("$$") else 1)

    def _parameter(self, *, quoted: bool) -> None:
        self._copy(2)
        head = _PARAMETER.match(self._code, self._at)
        hole = self._holes
        # The pattern after # or % is read as if there were no double quotes around it.
        is_pattern = head is not None and head[1] in "#%"
        while self._inside("${", "}"):
            if self._peek() == '"':
                self._double_quotes()
            else:
                self._part(quoted=quoted and not is_pattern)
        # In a here-document, dash ignores the quotes in such a pattern.
        if is_pattern and self._documents and self._holes > hole:
            raise QuotingError(hole, _not_portable("a pattern inside a here-document"))
        if not head and self._holes > hole:
            raise QuotingError(hole, _not_portable("the name, offset or replacement of ${...}"))

    def _arithmetic(self, opener: str, closer: str) -> None:
        hole, depth = self._holes, 0
        while char := self._peek():
            depth += (char == opener) - (char == closer)
            self._part(quoted=False)
            if not depth:
                break
        if self._holes > hole:
            raise QuotingError(hole, _ARITHMETIC)

    def _document(self, word: str, strip_tabs: bool) -> None:
        delimiter = word.translate(_UNQUOTE)
        while self._peek():
            line = self._rest_of_line()
            if (line.lstrip("\t") if strip_tabs else line) == delimiter:
                self._copy(len(line) + 1)
                return
            if delimiter == word:
                self._documents += 1
                while self._peek() not in ("\n", ""):
                    self._part(quoted=True)
                self._documents -= 1
            elif HOLE in line:
                raise QuotingError(self._holes, _QUOTED_DOCUMENT)
            else:
                self._copy(len(line))
            self._copy(1)

    def _comment(self) -> None:
        line = self._rest_of_line()
        self._holes += line.count(HOLE)
        self._replace(len(line), line.replace(HOLE, ""))

    def _opaque(self, pattern: re.Pattern[str], what: str) -> None:
        if not (match := pattern.match(self._code, self._at)):
            raise self._unclosed(what)
        if HOLE in match[0]:
            raise QuotingError(self._holes, _not_portable(what))
        self._copy(len(match[0]))

    def _value(self, spelling: str) -> None:
        self._replace(1, spelling.format(f"${{{self._variables[self._holes]}}}"))
        self._holes += 1

    def _inside(self, opener: str, closer: str) -> bool:
        """Whether the construct goes on. If it ends here, its closer is copied."""
        if not self._peek():
            raise self._unclosed(opener)
        if self._peek() != closer:
            return True
        self._copy(1)
        return False

    def _unclosed(self, opener: str) -> QuotingError:
        return QuotingError(0, f"is in a command with an unclosed {opener}: close it")

    def _rest_of_line(self) -> str:
        end = self._code.find("\n", self._at)
        return self._code[self._at : end if end >= 0 else None]

    def _peek(self, ahead: int = 0) -> str:
        return self._code[self._at + ahead : self._at + ahead + 1]

    def _sees(self, text: str) -> bool:
        return self._code.startswith(text, self._at)

    def _copy(self, count: int) -> None:
        self._replace(count, self._code[self._at : self._at + count])

    def _replace(self, count: int, text: str) -> None:
        self.out.append(text)
        self._at += count


def _not_portable(what: str) -> str:
    return f"is in {what}, where sh may not keep it as data: move it out, or {_AS_CODE}"
