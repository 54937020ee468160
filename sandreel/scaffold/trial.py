"""Try a run's set-up, the project's git hooks and the check in a workspace that is thrown away.

No agent starts, no log is written, and nothing is saved or landed.
"""

import os
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

import trio

from sandreel.actors.agent.adapters.keys import model_keys
from sandreel.actors.concurrency import helpers
from sandreel.actors.errors import UsageError
from sandreel.actors.gateway.unlogged import UnloggedGateway
from sandreel.actors.git.workspace import Workspace
from sandreel.actors.job import Job
from sandreel.actors.sandbox.backends.builtin import ADD_TO_IMAGE, Builtin
from sandreel.actors.sandbox.backends.catalog import no_sandbox
from sandreel.actors.sandbox.capture import capture
from sandreel.actors.sandbox.protocol import Box, Command, Plan, Sink
from sandreel.actors.sandbox.site import workspace_of
from sandreel.actors.sandbox.transfer import copy_in
from sandreel.actors.watch import Watch, brief
from sandreel.actors.work_folders import usable_place
from sandreel.api.settings.config import CONFIG
from sandreel.events.commands import (
    CommandExited,
    CommandOutput,
    CommandStarted,
    CommandTimedOut,
    Invocation,
)
from sandreel.events.gateway import LearningEnded
from sandreel.replay.wording import count
from sandreel.scaffold.git_hooks import GitHooks

TURN_OFF = "git config core.hooksPath /dev/null"
GIT_HOOK_SECONDS = 600
NOT_FOUND = 127

# Prints the hooks' folder, and then each hook there that git would run and that has $1 in it.
_ACTIVE = """folder=$(git rev-parse --git-path hooks) || exit
printf '%s\\n' "$folder"
for hook in "$folder"/*; do
  case $hook in *.sample) continue ;; esac
  [ -f "$hook" ] && [ -x "$hook" ] && grep -q -e "$1" "$hook" && printf '%s\\n' "${hook##*/}"
done
exit 0"""
# `git hook run` would do, but an image's git may be older than that.
_PRE_COMMIT = 'folder=$(git rev-parse --git-path hooks) && "$folder/pre-commit"'


class Trial:
    """Each step returns what it found, or raises a `UsageError` with the cause and the remedy."""

    box: Box

    def __init__(
        self, job: Job, workspace: Workspace, stack: AsyncExitStack, tell: Callable[[str], None]
    ) -> None:
        self._job, self._workspace, self._stack, self._tell = job, workspace, stack, tell
        self.gateway = UnloggedGateway(job)
        self.is_set_up = False
        """A run would go on, even if an optional hook has failed."""

    async def set_up(self) -> str:
        job, workspace = self._job, self._workspace
        root, hooks = job.repository.root, job.spec.hooks
        on_host = any(hook.where == "host" for hook in hooks)
        await workspace.create(used_on_host=on_host)
        await trio.to_thread.run_sync(copy_in, root, workspace.path, job.spec.copy)
        problems: list[str] = []
        if on_host:
            host = no_sandbox().open(self._plan("host-state"))
            await self._run_hooks("host", await self._stack.enter_async_context(host), problems)
        mounts, hidden = await workspace.plan()
        plan = replace(self._plan("state"), mounts=mounts, hidden=hidden, programs=job.programs)
        if job.spec.gateway.confined:
            plan = replace(plan, gateway=self.gateway.serve)
        self.box = await self._stack.enter_async_context(job.sandbox.open(plan))
        if workspace.remote:
            await workspace.send(self.box)
        await self._run_hooks("sandbox", self.box, problems)
        if self._learns:
            self.gateway.tell(LearningEnded(complete=True))
        self.is_set_up = True
        if problems:
            raise UsageError("\n".join(problems))
        return f"{count(len(hooks), 'set-up hook')} ran" if hooks else "there are none"

    async def git_hooks(self, wanted: GitHooks) -> str:
        listing = Command(("sh", "-c", _ACTIVE, "sh", wanted.signature), self._env)
        listed = await capture(self.box, listing)
        if listed.code != 0:
            raise UsageError(f"git does not work in the workspace: {self._mask(listed.stderr)}")
        folder, *active = listed.stdout.decode(errors="replace").splitlines()
        if folder == "/dev/null":
            return f"{wanted.name}: turned off on purpose"
        if not active or set(wanted.hooks) - set(active):
            raise UsageError(self._why_off(wanted, folder))
        if "pre-commit" not in active:
            return f"{wanted.name}: on, for {', '.join(active)}"
        self._tell(f"Running the pre-commit hook of {wanted.name}.")
        command = Command(("sh", "-c", _PRE_COMMIT), self._env)
        if problem := await self._run(self.box, command, GIT_HOOK_SECONDS):
            raise UsageError(
                "The project's pre-commit hook would refuse the agent's commits. "
                f"With nothing staged, it {problem}"
            )
        return f"{wanted.name}: on, and its pre-commit hook passes"

    async def check(self, check: str) -> str:
        shown, keys = brief(self._mask(check)), model_keys(self._job.agents)
        self._tell(f"Running the check `{shown}`.")
        env = {name: value for name, value in self._env.items() if name not in keys}
        command = Command(("sh", "-c", check), env)
        if problem := await self._run(self.box, command, self._job.spec.rules.check_timeout):
            raise UsageError(
                f"On the last commit, the check `{shown}` {problem}\n"
                "No work lands until it passes. Unless that is the agent's task, fix it, "
                f"or `check` or `hooks` in {CONFIG}."
            )
        return f"`{shown}` passes on the last commit"

    def _why_off(self, wanted: GitHooks, folder: str) -> str:
        if folder == wanted.name:
            remedy = f"git runs only executable files: `chmod +x` those in {folder}, and commit."
        elif any(hook.command == wanted.turn_on for hook in self._job.spec.hooks):
            remedy = f"The hook `{wanted.turn_on}` did not turn them on."
        else:
            remedy = f"Add `{wanted.turn_on}` to `hooks` in {CONFIG}."
        return (
            f"The project's git hooks ({wanted.name}) would not run on the agent's commits. "
            f"{remedy}\nTo go without them, add the hook `{TURN_OFF}`."
        )

    async def _run_hooks(self, where: str, box: Box, problems: list[str]) -> None:
        env = {**os.environ, **self._job.host_env} if where == "host" else self._env
        for hook in self._job.spec.hooks:
            if hook.where != where:
                continue
            shown = brief(self._mask(hook.command))
            self._tell(f"Running the hook `{shown}`.")
            command = Command(("sh", "-c", hook.command), env, root=hook.root, keep_children=True)
            if problem := await self._run(box, command, hook.timeout, on_host=where == "host"):
                problems.append(f"The hook `{shown}` {problem}")
                if not hook.optional:
                    raise UsageError("\n".join(problems))

    async def _run(
        self, box: Box, command: Command, timeout: float | None, on_host: bool = False
    ) -> str | None:
        """What went wrong, as the rest of a sentence about the command."""
        watch, stop = Watch("trial"), trio.Event()
        streams = self._job.secrets.stream(), self._job.secrets.stream()

        def keep(data: bytes) -> None:
            watch.add(CommandOutput.of(watch.command, "stdout", data))

        def sink(number: int) -> Sink:
            async def take(data: bytes) -> None:
                keep(streams[number].feed(data))

            return take

        async def time_out(seconds: float) -> None:
            await trio.sleep(seconds)
            watch.see(CommandTimedOut(watch.command, seconds))
            stop.set()

        async with helpers() as nursery:
            if timeout is not None:
                nursery.start_soon(time_out, timeout)
            learns = self._learns and not self.is_set_up
            invocation = Invocation(argv=(), on_host=on_host, learns=learns)
            self.gateway.tell(CommandStarted(watch.command, invocation))
            ended = await box.run(command, sink(0), sink(1), stop)
            self.gateway.tell(CommandExited(watch.command, ended.code))
        for stream in streams:
            keep(stream.flush())
        watch.see(CommandExited(watch.command, ended.code, ended.out_of_memory))
        if ended.code == NOT_FOUND:
            return f"{watch.problem}\n{self._how_to_install(on_host)}"
        return watch.problem and "\n".join((watch.problem, *self.gateway.refusals))

    @property
    def _learns(self) -> bool:
        return self._job.spec.gateway.learn

    def _how_to_install(self, on_host: bool) -> str:
        sandbox = self._job.sandbox
        if on_host or not sandbox.isolated:
            return "A program is missing: install it on this machine."
        return sandbox.missing_program if isinstance(sandbox, Builtin) else ADD_TO_IMAGE

    @property
    def _env(self) -> Mapping[str, str]:
        return {**self._workspace.env, **self._job.env}

    def _mask(self, text: str) -> str:
        return self._job.secrets.mask(text)

    def _plan(self, state: str) -> Plan:
        workspace = self._workspace
        (folder := workspace.folder / state).mkdir(exist_ok=True)
        return Plan(
            workspace.run_id, workspace.repo.root, workspace.path, folder, waiting=self._tell
        )


@asynccontextmanager
async def open_trial(job: Job, tell: Callable[[str], None]) -> AsyncIterator[Trial]:
    """`tell` is given each step as it starts. The job must not be one that works in place."""
    assert not job.spec.git.in_place
    # Where a run's workspace would be, since an engine may be able to mount one place only.
    folder = Path(tempfile.mkdtemp(prefix="doctor-", dir=usable_place(job.repository.root)))
    workspace = replace(workspace_of(job.repository, job.spec, job.sandbox.isolated), folder=folder)
    try:
        async with AsyncExitStack() as stack:
            yield Trial(job, workspace, stack, tell)
    finally:
        with trio.CancelScope(shield=True):
            await workspace.remove()
