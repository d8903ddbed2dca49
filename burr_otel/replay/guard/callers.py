"""Reads the call stack: is this effect allowed, and which line of the user's code led to it?"""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any

# Whatever these modules do is allowed, even through a handler or an exporter of the user's.
_ALWAYS_ALLOWED = (
    "logging.",
    "loguru._handler.",
    "loguru._file_sink.",
    "structlog._output.",
    "opentelemetry.sdk.",
    "opentelemetry.exporter.",
    # These start a process only to learn about the machine, as a model client's first call does.
    "platform.",
    "ctypes.util.",
    "uuid.",
    # A debugger at a breakpoint.
    "bdb.",
    "pdb.",
)
# What a library does within these is allowed, but not what the user's code does within them.
_ALLOWED_FOR_LIBRARIES = (
    "importlib._bootstrap.",
    "importlib._bootstrap_external.",
    "burr_core.application.builder.",  # An app that an action builds only reads its store.
)
# The threads of these packages do no work for an action. Most of them send telemetry.
_BACKGROUND_PACKAGES = frozenset(
    """
    agentops analytics braintrust bugsnag datadog ddtrace elasticapm langfuse langsmith logfire
    mixpanel mlflow newrelic opentelemetry opik posthog prometheus_client rollbar segment
    sentry_sdk statsd traceloop wandb weave
    _pydev_bundle _pydevd_bundle debugpy execnet ipykernel psycopg_pool pydevd
    socketserver
    """.split()  # noqa: SIM905
)
_OUR_PACKAGES = "burr_core", "burr_otel"


def stack() -> Iterator[tuple[str, FrameType]]:
    """Yield the calling frames with their modules, from the innermost to the replay itself.

    Each module's name ends in a dot, so that `startswith` matches it and its submodules.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = f"{frame.f_globals.get('__name__')}."
        if module.startswith("burr_otel.replay.") and ".guard." not in module:
            return
        yield module, frame
        frame = frame.f_back


def is_allowed_caller(agent_packages: Collection[str]) -> bool:
    """Return whether the current call is logging, telemetry, a library's import or the like."""
    has_passed_user_code = False
    for module, frame in stack():
        if module.startswith(_ALWAYS_ALLOWED):
            return True
        if module.startswith(_ALLOWED_FOR_LIBRARIES) and not has_passed_user_code:
            return True
        has_passed_user_code |= is_user_code(frame, agent_packages)
    return False


def users_line(agent_packages: Collection[str]) -> str | None:
    """Return the innermost line of the user's code on the stack, such as `bank.py:12, in pay`."""
    for _, frame in stack():
        if is_user_code(frame, agent_packages):
            path = frame.f_code.co_filename.removeprefix(os.getcwd() + os.sep)
            return f"{path}:{frame.f_lineno}, in {frame.f_code.co_name}"
    return None


def is_user_code(frame: FrameType, agent_packages: Collection[str]) -> bool:
    """Return whether a frame is the user's. An agent may be installed among the libraries."""
    package = _package(frame.f_globals.get("__name__"))
    if package in agent_packages:
        return True
    return package not in _OUR_PACKAGES and not _is_library_file(frame.f_code.co_filename)


def is_background_work(worker: Any) -> bool:
    """Return whether a thread, or a function for an executor, belongs to a background library."""
    function = getattr(worker, "_target", None) or getattr(worker, "function", None) or worker
    function = getattr(function, "func", function)  # It may be a `functools.partial`.
    return _package(getattr(function, "__module__", None)) in _BACKGROUND_PACKAGES


def _package(module: object) -> str:
    return str(module).partition(".")[0]


@functools.lru_cache(maxsize=4096)
def _is_library_file(path: str) -> bool:
    is_installed = "site-packages" in path or "dist-packages" in path
    is_generated = path.startswith(("<frozen", "<string>"))
    return is_installed or is_generated or path.startswith(sysconfig.get_path("stdlib") + os.sep)
