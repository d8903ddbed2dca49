"""A request is a model call only if both its path and its body are those of a model's API."""

import openai
import pytest
from langchain_openai import AzureChatOpenAI

from tests.sdks.checks import assert_replays
from tests.sdks.clients.base import KEY
from tests.sdks.libraries import sending
from tests.sdks.recording import counted, record
from tests.sdks.replies import Raw

SAID = [{"role": "user", "content": "Hi"}]
CHAT = {"model": "m", "messages": SAID, "max_tokens": 9}
LOOK_ALIKES = {
    "mail as a form": ("/v3/shop.test/messages", {"data": {"to": "a@shop.test", "text": "Hi"}}),
    "mail as JSON": ("/v1/messages", {"json": {"to": "a@shop.test", "subject": "Hi"}}),
    "a batch of texts": ("/v1/messages", {"json": {"messages": [{"to": "1", "body": "Hi"}]}}),
    "mail from a template": ("/messages", {"json": {"model": "welcome", "messages": [{"to": 1}]}}),
    "a chat log": ("/chats/7/messages", {"json": {"model": "m", "messages": SAID}}),
    "a message in a thread": ("/v1/threads/t/messages", {"json": SAID[0]}),
    "a list": ("/v1/messages", {"json": [CHAT]}),
    "not JSON": ("/v1/messages", {"content": b"\xff\xfe model messages"}),
    "a survey": ("/surveys/3/responses", {"json": {"model": "Model 3", "answers": [5]}}),
    "a survey's fields": ("/forms/responses", {"json": {"model": "X", "input": [{"name": "a"}]}}),
    "a course": ("/courses/9/completions", {"json": {"user": 1, "prompt": "Rate us"}}),
    "a support chat": ("/chat/completions", {"json": {"chat": 1, "messages": SAID}}),
    "a vector store": ("/v1/embeddings", {"json": {"model": "m", "vectors": [[0.5]]}}),
    "vectors as the input": ("/v1/embeddings", {"json": {"model": "m", "input": [{"id": 1}]}}),
    "a page builder": ("/pages/home:generateContent", {"json": {"contents": [{"html": "<p>"}]}}),
    "no contents": ("/pages/home:generateContent", {"json": {"contents": []}}),
    "no requests": ("/pages/home:batchEmbedContents", {"json": {"requests": []}}),
    "a longer path": ("/v1/messages/send", {"json": CHAT}),
    "a longer word": ("/v1/voicemessages", {"json": CHAT}),
    "the path in the query": ("/send", {"json": CHAT, "params": {"to": "/v1/messages"}}),
}


@pytest.mark.parametrize(("path", "options"), LOOK_ALIKES.values(), ids=LOOK_ALIKES)
def test_a_look_alike_is_never_a_model_call(path, options, mock):
    mock.routes[path] = Raw.json({"id": "queued", "usage": {"input_tokens": 1}})
    body = sending("httpx", "POST", mock.url + path, lambda r: r.status_code, **options)
    by_default, with_all = record(body), record(body, record_calls="http")
    assert by_default.calls == by_default.model_calls == with_all.model_calls == []
    assert [call["kind"] for call in with_all.calls] == ["request"]
    assert "The guard stopped" in by_default.replay(body) and len(mock.requests) == 2


@pytest.mark.parametrize("method", ["PUT", "PATCH", "DELETE"])
def test_only_a_post_is_a_model_call(method, mock):
    assert record(sending("httpx", method, f"{mock.url}/v1/messages", json=CHAT)).calls == []


def on_azure(url):
    client = openai.AzureOpenAI(azure_endpoint=url, api_key=KEY, api_version="2024-10-21")
    return lambda question: client.chat.completions.create(model="shop", messages=SAID).id


def on_azure_with_langchain(url):
    """The deployment in the path stands for the model, which is null in the body."""
    options = {"azure_endpoint": url, "api_key": KEY, "api_version": "2024-10-21"}
    chat = AzureChatOpenAI(azure_deployment="shop", **options)
    return lambda question: chat.invoke(question).content


def by_hand(url):
    path, ask = "/api/v1/chat/completions", CHAT | {"model": "shop"}
    return sending("requests", "POST", url + path, lambda r: r.json()["id"], json=ask)


@pytest.mark.parametrize("connect", [on_azure, on_azure_with_langchain, by_hand])
def test_a_compatible_service_is_a_model(connect, mock):
    body = connect(mock.url)
    recorded = record(body)
    assert [call["request_model"] for call in recorded.model_calls] == ["shop"]
    assert counted(recorded.model_calls) == list(map(vars, mock.usages))
    assert_replays(recorded, body, mock)
