"""Finds out whether evaluating an expression could change anything.

Tracing asks a condition again to name the next action, and must not change the run by that.
So the expression is first tried with a check around each value that it touches, which stops it
before a call, a computed attribute or an iterator. Operators and truth tests are taken to be pure.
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

from burr_core.action.expressions import SAFE_NAMES, parsed
from burr_core.serde.kinds import kind_of

_PURE_FUNCTIONS = (
    "abs all any bool dict float frozenset int isinstance len list max min range round set "
    "sorted str sum tuple type"
)
_PURE_IDS = {id(getattr(builtins, name)) for name in _PURE_FUNCTIONS.split()}
_READING_METHODS = frozenset(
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
    pass


def _checked(value: Any) -> Any:
    """The value, if using it only reads."""
    cls: type = type(value)
    if callable(value):
        is_harmless = id(value) in _PURE_IDS or (cls is BuiltinFunctionType and _only_reads(value))
    elif kind_of(cls) in ("object", "dataclass"):  # its items may be used up, or fetched
        has_items = hasattr(cls, "__iter__") or hasattr(cls, "__getitem__")
        is_harmless = not has_items or issubclass(cls, KeysView | ValuesView | ItemsView)
    else:
        is_harmless = not issubclass(cls, defaultdict)  # reading it adds keys
    if not is_harmless:
        raise _MayHaveEffects
    return value


def _only_reads(method: Any) -> bool:
    kind = kind_of(method.__self__.__class__)
    return kind == "text" or (kind != "object" and method.__name__ in _READING_METHODS)


def _attribute(owner: Any, name: str) -> Any:
    """The attribute, if it is stored and not computed."""
    kind = kind_of(owner.__class__)
    found = inspect.getattr_static(owner, name, _ABSENT)
    if found is _ABSENT:
        is_stored = kind == "model"  # as an extra field; any other `__getattr__` is the user's
    else:
        getter = getattr(type(found), "__get__", None)
        is_stored = not isinstance(found, property) and not inspect.isfunction(getter)
    if not is_stored and kind not in ("enum", "scalar"):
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
    # No state key can shadow a name that starts with a space.
    names = {" checked": _checked, " attribute": _attribute} | (SAFE_NAMES if safe else {})
    try:
        eval(_with_checks(source, safe), values | names)
    except _MayHaveEffects:
        return False
    except Exception:  # an error changes nothing
        pass
    return True
