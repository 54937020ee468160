"""A pull request's title and description.

Text of an agent or a task must stay text. A code block is not enough for that: a squash copies the
description into a commit's message, where a forge reads "Fixes #1" whatever stands around it.
"""

import re
from collections.abc import Sequence

from sandreel.actors.expander.template import PLACEHOLDER
from sandreel.events.patterns import lazy_pattern
from sandreel.events.pull_requests import JOINER
from sandreel.events.spec import RunSpec, chain_of
from sandreel.events.values import Report, Usage

MOST_TASK, MOST_SUMMARY, MOST_TITLE, MOST_PATHS, MOST_RUNS = 6000, 4000, 100, 30, 5
MOST_BODY = 60_000
"""GitHub takes 65,536 characters."""

_ACTIVE = lazy_pattern(
    r"^(?=[^\S\n]*/)"  # a quick action
    r"|@(?=\S)"  # a mention
    r"|[#!](?=\d)|\b(?i:gh|gl)-(?=\d)|(?<=[A-Z0-9_]{2})-(?=\d)|\[(?=\w+:)"  # an issue, Jira's too
    r"|(?<=/)(?:issues|pulls?|merge_requests|work_items|incident)/(?=\d)"  # or its address
    r"|<(?=!--)",  # one of our markers
    re.MULTILINE,
)
_SECTION = lazy_pattern(r"<!-- sandreel (\S+) -->.*?<!-- /sandreel \1 -->", re.DOTALL)


def inert(text: str) -> str:
    """The same to a reader, but it mentions nobody, names no issue and gives no command."""
    lines = ("".join(c for c in line if c.isprintable() or c == "\t") for line in text.splitlines())
    return _ACTIVE.sub(lambda found: found[0] + JOINER, "\n".join(lines))


def quoted(text: str) -> str:
    """As a code block, in which no link, image or HTML works either."""
    text = inert(text)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _code(text: str) -> str:
    return "`" + inert(" ".join(text.replace("`", "'").split())[:300]) + "`"


def _task(spec: RunSpec) -> str:
    """Shell expressions stay as they were written, since their output may be anything."""
    prompt, wanted = spec.prompt, spec.git.pull_request
    assert wanted
    if wanted.task is not None or not prompt.file:
        return (prompt.text if wanted.task is None else wanted.task).strip()
    return PLACEHOLDER.sub(lambda found: prompt.args.get(found[1]) or found[0], prompt.text).strip()


def title(spec: RunSpec, subject: str) -> str:
    wanted = spec.git.pull_request
    assert wanted
    first = _task(spec).partition("\n")[0].lstrip("# ")
    is_a_heading = not (spec.prompt.file or spec.only_lands) and len(first) <= MOST_TITLE
    choices = (wanted.title, first if is_a_heading else None, subject, first, spec.git.branch)
    words = next(filter(None, (" ".join((one or "").split()) for one in choices)))
    return inert(words if len(words) <= MOST_TITLE else f"{words[: MOST_TITLE - 1]}…")


def pending_hash(run_id: str) -> str:
    """A log cannot hold its own last hash, so that takes this line's place afterwards."""
    return f"- Run `{chain_of(run_id)}`: its log has yet to end."


def last_hash(run_id: str, hash: str) -> str:
    run = chain_of(run_id)
    return f"- Run `{run}`: `sandreel verify {run} --head {hash}`"


def describe(spec: RunSpec, own: Report, autorun: Sequence[str]) -> str:
    wanted, check = spec.git.pull_request, spec.rules.check
    assert wanted
    reports = [*wanted.reports, *([] if spec.only_lands else [own])]
    task = _task(spec)
    task = task if len(task) <= MOST_TASK else f"{task[:MOST_TASK]}\n[…]"
    parts = ["### Task", quoted(task)] if task else []
    for report in reports[-MOST_RUNS:]:
        if summary := _summary(spec, report):
            whose = f" ({_code(report.name)})" if report.name and len(reports) > 1 else ""
            parts += (f"### The agent's summary{whose}", quoted(summary))
    facts = [f"- Check: {_code(check)} passed." if check else "- Check: none is set."]
    if any(report.unfinished for report in reports[-1:]):
        facts.append("- The agent never said that it was done.")
    for label, paths in (
        ("Tests changed", [path for one in reports for path in one.tests.changed]),
        ("Tests deleted", [path for one in reports for path in one.tests.deleted]),
        ("Files that run automatically once checked out", autorun),
    ):
        if names := list(dict.fromkeys(paths)):
            more = f" and {len(names) - MOST_PATHS} more" if len(names) > MOST_PATHS else ""
            facts.append(f"- {label}: {', '.join(map(_code, names[:MOST_PATHS]))}{more}.")
    facts.append(f"- Cost: {_cost(sum((report.usage for report in reports), Usage()))}.")
    facts += (last_hash(one.run_id, one.hash) for one in wanted.reports[-MOST_PATHS:] if one.hash)
    facts.append(pending_hash(spec.run_id))
    return "\n\n".join([*parts, "### Result", "\n".join(facts), *filter(None, [wanted.note])])


def _summary(spec: RunSpec, report: Report) -> str:
    text = report.text
    for signal in spec.rules.completion_signals:
        text = text.replace(signal, "")
    text = text.strip()
    return text if len(text) <= MOST_SUMMARY else f"[…]\n{text[-MOST_SUMMARY:]}"


def _cost(usage: Usage) -> str:
    parts = [f"{usage.tokens:,} tokens"] if usage.tokens else []
    if usage.cost_usd is not None:
        digits = 4 if 0 < usage.cost_usd < 0.1 else 2
        parts.insert(0, f"{'about ' * usage.estimated}${usage.cost_usd:.{digits}f}")
    return f"{'at least ' * usage.partial}{', '.join(parts)}" if parts else "not reported"


def with_section(body: str, run_id: str, description: str) -> str:
    """Each run has a section of its own. What other runs and people have written stays."""
    run = chain_of(run_id)
    section = f"<!-- sandreel {run} -->\n{description}\n<!-- /sandreel {run} -->"
    own = next((found for found in _SECTION.finditer(body) if found[1] == run), None)
    if own:
        body = body[: own.start()] + section + body[own.end() :]
    else:
        body = f"{body.rstrip()}\n\n---\n\n{section}" if body.strip() else section
    # The first has the task, so room is made after it.
    while len(body) > MOST_BODY:
        older = [found for found in _SECTION.finditer(body) if found[1] != run]
        if not older:
            break
        dropped = older[:2][-1]
        body = body[: dropped.start()].removesuffix("\n\n---\n\n") + body[dropped.end() :]
    return body
