"""`sandreel rerun`."""

import trio

from sandreel.actors.landing.failing_tests import failing_tests
from sandreel.api.reruns.planning import Wanted
from sandreel.api.reruns.rerun import start_reruns
from sandreel.api.reruns.result import Rerun, Reruns
from sandreel.cli.display import displaying
from sandreel.cli.flags import RunFlags
from sandreel.cli.terminal import FAILED, columns, out, print_json, say
from sandreel.events.rerun import NO_ANSWER, Ending, RerunVerdict, TurnAt
from sandreel.events.values import Failure
from sandreel.replay.rerun_words import headline, turn_words
from sandreel.replay.wording import call_of, count, gist, labelled, some_of


def rerun(
    *runs: str,
    iteration: int | None = None,
    until: int | None = None,
    shell: bool = False,
    trust: bool = False,
    max_parallel: int = 1,
    flags: RunFlags | None = None,
) -> int:
    """Run the agent and its tools again, with the model's answers taken from the record.

    It needs no key, calls no model and lands nothing. Options that you leave out are as they were,
    but for the network, secrets, writable mounts and hooks on the host, which you must give again.
    The exit status is 0 only if the tree and the outcome are the same.

    Parameters
    ----------
    runs
        Runs or fleets, by default the last: an id or its prefix, or the path of a log or archive.
    iteration
        The iteration to start from, by default the first.
    until
        Stop before the model's answer of this turn, counted from 1 in that iteration.
    shell
        Open a shell in the sandbox where the agent is stopped, hangs or ends.
    trust
        Run the recorded hooks on this machine too, and let someone else's log choose the sandbox.
    max_parallel
        How many runs to re-run at once.
    """
    flags = flags or RunFlags()
    wanted = Wanted(
        iteration=iteration,
        until=until,
        trust=trust,
        shell=shell,
        tell=say,
        changes={key: value for key, value in flags.options(None).items() if value},
        with_flags=flags.with_dotenv().config,
    )
    with displaying(table=not shell) as display:
        display.crowded = max_parallel > 1
        result = trio.run(start_reruns, list(runs) or ["last"], wanted, max_parallel)
    if flags.json:
        print_json(result.as_dict())
    (say if flags.json else out)(_one(result) if isinstance(result, Rerun) else _several(result))
    return 0 if result.same else FAILED


def _ending(ending: Ending) -> str:
    if ending.failure and ending.failure.kind == NO_ANSWER:
        return "went on past the record"
    if ending.failure:
        return f"failed ({ending.failure.kind})"
    return "completed" if ending.signal else "ended with no signal"


def _cause(failure: Failure) -> str:
    tests = failing_tests(failure.message) if failure.kind == "check" else []
    return gist(f"{some_of(tests, 5)} failed" if tests else failure.message, 300)


def _outcome(result: Rerun) -> str:
    verdict = result.verdict
    then = _ending(verdict.recorded)
    before, failure = verdict.recorded.failure, verdict.again.failure if verdict.again else None
    if before and failure and before.kind == failure.kind and not verdict.same_outcome:
        how = "in another way" if verdict.same_outcome is False else "perhaps in another way"
        return f"{then} again, but {how}\nthen: {_cause(before)}\nnow:  {_cause(failure)}"
    if verdict.same_outcome is None or verdict.again is None:
        return "not compared"
    if verdict.same_outcome:
        return f"the same: {then}"
    why = f"\n{_cause(failure)}" if failure and failure.kind != NO_ANSWER else ""
    return f"{then} then, {_ending(verdict.again)} now{why}"


def _tree(result: Rerun) -> str:
    if result.same_tree is not False:
        return "the same" if result.same_tree else "not compared"
    then, now = result.verdict.recorded, result.verdict.again
    if not (result.paths and then.files and now and now.files):
        return "differs"
    command = f"git diff {then.files[:10]} {now.files[:10]}"
    return f"differs in {some_of(result.paths, 5)} (see `{command}`)"


def _answers(verdict: RerunVerdict) -> str:
    def listed(turns: tuple[TurnAt, ...]) -> str:
        return some_of([turn_words(turn) for turn in turns], 3)

    lines = [f"{verdict.served} of {verdict.turns} served"]
    if verdict.unanswered:
        lines.append(f"no answer to the request after {listed(verdict.unanswered)}")
    if side := verdict.unanswered_side_requests:
        lines.append(f"no answer to {count(side, 'request')} without tools, such as for a title")
    if verdict.unasked:
        lines.append(f"never asked for: {listed(verdict.unasked)}")
    return "\n".join(lines)


def _difference(verdict: RerunVerdict) -> str:
    if not (found := verdict.difference):
        return ""
    return f"{turn_words(found.at)}, {call_of(found.tool, gist(found.call))}\n{found.diff}"


def _next(result: Rerun) -> str:
    verdict, command = result.verdict, f"sandreel rerun {result.original}"
    if verdict.failure_gone:
        return f"sandreel fork {result.original}, with the same change, goes on with the model"
    if verdict.parted and verdict.parted.turn and not verdict.stopped_at:
        at = verdict.parted
        return f"{command} --iteration {at.iteration} --until {at.turn} --shell"
    return ""


def _one(result: Rerun) -> str:
    verdict, error, cut = result.verdict, result.error, result.not_repeated
    fields: list[tuple[str, object]] = [
        ("error", error and f"{error.kind}: {error.message}"),
        ("tree", _tree(result)),
        ("outcome", _outcome(result)),
        ("not seen", cut and f"what ended the original ({cut.kind}), which no re-run repeats"),
        ("answers", _answers(verdict)),
        ("parted", verdict.parted and f"at {turn_words(verdict.parted)}"),
        ("result", _difference(verdict)),
        *(("warning", warning) for warning in result.warnings),
        ("log", result.log),
        ("next", _next(result)),
    ]
    title = f"Re-run {result.run_id} of {result.original}: {headline(verdict)}"
    return "\n".join([title, *labelled(fields)])


def _several(results: Reruns) -> str:
    rows = [["RUN", "NAME", "RE-RUN", "PARTED AT", "VERDICT"]]
    for run in results.runs:
        parted = turn_words(run.parted) if run.parted else ""
        verdict = gist(run.error.message, 200) if run.error else headline(run.verdict)
        rows.append([run.original, run.name or "", run.run_id or "", parted, verdict])
    same = sum(run.same for run in results.runs)
    total = f"{same} of {count(len(results.runs), 'run')} came to the same tree and outcome."
    details = [_one(run) for run in results.runs if run.run_id and not run.same]
    return "\n\n".join([*details, f"{columns(rows)}\n{total}"])
