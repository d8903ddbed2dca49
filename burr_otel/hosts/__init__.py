"""One adapter for each runtime that can be traced."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """`OTelHook` stays importable from here. It is built on this package, so it loads late."""
    if name != "OTelHook":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("burr_otel.hook").OTelHook
