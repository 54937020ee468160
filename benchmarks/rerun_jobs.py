"""Varied jobs for the scripted model, each put together from pieces of ordinary work."""

import random

from tests.support.model import DONE, Script
from tests.support.rerun_jobs import HASH, in_background
from tests.support.steps import WHERE, Edit, Quoting, Shell, Subagent, Write

DIGEST = Shell(
    "find . -path ./.git -prune -o -type f -print | sort | xargs sha256sum | sha256sum "
    "| sed 's/^/digest:/'"
)
"""The last step. What it prints lets the benchmark compare the files without Sandreel."""


def _commit(message):
    return Shell(f"git add -A && git commit -m '{message}'")


def edit(_):
    return [Write("edit.sh", "one\ntwo\n"), Edit("edit.sh", "two", "three")]


def failed_edit(_):
    return [Write("miss.sh", "one\n"), Edit("miss.sh", "absent", "two"), Shell("cat miss.sh")]


def parallel(_):
    calls = [Shell(f"sleep 0.{3 - n}; echo {n} | tee part{n}") for n in range(3)]
    return [Shell("ls -l README.md", beside=tuple(calls)), Shell("cat part? > parts")]


def failing_test(_):
    test = Shell("time perl -MTest::More -e 'require q(./sum.pl); is(sum(), 4); done_testing'")
    wrong = Write("sum.pl", "sub sum {\n  2 + 1\n}\n1;\n")
    return [wrong, test, Edit("sum.pl", "  2 + 1", "  2 + 2"), test]


def revert(_):
    undo = Quoting(HASH, lambda hash: Shell(f"git revert --no-edit {hash}"))
    return [Shell("echo bad > bad"), _commit("Try it"), undo]


def amend(_):
    """The first commit is in no history afterwards, so only its hash can be carried over."""
    back = Quoting(r"first=(\w{40})", lambda hash: Shell(f"git show {hash[:9]}:draft > first"))
    first = Shell("echo 1 > draft; git add -A; git commit -qm Draft; echo first=$(git rev-parse @)")
    return [first, Shell("echo 2 > draft; git commit -qa --amend -m Final"), back]


def changelog(_):
    note = Quoting(HASH, lambda hash: Write("CHANGES", f"Fixed in {hash}.\n"))
    return [Shell("echo fix > fix"), _commit("Fix it"), Shell("git log -2"), note]


def branch(_):
    return [
        Shell("echo 1 > topic; git add -A; git commit -qm Base; git switch -c topic"),
        Shell("echo 2 > topic; git commit -am Topic; git switch -"),
        Shell("git merge --no-ff --no-edit topic && git branch -d topic"),
    ]


def stash(_):
    return [Shell("echo more >> README.md; git stash"), Shell("git stash pop")]


def temporary_folder(_):
    use = Quoting(r"(/tmp/tmp\.\w+)", lambda path: Shell(f"cp {path}/made kept"))
    return [Shell("folder=$(mktemp -d); echo made > $folder/made; echo $folder"), use]


def long_output(_):
    return [Shell("seq 30000; date"), Shell("seq 500 | tac > numbers")]


def rename(_):
    return [
        Shell("mkdir lib; printf 'é\\0\\377' > lib/data; chmod +x lib/data"),
        Shell("mv lib src"),
    ]


def against_main(_):
    return [Shell("git diff --name-only main > changed; git log --format=%s main > history")]


def subagent(name):
    if name in ("pi", "codex"):  # Pi has none, and Codex only with a setting.
        return long_output(name)
    helper = Script("wc -c < README.md > review", "Reviewing.", "The review is written.")
    return [Subagent("Review the readme and write the file review", helper)]


PIECES = (
    *(edit, failed_edit, parallel, failing_test, revert, amend, changelog, branch, stash),
    *(temporary_folder, long_output, rename, against_main, subagent, in_background),
)
UNREPEATABLE = (
    "date +%s%N > stamp",
    "head -c 9 /dev/urandom > seed",
    "mktemp -u > name",
    "git commit -q --allow-empty -m Mark; git log -1 --format=%ct >> README.md; sleep 1",
    "touch file-$(date +%s%N)",
)
"""Each leaves other files on every pass, and prints nothing that shows it."""


def job(number, name, control):
    """Returns the script, and the names of its pieces."""
    pieces = random.Random(number).sample(PIECES, 3)
    steps = [WHERE, *(step for piece in pieces for step in piece(name))]
    if control:
        steps.append(Shell(UNREPEATABLE[number % len(UNREPEATABLE)]))
    steps += [_commit("Finish")] * (number % 3 > 0)
    return Script(steps=[*steps, DIGEST], closing=DONE), [piece.__name__ for piece in pieces]
