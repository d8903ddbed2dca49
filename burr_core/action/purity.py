"""Finds out whether a condition's expression can be evaluated without side effects.

Tracing evaluates conditions an extra time to report the next action, and that must not change the
run. So `is_pure` first evaluates the expression with a check around each value that it reads. The
checks stop it before it calls a user's function, reads a computed attribute or consumes an
iterator. Operators and truth tests are assumed to have no side effects.
"""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
from collections import defaultdict
from collections.abc import ItemsView, KeysView, ValuesView
from types import BuiltinFunctionType, CodeType
from typing import Any

from burr_core.action.expressions import SAFE_GLOBALS, parse_expression
from burr_core.serde.codec import Shape
from burr_core.serde.lookup import built_in_codec

_PURE_BUILTINS = (
    "abs all any bool dict float frozenset int isinstance len list max min range round set "
    "sorted str sum tuple type"
)
_PURE_BUILTIN_IDS = {id(getattr(builtins, name)) for name in _PURE_BUILTINS.split()}
_READ_ONLY_METHODS = frozenset(
    {
        "count",
        "get",
        "index",
        "isdisjoint",
        "issubset",
        "issuperset",
        "items",
        "keys",
        "total_seconds",
        "values",
    }
)
_ABSENT = object()


class _MayHaveEffects(BaseException):
    """The signal with which a check stops the expression before a possible side effect."""


def _check_value(value: Any) -> Any:
    """Return `value`, or raise `_MayHaveEffects` if using it could have a side effect."""
    cls: type = type(value)
    if callable(value):
        is_harmless = id(value) in _PURE_BUILTIN_IDS or (
            cls is BuiltinFunctionType and _is_read_only_method(value)
        )
    elif _shape_of(cls) in (Shape.OBJECT, Shape.RECORD) and not _is_model(cls):
        # Reading the items of an unknown class may consume them, or fetch them from elsewhere.
        has_items = hasattr(cls, "__iter__") or hasattr(cls, "__getitem__")
        is_harmless = not has_items or issubclass(cls, KeysView | ValuesView | ItemsView)
    else:
        # Reading a missing key of a defaultdict adds that key.
        is_harmless = not issubclass(cls, defaultdict)
    if not is_harmless:
        raise _MayHaveEffects
    return value


def _shape_of(cls: type) -> Shape:
    return built_in_codec(cls).shape


def _is_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_fields_set__")


def _is_read_only_method(method: Any) -> bool:
    """Return whether a built-in method leaves its object unchanged, as every `str` method does."""
    owner_class = method.__self__.__class__
    if issubclass(owner_class, str):
        return True
    return _shape_of(owner_class) is not Shape.OBJECT and method.__name__ in _READ_ONLY_METHODS


def _get_stored_attribute(owner: Any, name: str) -> Any:
    """Return an attribute of `owner`, or raise `_MayHaveEffects` if user code might compute it."""
    attribute = inspect.getattr_static(owner, name, _ABSENT)
    if attribute is _ABSENT:
        # The attribute comes from `__getattr__`. A pydantic model serves its extra fields that way,
        # but any other `__getattr__` is user code.
        is_stored = _is_model(owner.__class__)
    else:
        descriptor_get = getattr(type(attribute), "__get__", None)
        is_stored = not isinstance(attribute, property) and not inspect.isfunction(descriptor_get)
    # The properties of enums and of values such as paths and UUIDs are trusted.
    if not is_stored and _shape_of(owner.__class__) is not Shape.SCALAR:
        raise _MayHaveEffects
    return _check_value(getattr(owner, name))


# Each name starts with a space, which no Python identifier can, so no state key shadows a check.
_CHECKS = {" check_value": _check_value, " get_stored_attribute": _get_stored_attribute}


def _make_call(function_name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function_name, ast.Load()), list(arguments), [])


class _AddChecks(ast.NodeTransformer):
    """A transformer that passes each variable, attribute, item and call result to a check."""

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        is_assigned_to = not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if is_assigned_to:
            return node
        if isinstance(node, ast.Attribute):
            return _make_call(" get_stored_attribute", node.value, ast.Constant(node.attr))
        if isinstance(node, ast.Name) and node.id in SAFE_GLOBALS:
            return node
        if isinstance(node, ast.Name | ast.Subscript | ast.Call):
            return _make_call(" check_value", node)
        return node


@functools.lru_cache(maxsize=1024)
def _compile_with_checks(source: str, safe: bool) -> CodeType:
    tree: Any = ast.fix_missing_locations(_AddChecks().visit(parse_expression(source, safe)))
    return compile(tree, "<condition>", "eval")


def is_pure(source: str, safe: bool, values: dict[str, Any]) -> bool:
    """Return whether evaluating an expression only reads data and calls read-only built-ins.

    Args:
        source: The expression.
        safe: True if the expression comes from `safe_expr`.
        values: The state's values. The answer holds only for these values.
    """
    variables = values | _CHECKS
    if safe:
        variables |= SAFE_GLOBALS
    try:
        eval(_compile_with_checks(source, safe), variables)
    except _MayHaveEffects:
        return False
    except Exception:  # The expression failed before any check did, so it changed nothing.
        pass
    return True
