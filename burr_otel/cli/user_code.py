"""Has what the commands share that import and run the user's agent."""

from __future__ import annotations

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from burr_otel.reading import checkpoints
from burr_otel.replay.experiments.new_spans import SDK_DISABLED

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store


@contextlib.contextmanager
def running_user_code(*, disable_telemetry: bool) -> Iterator[None]:
    """Send whatever is printed to standard error, so that it stays out of the command's answer.

    Args:
        disable_telemetry: Also turn off any OpenTelemetry SDK that the agent's module sets up when
            it is imported, so that replayed steps export no spans.
    """
    previous_value = os.environ.get(SDK_DISABLED)
    if disable_telemetry:
        os.environ[SDK_DISABLED] = "true"
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        if previous_value is None:
            os.environ.pop(SDK_DISABLED, None)
        else:
            os.environ[SDK_DISABLED] = previous_value


def optional_store(options: Namespace) -> contextlib.AbstractContextManager[Store | None]:
    """Open the checkpoints in `--db`. Without that option, the `with` statement gives None."""
    if options.db is None:
        return contextlib.nullcontext()
    return checkpoints.open_store(options.db, options.table)
