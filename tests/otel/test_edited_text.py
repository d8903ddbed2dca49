"""Long texts that grow or are edited: what they cost, and the words that a person sees."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from burr_otel import OTelHook
from burr_otel.notation.splices import apply_splices, describe_splices, find_splices
from burr_otel.views.word_diff import diff_words
from tests.otel.captured import assert_exact, prose, rebuilt, through, wire_sizes
from tests.support import looping, patch_of, steps


@pytest.mark.parametrize("length", [3000, 5000, 30_000, 400_000])
@pytest.mark.parametrize("at", [1.0, 0.5, 0.0])
def test_the_span_shows_the_words_that_changed(host, burr_spans, length, at):
    prompt, place = prose(length), int(length * at)
    edited = f"{prompt[:place]} NEVER POLL {prompt[place:]}"
    app = through(burr_spans, {"prompt": edited}, state={"prompt": prompt}, host=host)
    # Put in before a space, the same edit starts one character on and ends in two spaces.
    words = r"\{\+(\w* ?NEVER POLL ?\w*|NEVER POLL  )\+\}"
    assert re.search(words, patch_of(burr_spans.steps[0])[0]["edit"])
    if length < 262_144:
        assert_exact(burr_spans, app)


def test_the_words_that_changed_show_at_lengths_that_barely_fit(burr_spans):
    words = "NEVER POLL the queue, since it is billed by the request."
    for length in [*range(2700, 3300, 10), *range(5600, 6600, 10)]:
        prompt = prose(length) + "."
        through(burr_spans, {"prompt": f"{prompt} {words}"}, state={"prompt": prompt})
        assert words in patch_of(burr_spans.steps[-1])[0]["edit"]


@pytest.mark.parametrize("padding", [20, 2000])
@pytest.mark.parametrize("new_number", ["5120.0", "51.7", "52.2", "51"])
def test_a_number_with_a_decimal_point_changes_as_one_word(new_number, padding):
    old, new = (f"{prose(padding)} We have paid {n} yen back." for n in ("51.2", new_number))
    changes = [tuple(segment) for segment in diff_words(old, new) if segment.kind != "skipped"]
    assert changes[-3:] == [("removed", "51.2"), ("added", new_number), ("kept", " yen back.")]
    if padding > 100:
        described = describe_splices(old, find_splices(old, new), 80)
        assert f" [-51.2-]{{+{new_number}+}} " in described


@pytest.mark.parametrize("window", [None, 20_000])
def test_a_text_that_grows_costs_linear_bytes(burr_spans, window):
    texts = [""]
    for n in range(100):
        texts.append((texts[-1] + prose(1000, n))[-(window or 0) :])
    app = through(burr_spans, *({"text": text} for text in texts[1:]))
    assert_exact(burr_spans, app)
    by_trace = {}
    for span in burr_spans.finished:
        by_trace.setdefault(span.context.trace_id, []).append(span)
    costs = [sum(wire_sizes(spans)) for spans in by_trace.values()]
    assert max(costs[10:]) < 4700 and sum(costs[50:]) <= sum(costs[:50])


def test_a_result_that_repeats_the_state_is_not_sent_twice(host, burr_spans):
    def grow(state):
        text = state["text"] + prose(1000, len(state["text"]))
        log = [*state["log"], text[-500:]]
        return {"reply": text, "log": log, "n": 1}, state.update(text=text, log=log)

    work = host.action(["text", "log"], ["text", "log"])(grow)
    app = looping(work, state={"text": "", "log": []}, host=host, hooks=[OTelHook()]).build()
    assert_exact(burr_spans, steps(app, 60))
    assert sum(wire_sizes(burr_spans.finished)) < 60 * 8000
    pieces = [span.attributes for span in burr_spans.named("burr.continuation")]
    results = [piece for piece in pieces if piece["burr.continuation.of"] == "burr.result"]
    assert json.loads(results[-1]["burr.continuation.text"]) == {
        "reply": "<as /text in the state>",
        "log": "<as /log in the state>",
        "n": 1,
    }


@pytest.mark.parametrize(
    ("neighbour", "before", "after"),
    [(0, 300_000, 20_000), (0, 300_000, 200_000), (120_000, 200_000, 90_000)],
)
def test_a_dropped_text_is_exact_once_it_is_shortened(burr_spans, neighbour, before, after):
    text = prose(before)
    app = through(burr_spans, {"text": text, "other": prose(neighbour, 1)}, {"text": text[:after]})
    assert rebuilt(burr_spans, 0).gaps
    assert_exact(burr_spans, app)


def test_an_edit_is_found_between_the_redacted_texts(burr_spans):
    before = f"{prose(9000)} password=correct-horse and more"
    updates = [before, before.replace("horse", "battery"), before.replace("more", "less")]
    through(burr_spans, *({"text": text} for text in updates))
    exported = str([dict(span.attributes) for span in burr_spans.finished])
    assert "horse" not in exported and "battery" not in exported
    assert rebuilt(burr_spans).state["text"] == updates[2].replace("correct-horse", "[REDACTED]")


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 300), st.text(max_size=30))))
def test_splices_lead_to_the_new_text(edits):
    old = new = prose(3000)
    for at, removed, inserted in edits:
        new = new[:at] + inserted + new[at + removed :]
    splices = find_splices(old, new)
    assert splices is not None or len(edits) > 2 or old == new
    assert splices is None or apply_splices(old, splices) == new


def test_several_edits_are_shown_as_whole_words():
    old = f"Be polite. {prose(500)} Answer in English. {prose(500, 1)}"
    new = old.replace("Be polite.", "Be police.").replace("in English.", "in Arabic.")
    shown = describe_splices(old, find_splices(old, new), 40)
    assert re.findall(r"\[-.*?\+\}", shown) == ["[-polite-]{+police+}", "[-English-]{+Arabic+}"]
