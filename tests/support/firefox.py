"""Real Firefox, driven through Marionette, since Playwright drives only its own patched build."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager
from itertools import count

from tests.support.browser import program_named
from tests.support.scenario import wait_until

PREFERENCES = {
    "marionette.port": 0,
    # No name resolves, so the browser's own traffic goes nowhere.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
}


class Firefox:
    """A message is its length, a colon, and JSON. Each command waits for its answer."""

    def __init__(self, connection):
        self._stream, self._ids = connection.makefile("rwb"), count(1)
        self._receive()
        self.send("NewSession", timeouts={"implicit": 60_000})
        self.send("SetWindowRect", width=1280, height=800)

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def send(self, command, **parameters):
        body = json.dumps([0, next(self._ids), f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(body), body))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, (command, parameters, error["message"])
        return result.get("value") if isinstance(result, dict) else result

    def find(self, selector):
        """Waits for it."""
        [element] = self.send("FindElement", using="css selector", value=selector).values()
        return element

    def click(self, selector):
        self.send("ElementClick", id=self.find(selector))

    def type(self, selector, text):
        self.send("ElementSendKeys", id=self.find(selector), text=text)

    def text(self, selector):
        return self.send("GetElementText", id=self.find(selector))

    def evaluate(self, expression):
        return self.send("ExecuteScript", script=f"return {expression}")


@contextmanager
def firefox(folder):
    program, profile = program_named("firefox-esr", "firefox"), folder / "profile"
    profile.mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    argv = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    env, quiet = {"PATH": os.environ["PATH"], "HOME": str(folder)}, subprocess.DEVNULL
    with subprocess.Popen(argv, env=env, stdout=quiet, stderr=quiet) as process:
        try:
            port = profile / "MarionetteActivePort"
            wait_until(lambda: port.exists() and port.read_text(), 120)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), 120) as connection:
                yield Firefox(connection)
        finally:
            process.terminate()
