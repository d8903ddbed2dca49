"""`show --calls`, the calls in `show --json`, and the searches in them."""

import contextlib
import marshal
import random

import httpx
import pytest
from google import genai
from google.genai import types

from burr_core import action
from burr_core.visibility import trace
from burr_otel import OTelHook, names
from burr_otel.analysis import Call, calls, results, search
from burr_otel.analysis.notes import NOTES
from burr_otel.notation.streams import pack_stream
from burr_otel.notation.trees import set_value, transform, walk
from tests.cli.models import CLAUDE, MODEL, NO_TLS, claude, gpt, run, say
from tests.otel.captured import history_of, prose
from tests.sdks.replies import Failure, Raw, Reply
from tests.support import looping, steps

SYSTEM = "You are a travel agent."
QUESTION = {"role": "user", "content": "How warm is Oslo?"}
FORECAST = "Nine degrees in Tromsø."
ANSWER = "It is chilly there,\nso take a coat."
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


def with_chat(mock, stream):
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    asked = {"name": "weather", "arguments": '{"city":"Oslo"}'}
    first = [{"role": "system", "content": SYSTEM}, QUESTION]
    second = [
        {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": asked}]},
        {"role": "tool", "tool_call_id": "c", "content": FORECAST},
    ]
    for prompt in (first, first + second):
        list(say(mock, prompt, tools=tools, stream=stream))


def with_responses(mock, stream):
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
    second = [
        {
            "type": "function_call",
            "call_id": "c",
            "name": "weather",
            "arguments": '{"city":"Oslo"}',
        },
        {"type": "function_call_output", "call_id": "c", "output": FORECAST},
    ]
    for prompt in ([QUESTION], [QUESTION, *second]):
        options = {"instructions": SYSTEM, "tools": tools, "stream": stream}
        list(gpt(mock).responses.create(model=MODEL, input=prompt, **options))


def with_anthropic(mock, stream):
    tools = [{"name": "weather", "input_schema": SCHEMA}]
    asked = {"type": "tool_use", "id": "c", "name": "weather", "input": {"city": "Oslo"}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": FORECAST}
    second = [{"role": "assistant", "content": [asked]}, {"role": "user", "content": [result]}]
    for prompt in ([QUESTION], [QUESTION, *second]):
        options = {"system": SYSTEM, "tools": tools, "stream": stream, "max_tokens": 99}
        list(claude(mock).messages.create(model=CLAUDE, messages=prompt, **options))


def with_gemini(mock, stream):
    def weather(city: str) -> str:
        """Return the forecast."""
        return FORECAST

    arguments = {"verify": NO_TLS}
    options = types.HttpOptions(base_url=mock.url, client_args=arguments)
    with genai.Client(api_key="unused", vertexai=False, http_options=options) as client:
        ask = client.models.generate_content_stream if stream else client.models.generate_content
        config = types.GenerateContentConfig(system_instruction=SYSTEM, tools=[weather])
        list(ask(model="gemini-2.5-flash", contents=QUESTION["content"], config=config))


APIS = [with_chat, with_responses, with_anthropic, with_gemini]


@pytest.fixture
def converse(burr_spans, mock, export):
    def with_api(api, stream):
        mock.script(Reply(tools=[("weather", {"city": "Oslo"})]), Reply(ANSWER))
        run(lambda tracer: api(mock, stream))
        export()

    return with_api


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_loop_of_tool_calls_reads_as_messages(converse, ask, api, stream):
    converse(api, stream)
    answer = ask("show", "app", "--calls")
    assert answer.status == 0
    first, second = answer.out.split("»")[1:]
    assert f"system: {SYSTEM}\n" in first and "user: How warm is Oslo?\n" in first
    assert '"tools": ["weather"]' in first and 'answer: → weather({"city": "Oslo"})\n' in first
    assert "3 messages as above" in second and FORECAST in second
    assert "answer: It is chilly there,\n          so take a coat.\n" in second
    assert ask("show", "app", "--calls", "--full").out.count(SYSTEM) == 2
    assert SYSTEM not in ask("show", "app").out

    first, second = ask("show", "app", "--json").data["turns"][0]["steps"][0]["calls"]
    assert (first["tools"], second["answer"]) == (["weather"], ANSWER)
    assert FORECAST in str(second["arguments"]) and "templates" not in str(second)

    for found in (["--tool", "weather"], ["--text", "THERE, so take"], ["--text", "in tromsø"]):
        for source in ([], ["--no-index"]):
            assert len(ask("runs", "--json", *found, *source).data["apps"]) == 1
    missed = ask("runs", "--json", "--tool", "wether")
    assert missed.data["apps"] == [] and "'weather'" in missed.err


@pytest.mark.parametrize("api", APIS)
def test_a_body_of_any_shape_is_read_without_an_error(converse, burr_spans, api):
    """Redaction may put a marker anywhere, and a compatible server may send anything."""
    converse(api, stream=False)
    converse(api, stream=True)
    choose = random.Random(0)
    for call in calls(history_of(burr_spans.finished).app("app")).calls:
        assert call.prompt and call.answer
        entry = call.entry | {"events": call._events}
        paths = [path for path, _ in walk(entry) if len(path) > 1 and "stream" not in path]
        for path in choose.sample(paths, min(len(paths), 150)):
            changed = transform(entry, lambda leaf: leaf)
            set_value(changed, list(path), choose.choice(["[REDACTED]", None, 1, [], {}, [[1]]]))
            if changed["events"] and path[0] == "events" and len(path) > 2:
                changed["returned"]["stream"] = pack_stream(changed["events"])
            damaged = Call(call.step, changed)
            assert all(type(each.text) is str for each in damaged.prompt + damaged.answer)
            assert damaged.error is None


def test_errors_embeddings_requests_and_marked_functions(burr_spans, mock, export, ask):
    @trace(external=True)
    def summarize(document, limit=3):
        return say(mock, [{"role": "user", "content": document}]).choices[0].message.content

    @trace(external=True)
    def spell():
        yield from ("ab", "cd")

    @trace(external=True)
    def pay():
        raise ConnectionError("The bank is closed.")

    def work(tracer):
        summarize("A long \x1b[2J story.")
        gpt(mock).embeddings.create(model="text-embedding-3-small", input=["tea", "milk"])
        with say(mock, stream=True) as stream:
            next(stream), next(stream)
        httpx.get(f"{mock.url}/stock?item=tea", verify=NO_TLS)
        list(spell())
        with contextlib.suppress(ConnectionError):
            pay()
        with tracer("by hand") as block:
            block.log_attributes(**{"llm.model_name": "ours", "llm.token_count.prompt": 7})

    mock.routes["/stock"] = Raw.json({"left": "seventeen"})
    mock.script(Failure(429, "Slow down.", retry_after=0.001), Reply("Short."))
    run(work, record_calls="http")
    export()
    shown = ask("show", "app", "--calls").out
    for expected in (
        "» summarize\n        document: A long \\u001b[2J story.\n        limit: 3\n",
        "returned: Short.",
        "127.0.0.1, inside summarize()",
        "! 429: Slow down.",
        "The prompt is the same as the last one.\n        answer: Short.",
        "user: tea\n        user: milk\n        answer: 2 embeddings",
        "did not read the answer to its end",
        "» http.get  127.0.0.1\n        path: /stock",
        '"left": "seventeen"',
        "yielded: abcd",
        "! ConnectionError: The bank is closed.",
        "» a model call  ours, 7 tokens in, 0 out",
    ):
        assert expected in shown
    history = history_of(burr_spans.finished)
    for phrase in ("slow down", "seventeen", "bc", "bank is closed", "milk"):
        assert search(history, text=phrase)
    assert search(history, tool=["summarize", "pay"]) and not search(history, tool="http.get")
    assert ask("show", "app", "--calls", "--errors").out.count("»") == 0


def chat_of(turns, mock, app_id, as_one_text):
    """Chat with a long system prompt. No message is in the state, so only the calls have them."""
    log, client = [{"role": "system", "content": prose(3000)}], gpt(mock)

    def work(tracer):
        log.append({"role": "user", "content": f"Question {len(log)}: {prose(300, len(log))}"})
        joined = [{"role": "user", "content": " ".join(message["content"] for message in log)}]
        client.chat.completions.create(model=MODEL, messages=joined if as_one_text else log)

    run(work, turns, app_id)
    return log


@pytest.mark.parametrize("as_one_text", [False, True])
def test_a_long_chat_takes_linear_room_on_the_screen_and_in_the_index(
    burr_spans, mock, export, ask, as_one_text
):
    chat_of(10, mock, "short", as_one_text)
    log = chat_of(40, mock, "long", as_one_text)
    export()
    short, long = (ask("show", app_id, "--calls").out for app_id in ("short", "long"))
    assert len(long) < 4 * len(short)
    assert all(f"Question {number}: " in long for number in range(1, 41))
    assert ask("show", "long", "--calls", "--full", "--steps", 39).out.count("Question ") == 40

    history = history_of(burr_spans.finished)
    note = NOTES["words"](history.app("long"))
    assert len(marshal.dumps(note)) < 1.3 * sum(len(message["content"]) for message in log)
    phrase = log[30]["content"]
    if as_one_text:
        phrase = " ".join(message["content"] for message in log[28:33])
    assert [app["app_id"] for app in ask("runs", "--json", "--text", phrase).data["apps"]] == [
        "long"
    ]
    assert not search(history, text="Question 41")


def test_the_middle_of_a_long_prompt_is_folded_but_not_of_an_answer(burr_spans, mock, export, ask):
    mock.script(Reply("\n".join(f"Point {number}." for number in range(50))))
    rules = "\n".join(f"Rule {number}." for number in range(50))
    run(lambda tracer: say(mock, [{"role": "user", "content": rules}]))
    export()
    folded = ask("show", "app", "--calls").out
    assert (folded.count("Rule"), folded.count("Point")) == (21, 50) and "29 more lines" in folded
    assert ask("show", "app", "--calls", "--full").out.count("Rule") == 50


def test_calls_that_are_lost_make_the_answer_incomplete(burr_spans, mock, export, ask):
    run(lambda tracer: say(mock, [{"role": "user", "content": prose(30_000)}]))
    export([span for span in burr_spans.finished if names.PIECE_OF not in span.attributes])
    for command in (
        ["show", "app", "--calls"],
        ["show", "app", "--json"],
        ["runs", "--text", "zq"],
    ):
        answer = ask(*command)
        assert answer.status == 3 and "The calls of step 0 (work) of app" in answer.err
    assert f"» a model call  {MODEL}" in ask("show", "app", "--calls").out
    assert ask("show", "app").status == ask("stats").status == 0


def test_without_content_a_call_still_shows_its_counts(burr_spans, mock, export, ask, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "false")
    run(lambda tracer: say(mock))
    export()
    answer = ask("show", "app", "--calls")
    assert answer.status == 0 and "tokens in" in answer.out and "is not recorded" in answer.out


def test_a_result_has_the_values_that_it_shares_with_the_state(burr_spans, export, ask):
    def work(state):
        log = [*state["log"], prose(20_000, len(state["log"]))]
        return {"log": log, "size": len(log)}, state.update(log=log)

    builder = looping(action(["log"], ["log"])(work), state={"log": []}, hooks=[OTelHook()])
    log = steps(builder.build(), 2).state["log"]
    export()
    expected = [{"log": log[:1], "size": 1}, {"log": log, "size": 2}]
    assert [
        turn["steps"][0]["result"] for turn in ask("show", "app", "--json").data["turns"]
    ] == expected
    assert list(results(history_of(burr_spans.finished).app("app")).values()) == expected
