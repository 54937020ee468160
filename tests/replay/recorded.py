"""Real runs of each outcome, made when a test first asks for one and then shared."""

import contextlib
import io
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import trio

import sandreel
from sandreel import Budget, Limits, Output, Supervision
from sandreel.actors.folders import runs_folder
from sandreel.cli import invoke
from sandreel.events.reader import LogReader
from sandreel.replay.debugging.states import Inspector
from sandreel.replay.logs.finding import all_chains, chain, opening_of
from tests.replay.sample_fleet import record_sample_fleet
from tests.support.repos import commit, make_repo
from tests.support.scenario import events, rechain, run

STORED = Path(__file__).parents[1] / "data/format-1"
STORED_LOGS = sorted(STORED.glob("**/events.jsonl"))
QUICKLY = Supervision(backoff=0.05, max_restarts=1)
TWO_LAPS = """
if [ ! -f a ]; then tool make a; out ok; work a; fin 'Made a.' 0.25
else say 'Now the tests.'; echo 'no tty' >&2; echo x > b; tool make test; sleep 600; fi
"""
RUNS = {
    "idle_timeout": (TWO_LAPS, {"idle_timeout": 30, "tool_timeout": 0.3, "max_iterations": 3}),
    "completed": (
        'say one; sleep 0.4; work a; fin "$DONE" 0.5; sleep 600',
        {"grace": 0.2, "max_iterations": 2, "prompt_file": "!`sleep 0.2; echo made`"},
    ),
    "overloaded": ("fail 529", {"supervision": QUICKLY}),
    "finished": ('work a; fin "I will not say $DONE yet."', {}),
    "agent": ("say Oops; echo 'Segfault in libfoo' >&2; exit 3", {}),
    "auth": ("fail 401", {}),
    "rate_limit": ("fail 429", {"supervision": Supervision(max_restarts=0)}),
    "failure_signal": ("fin 'GIVE UP'", {"failure_signal": "GIVE UP"}),
    "no_progress": ("fin Nothing", {"max_iterations": 9, "max_stalled": 2}),
    "prompt": ("", {"prompt_file": "!`sleep 600`\n!`echo broken >&2; exit 4`"}),
    "expansion_timeout": ("", {"prompt_file": "!`sleep 600`", "expansion_timeout": 0.1}),
    "hook": ("", {"hooks": ["true", "echo no such package; exit 9"]}),
    "check": ('work a; fin "$DONE"', {"check": "echo 2 tests failed; false"}),
    "check_timeout": ('work a; fin "$DONE"', {"check": "sleep 600", "check_timeout": 0.1}),
    "output": (
        "fin '<n>many</n>'",
        {"output": Output.object("n", int, max_retries=1), "prompt": "Give <n>."},
    ),
    "budget": ("spend 1 5000; sleep 600", {"budget": Budget(tokens=1000)}),
    "out_of_time": ("tool wait; sleep 600", {"budget": Budget(seconds=1.5)}),
    "limit": ("seq 1000; sleep 600", {"limits": Limits(run_output=100)}),
    "conflict": ('work a; (cd "$REPO" && work a other); fin "$DONE"', {}),
    "protected_path": ('mkdir -p .sandreel; work .sandreel/main.py; fin "$DONE"', {}),
    "secret": ('work a "$API_KEY"; fin "$DONE"', {"env": {"API_KEY": "sk-0123456789"}}),
    "unsaved": ('git init -q in; (cd in; echo x > f; git add f); fin "$DONE"', {}),
    "workspace": ('rm -rf .git; fin "$DONE"', {}),
    "cancelled": ('tool wait; touch "$(echo "$REPO"/.sandreel/runs/*/)stop"; sleep 600', {}),
}


class Recorded:
    def __init__(self, folder):
        self._folder, self._logs = folder, {}

    def __getitem__(self, name) -> Path:
        if name not in self._logs:
            script, options = RUNS[name]
            self._logs[name] = self.make(name, script, **options)
        return self._logs[name]

    def make(self, name, script, **options):
        repo = make_repo(self._folder / name)
        if "prompt_file" in options:
            commit(repo, {"p.md": options["prompt_file"]})
            options["prompt_file"] = "p.md"
        options["env"] = {"REPO": str(repo), **options.get("env", {})}
        try:
            return trio.run(partial(run, repo, script, **options)).log
        except sandreel.RunError as error:
            return error.result.log


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    return Recorded(tmp_path_factory.mktemp("recorded"))


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """The chains of logs of the sample fleet and its runs, by their names."""
    repo = make_repo(tmp_path_factory.mktemp("sample"))
    trio.run(record_sample_fleet, repo)
    chains = all_chains(runs_folder(repo)).values()
    return {opening_of(logs[0]).spec.name: logs for logs in chains}


def command(*args, status=0, stdin="", cwd="."):
    """Run the command in this process. Returns stdout and stderr."""
    streams = [io.TextIOWrapper(io.BytesIO(data), "utf-8") for data in (stdin.encode(), b"", b"")]
    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(cwd):
        for name, stream in zip(("stdin", "stdout", "stderr"), streams, strict=True):
            patch.setattr(sys, name, stream)
        found = invoke(list(map(str, args)))
    for stream in streams[1:]:
        stream.flush()
    stdout, stderr = (stream.buffer.getvalue().decode() for stream in streams[1:])
    assert found == status, f"{stdout}\n{stderr}"
    return stdout, stderr


def report(*args, **options):
    return json.loads(command(*args, "--json", **options)[0])


def forged(log, folder, change):
    """A copy of the log that `change` has edited, with a valid chain."""
    copy = Path(shutil.copy(log, folder))
    rechain(copy, change)
    return copy


def seq_of(log, kind, which=-1):
    return events(log, kind)[which]["seq"]


def stored(name):
    """A chain of the stored logs: a resumed `run`, its warm `sandbox`, or their `fleet`."""
    return chain(
        STORED, {"run": "bdd38f1059", "sandbox": "a0695862c0", "fleet": "aba68e9b21"}[name]
    )


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """A folder in which the stored logs go by their ids."""
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(STORED, folder / ".sandreel/runs")
    return folder


def states_over(log):
    """Every record with the states after it, in one pass."""
    inspector = None
    for record in LogReader(log):
        inspector = inspector or Inspector(log, record.event)
        inspector.see(record)
        yield record, inspector.states
