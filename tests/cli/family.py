"""A conversation with a failure, a fork, and a fork of that."""

import contextlib

from burr_core import action
from burr_core.persistence import InMemoryPersister
from burr_otel import OTelHook
from tests.support import looping, steps


@action(["n", "by"], ["n", "log"])
def add(state, __tracer, fail=False):
    with __tracer("wrapper") as outer, __tracer("model") as inner:
        for block in (outer, inner):
            block.log_attributes(
                **{"gen_ai.usage.input_tokens": 7, "gen_ai.usage.output_tokens": 3}
            )
        if fail:
            raise KeyError("no")
    return state.increment(n=state["by"]).append(log=state["n"])


def play(text="hello", store=None, **options):
    store, hooks = store or InMemoryPersister(), [OTelHook(**options)]

    def build(app_id, **fork):
        state = {"n": 0, "by": 1, "log": [], "text": text}
        return looping(add, store, state=state, app_id=app_id, hooks=hooks, **fork).build()

    for _ in zip(range(3), build("root").iterate(), strict=False):
        pass
    with contextlib.suppress(KeyError):
        build("root").step({"fail": True})
    build("root").step()
    steps(
        build(
            "fork",
            fork_from_app_id="root",
            fork_from_sequence_id=1,
            override_state_values={"by": 10},
        ),
        2,
    )
    build("twig", fork_from_app_id="fork").step()
    return store
