"""Holds the options that say what a conversation may do when it is run again, such as `--live`."""

from __future__ import annotations

import dataclasses
import inspect
import ipaddress
import multiprocessing
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from burr_core.state.copies import own_copy
from burr_core.visibility.external import ExternalCall, marked_names
from burr_otel.history.call_answers import CallRecord
from burr_otel.history.live_values import annotations_of
from burr_otel.reading import TraceError
from burr_otel.reading.suggestions import did_you_mean
from burr_otel.replay.overrides import validation_text

_MODELS = "models"
_ALL = "all"
_DOMAIN_NAME = re.compile(r"localhost|[a-z0-9_-]+(\.[a-z0-9_-]+)+")


class CallLimit:
    """A limit on live model calls. The processes that are started with it share its count."""

    def __init__(self, maximum: int) -> None:
        self.maximum = maximum
        self._count = multiprocessing.get_context("spawn").Value("q", 0)

    @property
    def count(self) -> int:
        """How many calls have been made. This takes no lock, which a killed process may hold."""
        return int(self._count.get_obj().value)

    def take_one(self) -> bool:
        """Count one call and return True, or return False if the limit has been reached."""
        with self._count.get_lock():
            if self._count.value >= self.maximum:
                return False
            self._count.value += 1
        return True


class CallOptions:
    """Which calls are made for real, and which get an answer from the user.

    Args:
        live: Marked functions, hosts, `models` or `all`.
        answers: What marked functions return when the record has no answer, by name.
        guard: Whether side effects outside marked functions are stopped.
        records: The recorded calls. Their names are valid even if today's code is yet to define
            them.
        limit: The limit on live model calls, if there is one.
        asks_models: If False, as in a case, a model call that the record lacks is not made either.
        accepts_new_arguments: If True, a call with other arguments gets the most similar record's
            answer.

    Raises:
        TraceError: A name is unknown, or is both live and given an answer.
    """

    def __init__(
        self,
        live: str | Iterable[str],
        answers: Mapping[str, Any],
        guard: bool,
        records: Collection[CallRecord],
        *,
        limit: CallLimit | None = None,
        asks_models: bool = True,
        accepts_new_arguments: bool = False,
    ) -> None:
        live_names = [live] if isinstance(live, str) else list(live)
        self.limit = limit
        self.asks_models = asks_models
        self.accepts_new_arguments = accepts_new_arguments
        self.is_all_live = _ALL in live_names
        self.is_guarded = guard and not self.is_all_live
        self._are_models_live = _MODELS in live_names
        self._live_functions: set[str] = set()
        self._live_hosts: set[str] = set()
        self._answers = dict(answers)

        functions = marked_names | {call["function"] for call in records if "kind" not in call}
        hosts = {call["host"] for call in records if call.get("host")}
        for name in live_names:
            if name in functions:
                self._live_functions.add(name)
            elif name not in (_ALL, _MODELS):
                self._live_hosts.add(_host_named(name, functions, hosts))
        for name in self._answers:
            if name not in functions:
                hint = did_you_mean(name, functions) or _known_functions(functions)
                raise TraceError(f"--answer names {name!r}, which is no marked function.{hint}")
            if self.is_all_live or name in self._live_functions:
                raise TraceError(f"{name}() is live, so --answer cannot apply to it.")

    def is_live(self, kind: str, name: str, host: str | None) -> bool:
        """Return whether the user asked for a call to be made for real, whatever is recorded."""
        if self.is_all_live:
            return True
        if kind == "function":
            return name in self._live_functions
        return host in self._live_hosts or (kind == "model" and self._are_models_live)

    def has_answer(self, call: ExternalCall) -> bool:
        """Return whether the user gave an answer for this call's function."""
        return call.kind == "function" and call.name in self._answers

    def answer(self, call: ExternalCall) -> Any:
        """Return a copy of the user's answer. For a generator, that is the list of its items.

        A dict becomes the model or the dataclass that the function is annotated to return.

        Raises:
            ValueError: The answer does not fit the function.
        """
        value = own_copy({"": self._answers[call.name]})[""]
        function = call.function
        if is_generator(function):
            if type(value) is not list:
                raise ValueError("it is a generator, so give a list of its items")
            return value
        cls: Any = annotations_of(function).get("return")
        if type(value) is not dict or not isinstance(cls, type):
            return value
        try:
            if hasattr(cls, "model_validate"):
                return cls.model_validate(value)
            if dataclasses.is_dataclass(cls):
                return cls(**value)
        except (TypeError, ValueError) as error:
            raise ValueError(validation_text(error)) from None
        return value


def is_generator(function: Callable[..., Any]) -> bool:
    """Return whether `function` is a generator function, be it sync or async."""
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def advice_for_host(host: str) -> str:
    """Return the sentences that say how to get past a stopped request to `host`."""
    name = host if _looks_like_a_host(host) else f"http://{host}"
    return (
        f"--live {name} really sends every request to that host, even a payment. To allow or to "
        "answer only this one, make it in a function that is marked @trace(external=True)."
    )


def _host_named(name: str, functions: set[str], recorded_hosts: set[str]) -> str:
    """Return the host that an argument of `--live` names, since it names nothing else."""
    if name in recorded_hosts:
        return name
    if "://" in name:
        try:
            host = urlsplit(name).hostname
        except ValueError:
            host = None
        if not host:
            raise TraceError("--live was given a URL that has no host.")
        return host
    if _looks_like_a_host(name):
        return name
    known_names = [*sorted(functions), *sorted(recorded_hosts), _MODELS, _ALL]
    hint = did_you_mean(name, known_names) or _known_functions(functions)
    raise TraceError(
        f"--live takes a marked function, a host name, {_MODELS} or {_ALL}, and {name!r} is none "
        f"of those.{hint}"
    )


def _known_functions(functions: set[str]) -> str:
    """Return the sentences that list the marked functions, with a space before them."""
    advice = " A function is known once the agent's module has imported it."
    if not functions:
        return advice
    return f" The marked functions are {', '.join(sorted(functions))}.{advice}"


def _looks_like_a_host(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return _DOMAIN_NAME.fullmatch(name) is not None
    return True
