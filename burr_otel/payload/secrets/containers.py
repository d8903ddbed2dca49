"""Secrets whose name is not their key: in pairs, records, tables and lists of arguments."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from burr_core.state.diff import Viewed
from burr_otel.payload.secrets.assignments import is_value_of
from burr_otel.payload.secrets.names import Grade, words_of

Grader = Callable[[str], Grade]
_Container = TypeVar("_Container", list[Any], dict[Any, Any])

CONCEALED = "\0concealed"
"""The one key of a dict that is put around a secret, and that is never exported."""

_LONGEST_NAME = 64
_MOST_FIELDS = 24
_MOST_ARGUMENTS = 64
_NAMES = {"name", "key", "header", "field", "label", "variable", "var", "param", "parameter"}
_NAMES |= {"setting", "option", "property", "env", "id", "k", "index", "column", "type", "path"}
_VALUES = {"value", "val", "v", "default", "current", "old", "new"}
_KINDS = {"type", "label"}  # as a lexer's token has, and a classifier's topic
_IS_A_PHRASE_OR_A_FILE = re.compile(r" |\.(?!token|auth|jwt)[a-z]{1,4}$")
_ROWS = {"data", "row", "record", "result", "value"}


def conceal(grade: Grader, container: _Container) -> _Container:
    """A list or a dict with each such secret wrapped. If it has none, the container itself."""
    if isinstance(container, dict):
        return _in_dict(grade, container) if 1 < len(container) <= _MOST_FIELDS else container
    if len(container) < 2 or type(container[0]) is dict:
        return container
    if (header := _items(container[0])) is not None:
        if not _is_header(grade, header):
            return container
        rows = container[1:]
        safe: list[Any] = _in_rows(grade, header, rows)
        return container if safe is rows else [container[0], *safe]
    return _in_list(grade, container) if len(container) <= _MOST_ARGUMENTS else container


def may_conceal(keys: tuple[Any, ...]) -> bool:
    """Return whether a dict with these keys could hold a name beside a value."""
    names, values, rows = _roles(keys)
    return bool(names and (values or rows))


def is_concealed(value: Any) -> bool:
    """Whether `conceal` made it."""
    return type(value) is dict and CONCEALED in value


def must_stay_whole(grade: Grader, container: Any) -> bool:
    """A patch inside it could show a value without the name that hides it."""
    return is_concealed(container) or conceal(grade, container) is not container


def _wrapped(container: _Container, places: Sequence[Any]) -> _Container:
    if not places:
        return container
    copy = container.copy()
    for place in places:
        if not is_concealed(copy[place]):
            copy[place] = {CONCEALED: copy[place]}
    return copy


def _text(value: Any) -> str | None:
    """Names also come as bytes and as enums, and in a mirror they are boxed."""
    value = value.mirror if type(value) is Viewed else value
    if type(value) is bytes:
        value = repr(value[: 2 * _LONGEST_NAME])
    if not isinstance(value, str):
        return None
    text = str.__str__(value)
    return text[2:-1] if text.startswith("b'") else text


def _items(value: Any) -> list[Any] | None:
    value = value.mirror if type(value) is Viewed else value
    return value if type(value) is list else list(value) if type(value) is tuple else None


def _grade(grade: Grader, value: Any, most_spaces: int) -> Grade:
    name = _text(value)
    if name is None or len(name) > _LONGEST_NAME or name.count(" ") > most_spaces or "=" in name:
        return Grade.NO
    found = grade(name)
    if found is Grade.LIKELY and _IS_A_PHRASE_OR_A_FILE.search(name):
        return Grade.NO
    return found


def _is_followed_by_its_value(grade: Grader, items: list[Any], index: int) -> bool:
    found = _grade(grade, items[index], 0)
    if found < Grade.LIKELY:
        return False
    name, value = _text(items[index]) or "", _text(items[index + 1])
    return value is None or (is_value_of(name, found, value) and not value.startswith("--"))


def _in_list(grade: Grader, items: list[Any]) -> list[Any]:
    places = [i + 1 for i in range(len(items) - 1) if _is_followed_by_its_value(grade, items, i)]
    if len(items) > 2:  # most longer lists with such a word in them only name fields or topics
        places = [i for i in places if _is_option(items[i - 1]) or not _is_name(items[i])]
    return _wrapped(items, places)


def _is_option(value: Any) -> bool:
    return (_text(value) or "").startswith("--")


def _is_name(value: Any) -> bool:
    text = _text(value)
    return (
        text is not None
        and len(text) <= _LONGEST_NAME
        and words_of(text) != ""
        and all(character.isalpha() or character in "_-. " for character in text)
    )


def _is_header(grade: Grader, row: list[Any]) -> bool:
    """A first row such as `("password", x)` is a pair. With a plain word for x it may be both."""
    is_pair = len(row) == 2 and _is_followed_by_its_value(grade, row, 0)
    is_pair = is_pair and not re.fullmatch("[a-z_]{1,16}", _text(row[1]) or "")
    return (
        1 < len(row) <= _MOST_ARGUMENTS
        and type(row[0]) is str
        and not is_pair
        and all(type(cell) is str and len(cell) <= _LONGEST_NAME for cell in row)
    )


def _heading(column: Any) -> str:
    """A column is a name, a dict that has one, or a tuple, as in a cursor's description."""
    column = column.mirror if type(column) is Viewed else column
    parts = [column.get("name")] if type(column) is dict else _items(column) or [column]
    return "_".join(filter(None, map(_text, parts[:4])))


def _in_rows(grade: Grader, columns: list[Any], rows: list[Any]) -> list[Any]:
    headings = tuple(map(_heading, columns))
    secret = [i for i, name in enumerate(headings) if _grade(grade, name, 3) >= Grade.LIKELY]
    names, values, _ = _roles(headings)
    if not secret and not (names and values):
        return rows
    concealed = rows
    for number, row in enumerate(rows):
        cells = _items(row) or []
        is_named = any(i < len(cells) and _grade(grade, cells[i], 3) >= Grade.LIKELY for i in names)
        places = [i for i in (*secret, *(values if is_named else ())) if i < len(cells)]
        if places:
            concealed = rows.copy() if concealed is rows else concealed
            is_pair = len(cells) == 2  # it would lose its name here
            concealed[number] = _wrapped(_in_list(grade, cells) if is_pair else cells, places)
    return concealed


@functools.lru_cache(maxsize=1024)
def _roles(keys: tuple[Any, ...]) -> tuple[list[int], list[int], list[int]]:
    """Which of the keys may hold a name, a value, and the rows of a table."""
    words = [
        words_of(str(key)[:_LONGEST_NAME]).rpartition("_")[2].removesuffix("s") for key in keys
    ]
    names, values, rows = (
        [index for index, word in enumerate(words) if word in role]
        for role in (_NAMES, _VALUES, _ROWS)
    )
    return names, values, rows


def _in_dict(grade: Grader, fields: dict[Any, Any]) -> dict[Any, Any]:
    keys = tuple(fields)
    names, values, rows = _roles(keys)
    if not names or not (values or rows):
        return fields
    for name_key in (keys[index] for index in names):
        if (listed := _items(fields[name_key])) is None:
            least = Grade.SURE if name_key in _KINDS else Grade.LIKELY
            if _grade(grade, fields[name_key], 3) >= least:
                fields = _wrapped(fields, [keys[i] for i in values or rows if keys[i] != "result"])
            continue
        for key in (keys[index] for index in {*values, *rows}):
            if cells := _items(fields[key]):
                concealed = _beside(grade, str(name_key), listed, cells)
                fields = fields if concealed is cells else fields | {key: concealed}
    return fields


def _beside(grade: Grader, key: str, names: list[Any], cells: list[Any]) -> list[Any]:
    """`cells` are rows under these names, or else each has the name at its own index."""
    if key != "index" and _items(cells[0]) is not None:
        return _in_rows(grade, names, cells)
    secret = (i for i, name in enumerate(names) if _grade(grade, _heading(name), 3) >= Grade.LIKELY)
    return _wrapped(cells, [index for index in secret if index < len(cells)])
