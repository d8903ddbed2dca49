"""Fits the fields in a row to a class that may have changed since."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from burr_core.errors import SerdeError
from burr_core.log import logger


class Field(NamedTuple):
    """One field of a class as it is today."""

    name: str
    default: Callable[[dict[str, Any]], Any] | None = None
    """Gets the fields before it."""
    former_names: Iterable[str] = ()


def aliases_of(field: Any) -> list[str]:
    """The plain names that a pydantic field also accepts, as `AliasChoices` lists them."""
    alias = field.validation_alias or field.alias
    return [name for name in getattr(alias, "choices", [alias]) if isinstance(name, str)]


@functools.lru_cache(maxsize=1024)
def pydantic_fields(kind: Any) -> list[Field]:
    """Those of a model or of a pydantic dataclass."""

    def default(field: Any) -> Callable[[dict[str, Any]], Any]:
        return lambda earlier: field.get_default(call_default_factory=True, validated_data=earlier)

    return [
        Field(name, None if field.is_required() else default(field), aliases_of(field))
        for name, field in kind.__pydantic_fields__.items()
    ]


def fit(
    name: str, fields: list[Field], stored: Mapping[str, Any], no_fields: Collection[str] | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The value of each field, and the stored values that no field takes.

    `no_fields` are the stored names that were not fields then either. An older row does not say,
    and has always opened, so what may be a rename is only warned of.
    """
    left, values, new = dict(stored), {}, []
    names = {field.name for field in fields}
    for field in fields:
        former = (one for one in field.former_names if one in left and one not in names)
        if (source := field.name if field.name in left else next(former, None)) is not None:
            values[field.name] = left.pop(source)
        elif field.default is None:
            raise SerdeError(f"{name} has a new field {field.name!r} with no default")
        else:
            values[field.name] = field.default(values)
            new.append(field.name)
    if new and (gone := [key for key in left if key not in (no_fields or ())]):
        problem = (
            f"{name} was stored with {gone}, and has {new} now, which may be a rename. Keep the "
            "old field and move its value in `migrate`; on a pydantic class, AliasChoices does too"
        )
        if no_fields is not None:
            raise SerdeError(problem)
        warn_once(f"{problem}. The old values stay on it as attributes.")
    return values, left


@functools.lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    """Log a warning, unless the same one was logged a short while ago."""
    logger().warning(message)
