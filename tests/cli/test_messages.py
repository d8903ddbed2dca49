"""The messages of each library, as its own objects, in a transcript and in a prompt."""

import json
import random

import pytest
from anthropic import types as claude_types
from google.genai import types as gemini
from langchain_core import messages as langchain
from langchain_core.load import dumpd
from langchain_openai import ChatOpenAI
from openai.types import chat as openai_chat
from openai.types import responses
from opentelemetry.util.genai import types as otel
from pydantic_ai import messages as pydantic_ai

from burr_core import action
from burr_core.visibility import trace
from burr_otel import OTelHook
from burr_otel.analysis import calls, chat, search
from burr_otel.history.messages import as_messages, tool_results
from burr_otel.notation.trees import set_value, transform, walk
from tests.cli.family import play
from tests.cli.models import MODEL, run, say
from tests.cli.test_search import write
from tests.otel.captured import history_of, prose
from tests.sdks.instrumentors import instrumented
from tests.sdks.replies import Reply
from tests.support import looping

QUESTION = "Refund A-1."
THOUGHT = prose(600, 1)
RESULT = prose(700, 2)
ANSWER = "It is on its way."
SIGNATURE = "EqQB" * 300
ARGUMENTS = {"order": "A-1"}
AS_JSON = '{"order":"A-1"}'


def as_openai_chat():
    function = {"name": "refund", "arguments": AS_JSON}
    asked = [{"id": "c", "type": "function", "function": function}]
    reply = openai_chat.ChatCompletionMessage
    return [
        {"role": "user", "content": QUESTION},
        reply(role="assistant", tool_calls=asked, reasoning_content=THOUGHT),
        {"role": "tool", "tool_call_id": "c", "content": RESULT},
        reply(role="assistant", content=ANSWER),
    ]


def as_openai_responses():
    summary = [{"type": "summary_text", "text": THOUGHT}]
    said = [{"type": "output_text", "text": ANSWER, "annotations": []}]
    return [
        {"role": "user", "content": [{"type": "input_text", "text": QUESTION}]},
        responses.ResponseReasoningItem(
            id="r", type="reasoning", summary=summary, encrypted_content=SIGNATURE
        ),
        responses.ResponseFunctionToolCall(
            type="function_call", id="fc", call_id="c", name="refund", arguments=AS_JSON
        ),
        {"type": "function_call_output", "call_id": "c", "output": RESULT},
        responses.ResponseOutputMessage(
            id="m", type="message", role="assistant", status="completed", content=said
        ),
    ]


def as_anthropic():
    thought = claude_types.ThinkingBlock(type="thinking", thinking=THOUGHT, signature=SIGNATURE)
    asked = claude_types.ToolUseBlock(type="tool_use", id="c", name="refund", input=ARGUMENTS)
    content = [{"type": "text", "text": RESULT}]
    result = {"type": "tool_result", "tool_use_id": "c", "content": content}
    return [
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "content": [thought, asked]},
        {"role": "user", "content": [result]},
        {"role": "assistant", "content": [claude_types.TextBlock(type="text", text=ANSWER)]},
    ]


def as_gemini():
    thought = gemini.Part(text=THOUGHT, thought=True, thought_signature=b"x" * 99)
    asked = gemini.Part.from_function_call(name="refund", args=ARGUMENTS)
    result = gemini.Part.from_function_response(name="refund", response={"output": RESULT})
    return [
        gemini.UserContent(QUESTION),
        gemini.ModelContent([thought, asked]),
        gemini.Content(role="user", parts=[result]),
        gemini.ModelContent(ANSWER),
    ]


def as_bedrock():
    thought = {"reasoningContent": {"reasoningText": {"text": THOUGHT, "signature": SIGNATURE}}}
    asked = {"toolUse": {"toolUseId": "c", "name": "refund", "input": ARGUMENTS}}
    result = {"toolResult": {"toolUseId": "c", "content": [{"text": RESULT}]}}
    return [
        {"role": "user", "content": [{"text": QUESTION}, {"cachePoint": {"type": "default"}}]},
        {"role": "assistant", "content": [thought, asked]},
        {"role": "user", "content": [result]},
        {"role": "assistant", "content": [{"text": ANSWER}]},
    ]


def as_langchain(block=None):
    block = block or {"type": "tool_use", "id": "c", "name": "refund", "input": ARGUMENTS}
    content = [{"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}, block]
    return [
        langchain.HumanMessage(QUESTION),
        langchain.AIMessage(content, tool_calls=[{"id": "c", "name": "refund", "args": ARGUMENTS}]),
        langchain.ToolMessage(RESULT, tool_call_id="c"),
        langchain.AIMessageChunk(ANSWER),
    ]


def as_langchain_over_responses():
    fields = {"id": "fc", "call_id": "c", "name": "refund", "arguments": AS_JSON}
    return as_langchain({"type": "function_call", **fields})


def as_langchain_blocks():
    first, asked, *rest = as_langchain()
    asked.response_metadata = {"model_provider": "anthropic"}
    return [first, langchain.AIMessage(content_blocks=asked.content_blocks), *rest]


def as_langchain_dicts():
    return langchain.messages_to_dict(as_langchain())


def as_langchain_dumps():
    return dumpd(as_langchain())


def as_pydantic_ai():
    thought = pydantic_ai.ThinkingPart(THOUGHT, signature=SIGNATURE)
    return [
        pydantic_ai.ModelRequest([pydantic_ai.UserPromptPart(QUESTION)], instructions="Be kind."),
        pydantic_ai.ModelResponse([thought, pydantic_ai.ToolCallPart("refund", AS_JSON, "c")]),
        pydantic_ai.ModelRequest([pydantic_ai.ToolReturnPart("refund", RESULT, "c")]),
        pydantic_ai.ModelResponse([pydantic_ai.TextPart(ANSWER)]),
    ]


def as_opentelemetry():
    asked = otel.ToolCallRequest(id="c", name="refund", arguments=ARGUMENTS)
    return [
        otel.InputMessage("user", [otel.Text(QUESTION)]),
        otel.InputMessage("assistant", [otel.Reasoning(THOUGHT), asked]),
        otel.InputMessage("tool", [otel.ToolCallResponse(id="c", response=RESULT)]),
        otel.OutputMessage("assistant", [otel.Text(ANSWER)], "stop"),
    ]


FORMATS = [value for name, value in list(globals().items()) if name.startswith("as_")]
FORMATS.remove(as_messages)


def transcript_of(spans, *lists):
    write("a", *({"log": items} for items in lists))
    return chat(history_of(spans.finished).app("a")).messages


@pytest.mark.parametrize("conversation", FORMATS)
def test_a_conversation_reads_the_same_in_every_format(burr_spans, conversation):
    items = conversation()
    found = transcript_of(burr_spans, *(items[: count + 1] for count in range(len(items))))
    result = f'{{"output": "{RESULT}"}}' if conversation is as_gemini else RESULT
    assert [
        (message.role, part.kind, part.text) for message in found for part in message.parts
    ] == [
        ("user", "text", QUESTION),
        ("assistant", "reasoning", THOUGHT),
        ("assistant", "tool_call", '{"order": "A-1"}'),
        ("tool", "tool_result", result),
        ("assistant", "text", ANSWER),
    ]
    assert [message.step.sequence_id for message in found] == list(range(len(items)))
    [(call, its_result)] = tool_results(message.message for message in found)
    assert (call.tool, its_result.tool, its_result.text) == ("refund", "refund", result)


@pytest.mark.parametrize("conversation", FORMATS)
def test_a_message_with_a_marker_anywhere_is_read_without_an_error(burr_spans, conversation):
    choose = random.Random(0)
    for message in transcript_of(burr_spans, conversation()):
        for path in [path for path, _ in walk(message.value) if path]:
            for marker in choose.sample(["[REDACTED]", None, 1, [], {}, [[1]], {"a": {}}], 4):
                changed = transform(message.value, lambda leaf: leaf)
                set_value(changed, list(path), marker)
                read = as_messages(changed, "item")
                assert read and all(type(one.text) is str and hash(one) for one in read)


PICTURE = "data:image/png;base64," + "QUJD" * 500
SINGLE_MESSAGES = [
    (openai_chat.ChatCompletionMessage(role="assistant", refusal="No."), "assistant: No."),
    ({"role": "assistant", "content": "", "refusal": "No."}, "assistant: No."),
    ({"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}, "assistant: No."),
    (langchain.AIMessage("", additional_kwargs={"refusal": "No."}), "assistant: No."),
    (langchain.ChatMessage("Weak.", role="critic"), "critic: Weak."),
    (langchain.ToolMessage("Down.", tool_call_id="c", status="error"), "tool: ← (error) Down."),
    (
        langchain.AIMessage("", invalid_tool_calls=[{"id": "c", "name": "f", "args": "{oops"}]),
        "assistant: → f({oops)",
    ),
    (
        langchain.AIMessage("", tool_calls=[{"id": n, "name": "f", "args": {}} for n in "ab"]),
        "assistant: → f({})\n→ f({})",
    ),
    ({"role": "developer", "content": "Be brief."}, "system: Be brief."),
    (("human", "Bye."), "user: Bye."),
    ({"speaker": "Customer", "text": "Hi."}, "Customer: Hi."),
    (
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE}}]},
        "user: [image: image/png]",
    ),
    (
        gemini.UserContent(gemini.Part.from_bytes(data=b"x" * 99, mime_type="audio/wav")),
        "user: [file: audio/wav]",
    ),
    (
        {"role": "user", "content": [{"image": {"format": "png", "source": {"bytes": b"x"}}}]},
        "user: [image: png]",
    ),
    (
        {"role": "assistant", "content": [{"type": "redacted_thinking", "data": SIGNATURE}]},
        "assistant: (thinking)",
    ),
    (
        {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "tea"}},
        'assistant: → web_search({"action": {"query": "tea"}})',
    ),
    (
        {"role": "tool", "content": [{"title": "Tea", "text": "Hot."}]},
        'tool: ← [{"title": "Tea", "text": "Hot."}]',
    ),
    (
        {"role": "assistant", "content": [{"type": "chart", "rows": RESULT}]},
        f'assistant: {{"type": "chart", "rows": "{RESULT}"}}',
    ),
    (
        {"role": "assistant", "content": {"id": 7, "status": "paid", "note": None}},
        'assistant: {"id": 7, "status": "paid", "note": null}',
    ),
    (
        {"role": "assistant", "content": {"text": "Hi.", "score": 3}},
        'assistant: {"text": "Hi.", "score": 3}',
    ),
    (
        pydantic_ai.ModelRequest(
            [
                pydantic_ai.SystemPromptPart("Be brief."),
                pydantic_ai.UserPromptPart(["See", pydantic_ai.ImageUrl("http://127.0.0.1/a")]),
            ]
        ),
        "system: Be brief.|user: See\n[image: http://127.0.0.1/a]",
    ),
]


@pytest.mark.parametrize(("item", "expected"), SINGLE_MESSAGES, ids=range(len(SINGLE_MESSAGES)))
def test_a_message_of_a_rarer_kind(burr_spans, item, expected):
    found = transcript_of(burr_spans, [item])
    assert "|".join(f"{message.role}: {message.text}" for message in found) == expected


def test_a_cache_marker_that_moves_repeats_no_message(burr_spans):
    def with_marker(texts):
        *earlier, last = texts
        marked = [{"type": "text", "text": last, "cache_control": {"type": "ephemeral"}}]
        return [{"role": "user", "content": content} for content in (*earlier, marked)]

    found = transcript_of(burr_spans, *map(with_marker, ["a", "abc", "abcbc", "cbcde"]))
    assert [message.text for message in found] == list("abcbcde")
    assert [message.step.sequence_id for message in found] == [0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("lists", "transcript"),
    [
        (["q1 a1", "q2 a2", "q3 a3"], "q1 a1 q2 a2 q3 a3"),
        (["yes a1", "yes a1 yes a2", "yes a2 yes a3"], "yes a1 yes a2 yes a3"),
        (["q1 a1 q2 a2", "summary a2 q3"], "q1 a1 q2 a2 summary q3"),
        (["q Hel", "q Hello", "q Hello! q2"], "q Hello! q2"),
        (["ok a1 q2 a2", "summary ok"], "ok a1 q2 a2 summary ok"),
        (["s q ok fine q2 a2", "s summary ok fine"], "s q ok fine q2 a2 summary ok fine"),
        (["ok a1 q2 ok", "summary ok"], "ok a1 q2 ok summary"),
        (["s1 q1 a1", "s2 q1 a1 q2 a2", "s3 q1 a1 q2 again"], "s1 q1 a1 s2 q2 a2 s3 again"),
        (["q1 call result a1", "q1 a1 q2"], "q1 call result a1 q2"),
        (["q1 a1", "", "q1 a1"], "q1 a1 q1 a1"),
    ],
)
def test_a_transcript_of_a_list_that_is_rewritten(burr_spans, lists, transcript):
    versions = ([{"role": "x", "content": text} for text in one.split()] for one in lists)
    assert [message.text for message in transcript_of(burr_spans, *versions)] == transcript.split()


def spoken(versions):
    """Turn texts such as "u:Hi a:Hello" into lists of messages."""
    roles = {"s": "system", "u": "user", "a": "assistant"}
    return [
        [{"role": roles[word[0]], "content": word[2:]} for word in one.split()] for one in versions
    ]


@pytest.mark.parametrize(
    ("lists", "transcript"),
    [
        (["u:a a:Done u:b a:Done", "s:sum u:c a:Done"], "a Done b Done sum c Done"),
        (["u:a a:Done u:b a:Fine", "u:sum a:Fine"], "a Done b Fine sum"),
        (["u:a a:Sorry", "u:b a:Sorry"], "a Sorry b Sorry"),
        (["u:a+documents a:b", "u:a a:b u:c"], "a+documents b c"),
        (["u:no", "u:nothing"], "no nothing"),
        (["u:a a:b u:c a:He", "a:b u:c a:Hello"], "a b c Hello"),
    ],
)
def test_the_roles_help_to_tell_what_is_new(burr_spans, lists, transcript):
    found = transcript_of(burr_spans, *spoken(lists))
    assert [message.text for message in found] == transcript.split()


def test_a_tool_call_that_is_streamed_in_and_thinking_that_is_stripped_show_once(burr_spans):
    def reply(arguments, **thoughts):
        asked = {"id": "c", "function": {"name": "refund", "arguments": arguments}}
        return {"role": "assistant", "tool_calls": [asked], **thoughts}

    streamed = [[reply(AS_JSON[:end], reasoning="Hm.")] for end in (0, 5, 99)]
    found = transcript_of(
        burr_spans, *streamed, [reply(AS_JSON), PROMPT[3]], [*PROMPT[2:], PROMPT[1]]
    )
    assert [message.role for message in found] == ["assistant", "tool", "user"]
    assert found[0].parts[-1].text == '{"order": "A-1"}'


@pytest.mark.parametrize("label", ["", "Customer: "])
def test_a_window_over_a_chat_that_repeats_itself(burr_spans, label):
    @action(["log"], ["log"])
    def work(state, message):
        said = [("user", label + message.strip()), ("assistant", "Noted.")]
        return state.update(log=[*state["log"], *said][-4:])

    app = looping(work, state={"log": []}, hooks=[OTelHook()]).build()
    for _ in range(5):
        app.step({"message": "ok\n"})
    found = chat(history_of(burr_spans.finished).app("app")).messages
    assert [message.text for message in found] == [f"{label}ok", "Noted."] * 5
    assert [message.step.sequence_id for message in found[::2]] == list(range(5))


def test_a_tools_result_that_is_cleared_later_shows_once(burr_spans):
    said = [*PROMPT[1:], {"role": "assistant", "content": ANSWER}]
    cleared = [*said[:2], said[2] | {"content": "[cleared]"}, said[3], PROMPT[1]]
    found = transcript_of(burr_spans, said, cleared)
    assert [message.value for message in found] == [*said, PROMPT[1]]


def test_signatures_and_media_that_spans_lack_are_no_gap(burr_spans):
    picture = gemini.Part.from_bytes(data=b"x" * 900, mime_type="image/png")
    signed = [gemini.Part(text=ANSWER), gemini.Part(thought_signature=b"x" * 900)]
    write("a", {"log": [gemini.Content(parts=[picture]), gemini.ModelContent(signed)]})
    found = chat(history_of(burr_spans.finished).app("a"))
    assert [message.text for message in found.messages] == ["[file: image/png]", ANSWER]
    assert not found.gaps


STRUCTURED_ANSWERS = [
    {"type": "refund", "id": 7, "status": "denied"},
    {"type": "refund", "text": "why", "amount": 100},
    {"type": "phone_call", "to": "Ada"},
    {"type": "file", "path": "a.txt"},
    {"name": "Ada", "args": 1, "age": 3},
    ["tea", "milk"],
    [3],
]


@pytest.mark.parametrize("answer", STRUCTURED_ANSWERS, ids=str)
def test_a_structured_answer_is_shown_whole(burr_spans, answer):
    run(lambda tracer: tracer.log_attributes(prompt="Decide.", response=answer))
    [call] = calls(history_of(burr_spans.finished).app("app")).calls
    assert [json.loads(message.text) for message in call.answer] == [answer]
    if type(answer) is dict:
        [message] = transcript_of(burr_spans, [{"role": "assistant", "content": answer}])
        assert json.loads(message.text) == answer


def test_a_turns_input_shows_that_a_message_was_said_again(burr_spans):
    @action(["n"], ["log", "n"])
    def work(state, message):
        reply = {"role": "assistant", "content": f"a{state['n']}"}
        return state.update(log=[{"role": "user", "content": message}, reply], n=state["n"] + 1)

    app = looping(work, hooks=[OTelHook()]).build()
    for message in ("ok", "ok", "bye"):
        app.step({"message": message})
    found = chat(history_of(burr_spans.finished).app("app")).messages
    assert [message.text for message in found] == ["ok", "a0", "ok", "a1", "bye", "a2"]


def test_a_transcript_keeps_what_a_window_has_dropped(burr_spans, export, ask):
    said = [{"role": "user" if n % 2 else "assistant", "content": f"{n}\nend"} for n in range(5)]
    write("a", *({"memory": {"log": said[max(n - 2, 0) : n]}} for n in range(1, 6)), {"memory": {}})
    export()
    assert [m["message"] for m in ask("show", "a", "--chat", "--json").data["messages"]] == said
    shown = ask("show", "a", "--chat-key", "/memory/log", "--steps", "3").out
    assert shown.startswith("user  step 3 work") and shown.endswith("\n    3\n    end\n\n")


def test_a_longer_list_of_documents_is_not_taken_for_the_chat(burr_spans):
    write("a", {"docs": [{"type": "Document", "text": "x"}] * 9, "log": as_openai_chat()})
    assert chat(history_of(burr_spans.finished).app("a")).pointer == "/log"


def test_a_state_with_no_messages_says_what_to_do(burr_spans, export, ask):
    play()
    export()
    assert "--chat-key" in ask("show", "root", "--chat").err
    assert "never had a list" in ask("show", "root", "--chat-key", "n").err


PROMPT = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "content": QUESTION},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": "c", "type": "function", "function": {"name": "refund", "arguments": AS_JSON}}
        ],
    },
    {"role": "tool", "tool_call_id": "c", "content": "Paid."},
]


def said_in(call):
    return [f"{message.role}: {message.text}" for message in call.prompt + call.answer]


@pytest.mark.parametrize("record_calls", ["models", "none"])
@pytest.mark.parametrize(
    "instrumentors",
    [
        ["OpenTelemetry OpenAI"],
        ["OpenInference LangChain"],
        ["OpenTelemetry OpenAI", "OpenInference LangChain"],
    ],
    ids=["OpenTelemetry", "OpenInference", "both"],
)
def test_a_prompt_on_an_instrumentors_span_shows_once(
    burr_spans, mock, monkeypatch, instrumentors, record_calls
):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    mock.script(Reply(tools=[("notify", {"by": "mail"})]))
    model = ChatOpenAI(model=MODEL, base_url=f"{mock.url}/v1", api_key="unused")
    with instrumented(burr_spans.provider, *instrumentors):
        run(lambda tracer: model.invoke(PROMPT), record_calls=record_calls)
    history = history_of(burr_spans.finished)
    [call] = calls(history.app("app")).calls
    assert said_in(call) == [
        "system: Be kind.",
        f"user: {QUESTION}",
        'assistant: → refund({"order": "A-1"})',
        "tool: ← Paid.",
        'assistant: → notify({"by": "mail"})',
    ]
    assert call.model_call.usage.tokens and search(history, text="be kind")


def test_a_prompt_that_is_logged_on_a_block_shows_unless_a_call_has_it(
    burr_spans, mock, export, ask
):
    @trace()
    def ask_local_model(prompt):
        return "Hej."

    def work(tracer):
        with tracer("recorded") as block:
            block.log_attributes(prompt="Hello?")
            say(mock, [{"role": "user", "content": "Hello?"}])
        with tracer("counted") as block:
            block.log_attributes(messages=PROMPT[:2], response=ANSWER)
            block.log_attributes(**{"llm.model_name": "ours", "llm.token_count.prompt": 7})
        with tracer("no model") as block:
            block.log_attributes(response="200 OK")
        ask_local_model("Greet me in Swedish.")

    mock.script(Reply("Hi."))
    run(work)
    found = calls(history_of(burr_spans.finished).app("app")).calls
    assert [(call.kind, said_in(call)) for call in found] == [
        ("model", ["user: Hello?", "assistant: Hi."]),
        ("model", ["system: Be kind.", f"user: {QUESTION}", f"assistant: {ANSWER}"]),
        ("logged", ["user: Greet me in Swedish.", "assistant: Hej."]),
    ]
    export()
    assert "user: Greet me in Swedish.\n        answer: Hej." in ask("show", "app", "--calls").out
    logged = ask("show", "app", "--json").data["turns"][0]["steps"][0]["calls"][-1]
    assert (logged["prompt"][0]["content"], logged["answer"]) == ("Greet me in Swedish.", "Hej.")
