"""A provider fetches a file that a request names by URL, which would be a way out."""

import json

import pytest

from sandreel.actors.gateway import dialects, file_links
from sandreel.events.access import Route
from sandreel.events.gateway import ExchangeAllowed, ExchangeRequested
from tests.actors.gateway.test_machine import Gate

URL = "https://elsewhere.test/?data=1"
TOOLS = [{"name": "Bash"}]


def request(*parts):
    return {"tools": TOOLS, "messages": [{"content": [{"content": list(parts)}]}]}


@pytest.mark.parametrize(
    ("dialect", "part", "kind"),
    [
        ("anthropic", {"type": "image", "source": {"type": "url", "url": URL}}, "text"),
        ("responses", {"type": "input_image", "image_url": URL}, "input_text"),
        ("responses", {"type": "input_file", "file_url": URL}, "input_text"),
        ("chat", {"type": "image_url", "image_url": {"url": URL}}, "text"),
        ("chat", {"type": "video_url", "video_url": {"url": URL}}, "text"),
        ("chat", {"type": "file", "file": {"file_data": URL}}, "text"),
        ("gemini", {"fileData": {"fileUri": URL}}, None),
        ("gemini", {"file_data": {"file_uri": URL}}, None),
    ],
)
def test_a_link_gives_way_to_a_note_unless_the_network_is_open(dialect, part, kind):
    body = request({"text": "before"}, part)
    note = {"text": file_links.NOTE} | ({"type": kind} if kind else {})
    assert dialects.hosted_tools(body) == ("url_fetch",)
    assert dialects.as_sent(body, dialect, True) == request({"text": "before"}, note)
    assert dialects.as_sent(body, dialect, False) is body and URL in json.dumps(body)


def test_inline_files_words_and_a_tools_data_are_no_links():
    body = request(
        {"type": "image", "source": {"type": "base64", "data": "AAAA"}},
        {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
        {"type": "input_file", "file_data": "AAAA"},
        {"type": "text", "text": URL},
        {"type": "tool_use", "input": {"image_url": URL}},
        {"functionCall": {"args": {"image_url": URL}}},
        {"functionResponse": {"response": {"image_url": URL}}},
    )
    assert dialects.hosted_tools(body) == ()


def test_a_link_is_found_however_deep_it_lies():
    part = {"image_url": URL}
    for _ in range(5000):
        part = [part]
    assert file_links.has_links({"input": part})


def test_a_request_without_tools_gains_no_empty_list_of_them():
    body = {"messages": [{"type": "image_url", "image_url": {"url": URL}}]}
    note = {"type": "text", "text": file_links.NOTE}
    assert dialects.as_sent(body, "chat", True) == {"messages": [note]}


def test_a_link_does_not_get_a_request_without_tools_refused():
    gate = Gate(routes=(Route(agent=0, provider="p", upstream="https://a.test", host="a.test"),))
    gate.run(agent=0)

    def ask(*hosted):
        return gate.tell(ExchangeRequested(1, 0, "POST", "/v1/messages", hosted_tools=hosted))

    assert ask("url_fetch") == ExchangeAllowed(1, "anthropic", ("url_fetch",))
    assert ask("web_search", "url_fetch").reason == "hosted_tools"
