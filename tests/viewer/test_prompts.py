"""What a step's page says of a call: what changed in its prompt, and what came of each tool."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from burr_core import action
from burr_core.visibility import trace
from burr_otel import OTelHook
from burr_otel.analysis.prompts import Prompts
from burr_otel.views.pages.call_cards import call_cards
from burr_otel.views.pages.conversation import Conversation
from burr_otel.views.pages.packed_values import PackedValues
from tests.cli.models import MODEL, gpt, run, say
from tests.cli.test_calls import APIS, FORECAST
from tests.otel.captured import history_of, prose
from tests.sdks.replies import Raw, Reply
from tests.support import looping, steps


def cards_of(spans, app_id="app", visible_steps=None):
    app = history_of(spans.finished).app(app_id)
    prompts = Prompts(app)
    return [card for step in app.steps for card in call_cards(prompts, step, visible_steps)]


def results_in(card):
    return [result and result.part.text for _, result in card.tools]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_tools_result_is_found_in_the_next_prompt(burr_spans, mock, api, stream):
    mock.script(Reply(tools=[("weather", {"city": "Oslo"})]), Reply("Cold."))
    run(lambda tracer: api(mock, stream))
    first, second = cards_of(burr_spans)
    assert [FORECAST in result for result in results_in(first)] == [True]
    assert (first.previous, second.previous) == (None, first.call)
    assert second.changes == "2 new messages" and second.answer[0].text == "Cold."
    assert results_in(cards_of(burr_spans, visible_steps=set())[0]) == [None]


@pytest.mark.parametrize("keeps_a_chat", [False, True])
@pytest.mark.parametrize("rounds_per_step", [1, 3])
def test_each_of_several_equal_tool_calls_has_its_own_result(
    burr_spans, mock, keeps_a_chat, rounds_per_step
):
    log, numbers = [{"role": "user", "content": "Roll."}], iter(range(99))

    def work(state):
        for _ in range(rounds_per_step):
            mock.script(Reply(tools=[("roll", {}), ("roll", {})]))
            asked = say(mock, log).choices[0].message
            log.append(asked.model_dump(exclude_none=True))
            for call in asked.tool_calls:
                log.append({"role": "tool", "tool_call_id": call.id, "content": str(next(numbers))})
        return state.update(log=list(log) if keeps_a_chat else [])

    steps(looping(action([], ["log"])(work), hooks=[OTelHook()]).build(), 3 // rounds_per_step)
    last = ["4", "5"] if keeps_a_chat else [None, None]
    assert list(map(results_in, cards_of(burr_spans))) == [["0", "1"], ["2", "3"], last]


def test_a_prompt_is_compared_with_the_last_one_of_its_kind(burr_spans, mock):
    rules = "Answer in French, within forty words.\n"

    def work(tracer):
        for number, system in enumerate((rules, rules.replace("French", "Frisian"))):
            documents = "\n".join(prose(200, 50 * number + line) for line in range(20))
            question = {"role": "user", "content": "Why?"}
            say(mock, [{"role": "system", "content": system + documents}, question], seed=number)
            say(mock, [{"role": "user", "content": f"Grade answer {number}."}])

    run(work)
    first, _, second, _ = cards_of(burr_spans)
    assert second.previous is first.call
    assert second.changes == "1 edited message, a change to seed"
    marked = second.prompt[0].messages[0].marked_words
    assert [tuple(one) for one in marked if one.kind in ("removed", "added")][:2] == [
        ("removed", "French"),
        ("added", "Frisian"),
    ]


def test_a_marked_function_around_a_model_call_is_not_its_previous_call(burr_spans, mock):
    ask = trace(external=True)(lambda messages: say(mock, messages).choices[0].message.content)
    styles = iter(("short", "thorough"))
    question = {"role": "user", "content": "Why?"}
    run(lambda tracer: ask([{"role": "system", "content": next(styles)}, question]), 2)
    first, wrapper, second, _ = cards_of(burr_spans)
    assert (first.previous, wrapper.prompt, second.previous) == (None, [], first.call)
    assert second.changes == "1 edited message"


@pytest.mark.parametrize("first_length", [5, 500])
def test_a_marked_function_that_logs_its_tokens_is_one_whole_call(burr_spans, first_length):
    @trace(external=True, span_name="chat ours", input_filterlist=["tracer"])
    def ask(tracer, task, messages, model="ours"):
        tracer.log_attributes(**{"gen_ai.request.model": model, "gen_ai.usage.input_tokens": 7})
        return prose(400)

    texts = [prose(first_length), *(prose(300, seed) for seed in range(9))]
    messages = [{"role": "user", "content": text} for text in texts]
    run(lambda tracer: [ask(tracer, "Be kind.", messages[:count]) for count in (9, 10)])
    first, second = cards_of(burr_spans)
    assert [message.text for message in second.call.prompt] == ["Be kind.", *texts]
    assert second.answer[0].text == prose(400) and second.changes == "1 new message"
    assert [card.call.model_call.usage.tokens for card in (first, second)] == [7, 7]


def test_a_loop_that_starts_afresh_is_compared_with_its_last_start(burr_spans, mock):
    def work(tracer):
        log = [("system", "Be kind."), ("user", f"Question {len(mock.requests)}.")]
        for number in range(3):
            say(mock, [{"role": role, "content": content} for role, content in log])
            log += [("assistant", f"Try {number}."), ("user", "Again.")]

    run(work, 2)
    cards = cards_of(burr_spans)
    assert cards[3].previous is cards[0].call


def test_a_prompt_whose_start_the_provider_holds_has_dropped_nothing(burr_spans, mock):
    def work(tracer):
        first = gpt(mock).responses.create(model=MODEL, input="Hi.")
        gpt(mock).responses.create(model=MODEL, input="More.", previous_response_id=first.id)

    run(work)
    _, second = cards_of(burr_spans)
    assert second.call.continues_on_server and not second.changes


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"choices": [{"finish_reason": "length"}]}, "cut off"),
        ({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}}, "cut off"),
        ({"response": {"incomplete_details": {"reason": "max_output_tokens"}}}, "cut off"),
        ({"candidates": [{"finishReason": "SAFETY"}]}, "content filter"),
        ({"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]}, "refused"),
    ],
)
def test_an_answer_that_is_not_whole_says_so(burr_spans, mock, export, ask, body, words):
    run(lambda tracer: say(mock))
    mock.script(Raw.json(body))
    run(lambda tracer: say(mock), app_id="cut")
    export()
    assert cards_of(burr_spans)[0].call.ending is None
    assert words in ask("show", "cut", "--calls").out


def test_a_forks_prompt_is_compared_with_the_one_that_its_parent_sent_instead(
    burr_spans, mock, store
):
    def work(state):
        say(mock, [{"role": "system", "content": f"Be {state['tone']}. Step {state['n']}."}])
        return state.increment(n=1)

    def build(app_id, **fork):
        state, hooks = {"tone": "kind", "n": 0}, [OTelHook()]
        reply = action(["tone", "n"], ["n"])(work)
        return looping(reply, store, state=state, app_id=app_id, hooks=hooks, **fork).build()

    steps(build("root"), 3)
    source = {"fork_from_app_id": "root", "fork_from_sequence_id": 0}
    steps(build("fork", **source, override_state_values={"tone": "curt"}), 2)
    history = history_of(burr_spans.finished)
    root, fork = history.app("root"), history.app("fork")
    conversation = Conversation(history, fork)
    [first], [second] = (conversation.calls_of(step)[0] for step in fork.steps)
    assert (first.previous.step, second.previous.step) == (root.steps[1], fork.steps[0])


def test_a_forks_first_prompt_is_compared_with_its_parents(burr_spans, mock, store):
    def work(state):
        say(mock, [{"role": "user", "content": text} for text in state["log"]])
        return state

    def build(app_id, **fork):
        state, hooks = {"log": ["a", "b"]}, [OTelHook()]
        return looping(
            action(["log"], [])(work), store, state=state, app_id=app_id, hooks=hooks, **fork
        ).build()

    build("root").step()
    build("fork", fork_from_app_id="root", override_state_values={"log": ["b", "c"]}).step()
    [card] = cards_of(burr_spans, "fork")
    assert card.previous.step.app.app_id == "root"
    assert card.changes == "1 new message, 1 dropped message"


@given(st.lists(st.lists(st.integers(0, 12), min_size=8, max_size=30), max_size=6))
def test_a_list_that_refers_to_earlier_ones_has_its_own_items(lists):
    values = PackedValues()
    indexes = [values.add(items) for items in lists]
    packed, joined = json.loads(values.as_script()), []
    for runs in packed["lists"]:
        parts = [run if len(run) == 1 else joined[run[0]][run[1] : run[2]] for run in runs]
        joined.append([item for part in parts for item in part])
    assert [list(map(int, joined[packed["values"][at]["list"]])) for at in indexes] == lists
