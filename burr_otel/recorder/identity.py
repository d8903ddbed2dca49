"""The attributes that say which app, action and transition a span is about."""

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
from burr_otel.payload.budget import Attributes, leading
from burr_otel.payload.document import Document, Verbatim
from burr_otel.payload.settings import Settings
from burr_otel.recorder.span_kinds import CHAIN

_ENTRY_POINTS = ("stream_run_and_update", "stream_run", "run_and_update", "run", "tasks", "reduce")


def _search_key(partition_key: str | None, app_id: str) -> str:
    """Jaeger's links can neither escape a value nor ask for a tag to be absent."""
    both = repr((str(partition_key or ""), str(app_id))).encode()
    return "k" + hashlib.sha256(both).hexdigest()[:15]  # a letter, or it may pass for a number


@functools.lru_cache(maxsize=64)
def _graph(settings: Settings, edges: tuple[tuple[str, str, str], ...]) -> Document:
    """A worker builds its app anew for each request, and the graph is the same."""
    return Verbatim(settings, list(map(list, edges)))


class Identity:
    """Every text here is clipped to a small part of the budget, so all of them always fit."""

    def __init__(self, settings: Settings, workflow: str, app: AppInfo, session: str) -> None:
        self._settings, self._app = settings, app
        self._limit = min(MAX_LABEL_BYTES, settings.max_bytes // 28)
        self.workflow, self.app_id = self.label(workflow), self.label(app.app_id)
        self.of_app: Attributes = {names.APP_ID: self.app_id, names.SESSION_ID: self.label(session)}
        if app.partition_key:
            self.of_app[names.PARTITION_KEY] = self.label(app.partition_key)
        self.of_work = self.of_app | {names.CONVERSATION: self.app_id, names.SPAN_KIND: CHAIN}
        """For runs, steps and blocks. Langfuse drops a span with no `gen_ai` attribute."""

    def label(self, text: object) -> str:
        return clip(str(text), self._limit)

    def scrubbed(self, text: object) -> str:
        return self.label(self._settings.redactor.scrub_name(str(text)[:1024]))

    def of_run(self) -> Attributes:
        root, parent, spawner, spawn_root = self._app.lineage
        partition = self._app.partition_key
        found = self.of_work | {
            names.LINEAGE_ROOT: self.label(root),
            names.OPERATION: "invoke_workflow",
            names.WORKFLOW: self.workflow,
            names.SEARCH_APP: _search_key(partition, self._app.app_id),
            names.SEARCH_FAMILY: _search_key(partition, root),
            names.SEARCH_PARENT: parent and _search_key(parent.partition_key, parent.app_id),
            names.FORK_APP_ID: parent and self.label(parent.app_id),
            names.FORK_SEQUENCE_ID: parent and parent.sequence_id,
            names.FORK_PARTITION_KEY: self.label(parent.partition_key)
            if parent and parent.partition_key
            else None,
            names.SPAWN_APP_ID: spawner and self.label(spawner.app_id),
            names.SPAWN_SEQUENCE_ID: spawner and spawner.sequence_id,
            names.SPAWN_ROOT: spawn_root and self.label(spawn_root),
        }
        return {name: value for name, value in found.items() if value is not None}

    def of_graph(self, graph: Graph) -> Document | None:
        edges = tuple(
            (edge.from_.name, edge.to.name, self.scrubbed(edge.condition.name))
            for edge in graph.transitions
        )
        return _graph(self._settings, edges) if edges else None

    def of_step(self, choice: Choice) -> Attributes:
        action, taken, rejected = choice
        found = self.of_work | {
            names.LINEAGE_ROOT: self.label(self._app.lineage.root),
            names.ACTION: self.label(action.name),
            names.READS: self.listed(action.reads),
            names.WRITES: self.listed(action.writes),
        }
        found |= self._location(action)
        if taken is not None:
            found[names.TRANSITION_FROM] = self.label(taken.from_.name)
            found[names.TRANSITION_CONDITION] = self.scrubbed(taken.condition.name)
        if rejected:
            found[names.TRANSITION_REJECTED] = self.listed(
                f"{edge.to.name} if {edge.condition.name}" for edge in rejected
            )
        return found

    def of_attempt(self, attempt: Attempt) -> Attributes:
        found: Attributes = {names.ATTEMPT: attempt.number}
        if attempt.waited:
            found[names.WAITED] = attempt.waited
        if attempt.cause is not None:
            found[names.TRANSITION_ERROR] = self.label(attempt.cause.type_name)
        return found

    def listed(self, items: Iterable[object]) -> tuple[str, ...]:
        labels = [self.scrubbed(item) for item in items]
        kept = leading(labels, self._settings.max_bytes // 24)
        return kept if len(kept) == len(labels) else (*kept, f"[{len(labels) - len(kept)} more]")

    def _location(self, action: Any) -> Attributes:
        function = getattr(action, "originating_fn", None) or getattr(
            action, "_originating_fn", None
        )
        if function is None:
            kind = type(action)
            own = [vars(kind)[name] for name in _ENTRY_POINTS if name in vars(kind)]
            function = own[0] if own else getattr(kind, "run_and_update", kind.run)
        function = inspect.unwrap(function)
        code = getattr(function, "__code__", None)
        if code is None:
            return {}
        path = code.co_filename
        return {
            names.FUNCTION: self.label(f"{function.__module__}.{function.__qualname__}"),
            names.FILE: self.label(
                path if len(path) <= self._limit else f"…{path[3 - self._limit :]}"
            ),
            names.LINE: code.co_firstlineno,
        }
