"""Traces every application in a process, with no change to the code that builds them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Collection
from typing import Any, ClassVar

import wrapt
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from burr_otel import faults
from burr_otel.hook import OTelHook
from burr_otel.hosts.apache import adapter, wrappers
from burr_otel.hosts.core import TracingHook
from burr_otel.processor import StepAttributesProcessor

_CORE, _APACHE = "burr_core.application.app", "burr.core.application"
_LAUNCHER_OPTIONS = ("skip_dep_check", "raise_exception_on_conflict", "logger_provider")
_PRIVACY_OPTIONS = {"capture", "redact", "redact_names", "redact_patterns", "exclude"}


class BurrInstrumentor:
    """It has the methods of OpenTelemetry's `BaseInstrumentor`, without the dependency on it."""

    _hook: ClassVar[OTelHook | None] = None
    _replaced: ClassVar[dict[tuple[type, str], Any]] = {}
    _awaits_import: ClassVar[bool] = False

    @property
    def is_instrumented_by_opentelemetry(self) -> bool:
        return BurrInstrumentor._hook is not None

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def instrument(self, **options: Any) -> None:
        """Takes the arguments of `OTelHook`. An app that has such a hook keeps its own.

        What any call of this says to hide is hidden from then on, by every hook in the process.
        """
        is_launched = not options.keys().isdisjoint(_LAUNCHER_OPTIONS)
        given = {name: value for name, value in options.items() if name not in _LAUNCHER_OPTIONS}
        try:
            hook = OTelHook(**given)
        except ValueError as error:
            if not is_launched or given:
                raise
            # The launcher would skip every library that comes after us.
            faults.logger.error("Burr is not instrumented, because %s", error)
            return
        so_far = TracingHook._of_the_process or hook.settings
        TracingHook._of_the_process = so_far.tightened_by(hook.settings)
        if BurrInstrumentor._hook is not None:
            if TracingHook._of_the_process is so_far or given.keys() - _PRIVACY_OPTIONS:
                faults.logger.warning(
                    "Burr is instrumented already, so this call can only add to what is hidden."
                )
            return
        BurrInstrumentor._hook = hook
        if is_launched and isinstance(provider := trace.get_tracer_provider(), TracerProvider):
            provider.add_span_processor(StepAttributesProcessor())
        _patch(sys.modules[_CORE])
        if _APACHE in sys.modules:
            _patch(sys.modules[_APACHE])
        elif not BurrInstrumentor._awaits_import:
            BurrInstrumentor._awaits_import = True
            wrapt.register_post_import_hook(_patch, _APACHE)

    def uninstrument(self, **options: Any) -> None:
        """Restore every method. Apps that are built already keep their hook."""
        BurrInstrumentor._hook = TracingHook._of_the_process = None
        while self._replaced:
            (owner, name), original = self._replaced.popitem()
            setattr(owner, name, original)


def _patch(module: Any) -> None:
    if BurrInstrumentor._hook is None:
        return
    owner: Any = getattr(module, "Application", object)
    wanted = wrappers.BY_METHOD if module.__name__ == _APACHE else {}
    if "adapter_set" not in inspect.signature(owner.__init__).parameters:
        faults.warn_once(
            f"{module.__name__} has no Application that takes hooks, so it is not traced."
        )
        return
    for name, wrapper in {"__init__": _adding_hook, **wanted}.items():
        if name not in vars(owner):
            faults.warn_once(f"This Apache Burr has no Application.{name}, so only hooks trace it.")
        elif (owner, name) not in BurrInstrumentor._replaced:
            BurrInstrumentor._replaced[owner, name] = vars(owner)[name]
            setattr(owner, name, wrapt.FunctionWrapper(vars(owner)[name], wrapper))


def _adding_hook(wrapped: Any, app: Any, args: Any, kwargs: Any) -> Any:
    with faults.contained():
        given = inspect.signature(wrapped).bind(*args, **kwargs).arguments
        hook_set = given.get("adapter_set")
        hooks = [] if hook_set is None else hook_set.adapters
        spawner = adapter.spawner_at(given.get("spawning_parent_pointer"))
        hook = spawner.hook if spawner else BurrInstrumentor._hook
        if hook is not None and not any(isinstance(other, TracingHook) for other in hooks):
            given["adapter_set"] = sys.modules[wrapped.__module__].LifecycleAdapterSet(*hooks, hook)
            args, kwargs = (), given
    return wrapped(*args, **kwargs)
