"""Write docs/events.md and docs/options.md from the types. A test checks that they are current."""

import inspect
import re
from pathlib import Path
from typing import Any

import msgspec

from sandreel.api.settings.config import FLEET_OPTIONS, RUN_OPTIONS
from sandreel.events.base import FORMAT, Decision, Prose
from sandreel.events.catalog import REPLIES, TOPICS, logged_types
from sandreel.events.options import Declared, Nested, Option, Topic

OPENING = f"""# Events

Every type in a log of format {FORMAT}. `make docs` writes this page from the types.
[The log](log.md) describes the fields that all lines share.

A **fact** comes from the world. A **decision** comes from a machine, has a `cause`, and is
recomputed by replay, except for its `Prose`: strings of words for a person or an agent.
An observer also gets `sandreel.events.agent.AgentSpoke(text)`: the agent's
words, which the log holds only as `CommandOutput`.
"""


def _without_option(annotation: Any) -> Any:
    marks = getattr(annotation, "__metadata__", ())
    return annotation.__origin__ if marks and isinstance(marks[0], Option | Nested) else annotation


def _row(kind: type, *middle: str) -> str:
    fields = []
    for field in msgspec.structs.fields(kind):
        kind_of_field = _without_option(field.type)
        shown = kind_of_field.__name__ if isinstance(kind_of_field, type) else str(kind_of_field)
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


def events_page() -> str:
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


OPTIONS_OPENING = """# Options

An option has the same name in [config.toml](cli.md#configtoml), on the command line and in
[Python](python.md#options), unless its row gives another for Python:

```toml
idle_timeout = 120
limits.run_output = 1_000_000
```

```sh
sandreel run --idle-timeout 120 --limits.run-output 1000000
```

```python
await run(prompt_file="task.md", idle_timeout=120, limits=Limits(run_output=1_000_000))
```

A flag or a keyword overrides the file, and the file overrides the default. Python takes the agent,
the sandbox and the strategy as objects, in `agent`, `sandbox` and `strategy`.

**What if** marks the options that [`replay --set`](debugging.md) can try on a recorded run.
`make docs` writes this page from the options' declarations.
"""


def _option_row(one: Declared) -> str:
    words = [one.help]
    if one.option.positive:
        words.append("It must be above 0.")
    if one.option.least is not None:
        words.append(f"It must be {one.option.least:g} or more.")
    if one.option.adds:
        words.append("The flag adds to the list, and the key replaces it.")
    if one.option.flag:
        words.append(f"The flag is `--{one.option.flag}`.")
    name = f"`{one.key}`" + (f"<br>Python: `{one.python}`" if one.python != one.key else "")
    cells = name, one.default_in_words or "", " ".join(words), "yes" if one.option.what_if else ""
    return f"| {' | '.join(cells)} |"


def options_page() -> str:
    lines = [OPTIONS_OPENING]
    for topic in Topic:
        lines += f"## {topic.title}", ""
        if topic.guide:
            lines += f"See [the guide]({topic.guide}).", ""
        lines += "| Option | Default | Meaning | What if |", "|---" * 4 + "|"
        options = (*RUN_OPTIONS, *FLEET_OPTIONS)
        lines += *(_option_row(one) for one in options if one.option.topic is topic), ""
    return "\n".join(lines)


PAGES = {
    Path(__file__).with_name("events.md"): events_page,
    Path(__file__).with_name("options.md"): options_page,
}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page())
