"""Moments, as spans give them and as people write them."""

from __future__ import annotations

import re
from datetime import date, datetime, time, timedelta, timezone

Moment = str | datetime | date | timedelta
"""A time, a day, or how long ago. One with no zone is local."""

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_UNITS = {
    "seconds": "s sec secs second seconds",
    "minutes": "m min mins minute minutes",
    "hours": "h hr hrs hour hours",
    "days": "d day days",
    "weeks": "w wk wks week weeks",
}
_UNIT_BY_WORD = {word: unit for unit, words in _UNITS.items() for word in words.split()}
_AMOUNT = r"(\d+(?:\.\d+)?) *([a-z]+)[ ,]*"
_DAYS_AGO = {"today": 0, "yesterday": 1}


def local_time(nanoseconds: int) -> datetime:
    return (_EPOCH + timedelta(microseconds=nanoseconds // 1000)).astimezone()


def nanoseconds(moment: Moment, is_end: bool = False) -> int:
    """Since 1970. A day stands for its start, or with `is_end` for its end.

    Raises:
        ValueError: The text is no time.
    """
    try:
        found = _parsed(" ".join(moment.split())) if isinstance(moment, str) else moment
        if isinstance(found, timedelta):
            found = datetime.now(timezone.utc) - abs(found)
        elif not isinstance(found, datetime):
            found = datetime.combine(found, time.max if is_end else time.min)
        return (found.astimezone(timezone.utc) - _EPOCH) // timedelta(microseconds=1) * 1000
    except (ValueError, KeyError, OverflowError, OSError):
        raise ValueError(
            f"{moment!r} is not a time. Write it as 30m, 2h, 7d, yesterday, 14:30, 2026-03-01 or "
            "2026-03-01T14:30Z."
        ) from None


def _parsed(text: str) -> datetime | date | timedelta:
    words = text.lower()
    if words == "now":
        return timedelta()
    ago = words.removeprefix("-").removesuffix(" ago")
    if re.fullmatch(f"(?:{_AMOUNT})+", ago) and not re.search(r"\dM\b", text):  # 1M may be a month
        parts = (timedelta(**{_UNIT_BY_WORD[u]: float(n)}) for n, u in re.findall(_AMOUNT, ago))
        return sum(parts, timedelta())
    from dateutil.parser import isoparse  # before 3.11, Python's own takes few of ISO's forms

    if re.match(r"\d\d?:", words):
        words = f"today {words}"
    first, space, rest = words.partition(" ")
    if first in _DAYS_AGO:
        words = f"{date.today() - timedelta(days=_DAYS_AGO[first])}{space}{rest}"
    found = re.fullmatch(r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[t ](\d\d?)(\D.*)?)?", words)
    if found is None:
        raise ValueError(text)
    day = date(*map(int, found.groups()[:3]))
    if found[4] is None:
        return day
    clock = re.sub(r" ?(utc|gmt|z)$", "Z", found[5] or "").replace(" +", "+").replace(" -", "-")
    return isoparse(f"{day}T{found[4]:0>2}{clock}")
