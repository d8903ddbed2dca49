"""Defines what a replay asks of a host, the runtime (`burr_core` or Apache Burr) of an agent.

Graphs, actions and states have the same API on both hosts, so a replay uses them directly. They
are typed as `Any`, because this package never imports Apache Burr.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any

from burr_otel.history.gaps import GapCause
from burr_otel.history.live_values import Deserializer
from burr_otel.history.recordings import Recording


class Host(ABC):
    """One runtime, with its capabilities as attributes. It is also a `DeserializerRegistry`."""

    records_every_result: bool
    """Whether a step's span without a result proves that the action returned none."""
    records_every_transition: bool
    """Whether the span of each step that a transition led to names the action before it."""
    has_retries: bool
    """Whether a graph can follow a failed action with a retry or an `on_error` fallback."""
    can_feed_turns: bool
    """Whether a fork, an experiment or the case of a conversation can run this host's graphs."""
    types_kept_on_resume: tuple[str, ...] | None
    """The kinds of type that survive in this host's checkpoints, or None if all of them do."""
    side_effect_cause: GapCause
    """The cause to report when the guard stops a side effect. It selects the advice to the user."""

    @abstractmethod
    def is_app_builder(self, candidate: object) -> bool:
        """Return whether `candidate` is an `ApplicationBuilder` of this host."""

    @abstractmethod
    def is_graph_builder(self, candidate: object) -> bool:
        """Return whether `candidate` is a `GraphBuilder` of this host."""

    @abstractmethod
    def is_graph(self, candidate: object) -> bool:
        """Return whether `candidate` is a `Graph` of this host."""

    @abstractmethod
    def make_state(self, values: dict[str, Any], typing_system: Any) -> Any:
        """Return a `State` of this host. `typing_system` is None if the state is not typed."""

    @abstractmethod
    def build_one_step_app(
        self,
        graph: Any,
        recording: Recording,
        values: dict[str, Any],
        typing_system: Any,
        contract: str,
    ) -> Any:
        """Return an app with no hook and no store, whose next step tries the recorded action once.

        Args:
            graph: The agent's graph, which has the action.
            recording: The step to run again. It gives the app's ids and what led to the step.
            values: The state before the step.
            typing_system: The typing system of the state, or None.
            contract: How strictly the action is checked against the keys that it declares.
        """

    @abstractmethod
    def quiet_failures(self) -> AbstractContextManager[None]:
        """Return a context in which the host does not log the failure of a step."""

    @abstractmethod
    def find_deserializer(self, data: dict[str, Any]) -> Deserializer | None:
        """Return the deserializer that is registered with this host for the tag in `data`."""

    @abstractmethod
    def find_field_deserializer(self, key: str) -> Deserializer | None:
        """Return the deserializer that is registered with this host for a key of the state."""
