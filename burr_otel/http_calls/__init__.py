"""Records the HTTP requests that a step makes, and lets a replay answer them.

Every model's SDK sends its requests through `httpx`, `httpx2` or `requests`. So patching the `send`
method of those three libraries shows us all model calls, with no change to the user's code.

- `patches.py` wraps `send`, and passes each request to the running step and to a replay's stub.
- `libraries/` has what differs between the three libraries.
- `model_apis.py` recognizes a model call, and `usage.py` reads its token counts.
- `request_bodies.py` and `response_bodies.py` turn bytes into JSON data, and the latter also back.
- `response_headers.py` chooses the headers to record.
- `recorded_responses.py` makes a response from a record.
- `exchanges.py` follows one request until its response has been read.
"""

from burr_otel.http_calls.patches import install as install
from burr_otel.http_calls.patches import step_finders as step_finders
