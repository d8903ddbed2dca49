"""Builds the span attributes that say which app, action and transition a span is about.

These attributes hold names and ids. The user's values are handled in `burr_otel.payload`.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
from collections.abc import Iterable
from typing import Any

from burr_core.graph import Choice, Graph
from burr_core.lifecycle import AppInfo
from burr_core.types import Attempt
from burr_otel import names
from burr_otel.notation.text import MAX_LABEL_BYTES, clip
from burr_otel.payload.fit.budget import Attributes, items_that_fit
from burr_otel.payload.fit.documents import Document, Verbatim
from burr_otel.payload.redact.settings import Settings
from burr_otel.recorder.span_kinds import CHAIN

# A class-based action has its code in one of these methods. The first that it defines is reported.
_ACTION_METHODS = (
    "stream_run_and_update",
    "stream_run",
    "run_and_update",
    "run",
    "tasks",
    "reduce",
)


def max_label_bytes(settings: Settings) -> int:
    """Return the size to which a name or an id on a span is truncated."""
    return min(MAX_LABEL_BYTES, settings.max_bytes // 28)


def _search_key(partition_key: str | None, app_id: str) -> str:
    """Return a digest of a partition key and an app id, for search links in Jaeger.

    A link cannot search for the two values themselves, because Jaeger's link patterns can neither
    escape a value nor require a tag to be absent.
    """
    both = repr((str(partition_key or ""), str(app_id))).encode()
    # The leading letter keeps a digest that is all digits from being read as a number.
    return "k" + hashlib.sha256(both).hexdigest()[:15]


def _redact_and_clip(settings: Settings, text: str) -> str:
    return clip(settings.redactor.scrub_name(text[:1024]), max_label_bytes(settings))


# A server builds its app again for each request, always with the same graph. So this function and
# the next are cached.
@functools.lru_cache(maxsize=1024)
def _clip_list(settings: Settings, items: tuple[str, ...]) -> tuple[str, ...]:
    texts = [_redact_and_clip(settings, item) for item in items]
    kept = items_that_fit(texts, settings.max_bytes // 24)
    if len(kept) == len(texts):
        return kept
    return (*kept, f"[{len(texts) - len(kept)} more]")


@functools.lru_cache(maxsize=64)
def _edges_as_document(settings: Settings, edges: tuple[tuple[str, str, str], ...]) -> Document:
    return Verbatim(settings, list(map(list, edges)))


def _function_of(action: Any) -> Any:
    """Return the function or the method that holds an action's code, on either runtime."""
    function = getattr(action, "originating_fn", None) or getattr(action, "_originating_fn", None)
    if function is not None:
        return function
    action_class = type(action)
    for name in _ACTION_METHODS:
        if name in vars(action_class):
            return vars(action_class)[name]
    return getattr(action_class, "run_and_update", action_class.run)


class Identity:
    """A builder of the identifying attributes for the spans of one app.

    Each text is truncated to a small fraction of `max_bytes`, so that these attributes always fit
    on a span together.
    """

    def __init__(self, settings: Settings, workflow: str, app: AppInfo, session_id: str) -> None:
        self._settings = settings
        self._app = app
        self._max_text_bytes = max_label_bytes(settings)
        self.workflow = self.clip(workflow)
        self.app_id = self.clip(app.app_id)
        self.app_attributes: Attributes = {
            names.APP_ID: self.app_id,
            names.SESSION_ID: self.clip(session_id),
        }
        """The attributes of every span of the app, including continuation spans."""
        if app.partition_key:
            self.app_attributes[names.PARTITION_KEY] = self.clip(app.partition_key)
        # The conversation id is needed because Langfuse drops a span with no `gen_ai` attribute.
        self.work_attributes = self.app_attributes | {
            names.CONVERSATION: self.app_id,
            names.SPAN_KIND: CHAIN,
        }
        """The attributes of every run, step and block of the app."""

    def clip(self, text: object) -> str:
        """Return `str(text)`, truncated to the size allowed for one name or id."""
        return clip(str(text), self._max_text_bytes)

    def redact_and_clip(self, text: object) -> str:
        """Return `str(text)` with its secrets redacted, truncated as `clip` does."""
        return _redact_and_clip(self._settings, str(text))

    def clip_list(self, items: Iterable[object]) -> tuple[str, ...]:
        """Return the items as redacted texts. Those that do not fit are replaced by `[N more]`."""
        return _clip_list(self._settings, tuple(map(str, items)))

    def run_attributes(self) -> Attributes:
        """Return the attributes common to the app's runs, which include where the app came from."""
        root, parent, spawned_by, spawn_root = self._app.lineage
        partition_key = self._app.partition_key
        attributes = self.work_attributes | {
            names.LINEAGE_ROOT: self.clip(root),
            names.OPERATION: "invoke_workflow",
            names.WORKFLOW: self.workflow,
            names.SEARCH_APP: _search_key(partition_key, self._app.app_id),
            names.SEARCH_FAMILY: _search_key(partition_key, root),
        }
        if parent is not None:
            attributes[names.SEARCH_PARENT] = _search_key(parent.partition_key, parent.app_id)
            attributes[names.FORK_APP_ID] = self.clip(parent.app_id)
            if parent.sequence_id is not None:
                attributes[names.FORK_SEQUENCE_ID] = parent.sequence_id
            if parent.partition_key:
                attributes[names.FORK_PARTITION_KEY] = self.clip(parent.partition_key)
        if spawned_by is not None:
            attributes[names.SPAWN_APP_ID] = self.clip(spawned_by.app_id)
            if spawned_by.sequence_id is not None:
                attributes[names.SPAWN_SEQUENCE_ID] = spawned_by.sequence_id
        if spawn_root is not None:
            attributes[names.SPAWN_ROOT] = self.clip(spawn_root)
        return attributes

    def graph_document(self, graph: Graph) -> Document | None:
        """Return the graph's transitions as `[from, to, condition]`, or None if it has none."""
        edges = tuple(
            (edge.from_.name, edge.to.name, self.redact_and_clip(edge.condition.name))
            for edge in graph.transitions
        )
        if not edges:
            return None
        return _edges_as_document(self._settings, edges)

    def step_attributes(self, choice: Choice) -> Attributes:
        """Return the attributes that say which action a step runs, and why it was chosen."""
        action, transition, rejected = choice
        attributes = self.work_attributes | {
            names.LINEAGE_ROOT: self.clip(self._app.lineage.root),
            names.ACTION: self.clip(action.name),
            names.READS: self.clip_list(action.reads),
            names.WRITES: self.clip_list(action.writes),
        }
        attributes |= self._source_location(action)
        if transition is not None:
            attributes[names.TRANSITION_FROM] = self.clip(transition.from_.name)
            attributes[names.TRANSITION_CONDITION] = self.redact_and_clip(transition.condition.name)
        if rejected:
            attributes[names.TRANSITION_REJECTED] = self.clip_list(
                f"{edge.to.name} if {edge.condition.name}" for edge in rejected
            )
        return attributes

    def attempt_attributes(self, attempt: Attempt) -> Attributes:
        """Return the attributes of a step whose action has a `Retry` or runs as a fallback."""
        attributes: Attributes = {names.ATTEMPT: attempt.number}
        if attempt.waited:
            attributes[names.WAITED] = attempt.waited
        if attempt.cause is not None:
            attributes[names.TRANSITION_ERROR] = self.clip(attempt.cause.type_name)
        return attributes

    def _source_location(self, action: Any) -> Attributes:
        function = inspect.unwrap(_function_of(action))
        code = getattr(function, "__code__", None)
        if code is None:
            return {}
        path = code.co_filename
        if len(path) > self._max_text_bytes:
            # The end of a long path is kept, because it names the file. The "…" takes three bytes.
            path = "…" + path[3 - self._max_text_bytes :]
        return {
            names.FUNCTION: self.clip(f"{function.__module__}.{function.__qualname__}"),
            names.FILE: self.clip(path),
            names.LINE: code.co_firstlineno,
        }
