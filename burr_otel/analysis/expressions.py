"""This module evaluates a user's expression on a state that may be only partly known.

A state that is rebuilt from spans can have gaps, such as a redacted or truncated value. Each such
place gets an `UnknownValue`, which raises `UnknownValueUsed` when the expression uses it. The
operands of `and`, `or` and `not` are evaluated separately, so that `known or unknown` can still be
true.
"""

from __future__ import annotations

import ast
import enum
from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from burr_core import Condition, State, safe_expr
from burr_core.serde.type_names import DEFAULT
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


class Evaluation(NamedTuple):
    """The result of evaluating an `Expression` on one state."""

    truth: Truth
    gap: Gap | None = None
    """Why the truth is `UNKNOWN`."""
    error: str = ""
    """What went wrong, if the truth is `ERROR`."""


class Expression:
    """A `safe_expr` over the keys of a state, such as `amount > 100`.

    Raises:
        ValueError: `source` is not an expression, or uses something that `safe_expr` forbids.
    """

    def __init__(self, source: str) -> None:
        self.source = source
        try:
            safe_expr(source.strip())
            self._tree = ast.parse(source.strip(), mode="eval").body
        except (SyntaxError, RecursionError, MemoryError) as error:
            reason = getattr(error, "msg", "too deep")
            raise ValueError(
                f"{source!r} is not an expression ({reason}). Write it as in Python, such as "
                'order["currency"] == "JPY". In a shell, quote it.'
            ) from None
        self.keys = _keys_read_by(self._tree)
        """The top-level keys of the state that the expression reads."""
        self._compiled_operands: dict[ast.expr, tuple[Condition, set[str]]] = {}

    def evaluate(self, state: RebuiltState) -> Evaluation:
        """Return whether `state` satisfies the expression, or why that cannot be decided."""
        return self._evaluate(self._tree, state)

    def _evaluate(self, node: ast.expr, state: RebuiltState) -> Evaluation:
        if isinstance(node, ast.BoolOp):
            combine = min if isinstance(node.op, ast.And) else max
            operands = (self._evaluate(operand, state) for operand in node.values)
            return combine(operands, key=attrgetter("truth"))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            operand = self._evaluate(node.operand, state)
            return operand._replace(truth=_NEGATIONS.get(operand.truth, operand.truth))
        return self._evaluate_operand(node, state)

    def _evaluate_operand(self, node: ast.expr, state: RebuiltState) -> Evaluation:
        if node not in self._compiled_operands:
            self._compiled_operands[node] = safe_expr(ast.unparse(node)), _keys_read_by(node)
        condition, keys = self._compiled_operands[node]
        try:
            values = {key: _read_key(state, key) for key in keys}
            return Evaluation(Truth.YES if condition.resolver(State(values)) else Truth.NO)
        except UnknownValueUsed as unknown:
            return Evaluation(Truth.UNKNOWN, unknown.gap)
        except KeyError as error:
            return Evaluation(Truth.ERROR, error=f"there is no key {error}")
        except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
            return Evaluation(Truth.ERROR, error=str(error))


def _keys_read_by(tree: ast.expr) -> set[str]:
    """Return the names in an expression, apart from those of the functions that it calls."""
    nodes = list(ast.walk(tree))
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in functions}


def _read_key(state: RebuiltState, key: str) -> Any:
    """Return the value of a top-level key, as an expression sees it.

    Raises:
        UnknownValueUsed: The value is unknown, or the key may be one that the spans lack.
        KeyError: The state is known not to have the key.
    """
    gaps = state.gaps.get(key, {})
    if gap := gaps.get((key,)):
        raise UnknownValueUsed(gap)
    if key not in state.values and state.keys_gap:
        raise UnknownValueUsed(state.keys_gap)
    return _require_known(_prepare(state.values[key], (key,), gaps, state.types))


def _prepare(value: Any, path: Path, gaps: Mapping[Path, Gap], types: Mapping[str, str]) -> Any:
    """Return a copy of the JSON `value` at `path`, with an `UnknownValue` at each unknown place."""
    if path in gaps:
        return UnknownValue(gaps[path])
    if type(value) is dict:
        return _Record(
            {key: _prepare(item, (*path, key), gaps, types) for key, item in value.items()}
        )
    if type(value) is list:
        return _List(
            _prepare(item, (*path, index), gaps, types) for index, item in enumerate(value)
        )
    if type(value) is str and is_exclusion_marker(value):
        return UnknownValue(Gap.of_key(GapKind.KEY_EXCLUDED, str(path[0])))
    if type(value) is str and types:
        type_name = types.get(path_as_pointer(path))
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
        return self[name]

    def __getitem__(self, key: str) -> Any:
        return _require_known(dict.__getitem__(self, key))


class _List(list[Any]):
    """A list that raises `UnknownValueUsed` when an unknown item is taken from it."""

    def __getitem__(self, index: Any) -> Any:
        return _require_known(super().__getitem__(index))
