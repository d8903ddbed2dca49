import pickle

import pytest

from burr_core import State, default, expr, safe_expr, when


def holds(condition, **values):
    return condition.run(State(values))["PROCEED"]


def test_an_expression_sees_keys_in_comprehensions_and_keys_named_like_built_ins():
    assert holds(expr("all(item < top for item in items)"), items=[1], top=2)
    assert holds(safe_expr("max(items) < max"), items=[1], max=2)


@pytest.mark.parametrize(
    "source",
    [
        "open('x')",
        "a.__class__",
        "a.pop()",
        "[x for x in a]",
        "lambda: 1",
        "(b := 1)",
        "f'{a}'",
        "max(*a)",
        "int(a, base=2)",
    ],
)
def test_safe_expr_refuses_code(source):
    with pytest.raises(ValueError, match="may not use"):
        safe_expr(source)


@pytest.mark.parametrize("source", ["9 ** 9 ** 9", "'x' * 10 ** 10"])
def test_safe_expr_refuses_huge_results(source):
    with pytest.raises(ValueError, match="1,000,000"):
        holds(safe_expr(source))


def test_a_missing_key_is_named():
    with pytest.raises(ValueError, match="'intent'"):
        holds(when(intent="refund"))


def test_conditions_can_be_pickled():
    condition = pickle.loads(
        pickle.dumps((when(a__in=[1]) & ~expr("a > 1")) | (safe_expr("a == 5") & default))
    )
    assert [holds(condition, a=a) for a in (1, 2, 5)] == [True, False, True]
