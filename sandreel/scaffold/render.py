"""The files of `.sandreel/`, from the user's answers."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.sandbox.backends.catalog import SANDBOXES
from sandreel.scaffold.catalog import TEMPLATES, TRACKERS
from sandreel.scaffold.dockerfile import dockerfile
from sandreel.scaffold.git_hooks import GitHooks
from sandreel.scaffold.toolchains import Toolchain

HERE = Path(__file__).parent
_FOLDER = 'trackers.Folder(".sandreel/tasks")'
_IGNORED = ".env\n.env.*\n!.env.example\nruns/\n__pycache__/\n"


@dataclass(frozen=True, kw_only=True)
class Answers:
    template: str
    agent: str
    model: str | None
    sandbox: str
    tracker: str
    list_command: str
    close_command: str
    pull_request: bool = False


def render(
    answers: Answers,
    agent: Agent,
    sandbox: str | None,
    toolchains: Sequence[Toolchain],
    git_hooks: Sequence[GitHooks],
    hosts: Sequence[str] = (),
) -> dict[str, str]:
    """By path inside `.sandreel/`. The ignore file comes first, so that no key is ever without."""
    prompts = ("prompt", *TEMPLATES[answers.template].prompts)
    files = {
        ".gitignore": _IGNORED,
        ".env.example": _env_example(
            agent, None if answers.pull_request else TRACKERS[answers.tracker].token
        ),
        "config.toml": _config(answers, sandbox, toolchains, git_hooks, hosts),
        "Dockerfile": dockerfile([agent.traits.name], answers.tracker, toolchains, git_hooks),
        "main.py": _script(answers),
        **{f"{name}.md": _read(f"prompts/{name}.md") for name in prompts},
    }
    if answers.template != "blank" and answers.tracker == "folder":
        files["tasks/README.md"] = _read("prompts/tasks.md")
    return files


def write_new(folder: Path, files: dict[str, str]) -> list[str]:
    """Write those that do not exist, not even as a dangling link, and return their names."""
    written = []
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            file = path.open("x", encoding="utf-8")
        except FileExistsError:
            continue
        try:
            with file:
                file.write(text)
        except BaseException:
            path.unlink()  # Half a file would be kept by the next `init`.
            raise
        written.append(name)
    return written


def _read(name: str) -> str:
    return (HERE / name).read_text(encoding="utf-8")


def _script(answers: Answers) -> str:
    script = _read(f"scripts/{answers.template.replace('-', '_')}.py")
    if answers.tracker == "folder":
        return script
    if forge := TRACKERS[answers.tracker].forge:
        return script.replace(_FOLDER, f'trackers.Issues(label="sandreel", forge="{forge}")')
    tracker = (
        "trackers.Commands(\n"
        f"    list_tasks={_python_string(answers.list_command)},\n"
        f"    close={_python_string(answers.close_command)},\n"
        ")"
    )
    return script.replace(_FOLDER, tracker)


def _python_string(text: str) -> str:
    """Quoted as a formatter would."""
    return repr(text) if '"' in text or "'" in text else f'"{repr(text)[1:-1]}"'


def _toml_string(text: str) -> str:
    if '"' in text and "'" not in text and text.isprintable():
        return f"'{text}'"  # Easier to read than with escapes.
    return json.dumps(text, ensure_ascii=False)


def _env_example(agent: Agent, token: str | None) -> str:
    unless = (
        "" if agent.traits.needs_credentials else ", unless its model takes another key or none"
    )
    lines = [
        "# Copy this file to .env, which git ignores.",
        "# All that is in .env goes into the sandbox, except the model's API key.",
        "",
        f"# {agent.traits.name} needs one of these{unless}.",
        "# Remove the # before it, and add the value.",
        *(f"# {name}=" for name in agent.traits.credentials),
    ]
    if token:
        lines += ["", "# Only if the agent itself is to use the tracker.", f"# {token}="]
    return "\n".join(lines) + "\n"


def _config(
    answers: Answers,
    sandbox: str | None,
    toolchains: Sequence[Toolchain],
    git_hooks: Sequence[GitHooks],
    hosts: Sequence[str],
) -> str:
    check = " && ".join(toolchain.check for toolchain in toolchains) or "make test"
    lines = [
        "# Defaults for the sandreel command, and for the runs of main.py.",
        "",
        f"agent = {_toml_string(answers.agent)}",
        f"model = {_toml_string(answers.model)}" if answers.model else '# model = "..."',
        "",
        f"# One of {', '.join(SANDBOXES)}.",
        "# Unset: Docker if it has the image or you set sandbox_options, else bubblewrap.",
        f'sandbox = "{sandbox}"' if sandbox else '# sandbox = "docker"',
        "",
        "# The agent reaches its model, the hosts that set-up needs on its first run, and these.",
        f"# allow_hosts = [{', '.join(map(_toml_string, hosts or ['docs.example.com']))}]",
        "",
        "# The prompts tell the agent to say this when it cannot continue.",
        'failure_signal = "<promise>BLOCKED</promise>"',
        "",
        "# Work lands only if this passes on the merged result. Turn it on once it passes today.",
        "# `sandreel doctor` tries it, at no cost.",
        f"# check = {_toml_string(check)}",
        "",
        "# Push the work and open pull requests, in place of merging it here.",
        "# Your CI then runs the agents' code, as it does a colleague's.",
        f"{'' if answers.pull_request else '# '}pull_request = true",
        "",
        "# Caps on one run, and on all the runs of one `sandreel start`.",
        "# budget_seconds = 3600",
        "# fleet_budget_tokens = 50_000_000",
        "# max_parallel = 4",
        "# max_checks = 4",
        "",
        "# Set-up, in the sandbox, before the agent starts.",
    ]
    if not (toolchains or git_hooks):
        return "\n".join([*lines, '# hooks = ["make setup"]']) + "\n"
    lines.append("hooks = [")
    for toolchain in toolchains:
        lines += _hooks(toolchain)
    if git_hooks:  # Last, since its tool may be among what the others install.
        lines += [
            "    # Turn on the project's git hooks, so that they see the agent's commits.",
            f"    {{ command = {_toml_string(git_hooks[0].turn_on)}, optional = true }},",
        ]
    return "\n".join([*lines, "]"]) + "\n"


def _hooks(toolchain: Toolchain) -> list[str]:
    install = toolchain.install
    if toolchain.home:
        install = f"test -e {toolchain.home} || {install}"
    lines = []
    if toolchain.made:
        exclude = '"$(git rev-parse --git-path info/exclude)"'
        lines += [
            f"    # {toolchain.name}: keep what is installed out of the agent's commits.",
            f"    '''printf '%s\\n' {shlex.join(('', *toolchain.made))} >> {exclude}''',",
        ]
    return [
        *lines,
        f"    # {toolchain.name}: install. While it is optional, a failure is only a warning.",
        f"    {{ command = {_toml_string(install)}, optional = true }},",
    ]
