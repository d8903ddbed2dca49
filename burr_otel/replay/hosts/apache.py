"""Implements the replay's `Host` interface for agents that are written for Apache Burr.

Apache Burr is not a dependency, so this module never imports it. If an agent uses it, the agent's
own module has imported it, and its modules are found in `sys.modules`.
"""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

from burr_core import serde
from burr_core.errors import SerdeError
from burr_otel.history.gaps import GapCause
from burr_otel.history.live_values import Deserializer
from burr_otel.history.recordings import Recording
from burr_otel.notation.trees import walk
from burr_otel.replay.hosts.base import Host


class ApacheHost(Host):
    """The Apache Burr runtime. `Host` documents each member."""

    records_every_result = False
    records_every_transition = False
    has_retries = False
    can_feed_turns = False
    types_kept_on_resume = ("model",)  # These are pydantic models.
    side_effect_cause = GapCause.APACHE_BURR_ACTION

    def is_app_builder(self, candidate: object) -> bool:
        return _is_instance(candidate, "ApplicationBuilder")

    def is_graph_builder(self, candidate: object) -> bool:
        return _is_instance(candidate, "GraphBuilder")

    def is_graph(self, candidate: object) -> bool:
        return _is_instance(candidate, "Graph")

    def make_state(self, values: dict[str, Any], typing_system: Any) -> Any:
        return sys.modules["burr.core.state"].State(values, typing_system)

    def build_one_step_app(
        self,
        graph: Any,
        recording: Recording,
        values: dict[str, Any],
        typing_system: Any,
        contract: str,  # Apache Burr has no such setting.
    ) -> Any:
        one_action_graph = type(graph)([graph.get_action(recording.action)], [])
        builder = sys.modules["burr.core.application"].ApplicationBuilder()
        builder = builder.with_graph(one_action_graph)
        if typing_system:
            builder = builder.with_typing(typing_system)
        builder = builder.with_identifiers(recording.app_id, recording.partition_key or None)
        builder = builder.with_state(self.make_state(values, typing_system))
        return builder.with_entrypoint(recording.action).build()

    @contextlib.contextmanager
    def quiet_failures(self) -> Iterator[None]:
        # Apache Burr logs a whole page for each step that fails.
        logger = logging.getLogger("burr.core.application")
        was_disabled = logger.disabled
        logger.disabled = True
        try:
            yield
        finally:
            logger.disabled = was_disabled

    def find_deserializer(self, data: dict[str, Any]) -> Deserializer | None:
        apache_serde = sys.modules.get("burr.core.serde")
        if apache_serde is None or not _has_only_users_tags(data):
            return None
        deserializer: Deserializer = apache_serde.deserialize
        return deserializer

    def find_field_deserializer(self, key: str) -> Deserializer | None:
        pairs = getattr(sys.modules.get("burr.core.state"), "FIELD_SERIALIZATION", {})
        if key not in pairs:
            return None
        _, users_deserializer = pairs[key]

        def deserialize(data: Any) -> Any:
            if not _has_only_users_tags(data):
                raise SerdeError(f"{key!r} holds a value that only Apache Burr itself may load")
            return users_deserializer(data)

        return deserialize


def _is_instance(candidate: object, class_name: str) -> bool:
    """Return whether `candidate` is an instance of Apache Burr's class with this name."""
    return any(
        cls.__name__ == class_name and cls.__module__.startswith("burr.")
        for cls in type(candidate).__mro__
    )


def _has_only_users_tags(data: Any) -> bool:
    """Return whether every type tag in `data` names a deserializer that the user registered.

    Apache Burr's own deserializers must never get data from a trace, because they can unpickle or
    import anything.
    """
    deserializers = sys.modules["burr.core.serde"].deserializer.func_map
    for _, item in walk(data):
        if type(item) is dict and serde.KEY in item:
            deserializer = deserializers.get(item[serde.KEY])
            if deserializer is None or deserializer.__module__.startswith("burr."):
                return False
    return True
