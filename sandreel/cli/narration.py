"""A line for each event that a person wants to hear of, live or in a replay."""

from collections.abc import Callable
from datetime import datetime

from sandreel.cli.terminal import one_line
from sandreel.events import agent, commands, fleet, gateway, landing, life, workspace
from sandreel.events.base import Event
from sandreel.replay.access_words import access_lines, host_names
from sandreel.replay.wording import count, duration, gist


def _time_of_day(unix_time: float) -> str:
    try:
        return datetime.fromtimestamp(unix_time).strftime("%H:%M:%S")
    except (OverflowError, ValueError, OSError):
        return "a time past the calendar"


def narrate(event: Event) -> str | None:
    match event:
        case life.RunStarted(spec=spec):
            what = "sandbox" if spec.mode == "hold" else "run"
            who = f"{spec.agents[0].name} " if spec.agents else ""
            who = "no agent, " if spec.only_lands else who
            where = "with no sandbox" if spec.sandbox.name == "none" else f"in {spec.sandbox.name}"
            to = f"landing on {spec.git.branch}" if spec.git.branch else "in place"
            verb = "resuming " if spec.parent else ""
            warnings = "".join(f"\nwarning: {warning}" for warning in spec.warnings)
            access = "".join(f"\n{line}" for line in access_lines(spec))
            return f"{verb}{what} {spec.run_id}: {who}{where}, {to}{access}{warnings}"
        case gateway.HostsLearned(hosts):
            return f"set-up reached {host_names(hosts)}; from now on, others need `allow_hosts`"
        case life.IterationStarted(number, attempt):
            return f"iteration {number}" + (f", attempt {attempt}" if attempt > 1 else "")
        case commands.CommandStarted(name, invocation) if not name.startswith(("agent", "expr")):
            return f"{name.partition('-')[0]}: {gist(one_line(''.join(invocation.argv[-1:])))}"
        case commands.CommandTimedOut(name, timeout):
            return f"{name} timed out after {timeout:g} s"
        case agent.ExpressionEvaluated(_, line, tokens):
            return f"the expression on line {line} gave {count(tokens, 'token')}"
        case agent.ToolCalled(_, name, summary):
            return f"{name}: {one_line(summary)}" if summary else name
        case agent.SignalSeen(signal):
            return f"signal {signal}"
        case agent.SignalWithdrawn(_, reason):
            return f"signal withdrawn: {reason}"
        case agent.SignalIgnored(_, reason):
            return f"signal ignored: {reason}"
        case agent.IdleKilled(seconds, tool):
            during = f" during a {tool} call" if tool else ""
            return f"killed for idleness: no output for {seconds:g} s{during}"
        case landing.CheckFinished(commit, failure, recalled=True):
            return f"the check has already {'failed' if failure else 'passed'} on {commit[:10]}"
        case landing.CheckFinished(commit, failure) if failure:
            # Test runners and compilers end with their verdict.
            verdict = failure.message.strip().rpartition("\n")[2]
            return f"the check failed on {commit[:10]}: {gist(one_line(verdict).strip('= '))}"
        case landing.CheckFinished(commit):
            return f"the check passed on {commit[:10]}"
        case landing.BranchMoved(branch, commit):
            return f"{branch} is at {commit[:10]}"
        case workspace.SandboxWaiting(reason):
            return f"waiting: {one_line(reason)}"
        case life.RestartScheduled(failure, delay, name):
            why = one_line(failure.message)[:200]
            return f"restarting {name} in {delay:.0f} s after {failure.kind}: {why}"
        case life.QuotaParked(_, until, delay):
            return f"the quota is spent; waiting {duration(delay)}, until {_time_of_day(until)}"
        case life.AbortRequested(failure) | fleet.FleetHalted(failure):
            return f"stopping: {failure.message}"
        case life.WarningRaised(message):
            return f"warning: {message}"
        case life.RunEnded(outcome) if outcome.signal_missing:
            return "finished (no signal)"
        case life.RunEnded(outcome):
            return outcome.status + (f" ({outcome.error.kind})" if outcome.error else "")
        case fleet.FleetStarted(spec=spec):
            verb = "resuming " if spec.parent else ""
            return f"{verb}fleet {spec.fleet_id}: {spec.name}, {spec.max_parallel} at a time"
        case fleet.ResultReleased(key, True):
            return f"{key}: taken from the record"
        case fleet.CallRefused(key, failure):
            return f"{key}: not started ({failure.kind})"
        case fleet.CallEnded(call) if call.error:
            return f"{call.key}: not started: {call.error.message}"
        case fleet.FleetEnded(status=status):
            return f"fleet {status}"
    return None


class Narrator:
    """Turns one log's events into whole lines, with the agent's words set off from ours."""

    MARGIN = "     | "
    LONGEST = 4096

    def __init__(
        self, *, words: bool = True, tell: Callable[[Event], str | None] = narrate
    ) -> None:
        self._words, self._tell, self._partial = words, tell, ""

    def lines(self, event: Event, clock: float, label: str = "") -> str | None:
        if isinstance(event, agent.AgentSpoke):
            return self._speak(event.text) if self._words else None
        if not self._words and isinstance(event, agent.ToolCalled | agent.ExpressionEvaluated):
            return None
        told = self._tell(event)
        if told is None:
            return None
        prefix = f"{duration(clock):>4} {label}"
        line = prefix + told.replace("\n", "\n" + " " * len(prefix))
        return f"{self._speak(chr(10))}\n{line}" if self._partial else line

    def rest(self) -> str | None:
        """Words whose line never ended."""
        return self._speak("\n") if self._partial else None

    def _speak(self, text: str) -> str | None:
        whole, found, self._partial = (self._partial + text).rpartition("\n")
        if len(self._partial) > self.LONGEST:
            whole, found, self._partial = whole + found + self._partial, "\n", ""
        return self.MARGIN + whole.replace("\n", "\n" + self.MARGIN) if found else None
