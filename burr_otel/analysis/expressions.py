"""This module evaluates a user's expression on a state that may be only partly known.

A state that is rebuilt from spans can have gaps, such as a redacted or truncated value. Each such
place gets an `UnknownValue`, which raises `UnknownValueUsed` when the expression uses it. The
operands of `and`, `or` and `not` are evaluated separately, so that `known or unknown` can still be
true.
"""

from __future__ import annotations

import ast
import enum
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from burr_core import State, safe_expr
from burr_core.action.limits import ValueTooLargeError
from burr_core.serde.type_names import DEFAULT
from burr_otel.analysis.expression_keys import KeyChecker, variables_in
from burr_otel.analysis.list_notes import ListNotes
from burr_otel.analysis.shown_numbers import as_number
from burr_otel.history.gaps import Gap, GapCause, GapKind
from burr_otel.history.patches import is_exclusion_marker
from burr_otel.history.state_builder import RebuiltState
from burr_otel.history.unknown_values import UnknownValue, UnknownValueUsed
from burr_otel.notation.trees import Path, path_as_pointer


class Truth(enum.IntEnum):
    """The outcome of an expression. In this order, `and` is the minimum and `or` the maximum."""

    NO = 0
    ERROR = 1
    """A key is missing, or a value has the wrong type. That is no match, even under `not`."""
    UNKNOWN = 2
    YES = 3


_NEGATIONS = {Truth.YES: Truth.NO, Truth.NO: Truth.YES}


class ExpressionSyntaxError(ValueError):
    """A text cannot be parsed as an expression."""


class Evaluation(NamedTuple):
    """The result of evaluating an `Expression` on one state."""

    truth: Truth
    gap: Gap | None = None
    """Why the truth is `UNKNOWN`."""


class Expression:
    """A `safe_expr` over the keys of a state, such as `amount > 100`.

    It remembers what went wrong on the states that it was evaluated on, for `warnings`.

    Args:
        source: The expression's text.
        subject: What warnings call the values that the expression reads.

    Raises:
        ExpressionSyntaxError: `source` is not an expression.
        ValueError: `source` uses something that `safe_expr` forbids.
    """

    def __init__(self, source: str, subject: str = "state") -> None:
        self.source = source
        self._subject = subject
        try:
            safe_expr(source.strip())
            self._tree = ast.parse(source.strip(), mode="eval").body
            self._operands = {node: _Operand(node) for node in _operands_of(self._tree)}
            self.key_checker = KeyChecker(self._tree)
        except (SyntaxError, RecursionError, MemoryError) as error:
            reason = getattr(error, "msg", "too deep")
            raise ExpressionSyntaxError(
                f"{source!r} is not an expression ({reason}). Write it as in Python, such as "
                'order["currency"] == "JPY".'
            ) from None
        self.keys = {variable.id for variable in variables_in(self._tree)}
        """The top-level keys of the state that the expression reads."""

    def evaluate(self, state: RebuiltState, notes: ListNotes | None = None) -> Evaluation:
        """Return whether `state` satisfies the expression, or why that cannot be decided.

        Args:
            state: The state.
            notes: What is known of its lists, if the same state was evaluated at an earlier step.

        Raises:
            ValueError: The expression would build a huge value.
        """
        notes = notes or ListNotes()
        self.key_checker.look_in(state, notes)
        try:
            return self._evaluate(self._tree, state, notes)
        except ValueTooLargeError as error:
            raise ValueError(f"The expression {self.source} is refused: {error}") from None

    @property
    def seems_right(self) -> bool:
        """Whether each key has been in some state, and each operand has worked on some state."""
        operands = self._operands.values()
        return self.key_checker.has_seen_all and all(operand.has_worked for operand in operands)

    def warnings(self) -> list[str]:
        """Return the signs of a mistake that the states so far have given."""
        problems = self.key_checker.missing_keys(self._subject)
        if not problems:  # A missing key is the better explanation of an operand that fails.
            for operand in self._operands.values():
                if operand.error is not None and not operand.has_worked:
                    problems.append(
                        f"{operand.source} failed on every {self._subject}: {operand.error}."
                    )
        return [f"In the expression {self.source}, {problem}" for problem in problems]

    def _evaluate(self, node: ast.expr, state: RebuiltState, notes: ListNotes) -> Evaluation:
        if isinstance(node, ast.BoolOp):
            combine = min if isinstance(node.op, ast.And) else max
            operands = (self._evaluate(operand, state, notes) for operand in node.values)
            return combine(operands, key=attrgetter("truth"))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            operand = self._evaluate(node.operand, state, notes)
            return operand._replace(truth=_NEGATIONS.get(operand.truth, operand.truth))
        return self._operands[node].evaluate(state, notes)


class _Operand:
    """A part of an expression that is not itself an `and`, an `or` or a `not`."""

    def __init__(self, node: ast.expr) -> None:
        self.source = ast.unparse(node)
        self._condition = safe_expr(self.source)
        self._keys = sorted({variable.id for variable in variables_in(node)})
        self.has_worked = False
        """Whether some state has given no error."""
        self.error: str | None = None
        """The first of its errors in alphabetical order, so the order of the apps has no effect."""

    def evaluate(self, state: RebuiltState, notes: ListNotes) -> Evaluation:
        try:
            values = {key: _read_key(state, key, notes) for key in self._keys}
            holds = self._condition.resolver(State(values))
            evaluation = Evaluation(Truth.YES if holds else Truth.NO)
        except UnknownValueUsed as unknown:
            evaluation = Evaluation(Truth.UNKNOWN, unknown.gap)
        except ValueTooLargeError:
            raise
        except KeyError as error:
            return self._fail(f"there is no key {error}")
        except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
            return self._fail(str(error))
        self.has_worked = True
        return evaluation

    def _fail(self, error: str) -> Evaluation:
        self.error = min(error, self.error or error)
        return Evaluation(Truth.ERROR)


def _operands_of(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BoolOp):
        for value in node.values:
            yield from _operands_of(value)
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield from _operands_of(node.operand)
    else:
        yield node


def _read_key(state: RebuiltState, key: str, notes: ListNotes) -> Any:
    """Return the value of a top-level key, as an expression sees it.

    Raises:
        UnknownValueUsed: The value is unknown, or the key may be one that the spans lack.
        KeyError: The state is known not to have the key.
    """
    if gap := state.gaps.get(key, {}).get((key,)):
        raise UnknownValueUsed(gap)
    if key not in state.values and state.keys_gap:
        raise UnknownValueUsed(state.keys_gap)
    return _require_known(_prepare(state.values[key], (key,), state, notes))


def _prepare(value: Any, path: Path, state: RebuiltState, notes: ListNotes) -> Any:
    """Return a copy of the JSON `value` at `path`, with an `UnknownValue` at each unknown place."""
    gaps = state.gaps.get(str(path[0]), {})
    if path in gaps:
        return UnknownValue(gaps[path])
    if type(value) is dict:
        return _Record(
            {key: _prepare(item, (*path, key), state, notes) for key, item in value.items()}
        )
    if type(value) is list:
        prepared = notes.on(path, value).setdefault("prepared", _List())
        for index in range(len(prepared), len(value)):
            prepared.append(_prepare(value[index], (*path, index), state, notes))
        return prepared
    if type(value) is str and is_exclusion_marker(value):
        return UnknownValue(Gap.of_key(GapKind.KEY_EXCLUDED, str(path[0])))
    if type(value) is str and state.types:
        type_name = state.types.get(path_as_pointer(path))
        if type_name == DEFAULT:  # Only the class knows this private value.
            gap = Gap.of_key(GapKind.KEY_UNKNOWN, str(path[0]), cause=GapCause.PRIVATE_FIELD)
            return UnknownValue(gap)
        return as_number(value, type_name)
    return value


def _require_known(value: Any) -> Any:
    """Return `value`, or raise `UnknownValueUsed` if it is an `UnknownValue`.

    The check happens as soon as the expression names the value, because `is None` calls no method
    that could raise.
    """
    return value._refuse() if type(value) is UnknownValue else value


class _Record(dict[str, Any]):
    """A dict whose keys are also attributes.

    Spans show a model as a JSON object, and `order.currency` must work as it does in a condition.
    """

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":  # `isinstance` asks for it, and an expression may not.
            return _Record
        return self[name]

    def __getitem__(self, key: str) -> Any:
        return _require_known(dict.__getitem__(self, key))


class _List(list[Any]):
    """A list that raises `UnknownValueUsed` when an unknown item is taken from it."""

    def __getitem__(self, index: Any) -> Any:
        return _require_known(super().__getitem__(index))
