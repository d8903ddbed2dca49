"""Why a step cannot be replayed, beyond the reasons why a state is incomplete."""

FROM_THE_DATABASE = "Pass --db to take it from the checkpoint."
NAME_THE_AGENT = "Pass --agent with a builder that has the app's OTelHook."
MARK_IT = (
    "Move that into a function marked @trace(external=True), and record the step again. "
    "With --no-guard it really happens."
)
NO_GUARD = (
    "Apache Burr's actions have no recorded calls, so give the agent a fake client for replays. "
    "With --no-guard it really happens."
)
RETRY_DEPENDS_ON_THE_ERROR = (
    "Whether it is retried or caught depends on the error itself, and not only on its class. "
    "Name the action that failed in --run."
)
RECORD_AGAIN = "Record it again with this release."
PLAIN_DATA = "Use plain data, a model or a dataclass; give a client to the action with .bind()."
IMPORT_IT = "Import its class in the agent's module, or name it in an annotation."
ALLOW = "Name it in allow_paths to export it."
KEEP_OUT = "Keep that out of the value."
KEYS_ONLY = 'Trace with capture="values".'
IN_CONTEXT = (
    "Only burr_core's actions record their calls. Start a thread's work with "
    "contextvars.copy_context().run, and call no external function in a condition."
)
PART_OF_A_MESSAGE = (
    "It fails as it did, as far as its span has the error's message. That has 256 bytes, and none "
    'with capture="keys".'
)
IN_THE_STEP = "Call it in the action's own process, and before the action returns."
UNFINISHED = (
    "It was cancelled or left early, or has capture_outputs=False. Replay a step where it ended."
)

_BY_CAUSE = {
    "redacted": ("is redacted", ALLOW),
    "keys only": ("was not exported", KEYS_ONLY),
    "private": ("has a private field, or is too deep or too long", KEEP_OUT),
    "partial": (
        "has data that is not recorded, such as a private field, an iterator or a large array",
        "Pass it as plain data, or name it in input_filterlist.",
    ),
    "not captured": ("was not recorded", "Use input_filterlist in place of capture_inputs=False."),
    "coroutine": ("is a coroutine", "Mark an `async def` that awaits it."),
    "large": ("is too large to record", "Pass and return less, such as an id."),
    "excluded": ("is named in exclude", "Export it."),
    "old": ("was recorded without its types", RECORD_AGAIN),
    "lost": ("has types whose record was cut", "Raise max_step_bytes."),
    "resumed": ("may have changed its type when Apache Burr stored it", PLAIN_DATA),
}


def for_unknown_type(what: str, cause: str) -> str:
    """`cause` is what follows `unknown` in a type's name: a word of ours, or a class."""
    said, remedy = _BY_CAUSE.get(cause, (f"holds a {cause}, which spans do not show", PLAIN_DATA))
    return f"{what} {said}. {remedy}"
