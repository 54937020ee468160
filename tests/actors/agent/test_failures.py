"""The kind of failure in an error, in the words of the providers and the CLIs."""

import pytest

from sandreel.actors.agent.adapters import FACTORIES
from tests.actors.agent.dialects import fail, hear

QUOTA = "You exceeded your current quota, please check your plan and billing details. For more"
ERRORS = {
    "auth": [
        '{"error":{"code":400,"message":"API key not valid. Please pass a valid API key."}}',
        "400 You have reached your specified API usage limits.",
        "400 Your credit balance is too low to access the Anthropic API.",
        "Your workspace is out of credits. Add credits to continue.",
        "You hit your spend cap set in your workspace. Increase your spend cap to continue.",
        "429 Your project has exceeded its monthly spending cap.",
        "Quota exceeded. Check your plan and billing details.",
        f"429 {QUOTA} information on this error, read the docs: https://platform.openai.com/docs",
        "402 Payment required",
    ],
    "context": [
        "Prompt is too long",
        "400 prompt is too long: 210000 tokens > 200000 maximum",
        "400 input length and `max_tokens` exceed context limit: 197000 + 21333 > 200000",
        "Codex ran out of room in the model's context window. Start a new thread.",
        "Your input exceeds the context window of this model.",
        "400 This model's maximum context length is 128000 tokens.",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "400 prompt token count of 131000 exceeds the limit of 128000",
        "413 Request Entity Too Large",
    ],
    "rate_limit": [
        f"{QUOTA} information on this error, head to: https://ai.google.dev/gemini-api/docs",
        "You\u2019ve hit your usage limit. Visit the settings to purchase more credits",
        "429 Too many input tokens a minute. Reduce the length of the messages, or wait.",
    ],
    "agent": ["400 tools.0.name: String too long", "404 No such model"],
}


@pytest.mark.parametrize(
    ("kind", "error"), [(kind, error) for kind in ERRORS for error in ERRORS[kind]]
)
def test_an_error_has_the_same_kind_from_every_cli(kind, error):
    kinds = {name: hear(name, fail(name, error), exit_code=1).failure.kind for name in FACTORIES}
    assert kinds == dict.fromkeys(FACTORIES, kind)
