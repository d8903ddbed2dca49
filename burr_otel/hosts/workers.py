"""Carries a hook to a worker process, as when a map runs its sub-applications in a process pool.

OpenTelemetry providers cannot be pickled. A pickled hook therefore holds only its settings and
instructions from which the worker can set up providers of its own.
"""

from __future__ import annotations

import os
import pickle
import sys
import weakref
from dataclasses import replace
from typing import NamedTuple

from burr_otel import faults
from burr_otel.hosts.core import TracingHook
from burr_otel.payload.redact.redactor import Redactor
from burr_otel.setup import configure

_hooks_by_token: weakref.WeakValueDictionary[str, TracingHook] = weakref.WeakValueDictionary()


class PackedHook(NamedTuple):
    """The data that is pickled in place of a hook."""

    token: str
    """The hook's unique id."""
    sender_pid: int
    name: str
    pickled_settings: bytes
    is_tracing: bool
    """True if the sender has a tracer provider, so that the worker needs one too."""
    setup: configure.WorkerSetup | None
    """How to set up the SDK as the sender did, or None if that is not known."""


def register(hook: TracingHook) -> None:
    """Let `unpack` find this same hook, with its providers, here and in processes forked later."""
    _hooks_by_token[hook._token] = hook


def flush_when_celery_exits(hook: TracingHook) -> None:
    """Flush the hook's tracer provider when a Celery worker process exits, if Celery is loaded.

    Celery's prefork workers skip `atexit`, so a provider that the user set up would otherwise lose
    the spans in its queue.
    """
    signals = sys.modules.get("celery.signals")
    if signals is None:
        return
    provider = hook._provider()
    flush = getattr(provider, "force_flush", None)
    if flush:
        # Celery ignores a second handler with the same `dispatch_uid`, so each provider gets one.
        signals.worker_process_shutdown.connect(
            lambda **_: flush(), weak=False, dispatch_uid=f"burr_otel.{id(provider)}"
        )


def pack(hook: TracingHook) -> PackedHook:
    """Return the data from which `unpack` restores the hook in another process."""
    register(hook)
    try:
        settings = hook.settings.tightened_by(hook._process_settings or hook.settings)
        pickled_settings = pickle.dumps(settings)
    except Exception:
        faults.warn_once(
            "The redact function cannot be pickled, so new worker processes export keys only. "
            "To export values too, define the function at the top level of a module."
        )
        pickled_settings = pickle.dumps(replace(hook.settings, keys_only=True, redactor=Redactor()))
    is_tracing = hook.tracer_provider is not None or configure.is_sdk_installed()
    setup = configure.describe_setup(hook._provider())
    return PackedHook(hook._token, os.getpid(), hook.name, pickled_settings, is_tracing, setup)


def unpack(hook_class: type[TracingHook], packed: PackedHook) -> TracingHook:
    """Return the original hook if this process has it, or else a new one with its settings."""
    hook = _hooks_by_token.get(packed.token)
    if hook is None:
        # The hook starts with `capture="keys"`, so it leaks no value if its settings fail to load.
        hook = hook_class(packed.name, capture="keys")
        with faults.contained():
            hook.settings = pickle.loads(packed.pickled_settings)
            if packed.is_tracing and not configure.is_sdk_installed():
                _set_up_sdk(packed.setup)
    hook._sender_pid = packed.sender_pid
    return hook


def _set_up_sdk(setup: configure.WorkerSetup | None) -> None:
    if setup is None:
        faults.warn_once(
            "This worker has no OpenTelemetry SDK, so its spans are lost. Set "
            "OTEL_EXPORTER_OTLP_ENDPOINT, or set up the SDK in each worker."
        )
    else:
        configure.configure_worker(setup)
