"""Python expressions over the state's keys."""

from __future__ import annotations

import ast
import builtins
import functools
from types import CodeType
from typing import Any

from burr_core.state import State

_MAX_RESULT_SIZE = 1_000_000  # bits of a number, or items of a sequence
_SAFE_CALLS = ("abs", "all", "any", "bool", "float", "int", "len", "max", "min", "str", "sum")
_SAFE_NODES = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Load, ast.Attribute, ast.Subscript, ast.Slice),
    *(ast.Tuple, ast.List, ast.Set, ast.Dict, ast.Call, ast.Compare, ast.cmpop),
    *(ast.BoolOp, ast.boolop, ast.UnaryOp, ast.Not, ast.USub, ast.UAdd, ast.BinOp),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
)


def _refuse_past_limit(size: int) -> None:
    if size > _MAX_RESULT_SIZE:
        raise ValueError(f"safe_expr builds no value of over {_MAX_RESULT_SIZE:,} bits or items.")


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int):
        _refuse_past_limit((base.bit_length() - 1) * exponent)
    return base**exponent


def _product(left: Any, right: Any) -> Any:
    for sequence, times in ((left, right), (right, left)):
        if isinstance(sequence, str | list | tuple) and isinstance(times, int):
            _refuse_past_limit(len(sequence) * times)
    return left * right


# The space makes these names unspellable, so no state key can shadow them.
SAFE_NAMES: dict[str, Any] = {f" {name}": getattr(builtins, name) for name in _SAFE_CALLS}
SAFE_NAMES |= {" Pow": _power, " Mult": _product, "__builtins__": {}}


class _Confine(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = ast.Name(f" {ast.unparse(node.func)}", ast.Load())
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Pow | ast.Mult):
            return node
        return ast.Call(
            ast.Name(f" {type(node.op).__name__}", ast.Load()), [node.left, node.right], []
        )


def _is_safe(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in _SAFE_CALLS
    if isinstance(node, ast.Attribute):
        return not node.attr.startswith("__")
    if isinstance(node, ast.Constant):
        return node.value is None or isinstance(node.value, str | int | float)
    return isinstance(node, _SAFE_NODES)


def parsed(source: str, safe: bool) -> ast.Expression:
    """The expression's tree. A safe one is checked, and confined to `SAFE_NAMES`."""
    tree = ast.parse(source, mode="eval")
    for node in ast.walk(tree) if safe else ():
        if not _is_safe(node):
            raise ValueError(
                f"safe_expr({source!r}) may not use {ast.unparse(node) or type(node).__name__}."
                f" It allows keys, literals, operators and calls of {', '.join(_SAFE_CALLS)}."
            )
    return ast.fix_missing_locations(_Confine().visit(tree)) if safe else tree


@functools.lru_cache(maxsize=1024)
def compiled(source: str, safe: bool) -> tuple[CodeType, tuple[str, ...]]:
    """The expression's code, and the state keys that it needs."""
    nodes = list(ast.walk(ast.parse(source, mode="eval")))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    local = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    keys = sorted({name.id for name in names} - local - vars(builtins).keys())
    return compile(parsed(source, safe), "<condition>", "eval"), tuple(keys)


def evaluate(source: str, safe: bool, state: State[Any]) -> Any:
    code = compiled(source, safe)[0]
    return bool(eval(code, state.get_all() | SAFE_NAMES)) if safe else eval(code, state.get_all())
