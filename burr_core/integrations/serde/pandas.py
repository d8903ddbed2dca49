"""The codecs of pandas' data frames, series and scalars.

A frame is stored inside its checkpoint's row, so that no two checkpoints can share a file.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from burr_core.errors import SerdeError
from burr_core.integrations.serde.numpy import dtype_name
from burr_core.serde.codec import KEY, Codec, Convert, FindClass, Options, Shape, Stored, tagged
from burr_core.serde.codecs.keys import key_types, with_original_keys, with_text_keys
from burr_core.serde.codecs.times import in_zone, zone_detail
from burr_core.serde.codecs.unstorable import ArrayCodec
from burr_core.serde.dispatch import deserialize, serialize
from burr_core.serde.placeholders import MAX_CELLS, OPAQUE
from burr_core.serde.type_names import TypeName, unknown_type

_MISSING_VALUES = {"NA": pd.NA, "NaT": pd.NaT}
_ROW_NUMBERS = "range"
"""The detail for an index that only numbers the rows from 0. Such an index is not shown."""


def _column_to_stored(column: Any) -> dict[str, Any]:
    """Take the cells of a series or an index apart into values that have codecs of their own."""
    dtype, array = column.dtype, column.array
    if isinstance(dtype, pd.CategoricalDtype):
        return {
            "codes": np.array(array.codes),
            "of": _index_to_stored(dtype.categories),
            "ordered": dtype.ordered,
        }
    if isinstance(dtype, pd.DatetimeTZDtype):
        zone = getattr(dtype.tz, "zone", dtype.tz)  # pandas 2 uses pytz, whose zones go by name.
        return {"utc": array.tz_convert(None).to_numpy(), "zone": zone}
    if isinstance(dtype, np.dtype):
        return {"numpy": column.to_numpy()}
    return {"dtype": str(dtype), "items": array.to_numpy(object, na_value=None).tolist()}


def _column_from_stored(parts: dict[str, Any]) -> Any:
    if "codes" in parts:
        categories = _index_from_stored(parts["of"])
        return pd.Series(pd.Categorical.from_codes(parts["codes"], categories, parts["ordered"]))
    if "utc" in parts:
        return pd.Series(parts["utc"]).dt.tz_localize("UTC").dt.tz_convert(parts["zone"])
    if "numpy" in parts:
        return pd.Series(parts["numpy"], dtype=parts["numpy"].dtype)
    return pd.Series(parts["items"], dtype=parts["dtype"])


def _index_to_stored(index: Any) -> dict[str, Any]:
    if isinstance(index, pd.RangeIndex):
        return {"range": range(index.start, index.stop, index.step), "name": index.name}
    if isinstance(index, pd.MultiIndex):
        levels = map(index.get_level_values, range(index.nlevels))
        return {"levels": list(map(_index_to_stored, levels))}
    return {
        "column": _column_to_stored(index),
        "name": index.name,
        "freq": getattr(index, "freqstr", None),
    }


def _index_from_stored(parts: dict[str, Any]) -> Any:
    if "range" in parts:
        return pd.RangeIndex.from_range(parts["range"], name=parts["name"])
    if "levels" in parts:
        return pd.MultiIndex.from_arrays(list(map(_index_from_stored, parts["levels"])))
    index = _as_index(_column_from_stored(parts["column"]), parts["name"])
    return type(index)(index, freq=parts["freq"]) if parts["freq"] else index


def _as_index(column: Any, name: Any = None) -> Any:
    return pd.Index(column, dtype=column.dtype, name=name, tupleize_cols=False)


def _frame(columns: Iterable[Any], labels: Any, index: Any) -> Any:
    frame = pd.DataFrame(dict(enumerate(columns)), index=range(len(index)))
    frame.columns, frame.index = labels, index
    return frame


def _has_numbered_rows(table: Any) -> bool:
    is_numbered = list(table.index) == list(range(len(table)))
    return is_numbered and (table.ndim == 1 or table.columns.is_unique)


def _name_of_dtype(dtype: Any) -> str | None:
    """Return the name of a dtype if the name and the shown cells are enough to make a column."""
    if isinstance(dtype, np.dtype):
        return dtype_name(dtype)
    name = str(dtype)
    is_whole = name != "category" and set(name).isdisjoint("|)") and dtype == name
    return name if is_whole else None


class _StoredAsItIs(Codec):
    """A base for codecs whose stored forms have no plain equivalent, and so keep their tags."""

    def plain(self, stored: Stored, as_plain: Convert) -> Any:
        return {key: as_plain(item) for key, item in stored.items()}


class TableCodec(_StoredAsItIs, ArrayCodec):
    """The codec of data frames and series.

    The detail of a type name has the dtype of the index, the type of the columns' labels, and the
    dtype of each column that its cells do not imply: `pandas_table(range|str|2=float32) DataFrame`.
    The names of a series and of an index, categories and `attrs` are not shown, so a table that has
    any of them cannot be rebuilt from a span.
    """

    tags = ("pandas.table", "pandas.DataFrame")
    kinds = ("pandas_table",)
    prefers_serializer = False

    def handles(self, cls: type) -> bool:
        return cls in (pd.DataFrame, pd.Series)

    def store(self, value: Any, options: Options) -> Any:
        parts = {"index": _index_to_stored(value.index), "attrs": value.attrs}
        if isinstance(value, pd.Series):
            parts |= {"name": value.name, "column": _column_to_stored(value)}
            assert_equal = pd.testing.assert_series_equal
        else:
            parts["labels"] = _index_to_stored(value.columns)
            parts["columns"] = [_column_to_stored(column) for _, column in value.items()]
            assert_equal = pd.testing.assert_frame_equal
        stored = tagged("pandas.table", value=serialize(parts, **options))
        # pandas has more dtypes than can be listed, so prove that this table comes back.
        try:
            assert_equal(self.load(stored, options), value, check_exact=True)
        except AssertionError as error:
            problem = f"this {type(value).__name__} would not come back the same: {error}"
            raise SerdeError(problem) from None
        return stored

    def load(self, stored: Stored, options: Options) -> Any:
        if stored[KEY] == "pandas.DataFrame":  # Apache Burr stores a frame in a file of its own.
            if not os.path.isfile(stored["path"]):  # pandas would fetch a URL.
                raise SerdeError(f"the data frame's file {stored['path']!r} does not exist")
            return pd.read_parquet(stored["path"])
        parts = deserialize(stored["value"], **options)
        index = _index_from_stored(parts["index"])
        if "column" in parts:
            table = _column_from_stored(parts["column"])
            table.name, table.index = parts["name"], index
        else:
            columns = map(_column_from_stored, parts["columns"])
            table = _frame(columns, _index_from_stored(parts["labels"]), index)
        table.attrs = parts["attrs"]
        return table

    def copy(self, value: Any, copy_item: Convert) -> Any:
        return _copy_table(value, copy_item)

    def show(self, value: Any, is_secret_name: Callable[[str], bool] = lambda name: False) -> Any:
        def under_any_secret_name(names: Iterable[Any], cells: Any) -> Any:
            secret_names = list(filter(is_secret_name, map(str, names)))
            return {secret_names[0]: cells} if secret_names else cells

        if value.size > MAX_CELLS:
            return OPAQUE
        labels = under_any_secret_name(value.index.names, list(value.index))
        if value.ndim == 1:
            cells = value.tolist()
            if not _has_numbered_rows(value):
                cells = {"index": labels, "data": cells}
            return under_any_secret_name([value.name], cells)
        if _has_numbered_rows(value):
            return with_text_keys(value.to_dict("list").items())
        rows = value.to_numpy(object).tolist()
        return {"index": labels, "columns": list(value.columns), "data": rows}

    def show_function(self, is_secret_name: Callable[[str], bool]) -> Convert:
        return functools.partial(self.show, is_secret_name=is_secret_name)

    def type_name(self, value: Any) -> TypeName:
        if value.size > MAX_CELLS or value.attrs or not all(map(_is_plain_axis, value.axes)):
            return unknown_type(value)
        if value.ndim == 1:
            columns, label_types = [value], "none"
            is_shown_whole = value.name is None
        else:
            columns = [column for _, column in value.items()]
            label_types = key_types(value.columns.tolist()) or "unknown"
            is_shown_whole = label_types in ("str", "int") and (bool(columns) or len(value) == 0)
        is_numbered = _has_numbered_rows(value)
        index_dtype = _ROW_NUMBERS if is_numbered else _name_of_dtype(value.index.dtype)
        dtypes = {
            position: _name_of_dtype(column.dtype)
            for position, column in enumerate(columns)
            if not _cells_imply_dtype(column)
        }
        if not is_shown_whole or index_dtype is None or None in dtypes.values():
            return unknown_type(value)
        details = [index_dtype, label_types, *(f"{at}={dtype}" for at, dtype in dtypes.items())]
        return TypeName("pandas_table", "|".join(details), type(value).__name__)

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        index_dtype, label_types, *entries = name.detail.split("|")
        dtypes = {int(entry.partition("=")[0]): entry.partition("=")[2] for entry in entries}
        index = None
        if index_dtype != _ROW_NUMBERS:
            index = _as_index(pd.Series(shown["index"], dtype=index_dtype))
        if name.cls == "Series":
            return pd.Series(shown if index is None else shown["data"], index, dtypes.get(0))
        if index is None:
            cells_by_label = with_original_keys(shown, label_types, find_class)
            labels, cells = list(cells_by_label), list(cells_by_label.values())
            index = pd.RangeIndex(len(cells[0]) if cells else 0)
        else:
            labels = shown["columns"]
            cells = [[row[position] for row in shown["data"]] for position in range(len(labels))]
        columns = [pd.Series(data, dtype=dtypes.get(at)) for at, data in enumerate(cells)]
        return _frame(columns, pd.Index(labels) if labels else pd.RangeIndex(0), index)


def _cells_imply_dtype(column: Any) -> bool:
    """Return whether pandas infers this dtype. Adding such a column leaves the type as it is."""
    if str(column.dtype) == "str":
        return bool(column.notna().any())
    return len(column) > 0 and str(column.dtype) in ("int64", "float64", "bool")


def _is_plain_axis(axis: Any) -> bool:
    return axis.nlevels == 1 and axis.name is None and getattr(axis, "freq", None) is None


def _copy_table(table: Any, copy_item: Convert) -> Any:
    if table.ndim == 1:
        return ArrayCodec().copy(table, copy_item)
    copied = table.copy()
    for position, dtype in enumerate(copied.dtypes):
        if str(dtype) == "object":
            copied.isetitem(position, _copy_table(copied.iloc[:, position], copy_item))
    return copied


class OtherTableCodec(ArrayCodec):
    """Copies a subclass of a frame or a series, and an index. None of them can be stored."""

    def handles(self, cls: type) -> bool:
        return issubclass(cls, pd.DataFrame | pd.Series | pd.Index)

    def copy(self, value: Any, copy_item: Convert) -> Any:
        if isinstance(value, pd.Index):  # An index is immutable.
            return value
        return _copy_table(value, copy_item)

    def show(self, value: Any) -> Any:
        is_pandas_own = type(value).__module__.partition(".")[0] == "pandas"
        has_plain_cells = is_pandas_own and isinstance(value.dtype, np.dtype | pd.StringDtype)
        if has_plain_cells and value.size <= MAX_CELLS:
            return value.tolist()
        return OPAQUE


class ScalarCodec(_StoredAsItIs):
    """The codec of `Timestamp`, `Timedelta` and the missing values `NA` and `NaT`."""

    tags = ("pandas.scalar", "pandas.missing")
    kinds = ("pandas_scalar",)
    shape = Shape.SCALAR

    def handles(self, cls: type) -> bool:
        return cls in (pd.Timestamp, pd.Timedelta, type(pd.NA), type(pd.NaT))

    def store(self, value: Any, options: Options) -> Any:
        for name, missing in _MISSING_VALUES.items():
            if value is missing:
                return tagged("pandas.missing", value=name)
        parts = _column_to_stored(pd.Series([value]))
        return tagged("pandas.scalar", value=serialize(parts, **options))

    def load(self, stored: Stored, options: Options) -> Any:
        if stored[KEY] == "pandas.missing":
            return _MISSING_VALUES[stored["value"]]
        return _column_from_stored(deserialize(stored["value"], **options))[0]

    def show(self, value: Any) -> Any:
        if value is pd.NA:
            return None
        return value.isoformat() if type(value) is pd.Timestamp else str(value)

    def type_name(self, value: Any) -> TypeName:
        for name, missing in _MISSING_VALUES.items():
            if value is missing:
                return TypeName("pandas_scalar", "", name)
        zone = zone_detail(value) if type(value) is pd.Timestamp else ""
        if zone is None:
            return unknown_type(value)
        return TypeName("pandas_scalar", f"{value.unit},{zone}", type(value).__name__)

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        if name.cls in _MISSING_VALUES:
            return _MISSING_VALUES[name.cls]
        unit, _, zone = name.detail.partition(",")
        if name.cls == "Timedelta":
            return pd.Timedelta(shown).as_unit(unit)
        return in_zone(pd.Timestamp(shown), zone).as_unit(unit)


CODECS = [TableCodec(), OtherTableCodec(), ScalarCodec()]
