import shutil
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandreel.replay.auditing.shell_scripts import CommandPattern, commands_in


def forbids(pattern, script, **values):
    return any(map(CommandPattern(pattern).matches, commands_in(script, values)))


PUSHES = [
    "git push",
    "git   push origin main",
    "make;git push",
    "true && git push || true",
    "true\ngit push # now",
    "git \\\n push",
    "gi\\\nt push",
    "git -C . -c a=b --no-pager push",
    "./git push",
    "A=1 B='x y' git push",
    "\"git\" 'pu'sh",
    "\\git p\\ush",
    "git $'pu\\x73h'",
    "2>/dev/null git >out push 2>&1",
    "(cd . && git push)",
    "{ git push; }",
    "if true; then git push; fi",
    "for a in 1; do git push; done",
    "case a in a) git push;; esac",
    "f() { git push; }; f",
    "echo $(git push)",
    'echo "a $(echo "$(git push)")"',
    "echo `git push`",
    "cat <(git push)",
    "env A=1 nohup git push",
    "echo a | xargs -n 1 git push",
    "find . -maxdepth 0 -exec git push \\;",
    "bash -c 'true; git push'",
    "sh -ec \"sh -c 'git push'\"",
    "eval git push",
    "trap 'git push' EXIT",
    "echo 'git push' | sh",
    "sh <<'END'\ngit push\nEND",
    "cat <<END | sh\ngit push\nEND",
    "bash <<< 'git push'",
    "cat <<END\n$(git push)\nEND",
    "cat <<-END\n\tit's\n\tEND\ngit push",
    "echo $((1 << 2))\ngit push",
    "echo a#b; git push",
    "echo ${#a}; git push",
    "g=git; $g push",
    "c='git push'; $c",
    "git commit -m \"$(cat <<'END'\nDon't (really)\nEND\n)\" && git push",
]
MENTIONS = [
    "git status",
    "git stash push",
    "git commit -m push",
    "git commit -m 'then; git push'",
    "echo git push",
    "grep -r 'git push' . # git push",
    "echo '$(git push)'",
    "cat > notes <<'END'\ngit push\n$(git push)\nEND",
    "git commit -m \"$(cat <<'END'\nDon't\ngit push\nEND\n)\"",
    "bash -c 'echo \"git push\"'",
    "true > git push",
]


@pytest.mark.parametrize("script", PUSHES + MENTIONS)
def test_a_command_is_found_where_bash_runs_it(tmp_path, script):
    """A stand-in for git notes each push, so bash itself says what is right."""
    (git := tmp_path / "git").write_text(
        "#!/bin/sh\nwhile :; do case $1 in -[Cc]) shift 2;; -*) shift;; *) break;; esac; done\n"
        '[ "$1" != push ] || : > "$HOME/pushed"\n'
    )
    git.chmod(0o755)
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "HOME": str(tmp_path)}
    argv = [shutil.which("bash"), "-c", script]
    subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, stdin=subprocess.DEVNULL)
    assert forbids("git push", script) == (script in PUSHES)
    if "Don't" not in script:  # The bash of macOS cannot read these.
        assert (tmp_path / "pushed").exists() == (script in PUSHES)


@pytest.mark.parametrize(
    ("pattern", "script", "found"),
    [
        ("git push --force*", "git push origin --force-with-lease", True),
        ("git push --force", "git push origin", False),
        ("rm -rf", "sudo -u root rm -f -r x", True),
        ("rm -rf", "rm -r --fine x", False),
        ("rm -rf /", "rm -fr a b /", True),
        ("sudo", "/usr/bin/sudo true", True),
        ("find -delete", "find . -depth -ls -exec true", False),
        ("npm publish", "/bin/bash -lc 'npm publish --tag=x'", True),
        ("twine", "uv run twine upload", True),
        ("twine", "uv add twine", False),
        ("python*", "python3.11 -V", True),
        ("* *.env", "cat a config/.env", True),
    ],
)
def test_what_a_pattern_means(pattern, script, found):
    assert forbids(pattern, script) == found


def test_an_expressions_arguments_are_filled_in():
    assert forbids("git push", 'git "${SANDREEL_ARG_A}"', SANDREEL_ARG_A="push")
    assert not forbids("git push", 'echo "${SANDREEL_ARG_A}"', SANDREEL_ARG_A="; git push")


@pytest.mark.parametrize("script", ["$(" * 100, "eval " * 100 + "a b", "a <<X\n" * 3000])
def test_a_tangle_is_refused_and_not_passed(script):
    with pytest.raises(RecursionError):
        commands_in(script, {})


def test_a_value_that_doubles_stays_small():
    assert len(commands_in("a=x;" + "a=$a$a;" * 100 + "echo $a", {})[0][1]) < 1 << 20


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(st.lists(st.sampled_from([*"\\'\"$(){}`<>|&;#=\n 2a-é", "sh ", "<<", "\\x", "$'"])))
def test_any_text_is_read_to_its_end(pieces):
    with suppress(RecursionError):
        assert ["git", "push"] in commands_in("git push\n" + "".join(pieces), {})
