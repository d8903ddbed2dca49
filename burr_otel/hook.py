"""`OTelHook`: the one hook for both runtimes, and for worker processes."""

from __future__ import annotations

import os
import pickle
import weakref
from dataclasses import replace
from functools import cached_property
from typing import Any

from opentelemetry import trace

from burr_otel import faults
from burr_otel.hosts.apache import adapter
from burr_otel.hosts.core import TracingHook
from burr_otel.payload.redact import Redactor
from burr_otel.setup import configure

_known: weakref.WeakValueDictionary[str, OTelHook] = weakref.WeakValueDictionary()


class OTelHook(TracingHook):
    """Turns runs, steps and `__tracer` blocks into spans, on `burr_core` and on Apache Burr.

    It uses the global providers unless given others, and one hook serves any number of apps,
    threads and tasks. docs/production.md explains the settings.
    """

    hooks = "post_application_create"  # how Apache Burr recognizes a hook

    _home_pid: int | None = None

    @cached_property
    def _token(self) -> str:
        return os.urandom(8).hex()

    def post_application_create(self, **details: Any) -> None:
        if "app_storage" in details:
            _known[self._token] = self
            super().post_application_create(**details)
        else:
            with faults.contained():
                adapter.attach(self, details)

    def post_run_execute_call(self, **details: Any) -> None:
        super().post_run_execute_call(**details)
        if self._home_pid not in (None, os.getpid()):  # a worker may be killed at any time
            with faults.contained():
                getattr(self._provider(), "force_flush", lambda: None)()

    def _provider(self) -> trace.TracerProvider:
        return self.tracer_provider or trace.get_tracer_provider()

    def __reduce__(self) -> tuple[Any, ...]:
        """Providers cannot be pickled, so a worker gets what it needs to set up its own."""
        try:
            settings = pickle.dumps(self.settings)
        except Exception:
            faults.warn_once(
                "The redact function cannot be pickled, so new worker processes export keys only."
            )
            settings = pickle.dumps(replace(self.settings, keys_only=True, redactor=Redactor()))
        is_tracing = self.tracer_provider is not None or configure.is_sdk_installed()
        recipe = configure.recipe(self._provider())
        return _arrive, (self._token, os.getpid(), self.name, settings, is_tracing, recipe)


def _arrive(
    token: str,
    home_pid: int,
    name: str,
    settings: bytes,
    is_tracing: bool,
    recipe: configure.Recipe | None,
) -> OTelHook:
    hook = _known.get(token)  # a forked worker has the very hook, with its providers
    if hook is None:
        hook = OTelHook(name, capture="keys")
        with faults.contained():
            hook.settings = pickle.loads(settings)
            if is_tracing and not configure.is_sdk_installed():
                if recipe is None:
                    faults.warn_once(
                        "This worker has no OpenTelemetry SDK, so its spans are lost. Set "
                        "OTEL_EXPORTER_OTLP_ENDPOINT, or set up the SDK in each worker."
                    )
                else:
                    configure.follow(recipe)
    hook._home_pid = home_pid
    return hook
