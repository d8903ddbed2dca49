"""Rebuilds the exceptions that recorded calls raised."""

from __future__ import annotations

from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.class_names import loaded_class
from burr_core.serde.codecs.exceptions import make_error
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.unknown_values import UnknownValue


def error_classes(name: str) -> list[type[BaseException]]:
    """Those that are loaded, and have this qualified name."""
    pending: list[type[BaseException]] = [BaseException]
    for kind in pending:
        pending += type.__subclasses__(kind)
    return [kind for kind in dict.fromkeys(pending) if kind.__qualname__ == name]


def rebuilt_error(raised: dict[str, Any]) -> BaseException:
    """With no constructor of the user's, which may want a response or the like."""
    try:
        kind = loaded_class(raised["type"], lambda found: issubclass(found, Exception))
    except SerdeError:
        kind = error_classes(raised["type"].partition(":")[2].partition("@")[0])[-1]
    gap = Gap(GapKind.ERROR_ATTRIBUTE_UNKNOWN, name=kind.__name__)
    lost = {name: UnknownValue(gap._replace(detail=name)) for name in raised.get("lost", ())}
    error = make_error(kind, raised["args"], raised.get("attributes", {}) | lost)
    if not isinstance(error, Exception) or str(error) != raised.get("message", str(error)):
        raise ValueError
    return error
