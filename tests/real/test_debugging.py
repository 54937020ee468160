"""docs/debugging.md, with real Claude Code in place of the script that imitates it."""

import re

import pytest

from tests.replay.test_walkthrough import PAGE, blocks, walk_through
from tests.support.clis import KEY
from tests.support.model import DONE, Script
from tests.support.repos import write

pytestmark = pytest.mark.slow
PARSER = "echo parser > parser.txt; git add .; git commit -qm 'Add the parser'"


class ByIteration(Script):
    first = Script(PARSER, closing="The parser is written.")

    def speaker(self, history):
        return self if "Last commit: Add the parser" in history else self.first


def test_the_walk_through_holds_with_claude_code(model, tmp_path, monkeypatch):
    model.script = ByIteration("make test", "Now the whole test suite.", DONE)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    config = f'model = "claude-opus-4-8"\nagent_options = {{ base_url = "{model.url}" }}\n'
    makefile = "test:\n\techo tests > tests.txt; sleep 12\n"
    write(folder := tmp_path / "project", {".sandreel/config.toml": config, "Makefile": makefile})

    sessions = "".join(blocks(PAGE, "console"))
    sessions = sessions.replace("--agent-command 'sh agent.sh' --agent-format", "--agent")
    sessions = sessions.replace("--sandbox none", "--sandbox bubblewrap")  # It refuses root.
    # A real CLI can be re-run, and reports its cost.
    sessions = re.sub(r"sandreel shell (\w+)", r"sandreel rerun \1 --iteration 2 --shell", sessions)
    sessions = sessions.replace("after 2 iterations\n", "after 2 iterations…\n")
    # Claude Code prints the call's output only as it is killed, and may exit before it has.
    sessions = re.sub(r"^  open tool .*\n", "\\g<0>…\n", sessions, flags=re.M)
    # A real tool call can take a second by itself, so the timeouts are six times as long.
    timeouts = r"(?:(?<=tool-timeout )|(?<=tool-timeout = )|(?<=tool-timeout: ))[13]\b|\b1(?= s\b)"
    sessions = re.sub(timeouts, lambda found: str(6 * int(found[0])), sessions)
    walk_through(folder, *blocks(PAGE, "sh"), sessions)
