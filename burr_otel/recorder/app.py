"""The data that the recorder keeps about one application from step to step."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from opentelemetry.trace import Tracer, TracerProvider

from burr_core.graph import Choice
from burr_core.lifecycle import AppCreated
from burr_otel import names
from burr_otel.payload.fit.budget import Attributes, otlp_size
from burr_otel.payload.fit.documents import Document
from burr_otel.payload.fit.repeats import EarlierRequests
from burr_otel.payload.redact.copied_secrets import CopiedSecrets, stored_secrets
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.redact.state_follower import StateFollower, private_keys
from burr_otel.payload.redact.stored_rules import ANNOTATION, as_annotation, hides_only_defaults
from burr_otel.recorder import links
from burr_otel.recorder.identity import Identity
from burr_otel.recorder.links import PreviousStep
from burr_otel.recorder.metrics import Instruments

if TYPE_CHECKING:
    from burr_otel.recorder.open_span import OpenSpan

# A run span's name and its `burr.method` are not measured. This many bytes are reserved instead.
_RUN_RESERVED_BYTES = 200
_MAX_PREVIEW_BYTES = 512
_SESSION_ANNOTATION = "session"


class TracedApp:
    """One application's tracing state: its settings, its known secrets and its last step.

    The hook keeps this object in the application's `app_storage`, so both have the same lifetime.
    """

    def __init__(
        self,
        tracer: Tracer,
        get_provider: Callable[[], TracerProvider],
        instruments: Instruments,
        settings: Settings,
        workflow: str,
        created: AppCreated,
    ) -> None:
        self.tracer = tracer
        self.get_provider = get_provider
        """Returns the provider of `tracer`. The global one may be set after the app is built."""
        self.instruments = instruments
        self._workflow = workflow
        self._info = created.app
        self._graph = created.application_graph
        self._metric_labels: dict[str, Attributes] = {}

        self.hides_new_values = False
        """True in a fork that hides each value which the original app's spans do not show."""
        self.annotations: dict[str, str] = {}
        """The entries that each step adds to its checkpoint and gives to its sub-applications."""
        self._session_id = created.app.app_id
        spawned_by = created.app.lineage.spawned_by
        if settings.openinference and spawned_by:
            # Phoenix files a whole trace under the session of the first span that arrives, so a
            # sub-application must use the session of the outermost app.
            inherited = created.spawn_annotations or {}
            self._session_id = inherited.get(_SESSION_ANNOTATION, spawned_by.app_id)
            self.annotations[_SESSION_ANNOTATION] = self._session_id
        self.secrets = CopiedSecrets(settings)
        self._private_keys = private_keys(created.state)
        self._use_settings(settings)
        self.spawning_span = links.read_span(created.spawn_annotations)
        """The span of the step that started this app, if this app is a sub-application."""
        self.spawning_step: OpenSpan | None = None
        """The spawning `StepSpan`, on a host whose maps do not pass their context to threads."""

        self.previous_step: PreviousStep | None = None
        """The step whose state the next step starts from. None until a new app takes a step."""
        # The first step's changes are computed against the baseline. A baseline of None means
        # that the earlier state is unknown, so that step exports the whole state.
        baseline: Mapping[str, Any] | None = {}
        origin = created.origin
        if origin is not None:
            app_id = self.identity.clip(origin.pointer.app_id)
            span = links.read_span(origin.annotations)
            self.secrets.add(stored_secrets(origin.annotations))
            self.previous_step = PreviousStep(origin.kind, app_id, origin.pointer.sequence_id, span)
            baseline = origin.state
            if links.WRONG_STATE in origin.annotations:
                baseline = None
        self.state_follower = StateFollower(settings, baseline, self.secrets)
        self.earlier_requests = EarlierRequests({} if origin is None else origin.annotations)

    @property
    def settings(self) -> Settings:
        """The `base_settings`, extended to redact copies of the secrets seen so far."""
        return self.secrets.settings

    def _use_settings(self, settings: Settings) -> None:
        """Make `settings` the base settings, and recompute everything that depends on them."""
        self.base_settings = settings
        self._last_tightened_by = settings
        self.secrets.use_rules(settings)
        self.annotations[ANNOTATION] = as_annotation(settings, self._private_keys)
        self.identity = Identity(settings, self._workflow, self._info, self._session_id)
        self._step_attributes: dict[tuple[str, int], tuple[Attributes, int]] = {}
        self.run_attributes = self.identity.run_attributes()
        if hides_only_defaults(self.annotations[ANNOTATION]):
            self.run_attributes[names.DEFAULT_RULES] = True
        run_bytes_used = otlp_size(self.run_attributes) + _RUN_RESERVED_BYTES
        self.run_bytes_left = settings.max_bytes - run_bytes_used

        self.has_step_previews = settings.openinference and not settings.keys_only
        """True if steps and blocks get an `input.value` and an `output.value`, as runs do."""
        self.preview_bytes = min(_MAX_PREVIEW_BYTES, settings.max_bytes // 14)
        self.run_input_bytes = 2 * self.preview_bytes
        # A run's output repeats its steps' diffs. It gets the larger size only under the
        # OpenInference conventions, whose backends display it.
        if self.has_step_previews:
            self.run_output_bytes = self.run_input_bytes
        else:
            self.run_output_bytes = self.preview_bytes

    def tighten(self, other: Settings | None) -> None:
        """Hide, from now on, everything that `other` hides as well. None changes nothing."""
        if other is None or other is self._last_tightened_by:
            return
        tightened = self.base_settings.tightened_by(other)
        # A change of `must_redact` alone hides nothing more, so it is left out of the comparison.
        if replace(tightened, must_redact=self.base_settings.must_redact) != self.base_settings:
            self._use_settings(tightened)
            self.state_follower.use_settings(tightened)
        self._last_tightened_by = other

    def step_attributes(self, choice: Choice) -> tuple[Attributes, int]:
        """Return the attributes common to all steps that take the transition in `choice`.

        The second item is their size in bytes, plus the size of the span's name.
        """
        key = choice.action.name, id(choice.transition)
        cached = self._step_attributes.get(key)
        if cached is None:
            attributes = self.identity.step_attributes(choice)
            attributes[names.RECORD_CALLS] = self.base_settings.record_calls
            if self.hides_new_values:
                attributes[names.HIDES_NEW_VALUES] = True
            size = otlp_size(attributes) + len(attributes[names.ACTION].encode())
            cached = self._step_attributes[key] = attributes, size
        return cached

    @cached_property
    def graph_document(self) -> Document | None:
        """The value of the `burr.graph` attribute, or None if the graph has no transitions."""
        return self.identity.graph_document(self._graph)

    def metric_labels(self, action: str, error: BaseException | None) -> Attributes:
        """Return the labels for the metrics of a step, or of a run if `action` is empty."""
        labels = self._metric_labels.get(action)
        if labels is None:
            labels = self._metric_labels[action] = {names.WORKFLOW: self.identity.workflow}
            if action:
                labels[names.ACTION] = self.identity.clip(action)
        if error is None:
            return labels
        return labels | {names.ERROR_TYPE: self.identity.clip(type(error).__qualname__)}
