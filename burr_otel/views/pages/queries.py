"""The filters of `runs` and `stats`, as a page's query gives them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, cast

from burr_otel.analysis import Filters, Found, search
from burr_otel.analysis.archive import Archive
from burr_otel.history.calls import INSTALL_PRICES, prices_version

ANY_ERROR = "any"
_REPEATABLE = "where", "ever", "error", "action", "text"
_SINGLE = "waiting_for", "since", "until", "partition"


class Query:
    """A field that was left empty is not there."""

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self.fields: dict[str, list[str]] = {}
        for name, value in pairs:
            if value.strip():
                self.fields.setdefault(name, []).append(value)

    def get(self, name: str) -> str | None:
        return self.fields.get(name, [None])[-1]

    def number(self, name: str) -> int | None:
        if (text := self.get(name)) is None:
            return None
        if not (text.strip().isdecimal() and len(text) < 12 and int(text) > 0):
            raise ValueError(f"{name} must be a whole number from 1 up, not {text!r}.")
        return int(text)

    def changed(self, **fields: object) -> dict[str, Any]:
        """Its fields, for a link to another view of the same apps."""
        return {**self.fields, "page": None, **fields}

    def found(self, archive: Archive) -> Found:
        """Raises ValueError if a filter is not one."""
        filters: dict[str, Any] = {name: self.fields.get(name, []) for name in _REPEATABLE}
        filters |= {name: self.get(name) for name in _SINGLE}
        filters["error"] = [kind == ANY_ERROR or kind for kind in filters["error"]]
        filters |= {"repeats": self.number("repeats"), "top_level": not self.get("children")}
        sort = self.get("sort") or "last"
        found = search(archive, sort=None if sort == "oldest" else sort, **cast(Filters, filters))
        if sort == "cost" and prices_version() is None:
            found.warnings.append(INSTALL_PRICES)
        if part := self.get("id"):
            part = part.strip().casefold()
            found.summaries = [app for app in found.summaries if part in app.app_id.casefold()]
        return found
