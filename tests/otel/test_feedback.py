"""What `feedback()` and `configure(service_version=...)` put on spans."""

import enum
import json
import uuid
from decimal import Decimal

import pytest
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from burr_core import action
from burr_otel import LineageSampler, OTelHook, feedback
from burr_otel.analysis import History
from burr_otel.reading import read_file
from burr_otel.replay import replay
from tests.otel.captured import capturing, exported, history_of, wire_sizes
from tests.support import looping, run_python

KEY = "sk-" + "a1b2c3d4" * 4


class Topic(str, enum.Enum):
    BILLING = "billing"


def event_of(spans):
    [span] = spans.finished
    [event] = span.events
    assert (span.name, event.name) == ("burr.feedback", "gen_ai.evaluation.result")
    return {name.removeprefix("gen_ai.evaluation."): v for name, v in event.attributes.items()}


@pytest.mark.parametrize(
    ("value", "fields", "read_back"),
    [
        (2, {"score.value": 2.0}, 2),
        (0, {"score.value": 0.0}, 0),
        (Decimal("0.25"), {"score.value": 0.25}, 0.25),
        (False, {"score.value": 0.0, "score.label": "false"}, False),
        ("off topic", {"score.label": "off topic"}, "off topic"),
        ("1", {"score.label": "1"}, 1),
        ("false", {"score.label": "false"}, False),
        ("007", {"score.label": "007"}, "007"),
        (Topic.BILLING, {"score.label": "billing"}, "billing"),
    ],
)
def test_a_value_becomes_the_conventional_event_and_is_read_back(value, fields, read_back):
    spans, app_id = capturing(), uuid.UUID(int=7)
    feedback(app_id, "stars", value, partition_key=42, comment="Hm", hook=spans.hook())
    assert event_of(spans) == {"name": "stars", "explanation": "Hm", **fields}

    builder = looping(action([], [])(lambda state: state), hooks=[spans.hook()])
    builder.with_identifiers(str(app_id), "42").build().step()
    [read] = history_of(spans.finished).app(str(app_id)).feedback
    assert (read.value, type(read.value), read.label) == (read_back, type(read_back), None)


@pytest.mark.parametrize(
    "wrong",
    [
        {"app_id": None},
        {"app_id": ""},
        {"name": " "},
        {"value": None},
        {"value": float("nan")},
        {"value": 10**400},
        {"value": [1]},
        {"sequence_id": -1},
        {"sequence_id": "7"},
        {"comment": {"text": "Hm"}},
        {"hook": "hook"},
    ],
    ids=lambda wrong: str(wrong)[:30],
)
def test_an_invalid_argument_is_named(wrong):
    spans = capturing()
    arguments = {"app_id": "app", "name": "stars", "value": 1, "hook": spans.hook()} | wrong
    with pytest.raises(ValueError, match=f"^{next(iter(wrong))} must"):
        feedback(**arguments)
    assert not spans.finished


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "Ann has [REDACTED]"),
        ({"redact_patterns": ["Ann"]}, "[REDACTED] has [REDACTED]"),
        ({"redact": lambda pointer, value: pointer}, "/comment"),
        ({"capture": "keys"}, "[REDACTED]"),
        ({"redact_names": ["why", "comment"]}, "[REDACTED]"),
        ({"exclude": ["/why", "/comment"]}, "[REDACTED]"),
    ],
)
def test_a_comment_and_a_label_obey_the_rules_of_the_hook(options, expected):
    spans, text = capturing(), f"Ann has {KEY}"
    feedback("app", "why", text, comment=text, hook=spans.hook(**options))
    event = event_of(spans)
    assert event["explanation"] == expected
    assert event["score.label"] == expected.replace("/comment", "/why")


@pytest.mark.parametrize("piece", ["word ", "列表", "\ud800", f"{KEY} "])
def test_a_long_comment_is_truncated_to_one_span(piece):
    spans = capturing()
    feedback("a" * 999, "n" * 999, "v" * 999, comment=piece * 50_000, hook=spans.hook())
    assert event_of(spans)["explanation"].endswith("…")
    assert max(wire_sizes(spans.finished)) <= 7168 and "sk-a1" not in exported(spans)


@pytest.mark.parametrize("names_hook", [False, True])
def test_feedback_from_a_step_has_its_own_trace_and_is_not_sent_again_by_a_replay(names_hook):
    spans = capturing()
    hook = spans.hook() if names_hook else None

    @action([], [])
    def thank(state):
        feedback("app", "helpful", True, comment="It is swordfish42.", hook=hook)
        return state

    builder = looping(thank, state={"password": "swordfish42"}, hooks=[spans.hook()])
    app = builder.build()
    app.step(), app.step()
    sent = [span for span in spans.finished if span.name == "burr.feedback"]
    assert [span.parent for span in sent] == [None, None] and "swordfish" not in exported(spans)

    count, recorded = len(spans.finished), history_of(spans.finished)
    assert [one.turn for one in recorded.app("app").feedback] == [0, 1]
    assert all(step.was_run for step in replay(app.graph, recorded, "*").steps)
    assert len(spans.finished) == count


def test_feedback_lies_below_a_request_only_if_that_is_sampled():
    spans = capturing()
    unsampled = capturing(ALWAYS_OFF).tracer
    for tracer in (spans.tracer, unsampled):
        with tracer.start_as_current_span("POST /rate"):
            feedback("app", "stars", 1, hook=spans.hook())
    request, first, second = spans.finished
    assert (first.parent.span_id, second.parent) == (request.context.span_id, None)


def test_the_lineage_sampler_keeps_feedback():
    spans = capturing(LineageSampler(0))
    feedback("app-fork", "stars", 1, hook=OTelHook(tracer_provider=spans.provider))
    assert event_of(spans)["score.value"] == 1


AGENT = """
import burr_otel
from burr_core import ApplicationBuilder, action
burr_otel.configure("shop", service_version="1.5")
idle = action([], [])(lambda state: state)
builder = ApplicationBuilder().with_actions(idle=idle).with_entrypoint("idle")
builder.with_identifiers("app", "u").with_hooks(burr_otel.OTelHook()).build().step()
"""
LATER = """
import gc, burr_otel
burr_otel.configure("web")
burr_otel.OTelHook(redact_patterns=["Ann"])
def hiding(word):
    return lambda pointer, value: value.replace(word, "?")
burr_otel.OTelHook(redact=hiding("Cy"))
burr_otel.OTelHook(redact=hiding("Di"))
for request in range(200):
    burr_otel.OTelHook(redact=lambda pointer, value: value)
    burr_otel.OTelHook()
gc.collect()
burr_otel.feedback("app", "stars", 2, sequence_id=0, comment="Ann and Bob, Cy, Di")
"""


def test_another_process_sends_feedback_under_the_rules_of_all_its_hooks(tmp_path):
    run_python(AGENT, tmp_path)
    run_python(LATER, tmp_path, BURR_OTEL_REDACT_PATTERNS="Bob")
    [turn] = History(read_file(tmp_path / "burr-traces.jsonl")).app("app").turns
    assert (turn.service, turn.release) == ("shop", "1.5")
    assert [one.comment for one in turn.feedback] == ["[REDACTED] and [REDACTED], ?, ?"]


def test_the_variable_overrides_the_version(tmp_path):
    run_python(AGENT, tmp_path, OTEL_RESOURCE_ATTRIBUTES="service.version=2")
    assert History(read_file(tmp_path / "burr-traces.jsonl")).app("app").turns[0].release == "2"


def test_a_version_that_cannot_be_applied_is_warned_of(tmp_path):
    own_provider = (
        "from opentelemetry import trace; from opentelemetry.sdk.trace import TracerProvider\n"
        "trace.set_tracer_provider(TracerProvider())\n"
    )
    assert "service_version" in run_python(own_provider + AGENT, tmp_path).stderr


def test_a_process_without_a_provider_is_told_once_that_its_feedback_is_lost(tmp_path):
    code = "import burr_otel\n" + f"burr_otel.feedback(*{json.dumps(['app', 'stars', 1])})\n" * 2
    assert run_python(code, tmp_path).stderr.count("configure()") == 1


EVALUATED_AGENT = f"""
import asyncio, dataclasses, burr_otel
from opentelemetry.logs import set_logger_provider
from opentelemetry.sdk.logs import LoggerProvider
from pydantic_evals.evaluators import EvaluationReason, Evaluator
from pydantic_evals.online import evaluate, wait_for_evaluations
from burr_core import ApplicationBuilder, action

burr_otel.configure()
logs = LoggerProvider()
logs.add_log_record_processor(burr_otel.feedback_log_processor())
set_logger_provider(logs)

@dataclasses.dataclass
class Polite(Evaluator):
    async def evaluate(self, context):
        await step_has_ended.wait()
        return dict(score=EvaluationReason(0.25, "It said {KEY}"), passed=False, tone="curt")

@evaluate(Polite())
async def reply():
    return "No."

@action([], ["answer"])
async def answer(state):
    logs.get_logger("app").emit(body="An ordinary record")
    return state.update(answer=await reply())

async def main():
    builder = ApplicationBuilder().with_actions(answer).with_entrypoint("answer")
    await builder.with_identifiers("app").with_hooks(burr_otel.OTelHook()).build().astep()
    step_has_ended.set()
    await wait_for_evaluations()

step_has_ended = asyncio.Event()
asyncio.run(main())
"""


def test_the_log_records_of_a_real_evaluator_become_feedback_on_their_step(tmp_path):
    assert run_python(EVALUATED_AGENT, tmp_path).stderr == ""
    app = History(read_file(tmp_path / "burr-traces.jsonl")).app("app")
    assert {one.name: (one.value, one.comment, one.sequence_id) for one in app.feedback} == {
        "score": (0.25, "It said [REDACTED]", 0),
        "passed": (0, None, 0),
        "tone": ("curt", None, 0),
    }
