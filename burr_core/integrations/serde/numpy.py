"""NumPy's arrays and scalars, in its own `.npy` format and never by pickle."""

from __future__ import annotations

import base64
import io
from typing import Any

import numpy as np

from burr_core.serde.dispatch import Encoder, deserialize, serialize, tagged


def _encode(value: Any, **kwargs: Any) -> dict[str, Any]:
    if value.dtype == object:
        items = serialize(list(value.ravel()), **kwargs)
        return tagged("numpy.objects", shape=list(value.shape), value=items)
    buffer = io.BytesIO()
    np.save(buffer, value, allow_pickle=False)
    tag = "numpy.array" if isinstance(value, np.ndarray) else "numpy.scalar"
    return tagged(tag, value=base64.b64encode(buffer.getvalue()).decode())


def _decode_array(stored: dict[str, Any], **kwargs: Any) -> Any:
    data = base64.b64decode(stored["value"])
    return np.load(io.BytesIO(data), allow_pickle=False, max_header_size=len(data))


def _decode_objects(stored: dict[str, Any], **kwargs: Any) -> Any:
    return np.fromiter(deserialize(stored["value"], **kwargs), object).reshape(stored["shape"])


def encoder_for(kind: type) -> Encoder | None:
    is_scalar = issubclass(kind, np.generic) and kind.__module__ == "numpy"
    return _encode if kind is np.ndarray or is_scalar else None


DECODERS = {
    "numpy.array": _decode_array,
    "numpy.scalar": lambda stored, **kwargs: _decode_array(stored)[()],
    "numpy.objects": _decode_objects,
}
