"""Which policy an action gets, and which ones are refused."""

import pytest

from burr_core import ApplicationBuilder, GraphBuilder, Retry, action, default, on_error


@action([], [], tags=["tool"])
async def search(state):
    return state


@action([], [], tags=["tool"])
def charge(state):
    return state


def tools():
    return GraphBuilder().with_actions(search, charge)


def test_a_name_wins_over_a_tag_and_then_the_later_policy():
    builder = tools().with_policy("search", retry=Retry(5), timeout=1)
    graph = builder.with_policy("@tag:tool", retry=Retry(2)).build()
    shared = ApplicationBuilder().with_graph(graph).with_policy("search", timeout=9)
    app = shared.with_entrypoint("search").build()
    assert app.graph.policies == {"search": (Retry(5), 9), "charge": (Retry(2), None)}
    assert graph.policy_of("search").timeout == 1


@pytest.mark.parametrize(
    ("target", "policy", "message"),
    [
        ("serch", {"retry": Retry()}, "'serch' is refused. The graph has no action"),
        ("@tag:tol", {"retry": Retry()}, "'@tag:tol' is refused. No action"),
        ("search", {}, "'search' is refused: it has neither"),
        ("search", {"retry": 3}, "'search' is refused: its retry is 3"),
        ("search", {"retry": Retry(attempts=0)}, "'search' is refused: its attempts are 0"),
        ("search", {"retry": Retry(attempts=2.5)}, "attempts are 2.5"),
        ("search", {"retry": Retry(wait=-1)}, "wait is -1"),
        ("search", {"retry": Retry(wait=float("nan"))}, "wait is nan"),
        ("search", {"retry": Retry(max_wait="5")}, "max_wait is '5'"),
        ("search", {"retry": Retry(on=[OSError])}, "`on` is"),
        ("search", {"retry": Retry(on=())}, "`on` is"),
        ("search", {"retry": Retry(on=KeyboardInterrupt)}, "`on` is"),
        ("search", {"timeout": 0}, "timeout is 0"),
        ("search", {"timeout": "10"}, "timeout is '10'"),
        ("charge", {"timeout": 1}, "'charge' is refused: a sync .* timeout of the client"),
        ("@tag:tool", {"timeout": 1}, "'charge', given by '@tag:tool', is refused: a sync"),
    ],
)
def test_a_bad_policy_is_refused_at_build_by_name(target, policy, message):
    builder = tools().with_policy(target, **policy)
    with pytest.raises(ValueError, match=message):
        builder.build()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: on_error(KeyError()),
        lambda: on_error(KeyboardInterrupt),
        lambda: on_error() & default,
        lambda: default | on_error(),
        lambda: ~on_error(),
        lambda: tools().with_policy(search, timeout=1),
    ],
)
def test_what_cannot_mean_anything_is_refused_at_once(mistake):
    with pytest.raises(ValueError, match=r"on_error|with_policy"):
        mistake()


def test_an_actions_own_timeout_and_retry_are_its_own():
    own = GraphBuilder().with_actions(charge).build().actions[0]
    own.timeout, own.retry = 5, True
    app = ApplicationBuilder().with_actions(own).with_entrypoint("charge").build()
    assert app.step()[0] is own and app.graph.policies == {}
