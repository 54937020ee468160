"""Go through one log for what it did, and for what in that breaks a policy."""

import re
from datetime import datetime
from pathlib import Path

import msgspec

from sandreel.actors.watch import brief
from sandreel.events.agent import PromptExpanded, ToolCalled, ToolFinished
from sandreel.events.base import Event, Record
from sandreel.events.commands import CommandOutput
from sandreel.events.fleet import FleetStarted
from sandreel.events.landing import BranchMoved, CheckFinished, MoveRequested
from sandreel.events.paths import protected
from sandreel.events.workspace import WorkSaved
from sandreel.replay.auditing.actions import Action, Steps, action_of, result_of
from sandreel.replay.auditing.policy import Policy
from sandreel.replay.auditing.shell_scripts import CommandPattern, commands_in
from sandreel.replay.index.summariser import Summariser
from sandreel.replay.model.activities import (
    Activity,
    Began,
    Ended,
)
from sandreel.replay.model.fold import RunModel, Updates
from sandreel.replay.wording import some_of


class Finding(msgspec.Struct, frozen=True, gc=False):
    """`seq` is the event, and so the line, in the log `run_id`."""

    run_id: str
    seq: int | None
    rule: str
    message: str


class Prompt(msgspec.Struct):
    """What the agent was given."""

    run_id: str
    seq: int
    time: datetime
    iteration: int
    text: str


class FileChange(msgspec.Struct):
    """`seq` is where the change was first saved. `landed`: a branch got a change to this file."""

    run_id: str
    seq: int
    path: str
    landed: bool = False


class Examined(msgspec.Struct, omit_defaults=True):
    """`blind`: an agent ran whose tool calls cannot be seen."""

    findings: list[Finding] = []
    blind: bool = False
    prompts: list[Prompt] = []
    actions: list[Action] = []
    files: list[FileChange] = []


def needs_events(policy: Policy) -> bool:
    """Whether it has a rule that a summary cannot answer."""
    commands = policy.forbidden_commands or policy.forbidden_patterns
    return bool(
        commands
        or policy.protected_paths
        or policy.require_check
        or policy.forbid_secrets_in_output
    )


def examine(log: Path, policy: Policy, details: bool) -> tuple[Examined, bool]:
    """As far as the log can be read, and whether the same bytes would give the same again."""
    wants_actions = bool(details or policy.forbidden_commands or policy.forbidden_patterns)
    summariser = Summariser(log, "output" if wants_actions else "events")
    examiner: _Examiner | None = None
    steps: Steps | None = None

    def see(record: Record[Event], updates: Updates) -> None:
        nonlocal examiner, steps
        if examiner:
            examiner.see(record, updates)
        elif steps:
            steps.see(record)
        elif summariser.model:
            examiner = _Examiner(summariser.model, record, policy, details, wants_actions)
        elif isinstance(record.event, FleetStarted) and details:
            steps = Steps(record.event.spec.fleet_id)

    summary = summariser.read(see)
    found = examiner.close() if examiner else Examined(actions=steps.actions if steps else [])
    return found, summary.is_final


class _Examiner:
    def __init__(
        self, model: RunModel, first: Record[Event], policy: Policy, details: bool, actions: bool
    ) -> None:
        self._model, self._spec, self._record = model, model.spec, first
        self._policy, self._details, self._wants_actions = policy, details, actions
        self._found = Examined()
        self._commands = [CommandPattern(text) for text in policy.forbidden_commands]
        self._unfinished: dict[Activity, Action] = {}
        self._mask = re.compile(rf"\[secret:([\w.%-]+):{re.escape(model.spec.nonce)}[:\]]")
        self._shown: set[tuple[str, str]] = set()
        self._files: dict[str, FileChange] = {}
        self._passed: set[str] = set()
        self._moved_from: str | None = None

    def see(self, record: Record[Event], updates: Updates) -> None:
        self._record, model = record, self._model
        if updates:
            self._take(updates)
        if type(record.event) in (ToolCalled, ToolFinished):
            return  # Most events are these, and the updates have told of them.
        match event := record.event:
            case CommandOutput():
                if self._policy.forbid_secrets_in_output:
                    self._look_for_secrets(record.seq, event)
            case PromptExpanded(text) if self._details:
                iteration = model.attempt.iteration if model.attempt else 0
                prompt = Prompt(self._spec.run_id, record.seq, record.time, iteration, text)
                self._found.prompts.append(prompt)
            case WorkSaved():
                self._change(record.seq, model.work.changed)
            case CheckFinished(commit, None):
                self._passed.add(commit)
            case MoveRequested():
                self._moved_from = event.tip
            case BranchMoved():
                self._land(record.seq, event, model.work.paths)

    def close(self) -> Examined:
        self._take(self._model.close())
        self._found.blind = self._wants_actions and self._model.blind
        self._found.actions.sort(key=lambda action: action.seq)
        self._found.files = list(self._files.values()) if self._details else []
        return self._found

    def _find(self, seq: int, rule: str, message: str) -> None:
        self._found.findings.append(Finding(self._spec.run_id, seq, rule, message))

    def _take(self, updates: Updates) -> None:
        for update in updates if self._wants_actions else ():
            if isinstance(update, Ended):
                if ended := self._unfinished.pop(update.activity, None):
                    ended.result = result_of(update.activity)
            elif action := action_of(self._model, update, self._record):
                if self._details:
                    self._found.actions.append(action)
                    if isinstance(update, Began):
                        self._unfinished[update.activity] = action
                if action.shell and (self._commands or self._policy.forbidden_patterns):
                    self._judge(action)

    def _judge(self, action: Action) -> None:
        who = {"tool": "The agent", "subagent_tool": "A subagent"}.get(action.kind, action.name)
        unread = action.cut
        try:
            commands = commands_in(action.text, action.env)
        except RecursionError:
            commands, unread = [], True
        broken: dict[str, str] = {}
        for pattern in self._commands:
            if words := next(filter(pattern.matches, commands), None):
                broken[pattern.text] = " ".join(words)
        texts = [action.text, *map(" ".join, commands)] if self._policy.forbidden_patterns else []
        for regex in self._policy.forbidden_patterns:
            if match := next(filter(None, (re.search(regex, text) for text in texts)), None):
                broken[regex] = match.string[match.start() :]
        for rule, text in broken.items():
            message = f"{who} ran `{brief(text)}`, and the policy forbids `{rule}`."
            self._find(action.seq, "forbidden_command", message)
        if unread and not broken:
            message = f"{who} made a call that is too long or too deeply nested to be checked."
            self._find(action.seq, "unread_command", message)

    def _look_for_secrets(self, seq: int, output: CommandOutput) -> None:
        for name in self._mask.findall(output.readable):
            if (output.command, name) not in self._shown:
                self._shown.add((output.command, name))
                message = f"{output.command} printed the secret {name}; the log has it masked."
                self._find(seq, "secret_in_output", message)

    def _change(self, seq: int, paths: list[str]) -> None:
        new = [path for path in paths if path not in self._files]
        in_place = self._spec.git.in_place
        if new and in_place and self._policy.require_check and not self._files:
            self._find(seq, "unchecked_landing", "It changed the checkout in place, with no check.")
        self._files |= {path: FileChange(self._spec.run_id, seq, path) for path in new}
        if found := protected(new, self._policy.protected_paths):
            self._find(seq, "protected_path", f"It changed {some_of(found, 10)}.")

    def _land(self, seq: int, moved: BranchMoved, paths: tuple[str, ...]) -> None:
        self._change(seq, list(paths))
        for path in paths:
            self._files[path].landed = True
        required, check = self._policy.require_check, self._spec.rules.check
        # A branch that stays where it is had the work already, from before a crash.
        stayed = moved.commit == self._moved_from
        # One that is made where the repository stood, such as a planner's, has no work at all.
        spec = self._spec
        bare = self._moved_from is None and moved.commit == spec.git.base and not spec.forked_from
        if not required or ((stayed or bare) and not paths):
            return
        landed = f"{moved.commit[:10]} landed on {moved.branch}"
        if check is None or not (stayed or moved.commit in self._passed):
            self._find(seq, "unchecked_landing", f"{landed} with no check that passed.")
        elif isinstance(required, str) and required.strip() != check.strip():
            message = f"{landed} after the check `{brief(check)}`, which is not `{required}`."
            self._find(seq, "unchecked_landing", message)
