"""Fits redacted values into the bytes that a span may take. This is the last stage of a payload.

Two settings limit the bytes. `max_bytes` limits one span: a value that does not fit there is
truncated to a preview, and its full text is split among child spans, called continuations.
`max_step_bytes` limits a span together with its continuations: beyond it, values are dropped.

`content.Content` is the entry point.
"""
