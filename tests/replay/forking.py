"""Records a small app with a store, and forks it."""

import itertools

import pytest

from burr_core import ApplicationBuilder, GraphBuilder
from burr_otel import OTelHook
from burr_otel.replay import fork
from burr_otel.replay.coroutines import run_coroutine
from tests.otel.captured import history_of


def ring(**actions):
    """Return a graph whose actions follow each other, the first after the last."""
    names = list(actions)
    transitions = zip(names, [*names[1:], names[0]], strict=True)
    return GraphBuilder().with_actions(**actions).with_transitions(*transitions).build()


class Desk:
    def __init__(self, spans, store):
        self.spans, self.store = spans, store
        self._ids = (f"twig{number or ''}" for number in itertools.count())

    def record(self, graph, state, turns=({},), halt_before=None, **hook_options):
        """Run a turn for each dict of inputs. By default a turn goes once round the graph."""
        first = graph.actions[0].name
        builder = ApplicationBuilder().with_graph(graph).with_identifiers("app")
        builder.initialize_from(self.store, True, state, first).with_state_persister(self.store)
        builder.with_hooks(OTelHook(**hook_options))
        for inputs in turns:
            app, options = (
                builder.build(),
                {"inputs": inputs, "halt_before": halt_before or [first]},
            )
            if any(action.is_async() for action in graph.actions):
                run_coroutine(app.arun(**options))
            else:
                app.run(**options)
        return app.state

    def app(self, app_id="app"):
        return history_of(self.spans.finished).app(app_id)

    def fork(self, agent, values=None, *, at=None, of="app", **options):
        """Fork from the very start, or else after the step `at`."""
        options.setdefault("before", at is None)
        return fork(agent, self.app(of), at or 0, next(self._ids), self.store, values, **options)


@pytest.fixture
def desk(burr_spans, store):
    return Desk(burr_spans, store)
