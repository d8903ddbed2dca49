"""Shows the keys of a mapping as texts, which JSON requires, and turns those back into keys.

The mapping's type name lists the types of its keys, as in `dict(int)` or `dict(tuple|int|str)`.
A text is read back as the first of those types that would have been shown as that text.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable
from typing import Any

from burr_core.serde.codec import FindClass
from burr_core.serde.lookup import built_in_codec, codec_for_kind
from burr_core.serde.placeholders import OPAQUE, Summary, describe
from burr_core.serde.type_names import UNKNOWN, TypeName

_MAX_TUPLE_DEPTH = 4
_MAX_INT_BITS = 1000
_CONSTANTS = {"None": None, "True": True, "False": False}
_CONSTANT = "constant"
"""The name of the type of a key that is one of `_CONSTANTS`."""


def key_text(key: Any, depth: int = 0) -> str:
    """Return a key as text. The text is a `Summary` if it only describes the key."""
    cls: type = type(key)
    if cls is tuple and depth < _MAX_TUPLE_DEPTH:
        parts = [key_text(item, depth + 1) for item in key]
        text = f"({', '.join(parts)})"
        return Summary(text) if Summary in map(type, parts) else text
    shown = key if cls is Summary else built_in_codec(cls).show(key)
    is_huge = type(shown) is int and shown.bit_length() > _MAX_INT_BITS
    if shown is OPAQUE or is_huge or isinstance(shown, list | dict):
        return Summary(describe(key))
    return shown if type(shown) is Summary else str(shown)


def with_text_keys(entries: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Return these entries as a dict with text keys. Keys that look alike are told apart."""
    entries = list(entries)
    taken = {key for key, _ in entries if type(key) is str}
    shown = {}
    for position, (key, item) in enumerate(entries):
        if type(key) is str:
            shown[key] = item
            continue
        text = name = key_text(key)
        if name in taken:
            name += f" ({type(key).__name__})"
        while name in taken:
            name += f" {position}"
        taken.add(name)
        shown[Summary(name) if type(text) is Summary else name] = item
    return shown


def key_types(keys: Collection[Any]) -> str | None:
    """Return the types of these keys for a type name, or None if their texts would not do."""
    classes = set(map(type, keys))
    if classes <= {str}:
        return "str"
    if classes == {int}:
        return "int"
    scalars = [item for key in keys for item in (key if type(key) is tuple else [key])]
    class_by_name = {_name_of_key_type(scalar): type(scalar) for scalar in scalars}
    if None in class_by_name:
        return None
    names = sorted(filter(None, class_by_name), key=lambda name: (name == "str", name))
    types = "|".join(["tuple", *names] if tuple in classes else names)
    if len(classes) == 1 and tuple not in classes:
        return types

    # Keys of several types can look alike, as 2 and "2" do, so prove that these come back.
    def find_class(name: TypeName, is_expected: Any) -> Any:
        return class_by_name[str(name)]

    with contextlib.suppress(ValueError):
        texts = with_text_keys((key, None) for key in keys)
        rebuilt = [_key_from_text(text, types.split("|"), find_class) for text in texts]
        if list(map(repr, rebuilt)) == list(map(repr, keys)):
            return types
    return None


def _name_of_key_type(key: Any) -> str | None:
    if key is None or type(key) is bool:
        return _CONSTANT
    cls: type = type(key)
    name = built_in_codec(cls).type_name(key)
    fits_in_a_detail = set(str(name)).isdisjoint("|,)")
    if name.kind in (UNKNOWN, "tuple") or not fits_in_a_detail:
        return None
    return None if type(key_text(key)) is Summary else str(name)


def with_original_keys(shown: dict[str, Any], types: str, find_class: FindClass) -> dict[Any, Any]:
    """Undo `with_text_keys`, given what `key_types` returned."""
    if types in ("", "str"):
        return shown
    names = types.split("|")
    return {_key_from_text(text, names, find_class): item for text, item in shown.items()}


def _key_from_text(text: str, names: list[str], find_class: FindClass) -> Any:
    if names[0] == "tuple":
        if text.startswith("(") and text.endswith(")"):
            parts = text[1:-1].split(", ") if text != "()" else []
            return tuple(_key_from_text(part, names[1:] or ["str"], find_class) for part in parts)
        names = names[1:]
    for name in names:
        if name == _CONSTANT:
            if text in _CONSTANTS:
                return _CONSTANTS[text]
            continue
        type_name = TypeName.parse(name)
        try:
            key = codec_for_kind(type_name.kind).rebuild(text, type_name, find_class)
        except (ValueError, TypeError, ArithmeticError, SyntaxError, AttributeError):
            if len(names) == 1:
                raise
            continue
        if key_text(key) == text:
            return key
    raise ValueError(f"the key {text!r} is of none of the types {', '.join(names)}")
