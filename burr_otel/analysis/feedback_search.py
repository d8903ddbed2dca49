"""This module adds sent feedback to the summaries of a search, and prepares it for expressions.

An index does not store sent feedback with an app's summary. Which app such feedback is about can
change when an unrelated app with the same id arrives, so that is worked out for each search.
"""

from __future__ import annotations

import keyword
import re
from typing import NamedTuple

from burr_otel.analysis.archive import Archive
from burr_otel.analysis.summary import Summary
from burr_otel.history.feedback import placed_feedback, sent_feedback_by_app
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.state_builder import RebuiltState
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.trees import Path


class AllSummaries(NamedTuple):
    """The summary of every app in an archive, each with all of its feedback."""

    summaries: list[Summary]
    feedback_warnings: list[str]
    """Says so if some feedback has the id of an app, but a wrong or a missing partition key."""


def load_summaries(archive: Archive) -> AllSummaries:
    """Return the summaries of all the apps in `archive`."""
    summaries = archive.notes("summary", None, Summary.from_data)
    app_ids = {app_id for _, app_id in summaries}
    misplaced = []
    for key, spans in sent_feedback_by_app(archive.evaluations("feedback"), summaries).items():
        if key in summaries:
            app = summaries[key]
            feedback = placed_feedback(app.feedback, spans, app.turn_extents)
            summaries[key] = app._replace(feedback=feedback)
        elif key[1] in app_ids:
            misplaced.append(key[1])
    warnings = []
    if misplaced:
        warnings.append(
            f"Feedback on {min(misplaced)!r} is left out, because its partition key does not say "
            "which app it is about. Pass the app's own partition_key to feedback(). "
            f"App ids with such feedback: {len(set(misplaced)):,}."
        )
    return AllSummaries(list(summaries.values()), warnings)


def feedback_as_state(app: Summary) -> RebuiltState:
    """Return the latest value of each name of feedback, in the form that an expression reads."""
    latest = app.latest_feedback
    values = {_as_identifier(name): value for name, value in latest.items()}
    values |= {name: value for name, value in latest.items() if name == _as_identifier(name)}
    gaps: dict[str, dict[Path, Gap]] = {
        name: {(name,): Gap.of_key(GapKind.FEEDBACK_REDACTED, name)}
        for name, value in values.items()
        if isinstance(value, str) and HIDDEN in value
    }
    return RebuiltState(values, gaps, keys_gap=None)


def _as_identifier(name: str) -> str:
    """Return a name as an expression must spell it: `answer_relevance`, `pass_` or `_5_star`."""
    identifier = re.sub(r"\W|^(?=\d)", "_", name)
    return identifier + "_" if keyword.iskeyword(identifier) else identifier
