"""Rebuilds a live Python value from the JSON that a span shows and the types that the span names.

The codec of each type does the rebuilding. No constructor of the user's runs, and a class may have
gained a field since the span was recorded. A name in a trace never causes an import: it can choose
only among the data classes that are already loaded.
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from burr_core import serde
from burr_core.errors import SerdeError
from burr_core.serde.class_names import ClassNotLoadedError, loaded_class
from burr_core.serde.lookup import built_in_codec, codec_for_kind
from burr_core.serde.type_names import FIELD, STORED, TypeName
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.unknown_values import CannotRebuildError, UnknownValue
from burr_otel.notation.text import pointer_step
from burr_otel.notation.types import Types

Deserializer = Callable[[Any], Any]


class DeserializerRegistry(Protocol):
    """The deserializers that users have registered with one runtime, such as Apache Burr."""

    def find_deserializer(self, data: dict[str, Any]) -> Deserializer | None:
        """Return the deserializer for the type tag in `data`, if there is one."""

    def find_field_deserializer(self, key: str) -> Deserializer | None:
        """Return the deserializer for a key of the state, if there is one."""


class ClassLookup(NamedTuple):
    """The means by which the user's own classes are found when a value is rebuilt."""

    annotated: Mapping[str, type] = {}
    """The classes that the agent's annotations mention, by their short names.

    They are used if a class has moved, or cannot be found by its full name.
    """
    registries: Sequence[DeserializerRegistry] = ()
    """Where to look for a deserializer, in order. If none has one, `burr_core` loads the value."""

    def has_field_deserializer(self, key: str) -> bool:
        """Return whether a key of the state has a deserializer of its own."""
        found = (registry.find_field_deserializer(key) for registry in self.registries)
        return serde.has_field_serde(key) or any(found)


def classes_in(annotations: Iterable[Any]) -> dict[str, type]:
    """Return the data classes in these annotations, and in the annotations of their fields."""
    classes: dict[str, type] = {}
    pending = list(annotations)
    for annotation in pending:
        pending += typing.get_args(annotation)
        cls = typing.get_origin(annotation) or annotation
        if not isinstance(cls, type) or cls.__name__ in classes:
            continue
        codec = built_in_codec(cls)
        if not codec.kinds or codec.exact_class is not None:
            continue  # No type name ever refers to this class.
        classes[cls.__name__] = cls
        fields = getattr(cls, "__pydantic_fields__", None)
        if fields:
            pending += [field.annotation for field in fields.values()]
        else:
            pending += annotations_of(cls).values()
    return classes


def annotations_of(function_or_class: Any) -> dict[str, Any]:
    """Return the annotations of a function or a class, resolved if that is possible."""
    try:
        return typing.get_type_hints(function_or_class)
    except Exception:  # A name may be imported only for type checkers.
        return dict(getattr(function_or_class, "__annotations__", {}))


def rebuild_value(
    plain: Any, types: Types, classes: ClassLookup, gaps: Mapping[str, Gap] = {}, key: str = ""
) -> Any:
    """Return the live value that a span shows as `plain`. The two may share parts.

    Args:
        plain: The value as JSON data.
        types: The name of the type at each JSON pointer in `plain` that is not plain JSON.
        classes: How to find the user's classes.
        gaps: The pointers in `plain` at which the value is unknown. Each gets an `UnknownValue`.
        key: The value's key in the state, which may have a deserializer of its own.

    Raises:
        CannotRebuildError: A class is not loaded, or no longer accepts the value.
    """
    if not types and not gaps:
        return plain
    try:
        if types.get("") == FIELD and "" not in gaps:
            return _load_field(key, plain, classes.registries)
        return _Rebuilder(types, classes, gaps).rebuild(plain, "")
    except ClassNotLoadedError as error:
        raise CannotRebuildError(Gap(GapKind.CLASS_NOT_LOADED, name=error.class_name)) from None
    except SerdeError as error:
        raise CannotRebuildError(Gap(GapKind.NOT_DESERIALIZED, detail=str(error))) from None
    except Exception as error:  # A user's deserializer failed, or the trace was edited.
        raise CannotRebuildError(Gap(GapKind.TYPE_MISMATCH, detail=repr(error))) from None


class _Rebuilder:
    """Rebuilds one value from the inside out."""

    def __init__(self, types: Types, classes: ClassLookup, gaps: Mapping[str, Gap]) -> None:
        self._types = types
        self._classes = classes
        self._gaps = gaps

    def rebuild(self, plain: Any, pointer: str) -> Any:
        """Return the live value for `plain`, which is the part of the whole at `pointer`."""
        if pointer in self._gaps:
            return UnknownValue(self._gaps[pointer])
        name = TypeName.parse(self._types[pointer]) if pointer in self._types else None
        if name is not None and name.kind == STORED:
            for gap_pointer, gap in self._gaps.items():
                if gap_pointer.startswith(f"{pointer}/"):  # A deserializer needs the whole value.
                    return UnknownValue(gap)
            return _load_tagged(plain, self._classes.registries)
        if type(plain) is list:
            plain = [self.rebuild(item, f"{pointer}/{index}") for index, item in enumerate(plain)]
        elif type(plain) is dict:
            plain = {
                key: self.rebuild(item, pointer + pointer_step(key)) for key, item in plain.items()
            }
        if name is None:
            return plain
        return codec_for_kind(name.kind).rebuild(plain, name, self._find_class)

    def _find_class(self, name: TypeName, is_expected: Callable[[type], bool]) -> Any:
        try:
            return loaded_class(name.cls, is_expected)
        except SerdeError:
            annotated = self._classes.annotated.get(name.short)
            if annotated is None or not is_expected(annotated):
                raise
            return annotated


def _load_tagged(data: Any, registries: Sequence[DeserializerRegistry]) -> Any:
    """Load the output of a user's serializer, which is a dict with a type tag."""
    for registry in registries:
        deserializer = registry.find_deserializer(data)
        if deserializer is not None:
            return deserializer(data)
    return serde.deserialize(data)


def _load_field(key: str, data: Any, registries: Sequence[DeserializerRegistry]) -> Any:
    """Load the output of a key's own serializer, or else its value as a checkpoint holds it."""
    for registry in registries:
        deserializer = registry.find_field_deserializer(key)
        if deserializer is not None:
            return deserializer(data)
    return serde.deserialize_field(key, data)
