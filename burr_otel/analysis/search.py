"""Finds apps by what they did and by what their state holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from typing_extensions import Unpack

from burr_otel.analysis.archive import Archive, Held
from burr_otel.analysis.expressions import Evaluation, Question, Truth
from burr_otel.analysis.notes import folded, own_states
from burr_otel.analysis.suggestions import nearest
from burr_otel.analysis.summary import Summary
from burr_otel.history.apps import App
from burr_otel.history.gap_messages import describe_all
from burr_otel.history.gaps import Gap, GapKind, StepRef
from burr_otel.history.history import History
from burr_otel.history.patches import top_level_key
from burr_otel.history.state_builder import KnownState
from burr_otel.history.times import Moment, nanoseconds
from burr_otel.history.typed_state_builder import TypeTrackingBuilder
from burr_otel.reading.errors import TraceError
from burr_otel.reading.otlp import AppKey

Texts = str | Sequence[str] | None

SORTS: dict[str, Callable[[Summary], Any]] = {
    "last": lambda app: max(end for _, end in app.periods),
    "steps": lambda app: app.steps,
    "time": lambda app: app.seconds,
    "slowest": lambda app: app.slowest_turn,
    "tokens": lambda app: app.spending.tokens,
    "cost": lambda app: -1 if app.spending.cost is None else app.spending.cost,
}


class Filters(TypedDict, total=False):
    """All must hold. So must each of a list of texts."""

    where: Texts
    """A `safe_expr` that the last state satisfies."""
    ever: Texts
    """One that the state satisfied before or after some step."""
    error: Texts | type[BaseException] | bool
    """The type of an error that the app had, or True for any."""
    action: Texts
    waiting_for: str | None
    text: Texts
    """A phrase in its values, inputs or errors, in any case."""
    repeats: int | None
    """One action ran at least so often in one turn."""
    since: Moment | None
    until: Moment | None
    top_level: bool
    partition: str | None


@dataclass(repr=False)
class Found:
    """The apps that match. Others may match too, unless `gaps` is empty."""

    summaries: list[Summary]
    among: int
    """How many apps there are."""
    gaps: list[str]
    warnings: list[str]
    """Signs of a mistake in a filter, such as a key that no state has."""
    archive: Archive = field(compare=False)

    def __repr__(self) -> str:
        return f"<Found {len(self.summaries):,} of {self.among:,} apps, {len(self.gaps):,} gaps>"

    def __len__(self) -> int:
        return len(self.summaries)

    def __iter__(self) -> Iterator[App]:
        return self.archive.apps([summary.key for summary in self.summaries])

    def __getitem__(self, index: int) -> App:
        return next(self.archive.apps([self.summaries[index].key]))

    @property
    def apps(self) -> list[App]:
        return list(self)


def search(
    history: History | Archive, *, sort: str | None = None, **filters: Unpack[Filters]
) -> Found:
    """The apps that pass the filters of `burr-otel runs`, oldest first.

    `sort` puts the most first, by `last`, `steps`, `time`, `slowest` (turn), `tokens` or `cost`.

    Raises:
        ValueError: An expression, a time or `sort` is not one.
    """
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise TypeError(f"search() has no filter {min(unknown)!r}.")
    if sort is not None and sort not in SORTS:
        raise ValueError(f"sort must be one of {', '.join(SORTS)}, not {sort!r}.")
    where, ever = (list(map(Question, _each(filters.get(name)))) for name in ("where", "ever"))
    archive = Held(history) if isinstance(history, History) else history
    everyone = [*archive.notes("summary", None, Summary.from_data).values()]
    everyone.sort(key=lambda app: (min(app.periods)[0], app.key))

    apps = _in_scope(everyone, filters)
    # A step that is missing may be the very one that a filter looks for.
    found = Found(apps, len(everyone), [gap for app in apps for gap in app.gaps], [], archive)
    _keep_by_deeds(found, everyone, filters)
    for phrase in _each(filters.get("text")):
        _keep(found, _with_text(found, phrase))
    for question in where:
        _keep_by_state(found, question, _in_last_states(found, question))
    for question in ever:
        _keep_by_state(found, question, {_key(app): _in_any_state(app, question) for app in found})
    if sort is not None:
        found.summaries.sort(key=SORTS[sort], reverse=True)
    found.gaps = list(dict.fromkeys([*archive.gaps, *found.gaps]))
    return found


def _each(texts: Any) -> Sequence[Any]:
    texts = texts.__name__ if isinstance(texts, type) else texts
    return (
        ()
        if texts is None or texts is False
        else [texts]
        if isinstance(texts, str | bool)
        else texts
    )


def _key(app: App) -> AppKey:
    return app.partition_key, app.app_id


def _keep(found: Found, keys: Iterable[AppKey]) -> None:
    kept = set(keys)
    found.summaries = [app for app in found.summaries if app.key in kept]


def _in_scope(apps: list[Summary], filters: Filters) -> list[Summary]:
    if (partition := filters.get("partition")) is not None:
        apps = [app for app in apps if app.partition_key == partition]
        if not apps:
            raise TraceError(f"The traces have no app in partition {partition!r}.")
    if filters.get("top_level"):
        apps = [app for app in apps if app.spawned_by is None]
    since, until = filters.get("since"), filters.get("until")
    if since is None and until is None:
        return apps
    first = 0 if since is None else nanoseconds(since)
    last = float("inf") if until is None else nanoseconds(until, is_end=True)
    if since is not None and first > last:
        raise ValueError(f"since ({since}) is later than until ({until}), so no time is left.")
    return [app for app in apps if any(a <= last and b >= first for a, b in app.periods)]


def _keep_by_deeds(found: Found, everyone: list[Summary], filters: Filters) -> None:
    def warn(what: str, name: str, known: Iterable[str | None]) -> None:
        if name not in (names := {one for one in known if one}):
            found.warnings.append(f"No app has {what} {name!r}.{nearest(name, names)}")

    apps = found.summaries
    for kind in _each(filters.get("error")):
        types = {one for app in everyone for one in app.error_types}
        meant = {one for one in types if kind is True or _is_named(one, kind)}
        apps = [app for app in apps if not meant.isdisjoint(app.error_types)]
        if kind is not True and not meant:
            warn("an error of the type", kind, types)
    for action in _each(filters.get("action")):
        apps = [app for app in apps if action in app.actions]
        warn("run the action", action, (one for app in everyone for one in app.actions))
    if (action := filters.get("waiting_for")) is not None:
        apps = [app for app in apps if app.waiting_for == action]
        known = (one for app in everyone for one in (*app.actions, app.next_action))
        warn("run or waited for the action", action, known)
    if (repeats := filters.get("repeats")) is not None:
        apps = [app for app in apps if app.repeats >= repeats]
    found.summaries = apps


def _is_named(error_type: str, asked: str) -> bool:
    """With its module or without."""
    return error_type.casefold().rpartition(".")[2] == asked.casefold().rpartition(".")[2]


def _with_text(found: Found, phrase: str) -> Iterator[AppKey]:
    if not (wanted := folded(phrase)):
        raise ValueError("The text to look for is empty.")
    keys = [app.key for app in found.summaries]
    answers = found.archive.notes("words", keys, lambda note: (wanted in note[0], note[1]))
    for key in keys:
        has_it, gap = answers[key]
        if has_it:
            yield key
        elif gap:
            found.gaps.append(gap)


def _in_last_states(found: Found, question: Question) -> dict[AppKey, Evaluation]:
    keys = [app.key for app in found.summaries]
    return found.archive.notes(
        "last state", keys, lambda note: question.ask(KnownState.from_data(note))
    )


def _in_any_state(app: App, question: Question) -> Evaluation:
    evaluations: list[Evaluation] = []
    for _, builder, operations in own_states(app, TypeTrackingBuilder):
        touched = {top_level_key(operation) for operation in operations} | builder.inexact_keys
        if not evaluations or builder.lacks_keys or touched & {None, *question.keys}:
            evaluations.append(question.ask(builder.known()))
            if evaluations[-1].truth is Truth.YES:
                return evaluations[-1]
    order = Truth.UNASKABLE, Truth.NO, Truth.UNKNOWN
    return max(evaluations, key=lambda one: order.index(one.truth), default=Evaluation(Truth.NO))


def _keep_by_state(found: Found, question: Question, evaluations: dict[AppKey, Evaluation]) -> None:
    asked = [(app, evaluations[app.key]) for app in found.summaries]
    found.gaps += describe_all(
        Gap(GapKind.FILTER_UNDECIDED, StepRef(app.app_id), detail=question.source, inner=gap)
        for app, (truth, gap, _) in asked
        if truth is Truth.UNKNOWN
    )
    if asked and all(evaluation.truth is Truth.UNASKABLE for _, evaluation in asked):
        found.warnings.append(
            f"No state could be asked {question.source}: in {asked[0][0].app_id}, "
            f"{asked[0][1].error}."
        )
    _keep(found, (app.key for app, evaluation in asked if evaluation.truth is Truth.YES))
