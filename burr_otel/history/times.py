"""This module converts between span times and the times that people read and write.

A span gives its times in nanoseconds since 1970. A user writes `2h`, `yesterday 14:30` or a date.
"""

from __future__ import annotations

import re
from datetime import date, datetime, time, timedelta, timezone

Moment = str | datetime | date | timedelta
"""A time, a day, how long ago, or one of those as text. A time with no zone is local."""

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_UNITS = {
    "seconds": "s sec secs second seconds",
    "minutes": "m min mins minute minutes",
    "hours": "h hr hrs hour hours",
    "days": "d day days",
    "weeks": "w wk wks week weeks",
}
_UNIT_BY_WORD = {word: unit for unit, words in _UNITS.items() for word in words.split()}
_NUMBER_AND_UNIT = r"(\d+(?:\.\d+)?) *([a-z]+)[ ,]*"
_DATE_AND_TIME = (
    r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)"
    r"(?:[t ](?P<hour>\d\d?)(?P<after_hour>\D.*)?)?"
)
_DAYS_AGO = {"today": 0, "yesterday": 1}


def local_time(nanoseconds: int) -> datetime:
    """Return a time in nanoseconds since 1970 as a `datetime` in the local time zone."""
    return (_EPOCH + timedelta(microseconds=nanoseconds // 1000)).astimezone()


def to_nanoseconds(moment: Moment, is_end: bool = False) -> int:
    """Return `moment` in nanoseconds since 1970.

    Args:
        moment: The time to convert.
        is_end: Whether a day without a time stands for its end, and not for its start.

    Raises:
        ValueError: `moment` is not a time.
    """
    try:
        parsed = _parse(moment) if isinstance(moment, str) else moment
        if isinstance(parsed, timedelta):
            parsed = datetime.now(timezone.utc) - abs(parsed)
        elif not isinstance(parsed, datetime):
            parsed = datetime.combine(parsed, time.max if is_end else time.min)
        return (parsed.astimezone(timezone.utc) - _EPOCH) // timedelta(microseconds=1) * 1000
    except (ValueError, KeyError, OverflowError, OSError):
        raise ValueError(
            f"{moment!r} is not a time. Write it as 30m, 2h, 7d, yesterday, 14:30, 2026-03-01 or "
            "2026-03-01T14:30Z."
        ) from None


def _parse(text: str) -> datetime | date | timedelta:
    may_mean_months = re.search(r"\dM\b", text)  # `1M` is refused, and not read as one minute.
    text = " ".join(text.lower().split())
    if text == "now":
        return timedelta()
    duration = text.removeprefix("-").removesuffix(" ago")
    if re.fullmatch(f"(?:{_NUMBER_AND_UNIT})+", duration) and not may_mean_months:
        return _parse_duration(duration)
    return _parse_date(_spell_out_day(text))


def _parse_duration(text: str) -> timedelta:
    """Return the duration in a text such as `1h 30m`."""
    total = timedelta()
    for number, word in re.findall(_NUMBER_AND_UNIT, text):
        total += timedelta(**{_UNIT_BY_WORD[word]: float(number)})
    return total


def _spell_out_day(text: str) -> str:
    """Replace `today` or `yesterday` with its date. A time of day alone gets today's date."""
    if re.match(r"\d\d?:", text):
        text = f"today {text}"
    first_word, space, rest = text.partition(" ")
    if first_word not in _DAYS_AGO:
        return text
    day = date.today() - timedelta(days=_DAYS_AGO[first_word])
    return f"{day}{space}{rest}"


def _parse_date(text: str) -> datetime | date:
    """Return the day in a lowercase text such as `2026-03-01`, with its time if it has one."""
    # Before Python 3.11, `datetime.fromisoformat` accepts few of the ISO 8601 forms.
    from dateutil.parser import isoparse

    match = re.fullmatch(_DATE_AND_TIME, text)
    if match is None:
        raise ValueError(text)
    day = date(int(match["year"]), int(match["month"]), int(match["day"]))
    if match["hour"] is None:
        return day
    # `isoparse` needs UTC as `Z`, and no space before an offset.
    after_hour = re.sub(r" ?(utc|gmt|z)$", "Z", match["after_hour"] or "")
    after_hour = after_hour.replace(" +", "+").replace(" -", "-")
    return isoparse(f"{day}T{match['hour']:0>2}{after_hour}")
