"""This module defines the filters that find apps by what they did and by what their state holds.

Each filter is one entry of `Filters`. The entry `waiting_for` gives the keyword
`search(waiting_for=...)`, the flag `--waiting-for`, a field in the viewer's form and the URL
parameter `waiting_for`. To add a filter, write a function in `selectors.py`, and add an entry.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, TypedDict, get_type_hints

from burr_otel.analysis import selectors
from burr_otel.analysis.expressions import Expression
from burr_otel.analysis.filter_types import Filter, Stage
from burr_otel.analysis.statuses import STATUSES
from burr_otel.history.times import Moment, to_nanoseconds
from burr_otel.reading.spans import MAX_TIME

Texts = str | Sequence[str] | None


def parse_positive_integer(text: str) -> int:
    """Return the number in `text`, or raise ValueError unless it is a whole number from 1 up."""
    if not (text.strip().isdecimal() and len(text) < 12 and int(text) > 0):
        raise ValueError(f"{text!r} is not a whole number from 1 up.")
    return int(text)


def _checked_by(check: Callable[[str], object]) -> Callable[[str], str]:
    """Return a parser that keeps its text as it is, once `check` has accepted it."""

    def parse(text: str) -> str:
        check(text)
        return text

    return parse


def period_of(since: Moment | None, until: Moment | None) -> tuple[int, int] | None:
    """Return the first and the last nanosecond that the two filters allow, or None without either.

    Raises:
        ValueError: A value is not a time, or `since` is later than `until`.
    """
    if since is None and until is None:
        return None
    first = 0 if since is None else to_nanoseconds(since)
    last = MAX_TIME if until is None else to_nanoseconds(until, is_end=True)
    if since is not None and until is not None and first > last:
        raise ValueError(f"since ({since}) is later than until ({until}), so no time is left.")
    return first, last


class Filters(TypedDict, total=False):
    """The keywords of `search` and `stats`. An app must pass every filter that is given.

    Each entry has the type of the keyword, for type checkers, and the filter's definition.
    `--help` and the viewer's form list the filters in this order.
    """

    text: Annotated[
        Texts,
        Filter(
            select=selectors.select_by_text,
            stage=Stage.CONTENTS,
            is_repeatable=True,
            help="a value, an input, an error, a call or feedback has this phrase, ignoring case",
            metavar="WORDS",
            label="Text",
            placeholder="a phrase",
            is_common=True,
        ),
    ]
    where: Annotated[
        Texts,
        Filter(
            select=selectors.select_by_last_state,
            stage=Stage.CONTENTS,
            parse=_checked_by(Expression),
            is_repeatable=True,
            help="its last state satisfies this expression, such as 'amount > 100'",
            metavar="EXPR",
            label="Last state",
            placeholder='order.currency == "JPY"',
            is_common=True,
        ),
    ]
    ever: Annotated[
        Texts,
        Filter(
            select=selectors.select_by_any_state,
            stage=Stage.CONTENTS,
            parse=_checked_by(Expression),
            is_repeatable=True,
            help="its state satisfied this expression before or after some step",
            metavar="EXPR",
            label="Any state",
            placeholder="amount > 100",
        ),
    ]
    error: Annotated[
        Texts | type[BaseException] | bool,
        Filter(
            select=selectors.select_by_error,
            stage=Stage.SUMMARY,
            is_repeatable=True,
            is_value_optional=True,
            help="a step or a turn failed, with this type of error if one is given",
            metavar="TYPE",
            label="Error",
            placeholder="any, or a type",
            is_common=True,
        ),
    ]
    feedback: Annotated[
        Texts | bool,
        Filter(
            select=selectors.select_by_feedback,
            stage=Stage.SUMMARY,
            parse=_checked_by(Expression),
            is_repeatable=True,
            is_value_optional=True,
            help="it has feedback, whose latest values satisfy an expression such as 'stars < 3'",
            metavar="EXPR",
            label="Feedback",
            placeholder="any, or stars < 3",
            is_common=True,
        ),
    ]
    action: Annotated[
        Texts,
        Filter(
            select=selectors.select_by_action,
            stage=Stage.SUMMARY,
            is_repeatable=True,
            help="it ran this action",
            metavar="NAME",
            label="Ran the action",
        ),
    ]
    tool: Annotated[
        Texts,
        Filter(
            select=selectors.select_by_tool,
            stage=Stage.CONTENTS,
            is_repeatable=True,
            help="it called this external function, or a model in it asked for this tool",
            metavar="NAME",
            label="Used the tool",
        ),
    ]
    status: Annotated[
        str | None,
        Filter(
            select=selectors.select_by_status,
            stage=Stage.SUMMARY,
            choices=STATUSES,
            help="its last turn left it in this status",
            label="Status",
            placeholder="such as failed",
        ),
    ]
    waiting_for: Annotated[
        str | None,
        Filter(
            select=selectors.select_waiting_for,
            stage=Stage.SUMMARY,
            help="it is paused before this action",
            metavar="ACTION",
            label="Waiting for",
            placeholder="an action",
        ),
    ]
    repeats: Annotated[
        int | None,
        Filter(
            select=selectors.select_by_repeats,
            stage=Stage.SUMMARY,
            parse=parse_positive_integer,
            help="it ran one action at least N times in a turn",
            metavar="N",
            label="Repeats in a turn",
            placeholder="10",
        ),
    ]
    since: Annotated[
        Moment | None,
        Filter(
            select=selectors.select_by_period,
            stage=Stage.SCOPE,
            parse=_checked_by(to_nanoseconds),
            help="it was active after this time, such as 2h, 7d or a date",
            metavar="TIME",
            label="Since",
            placeholder="2h, 7d, a date",
            is_common=True,
        ),
    ]
    until: Annotated[
        Moment | None,
        Filter(
            select=selectors.select_by_period,
            stage=Stage.SCOPE,
            parse=_checked_by(to_nanoseconds),
            help="it was active before this time",
            metavar="TIME",
            label="Until",
            placeholder="yesterday",
        ),
    ]
    release: Annotated[
        str | None,
        Filter(
            select=selectors.select_by_release,
            stage=Stage.SCOPE,
            help="it has a turn that this release ran",
            metavar="VERSION",
            label="Release",
            placeholder="a version or a commit",
        ),
    ]
    service: Annotated[
        str | None,
        Filter(
            select=selectors.select_by_service,
            stage=Stage.SCOPE,
            help="it has a turn that this service ran",
            metavar="NAME",
            label="Service",
        ),
    ]
    partition: Annotated[
        str | None,
        Filter(
            select=selectors.select_by_partition,
            stage=Stage.SCOPE,
            help="it has this partition key, or is the child of an app that has",
            metavar="KEY",
            label="Partition",
        ),
    ]
    top_level: Annotated[
        bool,
        Filter(
            select=selectors.select_top_level,
            stage=Stage.SCOPE,
            is_switch=True,
            help="it is not the child of a map or of another app's step",
            label="With children, such as those of maps",
            opposite="children",
        ),
    ]


FILTERS: dict[str, Filter] = {
    name: annotation.__metadata__[0]
    for name, annotation in get_type_hints(Filters, include_extras=True).items()
}
"""The definition of each filter in `Filters`, by its name."""
