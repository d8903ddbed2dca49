"""This module connects the query of a viewer's URL to the search form and to `search`.

The form's fields and their URL parameters follow from the definitions in `analysis/filters.py`.
The viewer has a few parameters of its own, such as `id`, `sort` and `page`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from burr_otel.analysis import Found, search
from burr_otel.analysis.archive import Archive
from burr_otel.analysis.filter_types import Filter
from burr_otel.analysis.filters import FILTERS, parse_positive_integer
from burr_otel.history.model_calls import INSTALL_PRICES_HINT, prices_version

_ANY = "any"
"""The text that stands for True in a filter whose value is optional, as in `error=any`."""


class FormField(NamedTuple):
    """One field of the search form."""

    parameter: str
    label: str
    values: list[str]
    """The texts that the current URL gives for the parameter."""
    placeholder: str = ""
    suggestions: tuple[str, ...] = ()
    is_checkbox: bool = False
    is_common: bool = True
    """Whether the form always shows the field. Other fields are under "More filters"."""


class Query:
    """The parameters of a URL. One whose value is blank counts as not given."""

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self.fields: dict[str, list[str]] = {}
        for name, value in pairs:
            if value.strip():
                self.fields.setdefault(name, []).append(value)

    def get(self, name: str) -> str | None:
        """Return the last value of a parameter, or None if it is not given."""
        return self.fields.get(name, [None])[-1]

    def page_number(self) -> int:
        """Return the number of the page to show, from 1. Raise ValueError if it is not valid."""
        return parse_positive_integer(self.get("page") or "1")

    def changed(self, **changes: object) -> dict[str, Any]:
        """Return the parameters of a link to another view of the same apps, at its first page."""
        return {**self.fields, "page": None, **changes}

    def with_action(self, action: str, with_children: bool) -> dict[str, Any]:
        """Return the parameters of a link to those of the same apps that ran `action`."""
        actions = list(dict.fromkeys([*self.fields.get("action", []), action]))
        parameters = self.changed(by=None, action=actions)
        return parameters | {"children": "yes"} if with_children else parameters

    def form_fields(self) -> list[FormField]:
        """Return the fields of the search form, filled in from this query."""
        fields = [FormField("id", "Id", self.fields.get("id", []), placeholder="part of an id")]
        for name, definition in FILTERS.items():
            parameter = definition.opposite or name
            suggestions = definition.choices
            if definition.is_value_optional:
                suggestions = (_ANY, *suggestions)
            fields.append(
                FormField(
                    parameter,
                    definition.label,
                    self.fields.get(parameter, []),
                    definition.placeholder,
                    suggestions,
                    is_checkbox=definition.is_switch,
                    is_common=definition.is_common,
                )
            )
        return fields

    def found(self, archive: Archive, with_children: bool = False) -> Found:
        """Search `archive` with this query's filters, by default with the last active app first.

        The children of maps are searched if `with_children` is set, or the query asks for them.

        Raises:
            ValueError: The sort order, or the value of a filter, is not valid.
        """
        filters = {name: self._argument(name, definition) for name, definition in FILTERS.items()}
        if with_children:
            filters["top_level"] = False
        sort = self.get("sort") or "last"
        found = search(archive, sort=None if sort == "oldest" else sort, **filters)
        if sort == "cost" and prices_version() is None:
            found.warnings.append(INSTALL_PRICES_HINT)
        if id_part := self.get("id"):
            id_part = id_part.strip().casefold()
            found.summaries = [app for app in found.summaries if id_part in app.app_id.casefold()]
        return found

    def _argument(self, name: str, definition: Filter) -> Any:
        """Return the keyword argument that `search` takes for one filter."""
        if definition.opposite:
            return definition.opposite not in self.fields
        if definition.is_switch:
            return name in self.fields
        values: list[str | bool] = list(self.fields.get(name, []))
        if definition.is_value_optional:
            values = [True if str(value).strip().casefold() == _ANY else value for value in values]
        if definition.is_repeatable:
            return values
        return values[-1] if values else None
