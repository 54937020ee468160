"""GitHub's and GitLab's documented replies, for the real `gh` and `glab`.

The server is their proxy, so whatever they ask for comes here, and nothing leaves the machine.
Lists come two items to a page. The users are those of the Gitea fixture.
"""

import json
import os
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.tools import tools

TOKEN = "dummy-token-for-the-mock"
USERS = ("owner", "dev", "reviewer", "stranger")
PAGE = 2


@dataclass
class Pull:
    number: int
    branch: str
    base: str
    title: str
    body: str
    draft: bool = False
    state: str = "open"
    fork: bool = False
    notes: list = field(default_factory=list)


@dataclass
class Note:
    """`kind` is comment, review or line. One on a line belongs to a `review`."""

    id: int
    kind: str
    user: str
    body: str
    review: "Note | None" = None
    pending: bool = False
    resolved: bool = False

    @property
    def time(self):
        return f"2026-01-01T00:{self.id // 60:02}:{self.id % 60:02}Z"


class Mock(ThreadingHTTPServer):
    """`faults` are (method, reply) pairs, each used once in place of an answer."""

    head, squash = "a" * 40, "b" * 40

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pulls, self.jobs, self.faults, self.tunnels = [], [], [], []
        self.login, self.ids = "dev", count(1)

    def answer(self, method, url, headers, fields):
        if url.hostname == "logs.localhost":
            return 200, {"Content-Type": "text/plain"}, self.jobs[int(url.path[1:])][1]
        if TOKEN not in headers.get("Authorization", "") + headers.get("Private-Token", ""):
            return 401, {}, {"message": "Bad credentials"}
        if self.faults and self.faults[0][0] == method:
            return self.faults.pop(0)[1]
        query = dict(parse_qsl(url.query))
        for pattern, handle in self.routes().items():
            if found := re.fullmatch(pattern, f"{method} {url.path}"):
                reply = handle(*found.groups(), **query, **fields)
                return self._paged(url, query, reply) if "page" in query else reply
        return 404, {}, {"message": "Not Found"}

    def _paged(self, url, query, reply):
        status, headers, body = reply
        key = next(k for k in body if isinstance(body[k], list)) if isinstance(body, dict) else None
        items, page = body[key] if key else body, int(query["page"])
        if page * PAGE < len(items):
            following = url._replace(query=urlencode({**query, "page": page + 1})).geturl()
            headers = {**headers, "Link": f'<{following}>; rel="next"'}
        items = items[(page - 1) * PAGE : page * PAGE]
        return status, headers, {**body, key: items} if key else items

    def add_pull(self, branch, base="main", title="", body="", **more):
        self.pulls.append(Pull(len(self.pulls) + 1, branch, base, title, body, **more))
        return self.pulls[-1]

    def add_note(self, number, *args, **more):
        self.pulls[int(number) - 1].notes.append(note := Note(next(self.ids), *args, **more))
        return note

    def _is_open(self, branch):
        return any(p.branch == branch and p.state == "open" and not p.fork for p in self.pulls)

    def _notes(self, number, *kinds):
        return [note for note in self.pulls[int(number) - 1].notes if note.kind in kinds]


def _ok(body, status=200):
    return status, {}, body


class GitHubMock(Mock):
    host, path = "github.localhost", "owner/project"

    def routes(self):
        repo, n = f"/repos/{self.path}", r"(\d+)"
        return {
            f"GET {repo}": self._repository,
            f"GET {repo}/collaborators/([^/]+)/permission": self._permission,
            f"GET {repo}/pulls": self._list,
            f"POST {repo}/pulls": self._create,
            f"PATCH {repo}/pulls/{n}": self._update,
            f"POST {repo}/issues/{n}/comments": lambda number, body: _ok(
                self._note(self.add_note(number, "comment", self.login, body)), 201
            ),
            f"GET {repo}/issues/{n}/comments": lambda n, **_: self._listed(n, "comment"),
            f"GET {repo}/pulls/{n}/reviews": lambda n, **_: self._listed(n, "review"),
            f"GET {repo}/pulls/{n}/comments": lambda n, **_: self._listed(n, "line"),
            "POST /graphql": self._review_threads,
            f"GET {repo}/commits/{self.head}/check-runs": self._check_runs,
            f"GET {repo}/commits/{self.head}/status": lambda **_: _ok({"statuses": []}),
            f"GET {repo}/actions/jobs/{n}/logs": lambda job: (
                302,
                {"Location": f"http://logs.localhost/{job}"},
                "",
            ),
        }

    def _repository(self):
        # An app's token is told that it may do nothing.
        rights = {"pull": self.login != "app", "push": self.login in USERS[:3]}
        return _ok({"full_name": self.path, "archived": False, "permissions": rights})

    def _permission(self, login):
        if login not in USERS:
            return 404, {}, {"message": f"{login} is not a user"}
        return _ok({"permission": {"owner": "admin", "stranger": "read"}.get(login, "write")})

    def _pull(self, pull):
        merged = pull.state == "merged"
        return {
            "number": pull.number,
            "html_url": f"http://{self.host}/{self.path}/pull/{pull.number}",
            "state": "open" if pull.state == "open" else "closed",
            "title": pull.title,
            "body": pull.body or None,
            "draft": pull.draft,
            "merged_at": "2026-01-02T00:00:00Z" if merged else None,
            "merge_commit_sha": self.squash if merged else "c" * 40,
            "head": {"ref": pull.branch, "sha": self.head, "repo": {"id": 1 + pull.fork}},
            "base": {"ref": pull.base, "sha": "d" * 40, "repo": {"id": 1}},
        }

    def _list(self, head, state="open", **_):
        # The fork is the same owner's, as an organisation's may be.
        own = [pull for pull in reversed(self.pulls) if head == f"owner:{pull.branch}"]
        return _ok([self._pull(pull) for pull in own if state in ("all", pull.state)])

    def _create(self, head, base, title, body, draft):
        if self._is_open(head):
            errors = [{"message": f"A pull request already exists for owner:{head}."}]
            return 422, {}, {"message": "Validation Failed", "errors": errors}
        return _ok(self._pull(self.add_pull(head, base, title, body, draft=draft)), 201)

    def _update(self, number, body):
        (pull := self.pulls[int(number) - 1]).body = body
        return _ok(self._pull(pull))

    def _note(self, note):
        fields = {"id": note.id, "user": {"login": note.user}, "body": note.body}
        if note.kind == "review":
            sent = {} if note.pending else {"submitted_at": note.time}
            return fields | sent | {"state": "PENDING" if note.pending else "COMMENTED"}
        if note.kind == "line":
            fields |= {"path": "a.txt", "line": 1, "pull_request_review_id": note.review.id}
        return fields | {"created_at": note.time}

    def _listed(self, number, kind):
        return _ok([self._note(note) for note in self._notes(number, kind)])

    def _review_threads(self, query, variables):
        notes, at = self._notes(variables["number"], "line"), int(variables["after"] or 0)
        nodes = [
            {"isResolved": one.resolved, "comments": {"nodes": [{"fullDatabaseId": str(one.id)}]}}
            for one in notes[at : at + 1]
        ]
        info = {"hasNextPage": at + 1 < len(notes), "endCursor": str(at + 1)}
        threads = {"reviewThreads": {"pageInfo": info, "nodes": nodes}}
        return _ok({"data": {"repository": {"pullRequest": threads}}})

    def _check_runs(self, **_):
        runs = [
            {
                "id": number,
                "name": name,
                "conclusion": "failure" if log else "success",
                "app": {"slug": "github-actions"},
                "output": {"title": None, "summary": None, "text": None},
            }
            for number, (name, log) in enumerate(self.jobs)
        ]
        return _ok({"total_count": len(runs), "check_runs": runs})


class GitLabMock(Mock):
    host, path = "gitlab.localhost", "group/inner/project"

    def routes(self):
        project, n = "/api/v4/projects/(?:group%2Finner%2Fproject|1)", r"(\d+)"
        requests = f"{project}/merge_requests"
        return {
            f"GET {project}": lambda: _ok({"id": 1, "archived": False}),
            "GET /api/v4/user": lambda: _ok(self._user(self.login)),
            "GET /api/v4/users": lambda username: _ok(
                [self._user(username)] if username in USERS else []
            ),
            f"GET {project}/members/all/{n}": lambda user: _ok(
                {"access_level": (50, 30, 40, 20)[int(user)], "state": "active"}
            ),
            f"GET {requests}": self._list,
            f"POST {requests}": self._create,
            f"GET {requests}/{n}": lambda number: _ok(
                self._pull(self.pulls[int(number) - 1])
                | {"head_pipeline": {"id": 7, "project_id": 1} if self.jobs else None}
            ),
            f"PUT {requests}/{n}": self._update,
            f"GET {requests}/{n}/notes": self._listed,
            f"POST {requests}/{n}/notes": lambda number, body: _ok(
                self._note(self.add_note(number, "comment", self.login, body)), 201
            ),
            f"GET {project}/pipelines/7/jobs": self._jobs,
            f"GET {project}/jobs/{n}/trace": lambda job: (
                200,
                {"Content-Type": "text/plain"},
                self.jobs[int(job)][1],
            ),
        }

    def _user(self, name):
        return {"id": USERS.index(name), "username": name}

    def _pull(self, pull):
        return {
            "id": 1000 + pull.number,
            "iid": pull.number,
            "web_url": f"http://{self.host}/{self.path}/-/merge_requests/{pull.number}",
            "state": "opened" if pull.state == "open" else pull.state,
            "title": pull.title,
            "description": pull.body or None,
            "sha": self.head,
            "merge_commit_sha": None,
            "squash_commit_sha": self.squash if pull.state == "merged" else None,
            "source_project_id": 1 + pull.fork,
            "target_project_id": 1,
        }

    def _list(self, source_branch, **_):
        return _ok([self._pull(p) for p in reversed(self.pulls) if p.branch == source_branch])

    def _create(self, source_branch, target_branch, title, description):
        if self._is_open(source_branch):
            return 409, {}, {"message": ["Another open merge request already exists: !1"]}
        draft = title.startswith("Draft:")
        pull = self.add_pull(source_branch, target_branch, title, description, draft=draft)
        return _ok(self._pull(pull), 201)

    def _update(self, number, description):
        (pull := self.pulls[int(number) - 1]).body = description
        return _ok(self._pull(pull))

    def _note(self, note):
        fields = {"id": note.id, "body": note.body, "author": self._user(note.user)}
        if note.kind == "line":
            place = {"new_path": "a.txt", "new_line": 1, "old_line": None}
            fields |= {"position": place, "resolved": note.resolved}
        return fields | {"created_at": note.time, "system": note.kind == "system"}

    def _listed(self, number, sort="desc", **_):
        notes = [Note(0, "system", "dev", "added 1 commit"), *self.pulls[int(number) - 1].notes]
        sent = [self._note(note) for note in notes if not (note.review or note).pending]
        return _ok(sent if sort == "asc" else sent[::-1])

    def _jobs(self, scope, **_):
        jobs = [
            {"id": number, "name": name, "allow_failure": False}
            for number, (name, log) in enumerate(self.jobs)
            if bool(log) == (scope == "failed")
        ]
        return _ok([{"id": 99, "name": "optional", "allow_failure": True}, *jobs])


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        return body

    def do_GET(self):
        sent = self._body()
        is_json = "json" in self.headers.get("Content-Type", "")
        fields = json.loads(sent) if sent and is_json else {}
        url = urlsplit(self.path)
        status, headers, body = self.server.answer(self.command, url, self.headers, fields)
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        headers = {"Content-Type": "application/json", "Content-Length": len(data), **headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PUT = do_PATCH = do_GET

    def do_CONNECT(self):
        self.server.tunnels.append(self.path)
        self.send_error(403)


@contextmanager
def mock_forge(kind, folder, monkeypatch):
    """Puts `gh` and `glab` on the PATH, logged in to the mock and to nothing else."""
    (folder / "bin").mkdir(parents=True)
    for program in ("gh", "glab"):
        (folder / "bin" / program).symlink_to(tools("forges") / program)
    settings = f"telemetry: false\nhosts:\n  {GitLabMock.host}:\n    api_protocol: http\n"
    (folder / "config.yml").write_text(settings)
    (folder / "config.yml").chmod(0o600)
    with {"github": GitHubMock, "gitlab": GitLabMock}[kind]() as server:
        proxy = f"http://127.0.0.1:{server.server_address[1]}"
        env = {
            "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
            "GH_CONFIG_DIR": str(folder / "gh"),
            "GLAB_CONFIG_DIR": str(folder),
            "XDG_STATE_HOME": str(folder / "state"),
            "GH_TELEMETRY": "false",
            **dict.fromkeys(("GH_TOKEN", "GITLAB_TOKEN"), TOKEN),
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), ""),
        }
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
        assert server.tunnels == [], "a command tried to reach another host"
