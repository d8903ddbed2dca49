import pickle

import pytest

from burr_otel import BurrInstrumentor, OTelHook
from tests.hosts import CORE
from tests.otel.captured import capturing, exported, rebuilt
from tests.support import looping

RULES = {
    "capture": {"capture": "keys"},
    "names": {"redact_names": ["diagnosis"]},
    "patterns": {"redact_patterns": [r"private \d"]},
    "function": {"redact": lambda pointer, value: "gone"},
    "exclude": {"exclude": ["/diagnosis"]},
}
each_rule = pytest.mark.parametrize("rule", RULES.values(), ids=RULES)


@pytest.fixture
def instrument():
    yield BurrInstrumentor().instrument
    BurrInstrumentor().uninstrument()


def writing(host, *hooks):
    def work(state):
        return state.update(diagnosis=f"private {state['__SEQUENCE_ID']}")

    return looping(host.action([], ["diagnosis"])(work), host=host, hooks=hooks).build()


@each_rule
def test_a_later_call_tightens_new_apps_and_built_ones(burr_spans, instrument, host, rule, caplog):
    instrument()
    built = writing(host)
    built.step()
    assert "private 0" in exported(burr_spans)
    before = len(burr_spans.finished)
    instrument(**rule)
    built.step(), writing(host).step()
    later = burr_spans.finished[before:]
    assert len(later) == 4 and "private" not in str([dict(span.attributes) for span in later])
    assert not caplog.text


def test_a_later_call_cannot_loosen(burr_spans, instrument, host, caplog):
    instrument(capture="keys")
    instrument(capture="values", redact=False)
    writing(host).step()
    assert "private" not in exported(burr_spans) and "instrumented already" in caplog.text


@each_rule
def test_an_apps_own_hook_obeys_the_instrumentor(burr_spans, instrument, host, rule):
    instrument(**rule)
    writing(host, OTelHook(redact=False)).step()
    assert burr_spans.steps and "private" not in exported(burr_spans)


@each_rule
def test_the_second_of_two_hooks_is_obeyed(burr_spans, host, rule):
    writing(host, OTelHook(allow_paths=["/diagnosis"]), OTelHook(**rule)).step()
    assert len(burr_spans.steps) == 1 and "private" not in exported(burr_spans)


def test_the_first_of_two_hooks_traces_the_app(host):
    first, second = capturing(), capturing()
    writing(host, first.hook(), second.hook()).step()
    assert (len(first.steps), len(second.steps)) == (1, 0)


def test_the_instrumentors_defaults_leave_an_apps_choice_alone(burr_spans, instrument):
    instrument()
    looping(state={"n": 0, "token": "next"}, hooks=[OTelHook(redact=False)]).build().step()
    assert rebuilt(burr_spans).state["token"] == "next"


def test_a_worker_process_gets_the_tightened_settings(instrument):
    instrument(capture="keys")
    packed = pickle.dumps(OTelHook())
    BurrInstrumentor().uninstrument()
    assert pickle.loads(packed).settings.keys_only


def test_redaction_that_is_asked_for_wins_over_turning_it_off(burr_spans, instrument):
    instrument(redact=False)
    instrument(redact=True)
    for hooks in ([], [OTelHook(redact=False)]):
        looping(state={"n": 0, "password": "private"}, hooks=hooks).build().step()
    assert len(burr_spans.steps) == 2 and "private" not in exported(burr_spans)


def test_a_run_under_way_does_not_repeat_what_is_hidden_since(burr_spans, instrument):
    instrument()
    steps = writing(CORE).iterate()
    next(steps)
    instrument(exclude=["/diagnosis"])
    next(steps), steps.close()
    assert "private" not in str(dict(burr_spans.runs[0].attributes))
