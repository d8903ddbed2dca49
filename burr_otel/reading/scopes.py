"""Works out which library made a span, and which version of our format a step's span has.

A span's instrumentation scope should say both, but Grafana's download files all the spans of a
service under the scope of the first one. So a span's own attributes are asked first.
"""

from __future__ import annotations

from typing import Any

from burr_otel import names

# A span of the first format has none of these. Every step of today's format has the first.
_SINCE_VERSION_2 = names.RECORD_CALLS, names.TYPES, names.CALLS


def true_scope_name(attributes: dict[str, Any], scope: dict[str, Any]) -> str:
    """Return the name of the library that made a span, which was filed under `scope`."""
    # `StepAttributesProcessor` gives other libraries' spans an app id too. They also get an action
    # without a sequence id, which none of our own spans has.
    has_copied_attributes = names.ACTION in attributes and names.SEQUENCE_ID not in attributes
    if names.APP_ID in attributes and not has_copied_attributes:
        return names.SCOPE
    if scope.get("name") == names.SCOPE:
        return "unknown"
    return str(scope.get("name"))


def format_version(attributes: dict[str, Any], scope: dict[str, Any]) -> str | None:
    """Return the version of a step's span, or None if it may be the first, which has no types."""
    if scope.get("name") == names.SCOPE and scope.get("version"):
        return str(scope["version"])
    if attributes.get(names.SCOPE_VERSION_ATTRIBUTE):  # Jaeger's download has it as a tag.
        return str(attributes[names.SCOPE_VERSION_ATTRIBUTE])
    if any(name in attributes for name in _SINCE_VERSION_2):
        return "2"
    return None
