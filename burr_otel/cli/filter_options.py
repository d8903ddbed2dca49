"""This module turns the filters of `analysis/filters.py` into command-line flags."""

from __future__ import annotations

from argparse import ArgumentParser, _ArgumentGroup
from typing import Any

from burr_otel.analysis.filters import FILTERS
from burr_otel.cli import parsers


def add_filters(command: ArgumentParser) -> None:
    """Add the flags of all the filters."""
    group = command.add_argument_group("filters", "An app is kept if all of these hold.")
    for name in FILTERS:
        _add_filter(group, name)


def _add_filter(group: _ArgumentGroup, name: str) -> None:
    """Add the flag of the filter that `analysis/filters.py` defines under `name`."""
    definition = FILTERS[name]
    flag = "--" + name.replace("_", "-")
    if definition.is_switch:
        group.add_argument(flag, action="store_true", help=definition.help)
        return
    settings: dict[str, Any] = {}
    if definition.is_repeatable:
        settings.update(action="append")
    if definition.is_value_optional:
        settings.update(nargs="?", const=True)
    if definition.choices:
        settings.update(choices=definition.choices)
    parse_value = parsers.argument_type(definition.parse)
    group.add_argument(
        flag, metavar=definition.metavar, type=parse_value, help=definition.help, **settings
    )
