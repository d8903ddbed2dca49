"""Reads the call stack: is this effect allowed, and which line of the user's code led to it?"""

from __future__ import annotations

import functools
import inspect
import logging
import os
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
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
    "langsmith.env.",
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
_TELEMETRY = frozenset(
    """
    agentops analytics braintrust bugsnag datadog ddtrace elasticapm langfuse langsmith logfire
    mixpanel mlflow newrelic opentelemetry opik posthog prometheus_client rollbar segment
    sentry_sdk statsd traceloop wandb weave
    """.split()  # noqa: SIM905
)
# Debuggers, notebooks, test runners, servers, and the pool through which a replay reads `--db`.
_SURROUNDINGS = frozenset(
    """
    _pydev_bundle _pydevd_bundle debugpy execnet ipykernel psycopg_pool pydevd socketserver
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


def is_telemetry(module: object) -> bool:
    """Return whether the module of this name belongs to a telemetry library."""
    return _package(module) in _TELEMETRY


def work_of(thread: Any) -> Any:
    """Return the function that a thread or a timer runs."""
    target = getattr(thread, "_target", None) or getattr(thread, "function", None)
    return target or type(thread).run


def is_own_work_of_telemetry(function: Any, arguments: Iterable[Any]) -> bool:
    """Return whether a call that is handed to another thread only does a telemetry library's work.

    These libraries also wrap other people's work, in a closure or as an argument.
    """
    if isinstance(function, functools.partial):
        held = [*function.args, *function.keywords.values()]
        return is_own_work_of_telemetry(function.func, [*held, *arguments])
    is_a_closure = "<locals>" in getattr(function, "__qualname__", "")
    carries_work = any(inspect.isroutine(a) or isinstance(a, functools.partial) for a in arguments)
    is_theirs = is_telemetry(getattr(function, "__module__", None))
    return is_theirs and not (is_a_closure or carries_work)


def is_bystander(thread: Any) -> bool:
    """Return whether a thread that no step has started is known to do no work for one."""
    function = work_of(thread)
    if isinstance(getattr(function, "__self__", thread), logging.Handler):
        return True
    modules = getattr(function, "__module__", None), type(thread).__module__
    return any(is_telemetry(module) or _package(module) in _SURROUNDINGS for module in modules)


def _package(module: object) -> str:
    return str(module).partition(".")[0]


@functools.lru_cache(maxsize=4096)
def _is_library_file(path: str) -> bool:
    is_installed = "site-packages" in path or "dist-packages" in path
    is_generated = path.startswith(("<frozen", "<string>"))
    return is_installed or is_generated or path.startswith(sysconfig.get_path("stdlib") + os.sep)
