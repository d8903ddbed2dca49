"""The codec of NumPy's arrays and scalars."""

from __future__ import annotations

import ast
import base64
import functools
import io
from typing import Any

import numpy as np

from burr_core.serde.codec import KEY, Codec, Convert, FindClass, Options, Stored, tagged
from burr_core.serde.codecs.scalars import show_bytes
from burr_core.serde.codecs.unstorable import ArrayCodec
from burr_core.serde.dispatch import deserialize, serialize
from burr_core.serde.placeholders import MAX_CELLS, OPAQUE
from burr_core.serde.type_names import TypeName, unknown_type


def _is_storable(cls: type) -> bool:
    return cls is np.ndarray or (issubclass(cls, np.generic) and cls.__module__ == "numpy")


@functools.lru_cache(maxsize=256)
def dtype_name(dtype: Any) -> str | None:
    """Return the name of a dtype whose cells lose nothing as Python values, and else None."""
    is_extended_precision = dtype.char in "gG"
    return str(dtype) if dtype.kind in "biufcUSMmO" and not is_extended_precision else None


class NumpyCodec(ArrayCodec):
    """Stores an array in NumPy's own `.npy` format, never by pickle, and shows it as lists.

    A type name has the dtype and the number of dimensions, as in `numpy(float32,2) ndarray`.
    """

    tags = ("numpy.array", "numpy.scalar", "numpy.objects")
    kinds = ("numpy",)
    prefers_serializer = False

    def handles(self, cls: type) -> bool:
        is_numpys_own = cls.__module__.partition(".")[0] == "numpy"
        return is_numpys_own and issubclass(cls, np.ndarray | np.generic)

    def store(self, value: Any, options: Options) -> Any:
        if not _is_storable(type(value)):
            return Codec.store(self, value, options)
        if value.dtype == object:
            cells = serialize(list(value.ravel()), **options)
            return tagged("numpy.objects", shape=list(value.shape), value=cells)
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        tag = "numpy.array" if isinstance(value, np.ndarray) else "numpy.scalar"
        return tagged(tag, value=base64.b64encode(buffer.getvalue()).decode())

    def load(self, stored: Stored, options: Options) -> Any:
        if stored[KEY] == "numpy.objects":
            cells = deserialize(stored["value"], **options)
            return np.fromiter(cells, object).reshape(stored["shape"])
        data = base64.b64decode(stored["value"])
        array = np.load(io.BytesIO(data), allow_pickle=False, max_header_size=len(data))
        return array[()] if stored[KEY] == "numpy.scalar" else array

    def plain(self, stored: Stored, as_plain: Convert) -> Any:
        return {key: as_plain(item) for key, item in stored.items()}

    def show(self, value: Any) -> Any:
        if value.size > MAX_CELLS:
            return OPAQUE
        cells = value.tolist()
        if value.dtype.names:
            return {"columns": list(value.dtype.names), "data": cells}
        if type(cells) is bytes:
            return show_bytes(cells)
        return cells if type(cells) in (list, str, int, float, bool) else str(cells)

    def type_name(self, value: Any) -> TypeName:
        dtype = dtype_name(value.dtype)
        # Nested lists do not say how long the rows of an array with no rows are.
        has_lost_its_shape = 0 in value.shape[:-1]
        is_shown_as_prose = value.ndim == 0 and value.dtype.kind in "mO"
        if dtype is None or has_lost_its_shape or is_shown_as_prose:
            return unknown_type(value)
        if not _is_storable(type(value)):
            return unknown_type(value)
        return TypeName("numpy", f"{dtype},{value.ndim}", type(value).__name__)

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        dtype_text, dimensions = name.detail.rsplit(",", 1)
        dtype = np.dtype(dtype_text)
        if dtype.kind == "O":
            return _array_of_objects(shown, int(dimensions))
        if dimensions == "0" and dtype.kind == "S":
            shown = ast.literal_eval(shown)
        elif dimensions == "0" and dtype.kind == "M" and shown == "None":
            shown = None
        array = np.array(shown, dtype)
        return array if name.cls == "ndarray" else array[()]


def _array_of_objects(rows: list[Any], dimensions: int) -> Any:
    """Return an array whose cells may be lists, which `np.array` would take for more rows."""
    shape, cells = [len(rows)], rows
    for _ in range(dimensions - 1):
        shape.append(len(cells[0]))
        cells = [cell for row in cells for cell in row]
    return np.fromiter(cells, object, len(cells)).reshape(shape)


CODECS = [NumpyCodec()]
