"""Records a small app, and says in words what a replay makes of it."""

import contextlib

from burr_otel.replay import replay
from burr_otel.views.review import in_words
from tests.hosts import CORE
from tests.otel.captured import capturing, history_of
from tests.support import MODES, looping


def record(work, state=None, *, times=1, inputs=None, mode=MODES[0], app=None, **hook_options):
    """The history of `work` following itself. `app` has further arguments for `looping`."""
    spans = capturing()
    builder = looping(work, state=state, hooks=[spans.hook(**hook_options)], **app or {})
    running = builder.build()
    for _ in range(times):
        with contextlib.suppress(Exception):
            mode.step(running, **inputs or {})
    assert len(spans.steps) >= times
    return history_of(spans.finished)


def findings(review):
    """For each step `same`, or its differences, or why it was skipped."""
    return [
        "; ".join(map(in_words, step.differences))
        or (f"skipped: {' '.join(step.reasons)}" if step.reasons else "same")
        for step in review.steps
    ]


def again(work, history, host=CORE, **options):
    review = replay(looping(work, host=host), history, "work", **options)
    assert all(step.was_run or step.reasons for step in review.steps)
    return findings(review)
