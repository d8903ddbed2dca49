"""Turns the runs, steps and blocks of an application into spans and metrics."""
