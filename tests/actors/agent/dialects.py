"""Recorded streams, and the fewest lines in which each CLI says a thing."""

import json
from pathlib import Path

from sandreel.actors.agent.adapters import FACTORIES
from tests.support.streams import read

RECORDINGS = Path(__file__).parents[2] / "data" / "recordings"
EXIT_CODES = json.loads((RECORDINGS / "exit-codes.json").read_text())


def having(scenario):
    return sorted(path.parent.name for path in RECORDINGS.glob(f"*/{scenario}.jsonl"))


def recording(name, scenario):
    return (RECORDINGS / name / f"{scenario}.jsonl").read_bytes()


def play(name, scenario, **options):
    exit_code = EXIT_CODES.get(f"{name}/{scenario}", 0)
    return read(FACTORIES[name](), recording(name, scenario), exit_code, **options)


def lines(*events):
    return b"".join(json.dumps(event).encode() + b"\n" for event in events)


def hear(name, *events, **options):
    return read(FACTORIES[name](), lines(*events), **options)


def say(name, text):
    content = [{"type": "text", "text": text}]
    return {
        "claude-code": {"type": "assistant", "message": {"content": content}},
        "codex": {"type": "item.completed", "item": {"type": "agent_message", "text": text}},
        "gemini": {"type": "message", "role": "assistant", "content": text},
        "opencode": {"type": "text", "part": {"text": text}},
        "pi": {"type": "message_end", "message": {"role": "assistant", "content": content}},
        "copilot": {"type": "assistant.message", "data": {"content": text}},
    }[name]


def fail(name, text):
    stopped = {"role": "assistant", "stopReason": "error", "errorMessage": text}
    return {
        "claude-code": {"type": "result", "subtype": "success", "is_error": True, "result": text},
        "codex": {"type": "turn.failed", "error": {"message": text}},
        "gemini": {"type": "result", "status": "error", "error": {"message": text}},
        "opencode": {"type": "error", "error": {"data": {"message": text}}},
        "pi": {"type": "message_end", "message": stopped},
        "copilot": {"type": "session.error", "data": {"message": text}},
    }[name]
