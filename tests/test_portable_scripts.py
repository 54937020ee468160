"""Every script that we ship may be run by macOS's `sh`: on the host, or under `no_sandbox`."""

import ast
import re
from pathlib import Path

import pytest

from tests.support.portable_sh import PARSER, faults

ROOT = Path(__file__).parent.parent
FOLDERS = ("actors", "events", "replay", "sandreel")
LOOKS_LIKE_SHELL = re.compile(r'"\$|\$[({]|\w=\$| && | \|\| | \| \w+ -|>/dev/null|>&\d')
ABOUT_SHELL = {"actors/expander/quoting.py", "replay/auditing/shell_scripts.py"}
"""These read other people's scripts, so their strings are patterns."""


def shipped(pattern):
    # rglob does not follow the symlinks in sandreel/, so each file comes once.
    return sorted(path for folder in FOLDERS for path in (ROOT / folder).rglob(pattern))


def strings(node):
    """(line, text) for each string but docstrings. In an f-string, a word stands for each value."""
    match node:
        case ast.Expr(ast.Constant()):
            pass
        case ast.Constant(str(text)):
            yield node.lineno, text
        case ast.JoinedStr(parts):
            pieces = (part.value if isinstance(part, ast.Constant) else "value" for part in parts)
            yield node.lineno, "".join(pieces)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from strings(child)


def test_every_script_file_is_fit_for_macos():
    files = shipped("*.sh")
    assert ROOT / "actors/git/save.sh" in files
    found = []
    for path in files:
        script, name = path.read_text(), path.relative_to(ROOT)
        # Those of the git folder follow prelude.sh, and so its `set -e`.
        strict = path.parent.name == "git"
        found += [f"{name}:{n}: {why}" for n, why in faults(script, exits_on_error=strict)]
        if PARSER.parse(script.encode()).root_node.has_error:
            found.append(f"{name}: cannot be parsed, so not all of it was checked")
    assert not found, "\n".join(found)


def test_every_script_in_a_python_string_is_fit_for_macos():
    scripts = [
        (name, line, text)
        for path in shipped("*.py")
        if (name := str(path.relative_to(ROOT))) not in ABOUT_SHELL
        for line, text in strings(ast.parse(path.read_text()))
        if LOOKS_LIKE_SHELL.search(text)
    ]
    assert {"actors/sandbox/transfer.py", "actors/host_command.py"} <= {each[0] for each in scripts}
    found = [
        f"{name}:{line + n - 1}: {why}" for name, line, text in scripts for n, why in faults(text)
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("bad", "good"),
    [
        ("a=$(case $x in b) echo ;; esac)", "a=$(case $x in (b) echo ;; esac)"),
        (
            'a="$(ls | while read -r x; do\ncase $x in (a) ;; *) echo ;; esac\ndone)"',
            "f() { case $x in a) ;; *) echo ;; esac; }; a=$(f)",
        ),
        ("a=$(\n# the agent's\nls\n)", "# the agent's\na=$(\n# plain\nls\n)"),
        ("a=$(cat <<E\nit's\nE\n)", "cat <<E\nit's\nE\n"),
        ("set -e\n(cd a; make)\nls", "set -e\n(cd a; make)\n[ $? -eq 0 ]"),
        ('ls "${@}"', 'ls "$@"'),
        ("a=${b,,}", "a=${b%%,*}"),
        ("a=${b//x/y}", "a=${b#*/}"),
        ("a=${b:1:2}", "a=${b:-1}"),
        ("declare -A a", "export a"),
        ("a=(1 2)", "set -- 1 2"),
        ("a+=b", "a=${a}b"),
        ("[[ -e a ]]", "[ -e a ]"),
        ("ls |& cat", "ls 2>&1 | cat"),
        ("ls &>>log", "ls >>log 2>&1"),
        ("case a in a) ls ;& b) ;; esac", "case a in a) ls ;; b) ;; esac"),
        ("cat <(ls)", "ls | cat"),
        ("mapfile a", "read -r a"),
        ("read -d x a", "read -r a"),
        ("wait -n", "wait $!"),
        ("echo -n a", "echo a -n"),
        ("sed -i s/a/b/ c", "sed -E s/a/b/ c"),
        (r"sed 's/a\+/b/'", "sed -E 's/a+/b/'"),
        ("command -p readlink -f a", "command -p readlink a"),
        ("head -z a", "head -n 1 a"),
        ("cp --reflink=auto a b", "cp -p -- --a b"),
        ("find . -printf %s", "find . -print0"),
        ("stat -c %s a", "wc -c <a"),
        ("timeout 5 ls", "command -v timeout"),
    ],
)
def test_the_check_tells_what_fails_there_from_what_works(bad, good):
    assert faults(bad)
    assert not faults(good)
