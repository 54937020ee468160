"""The Sandbox's shell: it does in the world what the machine decided, and posts what happened."""

import os
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, assert_never

import trio

from sandreel.actors.agent.adapters.keys import model_keys
from sandreel.actors.agent.protocol import Turn
from sandreel.actors.effects import answer, failure_of
from sandreel.actors.errors import GitError, SandreelError
from sandreel.actors.folders import log_path, runs_folder
from sandreel.actors.gateway.environment import routed
from sandreel.actors.git.landing import carry
from sandreel.actors.git.leftovers import Leftovers
from sandreel.actors.git.pins import drop_pins, saved_ref
from sandreel.actors.git.pruning import despite_gc, write_ref
from sandreel.actors.job import Job
from sandreel.actors.runtime import Bus
from sandreel.actors.sandbox import console, transfer
from sandreel.actors.sandbox.backends.builtin import Builtin
from sandreel.actors.sandbox.check_shell import CheckJob, CheckShell
from sandreel.actors.sandbox.protocol import Command
from sandreel.actors.sandbox.rescue import rescue
from sandreel.actors.sandbox.shell_edits import differs
from sandreel.actors.sandbox.shell_server import ShellServer
from sandreel.actors.sandbox.site import Site
from sandreel.actors.work_folders import make_work_folder
from sandreel.events import workspace as events
from sandreel.events.agent import PromptExpanded
from sandreel.events.base import Event, Fact, Record
from sandreel.events.commands import (
    CommandExited,
    CommandKilled,
    CommandOutput,
    CommandStarted,
    CommandTimedOut,
    Invocation,
    Role,
    Stream,
)
from sandreel.events.life import AbortRequested, ExecRequested, StepFailed
from sandreel.events.outcome import KeptConversation
from sandreel.events.reader import LogReader
from sandreel.events.shells import ShellWorkSaved
from sandreel.events.spec import chain_of
from sandreel.events.tally import Tally
from sandreel.events.values import Failure

if TYPE_CHECKING:
    from sandreel.actors.gateway.playback.player import Player

ACTOR = "sandbox"
CONVERSATION = "conversation"
SetupJob = events.RescueRequested | events.WorkspaceRequested | events.SandboxRequested


class _Reader:
    """One pipe of a command: masked, logged, and held up until the actors have caught up."""

    def __init__(
        self,
        bus: Bus,
        command: str,
        role: Role,
        stream: Stream,
        deltas: tuple[tuple[str, ...], ...] = (),
        echo: bool = False,
    ) -> None:
        self._bus, self._echo = bus, echo
        self._masked = bus.secrets.stream(deltas)
        self._output = partial(CommandOutput.of, command, stream, role=role)

    async def __call__(self, data: bytes) -> None:
        if self._echo:
            console.show(data)
            # An interface wraps and redraws its text, so a secret in it could not be found.
            data = b"" if self._bus.secrets else data
        self._bus.post_masked(ACTOR, self._output(self._masked.feed(data)))
        await self._bus.settled()

    def flush(self) -> None:
        if rest := self._masked.flush():
            self._bus.post_masked(ACTOR, self._output(rest))


class SandboxShell:
    def __init__(self, nursery: trio.Nursery, bus: Bus, job: Job, site: Site) -> None:
        self._nursery, self._bus, self._job, self._site = nursery, bus, job, site
        self._stops: dict[str, trio.Event] = {}
        self._prompt = ""
        self._opening, self._has_started = trio.CancelScope(), False
        self._abort: Failure | None = None
        self._check = CheckShell(job, site, partial(bus.post, ACTOR))
        self._shells = ShellServer(nursery, bus, site)
        if isinstance(job.sandbox, Builtin):
            nursery.start_soon(job.sandbox.get_ready)

    def carry_out(self, record: Record[Event]) -> None:
        event, unmask = record.event, self._bus.secrets.unmask_value
        if isinstance(event, PromptExpanded):
            self._prompt = unmask(event.text)
        elif isinstance(event, ExecRequested):
            self._site.execs.append(unmask(event.script))
        elif isinstance(event, CommandStarted):
            self._stops[event.command] = trio.Event()
            self._nursery.start_soon(self._run, event.command, unmask(event.invocation))
        elif isinstance(event, CommandKilled) and event.role == "agent" and self._site.player:
            self._nursery.start_soon(self._kill_after_shell, self._site.player, event)
        elif isinstance(event, CommandKilled | CommandTimedOut):
            if event.command in self._stops:
                self._stops[event.command].set()
        elif isinstance(event, AbortRequested):
            # After a gentle one, work that is paid for may still need a sandbox for its check.
            if self._site.workspace.remote and not (event.gentle and self._has_started):
                self._abort = event.failure
                self._opening.cancel()
            if not event.gentle:
                self._check.abort(event.failure)
        elif isinstance(event, CheckJob):
            self._nursery.start_soon(
                answer, self._bus, ACTOR, record, partial(self._check.do, unmask(event))
            )
        elif isinstance(event, SetupJob):
            self._nursery.start_soon(answer, self._bus, ACTOR, record, partial(self._set_up, event))
        elif isinstance(event, events.WorkspaceJob):
            do = partial(self._do, unmask(event))
            if isinstance(event, events.SaveRequested | events.RestoreRequested):
                do = partial(despite_gc, self._job.repository, do)
            self._nursery.start_soon(answer, self._bus, ACTOR, record, do)

    async def _kill_after_shell(self, player: "Player", killed: CommandKilled) -> None:
        await player.before_kill(killed.reason)
        if killed.command in self._stops:
            self._stops[killed.command].set()

    async def _run(self, name: str, invocation: Invocation) -> None:
        bus, job, agent = self._bus, self._job, invocation.agent
        site = self._site.check if invocation.in_check_sandbox else self._site
        env = {**os.environ, **job.host_env} if invocation.on_host else {**site.env, **job.env}
        if invocation.role == "shell" and job.agent_env:
            env |= job.agent_env[0]
        if invocation.keyless:
            keys = model_keys(job.agents)
            env = {name: value for name, value in env.items() if name not in keys}
        if invocation.role == "shell":
            await bus.durable()
            exited = await self._shells.run(name, invocation, env, self._stops[name])
            del self._stops[name]
            bus.post(ACTOR, exited)
            return
        stdin, deltas = b"", tuple[tuple[str, ...], ...]()
        if agent is not None:
            self._check.forget_collected()
            env |= self._agent_env(agent, invocation.env)
            if invocation.terminal:
                env["SANDREEL_PROMPT"] = self._prompt
                env |= {key: os.environ[key] for key in ("TERM", "COLORTERM") if key in os.environ}
            else:
                stdin, deltas = self._prompt.encode(), job.agents[agent].traits.deltas
        else:
            env |= invocation.env
        stdout = _Reader(bus, name, invocation.role, "stdout", deltas, echo=invocation.terminal)
        stderr = _Reader(bus, name, invocation.role, "stderr")
        site.undisturbed = False
        await bus.durable()
        try:
            async with AsyncExitStack() as stack:
                argv = invocation.argv
                if agent is not None:
                    argv, env = routed(job, agent, site.box, argv, env)
                command = Command(
                    argv,
                    env,
                    stdin,
                    invocation.root,
                    invocation.keep_children,
                    await stack.enter_async_context(console.open_console())
                    if invocation.terminal
                    else None,
                )
                box = await site.host_box() if invocation.on_host else site.box
                ended = await box.run(command, stdout, stderr, self._stops[name])
            if ended.left_running and invocation.on_host:
                site.host_holds_ports = True
            elif ended.left_running:
                site.sandbox_holds_ports = True
            exited = CommandExited(name, ended.code, ended.out_of_memory, role=invocation.role)
        except Exception as error:
            exited = CommandExited(name, None, lost=failure_of(error).message, role=invocation.role)
        del self._stops[name]
        stdout.flush()
        stderr.flush()
        bus.post(ACTOR, exited)

    async def _save_shell_edits(self) -> None:
        """Raises if some may be lost. In place, nothing resets or removes the files."""
        site, job = self._site, self._job
        edits, known = site.shell_edits, site.shell_edits.known
        if not edits.unsaved or job.spec.git.in_place:
            return
        label = f"shell-{self._bus.last.seq}"
        label = f"{job.spec.run_id}/{label}" if job.spec.borrowed else label
        work = await edits.saving(partial(site.workspace.save, site.box, label))
        if work.stranded is not None:
            raise GitError(work.stranded)
        if await differs(job.repository, work, known):
            self._bus.post(ACTOR, ShellWorkSaved(work))

    async def _must_keep_for_shell(self) -> bool:
        try:
            await despite_gc(self._job.repository, self._save_shell_edits)
        except SandreelError as error:
            self._bus.post(ACTOR, ShellWorkSaved(None, str(error)))
            return True
        return False

    def _agent_env(self, agent: int, launch_env: dict[str, str]) -> dict[str, str]:
        return {**self._site.env, **self._job.env, **launch_env, **self._job.agent_env[agent]}

    async def _set_up(self, request: SetupJob) -> Fact:
        job, site = self._job, self._site
        root = job.repository.root
        match request:
            case events.RescueRequested():
                reader = LogReader(log_path(root, request.run_id))
                tally = await trio.to_thread.run_sync(Tally.read, reader)
                return await rescue(job.repository, tally, job.sandbox, job.secrets)
            case events.WorkspaceRequested():
                hooked = any(hook.where == "host" for hook in job.spec.hooks)
                await trio.to_thread.run_sync(make_work_folder, root, site.workspace.run_id)
                await despite_gc(
                    job.repository, partial(site.workspace.create, used_on_host=hooked)
                )
                if job.spec.forked_from:
                    await site.workspace.inherit(job.spec.forked_from.baselines)
                if job.spec.hooks and (before := job.spec.parent or job.spec.continues):
                    chain = f"refs/sandreel/{chain_of(before.run_id)}"
                    # A warm sandbox's runs take a baseline only after it was lost.
                    names = ("/start*", ".*/start*", "/*/start-*", ".*/*/start-*")
                    starts = await job.repository.refs(*(chain + name for name in names))
                    await site.workspace.inherit(starts)
                if job.spec.copy:
                    path = site.workspace.path
                    await trio.to_thread.run_sync(transfer.copy_in, root, path, job.spec.copy)
                return events.WorkspaceCreated(str(site.workspace.path))
            case events.SandboxRequested():
                return await self._open()
            case _:
                assert_never(request)

    async def _open(self) -> Fact:
        """A remote sandbox may wait for room without end, so an abort cuts that short."""
        remote, bus = self._site.workspace.remote, self._bus
        with trio.CancelScope() as self._opening:
            if not (remote and self._abort):
                await self._site.open(
                    waiting=lambda why: bus.post(ACTOR, events.SandboxWaiting(why))
                )
                self._has_started = True
                return events.SandboxStarted(self._job.sandbox.name)
        assert self._abort
        return StepFailed(self._abort)

    async def _do(self, request: events.WorkspaceJob) -> Fact:
        job, site, workspace = self._job, self._site, self._site.workspace
        match request:
            case events.RefreshRequested():
                tip = await workspace.refresh(
                    site.box, undisturbed=site.undisturbed and not site.shell_edits.open
                )
                return events.WorkspaceRefreshed(
                    tip if workspace.target == job.spec.git.branch else None, tip
                )
            case events.SaveRequested(label, message, baseline):
                leftovers = Leftovers(message, request.hold, request.take_up) if message else None
                work = await site.shell_edits.saving(
                    partial(workspace.save, site.box, label, leftovers=leftovers, baseline=baseline)
                )
                site.undisturbed = True
                return events.WorkSaved(work)
            case events.RestoreRequested(checkpoint, onto, ignored):
                await self._save_shell_edits()
                if onto:
                    checkpoint = await carry(job.repository, checkpoint, onto) or checkpoint
                    # A resume starts from here, perhaps long after this run's pins have gone.
                    state = checkpoint.snapshot or onto
                    ref = saved_ref(job.spec.run_id, f"checked-{state[:10]}")
                    await write_ref(job.repository, ref, state)
                await workspace.restore(site.box, checkpoint, ignored)
                site.shell_edits.known = checkpoint
                return events.WorkspaceRestored(checkpoint)
            case events.ConversationLoadRequested() | events.ConversationKeepRequested():
                await self._copy_conversation(request)
                return events.ConversationCopied()
            case events.CollectRequested():
                into = job.folder / "collected"
                own = await transfer.collect(site.box, job.spec.collect, into, job.secrets)
                return await self._check.with_collected(events.FilesCollected(*own), into)
            case events.TeardownRequested(keep):
                if job.spec.borrowed:
                    await drop_pins(job.repository, job.spec.run_id)
                    kept = workspace.keeping_place if keep else None
                else:
                    kept = await site.tear_down(keep or await self._must_keep_for_shell())
                return events.SandboxClosed(str(kept) if kept else None)
            case _:
                assert_never(request)

    async def _copy_conversation(
        self, request: events.ConversationLoadRequested | events.ConversationKeepRequested
    ) -> None:
        job = self._job
        if isinstance(request, events.ConversationKeepRequested):
            state, folder, copy = request.conversation, job.folder, transfer.keep_conversation
            script = job.agents[state.agent].traits.save_conversation
        else:
            kept, continues = request.kept, job.spec.continues
            if kept is None:
                assert continues
                kept = KeptConversation(continues.run_id, continues.conversation)
            state, copy = kept.state, transfer.load_conversation
            folder = runs_folder(job.repository.root) / kept.run_id
            script = job.agents[state.agent].traits.load_conversation
        assert script
        turn = Turn(confined=job.spec.gateway.confined)
        env = self._agent_env(state.agent, job.agents[state.agent].launch(turn).env)
        await copy(self._site.box, script, state.id, env, folder / CONVERSATION, job.secrets)
