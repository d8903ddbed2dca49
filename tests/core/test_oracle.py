"""Generated programs behave the same on burr_core and on Apache Burr.

Where docs/reference/apache-burr.md lists a deliberate difference, a comment says how the test
avoids it.
"""

import asyncio
import inspect

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.hosts import ANY_THREAD, APACHE, CORE

NAMES = ["a", "b", "c", "d"]
SUFFIXES = ["", "__eq", "__ne", "__lt", "__lte", "__gt", "__gte"]
SMALL = st.integers(0, 4)
CONDITIONS = st.recursive(
    st.one_of(
        st.tuples(
            st.just("when"),
            st.dictionaries(
                st.sampled_from([f"n{s}" for s in SUFFIXES]), SMALL, min_size=1, max_size=2
            ),
        ),
        st.tuples(
            st.just("when"),
            st.dictionaries(st.sampled_from(["n__in", "n__notin"]), st.lists(SMALL), min_size=1),
        ),
        st.tuples(
            st.just("when"),
            st.dictionaries(
                st.sampled_from(["flag__is", "flag__isnot"]),
                st.sampled_from([None, True]),
                min_size=1,
            ),
        ),
        st.tuples(
            st.just("when"), st.fixed_dictionaries({"log__contains": st.sampled_from(NAMES)})
        ),
        st.tuples(
            st.sampled_from(["expr", "safe_expr"]),
            st.sampled_from(
                [
                    "n % 2 == 0",
                    "len(log) > n ** 2",
                    "log[-1:] == ['a'] or not flag",
                    "0 < n * 2 < 5",
                ]
            ),
        ),
        st.tuples(st.just("lmda"), SMALL),
    ),
    lambda inner: st.tuples(st.sampled_from("|&"), inner, inner) | st.tuples(st.just("~"), inner),
    max_leaves=3,
)
KINDS = ["function", "class", "stream", "class stream", "map states", "map actions", "fails once"]
NAME = st.sampled_from(NAMES)
HALTS = st.lists(NAME | st.just("@tag:first"), max_size=2)
PROGRAMS = st.fixed_dictionaries(
    {
        "kinds": st.tuples(*[st.sampled_from(KINDS)] * len(NAMES)),
        "edges": st.lists(st.tuples(NAME, NAME, CONDITIONS), max_size=6),
        "defaults": st.dictionaries(NAME, NAME),
        "is_async": st.booleans(),
        "calls": st.lists(
            st.tuples(
                st.sampled_from(
                    ["step", "run", "iterate", "stream_result", "stream_iterate", "resume"]
                ),
                HALTS,
                HALTS,
            ),
            min_size=1,
            max_size=5,
        ),
    }
)


def condition(host, spec):
    match spec:
        case ("when", arguments):
            return host.when(**arguments)
        case ("lmda", bound):
            return host.Condition.lmda(lambda state: state["n"] > bound, ["n"])
        case ("~", inner):
            return ~condition(host, inner)
        case ("|", left, right):
            return condition(host, left) | condition(host, right)
        case ("&", left, right):
            return condition(host, left) & condition(host, right)
        case (form, source):
            return getattr(host, form)(source)


def make_action(host, name, kind, is_async):
    keys, tags, failed = ["n", "log", "flag"], ["first"] if name == "a" else [], []

    def advance(state, amount=1):
        return state.increment(n=amount).append(log=name).update(flag=state["n"] % 2 == 0 or None)

    def function(state, amount, __tracer):
        with __tracer("outer") as outer:
            outer.log_attributes(n=state["n"])
            with __tracer("inner", span_dependencies=["x"]):
                if kind == "fails once" and not failed:
                    failed.append(True)
                    raise KeyError(name)
        return {"was": state["n"]}, advance(state, amount)

    def stream(state, amount=7):
        for n in range(state["n"] % 3):
            yield {"item": n}, None
        yield {"was": state["n"]}, advance(state, amount)

    async def async_function(state, amount, __tracer):
        return function(state, amount, __tracer)

    async def async_stream(state, amount=7):
        for pair in stream(state, amount):
            yield pair

    class Parts:
        reads, writes = ["n"], keys

        @property
        def tags(self):
            return tags

        def update(self, result, state):
            return advance(state)

    class Plain(Parts, host.Action):
        def run(self, state):
            return {"saw": sorted(state)}

    class AsyncPlain(Plain):
        async def run(self, state):
            return Plain.run(self, state)

    class Streams(Parts, host.StreamingAction):
        def stream_run(self, state):
            yield from ({"item": n} for n in range(state["n"] % 3 + 1))

    class AsyncStreams(Parts, host.AsyncStreamingAction):
        async def stream_run(self, state):
            for item in Streams.stream_run(self, state):
                yield item

    def child(amount):
        return host.action(["n"], ["n"])(lambda state: state.increment(n=amount))

    class Map(Parts, host.MapStates if kind == "map states" else host.MapActions):
        def action(self, state, inputs):
            return child(1)

        def is_async(self):
            return is_async

        def state_persister(self):  # Apache Burr would reuse the children of an earlier visit
            return None

        state_initializer = state_persister

        def reduce(self, state, results):
            async def gather():
                return advance(state).append(log=[result["n"] async for result in results])

            return (
                gather()
                if is_async
                else advance(state).append(log=[result["n"] for result in results])
            )

        if kind == "map states":

            def states(self, state, context, inputs):
                yield from (state.update(n=n) for n in range(3))

        else:

            def actions(self, state, context, inputs):
                yield from map(child, range(3))

    if kind in ("function", "fails once"):
        return host.action(keys, keys, tags)(async_function if is_async else function)
    if kind == "stream":
        return host.streaming_action(keys, keys, tags)(async_stream if is_async else stream)
    return {"class": (Plain, AsyncPlain), "class stream": (Streams, AsyncStreams)}.get(
        kind, (Map, Map)
    )[is_async]()


def recorder(host, events):
    def method(event):
        def record(self, **details):
            shown = {
                key: details[key]
                for key in ("sequence_id", "result", "item", "item_index", "attributes")
                if key in details
            }
            action, span = details.get("action"), details.get("span")
            shown |= {
                "action": getattr(action, "name", action),
                "span": span and (span.name, span.uid),
            }
            if "step" in event:
                shown |= {
                    "state": details["state"].get_all(),
                    "error": repr(details.get("exception")),
                }
            events.append((event, shown))

        return record

    bases = {
        host.PreRunStepHook: "pre_run_step",
        host.PostRunStepHook: "post_run_step",
        host.PreStartSpanHook: "pre_start_span",
        host.PostEndSpanHook: "post_end_span",
        host.DoLogAttributeHook: "do_log_attributes",
        host.PreStartStreamHook: "pre_start_stream",
        host.PostStreamItemHook: "post_stream_item",
        host.PostEndStreamHook: "post_end_stream",
        host.PreApplicationExecuteCallHook: "pre_run_execute_call",
        host.PostApplicationExecuteCallHook: "post_run_execute_call",
    }
    return type("Recorder", tuple(bases), {event: method(event) for event in bases.values()})()


async def resolved(value):
    return await value if inspect.isawaitable(value) else value


async def each(items):
    if hasattr(items, "__aiter__"):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


async def call(app, method, before, after, is_async):
    def plain(outcome):
        return outcome[0].name, outcome[1], outcome[2].get_all()

    async def drained(action, container):
        items = [item async for item in each(container)]
        return items, plain((action, *await resolved(container.get())))

    entry, inputs = getattr(app, "a" * is_async + method), {"amount": 1}
    if method == "step":
        return plain(await resolved(entry(inputs)))
    if method == "stream_result":  # its halt must be within reach, or Apache Burr repeats a step
        return await drained(*await resolved(entry([app.get_next_action().name], before, inputs)))
    outcome = entry(halt_before=before, halt_after=after, inputs=inputs)
    if method == "run":
        return plain(await resolved(outcome))
    return [
        plain(item) if method == "iterate" else await drained(*item) async for item in each(outcome)
    ]


async def play(host, program):
    events, transcript, store = [], [], host.InMemoryPersister()
    actions = {
        name: make_action(host, name, kind, program["is_async"])
        for name, kind in zip(NAMES, program["kinds"], strict=True)
    }
    alive = host.when(n__lt=9)
    edges = [(a, b, condition(host, spec) & alive) for a, b, spec in program["edges"]]
    edges += [(a, b, host.default if a < b else alive) for a, b in program["defaults"].items()]
    transcript.append([(edge[2].name, sorted(edge[2].reads)) for edge in edges])

    def build():
        builder = host.ApplicationBuilder().with_actions(**actions).with_transitions(*edges)
        builder.initialize_from(
            store, True, {"n": 0, "log": [], "flag": None}, "a"
        ).with_identifiers("app", "user")
        return builder.with_state_persister(store).with_hooks(recorder(host, events)).build()

    app = build()
    for method, before, after in program["calls"]:
        if method == "resume":
            app = build()
        elif app.has_next_action():  # without one, Apache Burr's step() uses up a sequence id
            try:
                transcript.append(await call(app, method, before, after, program["is_async"]))
            except KeyError as error:
                transcript.append(repr(error))
            if method not in ("step", "run"):  # Apache Burr ends these calls too early, or twice
                events[:] = [event for event in events if "execute_call" not in event[0]]
            if "stream" in method and isinstance(transcript[-1], str):  # and ends no stream twice
                events[:] = [event for event in events if event[0] != "post_end_stream"]
        transcript += [events[:], app.state.get_all(), getattr(app.get_next_action(), "name", None)]
        events.clear()
    return transcript


@settings(max_examples=300)
@given(PROGRAMS)
def test_generated_programs_agree(program):
    assert asyncio.run(play(CORE, program)) == asyncio.run(play(APACHE, program))


def small_calls(host, folder):
    def twice(state, factor=2):
        return state.update(n=state["n"] * factor)

    graphs = [
        host.GraphBuilder().with_actions(**{name: host.action(["n"], ["n"])(twice)}).build()
        for name in "ab"
    ]
    store = host.SQLitePersister.from_config(
        {"db_path": str(folder / host.name), "connect_kwargs": ANY_THREAD}
    )
    store.create_table_if_not_exists("burr_state")
    store.set_serde_kwargs({})
    builder = (
        host.ApplicationBuilder().with_graphs(*graphs).with_transitions(("a", "b")).with_state(n=1)
    )
    app = (
        builder.with_entrypoint("a")
        .with_identifiers("app", sequence_id=4)
        .with_state_persister(store)
        .build()
    )
    action, result, state = app.step()
    with pytest.raises(ValueError, match="typo"):
        action.validate_inputs({"typo": 1})
    span = host.ActionSpan.create_initial("a", "block", 0, 3)
    return [
        (repr(action), action.get_source(), action.inputs, action.input_schema(), result),
        (state.data, state.keys(), state.typing_system.state_type(), repr(state)),
        (app.graph.entrypoint.name, app.graph.get_next_node("a", state, "a").name),
        (app.context.action_name, app.context.sequence_id, app.builder is builder),
        (store.list_app_ids(None), store.load(None, "app")["state"].get_all()),
        (span.spawn("x").uid, span.spawn("y").spawn("z").uid),
    ]


def test_the_smaller_parts_of_the_api_agree(tmp_path):
    assert small_calls(CORE, tmp_path) == small_calls(APACHE, tmp_path)
