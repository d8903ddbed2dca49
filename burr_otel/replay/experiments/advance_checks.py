"""Looks at the chosen conversations before any is run, for mistakes that would waste the run."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from burr_otel.history.recorded_values import RecordedValues
from burr_otel.notation.text import dumps
from burr_otel.reading import TraceError
from burr_otel.reading.suggestions import did_you_mean
from burr_otel.replay.agent import Agent
from burr_otel.replay.experiments.trials import Trial
from burr_otel.shown_values import shown

_UNKNOWN_RULES = (
    "The rules of the app's hook are not all known for {which}. New values are hidden, and -o "
    "leaves out the new runs. Pass --db, or let AGENT be a builder that has the app's OTelHook."
)
_NO_MODEL_CALLS = (
    "Model calls were not recorded for {which}. Each is made again, even if the code is unchanged."
)
_RESTARTED = "The app id was started more than once for {which}. Only the last start is run."


class AdvanceChecks:
    """Collects facts about the conversations. Call `add` for each, and then `finish`.

    Args:
        agent: The current code.
        set_keys: The keys that the user sets in each first state.

    Attributes:
        job_count: How many of the conversations can be run.
        known_calls: One record for each function and host that the recordings have called.
        wrappers: The marked functions that have a recorded model call inside.
    """

    def __init__(self, agent: Agent, set_keys: Collection[str]) -> None:
        self.job_count = 0
        self.known_calls: dict[Any, dict[str, Any]] = {}
        self.wrappers: set[str] = set()
        self._agent = agent
        self._set_keys = set_keys
        self._missing_action: str | None = None
        self._app_ids_by_warning: dict[str, list[str]] = {}
        self._first_keys = dict.fromkeys(agent.first_values)
        self._first_values: dict[str, set[str]] = {}
        """Up to two of the recorded first values of each key that the builder has too, as JSON."""

    def add(self, trial: Trial) -> None:
        """Note what matters of one conversation."""
        self._missing_action = self._missing_action or trial.missing_action
        if trial.job is None:
            return
        self.job_count += 1
        conditions = {
            _UNKNOWN_RULES: not trial.privacy.are_rules_known,
            _NO_MODEL_CALLS: trial.lacks_model_calls,
            _RESTARTED: bool(trial.app.restarts),
        }
        for warning, applies in conditions.items():
            if applies:
                self._app_ids_by_warning.setdefault(warning, []).append(trial.app.app_id)
        self._add_first_state(trial.job.conversation.first_state)
        for call in trial.job.conversation.calls:
            label: dict[str, Any] = {
                name: call[name] for name in ("function", "kind", "host") if name in call
            }
            self.known_calls[tuple(label.values())] = label
            if call.get("kind") == "model" and "inside" in call:
                self.wrappers.add(call["inside"])

    def _add_first_state(self, state: RecordedValues) -> None:
        self._first_keys |= dict.fromkeys(state.values)
        for key in self._agent.first_values.keys() & state.values.keys():
            texts = self._first_values.setdefault(key, set())
            if len(texts) < 2 and not state.values[key].gaps:
                texts.add(dumps(state.values[key].as_shown_now(self._agent.classes).plain))

    def finish(self) -> Iterator[str]:
        """Yield the warnings.

        Raises:
            TraceError: The graph lacks an action that every conversation needs, or no first state
                has a key that the user sets.
        """
        agent = self._agent
        if self._missing_action and not self.job_count:
            raise TraceError(self._missing_action)
        for key in self._set_keys:
            if self.job_count and key not in self._first_keys and not agent.upgrades_states:
                hint = did_you_mean(key, list(self._first_keys), cutoff=0)
                raise TraceError(f"No conversation's first state has the key {key!r}.{hint}")
        for warning, app_ids in self._app_ids_by_warning.items():
            yield warning.format(which=name_some(app_ids))
        for key, texts in sorted(self._first_values.items()):
            # If all the recordings began with one value, it probably came from the builder.
            current = shown(agent.first_values[key], key).plain
            is_edited = len(texts) == 1 and dumps(current) not in texts
            is_only_empty = current in (None, "", [], {})  # The caller may fill it in.
            if is_edited and not is_only_empty and key in agent.read_keys - set(self._set_keys):
                yield (
                    f"The builder starts with another value of {key!r} than the recordings did. "
                    f"Theirs is used. To try another, pass --set {key}=JSON."
                )


def name_some(app_ids: list[str]) -> str:
    """Return a phrase such as `c1 and 4 more`."""
    first, *others = app_ids
    return f"{first} and {len(others):,} more" if others else first
