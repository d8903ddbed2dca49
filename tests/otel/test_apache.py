"""What is particular to Apache Burr as a host, and the instrumentor."""

import asyncio
import contextvars
import gc
import shutil
import sys
from pathlib import Path

import burr.core
import pytest
from burr.tracking import LocalTrackingClient

import burr_core
from burr_otel import BurrInstrumentor, OTelHook
from burr_otel.hosts.apache import call_stack
from tests.hosts import ANY_THREAD, APACHE
from tests.otel.captured import rebuilt
from tests.otel.receivers import receiver
from tests.support import MODES, ROOT, apply_span, looping, patch_of, raises, run_python, steps

work = burr.core.action(["n"], ["n"])(lambda state: state.increment(n=1))


def test_a_stale_checkpoint_is_not_passed_off_as_the_steps_state(burr_spans):
    store = APACHE.InMemoryPersister()
    asyncio.run(looping(work, store, host=APACHE, hooks=[OTelHook()]).build().astep())
    resumed = steps(looping(work, store, host=APACHE, hooks=[OTelHook()]).build(), 1)
    first, second = burr_spans.steps
    assert apply_span({}, first) == {"n": 1}
    assert patch_of(second, "edits") == [{"op": "replace", "path": "", "value": {"n": 0}}]
    assert apply_span({"n": 1}, second) == {"n": resumed.state["n"]} == {"n": 1}


def test_a_value_that_is_stored_as_text_is_shown_as_it_was_loaded(burr_spans, tmp_path):
    store = APACHE.SQLitePersister(str(tmp_path / "db"), connect_kwargs=ANY_THREAD)
    store.initialize()
    state = {"n": 0, "order": {"sizes": [(1, 2)]}, "log": [{"said": "hi"}]}
    for _ in range(2):
        builder = looping(work, store, state=state, host=APACHE, hooks=[OTelHook()])
        builder.with_identifiers(partition_key="user").build().step()
    edit = {"op": "add", "path": "/order", "value": {"sizes": ["(1, 2)"]}}
    assert patch_of(burr_spans.steps[1], "edits") == [edit]


def test_the_stored_fixture_still_names_the_keys_that_were_stored_as_text(burr_spans, tmp_path):
    path = shutil.copy(ROOT / "tests/fixtures/apache_stored_as_text_v1.sqlite", tmp_path)
    store = APACHE.SQLitePersister(path, connect_kwargs=ANY_THREAD)
    builder = looping(work, store, host=APACHE, hooks=[OTelHook()])
    builder.with_identifiers(partition_key="user").build().step()
    edit = {"op": "add", "path": "/order", "value": {"sizes": ["(1, 2)"]}}
    assert patch_of(burr_spans.steps[0], "edits") == [edit]


def test_links_with_an_async_persister(burr_spans):
    async def two_turns():
        store = APACHE.AsyncInMemoryPersister()
        for _ in range(2):
            action = MODES[1].action(lambda state: state.increment(n=1), writes=["n"], host=APACHE)
            app = await looping(action, store, host=APACHE, hooks=[OTelHook()]).abuild()
            await app.astep()
        return app

    assert "__CHECKPOINT" not in asyncio.run(two_turns()).state
    assert burr_spans.steps[1].links[0].context.span_id == burr_spans.steps[0].context.span_id


def test_with_the_hook_alone_each_step_of_iterate_is_a_linked_run(burr_spans):
    app = looping(work, host=APACHE, hooks=[OTelHook()]).build()
    for _ in zip(range(2), app.iterate(halt_after=[]), strict=False):
        pass
    assert burr_spans.outline() == ["invoke_workflow app", "  work"] * 2
    assert burr_spans.steps[1].links[0].context == burr_spans.steps[0].context


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_stream_that_nobody_reads_still_ends(burr_spans, goes_on):
    app = looping(
        MODES[2].action(lambda state: state, host=APACHE), host=APACHE, hooks=[OTelHook()]
    ).build()
    outlives_the_app = contextvars.copy_context()
    outlives_the_app.run(lambda: (app.stream_result(["work"]), goes_on and app.step()))
    app = None
    gc.collect()
    assert [run.attributes["burr.stop_reason"] for run in burr_spans.runs] == ["cancelled"] + [
        "step"
    ] * goes_on
    assert not burr_spans.unfinished


def test_an_unknown_version_is_never_silently_ignored(monkeypatch, caplog):
    monkeypatch.setattr(call_stack, "caller_locals", lambda name: None)
    for _ in range(2):
        looping(work, host=APACHE, hooks=[OTelHook()]).build().step()
    assert caplog.text.count("cannot trace") == 1


def test_a_missing_seam_costs_one_warning_and_that_part(monkeypatch, caplog, burr_spans):
    monkeypatch.delattr(burr.core.Application, "astream_iterate")
    BurrInstrumentor().instrument()
    try:
        looping(work, host=APACHE).build().step()
    finally:
        BurrInstrumentor().uninstrument()
    assert caplog.text.count("astream_iterate") == len(burr_spans.steps) == 1


def test_uninstrumenting_restores_everything(burr_spans):
    classes = burr.core.Application, burr_core.Application
    before = [dict(vars(kind)) for kind in classes]
    for _ in range(2):
        BurrInstrumentor().instrument(name="named")
    looping().build().step()
    BurrInstrumentor().uninstrument()
    looping().build().step()
    looping(work, host=APACHE).build().step()
    assert burr_spans.outline() == ["invoke_workflow named", "  work"]
    assert all(
        vars(kind)[name] is old[name]
        for kind, old in zip(classes, before, strict=True)
        for name in old
    )


@pytest.mark.parametrize("package", ["burr.core", "burr_core"])
def test_the_launcher_traces_an_untouched_program(tmp_path, package):
    code = f"""
        from {package} import ApplicationBuilder, action
        greet = action([], ["said"])(lambda state: state.update(said="hello"))
        ApplicationBuilder().with_actions(greet=greet).with_entrypoint("greet").build().step()
    """
    launcher = [Path(sys.executable).with_name("opentelemetry-instrument")]
    with receiver("http/protobuf") as collector:
        run_python(
            code,
            tmp_path,
            launcher=launcher,
            OTEL_METRICS_EXPORTER="none",
            OTEL_LOGS_EXPORTER="none",
            **collector.variables,
        )
    assert [span.name for span in collector.spans] == ["greet", "invoke_workflow app"]


def test_importing_the_plugin_does_not_import_apache_burr(tmp_path):
    code = """
        import sys, burr_otel
        burr_otel.BurrInstrumentor().instrument()
        print("burr" in sys.modules)
    """
    assert run_python(code, tmp_path).stdout.strip() == "False"


def test_a_block_in_a_stream_does_not_leak_to_the_consumer(burr_spans):
    @APACHE.streaming_action([], [])
    def speak(state, __tracer):
        with __tracer("outer"), __tracer("inner"):
            yield {}, None
        yield {}, state

    for _ in looping(speak, host=APACHE, hooks=[OTelHook()]).build().stream_result(["work"])[1]:
        burr_spans.tracer.start_span("consumer").end()
    assert burr_spans.outline() == [
        "invoke_workflow app",
        "  work",
        "    outer",
        "      inner",
        "consumer",
    ]


def test_a_save_that_fails_at_the_end_of_a_stream(burr_spans):
    store = APACHE.InMemoryPersister()
    store.save = raises(OSError())
    app = looping(
        MODES[2].action(lambda state: state, host=APACHE), store, host=APACHE, hooks=[OTelHook()]
    ).build()
    with pytest.raises(OSError):
        contextvars.copy_context().run(MODES[2].step, app)
    assert [span.attributes["error.type"] for span in burr_spans.finished] == ["OSError"] * 2


def test_a_users_condition_is_asked_no_more_often(burr_spans):
    def times_asked(*hooks):
        asked = []
        again = ~APACHE.Condition.lmda(lambda state: asked.append(1), [])
        builder = (
            APACHE.ApplicationBuilder()
            .with_actions(a=work)
            .with_transitions(("a", "a", again), ("a", "a"))
        )
        steps(builder.with_state(n=0).with_entrypoint("a").with_hooks(*hooks).build(), 3)
        return len(asked)

    assert times_asked(OTelHook()) == times_asked()


def test_an_app_rebuilt_from_its_tracker_is_one_linked_history(burr_spans, tmp_path):
    def request(app_id="app", at_next_action=True, **fork):
        tracker = LocalTrackingClient("project", str(tmp_path))
        builder = APACHE.ApplicationBuilder().with_actions(work=work).with_identifiers(app_id)
        builder = builder.with_transitions(("work", "work")).with_tracker(tracker)
        builder = builder.initialize_from(
            tracker, at_next_action, {"n": 0, "kept": 1}, "work", **fork
        )
        builder.with_hooks(OTelHook()).build().step()

    request(), request(), request(at_next_action=False)
    request("fork", fork_from_app_id="app", fork_from_sequence_id=1), request("fork")
    kinds = [step.attributes.get("burr.origin.kind") for step in burr_spans.steps]
    assert kinds == [None, "resume", "resume", "fork", "resume"]
    assert {step.attributes["burr.lineage.root"] for step in burr_spans.steps} == {"app"}
    for app_id, n in (("app", 3), ("fork", 4)):
        snapshot = rebuilt(burr_spans, app_id=app_id)
        assert (snapshot.state, snapshot.gaps) == ({"n": n, "kept": 1}, [])
        assert not snapshot.step.app.restarts


@pytest.mark.parametrize("is_kept", [False, True])
def test_the_block_of_a_traced_generator_lasts_while_it_is_read(burr_spans, is_kept):
    open_at_item = []

    @APACHE.trace()
    def tokens(prompt):
        yield from "ab"

    @burr.core.action([], [])
    def answer(state):
        items = tokens("hi")
        for _ in items:
            open_at_item.append([span.name for span in burr_spans.unfinished][-1])
            burr_spans.tracer.start_span("consume").end()
        if not is_kept:
            del items
        open_at_item.append([span.name for span in burr_spans.unfinished][-1])
        return state

    looping(answer, host=APACHE, hooks=[OTelHook()]).build().step()
    assert open_at_item == ["tokens", "tokens", "tokens" if is_kept else "work"]
    assert burr_spans.outline()[1:] == ["  work", "    tokens", "    consume", "    consume"]
    assert not burr_spans.unfinished
    assert not any("return" in name for name in burr_spans.named("tokens")[0].attributes)
