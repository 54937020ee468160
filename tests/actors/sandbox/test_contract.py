"""What every sandbox does."""

import hashlib
import os
import random
import signal
import tempfile
from functools import partial
from pathlib import Path

import msgspec
import pytest
import trio

from sandreel.actors.errors import UsageError
from sandreel.actors.sandbox.backends.catalog import BuiltinSandbox
from sandreel.actors.sandbox.backends.docker import exec_stream
from sandreel.actors.sandbox.backends.local import box as local
from sandreel.actors.sandbox.protocol import WORKDIR, Command, Exit, Terminal
from tests.actors.sandbox.boxes import (
    Run,
    alive,
    command_lines,
    make_plan,
    output,
    sleeper,
    start_owner,
    succeeds,
    until,
    wait_for,
)
from tests.support.engines import EVERY_KIND, sandbox_named


@pytest.fixture(params=EVERY_KIND)
def sandbox(request):
    return sandbox_named(request.param)


@pytest.fixture
def plan(tmp_path):
    return make_plan(tmp_path)


async def discard(data):
    pass


CHECKS = []


def in_one_box(check):
    """A sandbox is slow to start, so the checks that leave it sound take turns in one."""
    CHECKS.append(check)
    return check


@pytest.mark.timeout(180)
async def test_commands_run_in_the_workspace_and_pass_each_check(
    sandbox, plan, subtests, monkeypatch
):
    monkeypatch.setenv("UNDECLARED_TOKEN", "of-the-host")
    async with sandbox.open(plan) as box:
        where = await output(box, "pwd -P; ls -A")
        assert where == (WORKDIR if sandbox.isolated else str(plan.workspace))
        for check in CHECKS:
            with subtests.test(check.__name__):
                await check(box)


@in_one_box
async def commands_share_their_files_and_keep_their_streams_apart(box):
    await output(box, 'mkdir new; echo x >new/file; echo y >"$SANDREEL_SCRATCH/note"')
    assert await output(box, 'cat new/file "$SANDREEL_SCRATCH/note"; ls -A') == "x\ny\nnew"
    run = await Run(box)("printf 'a\\0\\377'; printf b >/dev/stderr; exit 3")
    assert (run.out, run.err, run.exit) == (b"a\0\xff", b"b", Exit(3))


@in_one_box
async def every_way_to_end_has_its_status(box):
    await output(box, "echo not a program >text")
    assert (await Run(box)("kill -9 $$")).exit == Exit(137)
    terminated = await Run(box)("kill 0; sleep 5")
    assert (terminated.exit, terminated.err) == (Exit(143), b"")
    assert (await Run(box)("kill -9 $PPID; exit 0")).exit == Exit(None)
    missing = await Run(box)(("no-such-program",))
    assert missing.exit == Exit(127)
    assert b"no-such-program" in missing.err
    assert (await Run(box)(("./text",))).exit == Exit(126)
    assert await output(box, "{ yes; echo $? >status; } | true; cat status") == "141"


@in_one_box
async def arguments_and_variables_arrive_unchanged(box):
    words = ("", "a b", "$(touch x)", "'\"\n", "-n", "é✓")
    assert (await Run(box)(("printf", "%s|", *words))).out.decode() == "|".join(words) + "|"
    run = await Run(box)('printf %s "$VALUE"', env={"VALUE": "=".join(words)})
    assert run.out.decode() == "=".join(words)


@in_one_box
async def only_declared_variables_are_passed_and_never_in_an_argv(box):
    secret, sleep = os.urandom(12).hex(), sleeper()
    async with trio.open_nursery() as nursery:
        run = Run(box)
        nursery.start_soon(partial(run, f"env; echo listed; {sleep}", env={"TOKEN": secret}))
        await run.printed("listed")
        assert not [line for line in command_lines() if secret in line]
        assert secret not in await output(box, "env")
        run.stop.set()
    seen = dict(line.split("=", 1) for line in run.out.decode().splitlines() if "=" in line)
    assert seen["TOKEN"] == secret
    assert {"HOME", "PATH", "SANDREEL_SCRATCH"} <= set(seen)
    assert "UNDECLARED_TOKEN" not in seen


@in_one_box
async def input_arrives_whole_while_the_command_fills_stderr_first(box):
    data = random.Random(1).randbytes(3 << 20) + b"\x10\x11\x1e"
    run = await Run(box)("head -c 3000000 /dev/zero >&2; cat", stdin=data)
    assert (run.exit, len(run.err)) == (Exit(0), 3_000_000)
    assert hashlib.sha256(run.out).digest() == hashlib.sha256(data).digest()
    assert await output(box, "cat; echo end") == "end"
    assert (await Run(box)("cat", stdin=b"\x1e")).out == b"\x1e"
    unread = f"exec 4<&0; {sleeper()} <&4 & echo unread"
    assert await output(box, unread, stdin=data) == "unread"


@in_one_box
async def streamed_input_arrives_as_it_comes_and_need_not_end(box):
    data = bytes(range(256)) * 40 + b"-n %s \\c\n\n\x10\x11"
    send, stream = trio.open_memory_channel(1)
    run = Run(box)
    async with trio.open_nursery() as nursery, send:
        nursery.start_soon(partial(run, "cat; echo end", stdin_stream=stream))
        await send.send(b"first")
        await run.printed("first")
        await send.send(data)
    assert (run.exit, run.out) == (Exit(0), b"first" + data + b"end\n")
    _open, endless = trio.open_memory_channel(1)
    assert (await Run(box)("exit 3", stdin_stream=endless)).exit == Exit(3)


@in_one_box
async def a_file_arrives_whole_as_input(box):
    data = random.Random(2).randbytes(5 << 20)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "input")).write_bytes(data)
        run = await Run(box)("cat", stdin=file)
    assert hashlib.sha256(run.out).digest() == hashlib.sha256(data).digest()


@in_one_box
async def a_flood_and_output_with_no_newline_arrive_as_they_come(box):
    assert len((await Run(box)("head -c 40000000 /dev/zero")).out) == 40_000_000
    async with trio.open_nursery() as nursery:
        run = Run(box)
        nursery.start_soon(run, f"printf .; {sleeper()}")
        await run.printed(".")
        run.stop.set()
    assert run.exit == Exit(143)


@pytest.mark.slow
async def test_no_byte_is_lost_to_a_sink_that_stalls_or_a_command_that_exits_at_once(sandbox, plan):
    each = 10 if sandbox.name in ("none", "bubblewrap") else 1  # An engine takes long over each.

    async def stall_past_the_end(box, size):
        received = bytearray()

        async def slow(data):
            await trio.sleep(0.01 if received else 4)
            received.extend(data)

        command = Command(("head", "-c", str(size), "/dev/zero"))
        assert await box.run(command, slow, discard, trio.Event()) == Exit(0)
        assert len(received) == size

    async def print_and_exit(box, first):
        for number in range(first, first + each):
            run = await Run(box)(f"printf out{number}; printf err{number} >&2")
            assert (run.out, run.err, run.exit) == (b"out%d" % number, b"err%d" % number, Exit(0))

    async with sandbox.open(plan) as box, trio.open_nursery() as nursery:
        for size in (60_000, 1_400_000):
            nursery.start_soon(stall_past_the_end, box, size)
        for first in range(0, 200, 10):
            nursery.start_soon(print_and_exit, box, first)


def hiding(sleep):
    """Children in the background, in another session, and orphaned with an empty environment."""
    return f"{sleep} & setsid {sleep} & (env -i setsid {sleep} &);"


@in_one_box
async def children_that_hold_the_pipes_are_killed_and_not_waited_for(box):
    sleep = sleeper()
    async with trio.open_nursery() as nursery:
        run = Run(box)
        nursery.start_soon(run, hiding(sleep) + "until [ -e go ]; do sleep 0.1; done; echo bye")
        await until(lambda: alive(sleep) == 3)
        await output(box, "touch go")
        await until(lambda: run.exit)
        assert (run.out, run.exit, alive(sleep)) == (b"bye\n", Exit(0), 0)


@in_one_box
async def stop_gives_children_time_and_then_kills_what_ignores_term(box):
    sleep, other = sleeper(), sleeper()
    tidy = f"(trap 'sleep 0.2; touch tidied; exit' TERM; {sleep} & wait) &"
    with pytest.MonkeyPatch.context() as patch:
        for module in (local, exec_stream):
            patch.setattr(module, "KILL_AFTER", 1.5)
        async with trio.open_nursery() as nursery:
            run, neighbour = Run(box), Run(box)
            nursery.start_soon(run, f"{tidy} (trap '' TERM; {hiding(sleep)} wait) & wait")
            nursery.start_soon(neighbour, other)
            await until(lambda: (alive(sleep), alive(other)) == (4, 1))
            run.stop.set()
            await until(lambda: run.exit)
            assert (run.exit, alive(sleep), alive(other)) == (Exit(143), 0, 1)
            assert await succeeds(box, "test -e tidied")
            neighbour.stop.set()


@in_one_box
async def a_stop_that_comes_before_the_start_is_not_missed(box):
    run = Run(box)
    run.stop.set()
    assert (await run(sleeper())).exit == Exit(143)


@in_one_box
async def cancelling_at_any_moment_leaves_nothing_and_the_box_goes_on(box):
    sleep = sleeper()
    script = f"trap '' TERM; {hiding(sleep)} wait"
    async with trio.open_nursery() as nursery:
        nursery.start_soon(Run(box), script)
        await until(lambda: alive(sleep) == 3)
        nursery.cancel_scope.cancel()
    assert not alive(sleep)
    for seconds in (0, 0.001, 0.003, 0.01, 0.03, 0.06):
        with trio.move_on_after(seconds):
            await Run(box)(script)
    assert await output(box, "sleep 0.3; echo on") == "on"
    assert not alive(sleep)


async def test_errors_of_a_sink_and_of_the_caller_come_out_as_themselves(sandbox, plan):
    async def full(data):
        raise OSError("the disk is full")

    sleep = sleeper()
    with pytest.raises(KeyError):
        async with sandbox.open(plan) as box:
            with pytest.raises(OSError, match="the disk is full"):
                await box.run(Command(("sh", "-c", f"echo; {sleep}")), full, full, trio.Event())
            assert not alive(sleep)
            raise KeyError


async def test_kept_children_may_print_and_live_until_the_sandbox_closes(sandbox, plan):
    sleep = sleeper()
    chatter = "until [ -e go ]; do sleep 0.1; done; head -c 5000000 /dev/zero && touch printed"
    with trio.CancelScope() as scope:
        async with sandbox.open(plan) as box:
            script = f"{hiding(sleep)} ({chatter}) & echo up"
            assert await output(box, script, keep_children=True) == "up"
            await output(box, "touch go; until [ -e printed ]; do sleep 0.1; done")
            assert alive(sleep) == 3
            scope.cancel()
    assert not alive(sleep)


@in_one_box
async def a_terminal_has_a_size_takes_keys_and_controls_the_command(box):
    keys, typed = trio.open_memory_channel(10)
    resizes, resized = trio.open_memory_channel(10)
    script = """
        trap 'stty size' WINCH; trap 'echo interrupted; exit 7' INT
        tty; stty size </dev/tty; read -r line; echo "got $line" >&2
        while :; do sleep 0.05; done
    """
    async with trio.open_nursery() as nursery:
        run = Run(box)
        nursery.start_soon(partial(run, script, terminal=Terminal((100, 30), typed, resized)))
        await run.printed("30 100")
        await keys.send(b"hello\r")
        await run.printed("got hello")
        await resizes.send((120, 40))
        await run.printed("40 120")
        await keys.send(b"\x10")  # Ctrl-P, which an engine would keep for itself.
        await run.printed("^P")
        await keys.send(b"\x03")
    assert run.out.startswith(b"/dev/")
    assert (run.exit, run.err) == (Exit(7), b"")


@in_one_box
async def a_command_has_no_way_to_the_users_terminal(box):
    assert not await succeeds(box, "test -t 0 || test -t 1 || test -t 2 || (: </dev/tty)")


def test_killing_a_process_ends_its_sandbox_and_no_other(sandbox, tmp_path):
    sleeps = sleeper(), sleeper()
    plans = make_plan(tmp_path / "a"), make_plan(tmp_path / "b")
    killed, spared = (
        start_owner(sandbox, plan, f"trap '' TERM; {hiding(sleep)} wait")
        for plan, sleep in zip(plans, sleeps, strict=True)
    )
    try:
        wait_for(lambda: [alive(sleep) for sleep in sleeps] == [3, 3])
        os.killpg(killed.pid, signal.SIGKILL)
        wait_for(lambda: not alive(sleeps[0]), seconds=30)
        assert alive(sleeps[1]) == 3
    finally:
        for process in (killed, spared):
            process.kill()
            process.wait()


@pytest.mark.slow
async def test_many_silent_sandboxes_are_all_cancelled(sandbox, tmp_path):
    # There are more of them than trio has threads, so none may hold one. `benchmarks.fleet` has 50.
    trio.to_thread.current_default_thread_limiter().total_tokens = 2
    count = 50 if sandbox.name == "none" else 3
    sleep = sleeper()

    async def silent(plan):
        await sandbox.check(tmp_path, ("sleep",))
        async with sandbox.open(plan) as box:
            await Run(box)((*sleep.split(),))

    async with trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(silent, make_plan(tmp_path / str(number)))
        await until(lambda: alive(sleep) == count, 150)
        nursery.cancel_scope.cancel()
    assert not alive(sleep)


async def test_check_names_a_missing_program(sandbox, tmp_path):
    with pytest.raises(UsageError, match=r"no-such-agent.*install"):
        await sandbox.check(tmp_path, ("sh", "./in-the-workspace", "no-such-agent"))


def test_settings_survive_the_log(sandbox):
    stored = msgspec.json.decode(msgspec.json.encode(sandbox))
    assert stored["kind"] == sandbox.name
    assert msgspec.convert(stored, BuiltinSandbox) == sandbox
