"""Remembers the redaction rules of this process's hooks, for feedback that names no hook.

A server may make a hook for each request, so the rules are kept and the hooks are not.
"""

from __future__ import annotations

from burr_otel.payload.redact.settings import Settings, read_settings
from burr_otel.payload.redact.stored_rules import as_annotation

_MAX_REMEMBERED = 64

_remembered: dict[tuple[object, tuple[int, ...]], Settings] = {}
"""The settings, oldest first, by their kind and by the ids of their `redact` functions."""


def remember_rules(settings: Settings) -> None:
    """Note the settings of a hook that uses the global provider."""
    functions = settings.redactor.functions
    codes = tuple(id(getattr(function, "__code__", type(function))) for function in functions)
    kind = as_annotation(settings, frozenset()), codes
    _remembered[kind, tuple(map(id, functions))] = settings
    keys = list(_remembered)  # Other threads may add to the dict meanwhile.
    if len(keys) > _MAX_REMEMBERED:
        # A new lambda for each request must not push out the rules of another hook.
        of_same_kind = [key for key in keys if key[0] == kind]
        oldest = of_same_kind[0] if len(of_same_kind) > 1 else keys[0]
        _remembered.pop(oldest, None)


def strictest_settings() -> Settings:
    """Return settings that hide whatever a hook of the global provider hides."""
    # These are the default arguments, so only the `BURR_OTEL_*` variables apply.
    settings = read_settings("values", None, None, (), (), (), None, (), None, None)
    for other in list(_remembered.values()):
        settings = settings.tightened_by(other)
    return settings
