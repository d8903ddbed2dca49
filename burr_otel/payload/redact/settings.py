"""What the hook may export, from its arguments and the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from burr_otel.payload.redact.redactor import NoRedactor, RedactFunction, Redactor

DEFAULT_MAX_BYTES = 7 * 1024
DEFAULT_MAX_STEP_BYTES = 256 * 1024
_MAX_BYTES_RANGE = range(2048, 4 * 1024 * 1024 + 1)
_MAX_STEP_BYTES_RANGE = range(64 * 1024 * 1024 + 1)
_SWITCH = {"true": True, "1": True, "on": True, "false": False, "0": False, "off": False}


@dataclass(frozen=True)
class Settings:
    """The checked arguments of `OTelHook`."""

    keys_only: bool
    max_bytes: int
    redactor: Redactor
    max_step_bytes: int
    excluded: tuple[tuple[str, ...], ...] = ()
    """The steps of each pointer in `exclude`."""
    openinference: bool = False
    must_redact: bool = False
    """Redaction was asked for, as against being on by default."""
    private_keys: frozenset[str] = frozenset()
    """Keys of the state that are not shown, for a state that has lost the model which says so."""

    def tightened_by(self, other: Settings) -> Settings:
        """These, hiding also what the other was told to hide. Its defaults change nothing."""
        is_off = isinstance(self.redactor, NoRedactor)
        redactor = Redactor() if is_off and other.must_redact else self.redactor
        tightened = replace(
            self,
            keys_only=self.keys_only or other.keys_only,
            redactor=redactor.with_rules_of(other.redactor),
            must_redact=self.must_redact or other.must_redact,
            excluded=tuple(dict.fromkeys(self.excluded + other.excluded)),
            private_keys=self.private_keys | other.private_keys,
        )
        return self if tightened == self else tightened


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _refuse(name: str, value: object, wanted: str) -> ValueError:
    return ValueError(f"{name} must be {wanted}, not {value!r}.")


def _listed(name: str, given: object, variable: str, separator: str = ",") -> list[tuple[str, str]]:
    """The argument's entries and the variable's, each with the name of where it came from."""
    entries = (
        [given] if isinstance(given, str | re.Pattern) or not isinstance(given, Iterable) else given
    )
    found = [(name, entry) for entry in entries]
    for _, entry in found:
        if not (
            isinstance(entry, str) or (name == "redact_patterns" and isinstance(entry, re.Pattern))
        ):
            raise _refuse(name, given, "a list of strings")
    return found + [
        (variable, part.strip()) for part in _variable(variable).split(separator) if part.strip()
    ]  # type: ignore[return-value]


def _keys_only(capture: str) -> bool:
    asked = {
        "capture": capture,
        "BURR_OTEL_CAPTURE": _variable("BURR_OTEL_CAPTURE").lower() or "values",
    }
    for name, value in asked.items():
        if value not in ("values", "keys"):
            raise _refuse(name, value, "'values' or 'keys'")
    return "keys" in asked.values()  # the more private of the two


def _is_openinference(conventions: str | None) -> bool:
    name = "BURR_OTEL_CONVENTIONS" if conventions is None else "conventions"
    value = _variable(name).lower() or None if conventions is None else conventions
    if value not in (None, "openinference"):
        raise _refuse(name, value, "'openinference', or left unset")
    return value is not None


def _bytes(name: str, given: int | None, default: int, allowed: range) -> int:
    value = given
    if given is None:
        name = f"BURR_OTEL_{name.upper()}"
        text = _variable(name) or str(default)
        if not text.isdecimal():
            raise _refuse(name, text, "a whole number of bytes")
        value = int(text)
    if type(value) is not int or value not in allowed:
        raise _refuse(name, value, f"a whole number from {allowed[0]} to {allowed[-1]}")
    return value


def _pattern(source: str, text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise _refuse(source, text, f"a regular expression ({error})") from None
    if pattern.match(""):
        raise _refuse(source, text, "a pattern that does not match empty text")
    return pattern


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
) -> Settings:
    """Check the hook's arguments, and add what the environment says."""
    must_redact = redact is True
    if redact is None:
        switch = _variable("BURR_OTEL_REDACT").lower() or "true"
        if switch not in _SWITCH:
            raise _refuse("BURR_OTEL_REDACT", switch, "true or false")
        redact = _SWITCH[switch]
    if not (isinstance(redact, bool) or callable(redact)):
        raise _refuse("redact", redact, "True, False or a function")
    names = _listed("redact_names", redact_names, "BURR_OTEL_REDACT_NAMES")
    patterns = _listed("redact_patterns", redact_patterns, "BURR_OTEL_REDACT_PATTERNS", "\n")
    paths = _listed("allow_paths", allow_paths, "BURR_OTEL_ALLOW_PATHS")
    excluded = _listed("exclude", exclude, "BURR_OTEL_EXCLUDE")
    for source, name in names:
        if not any(map(str.isalpha, name)):
            raise _refuse(source, name, "a name with letters in it")
    for source, path in paths + excluded:
        if not path.startswith("/"):
            raise _refuse(source, path, "a JSON pointer such as /page/token")
    redactor = Redactor(
        [name for _, name in names],
        [_pattern(*entry) for entry in patterns],
        [path for _, path in paths],
        *([redact] if callable(redact) else []),
    )
    return Settings(
        _keys_only(capture),
        _bytes("max_bytes", max_bytes, DEFAULT_MAX_BYTES, _MAX_BYTES_RANGE),
        redactor if redact else NoRedactor(),
        _bytes("max_step_bytes", max_step_bytes, DEFAULT_MAX_STEP_BYTES, _MAX_STEP_BYTES_RANGE),
        tuple(tuple(path.split("/")[1:]) for _, path in excluded),
        _is_openinference(conventions),
        must_redact,
    )
