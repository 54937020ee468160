"""`sandreel init`."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import trio
from cyclopts import Parameter

from sandreel.actors.agent.adapters.catalog import CLIS
from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError
from sandreel.actors.inputs import known_names
from sandreel.actors.sandbox.backends.catalog import SANDBOXES
from sandreel.api.settings.config import CONFIG, DEFAULT_AGENT, Config, one_of, read_config
from sandreel.api.settings.environment import DOTENV, gather
from sandreel.api.settings.request import find_repository
from sandreel.api.settings.validation import shell_text
from sandreel.cli.flags import Text
from sandreel.cli.terminal import columns, out, print_json, say
from sandreel.scaffold import machine, workflow
from sandreel.scaffold.catalog import TEMPLATES, TRACKERS
from sandreel.scaffold.git_hooks import detect_git_hooks
from sandreel.scaffold.needed_hosts import needed_hosts
from sandreel.scaffold.render import Answers, render, write_new
from sandreel.scaffold.toolchains import detect

_OPTIONS: dict[str, Mapping[str, str]] = {
    "template": {name: template.summary for name, template in TEMPLATES.items()},
    "agent": {name: cli.package for name, cli in CLIS.items()},
    "sandbox": {
        "auto": "whichever works on this machine",
        **{name: kind.summary for name, kind in SANDBOXES.items()},
    },
    "tracker": {name: tracker.summary for name, tracker in TRACKERS.items()},
}
_DEFAULTS = {
    "template": "simple-loop",
    "agent": DEFAULT_AGENT,
    "sandbox": "auto",
    "tracker": "folder",
}
_IGNORE_KEYS = "Add a line .env to .sandreel/.gitignore, or git would commit your keys."
_CHECK_STEP = f"So that only work which passes your tests lands, turn on `check` in {CONFIG}."
_CI_RUNS_IT = (
    "Your CI will run the agents' code before anyone has read it, as it does a colleague's."
)
_FORGE_STEP = (
    f"Log in with `gh auth login` or `glab auth login`, or export GITEA_TOKEN. {_CI_RUNS_IT}"
)
_KEPT_SCRIPT = "main.py keeps its template and tracker. For others, delete it and run init again."


def _help(name: str) -> Parameter:
    return Parameter(help=f"{one_of(_OPTIONS[name])}. Default: `{_DEFAULTS[name]}`.")


def init(
    *,
    template: Annotated[Text, _help("template")] = None,
    agent: Annotated[Text, _help("agent")] = None,
    model: Text = None,
    sandbox: Annotated[Text, _help("sandbox")] = None,
    tracker: Annotated[Text, _help("tracker")] = None,
    list_command: Text = None,
    close_command: Text = None,
    pull_request: bool | None = None,
    ci: Literal["github"] | None = None,
    yes: bool = False,
    json: bool = False,
) -> int:
    """Write .sandreel/ for this repository. No file is ever overwritten.

    Parameters
    ----------
    model
        The agent's model, if not its own default.
    list_command
        For a custom tracker: prints the open tasks as JSON.
    close_command
        For a custom tracker: closes the task whose id is in the variable TASK_ID.
    pull_request
        Deliver the work as pull requests, and not by merging it into the checked-out branch.
    ci
        Also write a workflow that turns labelled issues into pull requests each night.
    yes
        Ask nothing, and take the defaults.
    json
        Print the result as JSON.
    """
    repository = trio.run(find_repository, {})
    root, existing = repository.root, read_config(repository.root)
    given = {
        "template": template,
        "agent": agent and agent.replace("_", "-"),
        "model": model,
        "sandbox": sandbox,
        "tracker": tracker or ("custom" if list_command or close_command else ci),
        "list_command": list_command,
        "close_command": close_command,
    }
    if ci and pull_request is None:
        pull_request = True
    asking = not yes and sys.stdin.isatty() and sys.stderr.isatty()
    if not (asking or yes or pull_request is not None or any(given.values())):
        raise UsageError("There is no terminal to ask on; give --yes to take the defaults.")
    configured = (root / CONFIG).exists()
    if configured:
        given |= _already_chosen(existing, given)
        if pull_request not in (None, bool(existing.pull_request)):
            raise UsageError(f"{CONFIG} exists and is never overwritten; set `pull_request` there.")
        pull_request = bool(existing.pull_request)
    answers = _complete(given, asking)
    if pull_request is None:
        has_remote = bool(trio.run(repository.git, "remote"))
        pull_request = asking and has_remote and _wants_pull_requests()
    answers = replace(answers, pull_request=pull_request)
    if ci:
        workflow.require_fit_for_ci(
            answers.template, answers.tracker, answers.sandbox, pull_request
        )
        answers = answers if configured else replace(answers, sandbox="docker")
    config = existing if configured else Config(agent=answers.agent, model=answers.model)
    chosen = config.make_agent()
    fit = trio.run(machine.fit, root, answers.sandbox, chosen)
    toolchains, git_hooks = trio.run(detect, repository), trio.run(detect_git_hooks, repository)
    key_steps = _key_steps(root, config, chosen, fit)
    hosts = [] if fit.sandbox == "none" else list(needed_hosts(root, config.env or {}))
    files = render(answers, chosen, fit.setting, toolchains, git_hooks, hosts)
    written = write_new(root / ".sandreel", files)
    if ci:
        files[workflow.PATH] = workflow.workflow(chosen)
        written += write_new(root, {workflow.PATH: files[workflow.PATH]})

    old_script = "main.py" not in written  # Whatever was asked for, that is what runs.
    steps = [
        *([] if trio.run(machine.ignores_keys, repository) else [_IGNORE_KEYS]),
        *key_steps,
        *fit.steps,
        _KEPT_SCRIPT if old_script else _task_step(answers),
        *([_CHECK_STEP] if toolchains and "config.toml" in written else []),
        *([_hosts_step(hosts)] if hosts and "config.toml" in written else []),
        *([_FORGE_STEP] if answers.pull_request else []),
        "See that all is ready: sandreel doctor",
        *(workflow.workflow_steps(chosen) if ci else ["Set the agent to work: sandreel start"]),
    ]
    summary = {
        "template": None if old_script else answers.template,
        "agent": chosen.traits.name,
        "model": answers.model,
        "sandbox": fit.sandbox,
        "tracker": None if old_script or answers.template == "blank" else answers.tracker,
        "delivery": "pull requests" if answers.pull_request else None,
        "git_hooks": git_hooks[0].name if git_hooks and "config.toml" in written else None,
    }
    kept, tools = [name for name in files if name not in written], [t.name for t in toolchains]
    if json:
        outcome = {"folder": root / ".sandreel", "written": written, "kept": kept, "next": steps}
        print_json({**summary, "toolchains": tools, **outcome})
        return 0
    summary |= {"toolchain": ", ".join(tools), "folder": str(root / ".sandreel")}
    summary |= {"written": ", ".join(written), "kept": ", ".join(kept)}
    out(columns([[name.replace("_", " "), value] for name, value in summary.items() if value]))
    if kept:
        out("\nFiles that exist are never overwritten. Delete one to have it written again.")
    out("\nNext, in the repository's root:")
    out("\n".join(f"  {number}. {step}" for number, step in enumerate(steps, 1)))
    return 0


def _already_chosen(config: Config, given: Mapping[str, str | None]) -> dict[str, str | None]:
    """config.toml stays, so the other files must agree with it."""
    chosen: dict[str, str | None] = {
        "agent": (config.agent or DEFAULT_AGENT).replace("_", "-"),
        "model": config.model or "",
        "sandbox": config.sandbox or "auto",
    }
    for name, value in chosen.items():
        if given[name] not in (None, value):
            raise UsageError(f"{CONFIG} exists and is never overwritten; set `{name}` there.")
    return chosen


def _complete(given: Mapping[str, str | None], asking: bool) -> Answers:
    for name, value in given.items():
        if value is not None and name in _OPTIONS:
            known_names([value], list(_OPTIONS[name]), name)

    def choice(name: str, matters: bool = True) -> str:
        default = _DEFAULTS[name]
        return given[name] or (_choose(name, default) if asking and matters else default)

    def text(name: str, question: str) -> str:
        value = given[name]
        return value if value is not None else _ask(question) if asking else ""

    def command(name: str, question: str) -> str:
        while not (value := text(name, question)) and asking and given[name] is None:
            say("A custom tracker needs this command. Type it, or leave with Ctrl-D.")
        shell_text(f"--{name.replace('_', '-')}", value)
        return value

    template, agent = choice("template"), choice("agent")
    model = text("model", "Model [the agent's default]")
    if not model.isprintable():
        raise UsageError("The model's name has a control character in it; type it again.")
    sandbox, tracker = choice("sandbox"), choice("tracker", template != "blank")
    listing, closing = TRACKERS[tracker].list_tasks, TRACKERS[tracker].close
    if tracker == "custom":
        listing = command("list_command", "A command that prints the open tasks as JSON")
        closing = command("close_command", "A command that closes the task $TASK_ID")
    elif given["list_command"] or given["close_command"]:
        raise UsageError(f"The tracker {tracker} has its own commands; use --tracker custom.")
    return Answers(
        template=template,
        agent=agent,
        model=model or None,
        sandbox=sandbox,
        tracker=tracker,
        list_command=listing,
        close_command=closing,
    )


def _choose(what: str, default: str) -> str:
    options = _OPTIONS[what]
    numbered = {str(number): name for number, name in enumerate(options, 1)}
    say("\n" + columns([[number, name, options[name]] for number, name in numbered.items()]))
    while True:
        answer = _ask(f"{what.title()} [{default}]").lower() or default
        if (name := numbered.get(answer, answer)) in options:
            return name
        say(f"Type a number from 1 to {len(options)}, or a name.")


def _wants_pull_requests() -> bool:
    say(f"\nWork is merged into the checked-out branch, or pushed as pull requests. {_CI_RUNS_IT}")
    while (answer := _ask("Open pull requests? [no]").lower()) not in ("", "n", "no", "y", "yes"):
        say("Type yes or no.")
    return answer.startswith("y")


def _ask(question: str) -> str:
    print(f"{question}: ", end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        say("")
        raise UsageError("The input ended, so nothing was written; --yes takes the defaults.")
    return line.strip()


def _key_steps(root: Path, config: Config, agent: Agent, fit: machine.Fit) -> list[str]:
    if fit.sandbox == "none":  # The agent's own log-in will do.
        return []
    try:
        machine.require_keys([agent], gather(root, [agent], None, config.env or {}, ()))
    except UsageError:
        keys = " or ".join(agent.traits.credentials)
        if (root / DOTENV).exists():
            return [f"Set {keys} in {DOTENV}."]
        return [f"Copy {DOTENV}.example to {DOTENV}, and set {keys} in it."]
    return []


def _hosts_step(hosts: list[str]) -> str:
    return f"To let the agent reach {', '.join(hosts)}, turn on `allow_hosts` in {CONFIG}."


def _task_step(answers: Answers) -> str:
    if answers.template == "blank":
        return "Write the task in .sandreel/prompt.md."
    return TRACKERS[answers.tracker].add_a_task
