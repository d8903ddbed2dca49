"""Finds out whether evaluating an expression could change anything, without letting it.

Tracing asks a condition again to name the next action, and must not change the run by that.
So the expression is first tried with a check around each value that it touches.
"""

from __future__ import annotations

import ast
import builtins
import functools
from collections import defaultdict
from collections.abc import ItemsView, KeysView, ValuesView
from types import BuiltinFunctionType, CodeType
from typing import Any

from burr_core.action.expressions import SAFE_NAMES, parsed
from burr_core.serde.kinds import kind_of

_PURE_FUNCTIONS = (
    "abs all any bool dict float int isinstance len list max min round set sorted str sum tuple"
)
_PURE_IDS = {id(getattr(builtins, name)) for name in _PURE_FUNCTIONS.split()}
_READING_METHODS = frozenset({"count", "get", "index", "items", "keys", "values"})


class _MayHaveEffects(BaseException):
    pass


def _checked(value: Any) -> Any:
    """The value, if it is data or a built-in that only reads."""
    cls: type = type(value)
    if cls is BuiltinFunctionType and id(value) not in _PURE_IDS:
        is_harmless = isinstance(value.__self__, str) or value.__name__ in _READING_METHODS
    elif kind_of(cls) == "object":
        is_harmless = id(value) in _PURE_IDS or issubclass(cls, KeysView | ValuesView | ItemsView)
    else:
        is_harmless = not issubclass(cls, defaultdict)  # reading it adds keys
    if not is_harmless:
        raise _MayHaveEffects
    return value


def _attribute(owner: Any, name: str) -> Any:
    if isinstance(getattr(type(owner), name, None), property | functools.cached_property):
        raise _MayHaveEffects
    return _checked(getattr(owner, name))


def _calling(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


class _AddChecks(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return node
        if isinstance(node, ast.Attribute):
            return _calling(" attribute", node.value, ast.Constant(node.attr))
        if isinstance(node, ast.Name) and node.id in SAFE_NAMES:
            return node
        is_read = isinstance(node, ast.Name | ast.Subscript | ast.Call)
        return _calling(" checked", node) if is_read else node  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _with_checks(source: str, safe: bool) -> CodeType:
    tree: Any = ast.fix_missing_locations(_AddChecks().visit(parsed(source, safe)))
    return compile(tree, "<condition>", "eval")


def is_harmless(source: str, safe: bool, values: dict[str, Any]) -> bool:
    """Whether, on these values, it reads only data and calls only built-ins that read."""
    names = {" checked": _checked, " attribute": _attribute} | (SAFE_NAMES if safe else {})
    try:
        eval(_with_checks(source, safe), values | names)
    except _MayHaveEffects:
        return False
    except Exception:  # an error changes nothing
        pass
    return True
