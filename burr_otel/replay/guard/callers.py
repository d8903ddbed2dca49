"""Works out whose code is running, from the call stack or from the function that a thread runs.

The guard uses the answer to allow the side effects of logging, telemetry and imports, and to report
which line of the user's code led to any other side effect.
"""

from __future__ import annotations

import functools
import inspect
import logging
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Collection, Iterable, Iterator
from types import FrameType
from typing import Any

# A side effect is allowed if one of these modules is anywhere on the stack, even if the module has
# called the user's own log handler or exporter. Each name ends in a dot, as those from `stack` do.
_ALWAYS_ALLOWED_MODULES = (
    "logging.",
    "loguru._handler.",
    "loguru._file_sink.",
    "structlog._output.",
    "opentelemetry.sdk.",
    "opentelemetry.exporter.",
    # These start a process only to learn about the machine, as on a model client's first request.
    "platform.",
    "ctypes.util.",
    "uuid.",
    "langsmith.env.",
    # These are on the stack while a debugger is at a breakpoint.
    "bdb.",
    "pdb.",
)
# A side effect under one of these modules is allowed only if no user code is in between. So a
# library may have side effects while it is imported, and a module of the user's may not.
_MODULES_ALLOWED_WITHOUT_USER_CODE = (
    "importlib._bootstrap.",
    "importlib._bootstrap_external.",
    "burr_core.application.builder.",  # When an action builds an app, its store is only read.
)
_TELEMETRY_PACKAGES = frozenset(
    """
    agentops analytics braintrust bugsnag datadog ddtrace elasticapm langfuse langsmith logfire
    mixpanel mlflow newrelic opentelemetry opik posthog prometheus_client rollbar segment
    sentry_sdk statsd traceloop wandb weave
    """.split()  # noqa: SIM905
)
# These packages run threads that must keep working during a replay: debuggers, notebooks, test
# runners, servers, and the connection pool through which the replay reads `--db`.
_INFRASTRUCTURE_PACKAGES = frozenset(
    """
    _pydev_bundle _pydevd_bundle debugpy execnet ipykernel psycopg_pool pydevd socketserver
    """.split()  # noqa: SIM905
)
# These modules of the replay only pass on a call of the user's, and do not start any code.
_PASS_THROUGH_MODULES = tuple(
    f"burr_otel.replay.{name}."
    for name in ("guard", "branches", "recorded_answers", "conversation_calls")
)
_OUR_PACKAGES = "burr_core", "burr_otel"


def stack() -> Iterator[tuple[str, FrameType]]:
    """Yield the module name and the frame of each caller, innermost first.

    The walk ends at the first frame of `burr_otel.replay` that does more than pass a call on, so
    the code that started the replay is never included. Each module name has a dot appended, so that
    `startswith("logging.")` matches both that module and its submodules.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = f"{frame.f_globals.get('__name__')}."
        if module.startswith("burr_otel.replay.") and not module.startswith(_PASS_THROUGH_MODULES):
            return
        yield module, frame
        frame = frame.f_back


def is_allowed_caller(agent_packages: Collection[str]) -> bool:
    """Return whether the current code may have side effects, as logging and imports may."""
    has_seen_user_code = False
    for module, frame in stack():
        if module.startswith(_ALWAYS_ALLOWED_MODULES):
            return True
        if module.startswith(_MODULES_ALLOWED_WITHOUT_USER_CODE) and not has_seen_user_code:
            return True
        has_seen_user_code |= is_user_code(frame, agent_packages)
    return False


def innermost_user_line(agent_packages: Collection[str]) -> str | None:
    """Describe the innermost line of user code on the stack, or return None if there is none.

    The result looks like `bank.py:12, in pay`.
    """
    for _, frame in stack():
        if is_user_code(frame, agent_packages):
            path = frame.f_code.co_filename.removeprefix(os.getcwd() + os.sep)
            return f"{path}:{frame.f_lineno}, in {frame.f_code.co_name}"
    return None


def is_user_code(frame: FrameType, agent_packages: Collection[str]) -> bool:
    """Return whether `frame` runs the user's code, and not a library's or this project's.

    Code in `agent_packages` is always the user's, since an agent may be installed like a library.
    """
    package = _top_level_package(frame.f_globals.get("__name__"))
    if package in agent_packages:
        return True
    return package not in _OUR_PACKAGES and not is_library_file(frame.f_code.co_filename)


def is_telemetry_module(module_name: object) -> bool:
    """Return whether the module with this name belongs to a telemetry library."""
    return _top_level_package(module_name) in _TELEMETRY_PACKAGES


def thread_function(thread: Any) -> Any:
    """Return the function that a `Thread` or a `Timer` runs."""
    target = getattr(thread, "_target", None) or getattr(thread, "function", None)
    return target or type(thread).run


def is_telemetry_work(function: Any, arguments: Iterable[Any]) -> bool:
    """Return whether a call that another thread will run does only a telemetry library's own work.

    These libraries also wrap other people's functions in order to trace them. So a closure does
    not count as their own work, and nor does a call that has a function among its arguments.
    """
    if isinstance(function, functools.partial):
        bound_arguments = [*function.args, *function.keywords.values()]
        return is_telemetry_work(function.func, [*bound_arguments, *arguments])
    is_closure = "<locals>" in getattr(function, "__qualname__", "")
    has_function_argument = any(
        inspect.isroutine(argument) or isinstance(argument, functools.partial)
        for argument in arguments
    )
    is_from_telemetry = is_telemetry_module(getattr(function, "__module__", None))
    return is_from_telemetry and not (is_closure or has_function_argument)


def is_unrelated_thread(thread: Any) -> bool:
    """Return whether a thread that no step started is of a kind that never works for a step.

    Such a thread belongs to a log handler, a telemetry library, or a tool like a debugger.
    """
    function = thread_function(thread)
    if isinstance(getattr(function, "__self__", thread), logging.Handler):
        return True
    module_names = [getattr(function, "__module__", None), type(thread).__module__]
    # A thread that `_thread` started, as under pytest-xdist, shows its function only on its stack.
    if isinstance(thread, threading._DummyThread) and thread is threading.current_thread():
        *_, (outermost_frame, _) = traceback.walk_stack(sys._getframe())
        module_names.append(outermost_frame.f_globals.get("__name__"))
    return any(
        is_telemetry_module(name) or _top_level_package(name) in _INFRASTRUCTURE_PACKAGES
        for name in module_names
    )


def _top_level_package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


@functools.lru_cache(maxsize=4096)
def is_library_file(path: str) -> bool:
    """Return whether the source file at `path` is Python's own or an installed library's."""
    is_installed = "site-packages" in path or "dist-packages" in path
    is_generated = path.startswith(("<frozen", "<string>"))
    return is_installed or is_generated or path.startswith(sysconfig.get_path("stdlib") + os.sep)
