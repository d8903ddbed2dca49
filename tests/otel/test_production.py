import asyncio
import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON, ParentBased
from opentelemetry.trace import NoOpTracerProvider

from burr_core import action
from burr_core.persistence import InMemoryPersister
from burr_core.state.diff import ChangeTracker
from burr_otel import LineageSampler, OTelHook, StepAttributesProcessor, faults
from burr_otel.payload.fit.content import Content
from tests.core.maps import Squares, start
from tests.otel.captured import capturing
from tests.support import MODES, apply_span, chain, count, looping, patch_of, raises, steps


@pytest.mark.parametrize(("owner", "method"), [(ChangeTracker, "update"), (Content, "attributes")])
def test_a_fault_is_logged_once_and_spares_the_app(mode, monkeypatch, caplog, owner, method):
    spans = capturing()
    work = mode.action(lambda state: state.increment(n=1), writes=["n"])
    app = looping(work, hooks=[spans.hook()]).build()
    with monkeypatch.context() as patch, faults.raising(False):
        patch.setattr(owner, method, raises(RuntimeError("bug")))
        assert [mode.step(app)["n"] for _ in range(3)] == [1, 2, 3]
    assert caplog.text.count("Tracing failed") == 1
    assert len(spans.finished) == 6 and not spans.unfinished
    assert all(run.parent is None for run in spans.runs)
    mode.step(app)
    assert apply_span({"n": 3}, spans.steps[-1]) == {"n": 4}


def test_the_fixture_raises_faults(burr_spans, monkeypatch):
    monkeypatch.setattr(ChangeTracker, "update", raises(RuntimeError("bug")))
    with pytest.raises(RuntimeError, match="bug"):
        looping(hooks=[OTelHook()]).build().step()


def test_no_diff_work_without_a_recording_span_and_the_next_diff_is_right(monkeypatch):
    spans, unsampled = capturing(ParentBased(ALWAYS_ON)), capturing(ALWAYS_OFF)
    app = steps(looping(hooks=[spans.hook()]).build(), 1)
    with monkeypatch.context() as patch:
        patch.setattr(ChangeTracker, "update", raises(AssertionError()))
        looping(hooks=[OTelHook(tracer_provider=NoOpTracerProvider())]).build().step()
        with unsampled.tracer.start_as_current_span("request"):
            steps(app, 2)
    app.step()
    last = spans.steps[-1]
    assert patch_of(last, "edits") + patch_of(last) == [
        {"op": "replace", "path": "/n", "value": 4, "old": 3}
    ]
    assert (
        len(spans.steps) == 2 and not last.links and last.attributes["burr.origin.sequence_id"] == 2
    )


def test_two_hundred_apps_on_one_hook(burr_spans):
    @action(["n"], ["n"])
    async def work(state, __tracer):
        async with __tracer("block"):
            await asyncio.sleep(0)
        return state.increment(n=1)

    async def all_at_once(hook):
        await asyncio.gather(
            *(chain(hook, a=work, b=work, state={"n": n}).build().arun() for n in range(200))
        )

    asyncio.run(all_at_once(OTelHook()))
    assert (
        burr_spans.outline()
        == ["invoke_workflow app", "  a", "    block", "  b", "    block"] * 200
    )
    assert (
        len(
            {
                (span.context.trace_id, span.attributes["burr.app_id"])
                for span in burr_spans.finished
            }
        )
        == 200
    )
    assert [patch_of(span)[0]["value"] for span in burr_spans.named("b")] == list(range(2, 202))


def test_the_hook_keeps_nothing_of_apps_that_are_dropped():
    builder = looping(
        hooks=[OTelHook(tracer_provider=TracerProvider(shutdown_on_exit=False))], app_id=None
    )

    def held_after(apps):
        for _ in range(apps):
            builder.build().step()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(1100)  # Python 3.10 gives a function its caches once it has run 1,024 times.
    tracemalloc.start()
    growth = -held_after(100) + held_after(1000)
    tracemalloc.stop()
    assert growth < 10_000


def test_metrics_even_for_unsampled_traces():
    reader = InMemoryMetricReader()
    hook = capturing(ALWAYS_OFF).hook(
        "support", meter_provider=MeterProvider([reader], shutdown_on_exit=False)
    )
    with pytest.raises(KeyError):
        chain(
            hook, a=MODES[2].action(lambda state: state), b=action([], [])(raises(KeyError()))
        ).build().run()
    found = {
        metric.name: [
            dict(point.attributes)
            for point in metric.data.data_points
            if point.count == 1 and point.sum > 0
        ]
        for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    }
    workflow, error = {"gen_ai.workflow.name": "support"}, {"error.type": "KeyError"}
    assert found == {
        "burr.step.duration": [
            workflow | {"burr.action": "a"},
            workflow | {"burr.action": "b"} | error,
        ],
        "burr.stream.time_to_first_item": [workflow | {"burr.action": "a"}],
        "burr.run.duration": [workflow | error],
    }


def test_a_family_is_kept_or_dropped_whole(tmp_path):
    sizes = []
    for n in range(30):
        store, root, captured = InMemoryPersister(), f"chat-{n}", []

        def turn(work, app_id, store=store, captured=captured, **fork):
            captured.append(spans := capturing(LineageSampler(0.5)))  # as in a new process
            with spans.tracer.start_as_current_span("request"):
                looping(
                    work,
                    store,
                    state=start(tmp_path) | {"n": 0},
                    app_id=app_id,
                    hooks=[spans.hook()],
                    **fork,
                ).build().step()

        turn(Squares(), root)
        child = store.list_app_ids(None)[1]
        turn(count, root)
        turn(count, "fork", fork_from_app_id=root)
        turn(count, "fork of fork", fork_from_app_id="fork")
        builder = looping(
            action([], [])(lambda state: state),
            store,
            app_id="x",
            fork_from_app_id=child,
            hooks=[captured[0].hook()],
        )
        builder.reset_to_entrypoint()
        builder.build().step()
        kept = [step for spans in captured for step in spans.steps]
        assert {link.context.span_id for step in kept for link in step.links} <= {
            step.context.span_id for step in kept
        }
        sizes.append(len(kept))
    assert set(sizes) == {0, 8}


def test_the_samplers_ratio():
    assert 0.08 < sum(LineageSampler(0.1).keeps(str(n)) for n in range(5000)) / 5000 < 0.12
    with pytest.raises(ValueError, match="ratio"):
        LineageSampler(10)


def test_other_libraries_spans_get_the_conversation():
    spans = capturing(None, StepAttributesProcessor())

    @action([], [])
    def work(state, __tracer):
        with __tracer("block"), spans.tracer.start_as_current_span("chat"):
            spans.tracer.start_span("POST", attributes={"session.id": "their own"}).end()
        return state

    looping(work, hooks=[spans.hook()]).build().step()
    spans.tracer.start_span("outside").end()
    shared = {"session.id": "app", "burr.app_id": "app", "burr.action": "work"}
    assert [dict(span.attributes) for span in spans.finished[3:]] == [
        shared | {"gen_ai.conversation.id": "app"},
        shared | {"session.id": "their own"},
        {},
    ]


def test_a_block_in_a_users_own_thread_sits_under_the_step(burr_spans):
    def in_thread(tracer):
        with tracer("block"):
            pass

    @action([], [])
    def work(state, __tracer):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(in_thread, __tracer).result()
        return state

    looping(work, hooks=[OTelHook()]).build().step()
    assert burr_spans.outline() == ["invoke_workflow app", "  work", "    block"]


def test_an_app_run_inside_a_step_is_sampled_with_it():
    spans = capturing(LineageSampler(0.5))
    inner = action([], [])(
        lambda state: looping(app_id=None, hooks=[spans.hook()]).build().step() and state
    )
    for n in range(20):
        looping(inner, app_id=str(n), hooks=[spans.hook()]).build().step()
    kept = sum(LineageSampler(0.5).keeps(str(n)) for n in range(20))
    assert (
        spans.outline()
        == ["invoke_workflow app", "  work", "    invoke_workflow app", "      work"] * kept
    )
