"""Notices that a field's type has changed since a value was stored, and converts or refuses it.

A record is stored with a short checksum of each field's annotation. Only a field whose checksum
differs is checked, because a value need not fit even the annotation that it was saved under.
"""

from __future__ import annotations

import contextlib
import functools
import re
import types
import typing
import zlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from numbers import Number
from typing import Any, NamedTuple

from burr_core.errors import SerdeError
from burr_core.serde.attributes import set_attributes
from burr_core.serde.fields import parts_of_value
from burr_core.serde.record_fields import pydantic_fields, warn_once

_CHECKSUM_LENGTH = 4
_SCALARS = str, int, float, bool
_ACCEPTED_AS = {float: (float, int), complex: (complex, float, int)}


class Mismatch(NamedTuple):
    """A field whose stored value does not fit today's annotation."""

    cls: Any
    field_name: str
    has_changed: bool
    """False if the row does not say what the annotation was when it was saved."""


_postponed: ContextVar[set[Mismatch] | None] = ContextVar("burr_postponed_fields", default=None)


@functools.lru_cache(maxsize=1024)
def annotation_checksums(cls: Any, field_names: tuple[str, ...]) -> str:
    """Return the checksums of the annotations of these fields, joined in this order."""
    annotations = _written_annotations(cls)
    checksums = []
    for name in field_names:
        text = re.sub(r" at 0x\w+", "", repr(annotations.get(name)))
        checksums.append(f"{zlib.crc32(text.encode()):08x}"[:_CHECKSUM_LENGTH])
    return "".join(checksums)


def check_field_types(instance: Any, field_names: tuple[str, ...], stored_checksums: str) -> None:
    """Convert or refuse the fields of a loaded record whose annotations have changed.

    Args:
        instance: The record that was just loaded.
        field_names: Its fields as the row has them.
        stored_checksums: What `annotation_checksums` gave at the save. Empty if the row has none.

    Raises:
        SerdeError: A value does not fit its field's new type, and cannot be converted.
    """
    cls: Any = type(instance)
    current_checksums = annotation_checksums(cls, field_names)
    if stored_checksums == current_checksums:
        return
    for index, name in enumerate(field_names):
        place = slice(index * _CHECKSUM_LENGTH, (index + 1) * _CHECKSUM_LENGTH)
        if stored_checksums[place] == current_checksums[place]:
            continue
        mismatch = Mismatch(cls, _current_name(cls, name), has_changed=bool(stored_checksums))
        if _fits_its_field(instance, mismatch.field_name):
            continue
        postponed = _postponed.get()
        if postponed is None:
            _convert_field(instance, mismatch)
        else:
            postponed.add(mismatch)


@contextlib.contextmanager
def postponing_checks() -> Iterator[None]:
    """Make loads keep the old values for `migrate`. Call `finish_checks` before the block ends."""
    token = _postponed.set(set())
    try:
        yield
    finally:
        _postponed.reset(token)


def finish_checks(values: Mapping[str, Any]) -> None:
    """Convert or refuse the postponed fields that still do not fit, anywhere in this state."""
    mismatches = _postponed.get()
    if not mismatches:
        return
    pending, seen = list(values.values()), set()
    for value in pending:
        if id(value) in seen:
            continue
        seen.add(id(value))
        for mismatch in mismatches:
            if type(value) is mismatch.cls and not _fits_its_field(value, mismatch.field_name):
                _convert_field(value, mismatch)
        pending += [part for _, part in parts_of_value(value)]


def converted_keys(model: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return new values for the keys of a typed state that hold a number as text."""
    return {
        name: _converted(Mismatch(model, name, has_changed=False), values[name])
        for name, annotation in _resolved_annotations(model).items()
        if type(values.get(name)) in _SCALARS and not _fits(values[name], annotation)
    }


def _convert_field(instance: Any, mismatch: Mismatch) -> None:
    value = getattr(instance, mismatch.field_name)
    converted = _converted(mismatch, value)
    if converted is not value:
        set_attributes(instance, {mismatch.field_name: converted})


def _converted(mismatch: Mismatch, value: Any) -> Any:
    """Return the value to go on with, or raise a `SerdeError` that names the field."""
    cls, name, has_changed = mismatch
    if not has_changed and type(value) not in _SCALARS:
        return value
    if hasattr(cls, "__pydantic_fields__"):
        from pydantic import TypeAdapter

        with contextlib.suppress(Exception):  # A validator of the user's may raise anything.
            converted = TypeAdapter(_written_annotations(cls)[name]).validate_python(value)
            # If the field may never have changed, only the clearest case is converted.
            is_number_as_text = type(value) is str and isinstance(converted, Number)
            return converted if has_changed or is_number_as_text else value
    problem = (
        f"{cls.__qualname__}.{name} was stored as a {type(value).__name__}, which does not fit "
        "its type today. Convert it in the `migrate` function of initialize_from()"
    )
    if has_changed:
        raise SerdeError(problem)
    warn_once(f"{problem}.")
    return value


def _current_name(cls: Any, stored_name: str) -> str:
    """Return the name that a stored field has today. A pydantic alias may have renamed it."""
    if stored_name not in _written_annotations(cls) and hasattr(cls, "__pydantic_fields__"):
        for field in pydantic_fields(cls):
            if stored_name in field.former_names:
                return field.name
    return stored_name


def _fits_its_field(instance: Any, name: str) -> bool:
    annotation = _resolved_annotations(instance.__class__).get(name, Any)
    return not hasattr(instance, name) or _fits(getattr(instance, name), annotation)


@functools.lru_cache(maxsize=1024)
def _written_annotations(cls: Any) -> dict[str, Any]:
    """Return the annotations of a record's fields as they are written. Some may be text."""
    if hasattr(cls, "__pydantic_fields__"):
        return {name: field.annotation for name, field in cls.__pydantic_fields__.items()}
    annotations: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        with contextlib.suppress(NameError):  # From Python 3.14, reading them evaluates them.
            annotations |= getattr(base, "__annotations__", {})
    return annotations


@functools.lru_cache(maxsize=1024)
def _resolved_annotations(cls: Any) -> dict[str, Any]:
    if not hasattr(cls, "__pydantic_fields__"):
        with contextlib.suppress(Exception):  # A name may be imported only for type checkers.
            return typing.get_type_hints(cls)
    return _written_annotations(cls)


def _fits(value: Any, annotation: Any) -> bool:
    """Return False only if the value is certainly not of the annotated type."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _fits(value, arguments[0])
    if origin is typing.Literal:
        return any(isinstance(value, type(choice)) and value == choice for choice in arguments)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, member) for member in arguments)
    cls = origin or annotation
    try:
        if not isinstance(value, _ACCEPTED_AS.get(cls, cls)):
            return False
    except TypeError:  # `isinstance` refuses `Any`, type variables, protocols and unresolved names.
        return True
    if isinstance(value, dict) and len(arguments) == 2:
        key_type, item_type = arguments
        return all(_fits(key, key_type) and _fits(item, item_type) for key, item in value.items())
    if cls is tuple and arguments and arguments[-1] is not ...:
        return len(value) == len(arguments) and all(map(_fits, value, arguments))
    if isinstance(value, list | tuple | set | frozenset) and arguments:
        return all(_fits(item, arguments[0]) for item in value)
    return True
