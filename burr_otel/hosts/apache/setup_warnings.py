"""Warns about Apache Burr setups that run without an error but do not do what the user expects."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from burr_otel import faults

OLDEST_SUPPORTED_VERSION = (0, 39, 1)


@functools.cache
def installed_version() -> str:
    """Return the installed version of Apache Burr, or an empty string if it is unknown."""
    # The distribution was named `burr` before the project joined Apache.
    for name in ("apache-burr", "burr"):
        for distribution in metadata.distributions(name=name):
            return distribution.version
    return ""


def warn_if_version_is_old() -> None:
    """Log a warning if the installed Apache Burr is older than the oldest supported version."""
    version = installed_version()
    if not version:
        return
    numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
    if numbers < OLDEST_SUPPORTED_VERSION:
        oldest = ".".join(map(str, OLDEST_SUPPORTED_VERSION))
        faults.warn_once(
            f"Apache Burr {version} is older than {oldest}, the oldest that burr-otel supports, "
            "so spans may be missing. Upgrade it."
        )


def warn_if_tracker_is_not_written(app: Any, hooks: Iterable[Any]) -> None:
    """Log a warning if `app` resumes from a tracker that is not among its hooks.

    That happens when a user replaces `with_tracker()` by `OTelHook` but still passes the tracker
    to `initialize_from()`. Nothing saves the state any more. A fork gets no warning.
    """
    builder = app.builder
    loader_class = type(getattr(builder, "state_initializer", None))
    is_tracker = any(base.__module__.startswith("burr.tracking") for base in loader_class.__mro__)
    is_fork = getattr(builder, "fork_from_app_id", None) is not None
    if is_tracker and not is_fork and not any(isinstance(hook, loader_class) for hook in hooks):
        faults.warn_once(
            "This app loads from a tracker that it does not write to, so its turns are not "
            "remembered. OTelHook stores no state: give a persister to both "
            "with_state_persister() and initialize_from(), or keep with_tracker()."
        )
