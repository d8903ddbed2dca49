"""The codecs of lists, tuples, sets and the standard library's other sequences and wrappers."""

from __future__ import annotations

import array
import copy
import json
from collections import ChainMap, UserList, UserString, deque
from types import SimpleNamespace
from typing import Any

from burr_core.serde.attributes import copy_attributes
from burr_core.serde.codec import Convert, CopyLevel, Options, Shape, Stored
from burr_core.serde.codecs.keys import key_text
from burr_core.serde.codecs.simple import SimpleCodec, is_plain_subclass
from burr_core.serde.placeholders import MAX_CELLS, MAX_NODES, OPAQUE


def _items_of(base: Any) -> Convert:
    """Return a function that lists a sequence's items without calling a subclass's methods."""

    def items(sequence: Any) -> Any:
        return OPAQUE if base.__len__(sequence) > MAX_NODES else list(base.__iter__(sequence))

    return items


def _sorted_members(members: Any) -> Any:
    """Return a set's members in an order that stays the same from step to step."""
    if len(members) > MAX_CELLS:
        return OPAQUE
    if set(map(type, members)) in ({str}, {int}):
        return sorted(members)
    return sorted(members, key=lambda member: (type(member).__name__, key_text(member)))


class SequenceCodec(SimpleCodec):
    """The codec of a mutable sequence, such as a list. The other codecs here adapt it."""

    shape = Shape.CONTAINER

    def parts(self, value: Any) -> list[tuple[str, Any]]:
        return [(f"[{index}]", item) for index, item in enumerate(value)]

    def is_copied(self, cls: type, level: CopyLevel) -> bool:
        return cls is self.cls

    def copy(self, value: Any, copy_item: Convert) -> Any:
        return value.copy()

    def copy_contents(self, copied: Any, copy_item: Convert) -> None:
        items = [copy_item(item) for item in copied]
        copied.clear()
        copied.extend(items)


class DequeCodec(SequenceCodec):
    """The codec of a `deque`, which is stored with its maximum length."""

    def plain(self, stored: Stored, as_plain: Convert) -> Any:
        return as_plain(stored["value"][0])


class TupleCodec(SequenceCodec):
    """The codec of a tuple. It cannot be filled later, so its items are copied at once."""

    def copy(self, value: Any, copy_item: Convert) -> Any:
        return tuple([copy_item(item) for item in value])

    def copy_contents(self, copied: Any, copy_item: Convert) -> None:
        pass

    def contents(self, value: Any) -> list[Any] | None:
        return list(value) if type(value) is tuple else None


class SetCodec(SequenceCodec):
    """The codec of a `set` or a `frozenset`. Its members are hashable, so a copy shares them."""

    def __init__(self, cls: Any) -> None:
        super().__init__(
            cls, to_stored=list, from_stored=cls, to_shown=_sorted_members, from_shown=cls
        )

    def store(self, value: Any, options: Options) -> Any:
        stored = super().store(value, options)
        stored["value"].sort(key=json.dumps)  # Every process must store a set as the same text.
        return stored

    def copy_contents(self, copied: Any, copy_item: Convert) -> None:
        pass

    def contents(self, value: Any) -> list[Any] | None:
        is_sortable = type(value) is set and set(map(type, value)) in (set(), {str}, {int})
        return sorted(value) if is_sortable else None


class WrapperCodec(SimpleCodec):
    """The codec of a mutable object that keeps its contents in attributes, as `UserList` does."""

    shape = Shape.OBJECT

    def handles(self, cls: type) -> bool:
        return is_plain_subclass(cls, self.cls)

    def is_copied(self, cls: type, level: CopyLevel) -> bool:
        return cls is self.cls and level >= CopyLevel.STORED

    def copy(self, value: Any, copy_item: Convert) -> Any:
        return copy.copy(value)

    def copy_contents(self, copied: Any, copy_item: Convert) -> None:
        copy_attributes(copied, copy_item)


class NamespaceCodec(WrapperCodec):
    """The codec of a `SimpleNamespace`."""

    shape = Shape.RECORD

    def handles(self, cls: type) -> bool:
        return issubclass(cls, SimpleNamespace)

    def parts(self, value: Any) -> list[tuple[str, Any]]:
        return [(f".{name}", item) for name, item in vars(value).items()]

    def is_copied(self, cls: type, level: CopyLevel) -> bool:
        return level >= CopyLevel.STORED


class SliceCodec(SimpleCodec):
    """The codec of a `slice`, whose three parts may be any objects."""

    def contents(self, value: Any) -> list[Any] | None:
        return None


def _slice_parts(value: slice) -> list[Any]:
    return [value.start, value.stop, value.step]


def _namespace(fields: dict[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(**fields)


CODECS = [
    SequenceCodec(
        list, to_stored=list, from_stored=list, to_shown=_items_of(list), from_shown=list
    ),
    TupleCodec(
        tuple, to_stored=list, from_stored=tuple, to_shown=_items_of(tuple), from_shown=tuple
    ),
    SetCodec(set),
    SetCodec(frozenset),
    DequeCodec(
        deque,
        to_stored=lambda queue: [list(queue), queue.maxlen],
        from_stored=lambda parts: deque(*parts),
        to_shown=_items_of(deque),
        from_shown=lambda items, maxlen: deque(items, int(maxlen) if maxlen else None),
        detail_of=lambda queue: "" if queue.maxlen is None else str(queue.maxlen),
    ),
    NamespaceCodec(
        SimpleNamespace,
        to_stored=vars,
        from_stored=_namespace,
        to_shown=vars,
        from_shown=_namespace,
    ),
    WrapperCodec(
        UserList,
        to_stored=lambda wrapper: wrapper.data,
        from_stored=UserList,
        to_shown=lambda wrapper: _items_of(list)(wrapper.data),
        from_shown=UserList,
        prefers_serializer=True,
    ),
    WrapperCodec(
        UserString,
        to_stored=lambda wrapper: wrapper.data,
        from_stored=UserString,
        to_shown=lambda wrapper: str.__str__(wrapper.data),
        from_shown=UserString,
        prefers_serializer=True,
    ),
    WrapperCodec(
        ChainMap,
        to_stored=lambda chain: chain.maps,
        from_stored=lambda maps: ChainMap(*maps),
        to_shown=lambda chain: list(chain.maps),
        from_shown=lambda maps: ChainMap(*maps),
        prefers_serializer=True,
    ),
    WrapperCodec(
        array.array,
        to_stored=lambda cells: [cells.typecode, cells.tolist()],
        from_stored=lambda parts: array.array(*parts),
        to_shown=lambda cells: OPAQUE if len(cells) > MAX_CELLS else cells.tolist(),
        from_shown=lambda cells, typecode: array.array(typecode, cells),
        detail_of=lambda cells: cells.typecode,
        prefers_serializer=True,
    ),
    SliceCodec(
        slice,
        to_stored=_slice_parts,
        from_stored=lambda parts: slice(*parts),
        to_shown=_slice_parts,
        from_shown=lambda parts: slice(*parts),
        prefers_serializer=True,
    ),
]
