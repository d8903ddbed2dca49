"""Keeps the user's agent from disturbing a command that imports and runs it."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator

_SDK_DISABLED = "OTEL_SDK_DISABLED"


@contextlib.contextmanager
def running_user_code(*, disable_telemetry: bool) -> Iterator[None]:
    """Send whatever is printed to standard error, so that it stays out of the command's answer.

    Args:
        disable_telemetry: Also turn off any OpenTelemetry SDK that the agent's module sets up when
            it is imported, so that replayed steps export no spans.
    """
    previous_value = os.environ.get(_SDK_DISABLED)
    if disable_telemetry:
        os.environ[_SDK_DISABLED] = "true"
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        if previous_value is None:
            os.environ.pop(_SDK_DISABLED, None)
        else:
            os.environ[_SDK_DISABLED] = previous_value
