"""The `burr-otel` command."""

from burr_otel.cli.commands import main

__all__ = ["main"]
