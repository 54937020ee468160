"""`init` turns the project's git hooks on in the sandbox, and `doctor` sees whether they run."""

import json
import os
import re

import pytest
import trio

from sandreel.actors.git.repository import Repository
from sandreel.scaffold.git_hooks import detect_git_hooks
from tests.scaffold.project import examine, init
from tests.support.engines import require
from tests.support.repos import commit, git, write
from tests.support.scenario import cli_json
from tests.support.tools import tools

CONFIG = ".sandreel/config.toml"
REFUSE = "sh refuse.sh"
SCRIPT = f"#!/bin/sh\n{REFUSE}\n"
PRE_COMMIT = f"""repos:
- repo: local
  hooks:
  - {{id: refuse, name: refuse, entry: {REFUSE}, language: system}}
"""
PROJECTS = {
    ".githooks": {".githooks/pre-commit": SCRIPT},
    "pre-commit": {".pre-commit-config.yaml": PRE_COMMIT},
    "husky": {".husky/pre-commit": f"{REFUSE}\n"},
    "lefthook": {"lefthook.yml": f"pre-commit:\n  commands:\n    refuse:\n      run: {REFUSE}\n"},
}
AGENT = """echo >good; git add good; git commit -qm Good
echo >bad; git add bad; git commit -qm Bad || { git rm -qf bad; echo The hook refused it; }
echo '<promise>COMPLETE</promise>'"""


def project(repo, files, *, executable=True, sandbox="none", settings=""):
    """Commits `files`, runs `init`, and puts a script in the agent's place."""
    write(repo, files)
    for name, text in files.items():
        (repo / name).chmod(0o755 if executable and text.startswith("#!") else 0o644)
    write(repo, {"refuse.sh": "test ! -e bad\n"})
    git(repo, "add", ".")
    git(repo, "commit", "--no-verify", "-m", "Add hooks")
    init(repo, "--sandbox", sandbox)
    edit_config(repo, 'agent = "claude-code"', f"agent_command = {json.dumps(AGENT)}\n{settings}")


def edit_config(repo, pattern, text):
    edited, count = re.subn(pattern, lambda _: text, (repo / CONFIG).read_text())
    assert count == 1
    write(repo, {CONFIG: edited})


def assert_hooks_run(repo):
    assert examine(repo)["git-hooks"][0] == "ok"
    own = (repo / ".git/config").read_text(), sorted(os.listdir(repo / ".git/hooks"))
    assert "The hook refused it" in cli_json(repo, "run", "--prompt", "Go.")["text"]
    assert (repo / "good").exists() and not (repo / "bad").exists()
    assert own == ((repo / ".git/config").read_text(), sorted(os.listdir(repo / ".git/hooks")))


def test_a_hooks_folder_that_the_user_has_named_runs_in_the_sandbox(repo):
    git(repo, "config", "core.hooksPath", "tools/git's hooks")
    project(repo, {"tools/git's hooks/pre-commit": SCRIPT})
    assert_hooks_run(repo)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["in place", "bubblewrap"])
@pytest.mark.parametrize("name", PROJECTS)
def test_each_real_manager_runs_in_the_sandbox(repo, monkeypatch, name, place):
    folder, settings = tools("hooks"), "in_place = true" if place == "in place" else ""
    if place == "bubblewrap":
        require(place)
        settings = f"""sandbox_options.mounts = ["{folder.parent}:{folder.parent}"]
            sandbox_options.env.PATH = "{folder}:/usr/bin:/bin" """
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    project(repo, PROJECTS[name], sandbox=place.replace("in place", "none"), settings=settings)
    assert_hooks_run(repo)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["husky", "lefthook"])
def test_a_manager_among_the_projects_own_dependencies_is_found(repo, monkeypatch, name):
    folder = tools("hooks")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    project(repo, PROJECTS[name] | {".gitignore": "node_modules\n"})
    install = f"mkdir -p node_modules/.bin; ln -s {folder}/{name} {folder}/node node_modules/.bin"
    edit_config(repo, r"(?m)^hooks = \[", f'hooks = ["{install}",')
    assert_hooks_run(repo)


@pytest.mark.parametrize("name", PROJECTS)
def test_doctor_names_the_hook_that_an_older_config_lacks(repo, name):
    project(repo, PROJECTS[name])
    assert name == ".githooks" or re.search(
        rf"{name}[@ ]", (repo / ".sandreel/Dockerfile").read_text()
    )
    edit_config(repo, r"(?ms)^hooks = \[.*", "")
    status, message = examine(repo)["git-hooks"]
    assert status == "problem" and "would not run" in message
    assert re.search(rf"Add `[^`]*{name}[^`]*` to `hooks`", message)


@pytest.mark.parametrize("name", ["pre-commit", "husky", "lefthook"])
def test_doctor_notices_a_manager_that_the_sandbox_lacks(repo, name, monkeypatch, tmp_path):
    write(tmp_path, {f"bin/{name}": "#!/bin/sh\nexit 127\n"})  # Whatever this machine has.
    (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    project(repo, PROJECTS[name])
    found = examine(repo)
    assert found["hooks"][0] == found["git-hooks"][0] == "problem"
    assert "did not turn them on" in found["git-hooks"][1]


def test_doctor_notices_a_hook_that_is_not_executable_and_takes_no_for_an_answer(repo):
    project(repo, PROJECTS[".githooks"], executable=False)
    status, message = examine(repo)["git-hooks"]
    assert status == "problem" and "chmod +x" in message
    turn_off = re.search("add the hook `(.*)`", message)[1]
    edit_config(repo, r"(?ms)^hooks = \[.*", f'hooks = ["{turn_off}"]')
    assert examine(repo)["git-hooks"] == ("ok", ".githooks: turned off on purpose")


def test_doctor_notices_a_hook_that_would_refuse_every_commit(repo):
    project(repo, {".githooks/pre-commit": "#!/bin/sh\nno-such-linter\n"})
    status, message = examine(repo)["git-hooks"]
    assert status == "problem" and "would refuse" in message and "no-such-linter" in message


@pytest.mark.parametrize(
    ("files", "hooks_path", "names", "turn_on"),
    [
        ([], "", [], ""),
        ([".githooks/pre-push", ".githooks/README"], ".githooks", [], ""),
        (["hooks/pre-commit"], "", [], ""),
        (["hooks/pre-commit"], "../elsewhere", [], ""),
        (["hooks/commit-msg"], "./hooks/", ["hooks"], "core.hooksPath hooks"),
        (["hooks/commit-msg"], "{root}/hooks", ["hooks"], "core.hooksPath hooks"),
        ([".husky/pre-commit"], ".husky", ["husky"], "husky install"),
        ([".husky/pre-commit", ".yarnrc.yml"], ".husky/_", ["husky"], "yarn husky install"),
        (["web/.husky/pre-commit"], "web/.husky/_", ["husky"], "husky install web/.husky"),
        ([".config/lefthook.toml"], "", ["lefthook"], "lefthook install"),
        ([".husky/pre-commit", ".pre-commit-config.yaml"], "", ["husky", "pre-commit"], "husky"),
        ([".githooks/pre-commit", ".lefthook.yaml"], "", ["lefthook"], "lefthook install"),
        (["h/pre-commit", ".pre-commit-config.yaml"], "h", ["h", "pre-commit"], "hooksPath h"),
    ],
)
def test_what_the_project_has(repo, files, hooks_path, names, turn_on):
    commit(repo, dict.fromkeys(["any", *files], ""))
    write(repo, {"lefthook.yml": "Not committed, so no workspace has it."})
    if hooks_path:
        git(repo, "config", "core.hooksPath", hooks_path.format(root=repo))
    found = trio.run(detect_git_hooks, trio.run(Repository.discover, repo))
    assert [each.name for each in found] == names
    assert not found or turn_on in found[0].turn_on
