"""Reads and checks the settings that say what a hook may export.

They come from the arguments of `OTelHook` and from the `BURR_OTEL_*` environment variables.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from burr_otel.payload.redact.redactor import NoRedactor, RedactFunction, Redactor

DEFAULT_MAX_BYTES = 7 * 1024
DEFAULT_MAX_STEP_BYTES = 256 * 1024
_MAX_BYTES_RANGE = range(2048, 4 * 1024 * 1024 + 1)
_MAX_STEP_BYTES_RANGE = range(64 * 1024 * 1024 + 1)
_CAPTURE_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_BOOLEAN_WORDS = {"true": True, "1": True, "on": True, "false": False, "0": False, "off": False}


@dataclass(frozen=True)
class Settings:
    """The checked arguments of `OTelHook`."""

    keys_only: bool
    """True if only the names of keys are exported, and no values."""
    max_bytes: int
    """The size limit of one span."""
    redactor: Redactor
    max_step_bytes: int
    """The size limit of a span together with the child spans that carry its long values."""
    excluded: tuple[tuple[str, ...], ...] = ()
    """The pointers in `exclude`, each split into its steps."""
    openinference: bool = False
    """True if spans also get the attributes of the OpenInference conventions."""
    must_redact: bool = False
    """True if the user asked for redaction, and False if it is off or only on by default."""
    private_keys: frozenset[str] = frozenset()
    """State keys that are not shown, for a state that has lost the model which marks them."""
    record_calls: str = "models"
    """Which HTTP requests are recorded: `models`, `http` for all of them, or `none`."""
    hides_prompts: bool = False
    """True if a model call is recorded with only its model, its tokens and its time."""

    @property
    def hides_by_path(self) -> bool:
        """Whether a value may be hidden for its place, which a copy of it does not share."""
        return bool(self.excluded or self.redactor.functions)

    def tightened_by(self, other: Settings) -> Settings:
        """Return these settings, extended to hide what `other` was explicitly told to hide.

        The defaults of `other` change nothing. If nothing changes, the result is `self`.
        """
        redactor = self.redactor
        if isinstance(redactor, NoRedactor) and other.must_redact:
            redactor = Redactor()
        tightened = replace(
            self,
            keys_only=self.keys_only or other.keys_only,
            redactor=redactor.with_rules_of(other.redactor),
            must_redact=self.must_redact or other.must_redact,
            excluded=tuple(dict.fromkeys(self.excluded + other.excluded)),
            private_keys=self.private_keys | other.private_keys,
            record_calls="none" if other.record_calls == "none" else self.record_calls,
            hides_prompts=self.hides_prompts or other.hides_prompts,
        )
        return self if tightened == self else tightened


class _Entry(NamedTuple):
    """One entry of a setting that is a list."""

    source: str
    """The name of the argument or the environment variable, for error messages."""
    value: Any


def read_settings(
    capture: str,
    max_bytes: int | None,
    redact: bool | RedactFunction | None,
    redact_names: Iterable[str],
    redact_patterns: Iterable[str | re.Pattern[str]],
    allow_paths: Iterable[str],
    max_step_bytes: int | None,
    exclude: Iterable[str],
    conventions: str | None,
    record_calls: str | None,
) -> Settings:
    """Check the arguments of `OTelHook`, which documents them, and add the environment's settings.

    Raises:
        ValueError: An argument or an environment variable has an invalid value.
    """
    must_redact = redact is True
    if redact is None:
        switch = _variable("BURR_OTEL_REDACT").lower() or "true"
        if switch not in _BOOLEAN_WORDS:
            raise _invalid("BURR_OTEL_REDACT", switch, "true or false")
        redact = _BOOLEAN_WORDS[switch]
    if not (isinstance(redact, bool) or callable(redact)):
        raise _invalid("redact", redact, "True, False or a function")

    names = _read_list("redact_names", redact_names, "BURR_OTEL_REDACT_NAMES")
    patterns = _read_list("redact_patterns", redact_patterns, "BURR_OTEL_REDACT_PATTERNS", "\n")
    allowed = _read_list("allow_paths", allow_paths, "BURR_OTEL_ALLOW_PATHS")
    excluded = _read_list("exclude", exclude, "BURR_OTEL_EXCLUDE")
    for source, name in names:
        if not any(map(str.isalpha, name)):
            raise _invalid(source, name, "a name with letters in it")
    for source, path in allowed + excluded:
        if not path.startswith("/"):
            raise _invalid(source, path, "a JSON pointer such as /page/token")

    functions = [redact] if callable(redact) else []
    redactor = Redactor(
        [entry.value for entry in names],
        [_compile_pattern(entry) for entry in patterns],
        [entry.value for entry in allowed],
        *functions,
    )
    return Settings(
        keys_only=_is_keys_only(capture),
        max_bytes=_read_size("max_bytes", max_bytes, DEFAULT_MAX_BYTES, _MAX_BYTES_RANGE),
        redactor=redactor if redact else NoRedactor(),
        max_step_bytes=_read_size(
            "max_step_bytes", max_step_bytes, DEFAULT_MAX_STEP_BYTES, _MAX_STEP_BYTES_RANGE
        ),
        excluded=tuple(tuple(entry.value.split("/")[1:]) for entry in excluded),
        openinference=_is_openinference(conventions),
        must_redact=must_redact,
        record_calls=_read_record_calls(record_calls),
        hides_prompts=_variable(_CAPTURE_CONTENT_VARIABLE).lower() in ("false", "no_content"),
    )


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _invalid(name: str, value: object, expected: str) -> ValueError:
    return ValueError(f"{name} must be {expected}, not {value!r}.")


def _read_list(name: str, argument: object, variable: str, separator: str = ",") -> list[_Entry]:
    """Return the entries of the argument called `name`, followed by those of the variable."""
    values: list[object] = [argument]
    if isinstance(argument, Iterable) and not isinstance(argument, str):
        values = list(argument)
    for value in values:
        is_compiled_pattern = name == "redact_patterns" and isinstance(value, re.Pattern)
        if not (isinstance(value, str) or is_compiled_pattern):
            raise _invalid(name, argument, "a list of strings")
    entries = [_Entry(name, value) for value in values]
    parts = map(str.strip, _variable(variable).split(separator))
    return entries + [_Entry(variable, part) for part in parts if part]


def _is_keys_only(capture: str) -> bool:
    choices = {
        "capture": capture,
        "BURR_OTEL_CAPTURE": _variable("BURR_OTEL_CAPTURE").lower() or "values",
    }
    for name, value in choices.items():
        if value not in ("values", "keys"):
            raise _invalid(name, value, "'values' or 'keys'")
    return "keys" in choices.values()  # The more private of the two choices wins.


def _is_openinference(conventions: str | None) -> bool:
    name = "conventions"
    if conventions is None:
        name = "BURR_OTEL_CONVENTIONS"
        conventions = _variable(name).lower() or None
    if conventions not in (None, "openinference"):
        raise _invalid(name, conventions, "'openinference', or left unset")
    return conventions is not None


def _read_record_calls(mode: str | None) -> str:
    name = "record_calls"
    if mode is None:
        name = "BURR_OTEL_RECORD_CALLS"
        mode = _variable(name).lower() or "models"
    if mode not in ("models", "http", "none"):
        raise _invalid(name, mode, "'models', 'http' or 'none'")
    return mode


def _read_size(name: str, value: int | None, default: int, allowed: range) -> int:
    """Return a size in bytes: the argument's `value`, else the variable's, else the default."""
    if value is None:
        name = f"BURR_OTEL_{name.upper()}"
        text = _variable(name) or str(default)
        if not text.isdecimal():
            raise _invalid(name, text, "a whole number of bytes")
        value = int(text)
    if type(value) is not int or value not in allowed:
        raise _invalid(name, value, f"a whole number from {allowed[0]} to {allowed[-1]}")
    return value


def _compile_pattern(entry: _Entry) -> re.Pattern[str]:
    try:
        pattern = re.compile(entry.value)
    except re.error as error:
        raise _invalid(entry.source, entry.value, f"a regular expression ({error})") from None
    if pattern.match(""):
        raise _invalid(entry.source, entry.value, "a pattern that does not match empty text")
    return pattern
