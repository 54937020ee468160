"""Which programs a shell script starts, as far as its text shows. Nothing is ever run.

Where the text is in doubt, it is taken for code: a false finding is better than a missed one.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice

DEEPEST = 20
SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "ash", "fish", "pwsh", "powershell"}
# Any later word may be the program that these start.
_WRAPPERS = {
    *("sudo", "doas", "env", "command", "builtin", "exec", "nohup", "setsid", "nice", "ionice"),
    *("time", "timeout", "xargs", "find", "stdbuf", "flock", "chroot", "unshare", "busybox"),
    *("npx", "bunx", "uvx", "strace", "function", "coproc"),
}
_RUNNERS = {"uv", "poetry", "pipx", "npm", "pnpm", "yarn", "bundle", "docker", "podman", "kubectl"}
# And their arguments may be scripts.
_EVALUATORS = {"eval", "ssh", "su", "watch", "trap", "parallel", "script", "alias", "flock", "env"}
_KEYWORDS = {"!", "{", "if", "then", "elif", "else", "while", "until", "do"}
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")
_TOKEN = re.compile(
    r"""(?P<blank>[ \t\r]+)|(?P<heredoc><<(?!<)-?)|(?P<open>\$\(|[<>]?\()
    |(?P<redirect>\d{0,3}(?:<<<|&?>>|[<>]&|&>|>\||[<>]))|(?P<end>[\n;&|)])
    |(?P<single>'[^']*'?)|(?P<ansi>\$'(?>(?:[^'\\]++|\\.)*)'?)|(?P<double>\$?")""",
    re.VERBOSE | re.DOTALL,
)
_PIECE = re.compile(
    r"""\\(?P<escaped>.)|(?P<open>\$\()|`(?P<ticks>(?>(?:[^`\\]++|\\.)*))`?
    |\$(?:\{(?P<braced>\w+)\}|(?P<name>\w+))|[^\s\\$`'"<>();&|]+|.""",
    re.VERBOSE | re.DOTALL,
)
_LINE = re.compile(r"([^\n]*)\n?")


class _Reader:
    """Cuts a script into simple commands. `fed` is the text of its here-documents and -strings."""

    def __init__(self, text: str, values: dict[str, str], depth: int) -> None:
        self._text, self._at, self._values, self._depth = text, 0, values, depth
        self.commands: list[list[str]] = []
        self.fed: list[str] = []
        self._heredocs: list[tuple[str, bool]] = []
        self._room = 4 * len(text) + (1 << 18)

    def script(self, nested: bool = False) -> None:
        words: list[str] = []
        word: list[str] | None = None
        role, began = "", 0
        while True:
            token = _TOKEN.match(self._text, self._at)
            kind = token.lastgroup if token else "piece" if self._at < len(self._text) else "end"
            if kind == "redirect" and word is not None and self._text[self._at].isdigit():
                kind, token = "piece", None
            if kind == "piece" and self._text.startswith("\\\n", self._at):
                self._at += 2
                continue
            if word is not None and kind in ("blank", "heredoc", "redirect", "end"):
                self._place("".join(word), role, began, words)
                word, role = None, ""
            if kind == "piece" and word is None and self._text[self._at] == "#":
                end = self._text.find("\n", self._at)
                self._at = len(self._text) if end < 0 else end
                continue
            start, text = self._at, token[0] if token else ""
            self._at += len(text)
            if kind in ("heredoc", "redirect"):
                role = text
            elif kind == "end" or (kind == "open" and text == "("):
                self._finish(words)
                words, word = [], None
                if text == "\n":
                    self._read_heredocs()
                elif text == "(":
                    self._nested()
                elif not text or (text == ")" and nested):
                    return
            elif kind != "blank":
                if word is None:
                    word, began = [], start
                word.append(self._part(kind, text))

    def _part(self, kind: str | None, text: str) -> str:
        match kind:
            case "single":
                return text[1:].removesuffix("'")
            case "ansi":
                data = text[2:].removesuffix("'").encode(errors="replace")
                return re.sub(rb"\\(x\w\w|[0-7]{3}|.)", _unescape, data).decode(errors="replace")
            case "double":
                return self._quoted('"')
            case "open":
                return self._nested()
        return self._piece(quoted=False)

    def _quoted(self, closer: str | None) -> str:
        parts = []
        while self._at < len(self._text) and self._text[self._at] != closer:
            parts.append(self._piece(quoted=True))
        self._at = min(self._at + 1, len(self._text))
        return "".join(parts)

    def _piece(self, quoted: bool) -> str:
        piece = _PIECE.match(self._text, self._at)
        assert piece
        self._at = piece.end()
        match piece.lastgroup:
            case "escaped" if not quoted or piece[1] in '$`"\\\n':
                return piece[1].replace("\n", "")
            case "open":
                return self._nested()
            case "ticks":
                self._inner(re.sub(r"\\([`$\\])", r"\1", piece["ticks"])).script()
                return "$()"
            case "braced" | "name" as group:
                # Bounded, since `a=$a$a` doubles a value each time.
                value = self._values.get(piece[group], piece[0])
                self._room -= len(value)
                return value if self._room > 0 else piece[0]
        return piece[0]

    def _nested(self) -> str:
        self._depth += 1
        if self._depth > DEEPEST:
            raise RecursionError
        self.script(nested=True)
        self._depth -= 1
        return "$()"

    def _inner(self, text: str) -> "_Reader":
        if self._depth >= DEEPEST:
            raise RecursionError
        inner = _Reader(text, self._values, self._depth + 1)
        inner.commands, inner.fed, inner._room = self.commands, self.fed, 4 * len(text) + 256
        return inner

    def _place(self, word: str, role: str, began: int, words: list[str]) -> None:
        if role in ("<<", "<<-"):
            self._heredocs.append((word, word == self._text[began : self._at]))
        elif role.endswith("<<<"):
            self.fed.append(word)
        elif role:
            return
        elif not words and (assigned := _ASSIGNMENT.match(word)):
            self._values[assigned[1]] = word[assigned.end() :]
        elif not words and self._text[began] == "$":
            words += word.split()
        elif words or word not in _KEYWORDS:
            words.append(word)

    def _finish(self, words: list[str]) -> None:
        if words:
            self.commands.append(words)

    def _read_heredocs(self) -> None:
        heredocs, self._heredocs = self._heredocs, []
        for delimiter, expands in heredocs:
            for line in _LINE.finditer(self._text, self._at):
                if line[1].strip() == delimiter:
                    body, self._at = self._text[self._at : line.start()], line.end()
                    self.fed.append(self._inner(body)._quoted(None) if expands else body)
                    break
            else:
                # With no end, it was perhaps a shift, as in `$((1 << 2))`: the rest is code.
                self._room -= len(self._text)
                if self._room < 0:
                    raise RecursionError
                return


def _unescape(found: re.Match[bytes]) -> bytes:
    with suppress(UnicodeError, DeprecationWarning):
        if len(found[1]) > 1 or found[1] in b"nt\\'\"":
            return found[0].decode("unicode_escape").encode()
    return found[0]


def _program(word: str) -> str:
    return word.rpartition("/")[2]


def commands_in(script: str, values: Mapping[str, str]) -> list[list[str]]:
    """Each simple command's words, those of nested scripts too. `values` are known variables.

    Raises `RecursionError` for a script that is too tangled to read.
    """
    found: list[list[str]] = []
    scripts, known, room = [(script, 0)], dict(values), DEEPEST * len(script) + (1 << 20)
    for text, depth in scripts:
        room -= len(text)
        if depth > DEEPEST or room < 0:
            raise RecursionError
        reader = _Reader(text, known, depth)
        reader.script()
        found += reader.commands
        scripts += ((inner, depth + 1) for inner in dict.fromkeys(_scripts_in(reader)))
    return found


def _scripts_in(reader: _Reader) -> Iterator[str]:
    reads_stdin = False
    for words in reader.commands:
        # From the last, so that each program keeps its first place.
        places = {_program(words[at]): at for at in reversed(_starts(words))}
        for program in sorted(places.keys() & (SHELLS | _EVALUATORS)):
            arguments = words[places[program] + 1 :]
            operands = [word for word in arguments if not word.startswith("-")]
            yield from (word for word in arguments if not word.isalnum())
            if program in ("eval", "ssh", "watch"):
                yield " ".join(arguments)
            if program in SHELLS:
                yield from operands[:1]
                reads_stdin |= not operands or "-s" in arguments
            reads_stdin |= program in ("ssh", "su")
    if reads_stdin:
        yield from reader.fed
        printed = (words[1:] for words in reader.commands if words[0] in ("echo", "printf"))
        yield from (word.replace("\\n", "\n") for words in printed for word in words)


def _starts(words: Sequence[str]) -> range:
    """The places at which a program's name may stand."""
    program = _program(words[0])
    runs = program in _RUNNERS and not {"run", "exec", "dlx"}.isdisjoint(words[1:4])
    return range(len(words) if runs or program in _WRAPPERS or program in _EVALUATORS else 1)


class CommandPattern:
    """A program, and words that must all be among its arguments. Each may have wildcards."""

    def __init__(self, text: str) -> None:
        self.text = text
        program, *self._words = shlex.split(text)
        self._program = _program(program)

    def matches(self, words: Sequence[str]) -> bool:
        starts = (at for at in _starts(words) if fnmatchcase(_program(words[at]), self._program))
        return any(self._fits(words[at + 1 :]) for at in islice(starts, DEEPEST))

    def _fits(self, arguments: Sequence[str]) -> bool:
        wanted = self._words
        # `git stash push` is no `git push`.
        if self._program == "git" and wanted and not wanted[0].startswith("-"):
            return fnmatchcase(_git_subcommand(arguments), wanted[0]) and _has(
                arguments, wanted[1:]
            )
        return _has(arguments, wanted)


def _git_subcommand(arguments: Sequence[str]) -> str:
    words = iter(arguments)
    for word in words:
        if word in ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env"):
            next(words, None)
        elif not word.startswith("-"):
            return word
    return ""


def _has(arguments: Sequence[str], wanted: Sequence[str]) -> bool:
    letters = {letter for word in arguments if re.match(r"-\w", word) for letter in word[1:]}
    return all(
        any(fnmatchcase(one, word) or one.startswith(f"{word}=") for one in arguments)
        # `-rf` is also `-fr` and `-r -f`. A longer one is a word, like find's `-delete`.
        or (re.fullmatch(r"-[A-Za-z]{1,3}", word) is not None and letters.issuperset(word[1:]))
        for word in wanted
    )
