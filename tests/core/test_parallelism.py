import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from burr_core import State, action
from burr_core.action import SingleStepAction
from burr_core.parallelism import MapActions, RunnableGraph, map_reduce_action
from tests.core.maps import AsyncSquares, Squares, attempts, start
from tests.support import MODES, chain, count, looping, run_python, spans_in

plain_modes = pytest.mark.parametrize("mode", MODES[:2], ids=["sync", "async"])


def squares(mode):
    return AsyncSquares() if mode.is_async else Squares()


@plain_modes
def test_children_are_traced_and_stored_and_keep_their_order(mode, store, tmp_path, burr_spans):
    builder = looping(
        squares(mode), mode.store(store), state=start(tmp_path), hooks=[burr_spans.hook()]
    )
    assert mode.step(mode.build(builder))["squares"] == [1, 4, 9]
    assert burr_spans.outline() == [
        "invoke_workflow app",
        "  work",
        *["    invoke_workflow app", "      square"] * 3,
    ]
    spawn = {
        (run.attributes["burr.spawn.app_id"], run.attributes["burr.spawn.sequence_id"])
        for run in burr_spans.runs[1:]
    }
    assert spawn == {("app", 0)}
    assert store.delete(None, "app") == 4


@plain_modes
def test_each_visit_of_a_map_is_fresh(mode, store, tmp_path):
    app = mode.build(looping(squares(mode), mode.store(store), state=start(tmp_path)))
    mode.step(app), mode.step(app)
    app.update_state(app.state.update(items=[5]))
    assert mode.step(app)["squares"] == [25]
    assert attempts(tmp_path) == [1, 1, 2, 2, 3, 3, 5]


def test_two_maps_in_one_app(store, tmp_path):
    chain(a=Squares(), b=Squares(), state=start(tmp_path)).with_state_persister(store).build().run()
    assert attempts(tmp_path) == [1, 1, 2, 2, 3, 3]


@plain_modes
@pytest.mark.parametrize("restarts", [False, True])
def test_after_a_failure_only_unfinished_children_run_again(mode, store, tmp_path, restarts):
    builder = looping(squares(mode), mode.store(store), state=start(tmp_path))
    app = mode.build(builder)
    for _ in range(2):
        (tmp_path / "fail 2").touch()
        with pytest.raises(KeyError):
            mode.step(app)
        app = mode.build(builder) if restarts else app
    assert mode.step(app)["squares"] == [1, 4, 9]
    assert attempts(tmp_path) == [1, 2, 2, 2, 3]


def test_a_retry_with_other_items_does_not_reuse_results(store, tmp_path):
    (tmp_path / "fail 2").touch()
    with pytest.raises(KeyError):
        looping(Squares(), store, state=start(tmp_path)).build().step()
    resumed = looping(Squares(), store, override_state_values={"items": [7, 2, 3]}).build()
    assert resumed.step()[2]["squares"] == [49, 4, 9]


def test_the_siblings_of_a_failed_async_child_finish_first():
    finished = []

    @action([], [])
    async def child(state):
        await asyncio.sleep(state["wait"])
        finished.append(1 / state["wait"])
        return state

    async def reducer(state, results):
        return state

    work = map_reduce_action(
        child, [State({"wait": 0}), State({"wait": 0.02})], reducer, [], [], []
    )
    with pytest.raises(ZeroDivisionError):
        asyncio.run(looping(work).build().astep())
    assert finished == [50]


def test_two_apps_share_a_thread_pool(tmp_path, burr_spans):
    with ThreadPoolExecutor(2) as shared, ThreadPoolExecutor(2) as callers:

        def take_step(app_id):
            builder = looping(
                Squares(), state=start(tmp_path), app_id=app_id, hooks=[burr_spans.hook()]
            )
            builder.with_parallel_executor(lambda: shared).build().step()

        list(callers.map(take_step, "abc"))
    owner = {
        span.context.span_id: span.attributes["burr.app_id"] for span in burr_spans.named("work")
    }
    children = [run for run in burr_spans.runs if run.parent]
    assert len(children) == 9
    assert all(owner[run.parent.span_id] == run.attributes["burr.spawn.app_id"] for run in children)


def test_a_map_of_subgraphs_takes_inputs_and_can_go_untraced(burr_spans):
    add = action(["n"], ["n"])(lambda state, amount: state.increment(n=amount))

    class Both(MapActions):
        reads, writes, inputs = ("n",), ("all",), ["amount"]

        def actions(self, state, context, inputs):
            yield add
            yield RunnableGraph(chain(a=count, b=count, c=count).build().graph, "a", ["b"])

        def reduce(self, state, states):
            return state.update(all=[child["n"] for child in states])

        def tracker(self):
            return None

    assert looping(Both(), hooks=[burr_spans.hook()]).build().step({"amount": 10})[2]["all"] == [
        10,
        2,
    ]
    assert len(burr_spans.runs) == 1


PROCESS_POOL = """
    import multiprocessing, sys
    from concurrent.futures import ProcessPoolExecutor
    from functools import partial
    import burr_otel
    from burr_core.persistence import SQLitePersister
    from tests.core.maps import Squares, start
    from tests.support import looping

    if __name__ == "__main__":
        burr_otel.configure("pool")
        store = SQLitePersister("state.db")
        store.initialize()
        pool = partial(ProcessPoolExecutor, 1, multiprocessing.get_context(sys.argv[1]))
        builder = looping(Squares(), store, state=start("."), hooks=[burr_otel.OTelHook()])
        print(builder.with_parallel_executor(pool).build().step()[2]["squares"])
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pool_whose_worker_is_killed(tmp_path, method):
    (tmp_path / "kill 3").touch()
    assert "BrokenProcessPool" in run_python(PROCESS_POOL, tmp_path, method, check=False).stderr
    assert run_python(PROCESS_POOL, tmp_path, method).stdout.strip() == "[1, 4, 9]"
    assert attempts(tmp_path) == [1, 2, 3, 3]
    spans = spans_in(tmp_path / "burr-traces.jsonl")
    map_steps = {(span["traceId"], span["spanId"]) for span in spans if span["name"] == "work"}
    children = [span for span in spans if "burr.spawn.app_id" in span["attributes"]]
    assert len(children) == 3
    assert {(span["traceId"], span["parentSpanId"]) for span in children} == map_steps


def test_after_the_whole_process_is_killed_only_unfinished_children_run_again(tmp_path):
    code = PROCESS_POOL.replace("partial(ProcessPoolExecutor,", "partial(ThreadPoolExecutor, 1)  #")
    code = code.replace("import ProcessPoolExecutor", "import ThreadPoolExecutor")
    (tmp_path / "kill 3").touch()
    assert run_python(code, tmp_path, check=False).returncode == -9
    assert run_python(code, tmp_path).stdout.strip() == "[1, 4, 9]"
    assert attempts(tmp_path) == [1, 2, 3, 3]


@pytest.mark.parametrize("changes", ["input", "bound"])
def test_a_retry_with_other_inputs_or_parameters_does_not_reuse_results(store, changes):
    @action(["i"], ["out"])
    def child(state, word):
        return state.update(out=word[state["i"]])

    def attempt(word):
        work = map_reduce_action(
            child.bind(word=word) if changes == "bound" else child,
            [State({"i": 0}), State({"i": 1})],
            lambda state, results: state.update(n=[result["out"] for result in results]),
            *([], ["n"], ["word"]),
        )
        return looping(work, store).build().step({"word": word})[2]["n"]

    with pytest.raises(IndexError):
        attempt("a")
    assert attempt("xy") == ["x", "y"]


@pytest.mark.parametrize("source", ["state", "input"])
@pytest.mark.parametrize("holder", ["bound", "attribute", "closure"])
def test_a_retry_notices_work_that_the_map_put_into_an_action(store, source, holder):
    ran = []

    def pick(state, words):
        ran.append(state["i"])
        return state.update(out=words[state["i"]])

    class Pick(SingleStepAction):
        reads, writes = ("i",), ("out",)

        def __init__(self, words):
            super().__init__()
            self.words = words

        def run_and_update(self, state):
            return {}, pick(state, self.words)

    def child(state, context, inputs):
        words = (state if source == "state" else inputs)["given"]
        yield {
            "bound": action(["i"], ["out"])(pick).bind(words=words),
            "attribute": Pick(words),
            "closure": action(["i"], ["out"])(lambda state: pick(state, words)),
        }[holder]

    def attempt(words):
        work = map_reduce_action(
            child,
            [State({"i": 0}), State({"i": 1})],
            lambda state, results: state.update(n=[result["out"] for result in results]),
            *(["given"], ["n"], ["given"]),
        )
        app = looping(work, store).build()
        if source == "state":
            app.update_state(app.state.update(given=words))
        return app.step({"given": words if source == "input" else None})[2]["n"]

    for _ in range(2):
        with pytest.raises(IndexError):
            attempt(["a"])
    assert sorted(ran) == [0, 1, 1]
    assert attempt(["x", "y"]) == ["x", "y"]


def test_a_retry_with_one_item_changed_keeps_the_other_results(store, tmp_path):
    (tmp_path / "fail 2").touch()
    with pytest.raises(KeyError):
        looping(Squares(), store, state=start(tmp_path)).build().step()
    looping(Squares(), store, override_state_values={"items": [1, 5, 3]}).build().step()
    assert attempts(tmp_path) == [1, 2, 3, 5]


@pytest.mark.parametrize("holder", ["bound", "attribute"])
@pytest.mark.parametrize("client", [None, threading.Lock()], ids=["plain", "with a client"])
def test_a_retry_notices_that_a_dict_of_the_action_has_changed(store, holder, client):
    ran, config = [], {"prices": {0: 10}, "client": client}

    def price(state, config):
        ran.append(state["i"])
        return state.update(out=config["prices"][state["i"]])

    class Price(SingleStepAction):
        reads, writes = ("i",), ("out",)

        def run_and_update(self, state):
            return {}, price(state, self.config)

    child = action(["i"], ["out"])(price).bind(config=config) if holder == "bound" else Price()
    child.config = config
    work = map_reduce_action(
        child,
        [State({"i": 0}), State({"i": 1})],
        lambda state, results: state.update(n=[result["out"] for result in results]),
        *([], ["n"], []),
    )
    app = looping(work, store).build()
    for _ in range(2):
        with pytest.raises(KeyError):
            app.step()
    assert sorted(ran) == [0, 1, 1]
    config["prices"] = {0: 11, 1: 21}
    assert app.step()[2]["n"] == [11, 21]


@plain_modes
def test_a_new_migrate_runs_the_finished_children_again_and_the_same_one_does_not(
    mode, store, tmp_path
):
    def attempt(**deploy):
        (tmp_path / "fail 2").touch()
        builder = looping(squares(mode), mode.store(store), state=start(tmp_path), **deploy)
        with pytest.raises(KeyError):
            mode.step(mode.build(builder))
        return attempts(tmp_path).count(1)

    assert attempt() == 1
    assert attempt(migrate=lambda state: state.update(version=1)) == 2
    assert attempt(migrate=lambda state: state.update(version=1)) == 2
    assert attempt(migrate=lambda state: state.update(version=2)) == 3


def test_a_migrate_is_recognized_in_another_process(tmp_path):
    program = """
        from burr_core.application.upgrade import Upgrade

        RATE = {}
        def in_cents(amount):
            return amount * RATE
        def migrate(state):
            return state.update(n=in_cents(state["n"])) if state["unit"] in {{"a", "b"}} else state
        print(Upgrade({{}}, {{}}, migrate).checksum())
    """
    runs = enumerate([100, 100, 1000])
    found = [run_python(program.format(r), tmp_path, PYTHONHASHSEED=n).stdout for n, r in runs]
    assert found[0] == found[1] != found[2]
