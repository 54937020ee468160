"""The Expander machine: run the template's expressions side by side, and fill in their output."""

from collections.abc import Sequence
from itertools import islice
from typing import TypeAlias

from sandreel.actors.expander.template import Expression, Template, parse
from sandreel.actors.machine import MOST_NAMES, Machine, Snapshot
from sandreel.actors.script import Await, Player, Steps, T
from sandreel.actors.watch import Watch, brief
from sandreel.events.agent import (
    ExpansionFailed,
    ExpansionRequested,
    ExpressionEvaluated,
    PromptExpanded,
)
from sandreel.events.base import Decision, Record
from sandreel.events.commands import (
    CommandExited,
    CommandOutput,
    CommandRequested,
    CommandTimedOut,
    Invocation,
    KillRequested,
)
from sandreel.events.life import AbortRequested
from sandreel.events.spec import GitSpec, PromptSpec, RunSpec
from sandreel.events.values import Failure

ExpanderInput: TypeAlias = (
    ExpansionRequested | CommandOutput | CommandTimedOut | CommandExited | AbortRequested
)
Script: TypeAlias = Steps[ExpanderInput, T]
LONGEST_ARGUMENT = 120_000


def template_of(prompt: PromptSpec, git: GitSpec) -> Template:
    built_in = {"SOURCE_BRANCH": git.source_branch, "TARGET_BRANCH": git.target_branch}
    return parse(prompt.text, prompt.args | built_in, prompt.shell_args)


class _Evaluation:
    def __init__(self, command: str, expression: Expression) -> None:
        self.expression = expression
        self.watch = Watch(command, stdout=False)
        self.stdout = bytearray()
        self.text = ""


class ExpanderMachine(Machine[ExpanderInput]):
    actor = "expander"

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._template = template_of(spec.prompt, spec.git) if spec.prompt.file else None
        self._player = Player(self)
        self._round = 0
        self._running: dict[str, _Evaluation] = {}

    def step(self, record: Record[ExpanderInput]) -> Sequence[Decision]:
        if type(record.event) is ExpansionRequested:
            return self._player.start(record.event, self._expand(record.event))
        return self._player.offer(record.event)

    def snapshot(self) -> Snapshot:
        running = islice(self._running.values(), MOST_NAMES)
        return {
            "phase": "running expressions" if self._running else "idle",
            "waits_for": self._player.waits_for,
            "running": [one.expression.source for one in running],
            "rounds": self._round,
        }

    def _expand(self, request: ExpansionRequested) -> Script[None]:
        text = "" if request.alone else self._spec.prompt.text
        if self._template and not request.alone:
            outputs = yield from self._evaluate(self._template.expressions)
            if isinstance(outputs, Failure):
                yield ExpansionFailed(outputs)
                return
            text = self._template.render(outputs)
        text = "\n\n".join(part for part in (text, request.feedback) if part)
        if self._spec.mode == "interactive" and (problem := self._unfit_for_argv(text)):
            why = "An interactive agent gets its prompt as an argument, so that cannot"
            yield ExpansionFailed(Failure("prompt", f"{why} {problem}; take that out."))
        else:
            yield PromptExpanded(text)

    def _unfit_for_argv(self, text: str) -> str | None:
        if f":{self._spec.nonce}" in text:
            return "hold a secret"
        if len(text.encode()) > LONGEST_ARGUMENT or "\0" in text:
            return f"hold a NUL or more than {LONGEST_ARGUMENT} bytes"
        return None

    def _evaluate(self, expressions: Sequence[Expression]) -> Script[list[str] | Failure]:
        self._round += 1
        running = self._running
        for number, expression in enumerate(expressions, 1):
            command = f"expression-{self._round}-{number}"
            running[command] = _Evaluation(command, expression)
            invocation = Invocation(
                argv=("sh", "-c", expression.script),
                role="expression",
                env=expression.env,
                timeout=self._spec.rules.expansion_timeout,
            )
            yield CommandRequested(command, invocation)
        evaluations = list(running.values())

        failure = None
        while running:
            event = yield Await(CommandOutput, CommandTimedOut, CommandExited, AbortRequested)
            found = None
            if isinstance(event, AbortRequested):
                found = event.failure
            elif not isinstance(event, ExpansionRequested) and (
                evaluation := running.get(event.command)
            ):
                if isinstance(event, CommandExited):
                    del running[event.command]
                if not failure:
                    found = yield from self._follow(evaluation, event)
            if found and not failure:
                failure = found
                for command in running:
                    yield KillRequested(command, failure.kind, "expression")
        return failure or [evaluation.text for evaluation in evaluations]

    def _follow(
        self, evaluation: _Evaluation, event: CommandOutput | CommandTimedOut | CommandExited
    ) -> Script[Failure | None]:
        expression, watch = evaluation.expression, evaluation.watch
        subject = f"The expression `{brief(expression.source)}` on line {expression.line}"
        watch.see(event)
        if isinstance(event, CommandOutput):
            limit = self._spec.rules.limits.expression_output
            if event.stream == "stdout":
                evaluation.stdout += event.data
            if len(evaluation.stdout) <= limit:
                return None
            remedy = "print less, or raise `limits.expression_output`"
            message = f"{subject} printed more than {limit} bytes; {remedy}."
            return Failure("prompt", message, data={"limit": "expression_output", "bytes": limit})
        if isinstance(event, CommandExited) and event.lost:
            return Failure("sandbox", event.lost)
        if watch.problem:
            kind = "expansion_timeout" if watch.timed_out else "prompt"
            return Failure(
                kind, f"{subject} {watch.problem}", data={"line": expression.line, **watch.data}
            )
        evaluation.text = evaluation.stdout.decode(errors="replace").rstrip()
        yield ExpressionEvaluated(watch.command, expression.line, -(-len(evaluation.text) // 4))
        return None
