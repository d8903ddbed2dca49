"""Runs the `burr-otel` command for `python -m burr_otel`."""

from burr_otel.cli import run_and_exit

run_and_exit()
