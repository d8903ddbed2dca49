"""Sets the clock back to when a step was recorded, and matches the times that the two runs read.

Two times match if each lies within its own run. So do two times that lie the same whole number of
minutes from their runs, as `now() + timedelta(hours=1)` does. A time is known only as precisely as
it is written, so `12:30` lies within a run that started at 12:30:59.

Two `timedelta`s match if they were measured, which shows in their digits, and each fits in its run.
"""

from __future__ import annotations

import contextlib
import datetime
import enum
import math
import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from burr_otel.history.recordings import Period

_TIME_OF_DAY = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?:Z|[+-]\d\d:?\d\d)?"
TIME_PATTERN = "|".join(
    [
        rf"\d{{4}}-\d\d-\d\d(?:[T _]{_TIME_OF_DAY}|[T _-]\d\d-\d\d-\d\d)",
        _TIME_OF_DAY,
        r"\d{8}[T_-]\d{6}",
        r"\d{10}\.\d+",
        r"PT(?:\d\d?M)?\d\d?\.\d{1,6}S",
    ]
)
"""A regular expression for the times in a text, apart from those that are only digits."""

_PARTS = re.compile(
    r"(?:(?P<year>\d{4})-?(?P<month>\d\d)-?(?P<day>\d\d)[T _-]?|(?=\d\d?:))"
    r"(?P<hour>\d\d?)(?P<colon>[:-]?)(?P<minute>\d\d)"
    r"(?:(?P=colon)(?P<second>\d\d)(?:[.,]?(?P<fraction>\d+))?)?"
    r"(?P<zone>Z|[+-]\d\d:?\d\d)?"
)
# This is a `timedelta` of under an hour, as `str` writes it or as pydantic does in JSON.
_DURATION = re.compile(
    r"(?P<prefix>0:(?=\d\d:)|PT)(?:(?P<minutes>\d\d?)[:M])?(?P<seconds>\d\d?(?:\.\d{1,6})?)S?"
)
_EPOCH_TEXT = re.compile(r"\d{10}(?:\d{3}){0,3}|\d{10}\.\d+")
_DAY = 24 * 3600
_MAX_OFFSET = 400 * _DAY
_SHORTEST_MEASURED_NUMBER = 8  # This many characters tell `0.004187` from a price or a rate.
_ROUNDING = 1e-5  # A float holds a time to less than a microsecond, and a case file to one.


@contextlib.contextmanager
def clock_set_to(start: float | None, utc_offset: int | None = None) -> Iterator[None]:
    """Let the whole process's clock run from `start`, in seconds since 1970, during the block.

    Monotonic clocks are not affected, and so neither are time-outs and `asyncio.sleep`. If
    `utc_offset` is given, the local time is that many seconds ahead of UTC.
    """
    # The library imports pytest if that is installed, which would slow down every command.
    import time_machine

    # While freezegun has replaced the class, the user's test decides what time it is.
    if start is None or datetime.datetime.__name__ == "FakeDatetime":
        yield
        return
    with time_machine.travel(start), _time_zone_set_to(utc_offset):
        yield


@contextlib.contextmanager
def _time_zone_set_to(utc_offset: int | None) -> Iterator[None]:
    """Change the process's time zone during the block. Windows has no way to do so."""
    if utc_offset is None or utc_offset == time.localtime().tm_gmtoff or not hasattr(time, "tzset"):
        yield
        return
    own_zone = os.environ.get("TZ")
    hours, minutes = divmod(abs(utc_offset) // 60, 60)
    # POSIX counts the hours west of Greenwich, so its sign is the opposite of the usual one.
    os.environ["TZ"] = f"UTC{'-' if utc_offset > 0 else '+'}{hours}:{minutes:02}"
    time.tzset()
    try:
        yield
    finally:
        del os.environ["TZ"]
        if own_zone is not None:
            os.environ["TZ"] = own_zone
        time.tzset()


class _Reading(NamedTuple):
    """A time as it was written, which stands for any moment from `earliest` to `latest`."""

    earliest: float
    latest: float
    has_date: bool = True

    def offsets_from(self, run: Period) -> tuple[float, float]:
        """Return the least and the most by which this time may lie after a moment of `run`."""
        least, most = self.earliest - run.end - _ROUNDING, self.latest - run.start + _ROUNDING
        if self.has_date:
            return least, most
        days = math.floor(most / _DAY) * _DAY
        return least - days, most - days


class TimeMatch(enum.IntEnum):
    """How well two times match. A greater value is a better match."""

    NONE = 0
    MAY_BE_DURATIONS = 1
    """One is a measured duration, and the other is so round that it may be a constant."""
    UNCERTAIN = 2
    """The times may have the same offset from their runs, but a run took too long to tell."""
    SAME_OFFSET = 3
    WITHIN_RUNS = 4


class TimeMatcher:
    """Compares the times of a recorded run with those of the run that starts now."""

    def __init__(self, recorded_run: Period) -> None:
        self._recorded_run = recorded_run
        self._started = time.time()
        self._ended: float | None = None

    @property
    def current_run(self) -> Period:
        return Period(self._started, self._ended or time.time())

    def stop(self) -> None:
        """Note that the current run has ended. Call this before the clock is set forward again."""
        self._ended = time.time()

    def compare_numbers(self, recorded: float, current: float) -> TimeMatch:
        """Compare two numbers as times since 1970, in seconds or in a smaller unit."""
        for per_second in (1, 10**3, 10**6, 10**9):
            with contextlib.suppress(OverflowError):
                if abs(recorded / per_second - self._recorded_run.start) < _MAX_OFFSET:
                    old, new = (_read_number(number, per_second) for number in (recorded, current))
                    return self._compare_readings(old, new)
        return TimeMatch.NONE

    def may_be_durations(self, recorded: float, current: float) -> bool:
        """Return whether two numbers look like seconds that were measured during their runs."""
        pairs = (recorded, self._recorded_run), (current, self.current_run)
        return all(
            0 < seconds <= run.seconds and len(repr(seconds)) >= _SHORTEST_MEASURED_NUMBER
            for seconds, run in pairs
        )

    def compare_texts(self, recorded: str, current: str) -> TimeMatch:
        """Compare two texts as times. They must be written in the same way."""
        if _EPOCH_TEXT.fullmatch(recorded) and _EPOCH_TEXT.fullmatch(current):
            if ("." in recorded) != ("." in current):
                return TimeMatch.NONE
            parse = float if "." in recorded else int
            return self.compare_numbers(parse(recorded), parse(current))
        old_duration, new_duration = _DURATION.fullmatch(recorded), _DURATION.fullmatch(current)
        if old_duration and new_duration:
            return self._compare_durations(old_duration, new_duration)
        recorded, current = (
            _with_fraction_of(current, recorded),
            _with_fraction_of(recorded, current),
        )
        old_parts, new_parts = _PARTS.fullmatch(recorded), _PARTS.fullmatch(current)
        if not old_parts or not new_parts or old_parts["zone"] != new_parts["zone"]:
            return TimeMatch.NONE
        if re.sub(r"\d", "0", recorded) != re.sub(r"\d", "0", current):
            return TimeMatch.NONE
        try:
            old, new = _read_text(old_parts), _read_text(new_parts)
        except ValueError:  # The digits are no date.
            return TimeMatch.NONE
        outcome = self._compare_readings(old, new)
        if old_parts["zone"]:
            return outcome
        # A server's local time is usually UTC, and that of a developer's machine is not.
        utc_offset = time.localtime(self._started).tm_gmtoff
        in_utc = new._replace(earliest=new.earliest - utc_offset, latest=new.latest - utc_offset)
        return max(outcome, self._compare_readings(old, in_utc))

    def _compare_durations(self, recorded: re.Match[str], current: re.Match[str]) -> TimeMatch:
        old, new = _microseconds(recorded), _microseconds(current)
        fits = old <= self._recorded_run.seconds * 1e6 and new <= self.current_run.seconds * 1e6
        has_measured_digits = bool(old % 1000 or new % 1000)
        if not (fits and has_measured_digits and recorded["prefix"] == current["prefix"]):
            return TimeMatch.NONE
        # One measurement in a thousand is a whole number of milliseconds, so only a rounder number
        # is suspected of being a constant.
        if old % 10_000 and new % 10_000:
            return TimeMatch.WITHIN_RUNS
        return TimeMatch.MAY_BE_DURATIONS

    def _compare_readings(self, recorded: _Reading, current: _Reading) -> TimeMatch:
        old_least, old_most = recorded.offsets_from(self._recorded_run)
        new_least, new_most = current.offsets_from(self.current_run)
        least, most = max(old_least, new_least), min(old_most, new_most)
        if least <= 0 <= most:
            return TimeMatch.WITHIN_RUNS
        if least > most or abs(least) > _MAX_OFFSET:
            return TimeMatch.NONE
        longest_run = max(self._recorded_run.seconds, self.current_run.seconds)
        blur = longest_run + recorded.latest - recorded.earliest
        # An offset is a round number, and is certain if no other as round would fit the runs.
        if math.floor(most / 60) * 60 >= least:
            return TimeMatch.SAME_OFFSET if blur < 60 else TimeMatch.UNCERTAIN
        if math.floor(most) >= least:
            return TimeMatch.SAME_OFFSET if blur < 0.5 else TimeMatch.UNCERTAIN
        return TimeMatch.NONE


def _with_fraction_of(other: str, text: str) -> str:
    """Give `text` microseconds if `other` has them, since Python leaves them out if they are 0."""
    if re.search(r":\d\d\.\d{6}(?!\d)", other):
        return re.sub(r"(?<![+-])(\d\d:\d\d:\d\d)(?![.,\d])", r"\1.000000", text, count=1)
    return text


def _microseconds(duration: re.Match[str]) -> int:
    return round((int(duration["minutes"] or 0) * 60 + float(duration["seconds"])) * 1e6)


def _read_number(number: float, per_second: int) -> _Reading:
    """Return the time that a number gives. It may have been rounded down or to the nearest."""
    decimals = len(repr(number).partition(".")[2].rstrip("0"))
    precision = 10.0**-decimals / per_second
    return _Reading(number / per_second - precision / 2, number / per_second + precision)


def _read_text(parts: re.Match[str]) -> _Reading:
    """Return the time that a text gives. One without a zone is read as UTC."""
    has_date = parts["year"] is not None
    date = [int(parts[name]) for name in ("year", "month", "day")] if has_date else [1970, 1, 1]
    hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
    year, month, day = date
    moment = datetime.datetime(year, month, day, hour, minute, second, 0, datetime.timezone.utc)
    seconds, precision = moment.timestamp(), 1.0 if parts["second"] else 60.0
    if parts["fraction"]:
        precision = 10.0 ** -len(parts["fraction"])
        seconds += int(parts["fraction"]) * precision
    zone = parts["zone"] or "Z"
    if zone != "Z":
        seconds -= int(zone[0] + "1") * (int(zone[1:3]) * 3600 + int(zone[-2:]) * 60)
    return _Reading(seconds, seconds + precision, has_date)
