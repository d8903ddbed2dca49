"""Records a small app, and says in words what a replay makes of it."""

from burr_otel.replay import replay
from burr_otel.views.review import describe_difference
from tests.hosts import CORE
from tests.otel.captured import capturing, history_of
from tests.support import MODES, looping


def record(
    work, state=None, *, times=1, inputs=None, mode=MODES[0], app=None, fails=(), **hook_options
):
    """Return the history of `work` following itself.

    `app` has further arguments for `looping`. `fails` is the error that the action is meant to
    raise, at least once. Any other error is raised here, or a broken action would replay as `same`.
    """
    spans = capturing()
    builder = looping(work, state=state, hooks=[spans.hook(**hook_options)], **app or {})
    running, failures = builder.build(), 0
    for _ in range(times):
        try:
            mode.step(running, **inputs or {})
        except fails:
            failures += 1
    assert len(spans.steps) >= times and bool(failures) == bool(fails)
    return history_of(spans.finished)


def findings(review):
    """For each step `same`, or its differences, or why it was skipped."""
    return [
        "; ".join(map(describe_difference, step.differences))
        or (f"skipped: {' '.join(step.reasons)}" if step.reasons else "same")
        for step in review.steps
    ]


def again(work, history, host=CORE, **options):
    review = replay(looping(work, host=host), history, "work", **options)
    assert all(step.was_run or step.reasons for step in review.steps)
    return findings(review)
