"""Has what differs between the HTTP libraries: reading their objects, and making a response.

No library is imported here. Each class gets its library's module once the app has imported it.
"""

from burr_otel.http_calls.libraries.base import Library as Library
from burr_otel.http_calls.libraries.base import RecordedResponse as RecordedResponse
from burr_otel.http_calls.libraries.for_httpx import Httpx as Httpx
from burr_otel.http_calls.libraries.for_requests import Requests as Requests
