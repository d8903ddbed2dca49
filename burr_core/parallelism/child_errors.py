"""Brings a child's error home from another process, where pickling it would break the pool."""

from __future__ import annotations

import copy
import multiprocessing
import pickle
from typing import Any

from burr_core.serde import deserialize, serialize
from burr_core.serde.exceptions import stand_in_for


def can_travel(error: Exception) -> bool:
    """Unpickling calls its constructor with its `args`, which many constructors do not take."""
    try:
        if multiprocessing.parent_process() is not None:  # Ray can pickle more than this
            pickle.dumps(error)
        return str(copy.deepcopy(error)) == str(error)
    except Exception:
        return False


class Shipped(Exception):
    """Turns into the error that it was made from when it is unpickled."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(stand_in_for(error)))
        self._stored = serialize(error)

    def __reduce__(self) -> tuple[Any, ...]:
        return deserialize, (self._stored,)
