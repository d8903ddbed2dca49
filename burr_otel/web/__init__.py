"""`burr-otel ui`: serves the pages on loopback, and keeps up with the traces."""
