"""Conditions on transitions. They are made of partials, so that a graph can be pickled."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from burr_core.action import expressions, purity
from burr_core.action.base import Function
from burr_core.errors import BurrError
from burr_core.state import State

Resolver = Callable[[State[Any]], Any]

# By suffix: how the condition's name spells it, and the test.
_COMPARISONS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "eq": ("==", operator.eq),
    "ne": ("!=", operator.ne),
    "lt": ("<", operator.lt),
    "lte": ("<=", operator.le),
    "gt": (">", operator.gt),
    "gte": (">=", operator.ge),
    "in": (" in ", lambda held, wanted: held in wanted),
    "notin": (" not in ", lambda held, wanted: held not in wanted),
    "contains": (" contains ", operator.contains),
    "is": (" is ", operator.is_),
    "isnot": (" is not ", operator.is_not),
}


def _all_compare(tests: list[tuple[str, str, Any]], state: State[Any]) -> bool:
    for key, suffix, wanted in tests:
        if not _COMPARISONS[suffix][1](state._values.get(key), wanted):
            return False
    return True


def _either(first: Resolver, second: Resolver, state: State[Any]) -> Any:
    return first(state) or second(state)


def _both(first: Resolver, second: Resolver, state: State[Any]) -> Any:
    return first(state) and second(state)


def _negate(resolver: Resolver, state: State[Any]) -> bool:
    return not resolver(state)


class Condition(Function):
    """Says whether a transition may be taken. Combine conditions with `|`, `&` and `~`."""

    KEY = "PROCEED"
    default: ClassVar[Condition]

    repeatable = False
    """False if it was made from a function of the user's, which may have effects."""
    errors: tuple[type[Exception], ...] = ()
    """Set by `on_error`, whose transition follows a failure only."""
    _expressions: tuple[tuple[str, bool], ...] = ()
    """The source of each expression in it, and whether that is a safe one."""

    def __init__(
        self,
        keys: list[str],
        resolver: Resolver,
        name: str | None = None,
        optional_keys: list[str] | None = None,
    ) -> None:
        self._keys = list(keys)
        self._resolver = resolver
        self._name = name

    @staticmethod
    def expr(expr: str) -> Condition:
        """Any Python expression over the state's keys. It is code: never take it from users."""
        return _expression(expr, safe=False)

    @staticmethod
    def safe_expr(expr: str) -> Condition:
        """An expression that can call only a few harmless built-ins."""
        return _expression(expr, safe=True)

    @staticmethod
    def lmda(resolver: Resolver, state_keys: list[str]) -> Condition:
        """Any function of the state. `state_keys` are the keys that it reads."""
        return Condition(state_keys, resolver, f"lmda_{getattr(resolver, '__name__', 'partial')}_")

    @classmethod
    def when(cls, /, **kwargs: Any) -> Condition:
        """All of `key=value` or `key__<suffix>=value`, as in `when(tries__lt=3)`.

        The suffixes are eq, ne, lt, lte, gt, gte, in, notin, contains, is and isnot.
        """
        tests, labels = [], []
        for argument, wanted in kwargs.items():
            key, separator, suffix = argument.rpartition("__")
            if not separator or suffix not in _COMPARISONS:
                key, suffix, label = argument, "eq", f"{argument}={wanted}"
            elif key:
                label = f"{key}{_COMPARISONS[suffix][0]}{wanted!r}"
            else:
                raise ValueError(f"when({argument}=...) needs a state key before the suffix.")
            tests.append((key, suffix, wanted))
            labels.append((key, label))
        name = ", ".join(label for _, label in sorted(labels, key=operator.itemgetter(0)))
        keys = list(dict.fromkeys(key for key, _, _ in tests))
        searched = [(key, False) for key, suffix, _ in tests if suffix == "contains"]
        return _made(keys, partial(_all_compare, tests), name, True, tuple(searched))

    def run(self, state: State[Any], **run_kwargs: Any) -> dict[str, Any]:
        for key in self._keys:
            if key not in state._values:
                raise ValueError(
                    f"Condition {self._name!r} reads {key!r}, which is not in the state. "
                    "Give it an initial value, or write it in an earlier action."
                )
        return {self.KEY: self._resolver(state)}

    def can_repeat(self, state: State[Any]) -> bool:
        """Whether asking it of this state calls no function of the user's and uses nothing up."""
        return self.repeatable and all(
            purity.is_harmless(*expression, state.get_all()) for expression in self._expressions
        )

    def catches(self, error: Exception) -> bool:
        """Return whether this is an `on_error` for that error, or for all in that group."""
        return matches_error(error, self._names_class_of)

    def _names_class_of(self, error: Exception) -> bool:
        named = [kind for kind in self.errors if isinstance(error, kind)]
        if isinstance(error, BurrError):  # mostly bugs, which `on_error(Exception)` would hide
            return any(issubclass(kind, BurrError) for kind in named)
        return bool(named)

    @property
    def reads(self) -> list[str]:
        return self._keys

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def resolver(self) -> Resolver:
        return self._resolver

    def _joined(self, other: object, symbol: str, join: Callable[..., Any]) -> Condition:
        if not isinstance(other, Condition):
            raise ValueError(f"`{symbol}` joins two conditions, and {other!r} is not one.")
        _refuse_on_error(symbol, self, other)
        return _made(
            self.reads + other.reads,
            partial(join, self.resolver, other.resolver),
            f"{self.name} {symbol} {other.name}",
            self.repeatable and other.repeatable,
            self._expressions + other._expressions,
        )

    def __or__(self, other: Condition) -> Condition:
        return self._joined(other, "|", _either)

    def __and__(self, other: Condition) -> Condition:
        return self._joined(other, "&", _both)

    def __invert__(self) -> Condition:
        _refuse_on_error("~", self)
        resolver = partial(_negate, self.resolver)
        return _made(self.reads, resolver, f"~{self.name}", self.repeatable, self._expressions)

    def __repr__(self) -> str:
        return f"condition: {self.name}"


def _refuse_on_error(symbol: str, *conditions: Condition) -> None:
    for condition in conditions:
        if condition.errors:
            raise ValueError(
                f"{condition.name} cannot be used with `{symbol}`. List all its errors in one "
                "on_error(), and test the state after the fallback."
            )


def _made(
    keys: list[str],
    resolver: Resolver,
    name: str,
    repeatable: bool,
    sources: tuple[tuple[str, bool], ...],
) -> Condition:
    condition = Condition(keys, resolver, name)
    condition.repeatable, condition._expressions = repeatable, sources
    return condition


def _expression(source: str, safe: bool) -> Condition:
    keys = list(expressions.compiled(source, safe)[1])
    return _made(keys, partial(expressions.evaluate, source, safe), source, True, ((source, safe),))


def are_error_types(kinds: tuple[object, ...]) -> bool:
    return all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds)


def members_of(error: BaseException) -> tuple[Any, ...]:
    """Return the errors in an exception group, or an empty tuple for any other error."""
    # On Python 3.10, groups come from the `exceptiongroup` package, so the name is compared.
    is_group = any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__)
    return tuple(getattr(error, "exceptions", ())) if is_group else ()


def matches_error(error: Exception, test: Callable[[Exception], bool]) -> bool:
    """Return whether `test` holds for the error or, if it is a group, for each of its members."""
    members = members_of(error)
    if members and all(matches_error(member, test) for member in members):
        return True
    return test(error)


def on_error(*errors: type[Exception]) -> Condition:
    """Take this transition when its action has failed with one of these, and has no retry left.

    With none given, any `Exception` counts. The runtime's own errors count only when named.
    """
    if not are_error_types(errors):
        raise ValueError(f"on_error() takes subclasses of Exception, not {errors!r}.")
    name = f"on_error({', '.join(kind.__name__ for kind in errors)})"
    condition = _made([], partial(_negate, default.resolver), name, True, ())
    condition.errors = errors or (Exception,)
    return condition


default = Condition.default = _made([], partial(_all_compare, []), "default", True, ())
when = Condition.when
expr = Condition.expr
safe_expr = Condition.safe_expr
lmda = Condition.lmda
