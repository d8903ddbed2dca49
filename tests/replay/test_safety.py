"""A replay runs only what is named, reaches nothing outside, and leaves nothing behind."""

import asyncio
import contextvars
import multiprocessing
import sys
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import openai
import pytest

from burr_core import ApplicationBuilder, Condition, GraphBuilder, State, action
from burr_core.parallelism import map_reduce_action
from burr_core.visibility import trace
from burr_core.visibility.external import ExternalCallRefused
from burr_otel import OTelHook
from burr_otel.replay import replay, replay_case, save_case
from tests.otel.captured import history_of
from tests.replay.recorded import again, findings, record
from tests.sdks.server import MockModels
from tests.sdks.structured import always_fine
from tests.support import count, looping, rows, run, steps


@pytest.fixture
def model():
    """The real client, and a server that keeps each request in `model.requests`."""

    @trace(external=True)
    def ask(text):
        said = [{"role": "user", "content": text}]
        return client.chat.completions.create(model="m", messages=said).choices[0].message.content

    with MockModels(always_fine) as mock:
        ask.requests, ask.url = mock.requests, f"{mock.url}/v1"
        with openai.OpenAI(base_url=ask.url, api_key="unused") as client:
            yield ask


def asking(mode, call):
    return mode.action(lambda state: state.update(said=call()), writes=["said"])


def test_no_request_is_made_whatever_today_s_code_asks(mode, model, tmp_path):
    history = record(asking(mode, lambda: model("Hello")), mode=mode, times=2)
    assert len(model.requests) == 2

    def stubborn():
        try:
            return model("Goodbye")
        except BaseException:
            return model("Goodbye, I said")

    assert again(asking(mode, lambda: model("Hello")), history) == ["same", "same"]
    for call in (lambda: model("Goodbye"), lambda: model("Hello") + model("Hello"), stubborn):
        assert all("ask()" in words for words in again(asking(mode, call), history))
    save_case(history.app("app"), 0, case := tmp_path / "case.json")
    assert replay_case(looping(asking(mode, stubborn)), case).verdict == "changed"
    assert len(model.requests) == 2
    assert model("Hello") and len(model.requests) == 3


def test_nor_from_a_plain_thread(model):
    @action([], ["said"])
    def work(state):
        with ThreadPoolExecutor(1) as pool:
            return state.update(said=pool.submit(model, "Hello").result())

    [words] = again(work, record(work))
    assert words.startswith("skipped: ask() is called outside the step's context")
    assert "copy_context" in words and len(model.requests) == 1


def test_nor_from_a_condition(burr_spans, model):
    is_fine = Condition.lmda(lambda state: "fine" in model("Go on?"), ["n"])
    graph = GraphBuilder().with_actions(count).with_transitions(("count", "count", is_fine)).build()
    builder = ApplicationBuilder().with_graph(graph).with_state(n=0).with_entrypoint("count")
    steps(builder.with_hooks(OTelHook()).build(), 2)
    made = len(model.requests)
    assert "in a condition" in findings(replay(graph, history_of(burr_spans.finished)))[1]
    assert len(model.requests) == made > 0


AGENT = """
import os, subprocess, sys
import openai
from burr_core import GraphBuilder, action
from burr_core.visibility import trace

@trace(external=True)
def ask(text):
    client = openai.OpenAI(base_url=os.environ["MODEL_URL"], api_key="unused")
    return client.chat.completions.create(model="m", messages=[]).id

@action(["n"], ["n"])
def work(state):
    subprocess.run([sys.executable, "-c", "import agent; agent.ask('Hello')"], check=True)
    return state

graph = GraphBuilder().with_actions(work).build()
"""


@pytest.mark.parametrize("ending", ["", "ask('Are you up?')"], ids=["subprocess", "import"])
def test_nor_from_another_process_or_an_import(burr_spans, export, tmp_path, model, ending):
    looping(hooks=[OTelHook()]).build().step()
    export()
    (tmp_path / "agent.py").write_text(AGENT + ending)
    command = [sys.executable, "-m", "burr_otel", "replay", "agent:graph", "--run", "work"]
    done = run([*command, "--no-guard"], tmp_path, check=False, MODEL_URL=model.url)
    expected = (1, "ask() is called") if ending else (4, "a replay led to this call")
    assert done.returncode == expected[0] and expected[1] in done.stderr
    assert model.requests == []


def test_nor_from_a_timer_that_outlives_the_command(burr_spans, export, tmp_path, model):
    looping(hooks=[OTelHook()]).build().step()
    export()
    later = "import threading; threading.Timer(2, ask, ['Hello']).start(); print"
    (tmp_path / "agent.py").write_text(
        AGENT.replace("subprocess.run", later).replace(", check=True", "")
    )
    command = [sys.executable, "-m", "burr_otel", "replay", "agent:graph", "--run", "work"]
    done = run(command, tmp_path, check=False, MODEL_URL=model.url)
    assert "a replay led to this call" in done.stderr and model.requests == []


def test_nor_later_in_a_copy_of_its_context(model):
    contexts = []
    work = action([], [])(lambda state: contexts.append(contextvars.copy_context()) or state)
    assert again(work, record(work)) == ["same"]
    with pytest.raises(ExternalCallRefused):
        contexts[1].run(model, "Hello")
    assert model.requests == []


@trace(external=True)
def pay(amount):
    return amount


def test_a_call_in_a_forked_process_is_refused_and_skipped():
    @action([], ["paid"])
    def work(state):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return state.update(paid=pool.submit(pay, 5).result())

    assert again(work, record(work), guard=False)[0].startswith("skipped: pay() is external")


def test_an_app_in_a_plain_thread_records_no_span(burr_spans):
    @action([], [])
    def work(state):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(looping(app_id="inner", hooks=[OTelHook()]).build().step).result()
        return state

    history = record(work)
    burr_spans.clear()
    assert again(work, history) == ["same"] and burr_spans.finished == []


def test_only_the_actions_that_are_named_run():
    ran = []
    work = action([], [])(lambda state: ran.append(1) or state)
    history = record(work, times=3)
    review = replay(looping(work), history)
    assert len(ran) == 3 and review.counts == {"same": 3, "changed": 0, "skipped": 0}
    assert not any(step.was_run for step in review.steps)
    replay(looping(work), history, "work")
    assert len(ran) == 6


def test_it_saves_no_checkpoint_and_records_no_span(burr_spans, store):
    @action(["n"], ["n"])
    def work(state):
        with burr_spans.tracer.start_as_current_span("the user's own"):
            looping(store=store, app_id=str(uuid.uuid4()), hooks=[OTelHook()]).build().step()
        return state.increment(n=1)

    steps(looping(work, store, hooks=[OTelHook()]).build(), 2)
    before = rows(store), list(store.list_apps()), burr_spans.finished
    today = looping(work, store, hooks=[OTelHook()])
    for source in (None, store):
        review = replay(today, history_of(burr_spans.finished).app("app"), "work", store=source)
        assert findings(review) == ["same", "same"]
    assert (rows(store), list(store.list_apps()), burr_spans.finished) == before


def test_a_map_s_children_are_not_saved_either(burr_spans, store, model):
    child = action(["n"], ["said"])(lambda state: state.update(said=model(str(state["n"]))))
    fan_out = map_reduce_action(
        child,
        lambda state, context, inputs: (State({"n": n}) for n in range(3)),
        lambda state, results: state.update(said=[one["said"] for one in results]),
        *([], ["said"], []),
    )
    looping(fan_out, store, hooks=[OTelHook()]).build().step()
    before = list(store.list_apps()), burr_spans.finished
    review = replay(looping(fan_out, store), history_of(burr_spans.finished), "work", store=store)
    assert findings(review) == ["same"] and len(model.requests) == 3
    assert (list(store.list_apps()), burr_spans.finished) == before


def test_it_works_where_a_loop_is_running(mode):
    work = mode.action(lambda state: state.increment(n=1), ["n"], ["n"])
    history = record(work, mode=mode)

    async def notebook():
        return again(work, history)

    assert asyncio.run(notebook()) == ["same"]
