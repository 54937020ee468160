import subprocess

import pytest

from sandreel.events.paths import protected

PATHS = [
    *("a.pem", "x/a.pem", "a.pem.txt", "infra", "x/infra/main.tf", "docs/a.md", "docs/b.md"),
    *("docs/deep/a.md", ".github/workflows/ci.yml", "x/.github/y", "new\nline/a.pem"),
    *("docs/\n", "#a", "é/a", "a b/c"),
]


@pytest.mark.parametrize(
    "patterns",
    [
        ["*.pem"],
        ["**", "!*.pem"],
        ["docs/**/", "x/*/"],
        ["/*.pem", "infra/"],
        ["infra", "/.github/"],
        ["docs/", "!docs/a.md"],
        ["docs/*", "!docs/a.md"],
        ["docs/**", "!docs/a.md"],
        ["**/a.md", r"\#a"],
        ["docs/**/a.md", "é", "a b/"],
        ["*", "!*/", "!*.md"],
        ["*.[mp]??", "!x/*"],
    ],
)
def test_patterns_mean_what_they_do_to_git(tmp_path, patterns):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".gitignore").write_text("\n".join(patterns))
    asked = ["git", "-C", tmp_path, "check-ignore", "-z", "--stdin"]
    ignored = subprocess.run(asked, input="\0".join(PATHS), capture_output=True, text=True).stdout
    assert protected(PATHS, patterns) == ignored.split("\0")[:-1] != []


def test_a_name_that_macos_takes_for_a_protected_one_is_protected():
    paths = [".GitHub/ci.yml", "cafe\u0301/menu", "other"]
    assert protected(paths, [".github/", "caf\u00e9"]) == paths[:2]
    assert protected(paths, []) == []
