"""Reads experiments back from the result spans that `experiment_file.py` wrote.

A file may hold anything, so each result is checked before the statistics or a page use it.
"""

from __future__ import annotations

import json
import sys
from typing import Any, get_args

from burr_otel import names
from burr_otel.analysis.archive import Archive, MemoryArchive
from burr_otel.history.history import History
from burr_otel.reading.spans import AppKey, Span
from burr_otel.replay.experiments.results import (
    ConversationResult,
    Experiment,
    Outcome,
    totals_as_data,
)
from burr_otel.replay.verdicts import Difference

_UNKNOWN_ID = "unknown"


def load_experiments(history: History | Archive) -> list[Experiment]:
    """Return the experiments whose results are in the traces, with the oldest first.

    The conversations of each are sorted by their ids. A result that cannot be read is left out,
    and the experiment's `gaps` say so. A file does not store `warnings`.

    Args:
        history: The traces, which include the files that `experiment` wrote.
    """
    archive = MemoryArchive(history) if isinstance(history, History) else history
    spans_by_experiment: dict[str, dict[AppKey, Span]] = {}
    for span in sorted(archive.evaluations("result"), key=lambda span: (span.start, span.key)):
        experiment_id = span.attributes.get(names.EXPERIMENT_ID) or _UNKNOWN_ID
        spans_by_experiment.setdefault(experiment_id, {})[span.app_key] = span
    return [_experiment_from(*item) for item in spans_by_experiment.items()]


def _experiment_from(experiment_id: str, spans: dict[AppKey, Span]) -> Experiment:
    attributes = next(iter(spans.values())).attributes
    experiment = Experiment(experiment_id, attributes.get(names.EXPERIMENT_AGENT, ""))
    experiment.unfinished = max(attributes.get(names.EXPERIMENT_SIZE, 0) - len(spans), 0)
    for partition_key, app_id in sorted(spans, key=lambda key: key[::-1]):
        try:
            experiment.conversations.append(_read_result(spans[partition_key, app_id]))
        except ValueError as error:
            where = f" in partition {partition_key!r}" if partition_key else ""
            experiment.gaps.append(
                f"The result of {app_id!r}{where} is left out, because {error}. "
                "It is damaged, or a later release of burr-otel wrote it."
            )
    return experiment


def _read_result(span: Span) -> ConversationResult:
    """Return the result on `span`, or raise a `ValueError` that says what is wrong with it."""
    try:
        data = json.loads(span.attributes.get(names.EXPERIMENT_RESULT, ""))
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    try:
        result = ConversationResult.from_data(data)
    except KeyError as error:
        raise ValueError(f"it has no {error}") from None
    except (AttributeError, TypeError):
        raise ValueError("it has other fields than a result has") from None
    for name, is_valid in _check_fields(result, span.app_key).items():
        if not is_valid:
            raise ValueError(f"its {name!r} is not valid")
    return result


def _check_fields(result: ConversationResult, app: AppKey) -> dict[str, bool]:
    """Return whether each field of `result` is valid, by the field's name."""
    checks = {
        "partition_key": result.partition_key == app[0],
        "app_id": result.app_id == app[1],
        "outcome": result.outcome in get_args(Outcome),
        "turns": _is_count(result.turns),
        "first_differing_turn": (
            result.first_differing_turn is None or _is_count(result.first_differing_turn)
        ),
        "difference": result.difference is None or _is_difference(result.difference),
        "reason": isinstance(result.reason, str | None),
        "scores": all(_is_number_or_none(one) for pair in result.scores.values() for one in pair),
        "live_calls": _is_count(result.live_calls),
        "new_app_id": isinstance(result.new_app_id, str | None),
    }
    all_counts = {"live_spending": result.live_spending._asdict()}
    for name, totals in (("before", result.before), ("after", result.after)):
        all_counts[name] = totals_as_data(totals)
    for name, counts in all_counts.items():
        cost = counts.pop("cost")
        checks[name] = _is_number_or_none(cost) and all(map(_is_count, counts.values()))
    return checks


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_number_or_none(value: Any) -> bool:
    # The comparison is false for NaN, for infinity, and for an integer that no float can hold.
    return value is None or (isinstance(value, int | float) and abs(value) <= sys.float_info.max)


def _is_difference(difference: Any) -> bool:
    if not isinstance(difference, Difference):
        return False
    change = difference.change
    is_operation = isinstance(change, dict) and change.get("op") in ("add", "remove", "replace")
    has_texts = isinstance(difference.subject, str) and isinstance(difference.function, str | None)
    return has_texts and (change is None or is_operation)
