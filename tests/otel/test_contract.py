"""The span contract, on both hosts."""

import asyncio
import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import propagate, trace
from opentelemetry.propagators.composite import CompositePropagator

from burr_core.lifecycle import PreRunStepHook
from burr_otel import BurrInstrumentor, OTelHook
from tests.hosts import ANY_THREAD, CORE
from tests.strategies import KEYS, edit_in_place, trees
from tests.support import (
    apply_span,
    exact,
    looping,
    patch_of,
    raises,
    run_python,
    spans_in,
    steps,
    visible,
)


@pytest.fixture
def instrumented():
    BurrInstrumentor().instrument()
    yield
    BurrInstrumentor().uninstrument()


@pytest.fixture
def store(host, tmp_path):
    persister = host.SQLitePersister(str(tmp_path / "db"), connect_kwargs=ANY_THREAD)
    persister.initialize()
    return persister


def counter(host):
    return host.action(["n"], ["n"])(lambda state: state.increment(n=1))


def support_app(host, *hooks):
    @host.trace()
    def search(query):
        return ["hit"]

    @host.action(reads=["intent"], writes=["intent", "history"])
    def classify(state, message, __tracer):
        with __tracer("lookup") as block:
            block.log_attribute("cache", True)
            search(message)
        return {"score": 0.5}, state.update(intent="refund").append(history=message)

    idle = host.action([], [])(lambda state: state)
    return (
        host.ApplicationBuilder()
        .with_actions(classify, chat=idle, refund=idle, close=idle)
        .with_transitions(
            ("classify", "chat", host.when(intent="chat")),
            ("classify", "refund", host.when(intent="refund")),
            ("refund", "close"),
        )
        .with_state(intent=None, history=[])
        .with_entrypoint("classify")
        .with_identifiers("app", "user")
        .with_hooks(*hooks)
        .build()
    )


def test_the_whole_trace(host, burr_spans):
    with burr_spans.tracer.start_as_current_span("request"):
        support_app(host, OTelHook("support")).run(halt_before=["close"], inputs={"message": "hi"})
    ours = {"burr.app_id": "app", "session.id": "app", "burr.partition_key": "user"}
    ours |= {"gen_ai.conversation.id": "app", "openinference.span.kind": "CHAIN"}
    step = ours | {"burr.lineage.root": "app"}
    here = f"{__name__}.support_app.<locals>"
    search = {
        "query": "hi",
        "return": '["hit"]',
        "code.function.name": "support_app.<locals>.search",
    }
    classify = {
        "name": "classify",
        "attributes": step
        | {
            "burr.action": "classify",
            "burr.sequence_id": 0,
            "burr.step.first": True,
            "burr.record_calls": "models",
            "burr.reads": ("intent",),
            "burr.writes": ("intent", "history"),
            "code.function.name": f"{here}.classify",
            "burr.inputs": {"message": "hi"},
            "burr.result": {"score": 0.5},
            "burr.state.edits": [
                {"op": "add", "path": "/intent", "value": None},
                {"op": "add", "path": "/history", "value": []},
            ],
            "burr.state.diff": [
                {"op": "replace", "path": "/intent", "value": "refund", "old": None},
                {"op": "add", "path": "/history/-", "value": "hi"},
            ],
            "burr.state.changed": ("history", "intent"),
            "burr.state.value.intent": "refund",
        },
        "children": [
            {
                "name": "lookup",
                "attributes": ours | {"cache": True},
                "children": [{"name": "search", "attributes": ours | search}],
            }
        ],
    }
    refund = {
        "name": "refund",
        "attributes": step
        | {
            "burr.action": "refund",
            "burr.sequence_id": 1,
            "burr.record_calls": "models",
            "burr.reads": (),
            "burr.writes": (),
            "code.function.name": f"{here}.<lambda>",
            "burr.transition.from": "classify",
            "burr.transition.condition": "intent=refund",
            "burr.transition.rejected": ("chat if intent=chat",),
            "burr.state.diff": [],
            "burr.state.changed": (),
        },
    }
    run = step | {
        "gen_ai.operation.name": "invoke_workflow",
        "gen_ai.workflow.name": "support",
        "input.value": "hi",
        "output.value": '{"history":["hi"],"intent":"refund"}',
        "output.mime_type": "application/json",
        "burr.halt_before": ("close",),
        "burr.method": "run",
        "burr.steps": 2,
        "burr.last_sequence_id": 1,
        "burr.next_action": "close",
        "burr.stop_reason": "halt_before",
        "burr.graph": [
            ["classify", "chat", "intent=chat"],
            ["classify", "refund", "intent=refund"],
            ["refund", "close", "default"],
        ],
    }
    workflow = {
        "name": "invoke_workflow support",
        "attributes": run,
        "children": [classify, refund],
    }
    assert burr_spans.tree() == [{"name": "request", "children": [workflow]}]
    assert burr_spans.steps[0].attributes["code.file.path"] == __file__


@pytest.mark.parametrize(
    ("call", "reason", "upcoming"),
    [
        (lambda app, inputs: app.step(inputs), "step", "refund"),
        (lambda app, inputs: app.run(halt_after=["close"], inputs=inputs), "halt_after", None),
        (lambda app, inputs: app.run(inputs=inputs), "no_next_action", None),
        (lambda app, inputs: app.run(), "error", "classify"),
        (lambda app, inputs: app.stream_result(["refund"], inputs=inputs), "halt_after", "close"),
        (
            lambda app, inputs: asyncio.run(app.arun(halt_before=["refund"], inputs=inputs)),
            "halt_before",
            "refund",
        ),
    ],
)
def test_why_a_run_stopped(host, burr_spans, call, reason, upcoming):
    with contextlib.suppress(ValueError):
        call(support_app(host, OTelHook()), {"message": "hi"})
    [run] = burr_spans.runs
    assert (run.attributes["burr.stop_reason"], run.attributes.get("burr.next_action")) == (
        reason,
        upcoming,
    )
    assert run.status.is_unset == (reason != "error")


def test_an_error_marks_each_span_and_the_innermost_has_the_stack(host, burr_spans):
    @host.action([], [])
    def work(state, __tracer):
        with __tracer("outer"), __tracer("inner"):
            raise KeyError("lost")

    with pytest.raises(KeyError):
        looping(work, host=host, hooks=[OTelHook()]).build().step()
    assert [
        (span.status.is_ok, span.attributes["error.type"], len(span.events))
        for span in burr_spans.finished
    ] == [*[(False, "KeyError", 0)] * 3, (False, "KeyError", 1)]
    assert (
        'raise KeyError("lost")'
        in burr_spans.named("inner")[0].events[0].attributes["exception.stacktrace"]
    )


def test_an_interrupt_is_a_cancellation_and_an_unrelated_except_block_is_nothing(host, burr_spans):
    with pytest.raises(KeyboardInterrupt):
        looping(
            host.action([], [])(raises(KeyboardInterrupt())), host=host, hooks=[OTelHook()]
        ).build().step()
    assert burr_spans.runs[0].attributes["burr.stop_reason"] == "cancelled"
    assert burr_spans.steps[0].attributes["error.type"] == "KeyboardInterrupt"
    burr_spans.clear()
    try:
        raise KeyError
    except KeyError:
        support_app(host, OTelHook()).step({"message": "hi"})
    assert [span.status.is_ok for span in burr_spans.finished] == [True] * 4


def test_every_mode_has_its_diff(host, mode, burr_spans):
    work = mode.action(
        lambda state: state["items"].append(1) or state.increment(n=1), writes=["n"], host=host
    )
    mode.step(looping(work, state={"n": 0, "items": []}, host=host, hooks=[OTelHook()]).build())
    [step] = burr_spans.steps
    assert apply_span({}, step) == {"n": 1, "items": [1]}
    assert step.attributes.get("burr.stream.items") == (1 if mode.streams else None)
    assert burr_spans.outline() == ["invoke_workflow app", "  work"] and not burr_spans.unfinished


@settings(max_examples=150)
@given(data=st.data())
def test_the_patches_give_back_every_state(host, burr_spans, data):
    def edit(state):
        values = visible(state)
        edit_in_place(data, values, trees())
        return type(state)(values)

    burr_spans.clear()
    work = host.action([], [])(edit)
    start = json.loads(json.dumps(data.draw(st.dictionaries(KEYS, trees()))))
    builder = looping(work, state=start, host=host, hooks=[OTelHook(max_bytes=100_000)])
    app, rebuilt = (builder.with_contract("warn") if host is CORE else builder).build(), {}
    for _ in range(data.draw(st.integers(1, 5))):
        if data.draw(st.booleans()):
            app.update_state(edit(app.state))
        app.step()
        rebuilt = apply_span(rebuilt, burr_spans.steps[-1])
        assert exact(rebuilt) == exact(visible(app.state))
        assert "burr.state.truncated" not in burr_spans.steps[-1].attributes


def test_resume_retry_and_fork_links(host, store, burr_spans):
    def build(work, **options):
        return looping(work, store, host=host, hooks=[OTelHook()], **options).build()

    steps(build(counter(host)), 2)
    with pytest.raises(KeyError):
        build(host.action([], [])(raises(KeyError()))).step()
    build(counter(host)).step()
    build(
        counter(host), app_id="fork", fork_from_app_id="app", override_state_values={"n": 50}
    ).step()
    build(counter(host), app_id="fork").step()
    build(counter(host), app_id="twig", fork_from_app_id="fork", fork_from_sequence_id=4).step()

    found = burr_spans.steps
    assert not found[0].links and not any(run.links for run in burr_spans.runs)
    expected = [("resume", 0), ("resume", 1), ("retry", 2), ("fork", 3), ("resume", 4), ("fork", 4)]
    for step, (kind, index) in zip(found[1:], expected, strict=True):
        [link], target = step.links, found[index]
        assert (link.context.trace_id, link.context.span_id) == (
            target.context.trace_id,
            target.context.span_id,
        )
        assert dict(link.attributes) == {"burr.origin.kind": kind}
        assert {
            key.removeprefix("burr.origin."): value
            for key, value in step.attributes.items()
            if "origin" in key
        } == {
            "kind": kind,
            "app_id": target.attributes["burr.app_id"],
            "sequence_id": target.attributes["burr.sequence_id"],
            "trace_id": f"{target.context.trace_id:032x}",
            "span_id": f"{target.context.span_id:016x}",
        }
    assert [patch_of(step, "edits") for step in found[1:]] == [
        [],
        [],
        [],
        [{"op": "replace", "path": "/n", "value": 50, "old": 3}],
        [],
        [],
    ]
    assert {span.attributes["burr.lineage.root"] for span in burr_spans.finished} == {"app"}
    forks = [
        (run.attributes.get("burr.fork.app_id"), run.attributes.get("burr.fork.sequence_id"))
        for run in burr_spans.runs
    ]
    assert forks[3:] == [(None, None), ("app", 3), ("app", 3), ("fork", 4)]


def test_an_untraced_step_is_not_linked_to(host, store, burr_spans):
    for hooks in ([OTelHook()], [], [OTelHook()]):
        looping(counter(host), store, host=host, hooks=hooks).build().step()
    last = burr_spans.steps[-1]
    assert not last.links and "burr.origin.span_id" not in last.attributes
    assert (last.attributes["burr.origin.kind"], last.attributes["burr.origin.sequence_id"]) == (
        "resume",
        1,
    )


def test_the_stored_ids_depend_on_no_propagator_flag_or_trace_state(burr_spans, monkeypatch):
    monkeypatch.setattr(propagate, "_HTTP_TEXT_FORMAT", CompositePropagator([]))
    store, vendor_state = CORE.InMemoryPersister(), trace.TraceState([("vendor", "1")])
    request = trace.SpanContext(1, 2, True, trace.TraceFlags(3), vendor_state)
    stored = []

    class Reader(PreRunStepHook):
        def pre_run_step(self, annotations, **_):
            stored.append(annotations)

    with trace.use_span(trace.NonRecordingSpan(request)):
        for _ in range(2):
            looping(counter(CORE), store, hooks=[OTelHook(), Reader()]).build().step()
    first, second = burr_spans.steps
    assert stored[0]["traceparent"] == f"00-{1:032x}-{first.context.span_id:016x}-01"
    assert "tracestate" not in stored[0]
    assert second.links[0].context.span_id == first.context.span_id


@pytest.mark.parametrize("text", ["", "junk", f"00-{0:032x}-{1:016x}-01", 7, None])
def test_invalid_stored_ids_are_not_linked_to(burr_spans, text):
    class Spoiler(PreRunStepHook):
        def pre_run_step(self, annotations, **_):
            annotations["traceparent"] = text

    store = CORE.InMemoryPersister()
    with burr_spans.tracer.start_as_current_span("request"):
        for _ in range(2):
            looping(counter(CORE), store, hooks=[OTelHook(), Spoiler()]).build().step()
    resumed = burr_spans.steps[1]
    assert not resumed.links and resumed.attributes["burr.origin.sequence_id"] == 0


def test_a_subclass_hears_once_that_an_app_was_built(host, burr_spans):
    built = []

    class Listening(OTelHook):
        def post_application_create(self, **details):
            built.append(details["app_id"])
            super().post_application_create(**details)

    looping(counter(host), host=host, hooks=[Listening()]).build().step()
    assert built == ["app"] and burr_spans.outline() == ["invoke_workflow app", "  work"]


def test_a_failed_save_is_an_error_on_the_step(host, store, burr_spans):
    store.save = raises(OSError("disk"))
    with pytest.raises(OSError, match="disk"):
        looping(counter(host), store, host=host, hooks=[OTelHook()]).build().step()
    assert [span.attributes["error.type"] for span in burr_spans.finished] == ["OSError"] * 2
    assert not burr_spans.unfinished


@pytest.mark.parametrize("by_hand", [0, 1, 2])
def test_each_span_appears_once_however_often_the_hook_is_added(
    host, burr_spans, instrumented, by_hand
):
    support_app(host, *[OTelHook() for _ in range(by_hand)]).step({"message": "hi"})
    assert burr_spans.outline() == [
        "invoke_workflow app",
        "  classify",
        "    lookup",
        "      search",
    ]


@pytest.mark.parametrize("method", ["iterate", "aiterate", "stream_iterate", "astream_iterate"])
def test_iterating_is_one_run(host, burr_spans, instrumented, method):
    async def drain(items):
        async for _ in items:
            pass

    items = getattr(support_app(host), method)(halt_after=["refund"], inputs={"message": "hi"})
    asyncio.run(drain(items)) if method[0] == "a" else list(items)
    assert burr_spans.outline() == [
        "invoke_workflow app",
        "  classify",
        "    lookup",
        "      search",
        "  refund",
    ]
    assert burr_spans.runs[0].attributes["burr.stop_reason"] == "halt_after"


def test_spans_inside_an_action_are_its_children_and_a_consumers_are_not(
    host, mode, burr_spans, instrumented
):
    def body(state):
        burr_spans.tracer.start_span("library").end()
        return state

    async def consume(app):
        async for _ in (await app.astream_result(["work"]))[1]:
            burr_spans.tracer.start_span("consumer").end()

    app = looping(mode.action(body, host=host), host=host).build()
    if mode.is_async:
        asyncio.run(consume(app))
    else:
        for _ in app.stream_result(["work"])[1]:
            burr_spans.tracer.start_span("consumer").end()
    assert (
        burr_spans.outline()
        == ["invoke_workflow app", "  work", "    library"] + ["consumer"] * mode.streams
    )


def test_children_of_a_map_sit_under_it(host, burr_spans, instrumented):
    class Twice(host.MapStates):
        reads = writes = ()

        def action(self, state, inputs):
            return counter(host)

        def states(self, state, context, inputs):
            yield from (state, state)

        def reduce(self, state, results):
            return state

    looping(Twice(), host=host).build().step()
    assert burr_spans.outline() == [
        "invoke_workflow app",
        "  work",
        *["    invoke_workflow app", "      <lambda>"] * 2,
    ]
    assert [run.attributes.get("burr.spawn.root") for run in burr_spans.runs] == [
        None,
        "app",
        "app",
    ]


ACROSS_PROCESSES = """
    import sys
    import burr_otel
    from tests import hosts
    from tests.support import looping, steps

    host, app_id, hook_is_last = getattr(hosts, sys.argv[1]), sys.argv[2], sys.argv[3] == "last"
    burr_otel.configure("test")
    store = host.SQLitePersister("state.db")
    store.initialize()
    hooks = [burr_otel.OTelHook(), host.PersisterHook(store)]
    fork = {"fork_from_app_id": "app", "fork_from_sequence_id": 1} if app_id == "fork" else {}
    work = host.action(["n"], ["n"])(lambda state: state.increment(n=1))
    hooks = hooks[::-1] if hook_is_last else hooks
    builder = looping(work, store, host=host, app_id=app_id, hooks=hooks, **fork)
    steps(builder.with_state_persister(None).build(), 3)
"""


@pytest.mark.parametrize(
    ("first", "second", "order"),
    [
        ("CORE", "CORE", "first"),
        ("CORE", "CORE", "last"),
        ("APACHE", "APACHE", "last"),
        ("APACHE", "CORE", "first"),
        ("CORE", "APACHE", "first"),
    ],
)
def test_a_fork_in_another_process_links_to_the_very_step(tmp_path, first, second, order):
    run_python(ACROSS_PROCESSES, tmp_path, first, "app", order)
    run_python(ACROSS_PROCESSES, tmp_path, second, "fork", order)
    found = {
        (s["attributes"]["burr.app_id"], s["attributes"].get("burr.sequence_id")): s
        for s in spans_in(tmp_path / "burr-traces.jsonl")
    }
    [link], target = found["fork", "2"]["links"], found["app", "1"]
    assert (link["traceId"], link["spanId"]) == (target["traceId"], target["spanId"])
