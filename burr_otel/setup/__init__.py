"""Sets up the OpenTelemetry SDK for programs that have not."""
