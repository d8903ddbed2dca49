"""Formats feedback and releases as short texts, for the terminal and the pages."""

from __future__ import annotations

from collections.abc import Iterable

from burr_otel.analysis import App, ChatMessage, Feedback, Row, Step, Summary
from burr_otel.history.feedback import FeedbackValue, without_replaced
from burr_otel.reading.resources import is_commit_hash

_COMMIT_DIGITS = 12
_MAX_LABEL_LENGTH = 24
_MAX_NAMES_IN_LIST = 3


def release_text(release: str | None) -> str:
    """Return the name of a release, with the hash of a commit shortened."""
    if release is not None and is_commit_hash(release):
        return release[:_COMMIT_DIGITS]
    return release or ""


def releases_text(app: Summary) -> str:
    """Return the releases that ran an app, such as `1.4 → 1.5`."""
    releases = list(map(release_text, app.releases))
    if len(releases) > 2:
        releases[1:-1] = ["…"]
    return " → ".join(releases)


def row_heading(row: Row, by: str) -> str:
    """Return the action, the model, the day or the release that a row of statistics is for."""
    if row.key is None:
        return f"(no {by} named)"
    return release_text(row.key) if by == "release" else row.key


def value_text(value: FeedbackValue) -> str:
    """Return a value of feedback as one would write it in an expression, but without quotes."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def feedback_text(feedback: Feedback) -> str:
    """Return the name and the value of `feedback`, such as `relevance 0.4 (off topic)`."""
    label = f" ({feedback.label})" if feedback.label else ""
    return f"{feedback.name} {value_text(feedback.value)}{label}"


def latest_feedback_text(app: Summary) -> str:
    """Return the latest values of an app's first few names of feedback, on one short line."""
    texts = []
    for name, value in app.latest_feedback.items():
        shown = value_text(value)
        if len(shown) > _MAX_LABEL_LENGTH:
            shown = shown[:_MAX_LABEL_LENGTH] + "…"
        texts.append(f"{name} {shown}")
    if len(texts) > _MAX_NAMES_IN_LIST:
        texts[_MAX_NAMES_IN_LIST:] = ["…"]
    return ", ".join(texts)


def mean_headings(total: Row) -> dict[str, str]:
    """Return the name of feedback that each column of means is for, by the column's heading."""
    return {f"mean {name}": name for name in total.feedback}


def mean_text(row: Row, name: str) -> str:
    """Return the mean of one name of feedback with its count, such as `3.25 (12)`, or ""."""
    if name not in row.feedback:
        return ""
    return f"{row.feedback[name]:,.2f} ({row.feedback_counts[name]:,})"


def replaced_feedback(app: App) -> set[Feedback]:
    """Return the feedback that was sent again later, with the same name and turn."""
    return set(app.feedback).difference(without_replaced(app.feedback))


def feedback_after_messages(
    app: App, messages: Iterable[ChatMessage]
) -> dict[Step, list[Feedback]]:
    """Return each turn's feedback under the last of its steps that added one of `messages`.

    Feedback on a turn that added no message goes under the last step before it that did.
    """
    steps_with_messages = {message.step for message in messages}
    feedback_by_step: dict[Step, list[Feedback]] = {}
    last_step = None
    for turn in app.turns:
        for step in turn.steps:
            if step in steps_with_messages:
                last_step = step
        if turn.feedback and last_step is not None:
            feedback_by_step.setdefault(last_step, []).extend(turn.feedback)
    return feedback_by_step
