"""Whatever the real clients hand back is stored, and loads in a process that has called none."""

import json

import anthropic
import instructor
import openai
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

from burr_core import State
from burr_core.persistence import SQLitePersister
from tests.core.replies import Verdict, described
from tests.sdks.server import MockModels
from tests.sdks.structured import always_fine
from tests.support import run_python

SAID = [{"role": "user", "content": "Is it fine?"}]
ASK = {"model": "m", "messages": SAID}


def refusal(call, **arguments):
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)) as caught:
        call(**ASK | arguments | {"model": "refused"})
    return caught.value


def from_openai(url):
    client, tools = (
        openai.OpenAI(base_url=url, api_key="unused"),
        [openai.pydantic_function_tool(Verdict)],
    )
    chat, responses = client.chat.completions, client.responses
    with chat.stream(**ASK, response_format=Verdict) as stream:
        helped = [*stream, stream.get_final_completion()]
    with responses.stream(model="m", input="Hi", text_format=Verdict) as stream:
        events = [*stream, stream.get_final_response()]
    return {
        "plain": chat.create(**ASK),
        "parsed": chat.parse(**ASK, response_format=Verdict),
        "tools": [chat.create(**ASK, tools=tools), chat.parse(**ASK, tools=tools)],
        "chunks": [*chat.create(**ASK, stream=True), *chat.create(**ASK, tools=tools, stream=True)],
        "helped stream": helped,
        "response": responses.create(model="m", input="Hi"),
        "parsed response": responses.parse(model="m", input="Hi", text_format=Verdict),
        "response with tools": responses.parse(model="m", input="Hi", tools=tools),
        "response events": events,
        "embedding": client.embeddings.create(model="m", input="Hi", encoding_format="float"),
        "error": refusal(chat.create),
    }


def from_anthropic(url):
    messages, ask = (
        anthropic.Anthropic(base_url=url, api_key="unused").messages,
        ASK | {"max_tokens": 9},
    )
    tools = [{"name": "judge", "input_schema": Verdict.model_json_schema()}]
    helped = []
    for options in ({}, {"tools": tools}, {"output_format": Verdict}):
        with messages.stream(**ask, **options) as stream:
            helped += [*stream, stream.get_final_message()]
    return {
        "plain": messages.create(**ask),
        "parsed": messages.parse(**ask, output_format=Verdict),
        "tools": messages.create(**ask, tools=tools),
        "events": list(messages.create(**ask, stream=True)),
        "helped stream": helped,
        "error": refusal(messages.create, max_tokens=9),
    }


def from_instructor(url):
    client = instructor.from_openai(openai.OpenAI(base_url=url, api_key="unused"))
    claude = instructor.from_anthropic(anthropic.Anthropic(base_url=url, api_key="unused"))
    return {
        "parsed": client.create(**ASK, response_model=Verdict),
        "from anthropic": claude.create(**ASK, response_model=Verdict, max_tokens=9),
        "with completion": list(client.create_with_completion(**ASK, response_model=Verdict)),
        "several": client.create(**ASK, response_model=list[Verdict]),
        "streamed": list(client.create_iterable(**ASK, response_model=Verdict)),
        "partial": list(client.create_partial(**ASK, response_model=Verdict)),
    }


def from_langchain(url):
    found = {}
    for kind in (ChatOpenAI, ChatAnthropic):
        model = kind(model="m", base_url=url, api_key="unused")
        chunks = list(model.bind_tools([Verdict]).stream(SAID))
        found[kind.__name__] = {
            "plain": model.invoke(SAID),
            "text": model.invoke(SAID).text,
            "tools": model.bind_tools([Verdict]).invoke(SAID),
            "structured": model.with_structured_output(Verdict, include_raw=True).invoke(SAID),
            "chunks": [*model.stream(SAID), *chunks, sum(chunks[1:], chunks[0])],
            "generated": model.generate([[model.invoke(SAID)]]),
        }
    return found


LOAD = """
    import json, sys
    __import__(sys.argv[1])
    from burr_core.persistence import SQLitePersister
    from tests.core.replies import Verdict, described
    state = SQLitePersister("db").load(None, "app")["state"]
    parsed = state.get("parsed", Verdict(ok=True, reason="fine"))
    if sys.argv[1] == "openai":
        parsed = parsed.choices[0].message.parsed
    elif sys.argv[1] == "anthropic":
        parsed = parsed.parsed_output
    assert type(parsed) is Verdict and parsed.ok
    print(json.dumps(described(state.get_all())))
"""


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize(
    ("package", "call"),
    [
        ("openai", from_openai),
        ("anthropic", from_anthropic),
        ("instructor", from_instructor),
        ("langchain_core", from_langchain),
    ],
)
def test_replies_come_back_in_a_new_process(tmp_path, package, call, compact):
    with MockModels(always_fine) as mock:
        replies = call(mock.url)
    with SQLitePersister(tmp_path / "db", compact=compact) as store:
        store.initialize()
        store.save(None, "app", 0, "ask", State(), "completed")
        store.save(None, "app", 1, "ask", State(replies), "completed")
    assert json.loads(run_python(LOAD, tmp_path, package).stdout) == described(replies)
