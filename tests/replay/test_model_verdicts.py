"""The verdicts on steps that call a model's SDK directly, or make other HTTP requests."""

import asyncio
import concurrent.futures
import json
import sys
import uuid
from datetime import datetime

import httpx
import openai
import pytest
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI

from burr_core.visibility import trace
from burr_otel.replay import fork, replay, replay_case, save_case
from tests.hosts import APACHE
from tests.otel.captured import capturing, history_of, prose
from tests.replay.recorded import again, record
from tests.replay.test_calls import ASYNC, awaiting, calling
from tests.replay.test_verdicts import SAME, edited, writing
from tests.sdks.clients.pydantic_ai_sdk import PydanticAI
from tests.sdks.replies import Raw, Reply
from tests.sdks.server import MockModels
from tests.support import looping


@pytest.fixture
def mock():
    with MockModels(lambda request: Reply(request.json["messages"][-1]["content"])) as server:
        yield server


@pytest.fixture
def ask(mock):
    client = openai.OpenAI(base_url=f"{mock.url}/v1", api_key="unused")

    def ask(*texts, **options):
        messages = [{"role": "user", "content": text} for text in texts]
        reply = client.chat.completions.create(model="m", messages=messages, **options)
        return reply.choices[0].message.content

    return ask


def test_a_reworded_prompt_has_both_texts_at_the_deepest_pointer(mock, ask):
    history_texts = [prose(300, seed) for seed in range(200)]

    def asking(word):
        return writing(lambda: ask(*history_texts[:90], f"Be {word}.", *history_texts[90:]))

    history = record(asking("kind"))
    assert again(asking("kind"), history) == SAME
    [step] = replay(looping(asking("brief")), history, "work").steps
    [difference] = step.differences
    assert difference.subject == "/messages/90/content" and len(mock.requests) == 1
    assert (difference.change["old"], difference.change["value"]) == ("Be kind.", "Be brief.")


def test_the_order_of_keys_in_a_request_does_not_count(ask):
    def asking(**metadata):
        return lambda: ask("Hi", metadata=metadata)

    assert edited(asking(a="1", b="2"), asking(b="2", a="1"), writing) == "same"


def test_an_answer_that_repeats_a_new_id_and_a_prompt_with_the_time(mock, ask):
    def body():
        ticket = str(uuid.uuid4())
        answer = ask(f"It is {datetime.now()}.", f"Repeat {ticket}")
        return [ticket, answer, ticket in answer]

    assert again(writing(body), record(writing(body))) == SAME and len(mock.requests) == 1


def test_langchain_makes_up_a_message_id(mock):
    model = ChatOpenAI(model="m", base_url=f"{mock.url}/v1", api_key="unused")
    work = writing(lambda: [model.invoke([HumanMessage("Hi")]), *model.stream("Hello")])
    history = record(work)
    assert "lc_run-" in json.dumps(history.app("app").steps[0].diff)
    assert again(work, history) == SAME and len(mock.requests) == 2


def test_a_module_s_async_client_and_semaphore(mock):
    def module():
        client = openai.AsyncOpenAI(base_url=f"{mock.url}/v1", api_key="unused")
        limit = asyncio.Semaphore(2)

        async def ask(text):
            async with limit:
                messages = [{"role": "user", "content": text}]
                chunks = await client.chat.completions.create(
                    model="m", messages=messages, stream=True
                )
                return "".join([one.choices[0].delta.content or "" async for one in chunks])

        async def body():
            texts = [prose(400 - 90 * n, n) for n in range(4)]
            return [await one for one in asyncio.as_completed(map(ask, texts))]

        return awaiting(body)

    spans = capturing()
    app = looping(module(), hooks=[spans.hook()]).build()

    async def serve():
        for _ in range(5):
            await app.astep()

    asyncio.run(serve())
    assert again(module(), history_of(spans.finished)) == SAME * 5 and len(mock.requests) == 20


def test_model_calls_replay_on_apache_burr(mock, ask):
    def asking(text):
        return APACHE.action([], ["out"])(lambda state: state.update(out=ask(text)))

    history = record(asking("Hi"), app={"host": APACHE})
    assert again(asking("Hi"), history, APACHE) == SAME
    assert '"Hi" → "Ho"' in again(asking("Ho"), history, APACHE)[0]
    assert len(mock.requests) == 1


def test_a_step_that_was_recorded_without_its_model_calls(mock, ask, tmp_path):
    work = writing(lambda: ask("Hi"))
    history = record(work, record_calls="none")
    assert "recorded without its model calls" in again(work, history)[0]
    path = tmp_path / "case.json"
    save_case(history.app("app"), 0, path)
    older_case = json.loads(path.read_text())
    del older_case["record_calls"]
    path.write_text(json.dumps(older_case))
    assert replay_case(looping(work), path).verdict == "skipped" and len(mock.requests) == 1


def test_a_model_call_in_a_thread_without_the_context(mock, ask):
    def body():
        with concurrent.futures.ThreadPoolExecutor() as pool:
            return pool.submit(ask, "Hi").result()

    [finding] = again(writing(body), record(writing(body)))
    assert finding.startswith("skipped") and "copy_context" in finding
    assert len(mock.requests) == 1


def test_a_model_call_inside_a_marked_function_answers_nothing(mock, ask):
    marked = trace(external=True)(lambda text: ask(text))
    finding = edited(lambda: marked("Hi"), lambda: ask("Hi"), writing)
    assert finding == "makes a call of openai.chat.completions() that was not recorded"


def test_a_prompt_with_a_long_text_that_the_hook_hides(ask, store):
    def asking(task):
        return calling(lambda state: len(ask(f"{task}: {state['password']}", "Go")), ["password"])

    state = {"password": "correct horse battery staple and seven more words of it"}
    history = record(asking("Check"), state, app={"store": store})
    assert again(asking("Check"), history, store=store) == SAME
    [finding] = again(asking("Use"), history, store=store)
    assert '"Check: [REDACTED]" → "Use: [REDACTED]"' in finding
    # The replay does not know that this text, which is not in the state, is the one to hide.
    literal = writing(lambda: len(ask(f"Use: {state['password']}", "Go")))
    [finding] = again(literal, history)
    assert finding.startswith("skipped") and "repeats a text that the hook hides" in finding


@pytest.mark.skipif(
    sys.version_info < (3, 11),
    reason="The last pydantic-ai for Python 3.10 keeps token counts that spans do not rebuild.",
)
def test_a_history_of_pydantic_ai_has_measured_durations(mock, store):
    agent = PydanticAI(mock.url).agent
    archive = trace(external=True)(lambda messages, as_json: "saved")

    async def body():
        result = await agent.run("Hi")
        as_json = json.loads(result.all_messages_json())
        return [result.all_messages(), as_json, archive(result.all_messages(), as_json)]

    history = record(awaiting(body), mode=ASYNC, app={"store": store})
    assert again(awaiting(body), history) == again(awaiting(body), history, store=store) == SAME
    forked = fork(looping(awaiting(body)), history.app("app"), 0, "fork", store, before=True)
    assert (forked.stopped, forked.answered_calls, len(mock.requests)) == (None, 2, 1)


def test_other_requests(mock):
    mock.routes["/pay"] = Raw.json({"paid": True})

    def paying(amount, url=mock.url):
        return writing(lambda: httpx.post(f"{url}/pay", json={"amount": amount}).json())

    history = record(paying(1), record_calls="http")
    assert again(paying(1), history) == SAME
    assert again(paying(2), history) == ["http.post() is called with json/amount 1 → 2"]
    assert again(paying(1, mock.url.replace("127.0.0.1", "localhost")), history) == [
        "http.post() goes to localhost, where it went to 127.0.0.1"
    ]
    [finding] = again(paying(1), record(paying(1)))
    assert finding.startswith("skipped: The guard stopped") and "test_model_verdicts" in finding
    assert len(mock.requests) == 2


def test_a_request_with_a_redacted_container(mock):
    def posting(auth):
        return writing(lambda: httpx.post(f"{mock.url}/pay", json={"auth": auth}).status_code)

    history = record(posting({"scope": "read"}), record_calls="http")
    for auth in ({"scope": "admin"}, "admin"):
        assert again(posting(auth), history)[0].startswith("skipped: A list, a dict or an object")
