"""What a person sees and types, through a pseudo-terminal."""

import os
import pty
import select
import signal
import termios

import pytest

from tests.support.engines import LOCAL_KINDS, configure
from tests.support.processes import take_the_terminal
from tests.support.repos import write
from tests.support.scenario import agent_flags, cli, events, logs, spawn, wait_until


class Terminal:
    def __init__(self, repo, *args):
        self.keyboard, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (30, 120))
        self.settings, self.screen = termios.tcgetattr(self.device), ""
        self.process = spawn(
            repo,
            *args,
            env={"TERM": "xterm-256color"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.device),
            prepare=take_the_terminal,
        )

    def read(self):
        while select.select([self.keyboard], [], [], 0.02)[0]:
            self.screen += os.read(self.keyboard, 65536).decode(errors="replace")
        return self.screen

    def expect(self, text):
        wait_until(lambda: text in self.read())

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def status(self):
        wait_until(lambda: self.read() is not None and self.process.poll() is not None)
        return self.process.returncode

    def is_restored(self):
        return termios.tcgetattr(self.device) == self.settings


def test_a_run_shows_its_words_tools_and_time_and_ctrl_c_stops_it(repo):
    script = "say '[bold]words'; tool make; sleep 600"
    terminal = Terminal(repo, "run", "--prompt", "Go.", "--max-iterations", 4, *agent_flags(script))
    for text in ("[bold]words", "Bash: make", "working", "1/4", "0:01"):
        terminal.expect(text)
    terminal.type("\x03")
    assert terminal.status() == 130 and "sandreel resume" in terminal.read()


def test_a_fleet_shows_a_table(repo):
    write(repo, {"p.md": "{{A}}", "t.csv": "A\n1\n2\n3\n"})
    flags = ("--max-parallel", 2, *agent_flags("spend 1 1234; tool make; sleep 600"))
    terminal = Terminal(repo, "fleet", "p.md", "--tasks", "t.csv", *flags)
    for text in ("task-2", "Bash: make", "idle", "2 running, 1 waiting", "tokens 2,468"):
        terminal.expect(text)
    terminal.type("\x03")
    assert terminal.status() == 130 and "0 of 3 runs" in terminal.read()


SESSION = """echo "got $SANDREEL_PROMPT"; stty size; trap 'stty size' WINCH; trap 'echo caught' INT
echo ready; until read -r line; do :; done; echo "$line" > typed"""


@pytest.mark.parametrize("kind", LOCAL_KINDS)
def test_interactive_asks_for_keys_and_hands_over_the_terminal(repo, kind):
    configure(repo, kind)
    write(repo, {"p.md": "task {{ID}}"})
    terminal = Terminal(repo, "interactive", "p.md", "--agent-command", SESSION, "--sandbox", kind)
    terminal.expect("Value for {{ID}}")
    terminal.type("42\n")
    for text in ("got task 42", "30 120", "ready"):
        terminal.expect(text)
    assert not terminal.is_restored()
    termios.tcsetwinsize(terminal.device, (40, 100))
    terminal.expect("40 100")
    terminal.type("\x03")
    terminal.expect("caught")
    terminal.type("hello\r")
    assert terminal.status() == 0 and terminal.is_restored()
    assert (repo / "typed").read_text() == "hello\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.crashes
def test_the_terminal_comes_back_whatever_happens(repo, number):
    flags = ("--agent-command", "echo ready; sleep 600", "--sandbox", "none")
    terminal = Terminal(repo, "interactive", *flags)
    terminal.expect("ready")
    terminal.process.send_signal(number)
    terminal.status()
    wait_until(terminal.is_restored)
    terminal.expect("\x1b[?25h")


def test_interactive_needs_a_terminal(repo):
    assert "needs a terminal" in cli(repo, "interactive", *agent_flags(":"), status=2).stderr
    assert logs(repo) == []


def test_a_secret_never_reaches_an_interactive_agents_argv(repo):
    flags = ("--prompt", "use token-0123456789", "--env", "A_TOKEN=token-0123456789")
    terminal = Terminal(repo, "interactive", *flags, *agent_flags(":"))
    assert terminal.status() == 1 and "cannot hold a secret" in terminal.read()


def test_a_screen_that_may_hold_a_secret_is_not_logged_and_a_late_ctrl_c_still_lands(repo):
    write(repo, {".sandreel/config.toml": "budget_usd = 5"})
    session = "touch a; printf 'token-01234\\r\\n56789'; read -r line; printf '<%s>' \"$line\""
    flags = ("--env", "A_TOKEN=token-0123456789", "--check", "echo checking; sleep 1")
    terminal = Terminal(
        repo, "interactive", *flags, "--agent-command", session, "--sandbox", "none"
    )
    terminal.expect("token-01234")
    terminal.type("a\x1ab\r")
    for text in ("<ab>", "check: echo"):
        terminal.expect(text)
    terminal.type("\x03")
    assert terminal.status() == 0 and (repo / "a").exists()
    assert {e.get("text", "") for e in events(logs(repo)[0], "CommandOutput")} == {"", "checking\n"}
