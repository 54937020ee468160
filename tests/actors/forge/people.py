"""What people and CI do on a forge, in the same words for the real Gitea and for the mocks."""

import json
import urllib.request
from base64 import b64encode

from sandreel.events.spec import ForgeAddress
from tests.support.gitea import eventually

WORKFLOW = "on: push\njobs:\n  tests:\n    runs-on: here\n    steps: [{run: make}]\n"


class OnMock:
    def __init__(self, kind, mock):
        self._mock, self.address = mock, ForgeAddress(kind, mock.host, mock.path)

    def log_in_as(self, user):
        self._mock.login = user

    def make_private(self):
        """The mock answers nobody without a token anyway."""

    def push(self, branch):
        return self._mock.head

    def propose_from_a_fork(self, branch):
        self._mock.add_pull(branch, fork=True)

    def is_draft(self, number):
        return self._mock.pulls[number - 1].draft

    def close(self, number):
        self._mock.pulls[number - 1].state = "closed"

    def squash(self, number):
        self._mock.pulls[number - 1].state = "merged"
        return self._mock.squash

    def comment(self, number, user, text):
        self._mock.add_note(number, "comment", user, text)

    def review(self, number, user, summary, on_line, *, pending=False, settled=False):
        review = self._mock.add_note(number, "review", user, summary, pending=pending)
        self._mock.add_note(number, "line", user, on_line, review, resolved=settled)

    def fail_a_job(self, branch, log):
        self._mock.jobs += [("lint", None), ("docs", None), ("tests", log)]


class OnGitea:
    def __init__(self, gitea, monkeypatch):
        self._gitea, self._api, self._monkeypatch = gitea, gitea.api, monkeypatch
        self.address = ForgeAddress("gitea", gitea.url, gitea.path)

    def log_in_as(self, user):
        self._monkeypatch.setenv("GITEA_TOKEN", self._gitea.tokens[user])

    def make_private(self):
        self._api("PATCH", private=True)

    def push(self, branch):
        files = [{"operation": "create", "path": "a.txt", "content": b64encode(b"a\n").decode()}]
        made = self._api("POST", "contents", files=files, branch="main", new_branch=branch)
        return made["commit"]["sha"]

    def propose_from_a_fork(self, branch):
        fork = self._api("POST", "forks", "stranger")["full_name"]
        self._api(
            "POST", f"/repos/{fork}/contents/b.txt", "stranger", content="Yg==", branch=branch
        )
        self._api("POST", "pulls", "stranger", head=f"stranger:{branch}", base="main", title="Mine")

    def is_draft(self, number):
        return self._api("GET", f"pulls/{number}")["draft"]

    def close(self, number):
        self._api("PATCH", f"pulls/{number}", state="closed")

    def squash(self, number):
        return self._gitea.merge(number, delete_branch_after_merge=True)

    def comment(self, number, user, text):
        self._api("POST", f"issues/{number}/comments", user, body=text)

    def review(self, number, user, summary, on_line, *, pending=False, settled=False):
        comments = [{"path": "a.txt", "new_position": 1, "body": on_line}]
        event, path = "PENDING" if pending else "REQUEST_CHANGES", f"pulls/{number}/reviews"
        review = self._api("POST", path, user, body=summary, event=event, comments=comments)
        if settled:  # Its API cannot resolve a thread.
            self._api("POST", f"{path}/{review['id']}/dismissals", message="")

    def fail_a_job(self, branch, log):
        """As a runner of Gitea Actions would."""
        token = self._api("POST", "actions/runners/registration-token")["token"]
        runner = self._as_runner({}, "Register", name="r", token=token, labels=["here"])["runner"]
        commit = self._gitea.commit({".gitea/workflows/ci.yml": WORKFLOW}, branch)
        task = eventually(lambda: self._as_runner(runner, "FetchTask").get("task"))["id"]
        now = "2026-01-01T00:00:00Z"
        rows = [{"time": now, "content": line} for line in log.splitlines()]
        self._as_runner(runner, "UpdateLog", taskId=task, rows=rows, noMore=True)
        state = {"id": task, "result": "RESULT_FAILURE", "stoppedAt": now}
        self._as_runner(runner, "UpdateTask", state=state)
        for name in ("lint", "docs"):
            self._api("POST", f"statuses/{commit}", state="success", context=name)

    def _as_runner(self, runner, call, **fields):
        headers = {f"x-runner-{key}": runner[key] for key in ("uuid", "token") if runner}
        request = urllib.request.Request(
            f"{self._gitea.url}/api/actions/runner.v1.RunnerService/{call}",
            json.dumps(fields).encode(),
            {"Content-Type": "application/json", **headers},
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)
