"""What recording a model call costs, in time and in bytes."""

import functools
import json
import random
import statistics
import time

import httpx2
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import ChatOpenAI
from openai import OpenAI

from benchmarks.harness import report, spans_of
from burr_core import action
from burr_core.persistence import SQLitePersister
from burr_otel import OTelHook
from examples.reference.corpus import passage
from tests.otel.captured import wire_sizes
from tests.sdks.server import MockModels, Reply
from tests.support import looping

MESSAGE_BYTES = 500
SYSTEM = {"role": "system", "content": passage(random.Random(1), "en", 2000)}
ANSWER = passage(random.Random(2), "en", MESSAGE_BYTES)
ROUNDS_BY_MESSAGES = {20: 100, 200: 100, 2000: 30}


def _texts(count, seed=0):
    rng = random.Random(seed)
    return [f"{passage(rng, 'en', MESSAGE_BYTES)} ({number})" for number in range(count)]


def _as_dict(number, text):
    return {"role": ("user", "assistant")[number % 2], "content": text}


def _as_langchain(number, text):
    return (HumanMessage, AIMessage)[number % 2](text)


@functools.cache
def _response(is_streamed):
    """Return the content type and the body with which the mock gives `ANSWER`."""
    request = {"model": "gpt-4o-mini", "messages": [SYSTEM], "stream": is_streamed}
    with MockModels(Reply(ANSWER)) as mock, httpx2.Client(trust_env=False) as client:
        response = client.post(f"{mock.url}/v1/chat/completions", json=request)
    return {"content-type": response.headers["content-type"]}, response.content


def _timed_turn(messages, as_message, is_streamed, mode):
    """Take a conversation's last two steps, and return the processor time of the second in ms.

    The requests are encoded beforehand and answered in memory. An SDK's own time is many times
    ours, and its noise would hide ours.
    """
    texts = _texts(messages + 2, random.getrandbits(32))
    headers, content = _response(is_streamed)
    texts[-3::2] = [ANSWER, ANSWER]
    history = [_as_dict(*numbered) for numbered in enumerate(texts)]
    bodies = [
        json.dumps({"model": "gpt-4o-mini", "messages": [SYSTEM, *history[:end]]}).encode()
        for end in (-3, -1)
    ]
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(200, headers=headers, content=content)
    )
    client = httpx2.Client(transport=transport)

    @action(["history"], ["history"])
    def chat(state):
        client.post("http://127.0.0.1/v1/chat/completions", content=bodies.pop(0))
        start = len(state["history"])
        new = [as_message(number, texts[number]) for number in (start, start + 1)]
        return state.extend(history=new)

    state = {"history": [as_message(*numbered) for numbered in enumerate(texts[:-4])]}
    app = looping(chat, state=state, hooks=[OTelHook(record_calls=mode)]).build()
    app.step()
    start = time.thread_time()
    app.step()
    return (time.thread_time() - start) * 1000


def recording():
    """Milliseconds that recording adds to a step with one model call"""
    for label, as_message, is_streamed in (
        ("dicts", _as_dict, False),
        ("LangChain's messages", _as_langchain, False),
        ("dicts, streamed answer", _as_dict, True),
    ):
        for messages, rounds in ROUNDS_BY_MESSAGES.items():
            turn = functools.partial(_timed_turn, messages, as_message, is_streamed)
            pairs = [(turn("models"), turn("none")) for _ in range(rounds)]
            added = statistics.median(recorded - bare for recorded, bare in pairs)
            report(f"{label}, {messages:,} messages", added, "ms")
            report("  the step without recording", statistics.median(b for _, b in pairs), "ms")


def _chat_actions(url):
    client = OpenAI(base_url=url, api_key="unused")
    model = ChatOpenAI(model="gpt-4o-mini", base_url=url, api_key="unused")

    @action(["history"], ["history"])
    def with_openai(state, text):
        history = [*state["history"], {"role": "user", "content": text}]
        answer = client.chat.completions.create(model="gpt-4o-mini", messages=[SYSTEM, *history])
        reply = {"role": "assistant", "content": answer.choices[0].message.content}
        return state.update(history=[*history, reply])

    @action(["history"], ["history"])
    def with_langchain(state, text):
        history = [*state["history"], HumanMessage(text)]
        return state.update(history=[*history, model.invoke([SYSTEM, *history])])

    return {"openai, dicts": with_openai, "LangChain": with_langchain}


def conversation_bytes():
    """Span bytes per turn, in a conversation that is loaded from its checkpoint at every turn"""
    texts = _texts(400)
    with MockModels(lambda request: Reply(texts.pop())) as mock:
        for label, chat in _chat_actions(f"{mock.url}/v1").items():
            texts[:] = _texts(400)
            with SQLitePersister(":memory:", compact=True) as store:
                store.initialize()
                sizes = []
                for _ in range(200):
                    app = looping(chat, store, state={"history": []}, hooks=[OTelHook()]).build()
                    spans = spans_of(lambda app=app: app.step({"text": texts.pop()}))
                    sizes.append(sum(wire_sizes(spans)))
            for turn in (10, 100, 200):
                mean = statistics.mean(sizes[turn - 5 : turn])
                report(f"{label}, at {2 * turn} messages", mean, "bytes")
