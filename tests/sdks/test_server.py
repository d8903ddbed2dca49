"""The mock's answers fit the types of the SDKs that read them."""

import httpx
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.sdks.replies import Reply
from tests.sdks.server import MockModels

ASK = {"model": "m", "messages": [], "input": "Hi", "contents": []}
REPLY = Reply("Let me look.", [("search", {"query": "tea"})], "Hm.", cache_read=7, cache_write=3)


@pytest.mark.parametrize(
    ("path", "streams", "kind"),
    [
        ("/chat/completions", False, ChatCompletion),
        ("/chat/completions", True, ChatCompletionChunk),
        ("/responses", False, Response),
        ("/responses", True, ResponseStreamEvent),
        ("/messages", False, Message),
        ("/messages", True, RawMessageStreamEvent),
        ("/models/m:generateContent", False, GenerateContentResponse),
        ("/models/m:streamGenerateContent", True, GenerateContentResponse),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_answer_fits_the_sdk_s_type(path, streams, kind):
    with MockModels(REPLY, gzip=True) as mock:
        answer = httpx.post(mock.url + path, json=ASK | {"stream": streams})
    documents = [answer.text]
    if streams:
        lines = [line for line in answer.text.splitlines() if line.startswith("data: {")]
        documents = [line.removeprefix("data: ") for line in lines if '"ping"' not in line]
        assert len(documents) > 2
    adapter = TypeAdapter(kind)
    for document in documents:
        adapter.validate_json(document)
    assert answer.headers["content-encoding"] == "gzip" and len(mock.usages) == 1
