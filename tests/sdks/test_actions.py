"""Actions as people write them: streaming to the user, asking in parallel, parsing the answer."""

import asyncio

import pytest
from langchain_core.messages import HumanMessage
from pydantic_ai import Agent

from burr_core import action
from burr_otel.replay import replay
from tests.core.replies import Verdict
from tests.otel.captured import capturing, history_of
from tests.replay.recorded import findings
from tests.sdks.checks import ANSWER, assert_replays
from tests.sdks.clients import anthropic_sdk, langchain_sdk, openai_sdk, pydantic_ai_sdk
from tests.sdks.recording import Recorded, counted, record, wait
from tests.sdks.replies import Failure, Reply
from tests.sdks.structured import VERDICT, always_fine
from tests.support import looping

ASK = {"model": "m", "messages": [{"role": "user", "content": "Is it fine?"}]}


@pytest.mark.parametrize("is_async", [False, True])
def test_a_streaming_action_that_passes_the_model_s_stream_on(is_async, host, mock):
    mock.default = Reply(ANSWER)
    client, ask = openai_sdk.Chat(mock.url), ASK | openai_sdk.WITH_USAGE | {"stream": True}

    def talk(state):
        text = ""
        for chunk in client.sync.chat.completions.create(**ask):
            text += "".join(choice.delta.content or "" for choice in chunk.choices)
            yield {"text": text}, None
        client.converse("Give that a title.")
        yield {"text": text}, state.update(answer=text)

    async def async_talk(state):
        text = ""
        async for chunk in await client.aio.chat.completions.create(**ask):
            text += "".join(choice.delta.content or "" for choice in chunk.choices)
            yield {"text": text}, None
        await client.aconverse("Give that a title.")
        yield {"text": text}, state.update(answer=text)

    async def listen_async():
        _, stream = await app.astream_result(["work"])
        items = [item async for item in stream]
        await stream.get()
        return items

    work, spans = (
        host.streaming_action([], ["answer"])(async_talk if is_async else talk),
        capturing(),
    )
    app = looping(work, hooks=[spans.hook()], host=host).build()
    items = wait(listen_async()) if is_async else list(app.stream_result(["work"])[1])
    assert items[-1] == {"text": ANSWER}
    recorded = Recorded(spans)
    assert counted(recorded.model_calls) == list(map(vars, mock.usages))
    assert findings(replay(looping(work, host=host), recorded.history, "work")) == ["same"]
    assert len(mock.requests) == 2


@pytest.mark.parametrize("how", ["tasks", "streams", "threads"])
def test_calls_in_parallel(how, host, mock):
    mock.default = lambda request: Reply(f"About {request.json['messages'][-1]['content']}.")
    mock.script(Failure(429, retry_after=0.001))
    client, cities = openai_sdk.Chat(mock.url), ["Oslo", "Rome", "Lima", "Kyiv"]

    async def body(question):
        if how == "threads":
            return await asyncio.gather(*(asyncio.to_thread(client.converse, c) for c in cities))
        return await asyncio.gather(*(client.aconverse(c, how == "streams") for c in cities))

    recorded = record(body, host)
    assert recorded.answer == [f"About {city}." for city in cities]
    assert len(recorded.model_calls) == 5 and len(counted(recorded.model_calls)) == 4
    assert_replays(recorded, body, mock)


def with_chat(url):
    completions = openai_sdk.Chat(url).sync.chat.completions
    return lambda: completions.parse(**ASK, response_format=Verdict).choices[0].message.parsed


def with_responses(url):
    responses = openai_sdk.Chat(url).sync.responses
    return lambda: responses.parse(model="m", input="Hi", text_format=Verdict).output_parsed


def with_anthropic(url):
    messages = anthropic_sdk.Messages(url).sync.messages
    return lambda: messages.parse(**ASK, max_tokens=9, output_format=Verdict).parsed_output


def with_langchain(url):
    chat = langchain_sdk.LangChainOpenAI(url).chat.bound.with_structured_output(Verdict)
    return lambda: chat.invoke("Is it fine?")


def with_pydantic_ai(url):
    agent = Agent(pydantic_ai_sdk.PydanticAI(url).agent.model, output_type=Verdict)
    return lambda: agent.run_sync("Is it fine?").output


@pytest.mark.parametrize(
    "connect", [with_chat, with_responses, with_anthropic, with_langchain, with_pydantic_ai]
)
def test_a_structured_answer(connect, mock):
    mock.default = always_fine
    ask = connect(mock.url)
    recorded = record(lambda question: ask())
    assert recorded.answer == Verdict(**VERDICT)
    assert_replays(recorded, lambda question: ask(), mock)


def langchain_turn(url):
    chat = langchain_sdk.LangChainAnthropic(url).chat

    def turn(history):
        history = [*history, HumanMessage("And then?")]
        return [*history, chat.invoke(history)]

    return turn


def anthropic_turn(url):
    client = anthropic_sdk.Messages(url)

    def turn(history):
        history = [*history, {"role": "user", "content": "And then?"}]
        return [*history, {"role": "assistant", "content": client.stream(history)}]

    return turn


def responses_turn(url):
    client = openai_sdk.Responses(url)

    def turn(history):
        history = [*history, {"role": "user", "content": "And then?"}]
        return [*history, *client.ask(history).output]

    return turn


@pytest.mark.parametrize("connect", [langchain_turn, anthropic_turn, responses_turn])
def test_a_history_of_the_sdk_s_own_objects(connect, mock):
    mock.default = Reply(ANSWER, thinking="Let me see.")
    turn, spans = connect(mock.url), capturing()

    @action(reads=["history"], writes=["history"])
    def work(state):
        return state.update(history=turn(state["history"]))

    app = looping(work, state={"history": []}, hooks=[spans.hook()]).build()
    for _ in range(3):
        app.step()
    review = replay(looping(work), history_of(spans.finished), "work")
    assert findings(review) == ["same"] * 3
    assert len(mock.requests) == 3
