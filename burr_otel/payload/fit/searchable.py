"""Makes the attributes by which a tracing backend can search for steps.

A backend cannot search inside the JSON of a diff. So a step's span also lists the state keys that
changed, and repeats each short new value in an attribute of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from burr_otel import names
from burr_otel.notation.text import clip, size
from burr_otel.payload.fit.budget import (
    ENTRY_OVERHEAD,
    NUMBER_SIZE,
    Attributes,
    items_that_fit,
    otlp_size,
)
from burr_otel.payload.fit.operations import Operation
from burr_otel.payload.redact.redactor import Redactor
from burr_otel.payload.redact.renderer import as_attribute

_MAX_SEARCHABLE_VALUES = 16
_MAX_SEARCHABLE_BYTES = 200
_MAX_CHANGED_KEYS = 4096
_MAX_NAME_BYTES = 128


@functools.lru_cache(maxsize=1024)
def safe_name(redactor: Redactor, key: str) -> str:
    """Return one of the user's keys, redacted and truncated for use in an attribute's name."""
    return clip(redactor.scrub(key[:1024]), _MAX_NAME_BYTES)


def add_searchable_attributes(
    attributes: Attributes,
    redactor: Redactor,
    changed_keys: frozenset[Any],
    operations: Iterable[Operation],
    room: int,
) -> int:
    """Add the changed keys and their short values to `attributes`, and return the bytes used.

    Args:
        attributes: The span's attributes so far.
        redactor: The rules for redacting the keys.
        changed_keys: The top-level state keys that the step changed.
        operations: The operations to take values from. The first that gives a key a value wins.
        room: The bytes that the span has left.
    """
    keys, used = _changed_keys_and_size(redactor, changed_keys)
    if used > room:
        keys = items_that_fit(keys, room - otlp_size({names.CHANGED: ()}))
        used = otlp_size({names.CHANGED: keys})
    attributes[names.CHANGED] = keys
    if len(keys) < len(changed_keys):
        attributes[names.OMITTED_KEYS] = len(changed_keys) - len(keys)

    max_used = (room + used) // 2  # The values may take half of what the keys have left.
    count = 0
    for operation in operations:
        value = as_attribute(operation.exact_scalar)
        value_size = size(value) if type(value) is str else NUMBER_SIZE
        if value is None or value_size > _MAX_SEARCHABLE_BYTES:
            continue
        name, overhead = _attribute_name_and_overhead(redactor, operation.path[0])
        cost = value_size + overhead
        if count < _MAX_SEARCHABLE_VALUES and used + cost <= max_used and name not in attributes:
            attributes[name] = value
            used += cost
            count += 1
    return used


# An action tends to change the same keys every time, so this is cached.
@functools.lru_cache(maxsize=64)
def _changed_keys_and_size(redactor: Redactor, keys: frozenset[Any]) -> tuple[tuple[str, ...], int]:
    safe_keys = tuple(safe_name(redactor, key) for key in sorted(keys)[:_MAX_CHANGED_KEYS])
    return safe_keys, otlp_size({names.CHANGED: safe_keys})


@functools.lru_cache(maxsize=1024)
def _attribute_name_and_overhead(redactor: Redactor, key: str) -> tuple[str, int]:
    name = names.VALUE_PREFIX + safe_name(redactor, key)
    return name, size(name) + ENTRY_OVERHEAD
