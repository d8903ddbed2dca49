"""Packs the items of a stream into a compact form, and unpacks them again exactly.

A model's stream has hundreds of events that differ only in a few characters of text. The packed
form has each different kind of event once, as a template, and has the pieces of each text joined:

    {"templates": [{"id": "c1", "delta": "Hello, world"}, {"done": true}],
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
import marshal
from collections.abc import Iterator
from typing import Any, NamedTuple

from burr_otel.notation.text import pointer_keys
from burr_otel.notation.trees import Path, path_as_pointer, set_value, transform, value_at

Packed = dict[str, Any]

# These keys say which text a piece belongs to, as when a model writes two tool calls at once.
_SEPARATING_KEYS = ("type", "event", "index")
# These keys have a whole value in each item, and never a piece of a text.
_WHOLE_VALUE_KEYS = {"id", "role", "name", "object", "model", "status", "finish_reason"}


class _Place(NamedTuple):
    """A place in an item whose value may vary. Equal places of two templates make one field."""

    path: Path
    labels: tuple[Any, ...]
    """The values of the separating keys in the dicts that the place lies in."""
    cls: type


class _Template:
    """The items that differ only in their texts and numbers."""

    def __init__(self, item: Any) -> None:
        self.item = _copy(item)
        self.places = list(_places_in(item, (), ()))
        self.positions: list[int] = []
        """The position of each item in the stream."""
        self.rows: list[list[Any]] = []
        """The values that each item has at the places."""
        self._varying: dict[int, Path] = {}
        """The path of each place at which the items have differed so far, by its number."""
        self._encoded = _encode(item)

    def add(self, position: int, row: list[Any]) -> None:
        """Add an item, given its values at the places."""
        self.positions.append(position)
        self.rows.append(row)
        for number, (value, first_value) in enumerate(zip(row, self.rows[0], strict=True)):
            if value != first_value:
                self._varying[number] = self.places[number].path

    def add_if_alike(self, position: int, item: Any) -> bool:
        """Add `item` if it differs only where earlier items did. This spares most items a walk."""
        row = self.rows[0].copy()
        swapped = []
        try:
            for number, path in self._varying.items():
                container = item
                for key in path[:-1]:
                    container = container[key]
                value = container[path[-1]]
                if type(value) is not type(row[number]):
                    return False
                container[path[-1]], row[number] = row[number], value
                swapped.append((container, path[-1], value))
            is_alike: bool = _encode(item) == self._encoded
        except (LookupError, TypeError):
            return False
        finally:
            for container, key, value in swapped:
                container[key] = value
        if is_alike:
            self.positions.append(position)
            self.rows.append(row)
        return is_alike


def pack_stream(items: list[dict[str, Any]]) -> Packed:
    """Return the packed form of a stream's items, which are plain JSON objects."""
    templates: list[_Template] = []
    numbers_by_shape: dict[tuple[Any, ...], int] = {}
    order: list[int] = []
    for position, item in enumerate(items):
        if order and templates[order[-1]].add_if_alike(position, item):
            order.append(order[-1])
            continue
        shape: list[Any] = []
        row: list[Any] = []
        _split(item, shape, row)
        number = numbers_by_shape.setdefault(tuple(shape), len(templates))
        if number == len(templates):
            templates.append(_Template(item))
        templates[number].add(position, row)
        order.append(number)

    columns: dict[_Place, dict[int, tuple[Any, ...]]] = {}
    for number, template in enumerate(templates):
        for place, column in zip(template.places, zip(*template.rows, strict=True), strict=True):
            columns.setdefault(place, {})[number] = column
    fields = [
        _pack_field(place.path, by_template, templates)
        for place, by_template in columns.items()
        if len(set().union(*by_template.values())) > 1
    ]
    items = [template.item for template in templates]
    return {"templates": items, "order": _pack_order(order), "fields": fields}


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


def _places_in(value: Any, path: Path, labels: tuple[Any, ...]) -> Iterator[_Place]:
    """Yield the place of each value that `_split` adds to its `values`, in the same order."""
    if type(value) is dict:
        separating = [key for key in value if key.endswith(_SEPARATING_KEYS)]
        if "index" in value:  # Only the first piece of a tool call also has its type.
            separating = ["index"]
        labels += tuple(value[key] for key in separating if type(value[key]) in (str, int))
        for key, inner in value.items():
            yield from _places_in(inner, (*path, key), labels)
    elif type(value) is list:
        for index, inner in enumerate(value):
            yield from _places_in(inner, (*path, index), labels)
    elif type(value) in (str, int, float):
        key = path[-1]
        if not isinstance(key, str) or _may_vary(key):
            yield _Place(path, labels, type(value))


def _pack_field(
    path: Path, columns: dict[int, tuple[Any, ...]], templates: list[_Template]
) -> dict[str, Any]:
    """Return the entry of a field. A text is joined into the first of the field's templates.

    Args:
        path: The field's place in an item.
        columns: The values that the items of each template have there, by the template's number.
        templates: All the templates.
    """
    by_position: dict[int, Any] = {}
    for number, column in columns.items():
        by_position.update(zip(templates[number].positions, column, strict=True))
    values = [by_position[position] for position in sorted(by_position)]
    entry: dict[str, Any] = {"at": path_as_pointer(path), "templates": list(columns)}
    if type(values[0]) is not str:
        return entry | {"numbers": " ".join(map(repr, values))}
    text = "".join(values)
    for number in columns:
        set_value(templates[number].item, path, text)
        text = ""
    return entry | {"cuts": " ".join(map(str, map(len, values)))}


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
    encoded = [marshal.dumps(template, 2) for template in templates]  # Loading is a fast copy.
    items = [marshal.loads(encoded[number]) for number in order]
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


def _encode(item: Any) -> Any:
    """Return something that is equal only for items with equal values, types and orders of keys."""
    try:
        return marshal.dumps(item, 2)
    except ValueError:  # A marker is of a subclass of `str`.
        return object()
