"""The codecs of dates, times, time spans and time zones."""

from __future__ import annotations

import contextlib
import datetime as dt
import re
import time
from typing import Any
from zoneinfo import ZoneInfo

from burr_core.errors import SerdeError
from burr_core.serde.codecs.simple import SimpleCodec

_Moment = dt.datetime | dt.time

_TIME_SPAN = re.compile(r"(?:(-?\d+) days?, )?(\d+):(\d+):(\d+)(?:\.(\d{6}))?")
_ABBREVIATION = re.compile(r"[\w+-]{1,8}")  # Examples are CET and +0530.
_NAMED_OFFSET = "="
"""The start of a detail that has the name of a fixed offset, and not that of a `ZoneInfo`."""
_SECOND_OCCURRENCE = "fold"
"""The detail of a time with no zone that lies in the repeated hour after the clocks go back."""


def _moment_to_stored(moment: _Moment) -> list[Any]:
    zone = moment.tzinfo
    if zone is not None and type(zone) not in (dt.timezone, ZoneInfo):
        moment = _in_a_standard_zone(moment, zone)
    return [moment.replace(tzinfo=None).isoformat(), moment.tzinfo, moment.fold]


def _in_a_standard_zone(moment: _Moment, zone: dt.tzinfo) -> _Moment:
    """Return the same time in a `timezone` or a `ZoneInfo` that has the rules of its own zone."""
    # pytz keeps a zone's name, and dateutil keeps the path of its file.
    name = getattr(zone, "zone", None) or getattr(zone, "_filename", "")
    name = str(name).rpartition("zoneinfo/")[2]
    with contextlib.suppress(NotImplementedError, AttributeError):  # The zone needs a date.
        fixed_offset = zone.utcoffset(None)
        if fixed_offset is not None:
            return moment.replace(tzinfo=dt.timezone(fixed_offset))
    with contextlib.suppress(LookupError, ValueError, OSError):  # No zone has that name.
        for fold in (moment.fold, 1 - moment.fold):  # pytz tells a repeated hour by its offset.
            standard = moment.replace(tzinfo=ZoneInfo(name), fold=fold)
            if standard.utcoffset() == moment.utcoffset():
                return standard
    raise SerdeError(
        f"the daylight-saving rules of its {type(zone).__name__} zone cannot be stored; convert it "
        "with astimezone() to a zoneinfo.ZoneInfo or to UTC"
    )


def zone_detail(moment: _Moment) -> str | None:
    """Return what a time's ISO text leaves out about its zone, or None if that cannot be said."""
    zone = moment.tzinfo
    if zone is None:
        return _SECOND_OCCURRENCE if moment.fold else ""
    if zone is dt.timezone.utc or type(zone).__name__ == "TzInfo":  # The second is pydantic's.
        return ""
    if type(zone) is dt.timezone:
        name = zone.tzname(None)
        if name == str(dt.timezone(zone.utcoffset(None))):
            return ""
        return _NAMED_OFFSET + name if _ABBREVIATION.fullmatch(name) else ""
    return getattr(zone, "key", None)


def in_zone(moment: Any, detail: str) -> Any:
    """Put a time that was read from ISO text into the zone that `zone_detail` described."""
    if not detail:
        return moment
    if detail == _SECOND_OCCURRENCE:
        return moment.replace(fold=1)
    zone: dt.tzinfo
    if detail.startswith(_NAMED_OFFSET):
        zone = dt.timezone(moment.utcoffset(), detail.removeprefix(_NAMED_OFFSET))
    else:
        zone = ZoneInfo(detail)
    if type(moment) is dt.time:
        return moment.replace(tzinfo=zone)
    # The offset says which of two repeated hours is meant.
    for fold in (0, 1):
        if moment.replace(tzinfo=zone, fold=fold).utcoffset() == moment.utcoffset():
            return moment.replace(tzinfo=zone, fold=fold)
    return moment.astimezone(zone)  # The zone's rules have changed since.


def _moment_codec(cls: Any) -> SimpleCodec:
    def from_stored(parts: list[Any]) -> Any:
        text, zone, fold = parts
        return cls.fromisoformat(text).replace(tzinfo=zone, fold=fold)

    return SimpleCodec(
        cls,
        to_stored=_moment_to_stored,
        from_stored=from_stored,
        to_shown=lambda moment: moment.isoformat(),
        from_shown=lambda text, detail: in_zone(cls.fromisoformat(text), detail),
        detail_of=zone_detail,
        is_stored_form_readable=False,
    )


def _time_span_from_text(text: str) -> dt.timedelta:
    match: Any = _TIME_SPAN.fullmatch(text)
    days, hours, minutes, seconds, microseconds = map(int, match.groups("0"))
    return dt.timedelta(days, seconds, microseconds, minutes=minutes, hours=hours)


def _timezone(offset: dt.timedelta, name: str) -> dt.timezone:
    unnamed = dt.timezone(offset)
    return unnamed if unnamed.tzname(None) == name else dt.timezone(offset, name)


def _zone_key(zone: ZoneInfo) -> str:
    if zone.key is None:
        raise SerdeError("a ZoneInfo read from a file has no name to find it by")
    return zone.key


def _struct_time_detail(value: time.struct_time) -> str | None:
    if value.tm_zone is None and value.tm_gmtoff is None:
        return ""
    if _ABBREVIATION.fullmatch(str(value.tm_zone)) and type(value.tm_gmtoff) is int:
        return f"{value.tm_zone},{value.tm_gmtoff}"
    return None


def _struct_time_from_shown(fields: list[int], detail: str) -> time.struct_time:
    if not detail:
        return time.struct_time(tuple(fields))
    zone, offset = detail.split(",")
    return time.struct_time((*fields, zone, int(offset)))


CODECS = [
    _moment_codec(dt.datetime),
    _moment_codec(dt.time),
    SimpleCodec(
        dt.date,
        to_stored=dt.date.isoformat,
        from_stored=dt.date.fromisoformat,
        to_shown=lambda date: date.isoformat(),
        from_shown=dt.date.fromisoformat,
    ),
    SimpleCodec(
        dt.timedelta,
        to_stored=lambda span: [span.days, span.seconds, span.microseconds],
        from_stored=lambda parts: dt.timedelta(*parts),
        to_shown=str,
        from_shown=_time_span_from_text,
        is_stored_form_readable=False,
    ),
    SimpleCodec(
        dt.timezone,
        to_stored=lambda zone: [zone.utcoffset(None), zone.tzname(None)],
        from_stored=lambda parts: _timezone(*parts),
        to_shown=str,
        from_shown=lambda name, seconds: _timezone(dt.timedelta(seconds=float(seconds)), name),
        detail_of=lambda zone: str(zone.utcoffset(None).total_seconds()),
        is_stored_form_readable=False,
    ),
    SimpleCodec(
        ZoneInfo,
        to_stored=_zone_key,
        from_stored=ZoneInfo,
        to_shown=str,
        from_shown=lambda key, detail: ZoneInfo(key),
        detail_of=lambda zone: None if zone.key is None else "",
    ),
    SimpleCodec(
        time.struct_time,
        to_stored=lambda value: [*value, value.tm_zone, value.tm_gmtoff],
        from_stored=lambda parts: time.struct_time(tuple(parts)),
        to_shown=list,
        from_shown=_struct_time_from_shown,
        detail_of=_struct_time_detail,
    ),
]
