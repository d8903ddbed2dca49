"""A marked function's values stay hidden if the step shows them to be secret only afterwards."""

import openai
import pytest

from burr_core import action
from burr_core.visibility import trace
from tests.otel.captured import exported
from tests.otel.test_recorded_prompts import API_KEY, ask, take_turns, verdicts
from tests.sdks.server import MockModels, Reply

PASSWORD = "tangerine7"


def returns_it():
    return PASSWORD


def returns_it_in_a_record():
    return {"note": f"Log in with {PASSWORD} today."}


def returns_it_where_a_preview_ends():
    return [" " * padding + PASSWORD + " " * 200 for padding in range(5, 100, 5)]


def returns_it_as_a_key():
    return {PASSWORD: (1, 2)}


def yields_it():
    yield PASSWORD


def yields_it_in_pieces():
    yield from ["tanger", "ine7"]


def raises_it():
    raise ValueError(f"{PASSWORD} has expired.")


def returns_it_from_an_inner_block():
    return len(trace()(returns_it)())


def storing_the_password_after(function):
    marked = trace(external=True)(function)

    @action([], ["password"])
    def work(state):
        try:
            answer = marked()
            if function in (yields_it, yields_it_in_pieces):
                list(answer)
        except ValueError:
            pass
        return state.update(password=PASSWORD)

    return work


@pytest.mark.parametrize("conventions", [None, "openinference"])
@pytest.mark.parametrize(
    "function",
    [
        returns_it,
        returns_it_in_a_record,
        returns_it_where_a_preview_ends,
        returns_it_as_a_key,
        yields_it,
        yields_it_in_pieces,
        raises_it,
        returns_it_from_an_inner_block,
    ],
)
def test_an_answer_is_hidden(function, conventions):
    spans = take_turns(storing_the_password_after(function), {}, conventions=conventions)
    assert "tang" not in exported(spans)


@pytest.mark.parametrize("conventions", [None, "openinference"])
def test_an_argument_is_hidden(conventions):
    register = trace(external=True)(lambda text: None)
    work = action([], ["password"])(
        lambda state: register(f"Set {PASSWORD}.") or state.update(password=PASSWORD)
    )
    spans = exported(take_turns(work, {}, conventions=conventions))
    assert "Set [REDACTED]." in spans and PASSWORD not in spans


def test_a_model_s_answer_that_is_stored_under_an_excluded_key_is_hidden():
    with MockModels() as mock, openai.OpenAI(base_url=f"{mock.url}/v1", api_key=API_KEY) as client:
        mock.default = Reply("The patient has asthma.")
        summarize = trace(external=True)(lambda: ask(client, "Summarize the visit."))
        work = action([], ["note"])(lambda state: state.update(note=summarize()))
        assert "asthma" not in exported(take_turns(work, {}, exclude=["/note"]))


def test_a_replay_takes_the_hidden_answer_from_the_checkpoint(store):
    create_login = trace(external=True)(returns_it)
    work = action([], ["password"])(lambda state: state.update(password=create_login()))
    spans = take_turns(work, {}, store).finished
    assert verdicts(work, spans, store) == ["same"]


def test_a_span_that_waits_for_its_step_keeps_its_own_times():
    first, second = trace(external=True)(returns_it), trace()(returns_it_in_a_record)
    work = action([], [])(lambda state: first() and second() and state)
    spans = {span.name: span for span in take_turns(work, {}).finished}
    assert spans["returns_it"].end_time <= spans["returns_it_in_a_record"].start_time
