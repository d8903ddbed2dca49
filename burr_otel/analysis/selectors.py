"""This module has one function for each filter in `filters.py`, which narrows down the candidates.

Most filters need only each app's `Summary`. Those on texts and states read the notes that an index
keeps (see `notes.py`), because loading every app from its spans would be slow.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from burr_otel.analysis.call_texts import StoredText, restore_texts
from burr_otel.analysis.expressions import Evaluation, Expression, Truth
from burr_otel.analysis.feedback_search import feedback_as_state
from burr_otel.analysis.filter_types import Candidates, turns_in_scope
from burr_otel.analysis.list_notes import ListNotes
from burr_otel.analysis.notes import normalize_text, own_states
from burr_otel.analysis.summary import Summary
from burr_otel.history.apps import App
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.gaps import Gap, GapKind, StepRef
from burr_otel.history.patches import top_level_key
from burr_otel.history.state_builder import RebuiltState
from burr_otel.history.times import Moment
from burr_otel.history.typed_state_builder import TypeTrackingBuilder
from burr_otel.reading import TraceError
from burr_otel.reading.resources import is_commit_hash
from burr_otel.reading.spans import AppKey
from burr_otel.reading.suggestions import did_you_mean, names_meant

_SHORTEST_COMMIT_PREFIX = 4


# Selecting by where and when an app ran


def select_by_partition(candidates: Candidates, partition_key: str) -> None:
    """Keep the apps of a partition, and their children."""
    known_keys = {app.partition_key for app in candidates.all_apps}
    if partition_key not in known_keys and partition_key.strip():
        partition_key = partition_key.strip()
    if partition_key not in known_keys:
        raise TraceError(f"The traces have no app in partition {partition_key!r}.")
    summaries = {app.key: app for app in candidates.all_apps}

    def is_in_partition(app: Summary) -> bool:
        # An app that a step has built may have another partition key than its parent, or none.
        return any(key == partition_key for key, _ in (app.key, *ancestors_of(app, summaries)))

    candidates.keep(is_in_partition)


def ancestors_of(app: Summary, summaries: Mapping[AppKey, Summary]) -> list[AppKey]:
    """Return the parent of `app`, its parent, and so on as far as `summaries` has them."""
    ancestors: list[AppKey] = []
    parent = app.spawned_by
    while parent is not None:
        key = parent.partition_key, parent.app_id
        if key in ancestors:  # Damaged spans could form a cycle.
            break
        ancestors.append(key)
        parent = summaries[key].spawned_by if key in summaries else None
    return ancestors


def select_by_service(candidates: Candidates, service: str) -> None:
    """Keep the apps with a turn that this service ran."""
    known = {name for app in candidates.all_apps for name in app.services}
    services = names_meant(service, known)
    if not services:
        listed = ", ".join(sorted(known)) or "none"
        raise TraceError(f"The traces have no app of the service {service!r}. They have: {listed}.")
    candidates.keep_with_turn(lambda turn: turn.service in services)


def select_by_release(candidates: Candidates, release: str) -> None:
    """Keep the apps with a turn that this release ran."""
    known = {name for app in candidates.all_apps for name in app.releases}
    releases = names_meant(release, known)
    if not releases and len(release.strip()) >= _SHORTEST_COMMIT_PREFIX:
        commits = filter(is_commit_hash, known)
        releases = {commit for commit in commits if commit.startswith(release.strip().lower())}
    if len(releases) > 1:
        raise ValueError(f"{release!r} could be any of {', '.join(sorted(releases))}.")
    candidates.keep_with_turn(lambda turn: turn.release in releases)
    if not releases:
        _warn_of_unknown_name(candidates, "a turn of the release", release, known)


def select_top_level(candidates: Candidates, _: bool) -> None:
    """Keep the apps that are no other app's child."""
    candidates.keep(lambda app: app.spawned_by is None)


def select_by_period(candidates: Candidates, _: Moment) -> None:
    """Keep the apps with a turn in the period of the search."""
    # One and the same turn must satisfy `since` and `until`, so each of them applies both.
    candidates.keep(lambda app: bool(turns_in_scope(app, candidates.period, tests=())))


# Selecting by what an app did


def select_by_error(candidates: Candidates, error: str | type[BaseException] | bool) -> None:
    """Keep the apps with an error of this type, or with any if `error` is True."""
    if isinstance(error, bool):
        candidates.keep(lambda app: bool(app.error_types))
        return
    name = error.__name__ if isinstance(error, type) else error
    known_types = {known for app in candidates.all_apps for known in app.error_types}
    wanted = _class_name(name)
    class_names = names_meant(wanted, map(_class_name, known_types))
    matching = {known for known in known_types if _class_name(known) in class_names}
    candidates.keep(lambda app: not matching.isdisjoint(app.error_types))
    if not matching:
        _warn_of_unknown_name(candidates, "an error of the type", name, known_types)


def _class_name(error_type: str) -> str:
    """Return the name of an error's type without its module."""
    return error_type.rpartition(".")[2]


def select_by_action(candidates: Candidates, action: str) -> None:
    """Keep the apps that ran this action."""
    known = {name for app in candidates.all_apps for name in app.actions}
    actions = names_meant(action, known)
    candidates.keep(lambda app: not actions.isdisjoint(app.actions))
    if not actions:
        _warn_of_unknown_name(candidates, "run the action", action, known)


def select_waiting_for(candidates: Candidates, action: str) -> None:
    """Keep the apps that are paused before this action."""
    known = {name for app in candidates.all_apps for name in app.actions}
    known |= {app.next_action for app in candidates.all_apps if app.next_action}
    actions = names_meant(action, known)
    candidates.keep(lambda app: app.waiting_for in actions)
    if not actions:
        _warn_of_unknown_name(candidates, "run or waited for the action", action, known)


def select_by_status(candidates: Candidates, status: str) -> None:
    """Keep the apps that have this status."""
    candidates.keep(lambda app: app.status == status)


def select_by_feedback(candidates: Candidates, source: str | bool) -> None:
    """Keep the apps whose feedback satisfies an expression, or that have any if it is True."""
    candidates.warnings += candidates.feedback_warnings
    if isinstance(source, bool):
        candidates.keep(lambda app: bool(app.feedback))
        return
    expression = Expression(source, subject="feedback")
    evaluations = {
        app.key: expression.evaluate(feedback_as_state(app)) for app in candidates.remaining
    }
    _keep_satisfying(candidates, expression, evaluations)


def select_by_repeats(candidates: Candidates, minimum: int) -> None:
    """Keep the apps that ran one action at least `minimum` times in a turn."""
    candidates.keep(lambda app: app.repeats >= minimum)


def _warn_of_unknown_name(
    candidates: Candidates, description: str, name: str, known: Iterable[str]
) -> None:
    hint = did_you_mean(name.strip(), known)
    candidates.warnings.append(f"No app has {description} {name!r}.{hint}")


# Selecting by what an app's values hold


def select_by_text(candidates: Candidates, phrase: str) -> None:
    """Keep the apps that have this phrase in a value, an input, an error, a call or feedback."""
    wanted = normalize_text(phrase)
    if not wanted:
        raise ValueError("The text to look for is empty.")

    wanted_text = wanted.decode()

    def look_in(note: tuple[bytes, list[StoredText], str | None]) -> tuple[bool, str | None]:
        lines, long_texts, gap = note
        has_phrase = wanted in lines or any(
            wanted_text in text for text in restore_texts(long_texts)
        )
        return has_phrase, gap

    results = candidates.read_notes("words", look_in)
    for app in candidates.remaining:
        texts = (text for one in app.feedback for text in (one.value, one.comment))
        if any(isinstance(text, str) and wanted in normalize_text(text) for text in texts):
            results[app.key] = True, None
    _keep_matching(candidates, results)


def select_by_tool(candidates: Candidates, tool: str) -> None:
    """Keep the apps that called this tool, or in which a model asked for it."""
    notes = candidates.archive.notes("tools", None, lambda note: note)
    known = {name for tools, _ in notes.values() for name in tools}
    meant = names_meant(tool, known)
    results = {key: (not meant.isdisjoint(tools), gap) for key, (tools, gap) in notes.items()}
    _keep_matching(candidates, results)
    if not meant:
        _warn_of_unknown_name(candidates, "called or been asked for the tool", tool, known)


def _keep_matching(candidates: Candidates, results: dict[AppKey, tuple[bool, str | None]]) -> None:
    """Keep the apps that match. Each result says whether one does, and why it still might."""
    for app in candidates.remaining:
        is_match, gap = results[app.key]
        if gap and not is_match:
            candidates.gaps.append(gap)
    candidates.keep(lambda app: results[app.key][0])


def select_by_last_state(candidates: Candidates, source: str) -> None:
    """Keep the apps whose last state satisfies an expression."""
    expression = Expression(source)
    evaluations = candidates.read_notes(
        "last state", lambda note: expression.evaluate(RebuiltState.from_data(note))
    )
    _keep_satisfying(candidates, expression, evaluations)


def select_by_any_state(candidates: Candidates, source: str) -> None:
    """Keep the apps whose state satisfied an expression before or after some step."""
    expression = Expression(source)
    evaluations = {
        (app.partition_key, app.app_id): _evaluate_on_every_state(app, expression)
        for app in candidates.load_apps()
    }
    _keep_satisfying(candidates, expression, evaluations)


def _evaluate_on_every_state(app: App, expression: Expression) -> Evaluation:
    """Return whether `expression` holds before or after any of the app's own steps."""
    first_by_truth: dict[Truth, Evaluation] = {}
    relevant_keys = {None, *expression.keys}  # None stands for a change to the whole state.
    notes = ListNotes()
    for _, builder, operations in own_states(app, TypeTrackingBuilder):
        notes.drop_edited(operations)
        changed_keys = {top_level_key(operation) for operation in operations} | builder.inexact_keys
        if first_by_truth and not builder.keys_gap and changed_keys.isdisjoint(relevant_keys):
            # The result would be the same as before, but a new key may be the one that was meant.
            if not expression.key_checker.has_seen_all:
                expression.key_checker.look_in(builder.rebuilt_state(), notes)
            continue
        evaluation = expression.evaluate(builder.rebuilt_state(), notes)
        first_by_truth.setdefault(evaluation.truth, evaluation)
        # After a match, later states matter only if they may spare the user a false warning.
        if Truth.YES in first_by_truth and expression.seems_right:
            break
    # An error counts only if every state gave one, since early states often lack a key.
    for truth in (Truth.YES, Truth.UNKNOWN, Truth.NO, Truth.ERROR):
        if truth in first_by_truth:
            return first_by_truth[truth]
    return Evaluation(Truth.NO)


def _keep_satisfying(
    candidates: Candidates, expression: Expression, evaluations: dict[AppKey, Evaluation]
) -> None:
    """Keep the apps that satisfy an expression, and report those for which it is undecided."""
    results = [(app.app_id, evaluations[app.key]) for app in candidates.remaining]
    candidates.gaps += describe_gaps(
        Gap(GapKind.FILTER_UNDECIDED, StepRef(app_id), detail=expression.source, inner=result.gap)
        for app_id, result in results
        if result.truth is Truth.UNKNOWN
    )
    candidates.warnings += expression.warnings()
    candidates.keep(lambda app: evaluations[app.key].truth is Truth.YES)
