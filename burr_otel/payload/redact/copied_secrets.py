"""Collects the values that are hidden for their names, so that copies of them are hidden too.

An action may write "Log in with hunter2" under a harmless key. No rule finds the secret in that
text, but the state's `password` says what it is.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from burr_core import serde
from burr_core.serde.placeholders import MAX_NODES, NOT_SHOWN
from burr_core.serde.private_fields import private_fields
from burr_core.state.diff import Change, Path
from burr_core.state.mirror import has_text_keys
from burr_otel.notation.markers import EXCLUDED, HIDDEN
from burr_otel.notation.text import pointer_step, spellings
from burr_otel.payload.redact.redactor import NoRedactor, Redactor
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.secrets import text_values as texts
from burr_otel.payload.secrets.containers import (
    CONCEALED,
    conceal,
    is_concealed,
    may_hold_name_and_value,
)
from burr_otel.payload.secrets.names import Grade
from burr_otel.payload.view.objects import view

MAX_SECRETS = 1000
"""The most that one app remembers. The oldest are forgotten first."""

_ANNOTATION = "burr_otel.copied_secrets_v1"
_SHORTEST_SECRET = 4
_SCALARS = frozenset({str, int, float, bool, type(None)})

_Pending = tuple[Any, Grade, str]
"""A value, how sure its place makes it that it is a secret, and its pointer."""


class CopiedSecrets:
    """The secrets that one app has had in its state, its inputs and its logged attributes."""

    def __init__(self, rules: Settings) -> None:
        self._secrets: dict[str, None] = {}
        self._lock = threading.Lock()
        self.use(rules)

    def use(self, rules: Settings) -> None:
        """Go on with these rules. `settings` is then those rules, with the secrets hidden too."""
        self._rules = self.settings = rules
        self._is_off = rules.keys_only or isinstance(rules.redactor, NoRedactor)
        if self._secrets and not self._is_off:
            known = {spelling for secret in self._secrets for spelling in spellings(secret)}
            known = {spelling for spelling in known if len(spelling) >= _SHORTEST_SECRET}
            self.settings = replace(rules, redactor=rules.redactor.knowing(known))

    def inherit(self, other: CopiedSecrets) -> None:
        """Add the secrets of the app in whose step this one runs."""
        self.add(list(other._secrets))

    def search(self, values: Mapping[str, Any]) -> None:
        """Add the secrets in a state, in inputs or in logged attributes."""
        self._search([(dict(values), Grade.NO, "")])

    def search_changes(self, changes: Iterable[Change]) -> None:
        """Add the secrets in the new values of a diff."""
        pending = []
        for change in changes:
            grade, pointer = _place(self._rules.redactor, change.path)
            if grade or type(change.live) not in _SCALARS:
                pending.append((change.live, grade, pointer))
        if pending:
            self._search(pending)

    def search_hidden(self, values: Iterable[tuple[str, Any]]) -> None:
        """Add these named values, which no diff shows because they are private or excluded."""
        redactor = self._rules.redactor
        self._search([(v, max(redactor.grade(name), Grade.LIKELY), "") for name, v in values])

    def annotations_for(self, state: Mapping[str, Any]) -> dict[str, str]:
        """Return the annotation that lists the secrets of which this state has only copies.

        Such a secret came from an input, or has been removed. The checkpoint has it in the clear
        anyway, inside the copy. Any other secret is left out, so that it is not stored.
        """
        redactor = self._rules.redactor
        named = set(_secrets_in(redactor, [(dict(state), Grade.NO, "")]))
        unnamed = [secret for secret in self._secrets if secret not in named]
        if not unnamed:
            return {}
        text = "\0".join(_texts_stored_plainly(state))
        copied = [secret for secret in unnamed if any(map(text.__contains__, spellings(secret)))]
        return {_ANNOTATION: json.dumps(copied)} if copied else {}

    def _search(self, pending: list[_Pending]) -> None:
        if not self._is_off:
            self.add(list(_secrets_in(self._rules.redactor, pending)))

    def add(self, found: list[str]) -> None:
        """Add texts that are known to be secrets."""
        if any(secret not in self._secrets for secret in found):
            with self._lock:
                secrets = list(self._secrets | dict.fromkeys(found))
                self._secrets = dict.fromkeys(secrets[-MAX_SECRETS:])
                self.use(self._rules)


def stored_secrets(annotations: Mapping[str, str]) -> list[str]:
    """Return the secrets that a checkpoint's annotations list."""
    return list(map(str, json.loads(annotations.get(_ANNOTATION, "[]"))))


def _texts_stored_plainly(state: Mapping[str, Any]) -> Iterator[str]:
    """Yield the texts in a state, but for those that a user's serializer may encrypt."""
    pending = [value for key, value in state.items() if not serde.has_field_serde(key)]
    seen = set()
    for value in pending:
        kind = type(value)
        if kind is str or (kind is int and value.bit_length() < 256):
            yield str(value)
        elif kind not in _SCALARS and id(value) not in seen:
            seen.add(id(value))
            if kind is list:
                pending += value
            elif kind is dict:
                pending += [*value, *value.values()]
            elif not serde.serialize.is_registered(kind):
                pending.append(view(value))


@functools.lru_cache(maxsize=1024)
def _place(redactor: Redactor, path: Path) -> tuple[Grade, str]:
    grade = Grade.NO
    for step in path:
        if type(step) is str and step != "-":
            grade = _grade_below(redactor, grade, step)
    return grade, "".join(pointer_step(str(step)) for step in path)


def _grade_below(redactor: Redactor, outer: Grade, name: str) -> Grade:
    """Grade a field. A hidden record also has harmless fields, such as the id in `auth`."""
    own = redactor.grade(name)
    if outer is Grade.NO:
        return own if own >= Grade.LIKELY else Grade.NO
    return max(own, Grade(outer - 1), Grade.MAYBE)


def _secrets_in(redactor: Redactor, pending: list[_Pending]) -> Iterator[str]:
    seen: set[int] = set()
    for value, grade, pointer in pending:
        if type(value) in _SCALARS:
            is_allowed = redactor.needs_paths and redactor.is_allowed(pointer)
            if grade and not is_allowed and _is_recognizable(value, grade):
                yield str(value)
        elif id(value) not in seen and len(pending) < MAX_NODES:
            seen.add(id(value))
            with contextlib.suppress(Exception):  # A property of the user's may raise.
                pending += _parts(redactor, value, grade, pointer)


def _parts(redactor: Redactor, value: Any, grade: Grade, pointer: str) -> list[_Pending]:
    """Return the values directly inside this one that may be secrets, or may hold some."""
    kind: type = type(value)
    if is_concealed(value):
        return [(value[CONCEALED], max(grade, Grade.LIKELY), pointer)]
    if (kind is list or kind is dict) and len(value) > MAX_NODES:
        return []
    if kind is list:
        return _items(redactor, value, grade, pointer)
    if kind is dict and has_text_keys(value):
        return [
            (item, below, pointer + pointer_step(name) if redactor.needs_paths else "")
            for name, item in conceal(redactor.grade, value).items()
            if (below := _grade_below(redactor, grade, name)) or type(item) not in _SCALARS
        ]
    if hasattr(kind, "get_secret_value"):
        return [(value.get_secret_value(), Grade.SURE, "")]
    if isinstance(value, bytes):
        return [(value.decode(), grade, pointer)] if grade else []
    if value is NOT_SHOWN:
        return []
    private = [
        (getattr(value, name), max(redactor.grade(name), Grade.LIKELY), "")
        for name in private_fields(kind)
    ]
    return [(view(value), grade, pointer), *private]


def _items(redactor: Redactor, items: list[Any], grade: Grade, pointer: str) -> list[_Pending]:
    if not (grade or redactor.needs_paths) and {dict}.issuperset(map(type, items)):
        # A long history has the same few names throughout, so they are checked once.
        names = tuple(set().union(*items))
        if not (
            may_hold_name_and_value(names) or any(redactor.is_secret(str(name)) for name in names)
        ):
            cells = list(itertools.chain.from_iterable(map(dict.values, items)))
            if _SCALARS.issuperset(map(type, cells)):
                return []
            return [(cell, grade, "") for cell in cells if type(cell) not in _SCALARS]
    items = conceal(redactor.grade, items)
    if not grade and _SCALARS.issuperset(map(type, items)):
        return []
    return [(item, grade, f"{pointer}/{index}") for index, item in enumerate(items)]


def _is_recognizable(value: Any, grade: Grade) -> bool:
    """Return whether hiding every copy of a hidden value would leave ordinary text alone."""
    if type(value) is int and value.bit_length() < 256:
        value = str(value)
    if type(value) is not str or len(value) < _SHORTEST_SECRET or value in (HIDDEN, EXCLUDED):
        return False
    if grade is Grade.SURE:
        return not texts.is_placeholder_or_common_word(value)
    last_word = value[-256:].rpartition(" ")[2]  # A header has its scheme first.
    if grade is Grade.LIKELY and value.count(" ") <= 1:
        if "://" in value:  # A link is a secret only if a part of it cannot be guessed.
            return any(map(texts.looks_random, re.split("[/?&=#]", value[:2048])))
        return texts.looks_like_password(last_word)
    return value.count(" ") <= 1 and texts.looks_random(last_word)
