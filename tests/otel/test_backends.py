"""What Phoenix and Langfuse read: conversations, kinds, inputs and outputs."""

import json

import pytest

from burr_core import action
from burr_core.visibility import trace
from burr_otel import BurrInstrumentor
from tests.otel.captured import capturing, exported, prose, through
from tests.otel.receivers import receiver
from tests.support import looping, run_python, spans_in

SECRET = "correct-horse"


def sides(span):
    return span.attributes.get("input.value"), span.attributes.get("output.value")


def test_a_run_shows_the_question_and_the_reply(burr_spans, mode, host):
    def reply(state):
        said = {"role": "assistant", "content": "Hello."}
        return state.append(history=said).update(n=1)

    work = mode.action(reply, ["history"], ["history", "n"], host)
    builder = looping(work, state={"history": []}, host=host, hooks=[burr_spans.hook()])
    mode.step(builder.build(), payload="Hi!")
    assert sides(burr_spans.runs[0]) == ("Hi!", "Hello.")
    assert sides(burr_spans.steps[0]) == (None, None)
    assert "burr.unused_inputs" not in burr_spans.runs[0].attributes


@pytest.mark.parametrize("text", [prose(50_000), "中文" * 9000, "\ud83d" * 2000], ids=len)
@pytest.mark.parametrize("longest", [None, 300])
def test_previews_are_short_and_valid(text, longest):
    spans = capturing(longest=longest)
    work = action([], ["a", "b"])(lambda state, x, y: state.update(a=x, b=[y] * 50))
    app = looping(work, hooks=[spans.hook(conventions="openinference")]).build()
    app.step({"x": text, "y": text})
    for span, most in ((spans.runs[0], 1024), (spans.steps[0], 512)):
        assert [set(json.loads(side)) for side in sides(span)] == [{"x", "y"}, {"a", "b"}]
        assert max(len(side.encode()) for side in sides(span)) <= (longest or most)


def traced_call(spans, **options):
    @trace()
    def look_up(order, api_key):
        return {"found": order, "token": api_key}

    @action(["password", "plan"], ["note"])
    def work(state, order):
        look_up(order, state["password"])
        return {"ok": True}, state.update(note=f"password={SECRET}")

    state = {"password": SECRET, "plan": "gold", "unread": 1}
    app = looping(work, state=state, hooks=[spans.hook(**options)]).build()
    app.run(halt_after="work", inputs={"order": "A-1", "api_key": SECRET, "spare": "private"})


def test_openinference_previews_are_redacted(burr_spans, monkeypatch):
    monkeypatch.setenv("BURR_OTEL_CONVENTIONS", "openinference")
    traced_call(burr_spans)
    step, block = burr_spans.steps[0], burr_spans.named("look_up")[0]
    assert list(map(json.loads, sides(step))) == [
        {"order": "A-1", "password": "[REDACTED]", "plan": "gold"},
        {"ok": True, "note": "password=[REDACTED]"},
    ]
    assert list(map(json.loads, sides(block))) == [
        {"order": "A-1", "api_key": "[REDACTED]"},
        {"found": "A-1", "token": "[REDACTED]"},
    ]
    unused = json.loads(burr_spans.runs[0].attributes["burr.unused_inputs"])
    assert unused == {"api_key": "[REDACTED]", "spare": "private"}
    assert SECRET not in exported(burr_spans)


def test_with_keys_only_there_are_names_and_no_previews(burr_spans):
    traced_call(burr_spans, capture="keys", conventions="openinference")
    assert {sides(span) for span in burr_spans.finished} == {(None, None)}
    assert "spare" in burr_spans.runs[0].attributes["burr.unused_inputs"]
    assert not any(value in exported(burr_spans) for value in (SECRET, "private", "A-1", "gold"))


def test_an_excluded_value_is_in_no_preview(burr_spans):
    through(burr_spans, {"n": "bulky"}, exclude=["/n"], conventions="openinference")
    assert "bulky" not in exported(burr_spans)


@pytest.mark.parametrize("method", ["run", "iterate", "stream_result"])
def test_a_run_has_its_halts_and_unused_inputs(burr_spans, host, method):
    BurrInstrumentor().instrument()
    try:
        app = looping(host.action([], [])(lambda state: state), host=host).build()
        list(getattr(app, method)(halt_after=["work"], inputs={"spare": 1}))
    finally:
        BurrInstrumentor().uninstrument()
    [run] = burr_spans.runs
    assert run.attributes["burr.halt_after"] == ("work",)
    assert run.attributes["burr.unused_inputs"] == '{"spare":1}'


def test_halts_from_an_iterator_still_halt(burr_spans):
    looping(hooks=[burr_spans.hook()]).build().run(halt_after=iter(["work"]))
    assert burr_spans.runs[0].attributes["burr.halt_after"] == ("work",)


@pytest.mark.parametrize(
    ("logged", "kind"),
    [
        ({"hits": 3}, "CHAIN"),
        ({"gen_ai.usage.input_tokens": 5}, "LLM"),
        ({"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "m"}, "EMBEDDING"),
        ({"gen_ai.tool.name": "search"}, "TOOL"),
        ({"openinference.span.kind": "GUARDRAIL", "llm.model_name": "m"}, "GUARDRAIL"),
    ],
)
def test_a_blocks_kind_follows_what_is_logged(burr_spans, logged, kind):
    @action([], [])
    def work(state, __tracer):
        with __tracer("block") as block:
            block.log_attributes(**logged, **{"input.value": "their own"})
        return state

    looping(work, hooks=[burr_spans.hook(conventions="openinference")]).build().step()
    [block] = burr_spans.named("block")
    assert block.attributes["openinference.span.kind"] == kind
    assert sides(block)[0] == "their own" and "input.mime_type" not in block.attributes


def test_langfuse_keeps_every_run_step_block_and_model_call(tmp_path):
    code = """
        import asyncio, sys
        from langfuse import Langfuse
        from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
        import burr_otel
        from burr_core.persistence import AsyncInMemoryPersister
        from examples.reference.fleet import Fleet

        burr_otel.configure("support")
        langfuse = Langfuse(public_key="public", secret_key="unused", base_url=sys.argv[1])
        OpenAIInstrumentor().instrument()
        hooks = [burr_otel.OTelHook(conventions="openinference")]
        fleet = Fleet(AsyncInMemoryPersister(), hooks)
        asyncio.run(fleet.request("c", {"message": "What is assert?"}))
        langfuse.flush()
    """
    with receiver("http/protobuf") as langfuse:
        url = langfuse.variables["OTEL_EXPORTER_OTLP_ENDPOINT"]
        run_python(code, tmp_path, url, LANGFUSE_OTEL_COMPRESSION="none")
    sent = spans_in(tmp_path / "burr-traces.jsonl")
    wanted = [span for span in sent if span["name"] != "burr.continuation"]
    assert {span.span_id.hex() for span in langfuse.spans} == {span["spanId"] for span in wanted}
    assert {span["attributes"]["gen_ai.conversation.id"] for span in wanted} == {"c"}
    assert any("gen_ai.response.id" in span["attributes"] for span in wanted)
