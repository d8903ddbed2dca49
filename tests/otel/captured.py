"""Providers of a test's own, and what a reader makes of their spans."""

import random

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from burr_otel.analysis import History, state_at
from burr_otel.reading import Spans
from burr_otel.setup.file_exporter import encode
from burr_otel.testing import CapturedSpans
from examples.reference.corpus import ENGLISH
from tests.hosts import CORE
from tests.support import looping, steps, visible

_PROSE = "\n\n".join(paragraph for topic in ENGLISH.values() for paragraph in topic[:12])


def capturing(sampler=None, *processors, longest=None):
    limits = SpanLimits(max_attribute_length=longest)
    provider = TracerProvider(sampler, shutdown_on_exit=False, span_limits=limits)
    captured = CapturedSpans(provider)
    for processor in (*processors, captured):
        provider.add_span_processor(processor)
    return captured


def process(service, version=None, **attributes):
    """Capture spans as if they came from a process of this service and version."""
    attributes["service.name"] = service
    if version is not None:
        attributes["service.version"] = version
    provider = TracerProvider(resource=Resource(attributes), shutdown_on_exit=False)
    captured = CapturedSpans(provider)
    provider.add_span_processor(captured)
    return captured


def history_of(spans):
    found = Spans()
    found.add(encode(spans))
    return History(found)


def rebuilt(captured, sequence_id=None, app_id="app"):
    return state_at(history_of(captured.finished).app(app_id), sequence_id)


def exported(captured):
    return encode_spans(captured.finished).SerializeToString().decode(errors="replace")


def wire_sizes(spans):
    request = encode_spans(spans)
    return [s.ByteSize() for r in request.resource_spans for c in r.scope_spans for s in c.spans]


def prose(length, seed=0):
    """English words with nothing to redact, and another text for each seed."""
    words = [word for word in _PROSE[:40_000].split() if word.isalpha() and word != "bearer"]
    return " ".join(random.Random(seed).choices(words, k=length // 2))[:length]


def through(spans, *updates, state=None, host=CORE, **options):
    """Take one step for each update, and return the app."""
    pending = list(updates)
    work = host.action([], [])(lambda state: state.update(**pending.pop(0)))
    builder = looping(work, state=state, host=host, hooks=[spans.hook(**options)])
    return steps((builder.with_contract("warn") if host is CORE else builder).build(), len(updates))


def assert_exact(spans, app):
    snapshot = rebuilt(spans)
    assert (snapshot.gaps, snapshot.state) == ([], visible(app.state))
