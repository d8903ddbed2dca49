"""Sends a child's exception from a worker process to the parent when pickling it would fail.

An exception that cannot be unpickled breaks the whole process pool. So the worker raises a
`SerializedError` in its place, which carries the exception in the form that checkpoints use.
"""

from __future__ import annotations

import copy
import multiprocessing
import pickle
from typing import Any

from burr_core.serde import deserialize, serialize
from burr_core.serde.codecs.exceptions import stand_in_for


def survives_pickling(error: Exception) -> bool:
    """Return whether `error` can be pickled and unpickled with its message intact.

    Unpickling calls an exception's constructor with its `args`, which many constructors do not
    accept. `copy.deepcopy` rebuilds an exception in the same way, so it serves as the test.
    """
    try:
        # Only a `multiprocessing` worker is limited to the standard pickler. Ray's can do more.
        if multiprocessing.parent_process() is not None:
            pickle.dumps(error)
        return str(copy.deepcopy(error)) == str(error)
    except Exception:
        return False


class SerializedError(Exception):
    """A wrapper that can always be pickled, and that unpickles as the exception which it wraps.

    Args:
        error: The exception to wrap.
        attributes: More attributes for the unpickled exception.
    """

    def __init__(self, error: Exception, attributes: dict[str, Any]) -> None:
        super().__init__(str(stand_in_for(error)))
        self._serialized = serialize(error)
        self._attributes = attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._serialized, self._attributes)


def _restore(serialized: Any, attributes: dict[str, Any]) -> Any:
    error = deserialize(serialized)
    vars(error).update(attributes)
    return error
