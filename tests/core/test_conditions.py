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


@pytest.mark.parametrize(
    "source",
    [
        "9 ** 9 ** 9",
        "'x' * 10 ** 10",
        "2 ** 999999 * 2 ** 999999",
        "'%999999999999d' % 1",
        "'%.999999999999f' % 1",
        "'%(a(b))-999999999999s' % {'a(b)': 1}",
        "'%*d' % (-10 ** 400, 1)",
        "'%999999d' * 1000 % ((1,) * 1000)",
        "'%(a)s' * 100000 % {'a': 'x' * 999999}",
        "[[0] * 999999] * 999999 == [[0] * 999999] * 999999",
        "str([{'a': 'x' * 999999}] * 999999)",
        "sum([2 ** 999999] * 999999)",
        pytest.param("str([" * 45 + "'a'" + "])" * 45, id="nested str"),
    ],
)
def test_safe_expr_refuses_huge_results(source):
    with pytest.raises(ValueError, match="cannot build a value of more than"):
        holds(safe_expr(source))


@pytest.mark.parametrize(
    "source",
    [
        "n % 4 == 3 and '%05.1f%%9999999' % n == '007.0%9999999'",
        "'%*d|%s' % (3, n, 'a') == '  7|a' and '%(a)s' % {'a': n} == '7'",
        "sum([[1], [2]], [0]) == [0, 1, 2] and sum([(1,)], ()) == (1,) and sum([1, 2], n) == 10",
        "'%s (ref)20260101' % n == '7 (ref)20260101'",
        "len(sum([[0]] * 400000, [])) == 400000",
        "'y' in str([long]) and len(long * 1) > 0 and str() == '' and 2 ** -1 == 0.5",
    ],
)
def test_the_limits_of_safe_expr_change_no_result(source):
    assert holds(safe_expr(source), n=7, long="y" * 2_000_000)


def test_a_missing_key_is_named():
    with pytest.raises(ValueError, match="'intent'"):
        holds(when(intent="refund"))


def test_conditions_can_be_pickled():
    condition = pickle.loads(
        pickle.dumps((when(a__in=[1]) & ~expr("a > 1")) | (safe_expr("a == 5") & default))
    )
    assert [holds(condition, a=a) for a in (1, 2, 5)] == [True, False, True]
