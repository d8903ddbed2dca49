"""Embeddings are model calls too."""

import pytest
from langchain_openai import OpenAIEmbeddings

from tests.sdks.checks import assert_replays
from tests.sdks.clients import google_sdk, openai_sdk
from tests.sdks.clients.base import KEY
from tests.sdks.recording import QUESTION, counted, record

MODEL = "text-embedding-3-small"


def from_openai(**options):
    def connect(url):
        embeddings = openai_sdk.Chat(url).sync.embeddings
        return lambda text: embeddings.create(model=MODEL, input=text, **options).data[0].embedding

    return connect


def from_async_openai(url):
    embeddings = openai_sdk.Chat(url).aio.embeddings

    async def embed(text):
        return (await embeddings.create(model=MODEL, input=[text, "Hi"])).data[0].embedding

    return embed


def from_langchain(url):
    # Checking the length would download tiktoken's vocabulary.
    options = {"base_url": f"{url}/v1", "api_key": KEY, "check_embedding_ctx_length": False}
    return OpenAIEmbeddings(model=MODEL, **options).embed_query


def from_google(url):
    client = google_sdk.connect(url)

    def embed(text):
        answer = client.models.embed_content(model="gemini-embedding-001", contents=text)
        return answer.embeddings[0].values

    return embed


CLIENTS = {
    "base64": (from_openai(), "openai.embeddings"),
    "floats": (from_openai(encoding_format="float"), "openai.embeddings"),
    "long base64": (from_openai(dimensions=1536), "openai.embeddings"),
    "long floats": (from_openai(dimensions=1536, encoding_format="float"), "openai.embeddings"),
    "async": (from_async_openai, "openai.embeddings"),
    "langchain": (from_langchain, "openai.embeddings"),
    "google": (from_google, "gemini.batchEmbedContents"),
}


@pytest.mark.parametrize(("connect", "name"), CLIENTS.values(), ids=CLIENTS)
def test_an_embedding_is_recorded_counted_and_replayed(connect, name, mock, host):
    embed = connect(mock.url)
    recorded = record(embed, host)
    (call,) = recorded.calls
    assert call["function"] == name and QUESTION in str(call["arguments"])
    assert len(recorded.answer) in (8, 1536) and KEY not in recorded.exported
    assert counted(recorded.model_calls) == list(map(vars, mock.usages))
    assert_replays(recorded, embed, mock)


def test_another_text_is_a_change(mock):
    embed = from_openai()(mock.url)
    review = record(embed).review(lambda text: embed(f"query: {text}"))
    assert review.steps[0].verdict == "changed" and len(mock.requests) == 1
