"""This module rebuilds the exceptions that external calls raised, so a replay can raise them."""

from __future__ import annotations

from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.class_names import loaded_class
from burr_core.serde.codecs.exceptions import make_error
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.unknown_values import UnknownValue


def error_classes_named(name: str) -> list[type[BaseException]]:
    """Return the loaded exception classes whose `__qualname__` is `name`."""
    classes: list[type[BaseException]] = [BaseException]
    for cls in classes:  # The list grows during the loop, until it has every subclass.
        classes += type.__subclasses__(cls)
    return [cls for cls in dict.fromkeys(classes) if cls.__qualname__ == name]


def rebuild_error(raised: dict[str, Any]) -> BaseException:
    """Return the exception that a recorded call raised.

    The user's constructor is not called, since it may need an HTTP response or the like.

    Args:
        raised: The record of the error. It has the `type` and the `args`, and may have the
            `message`, the `attributes`, and the names of attributes that were `lost`. Each lost
            attribute becomes an `UnknownValue`.

    Raises:
        IndexError: No exception class of that name is loaded.
        ValueError: The result is not an `Exception`, or does not have the recorded message.
    """
    try:
        error_class = loaded_class(raised["type"], lambda cls: issubclass(cls, Exception))
    except SerdeError:
        # Look for the class in any module. Its name is stored as `module:Name`, or for a class of
        # a script as `__main__:Name@script`.
        qualified_name = raised["type"].partition(":")[2].partition("@")[0]
        error_class = error_classes_named(qualified_name)[-1]
    gap = Gap(GapKind.ERROR_ATTRIBUTE_UNKNOWN, name=error_class.__name__)
    lost = {name: UnknownValue(gap._replace(detail=name)) for name in raised.get("lost", ())}
    error = make_error(error_class, raised["args"], raised.get("attributes", {}) | lost)
    if not isinstance(error, Exception) or str(error) != raised.get("message", str(error)):
        raise ValueError("The rebuilt error differs from the recorded one.")
    return error
