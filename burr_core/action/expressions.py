"""Parses, compiles and evaluates the Python expressions of `expr` and `safe_expr` conditions.

The variables of an expression are the keys of the state. Throughout this module, `safe=True` means
that the expression comes from `safe_expr`. It may then use only the syntax and the built-ins that
are listed below, and the functions of `limits.py` keep it from building huge values.
"""

from __future__ import annotations

import ast
import builtins
import functools
from types import CodeType
from typing import Any

from burr_core.action import limits
from burr_core.state import State

_SAFE_CALLS = ("abs", "all", "any", "bool", "float", "int", "len", "max", "min", "str", "sum")
_SAFE_NODES = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Load, ast.Attribute, ast.Subscript, ast.Slice),
    *(ast.Tuple, ast.List, ast.Set, ast.Dict, ast.Call, ast.Compare, ast.cmpop),
    *(ast.BoolOp, ast.boolop, ast.UnaryOp, ast.Not, ast.USub, ast.UAdd, ast.BinOp),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
)


# These are the globals of a safe expression. Each function's name starts with a space, which no
# Python identifier can, so a state key such as `len` cannot shadow the function.
SAFE_GLOBALS: dict[str, Any] = {f" {name}": getattr(builtins, name) for name in _SAFE_CALLS}
SAFE_GLOBALS |= {" Pow": limits.power, " Mult": limits.product, " Mod": limits.remainder}
SAFE_GLOBALS |= {" str": limits.text, " sum": limits.total, "__builtins__": {}}


class _UseSafeGlobals(ast.NodeTransformer):
    """A transformer that redirects calls, `**`, `*` and `%` to the functions in `SAFE_GLOBALS`."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = ast.Name(f" {ast.unparse(node.func)}", ast.Load())
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Pow | ast.Mult | ast.Mod):
            return node
        function = ast.Name(f" {type(node.op).__name__}", ast.Load())
        return ast.Call(function, [node.left, node.right], [])


def _is_allowed_in_safe_expr(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in _SAFE_CALLS
    if isinstance(node, ast.Attribute):
        return not node.attr.startswith("__")
    if isinstance(node, ast.Constant):
        return node.value is None or isinstance(node.value, str | int | float)
    return isinstance(node, _SAFE_NODES)


def parse_expression(source: str, safe: bool) -> ast.Expression:
    """Return the syntax tree of `source`. A safe expression is rewritten to use `SAFE_GLOBALS`.

    Raises:
        ValueError: A safe expression uses something that is not allowed.
    """
    tree = ast.parse(source, mode="eval")
    if not safe:
        return tree
    for node in ast.walk(tree):
        if not _is_allowed_in_safe_expr(node):
            raise ValueError(
                f"safe_expr({source!r}) may not use {ast.unparse(node) or type(node).__name__}."
                f" It allows keys, literals, operators and calls of {', '.join(_SAFE_CALLS)}."
            )
    rewritten: ast.Expression = _UseSafeGlobals().visit(tree)
    return ast.fix_missing_locations(rewritten)


@functools.lru_cache(maxsize=1024)
def compile_expression(source: str, safe: bool) -> tuple[CodeType, tuple[str, ...]]:
    """Return the compiled code of `source`, and the state keys that it reads."""
    nodes = list(ast.walk(ast.parse(source, mode="eval")))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    # Comprehensions, `:=` and lambdas bind names of their own, which are not state keys.
    local_names = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    local_names |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    keys = sorted({name.id for name in names} - local_names - vars(builtins).keys())
    return compile(parse_expression(source, safe), "<condition>", "eval"), tuple(keys)


def evaluate(source: str, safe: bool, state: State[Any]) -> Any:
    """Return the value of the expression `source` on `state`. A safe expression gives a bool."""
    code, _ = compile_expression(source, safe)
    if safe:
        return bool(eval(code, state.get_all() | SAFE_GLOBALS))
    return eval(code, state.get_all())
