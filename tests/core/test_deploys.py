import pytest

from burr_core import ApplicationBuilder, State, action
from burr_core.errors import ResumeError
from tests.support import count, looping, patch_of, raises, rows, visible


def today(store, *hooks, app_id="app", state=None, **changes):
    """What was `work` is `price` now, and `bill` follows it."""
    return (
        ApplicationBuilder()
        .with_actions(price=count, bill=count)
        .with_transitions(("price", "bill"))
        .with_identifiers(app_id=app_id)
        .initialize_from(store, True, state or {"n": 0}, "price", **changes)
        .with_state_persister(store)
        .with_hooks(*hooks)
    )


@pytest.mark.parametrize("renamed", [{"work": "price"}, {"work": "quote", "quote": "price"}])
def test_a_renamed_action_is_gone_on_from(store, mode, renamed):
    looping(count, store).build().step()
    with pytest.raises(ResumeError, match=r"renamed=\{'work'") as refusal:
        today(store).build()
    assert "resume_at_next_action" not in str(refusal.value)
    app = mode.build(today(mode.store(store), renamed=renamed))
    fork = today(store, app_id="fork", fork_from_app_id="app", renamed=renamed).build()
    assert app.get_next_action().name == fork.get_next_action().name == "bill"
    assert store.load(None, "app")["position"] == "work"


def test_a_renamed_action_that_had_failed_is_retried(store):
    with pytest.raises(KeyError):
        looping(action([], [])(raises(KeyError())), store).build().step()
    assert today(store, renamed={"work": "price"}).build().get_next_action().name == "price"


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"renamed": {"work": "prise"}}, "'prise', which is not an action"),
        ({"renamed": {"price": "work"}}, "'price' as a former name"),
        ({"renamed": {"a": "b", "b": "a"}}, "not an action"),
        ({"migrate": "upgrade"}, "must be a function"),
    ],
)
def test_a_mistake_is_refused_before_any_checkpoint_needs_it(store, changes, named):
    with pytest.raises(ValueError, match=named):
        today(store, **changes).build()


def test_defaults_fill_only_missing_keys_and_only_if_asked(store):
    looping(count, store).build().step()
    defaults = {"n": 0, "tags": []}
    assert visible(looping(count, store, state=defaults).build().state) == {"n": 1}
    state = looping(count, store, state=defaults, fill_defaults=True).build().state
    assert visible(state) == {"n": 1, "tags": []} and state["tags"] is not defaults["tags"]


def test_migrate_runs_last_on_every_load_and_its_changes_are_edits(store, burr_spans):
    seen = []

    def migrate(state):
        seen.append(visible(state))
        state["old"].append("edited")
        return State({"n": state["n"], "new": state["old"], "plan": state["plan"]})

    looping(count, store, state={"n": 0, "old": []}, migrate=migrate).build().step()
    before, defaults = rows(store), {"plan": "free"}
    changes = {"fill_defaults": True, "migrate": migrate, "override_state_values": {"n": 5}}
    app = today(store, burr_spans.hook(), state=defaults, renamed={"work": "price"}, **changes)
    assert app.build().step()[0].name == "bill"
    assert seen == [{"n": 5, "old": ["edited"], "plan": "free"}]
    assert [(op["op"], op["path"]) for op in patch_of(burr_spans.steps[0], "edits")] == [
        ("remove", "/old"),
        ("replace", "/n"),
        ("add", "/new"),
        ("add", "/plan"),
    ]
    assert rows(store) == [*before, (1, "completed", {"n": 6, "new": ["edited"], "plan": "free"})]


def test_a_migration_that_returns_no_state_stores_nothing(store):
    looping(count, store).build().step()
    with pytest.raises(ResumeError, match="must return a State, not NoneType"):
        looping(count, store, migrate=lambda state: None).build()
