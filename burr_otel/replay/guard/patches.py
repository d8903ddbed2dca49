"""Puts a check in front of a library's functions and methods."""

from __future__ import annotations

import ctypes
import functools
import gc
from collections.abc import Callable
from typing import Any

from burr_otel.replay.guard.stops import guarding_session


def check_before(holder: Any, names: str, check: Callable[..., None]) -> None:
    """Call `check` with the positional arguments of each guarded call of these functions.

    Args:
        holder: A module or a class.
        names: Its functions, separated by spaces. One that it lacks is passed over.
        check: It raises to stop the call.
    """
    for name in names.split():
        own = vars(holder).get(name)
        if isinstance(own, classmethod):
            replace(holder, name, classmethod(_checked(own.__func__, check)))
        elif hasattr(holder, name):
            replace(holder, name, _checked(getattr(holder, name), check))


def _checked(original: Callable[..., Any], check: Callable[..., None]) -> Callable[..., Any]:
    @functools.wraps(original)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if guarding_session() is not None:
            check(*args)
        return original(*args, **kwargs)

    return checked


def replace(holder: Any, name: str, value: Any) -> None:
    """Set an attribute, even on a class that is written in C."""
    try:
        setattr(holder, name, value)
    except TypeError:
        # Such a class refuses `setattr`, and so do its instances. Yet a SQLite or psycopg2
        # connection that is open already can be reached in no other way from every thread. So the
        # class's own dict is edited, and the interpreter is told to drop its cached look-ups.
        [attributes] = gc.get_referents(vars(holder))
        attributes[name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(holder))
