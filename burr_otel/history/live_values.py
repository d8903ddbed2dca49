"""Makes a live value again from what a span shows of it and the types that the span names.

Each type's codec rebuilds it. No constructor of the user's runs, a class may have gained a field,
and a name in a trace can choose only among the data classes that are already loaded.
"""

from __future__ import annotations

import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from burr_core import serde
from burr_core.errors import SerdeError
from burr_core.serde.class_names import ClassNotLoadedError, loaded_class
from burr_core.serde.lookup import built_in_codec, codec_for_kind
from burr_core.serde.type_names import FIELD, STORED, TypeName
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.unknown_values import Inexact, UnknownValue
from burr_otel.notation.text import pointer_step
from burr_otel.notation.trees import walk
from burr_otel.notation.types import Types

Classes = Mapping[str, type]
"""The classes that the agent's annotations mention, by their short names."""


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
            pending += hints_of(cls).values()
    return classes


def hints_of(function_or_class: Any) -> dict[str, Any]:
    """Return the annotations of a function or a class, resolved if that is possible."""
    try:
        return typing.get_type_hints(function_or_class)
    except Exception:  # A name may be imported only for type checkers.
        return dict(getattr(function_or_class, "__annotations__", {}))


def rebuilt(
    plain: Any, types: Types, classes: Classes, gaps: Mapping[str, Gap] = {}, key: str = ""
) -> Any:
    """Return the live value that a span shows as `plain`. The two may share parts.

    Args:
        plain: The value as JSON data.
        types: The types within it.
        classes: The classes to fall back on if one was moved, or cannot be found by its name.
        gaps: The pointers within it that are not known. Each gets an `UnknownValue`.
        key: Its key in the state, which may have a deserializer of its own.

    Raises:
        Inexact: A class is not loaded, or no longer takes the value.
    """
    if not types and not gaps:
        return plain
    try:
        if types.get("") == FIELD and "" not in gaps:
            return _load_field(key, plain)
        return _Rebuilder(types, classes, gaps).rebuild(plain, "")
    except ClassNotLoadedError as error:
        raise Inexact(Gap(GapKind.CLASS_NOT_LOADED, name=error.class_name)) from None
    except SerdeError as error:
        raise Inexact(Gap(GapKind.NOT_DESERIALIZED, detail=str(error))) from None
    except Exception as error:  # A user's deserializer failed, or the trace was edited.
        raise Inexact(Gap(GapKind.TYPE_MISMATCH, detail=repr(error))) from None


class _Rebuilder:
    """Rebuilds one value from the inside out."""

    def __init__(self, types: Types, classes: Classes, gaps: Mapping[str, Gap]) -> None:
        self._types, self._classes, self._gaps = types, classes, gaps

    def rebuild(self, plain: Any, pointer: str) -> Any:
        if pointer in self._gaps:
            return UnknownValue(self._gaps[pointer])
        name = TypeName.parse(self._types[pointer]) if pointer in self._types else None
        if name is not None and name.kind == STORED:
            for place, gap in self._gaps.items():
                if place.startswith(f"{pointer}/"):  # The deserializer needs all of it.
                    return UnknownValue(gap)
            return _load(plain)
        if type(plain) is list:
            plain = [self.rebuild(item, f"{pointer}/{index}") for index, item in enumerate(plain)]
        elif type(plain) is dict:
            plain = {k: self.rebuild(item, pointer + pointer_step(k)) for k, item in plain.items()}
        if name is None:
            return plain
        return codec_for_kind(name.kind).rebuild(plain, name, self._find_class)

    def _find_class(self, name: TypeName, is_expected: Callable[[type], bool]) -> Any:
        try:
            return loaded_class(name.cls, is_expected)
        except SerdeError:
            annotated = self._classes.get(name.short)
            if annotated is None or not is_expected(annotated):
                raise
            return annotated


def _load(data: Any) -> Any:
    """Load what a user's serializer gave, by the deserializer that they registered with a host."""
    apache_serde = sys.modules.get("burr.core.serde")
    is_ours = data.get(serde.KEY) in serde.deserializer.func_map
    if not is_ours and apache_serde is not None and _has_only_users_tags(data, apache_serde):
        return apache_serde.deserialize(data)
    return serde.deserialize(data)


def _load_field(key: str, data: Any) -> Any:
    """Load what a key's own serializer gave, or else the key's value as a checkpoint holds it."""
    apache_fields = getattr(sys.modules.get("burr.core.state"), "FIELD_SERIALIZATION", {})
    if key not in apache_fields or serde.has_field_serde(key):
        return serde.deserialize_field(key, data)
    if not _has_only_users_tags(data, sys.modules["burr.core.serde"]):
        raise SerdeError(f"{key!r} holds a value that only Apache Burr itself may load")
    return apache_fields[key][1](data)


def _has_only_users_tags(data: Any, apache_serde: Any) -> bool:
    """Return False for a tag of Apache Burr's own, which could unpickle or import anything."""
    deserializers = apache_serde.deserializer.func_map
    for _, item in walk(data):
        if type(item) is dict and serde.KEY in item:
            deserializer = deserializers.get(item[serde.KEY])
            if deserializer is None or deserializer.__module__.startswith("burr."):
                return False
    return True
