"""Packs the items of a stream into a compact form, and unpacks them again exactly.

A model's stream has hundreds of events that differ only in a few characters of text. The packed
form has each different kind of event once, as a template, and has the pieces of each text joined:

    {"templates": [{"id": "c1", "delta": "Hello, world"}, "[DONE]"],
     "order": "0*3 1",
     "fields": [{"at": "/delta", "templates": [0], "cuts": "5 1 6"}]}

`order` lists the template of each item, and `0*3` means template 0 three times. A field is a place
whose value varies between items. The first of its templates holds its joined text, and `cuts` has
the length of each piece. A field that holds numbers has `numbers` instead.

Redaction works on the templates, and so finds a secret that was split between two items.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from burr_otel.notation.text import pointer_keys
from burr_otel.notation.trees import Path, path_as_pointer, set_value, transform, value_at

Packed = dict[str, Any]

# These keys say which text a piece belongs to, as when a model writes two tool calls at once.
_SEPARATING_KEYS = ("type", "event", "index")
# These keys have a whole value in each item, and never a piece of a text.
_WHOLE_VALUE_KEYS = {"id", "role", "name", "object", "model", "status", "finish_reason"}


@dataclass
class _Field:
    """One place in the items, with the values that the items have there."""

    path: Path
    templates: list[int] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)


def pack_stream(items: list[Any]) -> Packed:
    """Return the packed form of a stream's items, which are JSON data."""
    templates: list[Any] = []
    fields: dict[tuple[Any, ...], _Field] = {}
    known_shapes: dict[tuple[Any, ...], tuple[int, list[_Field]]] = {}
    order = []
    for item in items:
        shape: list[Any] = []
        values: list[Any] = []
        _split({"": item}, shape, values)
        shape_key = tuple(shape)
        if shape_key not in known_shapes:
            known_shapes[shape_key] = len(templates), _fields_of(item, len(templates), fields)
            templates.append(_copy(item))
        number, own_fields = known_shapes[shape_key]
        order.append(number)
        for own_field, value in zip(own_fields, values, strict=True):
            own_field.values.append(value)

    varying = [one for one in fields.values() if len(set(one.values)) > 1]
    packed_fields = [_pack_field(one, templates) for one in varying]
    return {"templates": templates, "order": _pack_order(order), "fields": packed_fields}


@functools.lru_cache(maxsize=1024)
def _may_vary(key: str) -> bool:
    """Return whether items with different values under `key` can share a template."""
    return not (key in _WHOLE_VALUE_KEYS or key.endswith((*_SEPARATING_KEYS, "_id")))


def _split(container: Any, shape: list[Any], values: list[Any]) -> None:
    """Add the texts and numbers that may vary to `values`, and everything else to `shape`."""
    is_dict = type(container) is dict
    shape.append((is_dict, len(container)))
    for key, value in container.items() if is_dict else zip(itertools.repeat(""), container):
        cls = type(value)
        shape.append(key)
        shape.append(cls)
        if cls is dict or cls is list:
            _split(value, shape, values)
        elif (cls is str or cls is int or cls is float) and _may_vary(key):
            values.append(value)
        else:
            shape.append(value)


def _fields_of(item: Any, template: int, fields: dict[tuple[Any, ...], _Field]) -> list[_Field]:
    """Return the field of each value that `_split` finds in `item`. New ones go into `fields`."""
    own_fields = []
    for path, labels, cls in _varying_places(item, (), ()):
        own_field = fields.setdefault((path, labels, cls), _Field(path))
        own_field.templates.append(template)
        own_fields.append(own_field)
    return own_fields


def _varying_places(
    value: Any, path: Path, labels: tuple[Any, ...]
) -> Iterator[tuple[Path, tuple[Any, ...], type]]:
    """Yield the path, the labels and the type of each value that may vary.

    The labels are the values of the separating keys in the dicts that the value lies in.
    """
    if type(value) is dict:
        separating = (key for key in value if key.endswith(_SEPARATING_KEYS))
        labels += tuple(value[key] for key in separating if type(value[key]) in (str, int))
        for key, inner in value.items():
            yield from _varying_places(inner, (*path, key), labels)
    elif type(value) is list:
        for index, inner in enumerate(value):
            yield from _varying_places(inner, (*path, index), labels)
    elif type(value) in (str, int, float):
        key = path[-1] if path else ""
        if not isinstance(key, str) or _may_vary(key):
            yield path, labels, type(value)


def _pack_field(varying: _Field, templates: list[Any]) -> dict[str, Any]:
    """Return the entry of a field. A text is joined into the first of the field's templates."""
    entry: dict[str, Any] = {"at": path_as_pointer(varying.path), "templates": varying.templates}
    if type(varying.values[0]) is not str:
        return entry | {"numbers": " ".join(map(repr, varying.values))}
    text = "".join(varying.values)
    for number in varying.templates:
        set_value(templates, [number, *varying.path], text)
        text = ""
    return entry | {"cuts": " ".join(str(len(piece)) for piece in varying.values)}


def _pack_order(order: list[int]) -> str:
    runs = [(number, len(list(run))) for number, run in itertools.groupby(order)]
    return " ".join(f"{number}*{count}".removesuffix("*1") for number, count in runs)


def with_templates(packed: Packed, redacted_templates: list[Any]) -> Packed:
    """Return a packed stream with its templates redacted.

    A field whose value was redacted is dropped, or loses its cuts, because the lengths of a
    secret's pieces tell something about it. The first item then gets the field's whole text.
    """
    fields = []
    for entry in packed["fields"]:
        keys = [entry["templates"][0], *pointer_keys(entry["at"])]
        try:
            value = value_at(redacted_templates, keys)
        except (LookupError, TypeError, ValueError):  # A container around the field is hidden.
            continue
        if value == value_at(packed["templates"], keys):
            fields.append(entry)
        elif "cuts" in entry and type(value) is str:
            fields.append({"at": entry["at"], "templates": entry["templates"]})
    return packed | {"templates": redacted_templates, "fields": fields}


def unpack_stream(packed: Packed) -> list[Any]:
    """Return the items of a packed stream.

    Raises:
        LookupError, TypeError, ValueError: The packed stream is damaged.
    """
    templates = packed["templates"]
    order: list[int] = []
    for run in packed["order"].split():
        number, _, count = run.partition("*")
        order += [int(number)] * int(count or 1)
    items = [_copy(templates[number]) for number in order]
    positions: dict[int, list[int]] = {}
    for position, template in enumerate(order):
        positions.setdefault(template, []).append(position)

    for entry in packed["fields"]:
        keys = pointer_keys(entry["at"])
        places = sorted(place for number in entry["templates"] for place in positions[number])
        if "numbers" in entry:
            values = [_parse_number(text) for text in entry["numbers"].split()]
        else:
            text = value_at(templates, [entry["templates"][0], *keys])
            values = _cut(text, entry.get("cuts", ""), len(places))
        for place, value in zip(places, values, strict=True):
            set_value(items, [place, *keys], value)
    return items


def _parse_number(text: str) -> Any:
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def _cut(text: str, cuts: str, count: int) -> list[Any]:
    """Cut `text` into `count` pieces. The last takes the rest, so a case's text can be edited."""
    starts = [0, *itertools.accumulate(map(int, cuts.split()[:-1]))]
    pieces = [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    return pieces + [""] * (count - len(pieces))


def _copy(item: Any) -> Any:
    return transform(item, lambda leaf: leaf)
