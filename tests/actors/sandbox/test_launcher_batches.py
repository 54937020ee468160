"""Runs that start together have their launchers forked in one request."""

import os

import pytest
import trio

from sandreel.actors.sandbox.backends.local import launcher_process
from sandreel.actors.sandbox.backends.local.box import open_local
from tests.actors.sandbox.boxes import output

pytestmark = pytest.mark.usefixtures("own_launcher")


async def test_a_parent_that_answers_too_late_fails_no_run_and_doubles_no_launcher(
    tmp_path, monkeypatch
):
    hand_over, sent, late, answers = launcher_process.hand_over, [], [], []

    async def late_once(line, passed):
        sent.extend(passed)
        taken = await hand_over(line, passed)
        if len(passed) > 1 and not late:
            late.extend(passed)
            raise trio.TooSlowError
        return taken

    async def start():
        launcher = launcher_process.forked(argv)
        async with open_local(launcher, str(tmp_path), {"PATH": os.environ["PATH"]}, "") as box:
            answers.append(await output(box, "echo up"))

    monkeypatch.setattr(launcher_process, "hand_over", late_once)
    argv = launcher_process.launcher_argv(str(launcher_process.LAUNCHER))
    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(start)
    assert len(late) == 3
    assert len(set(sent)) == len(sent)
    assert answers == ["up"] * 4
