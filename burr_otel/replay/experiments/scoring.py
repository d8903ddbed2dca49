"""Loads the user's scorers, and calls them.

A scorer takes a `Conversation`, and returns a bool or a number. Higher is better.
It returns None for a conversation to which it does not apply.
"""

from __future__ import annotations

import contextlib
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsFloat

from burr_otel.export_rules import Settings
from burr_otel.history.unknown_values import UnknownValueUsed
from burr_otel.reading import TraceError
from burr_otel.replay.agent import import_by_name
from burr_otel.replay.coroutines import run_coroutine
from burr_otel.replay.experiments.scored_runs import Conversation
from burr_otel.shown_values import describe_error

Scorer = Callable[[Conversation], Any]
ScorerSources = Scorer | str | Iterable[Scorer | str] | Mapping[str, Scorer | str]


class Scorers:
    """The scorers of one experiment.

    Args:
        sources: Functions or their `module:function`, alone, in a list, or by the name to show.

    Raises:
        TraceError: A scorer cannot be imported or cannot take a conversation, or two share a name.
    """

    def __init__(self, sources: ScorerSources) -> None:
        self._scorers: dict[str, Scorer] = {}
        self._missing_counts = Counter[str]()
        self._has_scored: set[str] = set()
        self._silent: set[str] = set()
        """The scorers that have only returned None, or numbers that are not finite."""
        self._first_problems: dict[str, str] = {}
        if isinstance(sources, Mapping):
            self._scorers = {name: _load(source) for name, source in sources.items()}
            return
        if isinstance(sources, str) or callable(sources):
            sources = [sources]
        for source in dict.fromkeys(sources):
            scorer = _load(source)
            name = _name_of(source)
            if name in self._scorers:
                raise TraceError(f"Two scorers are called {name!r}. Rename one of them.")
            self._scorers[name] = scorer

    @property
    def names(self) -> list[str]:
        """The names of the scorers."""
        return list(self._scorers)

    def score(
        self,
        make_conversation: Callable[[], Conversation],
        get_settings: Callable[[], Settings],
        is_recording: bool,
    ) -> dict[str, float | None]:
        """Return each scorer's score for one run, or None where it is missing.

        Args:
            make_conversation: Returns the run. Each scorer gets its own, since it may edit that.
            get_settings: Gives the rules by which secrets are removed from a scorer's error.
            is_recording: Whether the run is the recorded one.

        Raises:
            TraceError: A scorer returned something other than a number for a recording. For a new
                run, which has been paid for, the score is missing instead.
        """
        scores: dict[str, float | None] = dict.fromkeys(self._scorers)
        for name, scorer in self._scorers.items():
            conversation = make_conversation()
            try:
                value = scorer(conversation)
                if inspect.iscoroutine(value):
                    value = run_coroutine(value)
                scores[name] = _as_number(value)
            except _NotANumber as error:
                problem = f"returned {error}, and must return a bool or a number."
                if is_recording:
                    raise TraceError(f"For {conversation.app_id}, {name}() {problem}") from None
            except UnknownValueUsed as unknown:
                problem = f"needs a value that is not known. {unknown}"
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # That of `pytest.fail` is no `Exception`.
                problem = f"raised {type(error).__name__}"
                with contextlib.suppress(UnknownValueUsed):  # The message may hold such a value.
                    problem = f"raised {describe_error(get_settings(), error)}"
            else:
                if scores[name] is not None:
                    self._has_scored.add(name)
                    self._silent.discard(name)
                elif name not in self._has_scored:
                    self._silent.add(name)
                continue
            self._missing_counts[name] += 1
            self._first_problems.setdefault(name, f"For {conversation.app_id}, it {problem}")
        return scores

    def take_warnings(self, runs: str) -> list[str]:
        """Return what went wrong with the scorers since the last call, for the named `runs`."""
        warnings = [
            f"{name}() gave no score for {count:,} of the {runs}. {self._first_problems[name]}"
            for name, count in self._missing_counts.items()
        ]
        warnings += [f"{name}() returned no number for any of the {runs}." for name in self._silent]
        self._missing_counts.clear()
        self._first_problems.clear()
        self._silent.clear()
        return warnings


class _NotANumber(Exception):
    """A scorer returned a value of another type. The message names that type."""


def _as_number(value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, str):
        raise _NotANumber("text")
    if not isinstance(value, SupportsFloat):
        raise _NotANumber(f"a {type(value).__name__}")
    number = float(value)
    return number if math.isfinite(number) else None


def _load(source: Scorer | str) -> Scorer:
    scorer: Any = source
    if isinstance(source, str):
        scorer = import_by_name(source, "A scorer", "scores:is_polite")
    try:
        inspect.signature(scorer).bind(None)
    except (TypeError, ValueError):
        message = f"The scorer {_name_of(source)} must be a function of one argument."
        raise TraceError(message) from None
    loaded: Scorer = scorer
    return loaded


def _name_of(source: Scorer | str) -> str:
    if isinstance(source, str):
        return source.rpartition(":")[2]
    return getattr(source, "__name__", type(source).__name__)
