"""Implements `burr_otel.configure()`, which sets up the OpenTelemetry SDK for a program."""
