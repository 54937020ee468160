"""Write docs/events.md from the event types. A test checks that it is current."""

import inspect
import re
from pathlib import Path

import msgspec

from sandreel.events.base import FORMAT, Decision, Prose
from sandreel.events.catalog import REPLIES, TOPICS, logged_types

PAGE = Path(__file__).with_name("events.md")
OPENING = f"""# Events

Every type in a log of format {FORMAT}. `make docs` writes this page from the types.
[The log](log.md) describes the fields that all lines share.

A **fact** comes from the world. A **decision** comes from a machine, has a `cause`, and is
recomputed by replay, but for its `Prose`: strings of words for a person or an agent.
An observer also gets `sandreel.events.agent.AgentSpoke(text)`: the agent's
words, which the log holds only as `CommandOutput`.
"""


def _row(kind: type, *middle: str) -> str:
    fields = []
    for field in msgspec.structs.fields(kind):
        shown = field.type.__name__ if isinstance(field.type, type) else str(field.type)
        shown = shown.replace(str(Prose), "Prose")
        shown = re.sub(r"\b[a-z_.]+\.(?=[A-Z])", "", shown)
        shown = re.sub(r"Optional\[(.*)\]", r"\1 | None", shown).replace("|", r"\|")
        fields.append(f"`{field.name}: {shown}`")
    meaning = " ".join(inspect.cleandoc(kind.__doc__ or "").split())
    return "| " + " | ".join([f"`{kind.__name__}`", *middle, meaning, "<br>".join(fields)]) + " |"


def _sort_of(kind: type) -> str:
    if kind in REPLIES:
        return "decision, answered by " + " or ".join(f"`{one.__name__}`" for one in REPLIES[kind])
    return "decision" if issubclass(kind, Decision) else "fact"


def _values_in(annotation: object, found: dict[type, None]) -> None:
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        if annotation not in found:
            found[annotation] = None
            for field in msgspec.structs.fields(annotation):
                _values_in(field.type, found)
    else:
        for inner in getattr(annotation, "__args__", ()):
            _values_in(inner, found)


def page() -> str:
    lines, values = [OPENING], dict[type, None]()
    for topic in TOPICS:
        lines += (
            f"## `{topic.__name__}`",
            "",
            "| Type | Kind | Meaning | Fields |",
            "|---" * 4 + "|",
        )
        for kind in logged_types(topic):
            lines.append(_row(kind, _sort_of(kind)))
            for field in msgspec.structs.fields(kind):
                _values_in(field.type, values)
        lines.append("")
    lines += "## Values in events", "", "| Type | Meaning | Fields |", "|---" * 3 + "|"
    lines += map(_row, sorted(values, key=lambda kind: kind.__name__))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
