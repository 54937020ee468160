"""Scripted agents, and ways to look at what a run of one left behind."""

import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import sandreel
from sandreel.actors.folders import runs_folder
from sandreel.events.seal import sealed
from tests.support.fork_server import Forked
from tests.support.processes import command_lines, pauses

DONE = "<promise>COMPLETE</promise>"
PATIENCE = 150
READ_AT_START_UP = ("PYTHON", "LANG", "LC_", "TZ")
"""Variables that only a new Python obeys."""

# `say` prints a message, `tool` a tool call, `out` its result, `fin` the final result, `fail` an
# API error, `spend` tokens and `work F` commits file F, all as Claude Code would. A script that
# exits with 0 gets a final result, unless it has printed one or has set `ended`.
PRELUDE = r"""
DONE='<promise>COMPLETE</promise>'
say() { printf '{"type":"assistant","message":{"content":[{"type":"text","text":"%s"}]}}\n' "$*"; }
tool() { printf '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"t",'
  printf '"name":"Bash","input":{"command":"%s"}}]}}\n' "$*"; }
out() { printf '{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"t",'
  printf '"content":"%s"}]}}\n' "$*"; }
trap '[ $? != 0 ] || [ -n "$ended" ] || fin' EXIT
fin() { ended=1
  printf '{"type":"result","subtype":"success","is_error":false,"result":"%s"%s}\n' "$1" \
  "${2:+,\"total_cost_usd\":$2,\"usage\":{\"input_tokens\":100,\"output_tokens\":10\}}"; }
fail() { ended=1
  printf '{"type":"result","subtype":"success","is_error":true,"api_error_status":%s,' "$1"
  printf '"result":"API Error: %s"}\n' "$1"; }
spend() { printf '{"type":"assistant","message":{"id":"m%s","content":[],' "$1"
  printf '"usage":{"input_tokens":%s,"output_tokens":0}}}\n' "$2"; }
work() { echo "${2:-$1}" >> "$1"; git add "$1"; git commit -q -m "Work on $1"; }
start() { echo >> "$SANDREEL_SCRATCH/starts"; wc -l < "$SANDREEL_SCRATCH/starts" | tr -d ' '; }
"""


def scripted(script, **options):
    return sandreel.command(PRELUDE + script, format="claude-code", **options)


def agent_flags(script, sandbox="none"):
    return [
        "--agent-command",
        PRELUDE + script,
        "--agent-format",
        "claude-code",
        "--sandbox",
        sandbox,
    ]


async def run(repo, script, **options):
    defaults = {"agent": scripted(script), "sandbox": sandreel.no_sandbox(), "cwd": repo}
    if "prompt_file" not in options:
        defaults["prompt"] = "Go."
    return await sandreel.run(**defaults | options)


async def failed(repo, script, kind, **options):
    with pytest.raises(sandreel.RunError) as caught:
        await run(repo, script, **options)
    result = caught.value.result
    assert (result.status, result.error.kind) == ("failed", kind), result.error
    return result


def events(log, *types):
    lines = [json.loads(line) for line in Path(log).read_bytes().split(b"\n")[:-1]]
    return [line for line in lines if not types or line["type"] in types]


def logs(repo):
    return sorted(runs_folder(Path(repo)).glob("*/events.jsonl"))


def spawn(cwd, *args, env=None, fresh=False, prepare=None, **options):
    """Start the `sandreel` command: `fresh` in a new Python, and otherwise forked if it can be.

    The child calls `prepare` first, which is a function of `tests.support.processes`.
    """
    options = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
    } | options
    fresh = fresh or any(name.startswith(READ_AT_START_UP) for name in env or ())
    args, env = list(map(str, args)), {**os.environ, **(env or {})}
    if fresh or not options.keys() <= {"stdin", "stdout", "stderr"}:
        argv = [sys.executable, "-m", "sandreel", *args]
        options.setdefault("preexec_fn", prepare)
        return subprocess.Popen(argv, cwd=cwd, env=env, text=True, **options)
    return Forked(args, cwd, env, prepare=prepare, **options)


def _checked(done, status):
    shown = f"{done.stdout}\n{done.stderr}"
    assert "Traceback" not in done.stderr and done.returncode == status, shown
    return done


def finish(process, status=0, seconds=PATIENCE):
    try:
        printed = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return _checked(subprocess.CompletedProcess(process.args, process.returncode, *printed), status)


def cli(cwd, *args, status=0, env=None, **options):
    """Run the `sandreel` command, which must exit with `status` and show no traceback."""
    return finish(spawn(cwd, *args, env=env, **options), status)


def cli_json(cwd, *args, **options):
    return json.loads(cli(cwd, *args, "--json", **options).stdout)


def wait_until(condition, seconds=60):
    deadline, pause = time.monotonic() + seconds, pauses()
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(next(pause))
    return found


def alive(marker):
    """The command lines that hold `marker`, such as a `sleep` of a length no one else uses."""
    return [line for line in command_lines() if marker in line]


def rechain(log, change, key=None):
    """Let `change` edit the log's events, then give it a valid chain again.

    The old seal is dropped. With a `key`, such as `own_key()`, there is a new one.
    """
    lines, previous, written = events(log), "0" * 64, []
    change(lines)
    for line in lines:
        fields = {name: value for name, value in line.items() if name not in ("prev", "seal")}
        written.append(json.dumps(fields | {"prev": previous}).encode() + b"\n")
        previous = hashlib.sha256(written[-1]).hexdigest()
    if key:
        written[-1] = sealed(written[-1], key)
    Path(log).write_bytes(b"".join(written))
