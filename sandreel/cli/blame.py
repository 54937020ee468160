"""`sandreel blame`."""

from sandreel.actors.watch import brief
from sandreel.cli.terminal import columns, one_line, out, print_json
from sandreel.replay.blame import Blame, Origin
from sandreel.replay.blame import blame as find
from sandreel.replay.wording import call_of, count, local_time, quoted

PROMPT_LINES, TOOL_CALLS = 20, 20
_KINDS = {
    "agent": "the agent committed it",
    "leftovers": "the agent left it uncommitted, and Sandreel committed it",
    "snapshot": "it is in Sandreel's snapshot of the agent's uncommitted files",
    "merge": "Sandreel made this merge to land the run's work",
    "setup": "it was there after the run's set-up, before any agent ran",
    "exec": "a command in the warm sandbox made it, and no agent",
}
_HOW = {
    "edit": "The model wrote it in {}",
    "part": "The model wrote a part of it in {}",
    "command": "The model's command in {} has its text",
}
_MATCHES = {
    "id": "by its id, in the log",
    "ref": "by finding it in the run's saved work; the log does not list it",
    "patch": "as a copy of {}: the same author, date and change",
    "author": "as an edited copy of {}: the same author, date and subject, but another change",
    "squash": "as a squash of the run's commits, {} among them: the same change in all",
    "text": "by its text alone, which a run added in place (snapshot {})",
}


def blame(target: str, /, *, json: bool = False) -> int:
    """Find the run, iteration, prompt, model and tool calls behind a commit or a line.

    Parameters
    ----------
    target
        A commit, or FILE:LINE.
    json
        Print the answer as JSON, with the whole prompt and every tool call.
    """
    found = find(target)
    if json:
        print_json(found)
    else:
        out("\n".join(_report(found)))
    return 0


def _report(found: Blame) -> list[str]:
    rows = [["Line", f"{found.file}:{found.line}: {brief(found.text or '')}"]] if found.file else []
    commit = f"{found.commit[:10]} {brief(found.subject or '')}" if found.commit else "none yet"
    rows += [["Commit", commit]]
    if origin := found.origin:
        lines = [columns(rows + _facts(origin)), *_writer(origin), *_prompt(origin)]
        lines += _tool_calls(origin)
    else:
        rows += [["Author", found.author]] if found.author else []
        lines = [columns(rows), "", "No run made it, as far as the logs here show."]
    lines += [f"Warning: {one_line(warning)}" for warning in found.warnings]
    if found.damaged:
        lines.append(
            f"Warning: {count(len(found.damaged), 'damaged log')} could be searched only in part, "
            f"such as {one_line(found.damaged[0])}."
        )
    return lines


def _facts(origin: Origin) -> list[list[str]]:
    person, iteration = origin.started_by, str(origin.iteration or "")
    if origin.attempt and origin.attempt > 1:
        iteration += f", attempt {origin.attempt}"
    started = local_time(origin.started)
    facts = {
        "Run": f"{origin.run_id} {origin.name or ''} ({origin.status})",
        "Started": f"{started} by {person.name or person.login}" if person else started,
        "Fleet": origin.fleet_id,
        "Sandbox": origin.warm_sandbox,
        "Fork of": origin.forked_from,
        "Iteration": iteration,
        "Agent": origin.agent,
        "Model": origin.agent and (origin.model or "not recorded"),
        "How": _KINDS[origin.kind],
        "Matched": _MATCHES[origin.matched_by].format(origin.original[:10]),
        "Log": origin.seal.replace("_", " ")
        + ("" if origin.seal == "sealed" else f"; see `sandreel verify {origin.run_id}`"),
    }
    return [[name, value] for name, value in facts.items() if value]


def _writer(origin: Origin) -> list[str]:
    if not (call := origin.written_by):
        return []
    turn = f"turn {call.turn}" if call.turn else "this call"
    event = f" (event {call.seq})" if call.seq else ""
    lines = ["", f"{_HOW[call.how].format(turn)}{event}"]
    lines += quoted(map(brief, call.words.splitlines()[-3:]))
    lines.append(f"  {brief(one_line(call_of(call.name, call.text)))}")
    if call.others:
        lines.append(
            f"  {count(call.others, 'earlier call')} added the same text, and may be the one."
        )
    if call.turn:
        where = f"{origin.run_id} --iteration {origin.iteration} --until {call.turn}"
        lines.append(f"  To look around just before it: sandreel rerun {where} --shell")
    return lines


def _prompt(origin: Origin) -> list[str]:
    if not (lines := [line for line in (origin.prompt or "").splitlines() if line.strip()]):
        return []
    source = f" (from {one_line(origin.prompt_file)})" if origin.prompt_file else ""
    shown = [f"  {brief(line)}" for line in lines[:PROMPT_LINES]]
    return ["", f"Prompt{source}", *shown, *_more(len(lines) - len(shown), "more line")]


def _tool_calls(origin: Origin) -> list[str]:
    calls = origin.tool_calls
    if not calls:
        return ["", "This agent's output does not show its tool calls."] if origin.blind else []
    # Those that name the file come first for a place, and then the latest.
    chosen = sorted(enumerate(calls), key=lambda one: (one[1].names_file, one[0]))[-TOOL_CALLS:]
    shown = [
        f"{'*' if call.names_file else ' '} {call.seq:>5}  {brief(one_line(call.name))}  "
        f"{brief(one_line(call.text))}{' (failed)' if call.result == 'failed' else ''}"
        for _, call in sorted(chosen, key=lambda one: one[0])
    ]
    starred = " (* names the file)" if any(call.names_file for call in calls) else ""
    return ["", f"Tool calls{starred}", *shown, *_more(len(calls) - len(shown), "more call")]


def _more(number: int, noun: str) -> list[str]:
    return [f"  … and {count(number, noun)}; --json has all."] if number else []
