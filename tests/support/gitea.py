"""A real Gitea on loopback: one server for all of a session's workers, a repository for each test.

    def test_it(gitea):
        sandreel.run_sync(cwd=gitea.clone(), strategy=PullRequest(), ...)
        [pull] = gitea.api("GET", "pulls")

`owner` administers each repository, `dev` and `reviewer` may write to it, and `stranger` may read.
Sandreel is `dev`. Only the owner may push to main.
"""

import fcntl
import json
import os
import pwd
import secrets
import socket
import subprocess
import tempfile
import time
import urllib.request
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.repos import git
from tests.support.tools import tools

PASSWORD = "only-for-this-test"
_SETTINGS = """
RUN_USER = {user}
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = 2
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[repository]
DEFAULT_BRANCH = main
[log]
LEVEL = Warn
"""
# Each worker shares a lock on `users`, so this gets it when the last has ended, however that was.
_KEEPER = """
users=$1 state=$2 folder=$3; shift 3
"$@" >"$folder/output" 2>&1 &
exec 3<"$users"; flock 3
rm -f "$state"; kill -s KILL $!; wait; rm -rf "$folder"
"""
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _call(url, method, login, fields=None):
    headers = {"Authorization": login, "Content-Type": "application/json"}
    body = None if method == "GET" else json.dumps(fields or {}).encode()
    with _direct.open(urllib.request.Request(url, body, headers, method=method), timeout=60) as got:
        return json.loads(got.read() or "null")


def eventually(look):
    """Gitea deals with a push, and works out whether it merges, after it has answered."""
    deadline = time.monotonic() + 90
    while True:
        with suppress(OSError):
            if found := look():
                return found
        assert time.monotonic() < deadline, look()
        time.sleep(0.3)


def _start(users, state):
    programs = tools("forges")
    folder = Path(
        tempfile.mkdtemp(prefix="sandreel-gitea-", dir=os.environ.get("PYTEST_DEBUG_TEMPROOT"))
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    account = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")  # Never root.
    (folder / "app.ini").write_text(
        _SETTINGS.format(user=account.pw_name, folder=folder, port=port)
    )
    argv = [programs / "gitea", "--config", folder / "app.ini", "--work-path", folder]
    if not os.getuid():
        for path in (folder, folder / "app.ini"):
            os.chown(path, account.pw_uid, account.pw_gid)
        ids = (f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups")
        argv = ["setpriv", *ids, *argv]
    env = {"PATH": f"{programs}:/usr/bin:/bin", "HOME": str(folder), "USER": account.pw_name}
    env["GOGC"] = "800"  # Each push starts the program three times more, as its hooks.
    options = {"env": env, "cwd": folder, "stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    keeper = ["sh", "-c", _KEEPER, "sh", users, state, folder, *argv, "web"]
    subprocess.run(["setsid", "--fork", *keeper], stderr=subprocess.DEVNULL, check=True, **options)
    url = f"http://127.0.0.1:{port}"
    eventually(lambda: _call(f"{url}/api/v1/version", "GET", ""))
    first = ("--username=owner", f"--password={PASSWORD}", "--email=owner@example.com", "--admin")
    create = ("admin", "user", "create", "--must-change-password=false")
    subprocess.run([*argv, *create, *first], check=True, **options)
    tokens = {}
    for name in ("owner", "dev", "reviewer", "stranger"):
        if name != "owner":
            user = {"username": name, "password": PASSWORD, "email": f"{name}@example.com"}
            user["must_change_password"] = False
            _call(f"{url}/api/v1/admin/users", "POST", f"token {tokens['owner']}", user)
        login = f"Basic {b64encode(f'{name}:{PASSWORD}'.encode()).decode()}"
        scopes = ["write:repository", "write:issue"] if name == "dev" else ["all"]
        wanted = {"name": "tests", "scopes": scopes}
        tokens[name] = _call(f"{url}/api/v1/users/{name}/tokens", "POST", login, wanted)["sha1"]
    state.write_text(json.dumps({"url": url, "tokens": tokens}))


@pytest.fixture(scope="session")
def gitea_server(tmp_path_factory):
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    state = shared / "gitea.json"
    with (shared / "gitea.users").open("w") as users:
        with (shared / "gitea.gate").open("w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            fcntl.flock(users, fcntl.LOCK_SH)
            if not state.exists():
                _start(users.name, state)
        yield json.loads(state.read_text())


@dataclass
class Hosted:
    """A repository on the server. Its lists come two items to a page."""

    url: str
    tokens: dict
    path: str
    folder: Path

    def api(self, method, path="", user="owner", **fields):
        """`path` is below the repository's, unless it begins with a slash."""
        path = path if path.startswith("/") else f"/repos/{self.path}/{path}".rstrip("/")
        return _call(f"{self.url}/api/v1{path}", method, f"token {self.tokens[user]}", fields)

    def pulls(self):
        """All of them, oldest first."""
        found, page = [], 1
        while more := self.api("GET", f"pulls?state=all&page={page}"):
            found, page = found + more, page + 1
        return sorted(found, key=lambda pull: pull["number"])

    def clone(self, name="repo", *flags, user="dev"):
        """A clone whose git has that user's credentials."""
        helper = f"!f() {{ echo username={user}; echo password={self.tokens[user]}; }}; f"
        settings = {"credential.helper": helper, "user.name": user, "user.email": "u@example.com"}
        config = [f"--config={key}={value}" for key, value in settings.items()]
        git(self.folder, "clone", "--quiet", *config, *flags, f"{self.url}/{self.path}.git", name)
        return self.folder / name

    def commit(self, files, branch="main", message="Change files", user="owner"):
        """Add new files to a branch, as someone else's work. Only the owner may on main."""
        encoded = {path: b64encode(text.encode()).decode() for path, text in files.items()}
        changes = [{"operation": "create", "path": p, "content": c} for p, c in encoded.items()]
        made = self.api("POST", "contents", user, files=changes, branch=branch, message=message)
        return made["commit"]["sha"]

    def merge(self, number, how="squash", **fields):
        """Returns the commit that it made on the base."""
        eventually(lambda: self.api("POST", f"pulls/{number}/merge", Do=how, **fields) or True)
        return self.api("GET", f"pulls/{number}")["merge_commit_sha"]


@pytest.fixture
def gitea(gitea_server, tmp_path, monkeypatch):
    """A new repository with a README.md on main. GITEA_TOKEN is set."""
    name = f"project-{secrets.token_hex(4)}"
    hosted = Hosted(**gitea_server, path=f"owner/{name}", folder=tmp_path.resolve())
    hosted.api("POST", "/user/repos", name=name, auto_init=True, readme="Default")
    for user in ("dev", "reviewer"):
        hosted.api("PUT", f"collaborators/{user}", permission="write")
    only_owner = {"enable_push_whitelist": True, "push_whitelist_usernames": ["owner"]}
    hosted.api("POST", "branch_protections", rule_name="main", enable_push=True, **only_owner)
    monkeypatch.setenv("GITEA_TOKEN", hosted.tokens["dev"])
    return hosted
