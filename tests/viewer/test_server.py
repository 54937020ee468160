import http.client
import signal
import socket
import stat
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from sandreel.cli import invoke
from tests.support.scenario import finish, spawn, wait_until
from tests.viewer.conftest import serving


@pytest.fixture(scope="module")
def url(story):
    with serving(story.repo) as url:
        yield url


def ask(url, path="/", query=None, method="GET", **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.hostname, parts.port, timeout=60)
    try:
        connection.request(
            method, f"{path}?{parts.query if query is None else query}", None, headers
        )
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()
    finally:
        connection.close()


@pytest.mark.parametrize("path", ["/", "/api/overview"])
def test_only_the_token_and_our_own_host_name_get_an_answer(url, path):
    right = urlsplit(url).query
    assert ask(url, path)[0] == ask(url, path, Host="localhost:8000")[0] == 200
    for query in ("", "token=", right[:-1], f"{right}x", "token=%C3%A9%FF"):
        status, _, body = ask(url, path, query)
        assert status == 403 and "sandreel ui" in body and "shop" not in body
    for host in ("example.com", "localhost.example.com", "127.0.0.1:80@example.com", ""):
        assert ask(url, path, Host=host)[0] == 403


def test_it_is_read_only_and_keeps_the_token_to_itself(url):
    for method in ("POST", "PUT", "DELETE"):
        assert ask(url, "/api/overview", method=method)[0] == 405
    _, headers, body = ask(url)
    assert headers["Referrer-Policy"] == "no-referrer" and headers["Cache-Control"] == "no-store"
    assert "Set-Cookie" not in headers and "Access-Control-Allow-Origin" not in headers
    policy = headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    assert urlsplit(url).query.removeprefix("token=") not in body
    assert ask(url, "/api/run/..%2F..%2Fconfig.toml")[0] == 404


def test_a_document_that_has_not_changed_is_not_sent_again(url):
    version = ask(url, "/api/overview")[1]["ETag"]
    assert ask(url, "/api/overview", **{"If-None-Match": version})[::2] == (304, "")


def test_bad_input_gets_a_sentence(url, story, monkeypatch, capsys):
    monkeypatch.chdir(story.repo)
    for args, words in (
        (["--port", str(urlsplit(url).port)], "is in use"),
        (["--port", "70000"], "no port 70000"),
        (["nope"], "no run or log"),
    ):
        assert invoke(["ui", "--no-browser", *args]) == 2
        assert words in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_opens_an_archive_without_the_token_in_argv_and_ends_on_ctrl_c(story, tmp_path):
    archive, browser, seen = tmp_path / "run.zip", tmp_path / "browser", tmp_path / "argv"
    assert invoke(["export", str(story.log), "-o", str(archive)]) == 0
    browser.write_text(f'#!/bin/sh\necho "$@" > {seen}.new; mv {seen}.new {seen}\n')
    browser.chmod(0o700)
    process = spawn(tmp_path, "ui", archive, env={"BROWSER": str(browser)})
    try:
        url = process.stdout.readline().strip()
        assert f'"home": "{story.fleet}"' in ask(url)[2]
        assert '"state":"sealed"' in ask(url, f"/api/run/{story.rounding.run_id}")[2]
        sockets = psutil.Process(process.pid).net_connections()
        assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == ["127.0.0.1"]
        wait_until(seen.exists)
        file = Path(seen.read_text().strip().removeprefix("file://"))
        assert url in file.read_text() and stat.S_IMODE(file.stat().st_mode) == 0o600
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)):  # As a browser keeps one.
            process.send_signal(signal.SIGINT)
            assert len(finish(process, 130).stderr.splitlines()) == 1
        assert not file.exists()
    finally:
        process.kill()
