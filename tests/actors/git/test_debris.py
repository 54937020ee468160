import pytest

from sandreel.actors.git.debris import folders_of, generated, leads_outside

PROJECT = ["package.json", "api/pom.xml", "tools/node_modules/kept/index.js", "src/main.js"]
TRACKED = {*PROJECT, *(folder for path in PROJECT for folder in folders_of(path))}


@pytest.mark.parametrize(
    ("path", "told_by"),
    [
        ("node_modules/a/index.js", "node_modules/"),
        ("src/node_modules/a/node_modules/b/x", "src/node_modules/"),
        ("src/__pycache__/x.cpython-312.pyc", "src/__pycache__/"),
        ("thing.egg-info/PKG-INFO", "thing.egg-info/"),
        ("env/bin/activate", "env/"),
        ("api/target/classes/A.class", "api/target/"),
        ("dist/main.js", "dist/"),
        ("src/nohup.out", "src/nohup.out"),
        ("src/main.js.orig", "src/main.js.orig"),
        ("server.log", "server.log"),
        ("tools/node_modules/new/index.js", None),
        ("src/target/aim.js", None),
        ("src/dist/normal.js", None),
        ("build/webpack.js", None),
        ("tests/data/access.log", None),
        ("src/core.js", None),
        ("src/node_modules.js", None),
        ("package-lock.json", None),
    ],
)
def test_what_a_tool_made_is_told_from_work(path, told_by):
    found = generated([path, "env/pyvenv.cfg"], TRACKED)
    assert found.get(path, [None])[0] == told_by


def test_an_ignored_build_folder_is_output_only_at_the_top_of_a_project():
    paths = ["build/main.js", "src/build/plan.js", "lib/util.py"]
    assert list(generated(paths, TRACKED, ignored=True)) == ["build/main.js"]


@pytest.mark.parametrize(
    ("target", "outside"),
    [("/opt", True), ("../../x", True), ("c/../../..", True), ("../b", False), ("..", False)],
)
def test_a_link_may_point_anywhere_inside(target, outside):
    assert leads_outside("a/link", target) is outside
