"""Asks an expression of a state that may not be known everywhere."""

from __future__ import annotations

import ast
import enum
from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from burr_core import Condition, State, safe_expr
from burr_core.serde.type_names import DEFAULT
from burr_otel.analysis.shown_numbers import as_number
from burr_otel.history.gaps import Cause, Gap, GapKind
from burr_otel.history.patches import Path, is_excluded
from burr_otel.history.state_builder import KnownState
from burr_otel.history.unknown_values import NotKnown, UnknownValue
from burr_otel.notation.trees import path_as_pointer


class Truth(enum.IntEnum):
    """In this order, `and` is the least of its parts and `or` the greatest."""

    NO = 0
    UNASKABLE = 1
    """A key is missing, or a value is of another type. It is no match, even under `not`."""
    UNKNOWN = 2
    YES = 3


class Evaluation(NamedTuple):
    """The result of asking a `Question` of one state."""

    truth: Truth
    gap: Gap | None = None
    """Why the truth is `UNKNOWN`."""
    error: str = ""
    """What went wrong, if the truth is `UNASKABLE`."""


class _Record(dict[str, Any]):
    """Spans show a model as an object, so `order.currency` works as it does in a condition."""

    def __getattribute__(self, name: str) -> Any:
        return self[name]

    def __getitem__(self, key: str) -> Any:
        return _usable(dict.__getitem__(self, key))


class _List(list[Any]):
    def __getitem__(self, index: Any) -> Any:
        return _usable(super().__getitem__(index))


def _usable(value: Any) -> Any:
    """Refused as soon as it is named, since `is None` would not ask it."""
    return value._refuse() if type(value) is UnknownValue else value


class Question:
    """A `safe_expr`. Raises ValueError if the text is not one."""

    def __init__(self, source: str) -> None:
        self.source = source
        try:
            safe_expr(source.strip())
            self._tree = ast.parse(source.strip(), mode="eval").body
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise ValueError(
                f"{source!r} is not an expression ({getattr(error, 'msg', 'too deep')}). Write it "
                'as in Python, such as order["currency"] == "JPY". In a shell, quote it.'
            ) from None
        self.keys = _names(self._tree)
        self._parts: dict[ast.expr, tuple[Condition, set[str]]] = {}

    def ask(self, state: KnownState) -> Evaluation:
        return self._ask(self._tree, state)

    def _ask(self, node: ast.expr, state: KnownState) -> Evaluation:
        if isinstance(node, ast.BoolOp):
            pick = min if isinstance(node.op, ast.And) else max
            return pick((self._ask(part, state) for part in node.values), key=attrgetter("truth"))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            operand = self._ask(node.operand, state)
            opposites = {Truth.YES: Truth.NO, Truth.NO: Truth.YES}
            return operand._replace(truth=opposites.get(operand.truth, operand.truth))
        if node not in self._parts:
            self._parts[node] = safe_expr(ast.unparse(node)), _names(node)
        condition, keys = self._parts[node]
        try:
            values = {key: _top_level(state, key) for key in keys}
            return Evaluation(Truth.YES if condition.resolver(State(values)) else Truth.NO)
        except NotKnown as unknown:
            return Evaluation(Truth.UNKNOWN, unknown.gap)
        except KeyError as error:
            return Evaluation(Truth.UNASKABLE, error=f"there is no key {error}")
        except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
            return Evaluation(Truth.UNASKABLE, error=str(error))


def _names(tree: ast.expr) -> set[str]:
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in called}


def _top_level(state: KnownState, key: str) -> Any:
    gaps = state.gaps.get(key, {})
    if gap := gaps.get((key,)) or (key not in state.values and state.lacks_keys):
        raise NotKnown(gap)
    return _usable(_guarded(state.values[key], (key,), gaps, state.types))


def _guarded(value: Any, place: Path, gaps: Mapping[Path, Gap], types: Mapping[str, str]) -> Any:
    if place in gaps:
        return UnknownValue(gaps[place])
    if type(value) is dict:
        return _Record({key: _guarded(v, (*place, key), gaps, types) for key, v in value.items()})
    if type(value) is list:
        return _List(_guarded(item, (*place, n), gaps, types) for n, item in enumerate(value))
    if type(value) is str and is_excluded(value):
        return UnknownValue(Gap.of_key(GapKind.KEY_EXCLUDED, str(place[0])))
    if type(value) is str and types:
        type_name = types.get(path_as_pointer(place))
        if type_name == DEFAULT:  # Only the class knows this private value.
            gap = Gap.of_key(GapKind.KEY_UNKNOWN, str(place[0]), cause=Cause.PRIVATE_FIELD)
            return UnknownValue(gap)
        return as_number(value, type_name)
    return value
