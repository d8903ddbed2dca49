"""Stores a hook's redaction rules as an annotation in each checkpoint, and reads them back.

A checkpoint holds the state with nothing hidden. A command that exports values from it, such as
`fork`, reads there what the app's own hook would have hidden.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from burr_otel.payload.redact.redactor import NoRedactor, Redactor
from burr_otel.payload.redact.settings import DEFAULT_MAX_BYTES, DEFAULT_MAX_STEP_BYTES, Settings

ANNOTATION = "burr_otel.rules_v1"

_DEFAULTS = {
    "names": [],
    "patterns": [],
    "allow_paths": [],
    "exclude": [],
    "private_keys": [],
    "keys_only": False,
    "record_calls": "models",
    "hides_prompts": False,
    "redact": True,
    "has_function": False,
    "max_bytes": DEFAULT_MAX_BYTES,
    "max_step_bytes": DEFAULT_MAX_STEP_BYTES,
}
RULES_THAT_HIDE_NOTHING = {"allow_paths", "redact", "record_calls", "max_bytes", "max_step_bytes"}


class StoredRules(NamedTuple):
    """The rules that a checkpoint holds."""

    settings: Settings
    has_function: bool
    """True if the hook also had a `redact` function, which cannot be stored."""


@functools.lru_cache(maxsize=64)
def as_annotation(settings: Settings, private_keys: frozenset[str]) -> str:
    """Return the rules as JSON. Defaults are left out, so that most apps store only `{}`."""
    rules = settings.redactor.as_data() | {
        "exclude": [list(steps) for steps in settings.excluded],
        "private_keys": sorted(private_keys | settings.private_keys),
        "keys_only": settings.keys_only,
        "record_calls": settings.record_calls,
        "hides_prompts": settings.hides_prompts,
        "redact": not isinstance(settings.redactor, NoRedactor),
        "has_function": bool(settings.redactor.functions),
        "max_bytes": settings.max_bytes,
        "max_step_bytes": settings.max_step_bytes,
    }
    changed = {name: value for name, value in rules.items() if value != _DEFAULTS[name]}
    return json.dumps(changed, separators=(",", ":"))


@functools.lru_cache(maxsize=64)
def hides_only_defaults(annotation: str) -> bool:
    """Return whether the rules in an annotation hide no more than the default rules do."""
    return set(json.loads(annotation)) <= RULES_THAT_HIDE_NOTHING


def rules_in(annotations: Mapping[str, str]) -> StoredRules | None:
    """Return the rules in a checkpoint's annotations, or None if it has none that can be read."""
    try:
        rules = _DEFAULTS | json.loads(annotations[ANNOTATION])
        patterns = [re.compile(*pattern) for pattern in rules["patterns"]]
        redactor = Redactor(rules["names"], patterns, rules["allow_paths"])
        settings = Settings(
            keys_only=bool(rules["keys_only"]),
            max_bytes=int(rules["max_bytes"]),
            redactor=redactor if rules["redact"] else NoRedactor(),
            max_step_bytes=int(rules["max_step_bytes"]),
            excluded=tuple(map(tuple, rules["exclude"])),
            must_redact=bool(rules["redact"]),
            private_keys=frozenset(rules["private_keys"]),
            record_calls=str(rules["record_calls"]),
            hides_prompts=bool(rules["hides_prompts"]),
        )
    except (LookupError, TypeError, ValueError, AttributeError, re.error):
        return None
    return StoredRules(settings, bool(rules["has_function"]))
