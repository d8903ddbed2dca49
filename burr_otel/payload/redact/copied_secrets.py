"""Collects the values that are hidden for their names, so that copies of them are hidden too.

An action may write "Log in with hunter2" under a harmless key. No rule finds the secret in that
text, but the state's `password` says what it is.

A value's `Grade` says how strongly the names above it suggest a secret. The lower the grade, the
more the value itself must look like a secret before its copies are hidden. Prompts are held to a
stricter standard: they show no hidden value at all, unless it is as ordinary as the word "read".
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from burr_core import serde
from burr_core.serde.placeholders import MAX_NODES, NOT_SHOWN
from burr_core.serde.private_fields import private_fields
from burr_core.state.changes import Change, Path
from burr_core.state.mirror import has_text_keys
from burr_otel.notation.markers import EXCLUDED, HIDDEN
from burr_otel.notation.text import pointer_step, spellings
from burr_otel.payload.redact.redactor import NoRedactor, Redactor
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.secrets import text_values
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
_MAX_INT_BITS = 256
_LABEL = re.compile("[a-z_]{1,32}")
_SCALARS = frozenset({str, int, float, bool, type(None)})

_Pending = tuple[Any, Grade, str]
"""A value that is still to be searched, its grade, and its JSON pointer.

This is a plain tuple because a search makes one per value, and a NamedTuple is slower to create.
"""


class CopiedSecrets:
    """The secrets that one app has had in its state, its inputs and its logged attributes."""

    settings: Settings
    """The rules, extended to hide every copy of the secrets found so far."""
    outer: CopiedSecrets | None = None
    """The secrets of the app in whose step this app runs."""

    def __init__(self, rules: Settings) -> None:
        self._secrets: dict[str, None] = {}
        """An ordered set, the oldest first. It is replaced, never edited, as threads share it."""
        self.hidden_texts: dict[str, None] = {}
        """The other hidden values, which look too harmless to be hidden anywhere but in calls."""
        self.credentials: dict[str, None] = {}
        """The keys that the app's requests were sent with, which any error may repeat."""
        self.find_hidden_by_path: Callable[[], set[str]] = set
        """Returns what `exclude` or a `redact` function hides from the step that is running."""
        self._lock = threading.Lock()
        self.use_rules(rules)

    def use_rules(self, rules: Settings) -> None:
        """Switch to these rules, and derive `settings` from them."""
        self._rules = self.settings = rules
        self._is_off = rules.keys_only or isinstance(rules.redactor, NoRedactor)
        if self._secrets and not rules.keys_only:
            known = {spelling for secret in self._secrets for spelling in spellings(secret)}
            known = {spelling for spelling in known if len(spelling) >= _SHORTEST_SECRET}
            self.settings = replace(rules, redactor=rules.redactor.with_secrets(known))

    def inherit(self, other: CopiedSecrets) -> None:
        """Add the secrets of `other`, the app in whose step this app runs."""
        self.outer = other
        self.add(list(other._secrets))
        self._add_hidden_texts(list(other.hidden_texts))

    def with_outer_apps(self) -> list[CopiedSecrets]:
        """Return this object, and that of each app around this one."""
        found = [self]
        while (outer := found[-1].outer) is not None and outer not in found:
            found.append(outer)
        return found

    def add_credentials(self, credentials: list[str], has_failed: bool) -> None:
        """Add the keys of a request, also for the apps around this one, which get its errors.

        The app may keep a failed request's error in its state. So those keys become secrets, which
        are hidden everywhere, even with `redact=False`.
        """
        for secrets in self.with_outer_apps():
            with secrets._lock:
                secrets.credentials = _with_newest(secrets.credentials, credentials)
            if has_failed:
                secrets.add(credentials)

    def search(self, values: Mapping[str, Any]) -> None:
        """Add the secrets in a state, in inputs or in logged attributes."""
        self._search([(dict(values), Grade.NO, "")])

    def search_changes(self, changes: Iterable[Change]) -> None:
        """Add the secrets in the new values of a diff."""
        pending = []
        for change in changes:
            grade, pointer = _grade_and_pointer(self._rules.redactor, change.path)
            if grade or type(change.live) not in _SCALARS:
                pending.append((change.live, grade, pointer))
        if pending:
            self._search(pending)

    def search_hidden(self, values: Iterable[tuple[str, Any]]) -> None:
        """Add these named values, which no diff shows because they are private or excluded."""
        redactor = self._rules.redactor
        self._search([(value, _private_grade(redactor, name), "") for name, value in values])

    def annotations_for(self, state: Mapping[str, Any]) -> dict[str, str]:
        """Return the annotation that lists the secrets of which this state has only copies.

        Such a secret came from an input, or has been removed. The checkpoint has it in the clear
        anyway, inside the copy. Any other secret is left out, so that it is not stored.
        """
        redactor = self._rules.redactor
        named = {
            str(value) for value, _ in _hidden_scalars(redactor, [(dict(state), Grade.NO, "")])
        }
        unnamed = [secret for secret in self._secrets if secret not in named]
        if not unnamed:
            return {}
        text = "\0".join(_texts_stored_plainly(state))
        copied = [secret for secret in unnamed if any(map(text.__contains__, spellings(secret)))]
        return {_ANNOTATION: json.dumps(copied)} if copied else {}

    def _search(self, pending: list[_Pending]) -> None:
        if self._rules.keys_only:
            return
        secrets, others = [], []
        for value, grade in _hidden_scalars(self._rules.redactor, pending):
            # With `redact=False` only private fields are hidden, and their copies only in calls.
            if type(value) is not float and _is_recognizable(value, grade) and not self._is_off:
                secrets.append(str(value))
            elif is_distinctive(value, is_part=grade is Grade.MAYBE):
                others.append(str(value))
        self.add(secrets)
        self._add_hidden_texts(others)

    def _add_hidden_texts(self, new_texts: list[str]) -> None:
        if any(text not in self.hidden_texts for text in new_texts):
            with self._lock:
                self.hidden_texts = _with_newest(self.hidden_texts, new_texts)

    def add(self, new_secrets: list[str]) -> None:
        """Add texts that are known to be secrets."""
        if any(secret not in self._secrets for secret in new_secrets):
            with self._lock:
                self._secrets = _with_newest(self._secrets, new_secrets)
                self.use_rules(self._rules)


def _with_newest(texts: dict[str, None], new_texts: list[str]) -> dict[str, None]:
    """Return an ordered set with these texts added, and without the oldest if it is too large."""
    return dict.fromkeys(list(texts | dict.fromkeys(new_texts))[-MAX_SECRETS:])


def stored_secrets(annotations: Mapping[str, str]) -> list[str]:
    """Return the secrets that a checkpoint's annotations list."""
    return list(map(str, json.loads(annotations.get(_ANNOTATION, "[]"))))


def _texts_stored_plainly(state: Mapping[str, Any]) -> Iterator[str]:
    """Yield the texts in a state, except those that a user's serializer may encrypt."""
    pending = [value for key, value in state.items() if not serde.has_field_serde(key)]
    seen = set()
    for value in pending:
        cls = type(value)
        if cls is str or (cls is int and value.bit_length() < _MAX_INT_BITS):
            yield str(value)
        elif cls not in _SCALARS and id(value) not in seen:
            seen.add(id(value))
            if cls is list:
                pending += value
            elif cls is dict:
                pending += [*value, *value.values()]
            elif not serde.serialize.is_registered(cls):
                pending.append(view(value))


@functools.lru_cache(maxsize=1024)
def _grade_and_pointer(redactor: Redactor, path: Path) -> tuple[Grade, str]:
    grade = Grade.NO
    for step in path:
        if type(step) is str and step != "-":
            grade = _grade_below(redactor, grade, step)
    return grade, "".join(pointer_step(str(step)) for step in path)


def _grade_below(redactor: Redactor, outer: Grade, name: str) -> Grade:
    """Return the grade of the field `name` in a container whose grade is `outer`.

    A field inherits one grade less, since a hidden record also has harmless fields, such as the id
    in `auth`.
    """
    own = redactor.grade(name)
    if outer is Grade.NO:
        return own if own >= Grade.LIKELY else Grade.NO
    return max(own, Grade(outer - 1), Grade.MAYBE)


def _private_grade(redactor: Redactor, name: str) -> Grade:
    return max(redactor.grade(name), Grade.LIKELY)


def _hidden_scalars(redactor: Redactor, pending: list[_Pending]) -> Iterator[tuple[Any, Grade]]:
    """Yield each hidden text or number with its grade. The list grows as containers are opened."""
    seen: set[int] = set()
    for value, grade, pointer in pending:
        if type(value) in _SCALARS:
            is_allowed = redactor.needs_paths and redactor.is_allowed(pointer)
            if grade and not is_allowed and is_printable(value):
                yield value, grade
        elif id(value) not in seen and len(pending) < MAX_NODES:
            seen.add(id(value))
            with contextlib.suppress(Exception):  # A property of the user's may raise.
                pending += _inner_values(redactor, value, grade, pointer)


def _inner_values(redactor: Redactor, value: Any, grade: Grade, pointer: str) -> list[_Pending]:
    """Return the values directly inside this one that may be secrets, or may hold some."""
    cls: type = type(value)
    if is_concealed(value):
        return [(value[CONCEALED], max(grade, Grade.LIKELY), pointer)]
    if (cls is list or cls is dict) and len(value) > MAX_NODES:
        return []
    if cls is list:
        return [] if is_vector(value) else _list_items(redactor, value, grade, pointer)
    if cls is dict and has_text_keys(value):
        fields = []
        for name, item in conceal(redactor.grade, value).items():
            item_grade = _grade_below(redactor, grade, name)
            if item_grade or type(item) not in _SCALARS:
                item_pointer = pointer + pointer_step(name) if redactor.needs_paths else ""
                fields.append((item, item_grade, item_pointer))
        return fields
    if hasattr(cls, "get_secret_value"):
        return [(value.get_secret_value(), Grade.SURE, "")]
    if isinstance(value, bytes):
        return [(value.decode(), grade, pointer)] if grade else []
    if value is NOT_SHOWN:
        return []
    private: list[_Pending] = []
    for name, default in private_fields(cls).items():
        item, item_grade = getattr(value, name), _private_grade(redactor, name)
        # A library's class may keep a constant, such as a message's kind, in a private field.
        is_constant = type(item) is str and item == default
        if not is_constant or _is_recognizable(item, item_grade):
            private.append((item, item_grade, ""))
    return [(view(value), grade, pointer), *private]


def _list_items(redactor: Redactor, items: list[Any], grade: Grade, pointer: str) -> list[_Pending]:
    """Return the items of a list that may be secrets, or may hold some."""
    if not (grade or redactor.needs_paths) and {dict}.issuperset(map(type, items)):
        # The dicts of a long history all have the same few keys, so those are checked only once.
        names = tuple(set().union(*items))
        if not _may_name_a_secret(redactor, names):
            cells = list(itertools.chain.from_iterable(map(dict.values, items)))
            if _SCALARS.issuperset(map(type, cells)):
                return []
            return [(cell, grade, "") for cell in cells if type(cell) not in _SCALARS]
    items = conceal(redactor.grade, items)
    if not grade and _SCALARS.issuperset(map(type, items)):
        return []
    return [(item, grade, f"{pointer}/{index}") for index, item in enumerate(items)]


def _may_name_a_secret(redactor: Redactor, names: tuple[Any, ...]) -> bool:
    return may_hold_name_and_value(names) or any(redactor.is_secret(str(name)) for name in names)


def is_printable(value: Any) -> bool:
    """Return whether `value` is a text or a number that another text may repeat."""
    cls = type(value)
    return cls is str or cls is float or (cls is int and value.bit_length() < _MAX_INT_BITS)


def is_vector(value: Any) -> bool:
    """Return whether `value` is a list of floats. An embedding's numbers say nothing singly."""
    return type(value) is list and {float}.issuperset(map(type, value))


def is_distinctive(value: str | float, is_part: bool = False) -> bool:
    """Return whether a hidden value is rare enough for its copies in a prompt to be hidden.

    Args:
        value: The hidden value.
        is_part: True if the value is only one part of a hidden container. Such a part is often a
            label like `tool_use` or `admin`, which says nothing by itself.
    """
    text = str(value)
    if len(text) < _SHORTEST_SECRET or text in (HIDDEN, EXCLUDED):
        return False
    if is_part and _LABEL.fullmatch(text):
        return False
    return not text_values.is_placeholder_or_common_word(text)


def _is_recognizable(value: str | int, grade: Grade) -> bool:
    """Return whether hiding every copy of a hidden value would leave ordinary text alone."""
    value = str(value)
    if len(value) < _SHORTEST_SECRET or value in (HIDDEN, EXCLUDED):
        return False
    if grade is Grade.SURE:
        return not text_values.is_placeholder_or_common_word(value)
    last_word = value[-256:].rpartition(" ")[2]  # A header starts with a word like "Bearer".
    if grade is Grade.LIKELY and value.count(" ") <= 1:
        if "://" in value:  # A link is a secret only if a part of it cannot be guessed.
            return any(map(text_values.looks_random, re.split("[/?&=#]", value[:2048])))
        return text_values.looks_like_password(last_word)
    return value.count(" ") <= 1 and text_values.looks_random(last_word)
