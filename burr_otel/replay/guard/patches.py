"""Helpers that patch a library's functions and methods, so that the guard checks each call."""

from __future__ import annotations

import ctypes
import functools
import gc
from collections.abc import Callable
from typing import Any

from burr_otel.replay.guard.stops import guarding_session


def check_before(target: Any, function_names: str, check: Callable[..., None]) -> None:
    """Patch functions so that `check` runs first whenever guarded code calls one of them.

    Args:
        target: The module or class that has the functions.
        function_names: Their names, separated by spaces. A name that `target` lacks is skipped.
        check: A function that gets the call's positional arguments, including `self`. It prevents
            the call by raising an exception.
    """
    for name in function_names.split():
        descriptor = vars(target).get(name)
        if isinstance(descriptor, classmethod):
            force_setattr(target, name, classmethod(_add_check(descriptor.__func__, check)))
        elif hasattr(target, name):
            force_setattr(target, name, _add_check(getattr(target, name), check))


def _add_check(original: Callable[..., Any], check: Callable[..., None]) -> Callable[..., Any]:
    @functools.wraps(original)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if guarding_session() is not None:
            check(*args)
        return original(*args, **kwargs)

    return checked


def force_setattr(target: Any, name: str, value: Any) -> None:
    """Set an attribute of `target`, even if `target` is an immutable class written in C."""
    try:
        setattr(target, name, value)
    except TypeError:
        # Such a class rejects `setattr`, and so do its instances. But patching the class is the
        # only way to guard an open SQLite or psycopg2 connection in every thread. So this edits
        # the real dict behind the read-only `vars(target)`, and then tells the interpreter to
        # clear its cache of the class's attributes.
        [class_dict] = gc.get_referents(vars(target))
        class_dict[name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(target))
