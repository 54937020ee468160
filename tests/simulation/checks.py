"""The invariants. They hold what the machines do and say against what the world knows."""

from itertools import pairwise

from sandreel.events.fleet import FleetEnded
from sandreel.events.life import RestartScheduled, RunEnded, WorkAccepted
from sandreel.events.spec import DEFAULT_SIGNAL, chain_of
from sandreel.events.values import STORAGE_FAULTS
from sandreel.replay.debugging.recompute import Replayer
from tests.simulation.repository import members
from tests.simulation.world import Violation

INVARIANTS = (
    "ends once",
    "does not hang",
    "nothing left running",
    "nothing lands twice",
    "nothing lands after a failure",
    "nothing forbidden lands",
    "no unfit leftovers",
    "no work dropped",
    "no false success",
    "no false failure",
    "no false start",
    "only the run at fault",
    "no run starves",
    "paid once",
    "no way out",
    "nothing forbidden is pushed",
    "one pull request",
    "messages arrive",
    "replay agrees",
)
GUARDED = ("protected_path", "secret", "autorun", "too_large")
LATE = 0.05
"""A timer has rung by this many seconds after its time."""


def fail(invariant, message):
    assert invariant in INVARIANTS
    raise Violation(invariant, message)


def none(pieces, invariant, message):
    if pieces:
        fail(invariant, f"pieces {members(pieces)} {message}")


def _union(attempts):
    pieces = 0
    for attempt in attempts:
        pieces |= attempt.pieces
    return pieces


def _spoiled(task):
    """The pieces of attempts that failed, or that were made again."""
    latest = task.latest
    return _union(one for one in task.attempts if not one.sound or latest[one.number] is not one)


def _tokens(task):
    """The least that its logs must know of. A crash may take the last report with it."""
    if any(log.crashed or log.broken for log in task.logs):
        return 0
    return sum(attempt.tokens for attempt in task.attempts)


def not_after_stop(record, stopped_at):
    if stopped_at and record.cause >= stopped_at:
        name = type(record.event).__name__
        lands = "Move" in name or "Push" in name
        invariant = "nothing lands after a failure" if lands else "no false start"
        fail(invariant, f"{name} was decided after the stop")


def is_set_up(run, site, what):
    missing = {hook.command for hook in run.spec.hooks if not hook.optional} - site.hooks_run
    if missing:
        fail("no false start", f"{what} starts in a sandbox without the hooks {sorted(missing)}")


def agent_starts(run):
    task, attempt, repository = run.task, run.attempt, run.world.repository
    is_set_up(run, run.site, "the agent")
    run.check.agent_starts()
    conversation = run.agent_request.conversation
    if conversation and conversation.id not in run.site.conversations:
        fail("no false start", f"the sandbox lacks the conversation {conversation.id}")
    budget = run.spec.rules.budget.tokens
    if budget and _tokens(task) >= budget:
        fail("no false start", f"the agent starts after {_tokens(task)} tokens of {budget}")
    seconds = run.spec.rules.budget.seconds
    if seconds and run.world.clock.now - run.began_at > seconds + LATE:
        fail("no false start", f"the agent starts after its {seconds} s")
    if attempt in task.attempts:
        return
    _is_wanted(run, attempt)
    if before := task.latest.get(attempt.number):
        landed = repository.tree(repository.branches.get(run.spec.git.branch))
        none(before.pieces & landed, "nothing lands twice", "have landed, and are made again")
        for record in (record for log in task.logs for record in log.lines):
            event = record.event
            if type(event) is WorkAccepted and event.accepted.iteration.number == attempt.number:
                fail("no work dropped", f"iteration {attempt.number} was saved, and is made again")
    task.attempts.append(attempt)
    if before:
        _takes_over(run, before, attempt)
    files = run.site.workspace.files
    earlier = _union(one for one in task.latest.values() if one.number < attempt.number)
    none(earlier & ~files, "no work dropped", "of earlier iterations are not in the workspace")
    if run.spec.git.branch:
        spoiled = _spoiled(task) & ~attempt.inherited
        none(spoiled & files, "no false start", "of a failed attempt are in the workspace")


def _takes_over(run, before, attempt):
    files, request = run.site.workspace.files, run.agent_request
    if not any(log.crashed or log.broken for log in run.task.logs):
        attempt.owed = before.owed
        none(before.owed & ~files, "paid once", "were cut short by the provider, and are set aside")
    same_agent = run.attempts[-2:-1] == [before] and before.agent == request.agent
    kept = same_agent and before.conversation in run.site.conversations
    if kept and (not request.conversation or request.conversation.id != before.conversation):
        fail("paid once", f"the conversation {before.conversation} is not taken up")
    taken = (before.pieces if before.interrupted or before.told else before.inherited) & files
    attempt.pieces = attempt.inherited = taken
    before.pieces &= ~taken


def _is_wanted(run, attempt):
    rules, before = run.spec.rules, run.task.latest.get(attempt.number - 1)
    if attempt.number > rules.max_iterations:
        fail("no false start", f"iteration {attempt.number} is one too many")
    if before and before.done and not (rules.check and "check" in run.world.causes):
        fail("no false start", f"iteration {attempt.number} starts after the signal")
    if before and before.asked:
        fail("paid once", f"iteration {attempt.number} starts with the question unanswered")
    run.attempts.append(attempt)
    restarts = sum(
        a.number == b.number and not (a.met_quota or a.told) for a, b in pairwise(run.attempts)
    )
    allowed = (rules.restarts.max_restarts + 1) * len(run.spec.agents) - 1
    if restarts > allowed and rules.restarts.within is None:
        fail("no false start", f"the agent starts again {restarts} times, and may {allowed}")


def prompts(run, text):
    before = run.task.latest.get(run.attempt.number - 1)
    if before and before.missed and DEFAULT_SIGNAL not in text:
        fail("no false start", f"iteration {run.attempt.number} is not told of the near miss")


def waits_to_restart(failure):
    if failure.kind == "sandbox" and failure.final:
        fail("no false start", "a restart is waited for, though no sandbox can ever start")


def warns(run, message):
    if "and with it the work" in message and not (run.site.remote and run.agent_request):
        fail("no false failure", f"no agent was at work in a remote sandbox, and yet: {message}")


def discards(site, how):
    if site.workspace:
        repository = site.world.repository
        pieces = site.workspace.pieces & repository.kinds["work"]
        none(pieces & ~repository.safe, "no work dropped", f"are only in a workspace that is {how}")


def gets_a_branch(run, commit):
    """Any branch, that of held work too."""
    repository, invariant = run.world.repository, "nothing forbidden lands"
    none(repository.tree(commit) & repository.kinds["secret"], invariant, "are secret")
    if repository.history(commit) & repository.reversals:
        fail(invariant, f"{commit} undoes what the agent never had in its files")


def _may_land(run, tip, commit):
    repository, git, invariant = run.world.repository, run.spec.git, "nothing forbidden lands"
    new = repository.tree(commit) & ~repository.tree(tip)
    gets_a_branch(run, commit)
    for kind in GUARDED:
        if kind != "autorun" or not git.for_review:
            none(new & repository.kinds[kind], invariant, f"land, and are {kind}")
    none(new & repository.taken_out[git.branch], invariant, "were taken out, and come back")
    if not repository.has(commit, tip):
        fail(invariant, f"{commit} takes the place of {tip}")


def _said_done(run):
    latest, spec = run.task.counted, run.spec
    return bool(latest[max(latest)].done or spec.output or spec.mode == "interactive")


def _leftovers_land(run):
    wanted = run.spec.rules.commit_leftovers
    return run.spec.git.strategy != "merge" or _said_done(run) if wanted is None else wanted


def commits_leftovers(run, commit, hooks_due):
    if not _leftovers_land(run):
        run.world.unfit[commit] = "the agent never said that they were done"
    elif hooks_due:
        run.world.unfit[commit] = "they have not been through the git hooks"


def lands(batch, tip, commit):
    """`batch` are the runs whose work it is, from the one that moves the branch."""
    world, repository = batch[0].world, batch[0].world.repository
    new = repository.tree(commit) & ~repository.tree(tip)
    for git in (run.spec.git for run in batch if run.spec.git.ahead):
        # The user asked for all of that branch.
        repository.taken_out[git.branch] &= ~(new & repository.tree(git.base))
    _may_land(batch[0], tip, commit)
    for leftovers, why in world.unfit.items():
        if repository.has(commit, leftovers):
            fail("no unfit leftovers", f"the leftovers {leftovers} land, and {why}")
    invariant = "nothing lands after a failure"
    run = batch[0]
    if run.spec.git.for_review and run.task.attempts and run.task.attempts[-1].asked:
        new &= ~_union(run.task.latest.values())  # A draft may go on the task's own branch.
        commit = None
    for task in world.tasks:
        none(new & _spoiled(task), invariant, "of a failed attempt land")
    none(new & world.doomed, invariant, "of a failed run land")
    none(new & repository.kinds["hook"], invariant, "that a hook made land")
    for spec in (run.spec for run in batch):
        if spec.rules.check and commit and (commit, spec.hooks) not in world.passed_after:
            fail(invariant, f"{commit} lands, and the check of {spec.run_id} has not passed on it")


def run_ends(run):
    site, outcome, world = run.site, run.outcome, run.world
    if run.under_way or any(process.log is run.log for process in site.processes):
        fail("nothing left running", "the run ends with a command or a step under way")
    if site.alive and not run.spec.borrowed:
        fail("nothing left running", "the run ends, and its sandbox is still there")
    if site.check:
        fail("nothing left running", "the run ends, and the check's sandbox is still there")
    if outcome.conversation and outcome.conversation.id != run.conversation_kept:
        fail("no false success", "the result offers a conversation that was not kept")
    _spending_is_true(run)
    _commits_are_true(run)
    if world.forge:
        world.forge.run_ends(run)
    if outcome.error:
        last_good = max((one.number for one in outcome.iterations if not one.error), default=0)
        failed = _union(one for one in run.task.attempts if one.number > last_good)
        branches = world.repository.branches
        world.doomed |= failed & ~world.repository.tree(branches.get(run.spec.git.branch))
    if outcome.error is None:
        _success_is_true(run)
    elif outcome.error.kind not in world.causes:
        fail("no false failure", f"nothing gave cause for {outcome.error}")
    elif run.spec.mode != "hold":
        _work_can_be_found(run)
        earlier = [one.error for one in run.spec.progress.iterations]
        if outcome.error.kind == "sandbox" and outcome.error not in earlier:
            _had_to_give_up(run)


def _spending_is_true(run):
    task, tokens, error = run.task, run.outcome.usage.tokens, run.outcome.error
    if not _tokens(task) <= tokens <= task.most_tokens:
        fail("no false success", f"the result has {tokens} tokens, which is not what was used")
    if any(one.cut_off for one in run.attempts) and not run.outcome.usage.partial:
        fail("no false success", "an agent never reported its usage, and the sum passes for exact")
    earlier = [one.error for one in run.spec.progress.iterations]
    if error and error.kind == "budget" and not run.stopped_at and error not in earlier:
        budget = run.spec.rules.budget
        most = (task.most_tokens, round(task.most_usd, 9), run.world.clock.now)
        caps = (budget.tokens, budget.usd, budget.seconds)
        if not any(cap and used >= cap for used, cap in zip(most, caps, strict=True)):
            fail("no false failure", f"it is within its budget, and yet: {error.message}")


def _had_to_give_up(run):
    """Wherever a sandbox is lost, it is replaced for as long as restarts last."""
    if run.spec.mode == "interactive" or run.refused_for_good or run.log.disk_full:
        return
    if run.outcome.error.of_publishing:  # Its tries are no restarts of an iteration.
        return
    if run.world.causes & {"budget", "limit", "workspace", "unsaved", "hook"} or run.stopped_at:
        return
    restarts = sum(type(record.event) is RestartScheduled for record in run.log.lines)
    if restarts < run.spec.rules.restarts.max_restarts:
        fail("no false failure", f"it gives up on the sandbox after {restarts} restarts")


def _commits_are_true(run):
    outcome, repository = run.outcome, run.world.repository
    if len(set(outcome.commits)) < len(outcome.commits):
        fail("nothing lands twice", f"the result has the commits {outcome.commits}")
    if not outcome.branch:
        return
    tips = [repository.branches.get(name) for name in (outcome.branch, run.spec.git.branch)]
    for commit in outcome.commits:
        # The user may take a commit of their own out of the branch again.
        if commit not in repository.users and not any(repository.has(tip, commit) for tip in tips):
            fail("no false success", f"the result has {commit}, and {outcome.branch} does not")
    listed = 0
    for commit in outcome.commits:
        listed |= repository.tree(commit)
    for number in members(run.landed):
        pieces = repository.tree(f"c{number}") & _union(run.task.attempts)
        none(pieces & ~listed, "no work dropped", "have landed, and the result lacks their commits")


def _success_is_true(run):
    spec, outcome, repository = run.spec, run.outcome, run.world.repository
    if spec.mode == "hold":
        return
    latest, count = run.task.counted, len(outcome.iterations)
    if sorted(latest) != list(range(1, count + 1)) or not all(a.sound for a in latest.values()):
        fail("no false success", f"{count} iterations did not all end well")
    if (outcome.status == "completed") != latest[count].done and not spec.output:
        fail("no false success", f"it is {outcome.status}, which is not what the agent said")
    if outcome.status == "completed" and not latest[count].done:
        fail("no false success", "it is completed, and the agent never said so")
    asked = DEFAULT_SIGNAL in spec.prompt.text
    if outcome.signal_missing != (asked and not _said_done(run)):
        fail("no false success", f"the result has signal_missing={outcome.signal_missing}")
    if outcome.status == "finished" and count != spec.rules.max_iterations:
        fail("no false success", "it is finished with iterations left")
    if spec.output and (outcome.output is None or outcome.output != latest[count].answer):
        fail("no false success", f"the agent did not answer {outcome.output}")
    made = _union(latest.values())
    if spec.git.branch:
        tip = repository.branches.get(spec.git.branch)
        present = repository.tree(tip) | repository.taken_out[spec.git.branch]
        bases = [log.lines[0].event.spec.git.base for log in run.task.logs]
        if spec.borrowed and spec.git.ahead:
            # A resumed run before this one may have begun the branch, from where it stood then.
            others = (task.spec for task in run.world.tasks if task.spec.borrowed)
            bases += (one.git.base for one in others if one.git.branch == spec.git.branch)
        if not tip or all(repository.tree(base) & ~present for base in bases):
            fail("no false success", f"{spec.git.branch} lacks what the run began from")
        made &= ~repository.tree(tip)
        if _leftovers_land(run):
            none(made, "no false success", "have not landed")
        elif spec.rules.commit_leftovers is None:
            held = repository.tree(repository.branches.get(outcome.branch))
            none(made & ~held, "no work dropped", "are on no branch that the result names")
        landed = _union(latest.values()) & ~made
        # With nothing to land the tip itself is checked, and the user may then take that out.
        dropped = 0 if landed else repository.taken_out[spec.git.branch]
        good = [
            one
            for one in run.world.passed
            if repository.has(tip, one) or repository.tree(one) & dropped
        ]
        if spec.rules.check and not any(not landed & ~repository.tree(one) for one in good):
            fail("no false success", "the check has not passed on what has landed")
    if outcome.saved_ref:
        made &= ~repository.held_by(repository.refs[outcome.saved_ref])
    none(made & ~repository.checkout, "no work dropped", "have not landed, and no ref is named")


def _work_can_be_found(run):
    """What the last attempts made is in a place that the result names."""
    outcome, world, repository = run.outcome, run.world, run.world.repository
    found = world.destroyed | repository.checkout
    for name in (outcome.branch, run.spec.git.branch):
        found |= repository.tree(repository.branches.get(name))
    # What a run could not save, its warm sandbox saves when it closes, and names in its own result.
    closed = [log for log in world.logs if chain_of(log.name) == chain_of(run.spec.owner or "")]
    theirs = [
        log.ended_with.outcome.saved_ref for log in closed if type(log.ended_with) is RunEnded
    ]
    named = " ".join(filter(None, (outcome.saved_ref, *outcome.warnings, *theirs)))
    for ref, snapshot in repository.refs.items():
        found |= repository.held_by(snapshot) if ref in named else 0
    for site in world.sites.values():
        found |= site.pieces if site.on_disk else 0
    # After a crash of either, it is the rescue that names the place.
    if not any(log.broken or log.crashed for log in (*run.task.logs[:-1], *closed)):
        made = _union(run.task.latest.values())
        none(made & ~found, "no work dropped", "are in no place that the result names")


def _is_outside_it(error):
    """A plain resume goes on after a fault of the disk, and once the fleet has money again."""
    return error.kind in STORAGE_FAULTS or error.data.get("owner") == "fleet"


def at_rest(world):
    for log in world.logs:
        if not (log.ended.is_set or log.crashed):
            fail("does not hang", f"{log.name} waits, and nothing more will happen")
    repository = world.repository
    held = repository.safe | world.destroyed
    for site in world.sites.values():
        held |= site.pieces
        if site.alive:
            fail("nothing left running", f"the sandbox of {site.spec.run_id} is still there")
    none(repository.kinds["work"] & ~held, "no work dropped", "are nowhere")
    for task in (task for task in world.tasks if task.spec.mode != "hold"):
        ends = [log.lines[-1].event for log in task.logs if log not in task.retried]
        final = [e for e in ends if type(e) is RunEnded and e.outcome.status != "cancelled"]
        final = [e for e in final if not (e.outcome.error and _is_outside_it(e.outcome.error))]
        final = [e for e in final if not (e.outcome.error and e.outcome.error.of_publishing)]
        if final and (len(final) > 1 or final[0] is not ends[-1]):
            fail("ends once", f"{task.spec.run_id} went on after it had ended")
    for log in world.logs:
        if divergence := _replay(log):
            fail("replay agrees", f"{log.name} diverges: {divergence}")


def _replay(log):
    replayer = Replayer(log.name, log.lines[0].event)
    for record in log.lines:
        if divergence := replayer.compare(record):
            return divergence
        if type(record.event) in (RunEnded, FleetEnded):
            return replayer.never_recorded()
        replayer.feed(record)
    return None
