"""A user who tells the agent something at any moment, and what must then come of it."""

from sandreel.events import agent, commands, life, tasks
from sandreel.events.outcome import Message
from tests.simulation.checks import LATE, fail


class Messages:
    """Stands in for the inbox, which outlives a crash."""

    def __init__(self, run):
        self._run, self._world, self._task = run, run.world, run.task
        self._received = {message.id: 0 for message in run.spec.progress.messages}
        """The `seq` of each."""
        self._prompt, self._goes_on = "", False
        self._at_work = self._ending = self._halted = False
        self._in_prompt, self._due = set(), set()

    def watch(self, record):
        event, world = record.event, self._world
        kind = type(event)
        if kind is life.RunStarted:
            world.clock.soon(self._take)
        elif kind is life.AbortRequested:
            self._halted = True
        elif kind is life.IterationStarted and self._run.spec.mode == "run":
            if len(self._task.told) < 3 and world.fault("user tells the agent"):
                world.clock.after(world.moment() + world.moment() + world.moment(), self._send)
        elif kind is tasks.MessageReceived:
            self._arrives(record)
        elif kind is agent.ExpansionRequested:
            self._goes_on = event.alone
        elif kind is agent.PromptExpanded:
            self._prompt = event.text
        elif kind is agent.AgentRequested:
            self._agent_starts(record)
        elif kind is commands.KillRequested or kind is commands.CommandExited:
            self._ending |= event.role == "agent"
        elif kind is agent.AgentFinished:
            self._at_work, self._due = False, set(self._received) - self._in_prompt
        elif kind is life.AttemptSucceeded:
            self._world.clock.soon(lambda due=self._due: self._had_the_last_word(due))

    def _send(self):
        id = f"message-{len(self._task.told)}"
        message = Message(id, f"Mind {id}.", "user", self._world.time)
        self._task.told.append(id)
        self._task.inbox.append(message)
        self._take()

    def _take(self):
        log, inbox = self._run.log, self._task.inbox
        for message in list(inbox):
            if log.post("user", tasks.MessageReceived(message)) and not log.disk_full:
                log.sync()
                self._world.step(log, f"{message.id} is on disk, and still in the inbox")
                inbox.remove(message)

    def _arrives(self, record):
        id = record.event.message.id
        if id in self._received:
            return
        self._received[id] = record.seq
        if self._run.attempt:  # It may be made again, and that is no restart.
            self._run.attempt.told = True
        if self._at_work:
            request = self._run.agent_request
            self._world.clock.after(LATE, lambda: self._was_interrupted(request, id))

    def _was_interrupted(self, request, id):
        still = self._at_work and self._run.agent_request is request
        if still and not (self._ending or self._halted):
            fail("messages arrive", f"the agent works on after {id}")

    def _agent_starts(self, record):
        self._at_work, self._ending = True, False
        heard = self._task.heard if self._goes_on else set()
        self._in_prompt = {id for id in self._task.told if id in self._prompt or id in heard}
        self._task.heard = self._in_prompt
        waiting = {message.id for message in self._task.inbox}
        for id in set(self._task.told) - waiting - self._in_prompt:
            if self._received.get(id, 0) < record.cause:
                fail("messages arrive", f"the agent starts without {id}")

    def _had_the_last_word(self, due):
        if due and not self._halted:
            fail("messages arrive", f"the work is accepted, and its agent never had {min(due)}")
