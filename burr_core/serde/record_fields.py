"""Matches the fields of a stored record with those of its class, which may have changed since."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from burr_core.errors import SerdeError
from burr_core.log import logger


class Field(NamedTuple):
    """One field of a class as it is today."""

    name: str
    make_default: Callable[[dict[str, Any]], Any] | None = None
    """Returns the default, given the values of the earlier fields. None if there is no default."""
    former_names: Iterable[str] = ()


def aliases_of(field: Any) -> list[str]:
    """Return the other names that a pydantic field accepts, as in its `AliasChoices`."""
    alias = field.validation_alias or field.alias
    return [name for name in getattr(alias, "choices", [alias]) if isinstance(name, str)]


@functools.lru_cache(maxsize=1024)
def pydantic_fields(cls: Any) -> list[Field]:
    """Return the fields of a pydantic model or of a pydantic dataclass."""
    return [_pydantic_field(name, info) for name, info in cls.__pydantic_fields__.items()]


def _pydantic_field(name: str, info: Any) -> Field:
    def make_default(earlier: dict[str, Any]) -> Any:
        return info.get_default(call_default_factory=True, validated_data=earlier)

    return Field(name, None if info.is_required() else make_default, aliases_of(info))


def match_fields(
    class_name: str,
    fields: list[Field],
    stored: Mapping[str, Any],
    non_field_names: Collection[str] | None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the value of each of today's fields, and the stored values that no field takes.

    Args:
        class_name: The name of the class, for messages.
        fields: The fields of the class today.
        stored: The stored values by name.
        non_field_names: The stored names that were not fields then, or None if the row does not
            say. Such a row must still open, so a possible rename gets only a warning.

    Raises:
        SerdeError: A new field has no default, or a field seems to have been renamed.
    """
    unclaimed = dict(stored)
    values: dict[str, Any] = {}
    new_fields = []
    current_names = {field.name for field in fields}
    for field in fields:
        former_names = [name for name in field.former_names if name not in current_names]
        stored_names = [name for name in (field.name, *former_names) if name in unclaimed]
        if stored_names:
            values[field.name] = unclaimed.pop(stored_names[0])
        elif field.make_default is None:
            raise SerdeError(f"{class_name} has a new field {field.name!r} with no default")
        else:
            values[field.name] = field.make_default(values)
            new_fields.append(field.name)
    lost_fields = [name for name in unclaimed if name not in (non_field_names or ())]
    if new_fields and lost_fields:
        problem = (
            f"{class_name} was stored with {lost_fields}, and has {new_fields} now, which may be "
            "a rename. Keep the old field and move its value in `migrate`; on a pydantic class, "
            "AliasChoices does too"
        )
        if non_field_names is not None:
            raise SerdeError(problem)
        warn_once(f"{problem}. The old values stay on it as attributes.")
    return values, unclaimed


@functools.lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    """Log a warning, unless the same one was logged a short while ago."""
    logger().warning(message)
