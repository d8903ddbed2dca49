"""Warnings about a set-up on Apache Burr that runs, and would not do what its owner expects."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from burr_otel import faults

OLDEST = (0, 39, 1)


@functools.cache
def installed_version() -> str:
    """Empty if it is not known. Before it joined Apache, the distribution was named `burr`."""
    found = (one for name in ("apache-burr", "burr") for one in metadata.distributions(name=name))
    return next((distribution.version for distribution in found), "")


def about_the_version() -> None:
    version = installed_version()
    if version and tuple(map(int, re.findall(r"\d+", version)[:3])) < OLDEST:
        faults.warn_once(
            f"Apache Burr {version} is older than {'.'.join(map(str, OLDEST))}, the oldest that "
            "burr-otel supports, so spans may be missing. Upgrade it."
        )


def about_the_tracker(app: Any, hooks: Iterable[Any]) -> None:
    builder = app.builder
    loader = getattr(builder, "state_initializer", None)
    is_tracker = any(base.__module__.startswith("burr.tracking") for base in type(loader).__mro__)
    is_fork = getattr(builder, "fork_from_app_id", None) is not None
    if is_tracker and not is_fork and not any(isinstance(hook, type(loader)) for hook in hooks):
        faults.warn_once(
            "This app loads from a tracker that it does not write to, so its turns are not "
            "remembered. OTelHook stores no state: give a persister to both "
            "with_state_persister() and initialize_from(), or keep with_tracker()."
        )
