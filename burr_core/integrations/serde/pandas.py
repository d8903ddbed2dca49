"""Data frames and series, stored inside the row so that no two can share a file."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import pandas as pd

from burr_core.errors import SerdeError
from burr_core.serde.dispatch import Encoder, deserialize, serialize, tagged

_MISSING = {"NA": pd.NA, "NaT": pd.NaT}


def _column_parts(column: Any) -> dict[str, Any]:
    dtype, array = column.dtype, column.array
    if isinstance(dtype, pd.CategoricalDtype):
        return {
            "codes": np.array(array.codes),
            "of": _index_parts(dtype.categories),
            "ordered": dtype.ordered,
        }
    if isinstance(dtype, pd.DatetimeTZDtype):
        zone = getattr(dtype.tz, "zone", dtype.tz)  # pytz's zones, in pandas 2, go by name
        return {"utc": array.tz_convert(None).to_numpy(), "zone": zone}
    if isinstance(dtype, np.dtype):
        return {"numpy": column.to_numpy()}
    return {"dtype": str(dtype), "items": array.to_numpy(object, na_value=None).tolist()}


def _column(parts: dict[str, Any]) -> Any:
    if "codes" in parts:
        return pd.Series(
            pd.Categorical.from_codes(parts["codes"], _index(parts["of"]), parts["ordered"])
        )
    if "utc" in parts:
        return pd.Series(parts["utc"]).dt.tz_localize("UTC").dt.tz_convert(parts["zone"])
    if "numpy" in parts:
        return pd.Series(parts["numpy"], dtype=parts["numpy"].dtype)
    return pd.Series(parts["items"], dtype=parts["dtype"])


def _index_parts(index: Any) -> dict[str, Any]:
    if isinstance(index, pd.RangeIndex):
        return {"range": range(index.start, index.stop, index.step), "name": index.name}
    if isinstance(index, pd.MultiIndex):
        return {"levels": [_index_parts(index.get_level_values(n)) for n in range(index.nlevels)]}
    return {
        "column": _column_parts(index),
        "name": index.name,
        "freq": getattr(index, "freqstr", None),
    }


def _index(parts: dict[str, Any]) -> Any:
    if "range" in parts:
        return pd.RangeIndex.from_range(parts["range"], name=parts["name"])
    if "levels" in parts:
        return pd.MultiIndex.from_arrays([_index(level) for level in parts["levels"]])
    column = _column(parts["column"])
    index = pd.Index(column, dtype=column.dtype, name=parts["name"], tupleize_cols=False)
    return type(index)(index, freq=parts["freq"]) if parts["freq"] else index


def _encode_table(table: Any, **kwargs: Any) -> dict[str, Any]:
    parts = {"index": _index_parts(table.index), "attrs": table.attrs}
    if isinstance(table, pd.Series):
        parts |= {"name": table.name, "column": _column_parts(table)}
    else:
        parts |= {
            "labels": _index_parts(table.columns),
            "columns": [_column_parts(c) for _, c in table.items()],
        }
    stored = tagged("pandas.table", value=serialize(parts, **kwargs))
    # pandas has more dtypes than can be listed, so prove that this one comes back.
    same = (
        pd.testing.assert_series_equal
        if isinstance(table, pd.Series)
        else pd.testing.assert_frame_equal
    )
    try:
        same(_decode_table(stored, **kwargs), table, check_exact=True)
    except AssertionError as error:
        raise SerdeError(
            f"this {type(table).__name__} would not come back the same: {error}"
        ) from None
    return stored


def _decode_table(stored: dict[str, Any], **kwargs: Any) -> Any:
    parts = deserialize(stored["value"], **kwargs)
    index = _index(parts["index"])
    if "column" in parts:
        table = _column(parts["column"])
        table.name = parts["name"]
    else:
        table = pd.DataFrame(
            dict(enumerate(map(_column, parts["columns"]))), index=range(len(index))
        )
        table.columns = _index(parts["labels"])
    table.index, table.attrs = index, parts["attrs"]
    return table


def _encode_scalar(value: Any, **kwargs: Any) -> dict[str, Any]:
    for name, missing in _MISSING.items():
        if value is missing:
            return tagged("pandas.missing", value=name)
    return tagged("pandas.scalar", value=serialize(_column_parts(pd.Series([value])), **kwargs))


def _decode_apache_frame(stored: dict[str, Any], **kwargs: Any) -> Any:
    if not os.path.isfile(stored["path"]):  # pandas would fetch a URL
        raise SerdeError(f"the data frame's file {stored['path']!r} does not exist")
    return pd.read_parquet(stored["path"])


def encoder_for(kind: type) -> Encoder | None:
    if kind in (pd.DataFrame, pd.Series):
        return _encode_table
    return (
        _encode_scalar if kind in (pd.Timestamp, pd.Timedelta, type(pd.NA), type(pd.NaT)) else None
    )


DECODERS = {
    "pandas.table": _decode_table,
    "pandas.scalar": lambda stored, **kwargs: _column(deserialize(stored["value"], **kwargs))[0],
    "pandas.missing": lambda stored, **kwargs: _MISSING[stored["value"]],
    "pandas.DataFrame": _decode_apache_frame,
}
