"""Chooses which attributes of an OTLP span to keep, and gives each the type that readers expect.

A command may hold millions of spans, so it keeps only the attributes that it uses. Some backends
turn numbers into text, and a file may hold anything, so no attribute's type is taken on trust.
"""

from __future__ import annotations

from typing import Any

from burr_otel import names
from burr_otel.reading import usage
from burr_otel.reading.formats import partial_traces

# We export these attributes, but no command reads them back from a span's own attributes.
_UNUSED = {
    names.SESSION_ID,
    names.FILE,
    names.LINE,
    names.FUNCTION,
    names.SPAN_KIND,
    names.CONVERSATION,
    names.INPUT,
    names.OUTPUT,
    names.INPUT_TYPE,
    names.OUTPUT_TYPE,
    names.SEARCH_APP,
    names.SEARCH_FAMILY,
    names.EVALUATION_NAME,
    names.EVALUATION_VALUE,
    names.EVALUATION_LABEL,
    names.EVALUATION_EXPLANATION,
}
_OWN_NAMES = {value for constant, value in vars(names).items() if constant.isupper()} - _UNUSED

KEPT_NAMES = {name: name for name in _OWN_NAMES | usage.ATTRIBUTES | partial_traces.ATTRIBUTES}
"""The attributes to keep. Each name maps to itself, so that all spans share one copy of it."""

# An attribute that is in none of the three sets below is always read as text.
_SEQUENCE_IDS = {name for name in _OWN_NAMES if name.endswith("sequence_id")}
_INTEGERS = _SEQUENCE_IDS | {
    names.STEPS,
    names.ATTEMPT,
    names.CHILD_RUNS,
    names.EXPERIMENT_SIZE,
    names.UTC_OFFSET,
}
_NUMBERS_AND_FLAGS = _INTEGERS | {
    names.FIRST_STEP,
    names.DEFAULT_RULES,
    names.TRUNCATED,
    names.REDACTED,
    names.HIDES_NEW_VALUES,
    names.OMITTED_CHANGES,
    names.OMITTED_KEYS,
    names.OMITTED_ATTRIBUTES,
    names.WAITED,
    names.STREAM_ITEMS,
}
_ARRAYS = {
    names.CHANGED,
    names.READS,
    names.WRITES,
    names.TRANSITION_REJECTED,
    names.CONTINUED,
    names.HALT_BEFORE,
    names.HALT_AFTER,
    partial_traces.JAEGER_WARNINGS,
}


def parse_attributes(otlp_span: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of `otlp_span` that the commands use, as plain values by name.

    OTLP writes each attribute as `{"key": name, "value": {"stringValue": text}}`, with another
    inner key for each other type.
    """
    attributes: dict[str, Any] = {}
    for entry in otlp_span.get("attributes") or ():
        name = entry["key"]
        if name not in KEPT_NAMES:
            continue
        value = entry["value"].get("stringValue")
        if type(value) is not str:
            value = _parse_other_value(name, entry["value"])
        attributes[KEPT_NAMES[name]] = value
    for name in _INTEGERS.intersection(attributes):
        attributes[name] = int(attributes[name])
    return attributes


def _parse_other_value(name: str, otlp_value: dict[str, Any]) -> Any:
    """Return an OTLP value that is not a string, in the type of the attribute `name`."""
    if "arrayValue" in otlp_value and name in _ARRAYS:
        items = otlp_value["arrayValue"].get("values", ())
        return [str(item.get("stringValue")) for item in items]
    scalar: Any
    if "intValue" in otlp_value:
        scalar = int(otlp_value["intValue"])  # OTLP JSON writes integers as text.
    else:
        scalar = next(iter(otlp_value.values()), None)
    return scalar if name in _NUMBERS_AND_FLAGS else str(scalar)
