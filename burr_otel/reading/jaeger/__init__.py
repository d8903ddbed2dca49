"""Fetches spans from a Jaeger server through its v3 query API.

That API can neither list traces without sending them, nor say which ones have arrived lately. It
only searches by the time at which a span started. These modules build on that:

- `api` makes the requests, and `traces` splits an answer into its traces.
- `paging` fetches a period in parts, if it has more traces than one search returns.
- `coverage` says which periods must be searched, given what has been searched before.
- `local_copy` stores the traces, and `fetcher` brings it up to date with the server.

Times in this package are whole microseconds since 1970, which is how exact Jaeger's search is.
"""

from burr_otel.reading.jaeger.in_memory import JaegerInMemory, read_jaeger
from burr_otel.reading.jaeger.request import DEFAULT_DAYS, DEFAULT_LIMIT, JaegerRequest

__all__ = ["DEFAULT_DAYS", "DEFAULT_LIMIT", "JaegerInMemory", "JaegerRequest", "read_jaeger"]
