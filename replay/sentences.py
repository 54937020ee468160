"""The words for an event: in live progress, a replay, `why`, a what-if and the viewer."""

import shlex
from datetime import datetime

from sandreel.actors.watch import describe_exit
from sandreel.events import (
    agent,
    checks,
    commands,
    fleet,
    gateway,
    landing,
    life,
    pull_requests,
    queue,
    shells,
    tasks,
    workspace,
)
from sandreel.events.base import Event, PauseNoticed, TimerFired, UnknownEvent
from sandreel.events.paths import naming
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure
from sandreel.replay.access_words import host_names
from sandreel.replay.rerun_words import rerun_sentence
from sandreel.replay.wording import (
    NO_SIGNAL,
    awaited,
    call_of,
    count,
    dollars,
    duration,
    gist,
    tokens,
    verdict_in,
    with_cause,
)


def sentence(event: Event, *, whole: bool = False) -> str:
    """One line. With `whole`, a failure's or a warning's message is in it, however long it is."""
    topics = (_commands, _agent, _life, _work, _publishing, _check, _connections, _fleet, _tasks)
    for topic in (*topics, _queue, rerun_sentence):
        if told := topic(event, whole):
            return told
    if isinstance(event, UnknownEvent):
        return f"an event that this version does not know: {gist(event.name)}"
    # What is left says little more than its type's own description.
    described = gist((type(event).__doc__ or "").partition(". ")[0].partition("\n")[0], 200)
    return described[:1].lower() + described[1:].rstrip(".")


def output_sentence(meaning: Event) -> str:
    """For a read of the agent's output, from what it meant, in place of its raw JSON."""
    match meaning:
        case agent.ToolCalled(_, name, summary):
            return f"the agent printed a call of {gist(call_of(name, summary))}"
        case agent.ToolFinished():
            return "the agent printed a tool's result"
    return sentence(meaning)


def _subject(command: str, role: commands.Role) -> str:
    """Hooks, expressions and an `exec` go by their numbers, as a run may have several at once."""
    if role in ("agent", "check", "commit"):
        return f"the {role}"
    return gist(f"{role} {command.rpartition('-')[2]}")


def _quote(text: str, whole: bool) -> str:
    return text if whole else gist(text)


def _why(failure: Failure, whole: bool) -> str:
    """For the event that brings a failure."""
    return f"({failure.kind}): {_quote(failure.message, whole)}"


def _message(failure: Failure | None, whole: bool) -> str:
    """For an event that only passes a failure on, where a line has no need to repeat it."""
    return f": {failure.message}" if failure and whole else ""


def _time_of_day(unix_time: float) -> str:
    try:
        return datetime.fromtimestamp(unix_time).strftime("%H:%M:%S")
    except (OverflowError, ValueError, OSError):
        return "a time past the calendar"


def _opening(spec: RunSpec) -> str:
    what = "sandbox" if spec.mode == "hold" else "run"
    who = "no agent, " if spec.only_lands else f"{spec.agents[0].name} " if spec.agents else ""
    where = "with no sandbox" if spec.sandbox.name == "none" else f"in {spec.sandbox.name}"
    if spec.rerun:
        return f"re-run {spec.run_id} of {gist(spec.rerun.run_id)}: {who}{where}, landing nothing"
    to = f"landing on {spec.git.branch}" if spec.git.branch else "in place"
    to = "for a shell" if spec.for_shell else to
    return f"{'resuming ' if spec.parent else ''}{what} {spec.run_id}: {who}{where}, {to}"


def _connections(event: Event, whole: bool) -> str | None:
    match event:
        case gateway.ConnectionRequested(_, host, port):
            return f"the sandbox asked for {gist(host)}:{port}"
        case gateway.HostResolved(_, addresses):
            return f"the name led to {gist(', '.join(addresses)) or 'no address'}"
        case gateway.ConnectionAllowed(_, host, port, _, ground):
            return f"{gist(host)}:{port} was allowed ({ground})"
        case gateway.ConnectionRefused():
            return gist(event.message, 300)
        case gateway.HostsLearned(hosts):
            return f"set-up reached {gist(host_names(hosts), 400)}; others now need `allow_hosts`"
    return None


def _tasks(event: Event, whole: bool) -> str | None:
    match event:
        case tasks.TaskReported(id=id, state=state, reason=reason):
            return f"task {gist(id)}: {state}" + (f": {gist(reason, 200)}" if reason else "")
        case tasks.MessageReceived(message):
            return f"a message came from {gist(message.sender)}: {gist(message.text, 200)}"
        case tasks.InterruptRequested():
            return "the agent is to be interrupted for it"
        case tasks.MessagesDelivered(ids):
            return f"the agent has had {count(len(ids), 'message')}"
    return None


def _commands(event: Event, whole: bool) -> str | None:
    match event:
        case commands.CommandRequested(name, invocation):
            return f"{_subject(name, invocation.role)} is to run"
        case shells.ShellRequested(by=by):
            return f"{gist(by.login)} on {gist(by.host)} asked for a shell in the sandbox"
        case shells.ShellWorkSaved(work) if work:
            return f"the workspace as a shell left it is saved under {gist(work.ref, 200)}"
        case commands.CommandStarted(name, commands.Invocation(role="shell") as invocation):
            return f"started {_subject(name, 'shell')}: {gist(shlex.join(invocation.argv))}"
        case commands.CommandStarted(name, invocation) if invocation.agent is None:
            script = "".join(invocation.argv[-1:])
            return f"started {_subject(name, invocation.role)}: {gist(script)}"
        case commands.CommandStarted():
            return "the agent started"
        case commands.CommandOutput(name, stream):
            last = event.readable[-65536:].rstrip().rpartition("\n")[2]
            where = " on stderr" if stream == "stderr" else ""
            shown = gist(last) or "(nothing readable)"
            return f"{_subject(name, event.role)} printed{where}: {shown}"
        case commands.KillRequested(name, reason):
            return f"{_subject(name, event.role)} is to be killed ({reason})"
        case commands.CommandKilled(name, reason):
            return f"{_subject(name, event.role)} was told to stop ({reason})"
        case commands.CommandTimedOut(name, timeout):
            return f"{_subject(name, event.role)} timed out after {timeout:g} s"
        case commands.CommandExited(name, lost=str(lost)):
            return f"{_subject(name, event.role)} went with its sandbox: {gist(lost)}"
        case commands.CommandExited(name):
            return f"{_subject(name, event.role)} {describe_exit(event)}"
        case commands.LimitReached():
            return "the run's output passed its limit"
        case TimerFired():
            return "a deadline passed"
        case PauseNoticed(seconds):
            return f"Sandreel continued after being frozen for {seconds:.1f} s"
    return None


def _agent(event: Event, whole: bool) -> str | None:
    match event:
        case agent.ExpansionRequested(feedback):
            return "the prompt is to be made" + (f", with: {gist(feedback)}" if feedback else "")
        case agent.ExpressionEvaluated(_, line, size):
            return f"the expression on line {line} gave {count(size, 'token')}"
        case agent.PromptExpanded(text):
            return f"the prompt was ready, {count(len(text), 'character')}"
        case agent.ExpansionFailed(failure):
            return f"the prompt could not be made ({failure.kind}){_message(failure, whole)}"
        case agent.AgentRequested():
            return "the agent is to start"
        case agent.AgentSpoke(text):
            return f"the agent said: {gist(text.strip().rpartition(chr(10))[2])}"
        case agent.ToolCalled(_, name, summary):
            return f"the agent called {gist(call_of(name, summary))}"
        case agent.ToolFinished(_, is_error):
            return f"the tool call {'failed' if is_error else 'ended'}"
        case agent.PriceRequested(model):
            return f"the price of {gist(model)} is to be looked up"
        case agent.PriceFound(model, tiers, source):
            return f"{gist(source)} had {'a' if tiers else 'no'} price for {gist(model)}"
        case agent.UsageReadRequested():
            return "the usage in the agent's own files is to be read"
        case agent.UsageRead(lines):
            return f"the agent's usage files {'could not be' if lines is None else 'were'} read"
        case agent.UsageReported(total) if not any(total.amounts):
            return "the run had yet to hear of any usage"
        case agent.UsageReported(total):
            cost = "" if total.cost_usd is None else f", {dollars(total)}"
            return f"the run's usage came to {tokens(total)} tokens{cost}"
        case agent.SignalSeen(signal):
            return f"the agent gave the signal {signal}"
        case agent.SignalWithdrawn(signal, reason):
            return f"the signal {signal} was withdrawn: {reason}"
        case agent.SignalIgnored(signal, reason):
            return f"a mention of {signal} did not count: {reason}"
        case agent.GraceStarted(seconds):
            return f"the agent got {seconds:g} s to exit"
        case agent.GraceExpired(waited):
            return f"the agent was killed, as it still ran {waited:.1f} s after it was done"
        case agent.IdleKilled(seconds, tool):
            during = f", during its {gist(tool)} call" if tool else ""
            return f"the agent was killed after {seconds:g} s of silence{during}"
        case agent.AgentFinished(failure=Failure(kind="interrupted")):
            return "the agent was interrupted"
        case agent.AgentFinished(failure=Failure() as failure):
            own = failure.kind in ("auth", "rate_limit", "overloaded")
            source = ", by the agent's own report" * own
            return f"the attempt failed ({failure.kind}){source}{_message(failure, whole)}"
        case agent.AgentFinished(signal=signal):
            return f"the agent ended well, with {'the signal ' + signal if signal else 'no signal'}"
    return None


def _life(event: Event, whole: bool) -> str | None:
    match event:
        case life.RunStarted(spec=spec):
            return _opening(spec)
        case life.StopRequested(failure):
            return f"a stop was asked for {_why(failure, whole)}"
        case life.AbortRequested(failure):
            return f"stopping ({failure.kind}){_message(failure, whole)}"
        case life.StepFailed(failure):
            return f"a step failed {_why(failure, whole)}"
        case life.WarningRaised(message):
            return f"warning: {_quote(message, whole)}"
        case life.IterationStarted(number, attempt):
            return f"iteration {number} began" + (f", attempt {attempt}" if attempt > 1 else "")
        case life.ValidationRequested(text):
            return f"the output is to be validated: {gist(text)}"
        case life.OutputValidated(_, error):
            return f"the output was not valid: {gist(error)}" if error else "the output was valid"
        case life.IterationEnded(iteration):
            how = "with changes" if iteration.changed else "with no change"
            how = f"badly ({iteration.error.kind})" if iteration.error else how
            return f"iteration {iteration.number} ended {how}"
        case life.RestartScheduled(failure, delay, name):
            why = f"{failure.kind}: {gist(failure.message, 200)}"
            return f"restarting {name} in {round(delay, 1):g} s after {why}"
        case life.WorkInterrupted(checkpoint):
            return f"the next attempt will continue from {checkpoint.head[:10]}"
        case life.QuotaNoticed():
            return "another run had found the quota spent"
        case life.FleetBudgetNoticed(left):
            return "the fleet had " + ("a budget" if left.usd is None else f"${left.usd:.2f} left")
        case life.QuotaParked(_, until, delay):
            return f"the quota is spent; waiting {duration(delay)}, until {_time_of_day(until)}"
        case life.ExecRequested(script=script):
            return f"the caller asked for a command: {gist(script)}"
        case life.RunJoined(run_id):
            return f"run {run_id} borrowed the sandbox"
        case life.RunLeft(run_id, status):
            return f"run {run_id} left the sandbox: {status}"
        case life.RunEnded(outcome):
            how = with_cause(outcome.status, outcome.error, outcome.signal_missing)
            cause = outcome.error or (NO_SIGNAL if outcome.signal_missing else None)
            return f"the run ended: {how}{_message(cause, whole)}"
    return None


def _work(event: Event, whole: bool) -> str | None:
    match event:
        case workspace.SetupRequested(again):
            return f"{'another' if again else 'a'} sandbox is to be set up"
        case workspace.WorkspaceRequested():
            return "the workspace is to be made"
        case workspace.SandboxWaiting(reason):
            return f"the sandbox was waiting: {_quote(reason, whole)}"
        case workspace.SetupFinished(failure):
            return f"set-up failed ({failure.kind})" if failure else "set-up was done"
        case workspace.WorkspaceRefreshed():
            return "the workspace's branches were up to date"
        case workspace.SaveRequested(leftovers=leftovers):
            more = " as the run's last, with what is uncommitted" if leftovers else " as it is"
            return f"the work is to be saved{more}"
        case workspace.WorkSaved(work) if work.stranded:
            return f"not all of the work came back: {gist(work.stranded)}"
        case workspace.WorkSaved(work):
            return f"the work was saved under {work.ref}"
        case workspace.RestoreRequested(checkpoint):
            return f"the workspace is to go to {checkpoint.head[:10]}"
        case workspace.WorkspaceRestored(checkpoint):
            return f"the workspace was at {checkpoint.head[:10]}"
        case workspace.TeardownRequested():
            return "the run is to end, and its sandbox to close"
        case landing.LandingRequested(branch, work, hold=hold):
            return f"{work.head[:10]} is to {'be kept off' if hold else 'land on'} {branch}"
        case landing.LandingFinished(failure):
            return f"the landing ended {_why(failure, whole) if failure else 'well'}"
        case landing.CandidateRequested(head=str(head), onto=str(onto)):
            return f"{head[:10]} is to be merged with {onto[:10]}, which is ahead in the queue"
        case landing.CandidateRequested(branch, head):
            return (
                f"{head[:10]} is to be merged with {branch}"
                if head
                else f"the tip of {branch} is to be found"
            )
        case landing.ReversalSearchRequested(head):
            return f"{head[:10]} is to be searched for others' changes that it undoes"
        case landing.ReversalsFound(paths):
            return f"it undid others' changes{naming(paths)}" if paths else "it undid none"
        case landing.AncestryFound(taken_out=(commit, *_)):
            return f"the branch no longer had {commit[:10]}"
        case landing.AncestryFound(str(tip), speculative=True):
            return f"the runs ahead would leave the branch at {tip[:10]}"
        case landing.AncestryFound(tip):
            return f"the branch was at {tip[:10]}" if tip else "the branch did not exist"
        case landing.MergeRequested(branch):
            return f"the work needs a merge commit on {branch}"
        case landing.CarryRequested(tip=tip):
            return f"the run's own commits are to be copied onto {tip[:10]}"
        case landing.RewordRequested():
            return "the commits are to be copied with messages on which no forge acts"
        case landing.WorkCarried(carried):
            return f"their copies ended at {carried.commit[:10]}"
        case landing.WorkConflicted(paths):
            return f"git found a conflict{naming(paths)}"
        case landing.InspectionRequested(_, old, new):
            return f"the changes from {old[:10]} to {new[:10]} are to be inspected"
        case landing.ChangesInspected():
            found = [name for secrets in event.secrets for name in secrets.names]
            found += (*event.own_folder, *event.policy, *event.copied, *event.autorun)
            found += (path for path, _ in event.sizes)
            return f"the inspection had findings{naming(found)}" if found else "it found nothing"
        case landing.MoveBlocked(reason):
            return f"the branch could not move: {gist(reason)}"
        case landing.KeepRequested(branch):
            return f"the work is to be held on {branch}"
        case landing.CandidateBuilt(commit=commit):
            return f"the commit to land was {commit[:10]}"
        case landing.CheckFinished(commit, failure, recalled=True):
            return f"the check has already {'failed' if failure else 'passed'} on {commit[:10]}"
        case landing.CheckFinished(commit, Failure() as failure):
            return f"the check failed on {commit[:10]}: {gist(verdict_in(failure.message))}"
        case landing.CheckFinished(commit, by=str(by)):
            return f"the check passed on {commit[:10]}, in run {gist(by)}"
        case landing.CheckFinished(commit):
            return f"the check passed on {commit[:10]}"
        case landing.MoveRequested(branch, _, commit):
            return f"{branch} is to move to {commit[:10]}"
        case landing.BranchMoved(branch, commit):
            return f"landed: {branch} is at {commit[:10]}"
        case landing.WorkKept(branch):
            return f"the work did not land, and was kept on the branch {branch}"
    return None


def _publishing(event: Event, whole: bool) -> str | None:
    match event:
        case pull_requests.PublishFinished(Failure() as failure):
            return f"the work got no pull request {_why(failure, whole)}"
        case pull_requests.PublishFinished(_, opened):
            return f"the work is proposed at {opened.url}" if opened else "nothing was to propose"
        case pull_requests.RemoteRequested(branch, delay):
            wait = f" in {duration(delay)}" if delay else ""
            return f"the remote is to be asked about {branch}{wait}"
        case pull_requests.RemoteSurveyed(pushed=pushed, pull_request=pull):
            place = f"has the branch at {pushed[:10]}" if pushed else "lacks the branch"
            return f"the remote {place}" + (f", and {pull.url} is {pull.state}" if pull else "")
        case pull_requests.PushRequested(branch, _, commit):
            return f"{commit[:10]} is to be pushed to {branch}"
        case pull_requests.BranchPushed(branch, commit):
            return f"pushed: {branch} is at {commit[:10]}"
        case pull_requests.PullRequestRequested(branch, number):
            return f"the pull request of {branch} is to be {'updated' if number else 'opened'}"
        case pull_requests.PullRequestOpened(opened, new):
            return f"{'opened' if new else 'updated'} the pull request {opened.url}"
    return None


def _check(event: Event, whole: bool) -> str | None:
    match event:
        case checks.ProgramsSought(missing):
            return f"of the check's programs, {gist(', '.join(missing)) or 'none'} was missing"
        case checks.CheckSetupRequested(_, commit):
            return f"a sandbox is to be set up for the check of {commit[:10]}"
        case checks.CheckWorkspaceCreated():
            return "the check's workspace was made"
        case checks.CheckSetupFinished(failure):
            return f"the check's set-up ended {_why(failure, whole) if failure else 'well'}"
        case checks.CheckSandboxClosed():
            return "the check's sandbox was closed"
        case checks.DefinitionCompared(changed):
            return f"of what defines the check, {gist(', '.join(changed)) or 'nothing'} had changed"
        case checks.SetupSurveyed():
            return "the agent's sandbox was searched for what it has installed"
        case checks.OverlayBuilt(commit):
            return f"with the ignored files, the work was {commit[:10]}"
    return None


_REPORTS = {
    "joined": "joined the merge queue",
    "built": "built its candidate",
    "blocked": "could not build on the runs ahead",
    "passed": "had its candidate pass the check",
    "failed": "had its candidate fail the check",
    "called_off": "gave up its check",
    "moved": "moved the branch",
    "raced": "did not move the branch",
    "refused": "could not move the branch for its batch",
    "wants_check": "wants to run a check",
    "withdrawn": "wants to leave the merge queue",
    "left": "left the merge queue",
    "wants_slot": "wants a slot for its next iteration",
}
_ORDERS = {
    "lead": "is first in the merge queue",
    "build": "is to build on {commit}",
    "check": "is to run the check",
    "call_off": "is to give up its check, which can tell nothing any more",
    "move": "is to move the branch to {commit}",
    "landed": "has landed with {commit}",
    "at_fault": "is at fault: the check fails on the branch with its work alone",
    "known_good": "needs no check, since one has passed on {commit}",
    "released": "may leave the merge queue",
    "slot": "has a slot",
}


def _queue(event: Event, whole: bool) -> str | None:
    of_a_call = queue.ReportReceived | queue.OrderGiven | queue.SlotFreed
    who = gist(event.key) if isinstance(event, of_a_call) else "the run"
    match event:
        case queue.ReportSent(report) | queue.ReportReceived(report=report):
            return f"{who} {_REPORTS[report.kind]}"
        case queue.OrderReceived(order) | queue.OrderGiven(order=order):
            return f"{who} {_ORDERS[order.kind].format(commit=(order.commit or '')[:10])}"
        case queue.PlaceChanged(place):
            waits_for = awaited(place.waits_for, place.run)
            return f"the run was number {place.position} in the queue, waiting for {waits_for}"
        case queue.PlacesChanged(places):
            return f"{count(len(places), 'run')} got a new place in the merge queue"
        case queue.BatchLanded(branch):
            return f"another run has moved {branch} for the batch"
        case queue.SlotFreed():
            return f"{who} waits for a check, so another run may start"
    return None


def _fleet(event: Event, whole: bool) -> str | None:
    match event:
        case fleet.FleetStarted(spec=spec):
            verb = "resuming " if spec.parent else ""
            return f"{verb}fleet {spec.fleet_id}: {spec.name}, {spec.max_parallel} at a time"
        case fleet.CallMade(call):
            return f"the script asked for the {call.kind} {call.key}"
        case fleet.CallAdmitted(key):
            return f"{key} is to start"
        case fleet.CallRefused(key, failure):
            return f"{key}: not started ({failure.kind}){_message(failure, whole)}"
        case fleet.CallSpent(key, usage):
            return f"{key} had used {tokens(usage)} tokens, {dollars(usage)}"
        case fleet.CallEnded(call) if call.error:
            return f"{call.key}: not started {_why(call.error, whole)}"
        case fleet.CallEnded(call):
            how = with_cause(call.status or "no result", None, call.signal_missing)
            cause = NO_SIGNAL if call.signal_missing else None
            return f"{call.key} ended: {how}{_message(cause, whole)}"
        case fleet.ResultReleased(key, recalled=True):
            return f"{key}: taken from the record"
        case fleet.ResultReleased(key):
            return f"the script got the result of {key}"
        case fleet.AdmissionStopped(failure):
            return f"the fleet stopped admitting runs, after {failure.data.get('cause')}"
        case fleet.FleetHalted(failure):
            return f"stopping the fleet ({failure.kind}){_message(failure, whole)}"
        case fleet.ScriptEnded(failure):
            return f"the script ended {_why(failure, whole)}" if failure else "the script ended"
        case fleet.FleetEnded(status=status):
            return f"the fleet ended: {status}"
    return None
