"""The names of the span attributes, shared by the code that writes spans and that reads them.

docs/reference/spans.md says what each attribute holds. The strings are public API and are
found in stored traces, so add new ones but never change one.
"""

SCOPE = "burr_otel"
"""The name of the OpenTelemetry instrumentation scope, which tells our spans from others."""
SCOPE_VERSION = "2"
"""The version of the span format. Spans with no version lack `burr.types` and `burr.calls`."""
SCOPE_VERSION_ATTRIBUTE = "otel.scope.version"
"""The attribute in which our readers, like Jaeger, keep the `SCOPE_VERSION` of a step's span."""
CONTINUATION = "burr.continuation"
"""The name of a child span that carries a piece of a value too large for its parent."""
FEEDBACK = "burr.feedback"
"""The name of the span that `feedback()` makes."""

# These attributes say which app a span belongs to, and whether it failed.
APP_ID = "burr.app_id"
PARTITION_KEY = "burr.partition_key"
SESSION_ID = "session.id"
LINEAGE_ROOT = "burr.lineage.root"
ERROR_TYPE = "error.type"
CONFLICT_SEQUENCE_ID = "burr.conflict.sequence_id"

# These attributes come from the GenAI and OpenInference conventions, which tracing backends read.
OPERATION = "gen_ai.operation.name"
WORKFLOW = "gen_ai.workflow.name"
CONVERSATION = "gen_ai.conversation.id"
SPAN_KIND = "openinference.span.kind"
INPUT = "input.value"
INPUT_TYPE = "input.mime_type"
OUTPUT = "output.value"
OUTPUT_TYPE = "output.mime_type"

# These attributes are on the span of a run, which is one call such as `app.run()`.
METHOD = "burr.method"
HALT_BEFORE = "burr.halt_before"
HALT_AFTER = "burr.halt_after"
UNUSED_INPUTS = "burr.unused_inputs"
STEPS = "burr.steps"
LAST_SEQUENCE_ID = "burr.last_sequence_id"
NEXT_ACTION = "burr.next_action"
STOP_REASON = "burr.stop_reason"
SERVICE = "burr.service.name"
SEARCH_APP = "burr.search.app"
SEARCH_PARENT = "burr.search.parent"
SEARCH_FAMILY = "burr.search.family"
GRAPH = "burr.graph"
UTC_OFFSET = "burr.utc_offset"
DEFAULT_RULES = "burr.default_rules"
FORK_APP_ID = "burr.fork.app_id"
FORK_SEQUENCE_ID = "burr.fork.sequence_id"
FORK_PARTITION_KEY = "burr.fork.partition_key"
SPAWN_APP_ID = "burr.spawn.app_id"
SPAWN_SEQUENCE_ID = "burr.spawn.sequence_id"
SPAWN_ROOT = "burr.spawn.root"

# These attributes are on the span of a step, which is one execution of an action.
ACTION = "burr.action"
SEQUENCE_ID = "burr.sequence_id"
FIRST_STEP = "burr.step.first"
STEP_STATUS = "burr.step.status"
ATTEMPT = "burr.step.attempt"
WAITED = "burr.step.waited"
FALLBACK = "burr.step.fallback"
CHILD_RUNS = "burr.step.child_runs"
READS = "burr.reads"
WRITES = "burr.writes"
FUNCTION = "code.function.name"
FILE = "code.file.path"
LINE = "code.line.number"
TRANSITION_FROM = "burr.transition.from"
TRANSITION_CONDITION = "burr.transition.condition"
TRANSITION_ERROR = "burr.transition.error"
TRANSITION_REJECTED = "burr.transition.rejected"
INPUTS = "burr.inputs"
RESULT = "burr.result"
CALLS = "burr.calls"
MODEL_CALLS = "burr.model_calls"
RECORD_CALLS = "burr.record_calls"
TYPES = "burr.types"
STREAM_ITEMS = "burr.stream.items"
TIME_TO_FIRST_ITEM = "burr.stream.time_to_first_item"

# These attributes show how the state changed, and what was truncated, redacted or left out.
DIFF = "burr.state.diff"
EDITS = "burr.state.edits"
CHANGED = "burr.state.changed"
VALUE_PREFIX = "burr.state.value."
TRUNCATED = "burr.state.truncated"
REDACTED = "burr.state.redacted"
HIDES_NEW_VALUES = "burr.state.hides_new_values"
OMITTED_CHANGES = "burr.state.omitted_changes"
OMITTED_KEYS = "burr.state.omitted_keys"
OMITTED_ATTRIBUTES = "burr.omitted_attributes"

# `CONTINUED` lists a span's attributes that are sent in pieces. The others describe one piece.
CONTINUED = "burr.continued"
PIECE_OF = "burr.continuation.of"
PIECE_INDEX = "burr.continuation.index"
PIECE_COUNT = "burr.continuation.count"
PIECE_CHECKSUM = "burr.continuation.crc32"
PIECE_TEXT = "burr.continuation.text"

# These attributes name the earlier step whose state a step resumes, retries or forks from.
ORIGIN_KIND = "burr.origin.kind"
ORIGIN_APP_ID = "burr.origin.app_id"
ORIGIN_SEQUENCE_ID = "burr.origin.sequence_id"
ORIGIN_TRACE_ID = "burr.origin.trace_id"
ORIGIN_SPAN_ID = "burr.origin.span_id"

# These attributes are in the file of an experiment. The result is on a span of the same name.
EXPERIMENT_ID = "burr.experiment.id"
EXPERIMENT_AGENT = "burr.experiment.agent"
EXPERIMENT_SIZE = "burr.experiment.size"
EXPERIMENT_RESULT = "burr.experiment.result"

# These attributes are on the span that `feedback()` makes. Its event has the value and the comment.
FEEDBACK_NAME = "burr.feedback.name"
FEEDBACK_SEQUENCE_ID = "burr.feedback.sequence_id"

# This event and its attributes come from the GenAI conventions. Other libraries write them too.
EVALUATION_EVENT = "gen_ai.evaluation.result"
EVALUATION_NAME = "gen_ai.evaluation.name"
EVALUATION_VALUE = "gen_ai.evaluation.score.value"
EVALUATION_LABEL = "gen_ai.evaluation.score.label"
EVALUATION_EXPLANATION = "gen_ai.evaluation.explanation"

# This attribute is on the span of a `__tracer` block.
DEPENDENCIES = "burr.span_dependencies"
