"""An app that runs within a step is that step's child, and a lost child is a gap."""

import json
import pickle
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from burr_core import Retry, action
from burr_otel import BurrInstrumentor, OTelHook
from burr_otel.replay import replay
from burr_otel.setup.file_exporter import encode
from tests.core import maps
from tests.hosts import APACHE
from tests.otel.captured import capturing, history_of
from tests.support import MODES, chain, count, looping, raises


@pytest.fixture
def both(ask):
    """Ask with and without the index, which must give the same answer."""

    def run(*arguments):
        answer = ask(*arguments, "--json")
        assert answer == ask(*arguments, "--json", "--no-index")
        return answer

    return run


def listed(answer):
    return {app["app_id"] for app in answer.data["apps"]}


def build(app_id, partition_key=None, work=count):
    return looping(work, hooks=[OTelHook()]).with_identifiers(app_id, partition_key)


def calling(*builders):
    """Return an action that builds each app and takes one step of it."""

    def work(state, __tracer):
        with __tracer("a block"):
            for builder in builders:
                builder.build().step()
        return state

    return action([], [])(work)


@pytest.fixture
def nested(burr_spans):
    innermost = build("innermost", "elsewhere")
    inner, shared = build("inner", work=calling(innermost)), build("shared")
    build("ada", "a", calling(inner, shared, build("also alone"))).build().step()
    build("bo", "b", calling(shared)).build().step()
    build("also alone").build().step()


def test_an_app_within_a_step_is_its_child(nested, export, both):
    export()
    assert listed(both("runs", "--top-level")) == {"ada", "bo", "shared", "also alone"}
    assert listed(both("runs", "--partition", "a")) == {"ada", "inner", "innermost"}
    assert listed(both("runs", "--partition", "b")) == {"bo"}
    assert listed(both("runs", "--partition", "elsewhere")) == {"innermost"}
    parents = {app["app_id"]: app["spawned_by"] for app in both("runs").data["apps"]}
    assert parents["inner"] == {"partition_key": "a", "app_id": "ada", "sequence_id": 0}
    for app_id in parents:
        assert both("show", app_id).status == 0


def test_an_export_has_only_its_own_turns_of_a_shared_app(nested, export, both):
    export()
    exported = both("export", "bo", "-o", "-").out
    assert exported.count('"burr.method"') == 2 and '"ada"' not in exported


def test_the_index_follows_a_caller_that_comes_and_goes(nested, burr_spans, traces, both):
    (folder := traces.with_name("logs")).mkdir()
    for number, span in enumerate(burr_spans.finished):
        (folder / f"{number}.json").write_text(json.dumps(encode([span])))
        both("runs", "--traces", folder)
    ever_top_level = set()
    for number in range(len(burr_spans.finished) - 1):  # The outermost spans go first.
        (folder / f"{number}.json").unlink()
        ever_top_level |= listed(both("runs", "--top-level", "--traces", folder))
    assert ever_top_level >= {"inner", "innermost"}


def test_an_app_below_a_span_that_is_exported_elsewhere_is_not_missed(burr_spans, export, both):
    def work(state):
        with capturing().tracer.start_as_current_span("another provider's"):
            build("inner").build().step()
        return state

    build("outer", None, action([], [])(work)).build().step()
    export()
    assert both("runs").status == 0


def test_a_named_parent_may_be_in_another_partition(burr_spans, export, both):
    child = build("child").with_spawning_parent("ada", 0, "a")
    build("ada", "a", calling(child)).build().step()
    export()
    assert listed(both("runs", "--partition", "a")) == {"ada", "child"}


def test_an_inner_apps_own_graph_replays_it_wherever_it_ran(burr_spans):
    chain(OTelHook(), outer=calling(build("inner"))).build().step()
    build("alone").build().step()
    review = replay(looping(), history_of(burr_spans.finished), "work")
    assert [(step.app_id, step.verdict) for step in review.steps] == [
        ("inner", "same"),
        ("alone", "same"),
    ]


def squares(folder, store=None, work=None, hook=None):
    state = maps.start(folder) | {"squares": []}
    return looping(work or maps.Squares(), store, state=state, hooks=[hook or OTelHook()])


def child_runs(spans):
    steps = [step for step in spans.steps if step.attributes["burr.app_id"] == "app"]
    return [step.attributes.get("burr.step.child_runs") for step in steps]


def without(spans, app_id, only=None):
    return [
        span
        for span in spans.finished
        if span.attributes["burr.app_id"] != app_id or (only and span not in only)
    ]


@pytest.mark.parametrize("mode", MODES[:2], ids=lambda mode: mode.name)
@pytest.mark.parametrize("lost", ["finished", "runs", "steps"])
def test_a_lost_child_of_a_map_is_a_gap(burr_spans, export, both, tmp_path, mode, lost):
    work = maps.AsyncSquares() if mode.is_async else maps.Squares()
    mode.step(squares(tmp_path, work=work).build())
    questions = ["show", "app"], ["runs"], ["stats", "--top-level"], ["export", "app", "-o", "-"]
    export()
    assert child_runs(burr_spans) == [3]
    assert [both(*question).status for question in questions] == [0] * 4

    child = history_of(burr_spans.finished).app("app").head.children[1].app_id
    arrived = without(burr_spans, child, getattr(burr_spans, lost))
    export(arrived)
    words = "lack steps that" if lost == "steps" else "lack 1 of the 3 runs"
    for question in questions:
        answer = both(*question)
        assert answer.status == 3 and words in answer.err
    assert both("state", "app").status == 0
    review = replay(squares(tmp_path, work=work), history_of(arrived).app("app"), "work")
    assert review.gaps and not review.changed


def test_a_loss_is_a_gap_of_every_step_around_it(nested, burr_spans, export, both):
    export(without(burr_spans, "innermost"))
    assert "within step 0 (work) of inner" in both("show", "ada").err
    assert both("show", "bo").status == 0


class PicklingPool(ThreadPoolExecutor):
    """Runs each job as a worker process would, but its spans arrive here."""

    def submit(self, job):
        return super().submit(pickle.loads(pickle.dumps(job)))


@pytest.mark.parametrize("executor", [ThreadPoolExecutor, PicklingPool])
@pytest.mark.parametrize("is_resumed", [False, True], ids=["retried", "resumed"])
def test_a_child_that_had_finished_is_not_missed(
    burr_spans, export, both, tmp_path, store, clock, executor, is_resumed
):
    (tmp_path / "fail 2").touch()
    builder = squares(tmp_path, store).with_parallel_executor(executor)
    if is_resumed:
        with pytest.raises(KeyError) as caught:
            builder.build().step()
        assert list(vars(caught.value)) == ["__notes__"]
    else:
        builder.with_policy("work", retry=Retry(attempts=2))
    assert builder.build().run(halt_after=["work"])[2]["squares"] == [1, 4, 9]
    export()
    assert child_runs(burr_spans) == [3, 1] and both("runs").status == 0


def test_children_whose_worker_exports_nothing_are_missed(burr_spans, export, both, tmp_path):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        squares(tmp_path).with_parallel_executor(lambda: pool).build().step()
    export()
    assert "lack 3 of the 3 runs" in both("runs").err


@pytest.mark.parametrize(("error", "runs"), [(BrokenExecutor, 3), (pickle.PicklingError, None)])
def test_a_killed_worker_may_have_run_its_child(burr_spans, tmp_path, error, runs):
    class Failing(ThreadPoolExecutor):
        def submit(self, job):
            return super().submit(raises(error()))

    with pytest.raises(error):
        squares(tmp_path).with_parallel_executor(Failing).build().step()
    assert child_runs(burr_spans) == [runs]


@pytest.mark.parametrize(
    ("executor", "has_own_hook"),
    [(ThreadPoolExecutor, True), (ThreadPoolExecutor, False), (PicklingPool, False)],
)
def test_children_that_are_traced_elsewhere_are_not_missed(
    burr_spans, tmp_path, executor, has_own_hook
):
    elsewhere = capturing()
    work = maps.Squares()
    work.tracker = elsewhere.hook if has_own_hook else type(None)
    squares(tmp_path, work=work).with_parallel_executor(executor).build().step()
    assert child_runs(burr_spans) == [None] and len(burr_spans.runs) == 1


def test_a_map_that_is_not_sampled_runs(tmp_path):
    spans = capturing(ALWAYS_OFF)
    app = squares(tmp_path, hook=spans.hook()).with_parallel_executor(PicklingPool).build()
    assert app.step()[2]["squares"] == [1, 4, 9] and not spans.finished


def test_a_lost_child_of_apache_burrs_map_is_a_gap(burr_spans, export, both):
    child = APACHE.action(["n"], ["n"])(lambda state: state.update(n=state["n"] + 1))

    class Map(APACHE.MapStates):
        reads, writes = [], []

        def action(self, state, inputs):
            return child

        def states(self, state, context, inputs):
            return [state, state]

        def reduce(self, state, results):
            return state

    BurrInstrumentor().instrument()
    try:
        looping(Map(), host=APACHE).build().step()
    finally:
        BurrInstrumentor().uninstrument()
    export()
    assert child_runs(burr_spans) == [2] and both("runs").status == 0
    export(without(burr_spans, history_of(burr_spans.finished).app("app").head.children[0].app_id))
    assert "lack 1 of the 2 runs" in both("runs").err
