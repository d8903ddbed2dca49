"""External functions answer from the record."""

import asyncio
import contextvars
import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import numpy
import openai
import pytest
from langchain_core.tools import tool
from openai.types.chat import ChatCompletion
from pydantic import Field, create_model

from burr_core import State, action
from burr_core.parallelism import map_reduce_action
from burr_core.visibility import trace
from burr_otel import OTelHook
from tests.core.replies import Verdict
from tests.otel.captured import capturing, exported, history_of, prose, wire_sizes
from tests.replay.recorded import again, record
from tests.sdks.server import MockModels
from tests.sdks.structured import always_fine
from tests.support import MODES, looping

ASYNC = MODES[1]
KEY = "sk-" + "a1B2" * 8


@trace(external=True)
def shout(text, times=1):
    return text.upper() * times


def calling(body, reads=()):
    return action(list(reads), ["out"])(lambda state: state.update(out=body(state)))


def awaiting(body):
    async def work(state):
        return state.update(out=await body())

    return action([], ["out"])(work)


def test_arguments_count_however_they_are_passed():
    history = record(calling(lambda state: shout("hi")))
    assert again(calling(lambda state: shout(times=1, text="hi")), history) == ["same"]
    assert again(calling(lambda state: shout("hi", 2)), history) == [
        "shout() is called with times 1 → 2"
    ]


def schema(description):
    return create_model("Reply", ok=(bool, Field(description=description)))


@dataclasses.dataclass
class Prompt:
    text: str = dataclasses.field(repr=False)


def described(words):
    def handle(order: str):
        return order

    handle.__doc__ = words
    return handle


def passing(value):
    ask = trace(external=True)(lambda client, given: 1)
    return calling(lambda state: ask(object(), given=value))


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (schema("Is it fine?"), schema("Is it bad?")),
        ({"tools": [prose]}, {"tools": [capturing]}),
        ([tool(described("Looks it up."))], [tool(described("Deletes it."))]),
        (bytes(1000), bytes(999) + b"1"),
        ({"api_key": "hunter2-hunter2"}, {"api_key": None}),
    ],
    ids=["schema", "tools", "LangChain tools", "image", "secret"],
)
def test_arguments_that_are_not_plain_data(then, now):
    history = record(passing(then))
    assert again(passing(then), history) == ["same"]
    assert "is called with given" in again(passing(now), history)[0]


@pytest.mark.parametrize("value", [Prompt("Be kind"), numpy.ones(5000), iter([1])])
def test_an_argument_whose_data_is_not_recorded_is_skipped(value):
    assert "input_filterlist" in again(passing(value), record(passing(value)))[0]


def test_so_are_arguments_that_are_not_captured():
    ask = trace(external=True, capture_inputs=False)(lambda text: 1)
    work = calling(lambda state: ask("Be kind"))
    assert "capture_inputs=False" in again(work, record(work))[0]


def test_methods_of_one_name_are_told_apart():
    class Mail:
        @trace(external=True)
        def send(self):
            return 1

    class Money:
        @trace(external=True)
        def send(self):
            return 1

    history = record(calling(lambda state: Mail().send()))
    assert "Money.send()" in again(calling(lambda state: Money().send()), history)[0]


def test_more_calls_and_fewer():
    history = record(calling(lambda state: shout("a")))
    assert again(calling(lambda state: "A"), history) == ["makes fewer calls of shout()"]
    assert again(calling(lambda state: shout("a") and shout("a")), history) == [
        "makes a call of shout() that was not recorded"
    ]


def test_equal_calls_get_their_answers_in_order():
    answers = iter(range(3))
    roll = trace(external=True)(lambda: next(answers))
    work = calling(lambda state: [roll(), roll(), roll()])
    assert again(work, record(work)) == ["same"]


def test_a_reworded_prompt_shows_its_words_and_the_state_is_not_sent_twice():
    def answering(language):
        return calling(lambda state: len(shout(f"{state['text']} Use {language} here")), ["text"])

    state = {"text": prose(30_000)}
    [words] = again(answering("Spanish"), record(answering("French"), state))
    assert words.startswith("shout() is called with text") and "[-French-]{+Spanish+}" in words

    count = trace(external=True)(lambda messages: len(messages))
    state = {"history": [{"content": prose(2000, seed)} for seed in range(30)]}
    spans, work = capturing(), calling(lambda state: count(state["history"][5:]), ["history"])
    app = looping(work, state=state, hooks=[spans.hook()]).build()
    app.step()
    first = len(spans.finished)
    app.step()
    assert sum(wire_sizes(spans.finished[first:])) < 4000
    assert again(work, history_of(spans.finished)) == ["same", "same"]


def test_a_user_s_words_never_pass_for_a_reference():
    echo = trace(external=True)(lambda text: text)
    work = calling(
        lambda state: [echo("<as /text before the step>"), echo(state["text"])], ["text"]
    )
    assert again(work, record(work, {"text": prose(200)})) == ["same"]


def test_an_answer_is_recorded_before_the_action_edits_it():
    fetch = trace(external=True)(lambda: [1])
    work = calling(lambda state: (found := fetch(), found.append(2))[0])
    assert again(work, record(work, times=2)) == ["same", "same"]


def test_a_method_and_an_external_function_within_it():
    class Client:
        @trace(external=True)
        def ask(self, text):
            return shout(text) + "!"

    work = calling(lambda state: Client().ask("a"))
    assert again(work, record(work)) == ["same"]


def test_generators():
    @trace(external=True)
    def words():
        yield from ((n, "word") for n in range(150))
        return "done"

    @trace(external=True)
    async def async_words():
        for n in range(150):
            yield {n}

    async def gather():
        return [item async for item in async_words()]

    whole = calling(lambda state: list(words()))
    first = calling(lambda state: next(words()))
    assert again(whole, record(whole)) == again(first, record(first)) == ["same"]
    assert again(awaiting(gather), record(awaiting(gather), mode=ASYNC)) == ["same"]
    assert "left early" in again(whole, record(first))[0]


def test_calls_that_overlap_end_in_their_recorded_order():
    async def body():
        finished, second_is_done = [], asyncio.Event()

        @trace(external=True)
        async def fetch(name):
            if name == "first":
                await second_is_done.wait()
                await asyncio.sleep(0)
            second_is_done.set()
            return name

        async def note(name):
            finished.append(await fetch(name))

        await asyncio.gather(note("first"), note("second"))
        return finished

    history = record(awaiting(body), mode=ASYNC)
    assert history.app("app").steps[0].recorded_patches()[1].operations[0]["value"] == [
        "second",
        "first",
    ]
    assert again(awaiting(body), history) == ["same"]


def test_calls_in_threads_that_have_the_context():
    def body(state):
        with ThreadPoolExecutor(4) as pool:
            jobs = [pool.submit(contextvars.copy_context().run, shout, text) for text in "abcdefgh"]
        return [job.result() for job in jobs]

    assert again(calling(body), record(calling(body))) == ["same"]


class Refused(Exception):
    def __init__(self, code, *, hint):
        super().__init__(f"refused with {code}")
        self.code, self.hint = code, hint


@pytest.mark.parametrize(
    "error",
    [
        Refused(429, hint="wait"),
        KeyError("k"),
        OSError(2, "No file", "a.txt"),
        ValueError("long " * 99),
    ],
)
def test_a_recorded_error_is_raised_again(error):
    @trace(external=True)
    def fetch():
        raise error

    def careful(state):
        try:
            return fetch()
        except type(error) as caught:
            return [str(caught), vars(caught), getattr(caught, "errno", None)]

    careless = calling(lambda state: fetch())
    assert again(calling(careful), record(calling(careful))) == ["same"]
    assert again(careless, history := record(careless, fails=type(error))) == ["same"]
    assert again(calling(careful), history)[0].startswith("no longer fails")


SAID = {"model": "m", "messages": [{"role": "user", "content": "Is it fine?"}]}
SDK_CALLS = {
    "completion": lambda url: chat(url).create(**SAID),
    "tools": lambda url: chat(url).create(**SAID, tools=[openai.pydantic_function_tool(Verdict)]),
    "parsed": lambda url: chat(url).parse(**SAID, response_format=Verdict),
    "chunks": lambda url: list(chat(url).create(**SAID, stream=True)),
    "response": lambda url: client(url).responses.create(model="m", input="Hi"),
    "anthropic": lambda url: anthropic.Anthropic(base_url=url, api_key="unused").messages.create(
        **SAID, max_tokens=9
    ),
}


def client(url):
    return openai.OpenAI(base_url=url, api_key="unused", max_retries=0)


def chat(url):
    return client(url).chat.completions


@pytest.mark.parametrize("name", SDK_CALLS)
def test_an_sdk_s_object_comes_back_as_it_was(name):
    seen = []
    with MockModels(always_fine) as mock:
        ask = trace(external=True)(lambda: SDK_CALLS[name](mock.url))
        work = calling(lambda state: seen.append(ask()) or seen[-1])
        history = record(work)
    assert again(work, history) == ["same"]
    then, now = (one if type(one) is list else [one] for one in seen)
    for old, new in zip(then, now, strict=True):
        assert isinstance(old, type(new))
        assert old.to_dict(warnings=False) == new.to_dict(warnings=False)


def test_an_sdk_s_error():
    def body(state):
        try:
            return ask()
        except openai.BadRequestError as error:
            return [error.status_code, error.body]

    with MockModels(always_fine) as mock:

        @trace(external=True)
        def ask() -> ChatCompletion:
            return chat(mock.url).create(**SAID | {"model": "refused"})

        history = record(calling(body))
    assert again(calling(body), history) == ["same"]


def test_a_class_that_has_no_path_is_found_by_the_return_annotation():
    def release():
        @dataclasses.dataclass
        class Hit:
            score: float

        @trace(external=True)
        def find() -> list[Hit]:
            return [Hit(0.5)]

        return calling(lambda state: find()[0].score)

    assert again(release(), record(release())) == ["same"]


@pytest.mark.parametrize(
    ("answer", "options", "reason"),
    [
        (object(), {}, "holds a object"),
        (f"Your key is {KEY}", {}, "is redacted"),
        ("fine", {"capture_outputs": False}, "capture_outputs=False"),
    ],
)
def test_an_answer_that_is_not_exact_is_skipped(answer, options, reason):
    fetch = trace(external=True, **options)(lambda: answer)
    work = calling(lambda state: fetch() is not None)
    [words] = again(work, record(work))
    assert words.startswith("skipped: The answer of") and reason in words


def test_a_redacted_answer_is_taken_from_the_checkpoint_that_has_it(store):
    fetch = trace(external=True)(lambda: f"Your key is {KEY}")
    work = calling(lambda state: [Verdict(ok=True, reason=fetch())])
    assert again(work, record(work, app={"store": store}), store=store) == ["same"]


def test_a_secret_argument_is_hidden_and_still_matches():
    log_in = trace(external=True)(lambda user, password, note: user)
    spans = capturing()

    def as_user(user):
        return calling(lambda state: log_in(user, "hunter2-hunter2", f"with {KEY} too"))

    looping(as_user("ada"), hooks=[spans.hook()]).build().step()
    assert "hunter2" not in exported(spans) and KEY not in exported(spans)
    history = history_of(spans.finished)
    assert again(as_user("ada"), history) == ["same"]
    assert again(as_user("bob"), history) == ['<lambda>() is called with user "ada" → "bob"']


@pytest.mark.parametrize(
    ("marking", "hook"),
    [
        ({}, {"capture": "keys"}),
        ({}, {"exclude": ["/text", "/return"]}),
        ({}, {"redact": lambda at, value: "x" if "rivate" in str(value) else value}),
        ({"input_filterlist": ["text"], "capture_outputs": False}, {}),
        ({"capture_inputs": False, "capture_outputs": False}, {}),
    ],
)
def test_the_record_hides_what_the_block_hides(marking, hook):
    spans, fetch = capturing(), trace(external=True, **marking)(lambda text: "Private reply")
    work = calling(lambda state: len(fetch("Private question")))
    looping(work, hooks=[spans.hook(**hook)]).build().step()
    assert "burr.calls" in exported(spans) and "Private" not in exported(spans)
    assert again(work, history_of(spans.finished))[0].startswith("skipped")


@pytest.mark.parametrize("hook", [{}, {"exclude": ["/given/0/bulk"]}])
def test_secrets_beside_a_client_stay_hidden(hook):
    given = [{"name": "api_key", "value": "Private-1", "bulk": 1}, ("password", "Private-22")]
    given.append(given)
    looping(passing(given), hooks=[(spans := capturing()).hook(**hook)]).build().step()
    assert "burr.calls" in exported(spans) and "Private" not in exported(spans)


@pytest.mark.parametrize("pointer", ["/return", "/return/*", "/*", "/return/attributes/hint"])
def test_an_error_is_excluded_as_an_answer_would_be(pointer, caplog):
    @trace(external=True)
    def log_in():
        raise Refused(401, hint="etavirP"[::-1])  # The traceback on the span quotes this line.

    spans, work = capturing(), action([], [])(lambda state: log_in())
    with pytest.raises(Refused):
        looping(work, state={}, hooks=[spans.hook(exclude=[pointer])]).build().step()
    assert "Tracing failed" not in caplog.text and "Private" not in exported(spans)
    [finding] = again(work, history_of(spans.finished))
    assert finding.startswith("skipped") and "exclude" in finding


def test_an_error_that_is_too_large_to_record_is_not_called_redacted(monkeypatch):
    monkeypatch.setattr("burr_otel.payload.fit.calls._MAX_CHARACTERS_PER_CALL", 100)

    @trace(external=True)
    def log_in():
        raise Refused(401, hint="long " * 100)

    work = action([], [])(lambda state: log_in())
    [finding] = again(work, record(work, {}, fails=Refused))
    assert "too large" in finding and "redacted" not in finding


def test_an_error_s_attributes_keep_no_secret():
    @trace(external=True)
    def log_in(password):
        raise Refused(401, hint=f"{password} is wrong")

    spans = capturing()
    with pytest.raises(Refused):
        looping(calling(lambda s: log_in("hunter2-hunter2")), hooks=[spans.hook()]).build().step()
    assert "hunter2" not in exported(spans)


def test_a_record_that_lost_a_piece_is_skipped(burr_spans):
    fetch = trace(external=True)(lambda: prose(20_000))
    work = calling(lambda state: len(fetch()))
    looping(work, hooks=[OTelHook()]).build().step()
    lost = burr_spans.named("burr.continuation")[1]
    assert again(work, history_of(burr_spans.finished)) == ["same"]
    [words] = again(work, history_of([s for s in burr_spans.finished if s is not lost]))
    assert words.startswith("skipped: The record of the step's external calls is incomplete")


def test_the_record_as_it_is_exported(burr_spans):
    fetch = trace(external=True)(lambda text: (1, 2))
    work = calling(lambda state: fetch(state["text"]), ["text"])
    looping(work, state={"text": prose(100)}, hooks=[OTelHook()]).build().step()
    [step] = burr_spans.steps
    assert json.loads(step.attributes["burr.calls"])["calls"] == [
        {
            "function": "<lambda>",
            "arguments": {"text": "<as /text before the step>"},
            "returned": [1, 2],
            "types": {"tuple": ["/returned"]},
            "began": 0,
        }
    ]
    assert json.loads(step.attributes["burr.types"]) == {"diff": [["/out", 0, {"tuple": [""]}]]}


def fanning_out(child):
    return map_reduce_action(
        action(["text"], ["out"])(lambda state: state.update(out=child(state["text"]))),
        lambda state, context, inputs: (State({"text": text}) for text in "abc"),
        lambda state, results: state.update(out=[one["out"] for one in results]),
        *([], ["out"], []),
    )


def test_a_map_runs_its_children_from_their_records():
    history = record(fanning_out(shout))
    assert again(fanning_out(shout), history) == ["same"]
    assert again(fanning_out(lambda text: shout(text) + "!" * (text == "b")), history) == [
        '/out/1 "B" → "B!"'
    ]
    [words] = again(fanning_out(lambda text: shout(text, 1 + (text == "c"))), history)
    assert words == "shout() is called with times 1 → 2"


def test_a_map_that_was_tried_again_has_the_answers_of_its_first_attempt(store):
    failures = [ConnectionError("down")]

    @trace(external=True)
    def fetch(text):
        if text == "b" and failures:
            raise failures.pop()
        return text

    history = record(fanning_out(fetch), times=2, app={"store": store}, fails=ConnectionError)
    assert [step.status for step in history.app("app").steps] == ["failed", "completed"]
    assert again(fanning_out(fetch), history) == ["same", "same"]
