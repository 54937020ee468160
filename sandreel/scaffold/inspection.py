"""What can be told of `main.py` and its tracker without running the script or a command."""

import ast
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

import trio

from sandreel.actors.errors import UsageError, describe_os_error
from sandreel.api.settings.config import Config
from sandreel.api.settings.request import read_prompt
from sandreel.backlog.merging import require_merging
from sandreel.backlog.standing import Listed, with_dependencies
from sandreel.events.spec import Limits
from sandreel.trackers import Folder, Issues

SCRIPT = Path(".sandreel/main.py")


def read_script(root: Path) -> ast.Module:
    try:
        return ast.parse((root / SCRIPT).read_bytes(), SCRIPT.name)
    except FileNotFoundError:
        raise UsageError(
            f"There is no {SCRIPT}, so only `sandreel run` can work; `sandreel init` writes one."
        ) from None
    except OSError as error:
        raise UsageError(describe_os_error(error)) from None
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{SCRIPT} is not valid Python: {error}.") from None


def check_script(root: Path, script: ast.Module, config: Config) -> None:
    if any(_calls(script, "open_backlog")):
        require_merging(config)
    limit = config.given.get("limits", Limits()).prompt_file
    for file in _given(script, "prompt_file", "conflict_prompt"):
        read_prompt({"cwd": root, "prompt_file": file}, limit)


async def check_tracker(root: Path, script: ast.Module) -> str:
    """Says what was found. Only what the script spells out is looked at."""
    found = []
    for call in _calls(script, "Folder"):
        match [*call.args, *(keyword.value for keyword in call.keywords)]:
            case []:
                folder = Folder()
            case [ast.Constant(str(path))]:
                folder = Folder(path)
            case _:
                continue
        tasks = await folder.open_tasks(root)
        if empty := [task.id for task in tasks if task.is_empty]:
            raise UsageError(f"The task {empty[0]} in {folder.path} is empty; write or delete it.")
        for task in with_dependencies([*map(Listed.of, tasks)]):
            if problem := task.problem or (task.standing == "faulty" and task.reason):
                raise UsageError(f"The task {task.id} cannot start. {problem}")
        found.append(f"{folder.path}: {len(tasks)} open")
    for call in _calls(script, "Issues"):
        with suppress(ValueError, TypeError):  # It is given more than literals.
            named = {one.arg or "": ast.literal_eval(one.value) for one in call.keywords}
            found.append(
                await _check_issues(root, Issues(*map(ast.literal_eval, call.args), **named))
            )
    for call in _calls(script, "Commands"):
        for command in _given(call, "list_tasks", "close"):
            if program := await _check_command(root, command):
                found.append(f"{program}: found, but not run")
                if program in ("gh", "glab"):
                    found.append("it takes anyone's text, unlike `trackers.Issues()`")
    return "; ".join(dict.fromkeys(found)) or "there is none that can be checked without running it"


async def _check_issues(root: Path, issues: Issues) -> str:
    tasks = await issues.open_tasks(root)
    if refused := [task for task in tasks if task.problem]:
        raise UsageError(f"Issue {refused[0].id} cannot start. {refused[0].problem}")
    return f"issues with the label {issues.label}: {len(tasks)} open"


async def _check_command(root: Path, command: str) -> str | None:
    """Returns its first program, if that is a plain word."""
    if await _fails(root, "-n", "-c", command):
        raise UsageError(f"The tracker's `{command}` is not valid for sh; fix it in {SCRIPT}.")
    program = ""
    with suppress(ValueError):  # shlex knows less of quoting than sh does.
        words = shlex.split(command)
        program = next(dropwhile(re.compile(r"(?!PATH=)\w+=[^`(]*$").match, words), "")
    if not re.fullmatch(r"[\w./+-]+", program):
        return None
    if "/" in program:
        missing = not shutil.which(root / program)
    else:
        missing = await _fails(root, "-c", 'command -v "$1"', "sh", program)
    if missing:
        raise UsageError(
            f"The tracker needs {program}, which is missing or not executable; "
            f"install it, or change the command in {SCRIPT}."
        )
    return program


async def _fails(root: Path, *args: str) -> bool:
    done = await trio.run_process(
        ["sh", *args], cwd=root, capture_stdout=True, capture_stderr=True, check=False
    )
    return done.returncode != 0


def _calls(script: ast.Module, name: str) -> Iterator[ast.Call]:
    for node in ast.walk(script):
        match node:
            case ast.Call(ast.Name(called) | ast.Attribute(attr=called)) if called == name:
                yield node


def _given(code: ast.AST, *keywords: str) -> Iterator[str]:
    for node in ast.walk(code):
        match node:
            case ast.keyword(keyword, ast.Constant(str(text))) if keyword in keywords:
                yield text
