"""Works out what a command may export of an app: no more than the app's own hook would.

A command such as `fork` reads checkpoints, which hold the state with nothing redacted. The app's
redaction rules come from the hooks of the agent's code, and from the checkpoints' annotations.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from burr_otel.hook import OTelHook
from burr_otel.notation.markers import HIDDEN
from burr_otel.payload.redact.redactor import Redactor
from burr_otel.payload.redact.settings import Settings as Settings
from burr_otel.payload.redact.stored_rules import (
    ANNOTATION,
    RULES_THAT_HIDE_NOTHING,
    as_annotation,
    rules_in,
)


def combined_rules(
    hooks: Sequence[OTelHook], checkpoints: Iterable[Mapping[str, str]]
) -> tuple[Settings, bool]:
    """Return the strictest of all the known rules, and whether the app's own are all among them.

    Args:
        hooks: The hooks that the agent's current code installs.
        checkpoints: The annotations of some of the app's checkpoints.
    """
    stored = [rules for rules in map(rules_in, checkpoints) if rules is not None]
    app_settings = [hook.settings for hook in hooks] + [rules.settings for rules in stored]
    environment_settings = OTelHook().settings  # A new hook reads the `BURR_OTEL_*` variables.
    settings, *others = [*app_settings, environment_settings]
    for other in others:
        settings = settings.tightened_by(other)
    if not app_settings:
        return settings, False
    settings = replace(settings, max_step_bytes=min(own.max_step_bytes for own in app_settings))
    # A checkpoint cannot store a `redact` function, so only the agent's hooks can supply it.
    lacks_function = any(rules.has_function for rules in stored) and not settings.redactor.functions
    return settings, not lacks_function


def rules_for_file(settings: Settings) -> dict[str, Any] | None:
    """Return the rules beyond the defaults as JSON data, or None if a shared file cannot hold them.

    A function cannot be stored, and a pattern may spell out the very secret that it hides.
    """
    rules: dict[str, Any] = json.loads(as_annotation(settings, frozenset()))
    if rules.keys() & {"patterns", "has_function"}:
        return None
    return {name: rule for name, rule in rules.items() if name not in RULES_THAT_HIDE_NOTHING}


def annotations_for(rules: dict[str, Any]) -> dict[str, str]:
    """Return the annotations of a checkpoint that has the rules which `rules_for_file` gave.

    Raises:
        ValueError: `rules` are damaged.
    """
    annotations = {ANNOTATION: json.dumps(rules)}
    if rules_in(annotations) is None:
        raise ValueError("its 'rules' are not those of a hook")
    return annotations


def settings_hiding_all_but(settings: Settings, shown: Iterable[tuple[str, Any]]) -> Settings:
    """Return settings that hide every value but those which spans already show in the clear.

    Args:
        settings: The rules that are known.
        shown: Plain JSON values from the spans, each with its pointer.
    """
    return settings.tightened_by(replace(settings, redactor=_AllowList(shown), must_redact=True))


class _AllowList(Redactor):
    """A redactor that hides every scalar that spans have not already shown."""

    def __init__(self, shown: Iterable[tuple[str, Any]]) -> None:
        super().__init__((), (), (), self._hide_unless_shown)
        self._shown: set[Any] = {None}
        pending = list(shown)
        for pointer, value in pending:
            if type(value) is dict:
                pending += [(f"{pointer}/{key}", item) for key, item in value.items()]
            elif type(value) is list:
                pending += [(pointer, item) for item in value]
            else:
                self._shown.add(_allow_list_key(pointer, value))

    def _hide_unless_shown(self, pointer: str, value: Any) -> Any:
        return value if _allow_list_key(pointer, value) in self._shown else HIDDEN


def _allow_list_key(pointer: str, scalar: Any) -> Any:
    """Return the key under which the allow list remembers a scalar.

    A text that was shown may be exported anywhere. A number or a boolean may only be exported
    under the same name, so its key includes the last step of its pointer that is not an index.
    """
    if scalar is None or type(scalar) is str:
        return scalar
    names = [step for step in pointer.split("/") if step != "-" and not step.isdecimal()]
    return names[-1], repr(scalar)
