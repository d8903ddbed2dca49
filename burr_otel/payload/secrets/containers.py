"""Marks the secrets in a list or dict whose names are stored next to them, and not as their keys.

A secret like the x in `{"password": x}` is recognized by its key. This module handles the shapes in
which the name is itself a value:

- a pair or a list of arguments: `["password", x]`, `["login", "--password", x]`
- a record: `{"name": "password", "value": x}`
- a table: `[["user", "password"], ["ann", x]]`, `{"columns": ["password"], "rows": [[x]]}`

`conceal` replaces each such secret with the wrapper `{CONCEALED: x}`. Later stages then know that
the value is a secret without seeing its neighbours.

A container may come from the copy of the state that is kept for diffs. Some values there are boxed
in a `Viewed`, whose `mirror` attribute holds the content.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from burr_core.state.mirror import Viewed
from burr_otel.payload.secrets.assignments import is_value_of
from burr_otel.payload.secrets.names import Grade, to_snake_case

Grader = Callable[[str], Grade]
"""A function that returns how strongly a name suggests a secret."""
_Container = TypeVar("_Container", list[Any], dict[Any, Any])

CONCEALED = "\0concealed"
"""The only key of the dict that wraps a secret. This key is never exported."""

_MAX_NAME_LENGTH = 64
_MAX_RECORD_FIELDS = 24
_MAX_LIST_LENGTH = 64
_MAX_SPACES_IN_LABEL = 3  # A heading or a record's name may be a few words, like "Admin API key".

# The last word of a key, in the singular, says whether it holds a name, a value or a table's rows.
_NAME_WORDS = frozenset(
    """
    name key header field label variable var param parameter setting option property env id k index
    column type path
    """.split()  # noqa: SIM905
)
_VALUE_WORDS = {"value", "val", "v", "default", "current", "old", "new"}
_ROWS_WORDS = {"data", "row", "record", "result", "value"}
# These keys often hold a category, such as a lexer's "token" or a classifier's "auth". The name
# under them therefore counts only if its grade is SURE.
_CATEGORY_KEYS = {"type", "label"}

# This finds a space or a file extension: `chocolate cookie`, `secrets.yaml`.
_PHRASE_OR_FILE_NAME = re.compile(r" |\.(?!token|auth|jwt)[a-z]{1,4}$")
# This matches a plain word that could be a column's heading: `role`, `created_at`.
_PLAIN_HEADING = re.compile("[a-z_]{1,16}")


def conceal(grader: Grader, container: _Container) -> _Container:
    """Return a copy of `container` in which each secret with a name next to it is wrapped.

    If there is no such secret, return `container` itself, so callers can compare by identity.
    Only the shapes in the module's docstring are examined. The caller walks nested containers.
    """
    if isinstance(container, dict):
        if 1 < len(container) <= _MAX_RECORD_FIELDS:
            return _conceal_in_dict(grader, container)
        return container
    if len(container) < 2 or type(container[0]) is dict:
        return container

    first_row = _as_list(container[0])
    if first_row is None:
        if len(container) <= _MAX_LIST_LENGTH:
            return _conceal_in_flat_list(grader, container)
        return container

    if not _is_table_header(grader, first_row):
        return container
    rows = container[1:]
    concealed_rows: list[Any] = _conceal_in_rows(grader, first_row, rows)
    if concealed_rows is rows:
        return container
    return [container[0], *concealed_rows]


def may_hold_name_and_value(keys: tuple[Any, ...]) -> bool:
    """Return whether a dict with these keys could hold a name next to a value."""
    name_indexes, value_indexes, rows_indexes = _classify_keys(keys)
    return bool(name_indexes and (value_indexes or rows_indexes))


def is_concealed(value: Any) -> bool:
    """Return whether `value` is a wrapper that `conceal` has put around a secret."""
    return type(value) is dict and CONCEALED in value


def must_stay_whole(grader: Grader, container: Any) -> bool:
    """Return whether a diff must replace `container` as a whole when part of it changes.

    A patch for that part alone could carry a secret without the name that gets it redacted.
    """
    return is_concealed(container) or conceal(grader, container) is not container


def _wrap_items(container: _Container, keys: Sequence[Any]) -> _Container:
    """Return a copy with the items at these keys or indexes wrapped, or `container` if none are."""
    if not keys:
        return container
    copy = container.copy()
    for key in keys:
        if not is_concealed(copy[key]):
            copy[key] = {CONCEALED: copy[key]}
    return copy


def _as_text(value: Any) -> str | None:
    """Return a string, a string enum or bytes as a plain `str`, and None for any other value."""
    if type(value) is Viewed:
        value = value.mirror
    if type(value) is bytes:
        value = repr(value[: 2 * _MAX_NAME_LENGTH])
    if not isinstance(value, str):
        return None
    text = str.__str__(value)  # For an enum, `str(value)` could give the member's name instead.
    if text.startswith("b'"):
        return text[2:-1]
    return text


def _as_list(value: Any) -> list[Any] | None:
    """Return a list or a tuple as a list, and None for any other value."""
    if type(value) is Viewed:
        value = value.mirror
    if type(value) is list:
        return value
    if type(value) is tuple:
        return list(value)
    return None


def _grade_as_name(grader: Grader, value: Any, max_spaces: int = _MAX_SPACES_IN_LABEL) -> Grade:
    """Grade `value` as a name. Return NO if it does not look like a name at all."""
    name = _as_text(value)
    if name is None or len(name) > _MAX_NAME_LENGTH or name.count(" ") > max_spaces or "=" in name:
        return Grade.NO
    grade = grader(name)
    if grade is Grade.LIKELY and _PHRASE_OR_FILE_NAME.search(name):
        return Grade.NO
    return grade


def _is_name_before_secret(grader: Grader, items: list[Any], index: int) -> bool:
    """Return whether `items[index]` is a secret name and the next item is its value."""
    grade = _grade_as_name(grader, items[index], max_spaces=0)
    if grade < Grade.LIKELY:
        return False
    name = _as_text(items[index]) or ""
    value = _as_text(items[index + 1])
    return value is None or (is_value_of(name, grade, value) and not value.startswith("--"))


def _conceal_in_flat_list(grader: Grader, items: list[Any]) -> list[Any]:
    """Wrap each item that follows a secret name, as in a pair or a command's arguments."""
    indexes = [i + 1 for i in range(len(items) - 1) if _is_name_before_secret(grader, items, i)]
    # A list that is longer than a pair usually just names fields or topics. So an item that looks
    # like another name is wrapped only after an option like "--password".
    if len(items) > 2:
        indexes = [i for i in indexes if _is_option(items[i - 1]) or not _looks_like_name(items[i])]
    return _wrap_items(items, indexes)


def _is_option(value: Any) -> bool:
    return (_as_text(value) or "").startswith("--")


def _looks_like_name(value: Any) -> bool:
    text = _as_text(value)
    return (
        text is not None
        and len(text) <= _MAX_NAME_LENGTH
        and to_snake_case(text) != ""
        and all(character.isalpha() or character in "_-. " for character in text)
    )


def _is_table_header(grader: Grader, row: list[Any]) -> bool:
    """Return whether the first row of a list of rows holds the headings of columns.

    A row like `("password", "hunter2")` is a name and its value, so it is no header. A row like
    `("password", "role")` could be either, and counts as a header.
    """
    is_name_and_value = (
        len(row) == 2
        and _is_name_before_secret(grader, row, 0)
        and not _PLAIN_HEADING.fullmatch(_as_text(row[1]) or "")
    )
    return (
        1 < len(row) <= _MAX_LIST_LENGTH
        and type(row[0]) is str
        and not is_name_and_value
        and all(type(cell) is str and len(cell) <= _MAX_NAME_LENGTH for cell in row)
    )


def _column_name(column: Any) -> str:
    """Return the name of a column.

    A column is described by a string, by a dict with a "name", or by a tuple such as those in a
    database cursor's `description`. The strings at the start of a tuple are joined.
    """
    if type(column) is Viewed:
        column = column.mirror
    if type(column) is dict:
        return _as_text(column.get("name")) or ""
    parts = _as_list(column) or [column]
    return "_".join(filter(None, map(_as_text, parts[:4])))


def _conceal_in_rows(grader: Grader, columns: list[Any], rows: list[Any]) -> list[Any]:
    """Wrap the secret cells of a table. Return `rows` itself if there are none.

    A cell is secret if its column has a secret name. In a table with columns like "name" and
    "value", the value is also secret in each row whose name is a secret name.
    """
    headings = tuple(map(_column_name, columns))
    secret_columns = [
        i for i, heading in enumerate(headings) if _grade_as_name(grader, heading) >= Grade.LIKELY
    ]
    name_columns, value_columns, _ = _classify_keys(headings)
    if not secret_columns and not (name_columns and value_columns):
        return rows

    concealed_rows = rows
    for row_index, row in enumerate(rows):
        cells = _as_list(row) or []
        columns_to_wrap = secret_columns
        if any(
            i < len(cells) and _grade_as_name(grader, cells[i]) >= Grade.LIKELY
            for i in name_columns
        ):
            columns_to_wrap = secret_columns + value_columns
        indexes = [i for i in columns_to_wrap if i < len(cells)]
        if not indexes:
            continue
        if concealed_rows is rows:
            concealed_rows = rows.copy()
        # A row of two cells may also be a name and its value. That must be checked now, because
        # the name cannot be recognized once it is wrapped.
        if len(cells) == 2:
            cells = _conceal_in_flat_list(grader, cells)
        concealed_rows[row_index] = _wrap_items(cells, indexes)
    return concealed_rows


@functools.lru_cache(maxsize=1024)
def _classify_keys(keys: tuple[Any, ...]) -> tuple[list[int], list[int], list[int]]:
    """Return the indexes of the keys that may hold a name, a value, and the rows of a table."""
    name_indexes, value_indexes, rows_indexes = [], [], []
    for index, key in enumerate(keys):
        snake_key = to_snake_case(str(key)[:_MAX_NAME_LENGTH])
        last_word = snake_key.rpartition("_")[2].removesuffix("s")
        if last_word in _NAME_WORDS:
            name_indexes.append(index)
        if last_word in _VALUE_WORDS:
            value_indexes.append(index)
        if last_word in _ROWS_WORDS:
            rows_indexes.append(index)
    return name_indexes, value_indexes, rows_indexes


def _conceal_in_dict(grader: Grader, fields: dict[Any, Any]) -> dict[Any, Any]:
    """Wrap the secrets in a dict that has a name, or a list of names, in one of its fields."""
    keys = tuple(fields)
    name_indexes, value_indexes, rows_indexes = _classify_keys(keys)
    if not name_indexes or not (value_indexes or rows_indexes):
        return fields
    for name_index in name_indexes:
        name_key = keys[name_index]
        names = _as_list(fields[name_key])
        if names is None:
            # The dict is a record like {"name": "password", "value": x}.
            min_grade = Grade.SURE if name_key in _CATEGORY_KEYS else Grade.LIKELY
            if _grade_as_name(grader, fields[name_key]) >= min_grade:
                secret_indexes = value_indexes or rows_indexes
                secret_keys = [keys[i] for i in secret_indexes if keys[i] != "result"]
                fields = _wrap_items(fields, secret_keys)
            continue
        # The dict is a table like {"columns": ["user", "password"], "rows": [["ann", x]]}.
        for index in {*value_indexes, *rows_indexes}:
            items = _as_list(fields[keys[index]])
            if not items:
                continue
            concealed_items = _conceal_by_names(grader, str(name_key), names, items)
            if concealed_items is not items:
                fields = fields | {keys[index]: concealed_items}
    return fields


def _conceal_by_names(
    grader: Grader, name_key: str, names: list[Any], items: list[Any]
) -> list[Any]:
    """Wrap the secrets in `items`, whose names are in the separate list `names`.

    If the items are rows, `names` are their columns. Otherwise `names[i]` is the name of
    `items[i]`. That also holds for rows if `name_key` is "index", as pandas calls its row labels.
    """
    if name_key != "index" and _as_list(items[0]) is not None:
        return _conceal_in_rows(grader, names, items)
    indexes = [
        index
        for index, name in enumerate(names)
        if index < len(items) and _grade_as_name(grader, _column_name(name)) >= Grade.LIKELY
    ]
    return _wrap_items(items, indexes)
