"""Turns an application's lifecycle events into OpenTelemetry spans and metrics.

There are three levels of span. A run (`run.py`) is one call such as `app.run()`. It contains a
step (`step.py`) for each action that ran, and a step contains a block (`block.py`) for each use
of `__tracer` or `@trace`. `burr_otel.hosts` supplies the events, and `burr_otel.payload` turns
the user's values into attributes that fit the span's size limit.
"""
