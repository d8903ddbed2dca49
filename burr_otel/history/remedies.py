"""What to do about each reason why an answer is incomplete."""

MISSING = (
    "Read traces that reach further, or find where spans are dropped: "
    "in the SDK's queue, a Collector or the backend."
)
UNTRACED = "Add the hook in every process, and sample whole conversations with LineageSampler."
LOST_PIECE = (
    "A continuation is missing. Find where spans are dropped; "
    "if it is the SDK's queue, raise OTEL_BSP_MAX_QUEUE_SIZE."
)
DAMAGED = (
    "Its text was cut or changed on the way. Set OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT to the "
    "backend's limit, and redact in the hook in place of a Collector."
)
NOT_RECORDED = "Tracing failed there: see the log of `burr_otel`, or load the checkpoint."
TOO_LARGE = "Raise max_step_bytes, or name the value in exclude."
NO_VIEW = "Store it as plain data or with a serializer, or name it in exclude."
TOO_MANY_ITEMS = "It has too many items to follow. Name it in exclude, or load the checkpoint."
LONG_KEY = "A key in it is too long to export. Shorten it, or name what holds it in exclude."
UNKNOWN_BASE = "It edits a text that is not known exactly. Load the checkpoint."
REDACTED = "Name it in allow_paths to export it, or in exclude to do without it."
REDACTED_KEY = "A key in it looks like a secret. Name what holds it in exclude."
REWRITTEN = "Your redact function changed it. Let it pass, or name it in exclude."
KEYS_ONLY = 'Trace with capture="values", or load the checkpoint.'
MISMATCH = "The spans disagree about the state before it. Load the checkpoint."
