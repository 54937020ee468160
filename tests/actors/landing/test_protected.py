"""Files that run by themselves, and files too large for a forge."""

import os

import pytest

from sandreel import Branch, Hook, LandingError, Limits, Merge, UsageError, fleet, no_sandbox
from sandreel.actors.git.autorun import running_by_themselves, scripts_named
from sandreel.actors.git.repository import Change, Repository
from sandreel.backlog import open_backlog
from sandreel.trackers import Commands
from tests.actors.git.harness import land, landing, worked
from tests.actors.supervisor.test_landing import when
from tests.support.repos import commit, git, write
from tests.support.scenario import agent_flags, cli, failed, run, scripted

CI = "mkdir -p .github/workflows; work .github/workflows/ci.yml"


def protected_paths(failure):
    assert failure.kind == "protected_path"
    return failure.data["paths"]


async def found(repo, *paths, mode="100644", commands=()):
    changes = [Change(path, mode, "0" * 40, "A") for path in paths]
    return await running_by_themselves(await Repository.discover(repo), "HEAD", changes, commands)


async def test_a_hook_in_the_repositorys_hooks_path_does_not_land(repo):
    commit(repo, {"tools/git/pre-commit": "#!/bin/sh\n"})
    git(repo, "config", "core.hooksPath", "tools/git")
    held = await landing(repo, worked(repo, "work tools/git/pre-commit; work a"))
    assert protected_paths(held.failure) == ["tools/git/pre-commit"]
    assert (repo / "tools/git/pre-commit").read_text() == "#!/bin/sh\n"
    assert git(repo, "show", f"{held.kept_branch}:a") == "a"
    assert await land(repo, worked(repo, "work tools/other")) == "moved"


async def test_the_line_that_opencode_adds_to_its_settings_lands_and_no_other(repo):
    commit(repo, {"opencode.json": '{"theme": "x"}\n'})
    edit = """work opencode.json '{\n  "$schema": "https://opencode.ai/config.json",%s}' """
    assert protected_paths(await land(repo, worked(repo, edit % '"mcp": 1'))) == ["opencode.json"]
    assert await land(repo, worked(repo, edit % '"theme": "x"')) == "moved"
    assert "$schema" in (repo / "opencode.json").read_text()


async def test_known_names(repo):
    runs = """.githooks/pre-commit web/.husky/pre-push .pre-commit-config.yaml lefthook.yml .envrc
        api/.envrc .claude/settings.json .claude/hooks/stop.sh .mcp.json .vscode/tasks.json
        .github/workflows/ci.yml .gitlab-ci.yml Jenkinsfile .GitHub/Workflows/x .envrc. .husky
        .env\u200crc .devcontainer/devcontainer.json .pi/mcp.json""".split()  # noqa: SIM905
    others = """README.md CLAUDE.md .github/CODEOWNERS .envrc.example src/hooks/use.ts Makefile
        docs/lefthook.md templates/.github/workflows/ci.yml .vscode/extensions.json .github
        .claude/skills/a/SKILL.md package.json""".split()  # noqa: SIM905
    assert await found(repo, *runs, *others) == runs
    assert await found(repo, ".github", "docs", mode="120000") == [".github"]


async def test_what_links_and_gits_settings_lead_to(repo):
    (repo / ".git/hooks").mkdir(exist_ok=True)
    os.symlink("../../scripts/on-commit", repo / ".git/hooks/pre-commit")
    os.symlink("config/claude", repo / ".claude")
    git(repo, "config", "include.path", "../shared.gitconfig")
    git(repo, "config", "filter.x.clean", "python tools/strip.py %f")
    runs = [
        "scripts/on-commit",
        "config/claude/settings.json",
        "shared.gitconfig",
        "tools/strip.py",
    ]
    assert await found(repo, *runs, "scripts/other", "config/claude/notes.md") == runs


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("./setup", "setup"),
        ("A=1 bash -eu 'my tools/setup' data.txt", "my tools/setup"),
        ("cp data.txt x && cd tools && ./go", "tools/go"),
        ("uv run python -m tools.tasks --in data.txt", "tools/tasks.py"),
        ("sh -c '. ./env; true' > data.txt", "env"),
        ('"$PWD/bin/list" | jq -f shape.jq data.txt', "shape.jq"),
        ('"$PWD/bin/list" < data.txt', "bin/list"),
        ('echo "$(bin/token)"', "bin/token"),
        ("pip install -r data.txt\nmake setup", "Makefile"),
    ],
)
def test_a_command_names_its_scripts_and_not_its_data(command, script):
    named = set(map(os.path.normpath, scripts_named(command)))
    assert script in named and "data.txt" not in named


async def test_what_a_host_hook_runs_is_held_and_what_a_sandboxs_hook_runs_is_not(repo):
    commit(repo, {"setup.sh": ":\n", "inside.sh": ":\n", "package.json": "{}"})
    hooks = [Hook("sh setup.sh", where="host"), Hook(": npm ci", where="host"), "sh inside.sh"]
    script = """echo : | tee -a setup.sh >> inside.sh
        echo '{"scripts": {"postinstall": "x"}}' > package.json; say $DONE"""
    result = await failed(repo, script, "protected_path", hooks=hooks)
    assert sorted(result.error.data["paths"]) == ["package.json", "setup.sh"]


async def test_a_folder_that_is_named_like_a_host_command_is_not_protected(repo):
    assert await found(repo, "docker/Dockerfile", "test/a.py", commands=["test 1; docker ps"]) == []


async def test_scripts_that_other_runs_use(repo):
    hooks = 'hooks = ["./inside", { command = "./outside", where = "host" }]'
    main = "TRACKER = trackers.Commands(list_tasks='./list', close='./close $TASK_ID')"
    write(repo, {".sandreel/config.toml": hooks, ".sandreel/main.py": main})
    assert await found(repo, "inside", "outside", "list", "close") == ["outside", "list", "close"]


async def test_the_script_of_a_tracker_that_is_made_anywhere(repo):
    tracker = Commands(list_tasks="sh list.sh", close="true")
    async with fleet("tasks", cwd=repo) as crew, open_backlog(crew, tracker):
        with pytest.raises(LandingError, match=r"list\.sh"):
            await crew.run(agent=scripted("work list.sh"), sandbox=no_sandbox(), prompt="Go.")


async def test_only_the_hooks_of_a_package_json(repo):
    commit(repo, {"package.json": '{"husky": {"hooks": {}}}'})
    head = worked(repo, """work package.json '{"husky": {"hooks": {}}, "version": "2"}'""")
    assert await land(repo, head) == "moved"
    head = worked(repo, """work package.json '{"husky": {"hooks": {"pre-push": "x"}}}'""")
    assert protected_paths(await land(repo, head)) == ["package.json"]


async def test_allowed_paths_open_nothing_else(repo):
    script = f"{CI}; work .envrc"
    result = await failed(repo, script, "protected_path", allow_protected=["./.github/workflows"])
    assert result.error.data == {"paths": [".envrc"]} and result.branch.startswith("sandreel/")
    with pytest.raises(UsageError, match="inside the repository"):
        await run(repo, ":", allow_protected=["../x"])

    allowed = {"allow_protected": (".github/workflows",)}
    head = worked(repo, f"{CI}; work .sandreel/main.py")
    assert protected_paths(await land(repo, head, **allowed)) == [".sandreel/main.py"]
    assert not (repo / ".sandreel/main.py").exists()
    verdict = await landing(repo, git(repo, "rev-parse", f"{head}~"), **allowed)
    assert (verdict.failure, verdict.warnings) == (None, [])


def test_the_flag_that_the_error_names_lets_it_land(repo):
    write(repo, {"prompt.md": "Go."})
    flag = "--allow-protected=.github/workflows/ci.yml"
    held = cli(repo, "run", "prompt.md", "--allow-protected=.envrc", *agent_flags(CI), status=1)
    assert flag in held.stdout + held.stderr
    cli(repo, "run", flag, "--allow-protected=.envrc", "prompt.md", *agent_flags(CI))
    script = "work .envrc; mkdir -p .sandreel; work .sandreel/main.py"
    cli(repo, "run", "--allow-protected", "prompt.md", *agent_flags(script))
    assert (repo / ".envrc").exists() and (repo / ".github").exists()
    assert (repo / ".sandreel/main.py").exists()


async def test_on_a_branch_it_is_a_warning_until_that_branch_is_landed(repo):
    result = await run(repo, CI, strategy=Branch("task"))
    assert result.branch == "task" and ".github/workflows/ci.yml" in result.warnings[0]
    await failed(repo, ":", "protected_path", strategy=Merge(base="task"))


async def test_a_branch_that_is_checked_out_at_the_last_moment_is_protected(repo):
    git(repo, "branch", "task")
    switch = when("MoveRequested", lambda: git(repo, "switch", "task"))
    await failed(repo, "work .envrc", "protected_path", strategy=Branch("task"), on_event=switch)
    assert not (repo / ".envrc").exists()


async def test_a_large_file_in_any_commit_is_held_but_the_users_own_may_move(repo):
    commit(repo, {"big": "x" * 6000})
    add = "head -c %d /dev/zero > dump; git add dump; git commit -qm Dump"
    remove, limits = "git rm -q dump; git commit -qm 'Take it out'", Limits(landed_file=5000)
    result = await failed(repo, f"{add % 5001}; {remove}", "too_large", limits=limits)
    assert result.error.data == {"paths": ["dump"], "limit": 5000}
    assert git(repo, "rev-list", "--reverse", f"main..{result.branch}").split() == result.commits

    still_there = await landing(repo, result.commits[0], limits=limits)
    assert (still_there.failure.kind, still_there.failure.data) == ("too_large", result.error.data)
    assert git(repo, "rev-parse", still_there.kept_branch) == result.commits[0]
    head = worked(repo, f"{add % 5000}; git mv big moved; git commit -qm Move")
    assert await land(repo, head, limits=limits) == "moved"


@pytest.mark.slow
async def test_by_default_the_limit_is_what_github_takes(repo):
    script = "head -c 104857601 /dev/zero > dump; git add dump; git commit -qm Dump"
    assert "dump, 100.0 MiB" in (await failed(repo, script, "too_large")).error.message


async def test_a_host_hook_never_runs_what_an_agent_left_on_a_branch(repo, tmp_path):
    commit(repo, {"setup.sh": "true\n"})
    ran, hooks = tmp_path / "ran", [Hook("sh setup.sh", where="host")]
    task = {"strategy": Branch("task"), "hooks": hooks}
    await run(repo, f"work setup.sh 'touch {ran}'", **task)
    result = await failed(repo, "work a", "protected_path", **task)
    assert result.error.data == {"paths": ["setup.sh"]} and not ran.exists()

    write(repo, {".sandreel/config.toml": 'sandbox = "none"\n'})
    with pytest.raises(LandingError) as caught:
        async with fleet("merge", cwd=repo) as f:
            await f.land("task", hooks=hooks)
    assert caught.value.result.error.data == {"paths": ["setup.sh"]} and not ran.exists()
    await run(repo, ":", allow_protected=["setup.sh"], **task)
    assert ran.exists()


async def test_a_host_hook_runs_as_the_user_changed_it_on_a_branch(repo):
    git(repo, "switch", "-c", "task")
    commit(repo, {"setup.sh": "true\n"})
    git(repo, "switch", "main")
    for name in "ab":
        options = {"strategy": Branch("task"), "hooks": [Hook("sh setup.sh", where="host")]}
        assert (await run(repo, f"work {name}", **options)).commits
