"""Implements the replay's `Host` interface for agents that are written for `burr_core`."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from burr_core import (
    Application,
    ApplicationBuilder,
    Graph,
    GraphBuilder,
    Result,
    State,
    default,
    serde,
)
from burr_core.application import StartingHistory
from burr_core.graph import Transition
from burr_core.lifecycle.internal import LifecycleAdapterSet
from burr_core.state import PRIOR_STEP
from burr_core.types import Attempt, Lineage
from burr_core.types import Cause as FailureCause
from burr_otel.history.action_arguments import caught_error
from burr_otel.history.gaps import GapCause
from burr_otel.history.live_values import Deserializer
from burr_otel.history.recordings import Recording
from burr_otel.replay.hosts.base import Host

_NO_HOOKS = LifecycleAdapterSet()


class CoreHost(Host):
    """The `burr_core` runtime, which has every capability. `Host` documents each member."""

    records_every_result = True
    records_every_transition = True
    has_retries = True
    can_feed_turns = True
    types_kept_on_resume = None
    side_effect_cause = GapCause.NOT_MARKED_EXTERNAL

    def is_app_builder(self, candidate: object) -> bool:
        return isinstance(candidate, ApplicationBuilder)

    def is_graph_builder(self, candidate: object) -> bool:
        return isinstance(candidate, GraphBuilder)

    def is_graph(self, candidate: object) -> bool:
        return isinstance(candidate, Graph)

    def make_state(self, values: dict[str, Any], typing_system: Any) -> State[Any]:
        return State(values, typing_system)

    def build_one_step_app(
        self,
        graph: Any,
        recording: Recording,
        values: dict[str, Any],
        typing_system: Any,
        contract: str,
    ) -> Application[Any]:
        name = recording.action
        action = graph.get_action(name)
        transitions = []
        if recording.previous_action is not None and recording.caught is None:
            # The action may read which action came before it. An empty action of that name leads
            # to it, so that the engine still chooses the recorded action.
            values = values | {PRIOR_STEP: recording.previous_action}
            previous_action = Result().with_name(recording.previous_action)
            transitions.append(Transition(previous_action, action, default))
        # Each attempt of a retry was recorded as a step of its own, and is replayed as one.
        policy = graph.policy_of(name)._replace(retry=None)
        history = StartingHistory(
            Lineage(recording.app_id),
            failed_action=name,
            first_attempt=recording.first_attempt,
            next_attempt=_fallback_attempt(recording),
        )
        return Application(
            Graph([action], transitions, policies={name: policy}),
            self.make_state(values, typing_system),
            recording.partition_key or None,
            recording.app_id,
            name,
            adapter_set=_NO_HOOKS,
            contract=contract,
            history=history,
        )

    def quiet_failures(self) -> AbstractContextManager[None]:
        return nullcontext()

    def find_deserializer(self, data: dict[str, Any]) -> Deserializer | None:
        if data.get(serde.KEY) not in serde.deserializer.func_map:
            return None
        return serde.deserialize

    def find_field_deserializer(self, key: str) -> Deserializer | None:
        if not serde.has_field_serde(key):
            return None
        return functools.partial(serde.deserialize_field, key)


def _fallback_attempt(recording: Recording) -> Attempt | None:
    """Return the attempt that tells a fallback which error led to it, if the step is a fallback."""
    error = caught_error(recording)
    if error is None:
        return None
    cause = FailureCause(action="", condition="", type_name=error.type_name, message=error.message)
    return Attempt(recording.action, cause=cause)
