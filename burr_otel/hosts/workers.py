"""Carries a hook to a worker process. Providers cannot be pickled, so it may set up its own."""

from __future__ import annotations

import os
import pickle
import sys
import weakref
from dataclasses import replace
from typing import NamedTuple

from burr_otel import faults
from burr_otel.hosts.core import TracingHook
from burr_otel.payload.redact import Redactor
from burr_otel.setup import configure

_known: weakref.WeakValueDictionary[str, TracingHook] = weakref.WeakValueDictionary()


class Packed(NamedTuple):
    """What travels in place of a hook."""

    token: str
    home_pid: int
    name: str
    settings: bytes
    is_tracing: bool
    recipe: configure.Recipe | None


def remember(hook: TracingHook) -> None:
    """A worker that is forked after this finds the very hook, with its providers."""
    _known[hook._token] = hook


def flush_when_celery_exits(hook: TracingHook) -> None:
    """A prefork child skips `atexit`, so a provider of the user's would lose what it has queued."""
    if (signals := sys.modules.get("celery.signals")) is not None:
        provider = hook._provider()
        if flush := getattr(provider, "force_flush", None):
            once = f"burr_otel.{id(provider)}"
            signals.worker_process_shutdown.connect(
                lambda **_: flush(), weak=False, dispatch_uid=once
            )


def pack(hook: TracingHook) -> Packed:
    remember(hook)
    try:
        settings = pickle.dumps(hook.settings.tightened_by(hook._of_the_process or hook.settings))
    except Exception:
        faults.warn_once(
            "The redact function cannot be pickled, so new worker processes export keys only."
        )
        settings = pickle.dumps(replace(hook.settings, keys_only=True, redactor=Redactor()))
    is_tracing = hook.tracer_provider is not None or configure.is_sdk_installed()
    recipe = configure.recipe(hook._provider())
    return Packed(hook._token, os.getpid(), hook.name, settings, is_tracing, recipe)


def arrive(kind: type[TracingHook], packed: Packed) -> TracingHook:
    """The hook that was packed, or else a new one like it."""
    hook = _known.get(packed.token)
    if hook is None:
        hook = kind(packed.name, capture="keys")
        with faults.contained():
            hook.settings = pickle.loads(packed.settings)
            if packed.is_tracing and not configure.is_sdk_installed():
                if packed.recipe is None:
                    faults.warn_once(
                        "This worker has no OpenTelemetry SDK, so its spans are lost. Set "
                        "OTEL_EXPORTER_OTLP_ENDPOINT, or set up the SDK in each worker."
                    )
                else:
                    configure.follow(packed.recipe)
    hook._home_pid = packed.home_pid
    return hook
