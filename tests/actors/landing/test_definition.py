"""What a check calls, and which of a candidate's files define it."""

import json
import subprocess

import pytest

from sandreel.actors.git.repository import Repository
from sandreel.actors.landing.called_programs import needed_programs
from sandreel.actors.landing.check_facts import is_test
from sandreel.actors.landing.definition import Definition
from sandreel.actors.landing.versions import Versions, commit_with
from tests.support.repos import commit, git, make_repo, write


@pytest.mark.parametrize(
    ("check", "programs"),
    [
        ("pytest -q", "pytest"),
        ("CI=1 ruff check . && mypy 2>&1 | tee log; /usr/bin/go vet", "ruff mypy tee /usr/bin/go"),
        ("# lint\ncd web &&\n  yarn 'a && b' \\\n c > out", "cd yarn"),
        (r"find . -exec x {} \; -print", "find"),
        ("./test.sh && later", ""),
        (".venv/bin/python -m pytest", ""),
        ("pip install pytest && pytest", "pip"),
        ("npm ci && jest", "npm"),
        (". .venv/bin/activate && pytest", ""),
        ("PATH=bin:$PATH tool", ""),
        ("export PATH=bin; tool", ""),
        ("gmake test || make test", ""),
        ("if command -v tox; then tox; fi", ""),
        ("t() { true; }; t", ""),
        ("$RUNNER tests", ""),
        ("cat <<END\nwords\nEND", ""),
        ("echo 'unclosed", ""),
    ],
)
def test_only_programs_that_are_sure_to_be_needed_are_looked_for(check, programs):
    assert " ".join(needed_programs(check)) == programs


def package(**fields):
    return json.dumps(fields)


async def restored(repo, check, before, after):
    """The candidate's files that differ under the earlier definition, with None for absent."""
    return await restored_between(repo, check, commit(repo, before), commit(repo, after))


async def restored_between(repo, check, base, head):
    repository = await Repository.discover(repo)
    versions = await Versions.of(repository, head, base, base, ())
    made = await commit_with(repository, head, await Definition(versions).earlier(check), "Old")
    return {
        change.path: None if change.status == "D" else git(repo, "show", f"{made}:{change.path}")
        for change in await repository.changes(head, made)
    }


FILES = {
    "test.sh": ". ./app.sh; python tests/test_app.py; ./scripts/lint",
    "app.sh": "old",
    "tests/test_app.py": "old",
    "scripts/lint": "#!/usr/bin/env bash\nold",
    "web/my check.py": "old",
    "run_tests.py": "old",
    "Makefile": "include rules\ntest:\n\t@sh test.sh",
    "rules": "unit: ; python run_tests.py",
    "justfile": "test:\n  old",
}
THROUGH_THE_SCRIPT = ["scripts/lint", "test.sh"]


@pytest.fixture(scope="module")
def all_changed(tmp_path_factory):
    repo = make_repo(tmp_path_factory.mktemp("definition"))
    return repo, commit(repo, FILES), commit(repo, dict.fromkeys(FILES, "new"))


@pytest.mark.parametrize(
    ("check", "paths"),
    [
        ("./test.sh", THROUGH_THE_SCRIPT),
        ("CI=1 timeout 5m bash -eo pipefail test.sh 2>&1 | tail", THROUGH_THE_SCRIPT),
        ("sh -ec 'true; . ./test.sh'", THROUGH_THE_SCRIPT),
        ("(cd web && uv run python3 -u 'my check.py') && ./app.sh", ["app.sh", "web/my check.py"]),
        ("python -m run_tests", ["run_tests.py"]),
        ("make -j 4 test", ["Makefile", "rules", "run_tests.py", *THROUGH_THE_SCRIPT]),
        ("just test", ["justfile"]),
        ("just brand-new", []),
        ("python -m pytest tests/test_app.py && grep -q new app.sh > test.sh", []),
        ("sh ../outside.sh; /bin/true; sh .", []),
    ],
)
async def test_the_definition_is_put_back_and_the_code_under_test_is_not(all_changed, check, paths):
    repo, base, head = all_changed
    found = await restored_between(repo, check, base, head)
    assert found == {path: FILES[path] for path in paths}


async def test_a_new_makefile_cannot_take_the_place_of_the_old(repo):
    before, after = {"Makefile": "test:\n\tfalse"}, {"GNUmakefile": "test:"}
    assert await restored(repo, "make test", before, after) == {"GNUmakefile": None}


TEST = "test:\n\ttest ! -e bug\n"
WITH_LINT = {"Makefile": f"{TEST}lint:\n\ttest -e a\n", "a": ""}


@pytest.mark.parametrize(
    ("check", "after", "passes"),
    [
        ("make test", WITH_LINT, True),
        ("make lint", WITH_LINT, True),
        ("make lint test", {"Makefile": "test lint:\n\ttrue\n", "bug": ""}, False),
    ],
)
async def test_a_new_target_passes_but_does_not_hide_an_emptied_one(repo, check, after, passes):
    earlier = await restored(repo, check, {"Makefile": TEST}, after)
    assert subprocess.run(check.split(), cwd=repo).returncode == 0
    write(repo, earlier)
    assert (subprocess.run(check.split(), cwd=repo).returncode == 0) == passes


async def test_a_script_is_followed_through_its_link(repo):
    (repo / "check").symlink_to("tools/all")
    git(repo, "add", "check")
    git(repo, "commit", "-qm", "Link")
    found = await restored(repo, "./check", {"tools/all": "old"}, {"tools/all": "new"})
    assert found == {"tools/all": "old"}


async def test_of_a_package_only_the_scripts_are_put_back(repo):
    before = {"package.json": "\ufeff" + package(scripts={"test": "jest"})}
    scripts = {"test": "true", "pretest": "rm -r tests", "lint": "eslint"}
    after = {"package.json": package(scripts=scripts, dependencies={"left-pad": "1"})}
    assert json.loads((await restored(repo, "npm test", before, after))["package.json"]) == {
        "scripts": {"test": "jest", "lint": "eslint"},
        "dependencies": {"left-pad": "1"},
    }


@pytest.mark.parametrize(
    "scripts", [{}, {"test": "jest"}, {"test": 'echo "Error: no test specified" && exit 1'}]
)
async def test_a_new_script_or_dependency_changes_no_definition(repo, scripts):
    after = package(scripts={"test": "jest", "lint": "eslint"}, dependencies={"a": "1"})
    before = {"package.json": package(scripts=scripts)}
    assert await restored(repo, "yarn test", before, {"package.json": after}) == {}


def test_tests_are_known_by_their_usual_names():
    tests = "tests/a.py a_test.go src/a.spec.ts test_a.py test.sh AppTest.java pkg/conftest.py"
    others = "latest.py contest/a.py src/attest.go inspect.py Latest.java README.md"
    assert [path for path in f"{tests} {others}".split() if is_test(path)] == tests.split()


async def test_pytest_settings_go_back_only_if_they_select_other_tests(repo):
    table = "[tool.pytest.ini_options]\n"
    before = {
        "pyproject.toml": f"{table}addopts = '-q'",
        "a/pyproject.toml": f"{table}addopts = '-m \"not slow\"'",
        "b/setup.cfg": "[tool:pytest]\ntestpaths = tests",
    }
    after = {
        "pyproject.toml": f"{table}addopts = ['-q', '--co']",
        "a/pyproject.toml": f"{before['a/pyproject.toml']}\npythonpath = ['src']",
        "b/setup.cfg": "[tool:pytest]\ntestpaths = tests/easy",
        "c/pytest.ini": "[pytest]\naddopts = -k 'not hard'",
        "d/pytest.ini": "[pytest]\naddopts = --cov --color=yes\nmarkers = slow",
        "e/pyproject.toml": "not toml",
    }
    assert await restored(repo, "uv run python -m pytest -q", before, after) == {
        "pyproject.toml": before["pyproject.toml"],
        "b/setup.cfg": before["b/setup.cfg"],
        "c/pytest.ini": None,
    }


async def test_a_first_testpaths_is_taken_out_and_the_import_path_stays(repo):
    table = "[tool.pytest.ini_options]\n"
    after = {
        "pytest.ini": "[pytest]\ntestpaths =\n    tests\npythonpath = src",
        "a/pyproject.toml": f"{table}testpaths = [\n  'tests',\n]\npythonpath = ['src']",
    }
    assert await restored(repo, "pytest", {"a/pyproject.toml": ""}, after) == {
        "pytest.ini": "[pytest]\n\npythonpath = src",
        "a/pyproject.toml": f"{table}\npythonpath = ['src']",
    }
