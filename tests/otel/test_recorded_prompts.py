"""The record of a model call holds no hidden value, and nothing that the spans have already."""

import dataclasses
import gc
import json
import re
import shutil
import time
import tracemalloc
from contextlib import suppress

import openai
import pydantic
import pytest
import time_machine
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI

from burr_core import action
from burr_core.persistence import SQLitePersister
from burr_core.visibility import trace
from burr_otel import BurrInstrumentor, OTelHook, faults
from burr_otel.analysis import History, stats
from burr_otel.history.recorded_calls import calls_by_step
from burr_otel.notation.streams import pack_stream, unpack_stream
from burr_otel.payload.fit.http_calls import HttpCallRecord
from burr_otel.reading import read_file
from burr_otel.replay import replay, replay_case, save_case
from burr_otel.setup.file_exporter import encode
from tests.fixtures import asking
from tests.hosts import APACHE, CORE
from tests.otel.captured import capturing, exported, history_of, prose, rebuilt, wire_sizes
from tests.replay.recorded import findings
from tests.sdks.server import Failure, MockModels, Raw, Reply
from tests.support import ROOT, looping

API_KEY = "my-own-key-without-a-known-format"
SECRET = "sk-proj-" + "Ab3dE6gH9jK2mN5pQ8sT1vW4yZ7" * 2


@pytest.fixture
def mock():
    with MockModels() as server:
        yield server


@pytest.fixture
def client(mock):
    with openai.OpenAI(base_url=f"{mock.url}/v1", api_key=API_KEY, max_retries=0) as opened:
        yield opened


def ask(client, text, stream=False, **options):
    messages = [{"role": "user", "content": text}]
    answer = client.chat.completions.create(model="m", messages=messages, stream=stream, **options)
    if stream:
        return "".join(chunk.choices[0].delta.content or "" for chunk in answer if chunk.choices)
    return answer.choices[0].message.content


def take_turns(work, state, store=None, turns=({},), **hook_options):
    """Build the app anew for each turn, as a web worker does, and return the spans."""
    spans = capturing()
    for inputs in turns:
        looping(work, store, state=state, hooks=[spans.hook(**hook_options)]).build().step(inputs)
    return spans


def verdicts(work, spans, store=None, **hook_options):
    builder = looping(work, hooks=[OTelHook(**hook_options)])
    return findings(replay(builder, history_of(spans), "work", store=store))


def recorded(spans):
    by_step = calls_by_step(history_of(spans.finished).app("app"))
    return [call for calls in by_step.values() for call in calls]


def prompt_of(call):
    return call["arguments"]["messages"][-1]["content"]


class Patient(pydantic.BaseModel):
    diagnosis: str = pydantic.Field(repr=False)


def hide_by_path(pointer, value):
    return "***" if pointer == "/kept/note" else value


NOTE = "Has had asthma since the age of nine, and\nsleeps badly"


@pytest.mark.parametrize(
    ("kept", "read", "options"),
    [
        ({"password": "tangerine"}, lambda kept: kept["password"], {}),
        ({"secret": NOTE}, lambda kept: kept["secret"], {}),
        ({"credentials": {"hint": NOTE}}, lambda kept: kept["credentials"]["hint"], {}),
        (Patient(diagnosis=NOTE), lambda kept: kept.diagnosis, {}),
        (Patient(diagnosis="asthma"), lambda kept: kept.diagnosis, {"redact": False}),
        ({"ssn": 123456789}, lambda kept: str(kept["ssn"]), {"redact_names": ["ssn"]}),
        ({"pay": 84500.75}, lambda kept: str(kept["pay"]), {"redact_names": ["pay"]}),
        ({"pay": 84500.75}, lambda kept: str(kept["pay"]), {"exclude": ["/kept/pay"]}),
        ({"note": NOTE}, lambda kept: kept["note"], {"exclude": ["/kept"]}),
        (({1: NOTE},), lambda kept: kept[0][1], {"exclude": ["/kept/*/1"]}),
        ({"note": NOTE}, lambda kept: json.dumps(kept["note"])[1:-1], {"exclude": ["/kept"]}),
        ({"secret": NOTE}, lambda kept: json.dumps(json.dumps(kept["secret"]))[3:-3], {}),
        ({"note": NOTE}, lambda kept: kept["note"], {"redact": hide_by_path}),
        (
            {"note": "ada@example.com"},
            lambda kept: kept["note"],
            {"redact_patterns": [r"\w+@\S+m"]},
        ),
    ],
)
@pytest.mark.parametrize("source", ["state", "inputs"])
def test_a_hidden_value_stays_hidden_in_a_prompt_and_its_answer(
    mock, client, store, source, kept, read, options
):
    mock.default = lambda request: Reply(request.json["messages"][-1]["content"])

    def body(state, kept):
        ask(client, f"Tell me about {read(kept)} today.", stream=True)
        return state

    if source == "state":
        work = action(["kept"], [])(lambda state: body(state, state["kept"]))
        spans = take_turns(work, {"kept": kept}, **options)
    else:
        spans = take_turns(action([], [])(body), {}, turns=[{"kept": kept}], **options)
    [call] = recorded(spans)
    assert prompt_of(call) == "Tell me about [REDACTED] today."
    assert read(kept)[:20] not in exported(spans)


def test_a_value_that_the_step_stores_as_a_secret_is_hidden_in_the_calls_before(mock, client):
    mock.default = Reply("tangerine7")
    work = action([], ["password"])(lambda state: state.update(password=ask(client, "Make one up")))
    assert "tangerine7" not in exported(take_turns(work, {}))


def test_the_labels_in_a_hidden_container_are_not_hidden_in_a_prompt(client):
    work = action(["auth"], [])(lambda state: ask(client, "I may read as a user") and state)
    [call] = recorded(take_turns(work, {"auth": {"scope": "read", "role": "user"}}))
    assert prompt_of(call) == "I may read as a user" and "types" not in call


def test_a_prompt_with_excluded_documents_replays_from_the_database(client, store):
    def asking(question):
        return action(["docs"], [])(
            lambda state: ask(client, question + state["docs"][0]) and state
        )

    options = {"exclude": ["/docs"]}
    spans = take_turns(asking("Use: "), {"docs": [prose(900)]}, store, [{}, {}], **options).finished
    assert verdicts(asking("Use: "), spans, store, **options)[1] == "same"
    assert verdicts(asking("Ignore: "), spans, store, **options)[1] != "same"


@pytest.mark.parametrize("stream", [False, True])
def test_a_secret_in_an_answer_is_hidden_and_comes_back_from_the_database(
    mock, client, store, stream
):
    mock.default = Reply(f"Use {SECRET} for that.")

    @action(["history"], ["history"])
    def work(state):
        return state.append(history={"content": ask(client, "Which key?", stream)})

    spans = take_turns(work, {"history": []}, store)
    assert SECRET[8:14] not in exported(spans)
    assert verdicts(work, spans.finished, store) == ["same"]
    assert verdicts(work, spans.finished)[0].startswith("skipped")


@pytest.mark.parametrize("text", ["Fine.", f"Use {SECRET}"])
def test_log_probabilities_are_kept_unless_they_spell_out_a_secret(mock, client, text):
    tokens = [{"token": text[at : at + 4], "logprob": -0.5} for at in range(0, len(text), 4)]
    message = {"role": "assistant", "content": text}
    mock.default = Raw.json({"choices": [{"message": message, "logprobs": {"content": tokens}}]})
    [call] = recorded(take_turns(action([], [])(lambda state: ask(client, "Hi") and state), {}))
    logprobs = call["returned"]["json"]["choices"][0]["logprobs"]
    assert logprobs == ("[REDACTED]" if SECRET in text else {"content": tokens})


def event_stream(*documents):
    chunks = [f"data: {json.dumps(document)}\n\n".encode() for document in documents]
    return Raw(chunks, 200, {"Content-Type": "text/event-stream"})


REFUSAL = f"Incorrect key provided: {API_KEY}."


@pytest.mark.parametrize("options", [{}, {"redact": False}, {"allow_paths": ["/return"]}])
@pytest.mark.parametrize(
    "reply", [Failure(401, REFUSAL), event_stream({"error": {"message": REFUSAL}})]
)
@pytest.mark.parametrize("is_caught", [False, True])
def test_the_api_key_is_never_recorded(mock, client, store, options, reply, is_caught):
    mock.default = reply

    @action(["error"], ["error"])
    def work(state):
        if state["error"]:
            return state.update(error=f"Earlier: {state['error']}")
        try:
            trace()(lambda: ask(client, "Hi", stream=True))()
        except openai.APIError as error:
            if not is_caught:
                raise
            return state.update(error=str(error))

    spans = capturing()
    for _ in range(2):
        with suppress(openai.APIError):
            looping(work, store, state={"error": ""}, hooks=[spans.hook(**options)]).build().step()
    assert "Incorrect key provided" in exported(spans) and API_KEY not in exported(spans)


@pytest.fixture(params=[CORE, APACHE], ids=lambda host: host.name)
def run_map(request):
    """Return a function that runs a map with one child, under the instrumentor."""
    host, spans = request.param, capturing()

    def run(child, state, **options):
        BurrInstrumentor().instrument(tracer_provider=spans.provider, **options)
        fan_out = host.map_reduce_action(
            host.action([], [])(lambda state: child() and state),
            lambda state, context, inputs: iter([host.State({})]),
            lambda state, results: list(results) and state,
            reads=[],
            writes=[],
            inputs=[],
        )
        with suppress(openai.APIError):
            looping(fan_out, state=state, host=host).build().step()
        return exported(spans)

    yield run
    BurrInstrumentor().uninstrument()


@pytest.mark.parametrize(
    ("state", "options"),
    [
        ({"password": "tangerine"}, {}),
        ({"secret": NOTE}, {}),
        ({"note": NOTE}, {"exclude": ["/note"]}),
    ],
)
def test_a_value_that_a_map_hides_stays_hidden_in_its_child_s_prompt(
    client, run_map, state, options
):
    [value] = state.values()
    spans = run_map(lambda: ask(client, f"Tell me about {value} today."), state, **options)
    assert "Tell me about [REDACTED] today." in spans and value[:9] not in spans


def test_the_api_key_is_hidden_in_the_error_that_a_map_gets_from_its_child(mock, client, run_map):
    mock.default = Failure(401, REFUSAL)
    spans = run_map(lambda: ask(client, "Hi"), {})
    assert "Incorrect key provided" in spans and API_KEY not in spans


@pytest.mark.parametrize("key", ["ollama", "anything", "whatever"])
def test_a_dummy_key_is_not_hidden_in_an_answer(mock, client, key):
    mock.default = Reply(f"Ask me about {key} you like.")
    keyless = client.with_options(api_key=key)
    work = action([], ["said"])(lambda state: state.update(said=ask(keyless, "Hi")))
    assert verdicts(work, take_turns(work, {}).finished) == ["same"]


def test_a_secret_is_hidden_that_begins_in_the_first_piece_of_a_tool_call(mock, client):
    text = json.dumps({"k": SECRET})
    pieces = [{"id": "c", "type": "function", "function": {"name": "f", "arguments": text[:11]}}]
    pieces += [{"function": {"arguments": text[at : at + 5]}} for at in range(11, len(text), 5)]
    deltas = [{"tool_calls": [{"index": 0, **piece}]} for piece in pieces]
    mock.default = event_stream(*({"choices": [{"index": 0, "delta": one}]} for one in deltas))
    work = action([], ["said"])(lambda state: state.update(said=ask(client, "Hi", stream=True)))
    spans = exported(take_turns(work, {}))
    assert "[REDACTED]" in spans and SECRET[12:22] not in spans


def test_a_tool_s_parameter_may_be_called_password(client):
    schema = {"type": "object", "properties": {"password": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "log_in", "parameters": schema}}]
    work = action([], [])(lambda state: ask(client, "Hi", tools=tools) and state)
    [call] = recorded(take_turns(work, {}))
    assert call["arguments"]["tools"] == tools


@pytest.mark.parametrize(
    ("options", "variable"), [({"capture": "keys"}, ""), ({}, "false"), ({}, "NO_CONTENT")]
)
def test_without_content_only_the_counts_are_recorded(mock, client, monkeypatch, options, variable):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", variable)
    work = action([], [])(lambda state: ask(client, "A private question") and state)
    spans = take_turns(work, {}, **options)
    assert "private question" not in exported(spans) and "from the mock" not in exported(spans)
    [counts] = json.loads(spans.steps[0].attributes["burr.model_calls"])
    assert (counts["request_model"], counts["input_tokens"]) == ("m", mock.usages[0].input_tokens)
    assert verdicts(work, spans.finished)[0].startswith("skipped") and len(mock.requests) == 1


def test_recording_is_turned_off_by_the_argument_the_variable_or_a_second_hook(client, monkeypatch):
    work = action([], [])(lambda state: ask(client, "A private question") and state)
    spans = take_turns(work, {}, record_calls="none")
    looping(work, hooks=[spans.hook(), OTelHook(record_calls="none")]).build().step()
    monkeypatch.setenv("BURR_OTEL_RECORD_CALLS", "None")
    looping(work, hooks=[spans.hook()]).build().step()
    assert [step.attributes["burr.record_calls"] for step in spans.steps] == ["none"] * 3
    assert "burr.calls" not in exported(spans) and "burr.model_calls" not in exported(spans)
    with pytest.raises(ValueError, match="record_calls must be 'models', 'http' or 'none'"):
        OTelHook(record_calls="all")


def chat_with_dicts(mock, client):
    @action(["history"], ["history"])
    def work(state, text):
        history = [*state["history"], {"role": "user", "content": text}]
        system = {"role": "system", "content": f"This is message {len(history)}."}
        answer = client.chat.completions.create(model="m", messages=[system, *history])
        reply = {"role": "assistant", "content": answer.choices[0].message.content}
        return state.update(history=[*history, reply])

    return work


def chat_with_replies_as_objects(mock, client):
    @action(["history"], ["history"])
    def work(state, text):
        history = [*state["history"], {"role": "user", "content": text}]
        marked = history[-1] | {"cache_control": {"type": "ephemeral"}}
        answer = client.chat.completions.create(model="m", messages=[*history[:-1], marked])
        return state.update(history=[*history, answer.choices[0].message])

    return work


def chat_with_langchain(mock, client):
    model = ChatOpenAI(model="m", base_url=f"{mock.url}/v1", api_key=API_KEY)

    @action(["history"], ["history"])
    def work(state, text):
        history = [*state["history"], HumanMessage(text)]
        return state.update(history=[*history, model.invoke(history)])

    return work


def chat(mock, work, store, turns):
    mock.default = lambda request: Reply(prose(300, 1000 + request.number))
    inputs = [{"text": prose(300, turn)} for turn in range(turns)]
    return take_turns(work, {"history": []}, store, inputs)


@pytest.mark.parametrize(
    "make_action", [chat_with_dicts, chat_with_replies_as_objects, chat_with_langchain]
)
def test_a_turn_s_bytes_do_not_grow_with_the_conversation(mock, client, store, make_action):
    work = make_action(mock, client)
    spans = chat(mock, work, store, 16)
    sizes = wire_sizes(spans.steps)
    assert sizes[-1] < sizes[5] * 1.05 and len(spans.finished) == 2 * 16
    assert [call["arguments"] for call in recorded(spans)] == [one.json for one in mock.requests]
    assert verdicts(work, spans.finished) == verdicts(work, spans.finished, store) == ["same"] * 16


def test_a_case_has_the_whole_prompt(mock, client, store, tmp_path):
    work = chat_with_langchain(mock, client)
    app = history_of(chat(mock, work, store, 5).finished).app("app")
    assert save_case(app, 4, tmp_path / "case.json") == []
    [call] = json.loads((tmp_path / "case.json").read_text())["calls"]
    assert call["arguments"] == mock.requests[4].json
    assert replay_case(looping(work), tmp_path / "case.json").verdict == "same"


@pytest.mark.parametrize(
    ("make_action", "expected"),
    [(chat_with_dicts, "same"), (chat_with_langchain, "skipped: .* repeats messages whose spans")],
)
def test_a_turn_whose_earlier_spans_have_expired(mock, client, store, make_action, expected):
    work = make_action(mock, client)
    spans = chat(mock, work, store, 5).finished
    [verdict] = verdicts(work, spans[-2:], store)
    assert re.match(expected, verdict) and len(mock.requests) == 5


def test_a_conversation_is_recorded_whole_again_after_a_day(mock, client, store):
    work = chat_with_replies_as_objects(mock, client)
    with time_machine.travel(time.time() - 25 * 3600):
        chat(mock, work, store, 5)
    assert verdicts(work, chat(mock, work, store, 2).finished, store) == ["same"] * 2


def test_a_step_s_second_call_does_not_repeat_the_tools(mock, client):
    tools = [{"type": "function", "function": {"name": "search", "description": "Finds. " * 8}}] * 5

    @action([], [])
    def work(state):
        return ask(client, "One", tools=tools) and ask(client, "Two", tools=tools) and state

    spans = take_turns(work, {})
    assert exported(spans).count("Finds. " * 8) == 5
    assert [call["arguments"] for call in recorded(spans)] == [one.json for one in mock.requests]


def test_a_call_inside_a_marked_function_does_not_store_its_texts_twice(mock, client):
    question, answer = prose(600, 1), prose(600, 2)
    mock.default = Reply(answer)

    @trace(external=True)
    def ask_model(text):
        return ask(client, f"Please answer: {text}")

    work = action([], [])(lambda state: ask_model(question) and state)
    spans = take_turns(work, {})
    assert exported(spans).count(question) == exported(spans).count(answer) == 1
    outer, inner = recorded(spans)
    assert (outer["returned"], prompt_of(inner)) == (answer, f"Please answer: {question}")
    assert inner["inside"] == "ask_model" and verdicts(work, spans.finished) == ["same"]


def test_an_image_is_compared_by_its_checksum(client):
    def showing(image):
        part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
        return action([], [])(lambda state: ask(client, [part]) and state)

    spans = take_turns(showing("AbCd" * 200_000), {})
    assert len(exported(spans)) < 5000
    assert verdicts(showing("AbCd" * 200_000), spans.finished) == ["same"]
    assert "is called with" in verdicts(showing("AbCe" * 200_000), spans.finished)[0]


def test_an_answer_that_is_too_large_costs_neither_the_counts_nor_the_other_calls(mock, client):
    mock.script(Reply(prose(300_000)))
    work = action([], [])(lambda state: ask(client, "Long") and ask(client, "Short") and state)
    spans = take_turns(work, {})
    assert list(map(prompt_of, recorded(spans))) == ["Long", "Short"]
    counts = json.loads(spans.steps[0].attributes["burr.model_calls"])
    assert [one["output_tokens"] for one in counts] == [one.output_tokens for one in mock.usages]
    assert "too large" in verdicts(work, spans.finished)[0]


def test_a_state_that_fills_the_step_s_allowance_does_not_cost_the_counts(mock, client):
    @action([], ["documents"])
    def work(state):
        for _ in range(20):
            ask(client, "Hi")
        return state.update(documents=[prose(1000, seed) for seed in range(300)])

    total = stats(history_of(take_turns(work, {}).finished)).total
    assert (total.calls, total.input_tokens) == (20, 20 * mock.usages[0].input_tokens)


def test_a_step_does_not_hold_all_of_its_large_answers(mock, client):
    vector = "AbCd" * 250_000
    mock.default = Raw.json({"data": [{"embedding": vector}], "usage": {"prompt_tokens": 7}})
    options = {"model": "m", "input": "Hi", "encoding_format": "base64"}
    client.embeddings.create(**options)  # This imports the SDK's classes.

    @action([], ["held"])
    def work(state):
        tracemalloc.start()
        for _ in range(40):
            client.embeddings.create(**options)
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return state.update(held=held)

    spans = take_turns(work, {})
    assert rebuilt(spans).state["held"] < 10 * len(vector)
    counts, _ = history_of(spans.finished).app("app").steps[0].json_attribute("burr.model_calls")
    assert [one["input_tokens"] for one in counts] == [7] * 40
    assert all(call["types"] == {"unknown large": ["/returned"]} for call in recorded(spans))


def test_a_fault_in_the_record_costs_neither_the_diff_nor_an_honest_verdict(client, monkeypatch):
    work = action([], ["said"])(lambda state: state.update(said=ask(client, "Hi")))
    with faults.raising(False), monkeypatch.context() as patched:
        patched.setattr(HttpCallRecord, "finish", None)
        spans = take_turns(work, {})
    assert rebuilt(spans).state == {"said": "Hello from the mock."}
    assert verdicts(work, spans.finished)[0].startswith("skipped")


@pytest.mark.parametrize("is_marked", [False, True])
def test_a_streamed_answer_of_1500_tokens_replays(mock, client, is_marked):
    mock.default = Reply(" ".join(f"w{number}" for number in range(1500)))

    def chunks():
        messages = [{"role": "user", "content": "Go on"}]
        yield from client.chat.completions.create(model="m", messages=messages, stream=True)

    seen = []
    source = trace(external=True)(chunks) if is_marked else chunks
    work = action([], [])(lambda state: seen.append(list(source())) or state)
    spans = take_turns(work, {})
    assert verdicts(work, spans.finished) == ["same"]
    assert len(seen[0]) > 1500 and seen[1] == seen[0] and len(exported(spans)) < 80_000


@dataclasses.dataclass
class Piece:
    text: str


def test_a_secret_that_a_marked_generator_yields_in_pieces_is_hidden():
    @trace(external=True)
    def pieces():
        text = f"{prose(400)} {SECRET}"
        yield from (Piece(text[at : at + 4]) for at in range(0, len(text), 4))

    spans = take_turns(action([], [])(lambda state: list(pieces()) and state), {})
    [call] = recorded(spans)
    assert "".join(item["text"] for item in call["yielded"]) == f"{prose(400)} [REDACTED]"


@pytest.mark.parametrize("is_marked", [False, True])
@pytest.mark.parametrize("conventions", [None, "openinference"])
def test_a_generator_s_block_shows_no_secret_in_pieces(is_marked, conventions):
    @trace(external=is_marked)
    def pieces():
        yield from ("Use ", "tang", "erin", "e now")

    work = action([], [])(lambda state: list(pieces()) and state)
    assert "erin" in exported(take_turns(work, {}, conventions=conventions))
    spans = take_turns(work, {"password": "tangerine"}, conventions=conventions)
    assert "erin" not in exported(spans)


@pytest.mark.parametrize(("key", "options"), [("secret", {}), ("note", {"exclude": ["/note"]})])
def test_a_hidden_value_stays_hidden_in_a_marked_function_that_calls_a_model(
    mock, client, key, options
):
    mock.default = Reply(NOTE)
    ask_model = trace(external=True)(lambda prompt: ask(client, prompt))
    work = action([key], [])(lambda state: ask_model(f"About {state[key]}") and state)
    spans = exported(take_turns(work, {key: NOTE}, **options))
    assert "About [REDACTED]" in spans and "asthma" not in spans


def test_a_marked_tool_may_return_an_excluded_value_again():
    search = trace(external=True)(lambda: NOTE)
    work = action([], ["length"])(lambda state: state.update(length=len(search())))
    spans = take_turns(work, {"note": NOTE}, exclude=["/note"])
    assert verdicts(work, spans.finished, exclude=["/note"]) == ["same"]


LEAVES = st.sampled_from(["", "a", "bc", "é\n", 0, 1, 1.0, 2.5, -3, True, None])
KEYS = st.sampled_from(["text", "index", "type", "id", "n", "0", "a/b"])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=4
)


@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=2), max_size=4), st.data())
def test_any_stream_is_unpacked_exactly(shapes, data):
    def varied(value):
        if type(value) is dict:
            return {key: varied(item) for key, item in value.items()}
        return (
            list(map(varied, value)) if type(value) is list else data.draw(st.just(value) | LEAVES)
        )

    items = [varied(shape) for shape in shapes * 2 for _ in range(3)]
    before = json.dumps(items)
    packed = json.loads(json.dumps(pack_stream(items)))
    assert json.dumps(unpack_stream(packed)) == json.dumps(items) == before


def test_the_stored_model_calls_still_replay_and_go_on(mock, tmp_path):
    fixtures, work = ROOT / "tests/fixtures", asking.chat(mock.url)
    stored = read_file(fixtures / "traces_model_calls_v2.jsonl")
    assert findings(replay(looping(work), History(stored), "work")) == ["same"] * 4
    assert replay_case(looping(work), fixtures / "case_model_calls_v1.json").verdict == "same"
    assert mock.requests == []

    last_step = History(stored).app("app").head
    assert len(last_step.calls) == 3 and last_step.tokens > 0
    database = shutil.copy(fixtures / "model_calls_v1.sqlite", tmp_path)
    with SQLitePersister(database) as store, time_machine.travel(last_step.span.end / 1e9 + 60):
        spans = take_turns(work, {}, store, [{"text": "And coffee?"}])
    assert f'"step":"{last_step.span_id}"' in exported(spans)
    stored.add(encode(spans.finished))
    *_, calls = calls_by_step(History(stored).app("app")).values()
    assert calls[1]["arguments"] == mock.requests[1].json
