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
from burr_core.serde.evolving import pydantic_fields, warn_once
from burr_core.serde.fields import parts_of_value

_CHECKSUM_LENGTH = 4
_SCALARS = str, int, float, bool
_ACCEPTED_AS = {float: (float, int), complex: (complex, float, int)}


class Suspect(NamedTuple):
    """A field whose stored value does not fit today's annotation."""

    kind: Any
    name: str
    has_changed: bool
    """False if the row does not say what the annotation was when it was saved."""


_postponed: ContextVar[set[Suspect] | None] = ContextVar("burr_postponed_fields", default=None)


@functools.lru_cache(maxsize=1024)
def checksums(kind: Any, names: tuple[str, ...]) -> str:
    """Return the checksums of the annotations of these fields, joined in this order."""
    declared = _declared(kind)
    texts = (re.sub(r" at 0x\w+", "", repr(declared.get(name))) for name in names)
    return "".join(f"{zlib.crc32(text.encode()):08x}"[:_CHECKSUM_LENGTH] for text in texts)


def check_field_types(instance: Any, names: tuple[str, ...], stored: Mapping[str, Any]) -> None:
    """Check an instance that was just loaded. `names` are its fields as the row has them."""
    kind: Any = type(instance)
    then, now = stored.get("types", ""), checksums(kind, names)
    if then in (now, None):  # None is from a caller who wants the values exactly as they are.
        return
    for index, name in enumerate(names):
        place = slice(index * _CHECKSUM_LENGTH, (index + 1) * _CHECKSUM_LENGTH)
        suspect = Suspect(kind, _name_today(kind, name), has_changed=bool(then))
        if then[place] == now[place] or _fits_its_field(instance, suspect.name):
            continue
        postponed = _postponed.get()
        if postponed is None:
            _settle(instance, suspect)
        else:
            postponed.add(suspect)


@contextlib.contextmanager
def postponing_checks() -> Iterator[None]:
    """Within this, loads keep the old values for `migrate`. Call `finish_checks` after it."""
    token = _postponed.set(set())
    try:
        yield
    finally:
        _postponed.reset(token)


def finish_checks(values: Mapping[str, Any]) -> None:
    """Convert or refuse the postponed fields that still do not fit, anywhere in this state."""
    suspects = _postponed.get()
    pending, seen = list(values.values()) if suspects else [], set()
    for value in pending:
        if id(value) not in seen:
            seen.add(id(value))
            for suspect in suspects or ():
                if type(value) is suspect.kind and not _fits_its_field(value, suspect.name):
                    _settle(value, suspect)
            pending += [part for _, part in parts_of_value(value)]


def converted_keys(model: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return new values for the keys of a typed state that hold a number as text."""
    return {
        name: _converted(Suspect(model, name, has_changed=False), values[name])
        for name, annotation in _resolved(model).items()
        if type(values.get(name)) in _SCALARS and not _fits(values[name], annotation)
    }


def _settle(instance: Any, suspect: Suspect) -> None:
    value = getattr(instance, suspect.name)
    converted = _converted(suspect, value)
    if converted is not value:
        set_attributes(instance, {suspect.name: converted})


def _converted(suspect: Suspect, value: Any) -> Any:
    """Return the value to go on with, or raise a SerdeError that names the field."""
    kind, name, has_changed = suspect
    if not has_changed and type(value) not in _SCALARS:
        return value
    if hasattr(kind, "__pydantic_fields__"):
        from pydantic import TypeAdapter

        with contextlib.suppress(Exception):  # A validator of the user's may raise anything.
            converted = TypeAdapter(_declared(kind)[name]).validate_python(value)
            # The field may never have changed, so only the clearest case is converted then.
            is_number_as_text = type(value) is str and isinstance(converted, Number)
            return converted if has_changed or is_number_as_text else value
    problem = (
        f"{kind.__qualname__}.{name} was stored as a {type(value).__name__}, which does not fit "
        "its type today. Convert it in the `migrate` function of initialize_from()"
    )
    if has_changed:
        raise SerdeError(problem)
    warn_once(f"{problem}.")
    return value


def _name_today(kind: Any, name: str) -> str:
    if name in _declared(kind) or not hasattr(kind, "__pydantic_fields__"):
        return name
    return next((one.name for one in pydantic_fields(kind) if name in one.former_names), name)


def _fits_its_field(instance: Any, name: str) -> bool:
    annotation = _resolved(instance.__class__).get(name, Any)
    return not hasattr(instance, name) or _fits(getattr(instance, name), annotation)


@functools.lru_cache(maxsize=1024)
def _declared(kind: Any) -> dict[str, Any]:
    """Return the annotations of a record's fields as they are written. Some may be text."""
    if hasattr(kind, "__pydantic_fields__"):
        return {name: field.annotation for name, field in kind.__pydantic_fields__.items()}
    found: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        with contextlib.suppress(NameError):  # From Python 3.14, reading them evaluates them.
            found |= getattr(base, "__annotations__", {})
    return found


@functools.lru_cache(maxsize=1024)
def _resolved(kind: Any) -> dict[str, Any]:
    if not hasattr(kind, "__pydantic_fields__"):
        with contextlib.suppress(Exception):  # A name may be imported only for type checkers.
            return typing.get_type_hints(kind)
    return _declared(kind)


def _fits(value: Any, annotation: Any) -> bool:
    """Return False only if the value is certainly not of that type."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _fits(value, arguments[0])
    if origin is typing.Literal:
        return any(isinstance(value, type(one)) and value == one for one in arguments)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, one) for one in arguments)
    kind = origin or annotation
    try:
        if not isinstance(value, _ACCEPTED_AS.get(kind, kind)):
            return False
    except TypeError:  # `Any`, a type variable, a protocol or a name that was not resolved
        return True
    if isinstance(value, dict) and len(arguments) == 2:
        return all(_fits(k, arguments[0]) and _fits(v, arguments[1]) for k, v in value.items())
    if kind is tuple and arguments and arguments[-1] is not ...:
        return len(value) == len(arguments) and all(map(_fits, value, arguments))
    if isinstance(value, list | tuple | set | frozenset) and arguments:
        return all(_fits(item, arguments[0]) for item in value)
    return True
