"""Tracing names the next action, and a copied hook traces, without changing the program."""

import copy
import pickle
from collections import defaultdict
from dataclasses import dataclass
from http import HTTPStatus
from queue import SimpleQueue

import pytest
from opentelemetry.sdk.trace import TracerProvider

from burr_otel import OTelHook
from burr_otel.testing import CapturedSpans
from tests.support import looping


@dataclass
class Quota:
    left: int = 12

    def take(self):
        self.left -= 1
        return self.left >= 0

    @property
    def another(self):
        return self.take()

    def __call__(self):
        return self.take()


@dataclass
class Box:
    left: int


class Client:
    def __init__(self):
        self.left, self._quota = 3, Quota()

    def __getattr__(self, name):
        return object.__getattribute__(self, name) if name[0] == "_" else self._quota.take()


def filled_queue():
    queue = SimpleQueue()
    for item in [1] * 12 + [0] * 20:
        queue.put(item)
    return queue


def loop(host, condition, value, hooks):
    @host.action(reads=["n"], writes=["n"])
    def work(state):
        return state.update(n=state["n"] + 1)

    @host.action(reads=[], writes=[])
    def done(state):
        return state

    return (
        host.ApplicationBuilder()
        .with_actions(work=work, done=done)
        .with_transitions(("work", "work", condition), ("work", "done"))
        .with_state(n=0, x=value)
        .with_entrypoint("work")
        .with_hooks(*hooks)
        .build()
    )


@pytest.mark.parametrize(
    ("make", "value"),
    [
        (lambda host: host.expr("x.take()"), Quota),
        (lambda host: host.expr("x.another"), Quota),
        (lambda host: host.expr("x()"), Quota),
        (lambda host: host.expr("x.is_open"), Client),
        (lambda host: host.safe_expr("x.another"), Quota),
        (lambda host: ~~host.expr("x['a'].take()") & host.when(n__gt=0), lambda: {"a": Quota()}),
        (lambda host: host.expr("x.pop(0)"), lambda: [1] * 12 + [0] * 20),
        (lambda host: host.expr("x[0].get()"), lambda: [filled_queue()]),
        (lambda host: host.expr("next(x, 0)"), lambda: iter([1] * 12)),
        (lambda host: host.expr("any(x.get('a'))"), lambda: {"a": iter([1] * 12)}),
        (lambda host: host.when(x__contains=1), lambda: iter([1] * 12)),
        (lambda host: host.expr("x[len(x)] + len(x) < 13"), lambda: defaultdict(int)),
    ],
)
def test_a_condition_with_effects_gives_the_same_steps_traced_and_untraced(
    host, make, value, burr_spans
):
    def steps_taken(*hooks):
        app = loop(host, make(host), value(), hooks)
        while app.step()[0].name == "work":
            pass
        return app.state["n"]

    assert steps_taken(OTelHook()) == steps_taken() > 6


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("n < 3", None),
        ("x.left > n", Box(3)),
        ("x is not None and x.left > 0", Client()),
        ("len(x) in range(5) and type(x) == set and x.issubset({1})", {1}),
        ("x.value == 200", HTTPStatus.OK),
        ("x[-1].get('role') == 'tool'", [{"role": "tool"}]),
        ("x.strip().lower().startswith('y')", " Yes"),
        ("any(value > 1 for value in x.values())", {"a": 2}),
    ],
)
def test_a_condition_that_only_reads_still_names_the_next_action(host, source, value, burr_spans):
    condition = host.expr(source)
    app = loop(host, condition, value, [OTelHook()])
    app.update_state(app.state.update(value=0))  # Apache Burr takes any name for a key
    app.step()
    assert burr_spans.runs[0].attributes["burr.next_action"] == "work"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, copy.copy])
def test_a_copy_of_a_builder_traces_as_the_original_does(duplicate):
    class Counting(OTelHook):
        heard = 0

        def post_run_step(self, **keywords):
            Counting.heard += 1
            super().post_run_step(**keywords)

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(spans := CapturedSpans(provider))
    hook = Counting("own", tracer_provider=provider)
    duplicate(looping(hooks=[duplicate(hook)])).build().step()
    assert (spans.outline(), Counting.heard) == (["invoke_workflow own", "  work"], 1)


def test_a_subclass_may_use_any_public_name_and_a_copy_is_its_own():
    class Mine(OTelHook):
        def __init__(self):
            self.provider, self.token = TracerProvider(shutdown_on_exit=False), "mine"
            super().__init__("own", tracer_provider=self.provider)

    hook = Mine()
    twin = copy.copy(hook)
    twin.name = "twin"
    assert (hook.name, hook.token, twin.provider) == ("own", "mine", hook.provider)
    assert [pickle.loads(pickle.dumps(one)) for one in (hook, twin)] == [hook, twin]
