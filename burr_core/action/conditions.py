"""Conditions, which decide whether a transition of the graph is taken.

`when`, `expr`, `safe_expr` and `lmda` make conditions on the state, and `on_error` makes one that
applies after an action fails. They are built from `functools.partial` and module-level functions,
and never from closures, so that a graph can be pickled.
"""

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
"""A function that takes the state and returns a true value if the condition holds."""

# Each suffix that `when` accepts maps to its symbol in the condition's name and to its test.
_COMPARISONS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "eq": ("==", operator.eq),
    "ne": ("!=", operator.ne),
    "lt": ("<", operator.lt),
    "lte": ("<=", operator.le),
    "gt": (">", operator.gt),
    "gte": (">=", operator.ge),
    "in": (" in ", lambda value, collection: value in collection),
    "notin": (" not in ", lambda value, collection: value not in collection),
    "contains": (" contains ", operator.contains),
    "is": (" is ", operator.is_),
    "isnot": (" is not ", operator.is_not),
}


def _all_comparisons_hold(comparisons: list[tuple[str, str, Any]], state: State[Any]) -> bool:
    for key, suffix, operand in comparisons:
        _, compare = _COMPARISONS[suffix]
        if not compare(state._values.get(key), operand):
            return False
    return True


def _either_holds(first: Resolver, second: Resolver, state: State[Any]) -> Any:
    return first(state) or second(state)


def _both_hold(first: Resolver, second: Resolver, state: State[Any]) -> Any:
    return first(state) and second(state)


def _negate(resolver: Resolver, state: State[Any]) -> bool:
    return not resolver(state)


class Condition(Function):
    """A test on the state that decides whether a transition may be taken.

    Make one with `when`, `expr`, `safe_expr` or `lmda`, and combine them with `|`, `&` and `~`.

    Args:
        keys: The state keys that the condition reads. All must be in the state when it runs.
        resolver: A function that takes the state and returns whether the condition holds.
        name: The label that pictures, spans and error messages show.
        optional_keys: Ignored. It is accepted because Apache Burr's constructor has it.
    """

    KEY = "PROCEED"
    """The key under which `run` returns its answer."""
    default: ClassVar[Condition]
    """The condition that always holds."""

    repeatable = False
    """False if the condition was made from a user's function, which may have side effects."""
    errors: tuple[type[Exception], ...] = ()
    """The exception classes that an `on_error` condition catches. Other conditions have none."""
    _expressions: tuple[tuple[str, bool], ...] = ()
    """The expressions that `can_repeat` checks, each as (source, whether it is a `safe_expr`)."""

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
        """Make a condition from any Python expression, as in `expr("len(history) > 3")`.

        Args:
            expr: The expression, whose variables are state keys. It is passed to `eval`, so never
                take it from an untrusted source.

        Raises:
            SyntaxError: The text is not a Python expression.
        """
        return _condition_from_expression(expr, safe=False)

    @staticmethod
    def safe_expr(expr: str) -> Condition:
        """Make a condition from a restricted Python expression.

        Args:
            expr: The expression. It may use state keys, literals, indexing, attributes that do not
                start with `__`, arithmetic, comparisons and a few harmless built-ins such as `len`.

        Raises:
            SyntaxError: The text is not a Python expression.
            ValueError: The expression uses something that is not allowed.
        """
        return _condition_from_expression(expr, safe=True)

    @staticmethod
    def lmda(resolver: Resolver, state_keys: list[str]) -> Condition:
        """Make a condition from any function.

        Args:
            resolver: A function that takes the state and returns whether the condition holds.
            state_keys: The state keys that the function reads.
        """
        function_name = getattr(resolver, "__name__", "partial")
        return Condition(state_keys, resolver, f"lmda_{function_name}_")

    @classmethod
    def when(cls, /, **kwargs: Any) -> Condition:
        """Make a condition that holds if all the comparisons do, as in `when(ok=True, n__lt=3)`.

        Args:
            **kwargs: `key=value` tests a state key for equality. `key__<suffix>=value` uses another
                comparison: eq, ne, lt, lte, gt, gte, in, notin, contains, is or isnot.

        Raises:
            ValueError: A keyword has a suffix but no key, as `__lt` does.
        """
        comparisons = []
        keys_and_labels = []
        for keyword, operand in kwargs.items():
            key, separator, suffix = keyword.rpartition("__")
            if not separator or suffix not in _COMPARISONS:
                key, suffix = keyword, "eq"
                label = f"{keyword}={operand}"
            elif key:
                symbol, _ = _COMPARISONS[suffix]
                label = f"{key}{symbol}{operand!r}"
            else:
                raise ValueError(f"when({keyword}=...) needs a state key before the suffix.")
            comparisons.append((key, suffix, operand))
            keys_and_labels.append((key, label))

        keys_and_labels.sort(key=operator.itemgetter(0))
        name = ", ".join(label for _, label in keys_and_labels)
        keys = list(dict.fromkeys(key for key, _, _ in comparisons))
        # `contains` would consume an iterator, so `can_repeat` has to check the searched value.
        # A key on its own is an expression that reads that value.
        searched_keys = tuple((key, False) for key, how, _ in comparisons if how == "contains")
        resolver = partial(_all_comparisons_hold, comparisons)
        return _make_condition(keys, resolver, name, expression_sources=searched_keys)

    def run(self, state: State[Any], **run_kwargs: Any) -> dict[str, Any]:
        """Evaluate the condition on `state`, and return `{Condition.KEY: answer}`.

        Raises:
            ValueError: A key that the condition reads is not in the state.
        """
        for key in self._keys:
            if key not in state._values:
                raise ValueError(
                    f"Condition {self._name!r} reads {key!r}, which is not in the state. "
                    "Give it an initial value, or write it in an earlier action."
                )
        return {self.KEY: self._resolver(state)}

    def can_repeat(self, state: State[Any]) -> bool:
        """Return whether the condition can be evaluated on `state` without side effects.

        That is so if it calls no user's function and consumes no iterator. Tracing evaluates such
        conditions an extra time, to report which action comes next.
        """
        if not self.repeatable:
            return False
        for source, safe in self._expressions:
            if not purity.is_pure(source, safe, state.get_all()):
                return False
        return True

    def catches(self, error: Exception) -> bool:
        """Return whether this is an `on_error` condition that applies to `error`.

        It applies to an exception group if it applies to the group itself or to all its members.
        """
        return matches_error(error, self._lists_class_of)

    def _lists_class_of(self, error: Exception) -> bool:
        matching_classes = [cls for cls in self.errors if isinstance(error, cls)]
        if isinstance(error, BurrError):
            # The runtime's own errors mostly point to bugs, which `on_error(Exception)` would hide.
            return any(issubclass(cls, BurrError) for cls in matching_classes)
        return bool(matching_classes)

    @property
    def reads(self) -> list[str]:
        """Return the state keys that the condition reads."""
        return self._keys

    @property
    def name(self) -> str | None:
        """Return the condition's label, such as `n<3`."""
        return self._name

    @property
    def resolver(self) -> Resolver:
        """Return the function that evaluates the condition on a state."""
        return self._resolver

    def _combine(self, other: object, symbol: str, combiner: Callable[..., Any]) -> Condition:
        if not isinstance(other, Condition):
            raise ValueError(f"`{symbol}` joins two conditions, but {other!r} is not a condition.")
        _check_none_is_on_error(symbol, self, other)
        return _make_condition(
            self.reads + other.reads,
            partial(combiner, self.resolver, other.resolver),
            f"{self.name} {symbol} {other.name}",
            repeatable=self.repeatable and other.repeatable,
            expression_sources=self._expressions + other._expressions,
        )

    def __or__(self, other: Condition) -> Condition:
        return self._combine(other, "|", _either_holds)

    def __and__(self, other: Condition) -> Condition:
        return self._combine(other, "&", _both_hold)

    def __invert__(self) -> Condition:
        _check_none_is_on_error("~", self)
        return _make_condition(
            self.reads,
            partial(_negate, self.resolver),
            f"~{self.name}",
            repeatable=self.repeatable,
            expression_sources=self._expressions,
        )

    def __repr__(self) -> str:
        return f"condition: {self.name}"


def _check_none_is_on_error(symbol: str, *conditions: Condition) -> None:
    """Raise `ValueError` if an `on_error` condition is used with the operator `symbol`."""
    for condition in conditions:
        if condition.errors:
            raise ValueError(
                f"{condition.name} cannot be used with `{symbol}`. List all the errors in one "
                "on_error(), and test the state in the transitions that leave the fallback action."
            )


def _make_condition(
    keys: list[str],
    resolver: Resolver,
    name: str,
    repeatable: bool = True,
    expression_sources: tuple[tuple[str, bool], ...] = (),
) -> Condition:
    """Make a condition, and set the attributes that the public constructor does not take."""
    condition = Condition(keys, resolver, name)
    condition.repeatable = repeatable
    condition._expressions = expression_sources
    return condition


def _condition_from_expression(source: str, safe: bool) -> Condition:
    _, keys = expressions.compile_expression(source, safe)
    resolver = partial(expressions.evaluate, source, safe)
    return _make_condition(list(keys), resolver, source, expression_sources=((source, safe),))


def are_error_types(values: tuple[object, ...]) -> bool:
    """Return whether every one of `values` is `Exception` or a subclass of it."""
    return all(isinstance(value, type) and issubclass(value, Exception) for value in values)


def group_members(error: BaseException) -> tuple[Any, ...]:
    """Return the errors in an exception group, or an empty tuple for any other error."""
    # On Python 3.10, groups come from the `exceptiongroup` package, so the name is compared.
    if any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__):
        return tuple(getattr(error, "exceptions", ()))
    return ()


def matches_error(error: Exception, test: Callable[[Exception], bool]) -> bool:
    """Return whether `test` holds for the error or, if it is a group, for each of its members."""
    members = group_members(error)
    if members and all(matches_error(member, test) for member in members):
        return True
    return test(error)


def on_error(*errors: type[Exception]) -> Condition:
    """Make the condition for a transition that is taken when its action fails with no retry left.

    The action that such a transition leads to is called a fallback.

    Args:
        *errors: The exception classes to catch. With none, any `Exception` is caught. The runtime's
            own errors are caught only if `BurrError` or a subclass of it is listed.

    Raises:
        ValueError: An argument is not a subclass of `Exception`.
    """
    if not are_error_types(errors):
        raise ValueError(f"on_error() takes subclasses of Exception, not {errors!r}.")
    class_names = ", ".join(cls.__name__ for cls in errors)
    # The engine selects this transition with `catches`. As a test on the state, it is always false.
    never = partial(_negate, default.resolver)
    condition = _make_condition([], never, f"on_error({class_names})")
    condition.errors = errors or (Exception,)
    return condition


default = Condition.default = _make_condition([], partial(_all_comparisons_hold, []), "default")
when = Condition.when
expr = Condition.expr
safe_expr = Condition.safe_expr
lmda = Condition.lmda
