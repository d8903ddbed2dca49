"""Packs the items that a marked generator has yielded, such as the chunks of a model's answer."""

from __future__ import annotations

from typing import Any

from burr_otel.notation.streams import Packed, pack_stream, with_templates
from burr_otel.notation.text import dumps, pointer_keys
from burr_otel.notation.trees import set_value, transform, value_at
from burr_otel.notation.types import Types, grouped
from burr_otel.payload.redact.redactor import Redactor


def pack_yielded(items: list[Any], types: Types, redactor: Redactor) -> tuple[Packed, bool]:
    """Return the packed items, and whether a secret had to be hidden that spans several of them.

    The packed stream also has `tables`, the different tables of types. Each of its items has the
    yielded `value`, and the position of its table as `table_id`.

    Args:
        items: The items as JSON data. Each is redacted already.
        types: The types in the items, by pointers that start with `/yielded/`.
        redactor: The rules that find secrets.
    """
    types_by_item: list[Types] = [{} for _ in items]
    for pointer, name in types.items():
        index, slash, rest = pointer.removeprefix("/yielded/").partition("/")
        types_by_item[int(index)][slash + rest] = name
    tables: dict[str, tuple[int, Types]] = {}
    labelled = []
    for item, item_types in zip(items, types_by_item, strict=True):
        table_id, _ = tables.setdefault(dumps(item_types), (len(tables), item_types))
        labelled.append({"value": item, "table_id": table_id})
    packed = pack_stream(labelled)
    packed["tables"] = [grouped(table) for _, table in tables.values()]

    templates = transform(packed["templates"], lambda leaf: leaf)
    for field in packed["fields"]:
        if "cuts" in field and not redactor.is_allowed(field["at"].replace("/value", "/return", 1)):
            keys = [field["templates"][0], *pointer_keys(field["at"])]
            set_value(templates, keys, redactor.scrub(value_at(templates, keys)))
    return with_templates(packed, templates), templates != packed["templates"]
