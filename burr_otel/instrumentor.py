"""Traces every application in a process, with no change to the code that builds them.

The instrumentor patches `Application.__init__` of both runtimes so that it adds an `OTelHook`.
Users call it directly, or OpenTelemetry's launcher, `opentelemetry-instrument`, calls it for them.
"""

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

_CORE_MODULE = "burr_core.application.app"
_APACHE_MODULE = "burr.core.application"
# The launcher passes some of these options to every instrumentor. They are not for `OTelHook`.
_LAUNCHER_OPTIONS = ("skip_dep_check", "raise_exception_on_conflict", "logger_provider")
# These are the only options that still take effect in a second call of `instrument()`.
_PRIVACY_OPTIONS = {
    "capture",
    "redact",
    "redact_names",
    "redact_patterns",
    "exclude",
    "record_calls",
}


class BurrInstrumentor:
    """An OpenTelemetry instrumentor that traces every app of `burr_core` and of Apache Burr.

    All instances share one state. The class has the methods of OpenTelemetry's `BaseInstrumentor`
    but does not derive from it, so that `opentelemetry-instrumentation` need not be installed.
    """

    _hook: ClassVar[OTelHook | None] = None
    """The hook that new apps get, or None while nothing is instrumented."""
    _original_methods: ClassVar[dict[tuple[type, str], Any]] = {}
    """The methods that were replaced, by class and name."""
    _has_import_hook: ClassVar[bool] = False

    @property
    def is_instrumented_by_opentelemetry(self) -> bool:
        """True between a call of `instrument()` and a call of `uninstrument()`."""
        return BurrInstrumentor._hook is not None

    def instrumentation_dependencies(self) -> Collection[str]:
        """Return the packages that must be installed for instrumenting. There are none."""
        return ()

    def instrument(self, **options: Any) -> None:
        """Add an `OTelHook` to every app that is built from now on, unless it has one already.

        Anything that the options hide is hidden by every hook in the process, including the hooks
        that apps have already. A second call can hide more, but changes nothing else.

        Args:
            **options: The arguments of `OTelHook`.

        Raises:
            ValueError: An option or a `BURR_OTEL_*` variable is invalid. Under the launcher, an
                invalid variable is logged instead, and nothing is instrumented.
        """
        is_under_launcher = not options.keys().isdisjoint(_LAUNCHER_OPTIONS)
        hook_options = {
            name: value for name, value in options.items() if name not in _LAUNCHER_OPTIONS
        }
        try:
            hook = OTelHook(**hook_options)
        except ValueError as error:
            if not is_under_launcher or hook_options:
                raise
            # If this raised, the launcher would skip every library that comes after this one.
            faults.logger.error("Burr is not instrumented, because %s", error)
            return
        earlier_settings = TracingHook._process_settings or hook.settings
        TracingHook._process_settings = earlier_settings.tightened_by(hook.settings)
        if BurrInstrumentor._hook is not None:
            hides_nothing_more = TracingHook._process_settings is earlier_settings
            ignored_options = hook_options.keys() - _PRIVACY_OPTIONS
            if hides_nothing_more or ignored_options:
                faults.logger.warning(
                    "Burr is instrumented already, so this call can only add to what is hidden. "
                    "To change other options, call uninstrument() first."
                )
            return
        BurrInstrumentor._hook = hook
        if is_under_launcher:
            # The launcher sets up the SDK in place of `configure()`, which would add the processor.
            provider = trace.get_tracer_provider()
            if isinstance(provider, TracerProvider):
                provider.add_span_processor(StepAttributesProcessor())
        _patch_application_class(sys.modules[_CORE_MODULE])
        if _APACHE_MODULE in sys.modules:
            _patch_application_class(sys.modules[_APACHE_MODULE])
        elif not BurrInstrumentor._has_import_hook:
            BurrInstrumentor._has_import_hook = True
            wrapt.register_post_import_hook(_patch_application_class, _APACHE_MODULE)

    def uninstrument(self, **options: Any) -> None:
        """Undo `instrument()`. Apps that were built in the meantime keep their hook.

        Args:
            **options: Ignored. They are accepted because `BaseInstrumentor` accepts them.
        """
        BurrInstrumentor._hook = TracingHook._process_settings = None
        while self._original_methods:
            (application_class, name), original = self._original_methods.popitem()
            setattr(application_class, name, original)


def _patch_application_class(module: Any) -> None:
    """Wrap the methods of the `Application` class in `module`, of either runtime."""
    # An import hook cannot be removed, so it may call this function after `uninstrument()`.
    if BurrInstrumentor._hook is None:
        return
    application_class: Any = getattr(module, "Application", object)
    if "adapter_set" not in inspect.signature(application_class.__init__).parameters:
        faults.warn_once(
            f"{module.__name__} has no Application that takes hooks, so it is not traced."
        )
        return
    wrappers_by_method: dict[str, wrappers.Wrapper] = {"__init__": _init_with_hook}
    if module.__name__ == _APACHE_MODULE:
        wrappers_by_method |= wrappers.WRAPPERS_BY_METHOD
    for name, wrapper in wrappers_by_method.items():
        if name not in vars(application_class):
            faults.warn_once(
                f"This version of Apache Burr has no Application.{name}, so that method is not "
                "instrumented. Everything else is traced as usual."
            )
        elif (application_class, name) not in BurrInstrumentor._original_methods:
            original = vars(application_class)[name]
            BurrInstrumentor._original_methods[application_class, name] = original
            setattr(application_class, name, wrapt.FunctionWrapper(original, wrapper))


def _init_with_hook(wrapped: Any, app: Any, args: Any, kwargs: Any) -> Any:
    """Call `Application.__init__` with a tracing hook added, unless the app has one already."""
    with faults.contained():
        arguments = inspect.signature(wrapped).bind(*args, **kwargs).arguments
        hook_set = arguments.get("adapter_set")
        hooks = [] if hook_set is None else hook_set.adapters
        # Apache Burr does not pass hooks on to a sub-application, so it gets its spawner's here.
        spawner = adapter.find_spawner(arguments.get("spawning_parent_pointer"))
        hook = spawner.hook if spawner else BurrInstrumentor._hook
        if hook is not None and not any(isinstance(other, TracingHook) for other in hooks):
            # Each runtime has its own `LifecycleAdapterSet` class.
            runtime_module = sys.modules[wrapped.__module__]
            arguments["adapter_set"] = runtime_module.LifecycleAdapterSet(*hooks, hook)
            args, kwargs = (), arguments
    return wrapped(*args, **kwargs)
