"""The `burr-otel` command."""

from burr_otel.cli.commands import main, run_and_exit

__all__ = ["main", "run_and_exit"]
