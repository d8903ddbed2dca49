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

from burr_otel.notation.markers import MAX_SPACES_IN_SECRET
from burr_otel.notation.text import pointer_step
from burr_otel.notation.trees import Path, path_as_pointer, walk
from burr_otel.payload.redact.copied_secrets import is_distinctive
from burr_otel.payload.redact.redactor import NoRedactor, Redactor
from burr_otel.payload.redact.renderer import Renderer, as_plain_json
from burr_otel.payload.redact.settings import Settings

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
    texts = set(hidden_texts)
    if settings.excluded or settings.redactor.functions:
        for source in sources:
            texts.update(_hidden_by_path(settings, source))
    if not texts:
        return settings
    # A tool's result is often JSON or a `repr`, in which the text has its line breaks escaped.
    for text in list(texts):
        texts |= {repr(text)[1:-1], json.dumps(text)[1:-1]}
        texts.add(json.dumps(text, ensure_ascii=False)[1:-1])
    return replace(settings, redactor=settings.redactor.with_more_secrets(texts))


def _hidden_by_path(settings: Settings, values: Mapping[str, Any]) -> Iterator[str]:
    plain = as_plain_json(Renderer(NoRedactor()).render(dict(values)))
    for path, value in walk(plain):
        if type(value) not in (str, int):
            continue
        if any(_is_within(path, pattern) for pattern in settings.excluded):
            if is_distinctive(value, is_part=True):
                yield str(value)
        elif is_distinctive(value) and _is_hidden_only_here(settings.redactor, path, value):
            yield str(value)


def _is_within(path: Path, pattern: tuple[str, ...]) -> bool:
    steps = (pointer_step(str(key))[1:] for key in path)
    return len(path) >= len(pattern) and all(map(fnmatchcase, steps, pattern))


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
