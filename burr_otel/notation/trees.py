"""Functions that go through JSON data: `walk` reads it, and `transform` makes a new copy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from burr_otel.notation.text import pointer_step

Path = tuple[str | int, ...]
"""The keys and indexes that lead from the top of a value to one place in it."""


def walk(
    value: Any, enters: Callable[[Path, Any], bool] | None = None
) -> Iterator[tuple[Path, Any]]:
    """Yield `value` and everything inside it, each with its path, in the order of the JSON text.

    Args:
        value: JSON data. Only plain lists and dicts are entered.
        enters: Gets the path of a list or a dict and the container itself, and returns whether to
            go into it. By default every container is entered.
    """
    pending: list[tuple[Path, Any]] = [((), value)]
    while pending:
        path, item = pending.pop()
        yield path, item
        if type(item) not in (list, dict) or (enters is not None and not enters(path, item)):
            continue
        entries = item.items() if type(item) is dict else enumerate(item)
        pending += reversed([((*path, key), inner) for key, inner in entries])


def transform(
    value: Any, change_leaf: Callable[[Any], Any], change_key: Callable[[Any], Any] | None = None
) -> Any:
    """Return a copy of JSON data in which each leaf has gone through `change_leaf`.

    A leaf is anything but a plain list or dict. If `change_key` is given, each key of a dict goes
    through that.
    """
    if type(value) is list:
        return [transform(item, change_leaf, change_key) for item in value]
    if type(value) is not dict:
        return change_leaf(value)
    if change_key is None:
        return {key: transform(item, change_leaf) for key, item in value.items()}
    return {
        change_key(key): transform(item, change_leaf, change_key) for key, item in value.items()
    }


def path_as_pointer(path: Path) -> str:
    """Return a path as a JSON pointer, such as `/history/0/role`."""
    return "".join(pointer_step(str(step)) for step in path)


def value_at(value: Any, keys: Iterable[str | int]) -> Any:
    """Return the part of JSON data that a path, or the keys of a pointer, lead to.

    Raises:
        LookupError, TypeError, ValueError: The data has no such part.
    """
    for key in keys:
        if type(value) is str:
            raise TypeError("A text has no parts.")
        value = value[int(key) if type(value) is list else key]
    return value


def set_value(root: Any, keys: Sequence[str | int], value: Any) -> None:
    """Replace the part of JSON data that `value_at` would return for these keys."""
    container = value_at(root, keys[:-1])
    container[int(keys[-1]) if type(container) is list else keys[-1]] = value
