"""One history of real runs, and ways to look at it."""

import json
from pathlib import Path
from types import SimpleNamespace

import sandreel
from sandreel.cli import invoke
from sandreel.replay.index import runs as index
from tests.support.scenario import events, run, scripted

RECORDINGS = Path(__file__).parents[2] / "data/recordings"
FORMATS = ("claude-code", "codex", "copilot", "gemini", "opencode", "pi")
LONG = "echo " + "x" * 300 + " && git push"
SUBAGENT = {
    "type": "assistant",
    "parent_tool_use_id": "t",
    "message": {"content": [{"type": "tool_use", "name": "Bash", "input": {"command": "sudo id"}}]},
}
TOKENS_ONLY = """echo '{"type":"turn.completed","usage":{"input_tokens":7,"output_tokens":3}}'"""


async def make_history(repo):
    (repo / "prompt.md").write_text("=SUM(A1) !`git {{WHAT}}`")
    wild = await run(
        repo,
        f"tool '{LONG}'; out ok; echo '{json.dumps(SUBAGENT)}'; out $MY_TOKEN; out $MY_TOKEN\n"
        "mkdir infra; work infra/main.tf; git rm -q infra/main.tf; git commit -qm Undo\n"
        "work a; fin $DONE 2",
        name="=1+1",
        prompt_file="prompt.md",
        prompt_args={"WHAT": "status"},
        hooks=["command -v sh"],
        env={"MY_TOKEN": "a-secret-value"},
    )
    fallback = sandreel.command(f"touch b; {TOKENS_ONLY}", format="codex")
    mixed = await run(
        repo,
        "fin partly 0.5; fail 429",
        supervision=sandreel.Supervision(max_restarts=1, backoff=0, fallback=[fallback]),
        strategy=sandreel.Branch("side"),
        check="true",
    )
    options = {"sandbox": sandreel.no_sandbox()}
    async with sandreel.fleet("night", cwd=repo) as fleet:
        alone = await fleet.run(agent=scripted("fin $DONE 0.25"), prompt="One.", **options)
        async with fleet.open_sandbox(**options) as box:
            warm = await box.run(agent=scripted("fin $DONE 0.125"), prompt="Two.")
            await box.exec("echo warm")
    (night,) = (
        one for one in index.Index(repo / ".sandreel/runs").runs() if one.last.name == "night"
    )
    return SimpleNamespace(
        repo=repo, wild=wild, mixed=mixed, alone=alone, warm=warm, fleet=night.id
    )


def log_of(root, run_id):
    return root / ".sandreel/runs" / run_id / "events.jsonl"


def rules(found):
    return [(one.run_id, one.rule) for one in found.findings]


def event_of(root, finding):
    return events(log_of(root, finding.run_id))[finding.seq - 1]


def command(capsys, *args, status=0):
    assert invoke(list(map(str, args))) == status
    return capsys.readouterr()


def cut(log, lines=1):
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:-lines]))
