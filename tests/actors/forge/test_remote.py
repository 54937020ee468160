"""Finding the forge, and what git is made to do on a remote, which here is a folder."""

import pytest

from sandreel import UsageError
from sandreel.actors.forge.address import find_forge
from sandreel.actors.forge.api import ForgeFault
from sandreel.actors.forge.remote import Remote
from sandreel.actors.git.repository import Repository
from sandreel.actors.landing.forge import taken_out
from sandreel.events.spec import ForgeAddress
from tests.support.repos import commit, git, make_repo, write

ADDRESSES = [
    ("git@github.com:o/r.git", None, ("github", "github.com", "o/r")),
    ("https://user:token@github.example.org/o/r/", None, ("github", "github.example.org", "o/r")),
    ("ssh://git@ssh.github.com:443/o/r.git", None, ("github", "github.com", "o/r")),
    ("short:o/r", None, ("github", "github.com", "o/r")),
    ("https://gitlab.com/a/b/c.git", None, ("gitlab", "gitlab.com", "a/b/c")),
    ("git@code.example.org:a/b/c", "gitlab", ("gitlab", "code.example.org", "a/b/c")),
    ("ssh://git@codeberg.org:2222/o/r", None, ("gitea", "https://codeberg.org", "o/r")),
    ("http://t@example.org:3000/git/o/r", "gitea", ("gitea", "http://example.org:3000/git", "o/r")),
    ("https://example.org/o/r", None, "set `forge`"),
    ("../folder/r.git", "github", "on no forge"),
]


async def test_the_forge_is_found_from_the_address(repo, monkeypatch):
    for name in ("GITEA_TOKEN", "GITEA_URL"):
        monkeypatch.delenv(name, raising=False)
    found = await Repository.discover(repo)
    with pytest.raises(UsageError, match="git remote add"):
        await find_forge(found, "origin", None)
    git(repo, "config", "url.https://github.com/.insteadOf", "short:")
    for url, kind, expected in ADDRESSES:
        git(repo, "config", "remote.origin.url", url)
        if isinstance(expected, str):
            with pytest.raises(UsageError, match=expected):
                await find_forge(found, "origin", kind)
        else:
            assert await find_forge(found, "origin", kind) == ForgeAddress(*expected), url


@pytest.fixture
async def remote(repo, tmp_path):
    git(tmp_path, "clone", "--quiet", "--bare", repo, "remote.git")
    git(repo, "remote", "add", "origin", (tmp_path / "remote.git").as_uri())
    return Remote(await Repository.discover(repo), "origin", "main", ForgeAddress("gitea", "", ""))


async def test_a_push_only_adds_commits_to_its_one_branch(remote, repo, tmp_path):
    git(repo, "config", "remote.origin.mirror", "true")
    git(repo, "config", "push.followTags", "true")
    one, two = commit(repo, {"a": "1"}), commit(repo, {"a": "2"})
    git(repo, "tag", "--annotate", "--message=Mine", "mine", one)
    assert await remote.push("work", None, one)
    assert not await remote.push("work", None, two)
    assert await remote.push("work", one, two)
    for branch, old, new in (("work", two, one), ("main", None, two)):
        with pytest.raises(ForgeFault, match="change the base or drop commits"):
            await remote.push(branch, old, new)
    refs = git(tmp_path / "remote.git", "for-each-ref", "--format=%(refname)").split()
    assert refs == ["refs/heads/main", "refs/heads/work"]
    assert (await remote.fetch("work"))[1] == two


async def test_what_was_taken_out_of_the_remote_is_known(remote, repo, tmp_path):
    bare, before = tmp_path / "remote.git", git(repo, "rev-parse", "HEAD")
    leak = commit(repo, {"key": "secret"})
    git(repo, "push", "--quiet", "origin", "main", "main:work")
    work = commit(repo, {"a": "1"})

    async def found():
        return await taken_out(remote, "work", work, *await remote.fetch("work"))

    git(bare, "update-ref", "refs/heads/main", before)
    assert await found() == ()  # The branch still shows it to everyone.
    git(bare, "update-ref", "refs/heads/work", before)
    assert await found() == (leak,)
    git(bare, "update-ref", "-d", "refs/heads/work")
    assert await found() == (leak,)


@pytest.mark.slow
async def test_large_files_go_with_a_push_though_hooks_are_off(remote, repo, tmp_path):
    await remote.fetch()
    git(repo, "lfs", "install", "--local")
    write(repo, {".gitattributes": "*.bin filter=lfs -text\n"})
    assert await remote.push("work", None, commit(repo, {"a.bin": "large"}))
    stored = [path for path in (tmp_path / "remote.git/lfs/objects").rglob("*") if path.is_file()]
    assert [path.read_text() for path in stored] == ["large"]


@pytest.mark.slow
async def test_a_submodules_commit_that_is_only_here_is_not_pointed_to(remote, repo, tmp_path):
    library = make_repo(tmp_path / "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", library, "lib")
    added = commit(repo, {})
    assert await remote.push("work", None, added)
    identity = ("-c", "user.name=Agent", "-c", "user.email=agent@example.com")
    git(repo / "lib", *identity, "commit", "--quiet", "--allow-empty", "-m", "Only here")
    git(repo, "commit", "--quiet", "--all", "-m", "Move the library")
    with pytest.raises(ForgeFault, match="submodule") as refused:
        await remote.push("work", added, git(repo, "rev-parse", "HEAD"))
    assert not refused.value.transient
