"""What the recorder knows of one application."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from opentelemetry.trace import Tracer

from burr_core.graph import Choice
from burr_core.lifecycle import AppCreated
from burr_otel import names
from burr_otel.payload.budget import Attributes, weigh
from burr_otel.payload.copied_secrets import CopiedSecrets, stored_secrets
from burr_otel.payload.document import Document
from burr_otel.payload.settings import Settings
from burr_otel.payload.state import StateFollower, private_keys
from burr_otel.payload.stored_rules import ANNOTATION, as_annotation
from burr_otel.recorder import links
from burr_otel.recorder.identity import Identity
from burr_otel.recorder.links import PreviousStep
from burr_otel.recorder.metrics import Instruments

_RUN_ENDING_ROOM = 200
_GLIMPSE_BYTES = 512
_SESSION = "session"


class TracedApp:
    """What is remembered of an application between steps. It lives and dies with it."""

    def __init__(
        self,
        tracer: Tracer,
        instruments: Instruments,
        settings: Settings,
        workflow: str,
        created: AppCreated,
    ) -> None:
        self.tracer, self.instruments = tracer, instruments
        self._workflow, self._info = workflow, created.app
        self._session = created.app.app_id
        self.annotations: dict[str, str] = {}
        """What each step stores and passes on to its sub-applications, beside its span's ids."""
        if settings.openinference and (spawner := created.app.lineage.spawned_by):
            # Phoenix files a whole trace under the session of the first span that arrives.
            self._session = (created.spawn_annotations or {}).get(_SESSION, spawner.app_id)
            self.annotations[_SESSION] = self._session
        self.secrets = CopiedSecrets(settings)
        self._private_keys = private_keys(created.state)
        self._adopt(settings)
        self.spawning_span = links.read_span(created.spawn_annotations)
        self._graph = created.application_graph
        self._labels: dict[str, Attributes] = {}

        self.previous: PreviousStep | None = None
        """The step that the next one starts from."""
        baseline: Mapping[str, Any] | None = {}
        if (origin := created.origin) is not None:
            app_id = self.identity.label(origin.pointer.app_id)
            span = links.read_span(origin.annotations)
            self.secrets.add(stored_secrets(origin.annotations))
            self.previous = PreviousStep(origin.kind, app_id, origin.pointer.sequence_id, span)
            baseline = None if links.WRONG_STATE in origin.annotations else origin.state
        self.state = StateFollower(settings, baseline, self.secrets)

    @property
    def settings(self) -> Settings:
        """The app's `rules`, which also hide copies of the secrets that it has met so far."""
        return self.secrets.settings

    def _adopt(self, settings: Settings) -> None:
        self.rules = self._tightened_by = settings
        self.secrets.use(settings)
        self.annotations[ANNOTATION] = as_annotation(settings, self._private_keys)
        self.identity = Identity(settings, self._workflow, self._info, self._session)
        self.run_attributes = self.identity.of_run()
        self.run_room = settings.max_bytes - weigh(self.run_attributes) - _RUN_ENDING_ROOM
        self.has_glimpses = settings.openinference and not settings.keys_only
        """Whether steps and blocks have an input and an output, as runs do."""
        self.glimpse_room = min(_GLIMPSE_BYTES, settings.max_bytes // 14)
        self.run_input_room = 2 * self.glimpse_room
        # A run's output repeats the diff, so it gets that room only where a backend will show it.
        self.run_output_room = self.run_input_room if self.has_glimpses else self.glimpse_room
        self._step_attributes: dict[tuple[str, int], tuple[Attributes, int]] = {}

    def tighten(self, other: Settings | None) -> None:
        """From now on, hide also what those settings hide."""
        if other is None or other is self._tightened_by:
            return
        tightened = self.rules.tightened_by(other)
        if replace(tightened, must_redact=self.rules.must_redact) != self.rules:
            self._adopt(tightened)
            self.state.adopt(tightened)
        self._tightened_by = other

    def step_attributes(self, choice: Choice) -> tuple[Attributes, int]:
        """What every step by this transition says, and its bytes with those of the span's name."""
        key = choice.action.name, id(choice.transition)
        if (known := self._step_attributes.get(key)) is None:
            found = self.identity.of_step(choice)
            spent = weigh(found) + len(found[names.ACTION].encode())
            known = self._step_attributes[key] = found, spent
        return known

    @cached_property
    def graph(self) -> Document | None:
        return self.identity.of_graph(self._graph)

    def labels(self, action: str, error: BaseException | None) -> Attributes:
        """The labels of a step's metrics, or with no action those of a run's."""
        found = self._labels.get(action)
        if found is None:
            found = self._labels[action] = {names.WORKFLOW: self.identity.workflow}
            if action:
                found[names.ACTION] = self.identity.label(action)
        if error is None:
            return found
        return found | {names.ERROR_TYPE: self.identity.label(type(error).__qualname__)}
