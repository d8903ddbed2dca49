"""Finds the texts that the user's rules hide in a state, so that a prompt does not show them.

An action builds its prompt from the state and the inputs. A value that `exclude` names there, or
that the user's `redact` function hides because of its path, has neither that name nor that path in
the prompt. So the prompt is searched for the value itself.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from burr_core.serde.placeholders import MAX_NODES
from burr_core.state.diff import MAX_DEPTH
from burr_core.state.mirror import has_text_keys
from burr_otel.notation.markers import MAX_SPACES_IN_SECRET
from burr_otel.notation.text import pointer_step
from burr_otel.notation.trees import Path, path_as_pointer, walk
from burr_otel.payload.redact.copied_secrets import is_distinctive, is_printable, is_vector
from burr_otel.payload.redact.redactor import Redactor
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.redact.state_follower import user_values
from burr_otel.payload.view.objects import view

# A `redact` function that changes a value under this pointer too does not depend on the path.
_POINTER_IN_PROMPT = "/messages/0/content"


def settings_for_calls(
    settings: Settings, hidden_texts: Iterable[str], sources: Iterable[Mapping[str, Any]]
) -> Settings:
    """Return settings that also hide every copy of a value which is hidden in `sources`.

    Args:
        settings: The app's settings.
        hidden_texts: The texts that are hidden for their names, or for being private.
        sources: States and inputs, in which `exclude` and the `redact` function are tried.
    """
    texts = hidden_by_path(settings, sources).union(hidden_texts)
    if not texts:
        return settings
    # A tool's result is often JSON or a `repr`, in which the text has its line breaks escaped.
    # Such a result may be quoted inside JSON once more.
    for _ in range(2):
        for text in list(texts):
            texts |= {repr(text)[1:-1], json.dumps(text)[1:-1]}
            texts.add(json.dumps(text, ensure_ascii=False)[1:-1])
    return replace(settings, redactor=settings.redactor.with_more_secrets(texts))


def hidden_by_path(settings: Settings, sources: Iterable[Mapping[str, Any]]) -> set[str]:
    """Return the texts that `exclude` or a `redact` function hides in these states and inputs."""
    texts = set()
    for source in sources if settings.hides_by_path else ():
        for path, value, is_excluded in _scalars_to_check(settings, user_values(dict(source))):
            is_hidden = is_excluded or _is_hidden_only_here(settings.redactor, path, value)
            if is_hidden and is_distinctive(value, is_part=is_excluded):
                texts.add(str(value))
    return texts


def _scalars_to_check(
    settings: Settings, source: Mapping[str, Any]
) -> Iterator[tuple[Path, Any, bool]]:
    """Yield each text or number that may be hidden, with its path and whether it is excluded."""
    # Each value comes with what remains of the patterns that match its path so far.
    pending: list[tuple[Path, Any, list[tuple[str, ...]]]]
    pending = [((), source, list(settings.excluded))]
    for path, value, patterns in pending:
        is_excluded = () in patterns
        if type(value) not in (str, list) and not (type(value) is dict and has_text_keys(value)):
            value = view(value)
        if is_printable(value):
            yield path, value, is_excluded
        elif type(value) in (list, dict) and not is_vector(value):
            if len(path) > MAX_DEPTH or len(value) > MAX_NODES or len(pending) > MAX_NODES:
                continue
            for key, item in value.items() if type(value) is dict else enumerate(value):
                inner_patterns = patterns
                if patterns and not is_excluded:
                    step = pointer_step(str(key))[1:]
                    inner_patterns = [one[1:] for one in patterns if fnmatchcase(step, one[0])]
                if inner_patterns or settings.redactor.functions:
                    pending.append(((*path, key), item, inner_patterns))


def _is_hidden_only_here(redactor: Redactor, path: Path, value: Any) -> bool:
    """Return whether a `redact` function changes `value` at `path`, and not so in a prompt."""
    for function in redactor.functions:
        with contextlib.suppress(Exception):  # A value for which the function raises is hidden.
            here = function(path_as_pointer(path), value)
            if here == value or here == function(_POINTER_IN_PROMPT, value):
                continue
        return True
    return False


def has_long_secret(redactor: Redactor, value: Any) -> bool:
    """Return whether JSON data repeats a known secret that is longer than a few words.

    A replay takes the marker in a recorded text for at most a few words, unless it is told this.
    """
    long_secrets = [one for one in redactor.secrets if one.count(" ") > MAX_SPACES_IN_SECRET]
    texts = (item for _, item in walk(value) if type(item) is str)
    return bool(long_secrets) and any(secret in text for text in texts for secret in long_secrets)
