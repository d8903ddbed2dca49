"""Values that do not fit on a span: previews, continuations, the allowance and `exclude`."""

import base64
import json
import random
import re
import zlib
from collections import deque

import numpy as np
import pytest

from burr_core import action
from burr_otel import OTelHook
from examples.reference.corpus import CHINESE
from examples.reference.tools import Document
from tests.otel.captured import (
    assert_exact,
    capturing,
    history_of,
    prose,
    rebuilt,
    through,
    wire_sizes,
)
from tests.support import apply_span, looping, patch_of, steps, visible

IMAGE = base64.b64encode(random.Random(0).randbytes(3_750_000)).decode()


@pytest.mark.parametrize(
    "text",
    [prose(6000), prose(3000), ("".join(CHINESE) * 2)[:1000], "😀\ud83d\x00" * 3000],
    ids=len,
)
def test_a_long_text_under_two_keys_is_exact(host, mode, burr_spans, text):
    work = mode.action(
        lambda state: state.update(answer=text).append(history={"content": text}),
        writes=["answer", "history"],
        host=host,
    )
    app = looping(work, host=host, hooks=[OTelHook()]).build()
    mode.step(app)
    assert_exact(burr_spans, app)
    assert max(wire_sizes(burr_spans.finished)) <= 7168


def test_the_span_keeps_a_flagged_preview_and_the_rest_follows_as_plain_text(burr_spans):
    old, new = prose(9000, 1), prose(20_000, 2)
    through(burr_spans, {"doc": old}, {"doc": new, "n": 5})
    step = burr_spans.steps[-1]
    assert step.attributes["burr.state.truncated"]
    assert step.attributes["burr.continued"] == ("burr.state.diff",)
    count, doc = patch_of(step)
    assert count == {"op": "replace", "path": "/n", "value": 5, "old": 0}
    assert doc["truncated"] and doc["value"].startswith(new[:100])

    pieces = [span for span in burr_spans.finished if span.parent == step.context]
    assert [(s.name, s.attributes["burr.continuation.index"]) for s in pieces] == [
        ("burr.continuation", n) for n in range(3)
    ]
    assert json.loads("".join(s.attributes["burr.continuation.text"] for s in pieces)) == [
        {"op": "replace", "path": "/n", "value": 5},
        {"op": "replace", "path": "/doc", "value": new},
    ]
    assert not any(key.startswith("gen_ai.") for span in pieces for key in span.attributes)
    assert burr_spans.outline() == ["invoke_workflow app", "  work"] * 2
    assert history_of(burr_spans.finished).app("app").steps[-1].diff[1] == {
        "op": "replace",
        "path": "/doc",
        "value": new,
        "old": old,
    }


def test_the_initial_state_inputs_and_the_result_continue_too(host, burr_spans):
    texts = [prose(10_000, seed) for seed in range(3)]
    work = host.action([], [])(lambda state, given: ({"r": texts[2]}, state))
    app = looping(work, state={"first": texts[0]}, host=host, hooks=[OTelHook()]).build()
    app.step({"given": texts[1]})
    assert_exact(burr_spans, app)
    assert history_of(burr_spans.finished).app("app").steps[0].inputs == {"given": texts[1]}
    pieces = [span.attributes for span in burr_spans.named("burr.continuation")]
    result = [p["burr.continuation.text"] for p in pieces if "result" in p["burr.continuation.of"]]
    assert json.loads("".join(result)) == {"r": texts[2]}


@pytest.mark.parametrize("from_environment", [False, True])
def test_continuations_can_be_turned_off(burr_spans, monkeypatch, from_environment):
    monkeypatch.setenv("BURR_OTEL_MAX_STEP_BYTES", "0" if from_environment else "")
    through(burr_spans, {"doc": prose(20_000)}, **{} if from_environment else {"max_step_bytes": 0})
    assert len(burr_spans.finished) == 2
    [gap] = rebuilt(burr_spans).gaps
    assert "Key 'doc' is truncated in step 0" in gap and "max_step_bytes" in gap


def test_an_image_gives_way_and_its_neighbours_stay(host, burr_spans):
    caption = prose(9000)
    content = [{"type": "image", "data": IMAGE}, {"type": "text", "text": caption}]
    through(burr_spans, {"message": {"content": content, "role": "user"}}, host=host)
    snapshot = rebuilt(burr_spans)
    content[0]["data"] = f"<5000000 characters, crc32 {zlib.crc32(IMAGE.encode()):08x}>"
    assert snapshot.state["message"] == {"content": content, "role": "user"}
    assert len(snapshot.gaps) == 1 and "max_step_bytes" in snapshot.gaps[0]


@pytest.mark.parametrize("max_step_bytes", [0, None])
def test_a_preview_has_every_key_and_its_long_values_share_the_room(burr_spans, max_step_bytes):
    message = {"content": [{"data": IMAGE}, {"text": "What is this?"}], "role": "user"}
    update = {"message": message, "vector": [0.5] * 3000, "doc": prose(9000), "last": True}
    through(burr_spans, update, max_step_bytes=max_step_bytes)
    shown = apply_span({}, burr_spans.steps[0])
    assert shown["message"]["content"][1:] == [{"text": "What is this?"}]
    assert (shown["message"]["role"], shown["last"]) == ("user", True)
    assert shown["doc"][:48] == update["doc"][:48] and shown["vector"][:12] == [0.5] * 12


def test_one_key_with_many_changes_does_not_crowd_out_the_next(burr_spans):
    def rows(score):
        return [{"text": prose(40, n), "score": score} for n in range(400)]

    through(burr_spans, {"rows": rows(1)}, {"rows": rows(2), "last": 1}, max_step_bytes=0)
    assert {"op": "add", "path": "/last", "value": 1} in patch_of(burr_spans.steps[1])
    snapshot = rebuilt(burr_spans)
    assert snapshot.state["last"] == 1 and all("'rows'" in gap for gap in snapshot.gaps)


@pytest.mark.parametrize(
    "bulky",
    [
        [prose(1000, n) for n in range(400)],
        [{"n": n, "is_odd": n % 2} for n in range(20_000)],
        [[n / 7 for n in range(1536)]] * 20,
        {str(n): "\n" * 200 for n in range(5000)},
    ],
    ids=["texts", "rows", "embeddings", "escapes"],
)
def test_a_step_stays_within_its_allowance_and_spares_the_smaller_keys(burr_spans, bulky):
    through(burr_spans, {"bulky": bulky, "prompt": prose(9000)})
    assert sum(wire_sizes(burr_spans.finished[1:])) <= 262_144
    snapshot = rebuilt(burr_spans)
    assert snapshot.state["prompt"] == prose(9000)
    assert "crc32" in json.dumps(snapshot.state["bulky"]) and len(snapshot.gaps) == 1


def test_the_state_comes_before_an_input_that_repeats_it(burr_spans):
    work = action([], ["doc"])(lambda state, doc: state.update(doc=doc))
    app = looping(work, hooks=[OTelHook()]).build()
    app.step({"doc": prose(200_000)})
    assert_exact(burr_spans, app)
    assert "200000 characters" in history_of(burr_spans.finished).app("app").steps[0].inputs["doc"]


@pytest.mark.parametrize("options", [{}, {"max_step_bytes": 0}, {"max_step_bytes": 20_000}])
@pytest.mark.parametrize(
    "later",
    [
        [{"text": "first"}, {"text": "short"}, {"text": "last"}],
        [{"text": "first"}, {"text": "last"}],
        [{"text": "first"}, None, {"text": "last"}],
    ],
)
@pytest.mark.parametrize("flawed", [IMAGE[:300_000], "password=hunter22", b"x" * 1000], ids=len)
def test_a_value_that_is_replaced_inside_its_list_is_exact_again(
    burr_spans, options, later, flawed
):
    first = [{"text": flawed}, {"text": "last"}]
    app = through(
        burr_spans,
        {"docs": first},
        {"docs": [{"text": "first"}, *first]},
        {"docs": later},
        **options,
    )
    assert all("in step 0" in rebuilt(burr_spans, at).gaps[0] for at in (0, 1))
    assert_exact(burr_spans, app)


def test_a_doubt_stays_with_its_value_when_a_neighbour_is_replaced(burr_spans):
    docs = [IMAGE[:300_000], "b", "c"]
    through(burr_spans, {"docs": docs}, {"docs": ["a", *docs]}, {"docs": ["new", *docs]})
    assert "in step 0" in rebuilt(burr_spans).gaps[0]


def test_what_a_redact_function_rewrote_stays_doubtful_without_a_marker(burr_spans):
    def mask(pointer, value):
        return "***" if pointer.endswith("email") else value

    user = {"email": "a@b", "token": "secret"}
    through(burr_spans, {"user": user}, {"user": {"email": "a@b"}}, redact=mask)
    assert "Key 'user' is redacted" in rebuilt(burr_spans).gaps[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: [0] * 300_000,
        lambda: {"inner": [0] * 300_000, "title": "kept"},
        lambda: {"inner": [[0] * 1000 for _ in range(300)]},
        lambda: {"inner": set(range(5000))},
        lambda: {"inner": deque([0] * 300_000)},
    ],
)
def test_a_value_over_the_item_limit_is_followed_again_when_it_shrinks(host, burr_spans, make):
    def shrink(state):
        value = state["value"]
        inner = value["inner"] if type(value) is dict else value
        if state["__SEQUENCE_ID"]:
            inner.clear()
        return state

    app = looping(
        host.action([], [])(shrink), state={"value": make()}, host=host, hooks=[OTelHook()]
    )
    app = steps(app.build(), 2)
    assert rebuilt(burr_spans, 0).gaps and not rebuilt(burr_spans).gaps
    assert rebuilt(burr_spans).state == json.loads(json.dumps(visible(app.state), default=list))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([n / 7 for n in range(1536)], [n / 3 for n in range(1536)]),
        ([1], list(range(30_000))),
        ({str(n): n for n in range(10_000)}, {"1": 1}),
        ({}, {"How do I " + "really " * 60 + "do it?": "so"}),
    ],
    ids=["another embedding", "many appends", "many removals", "a long key"],
)
def test_a_wholesale_change_is_one_exact_operation(burr_spans, before, after):
    app = through(burr_spans, {"v": before}, {"v": after})
    assert len(patch_of(burr_spans.steps[1])) == 1
    assert_exact(burr_spans, app)


@pytest.mark.parametrize("longest", [300, 2048])
def test_no_attribute_passes_the_providers_limit(host, longest):
    spans = capturing(longest=longest)
    text = "".join(CHINESE) * 3
    app = through(spans, {"a": prose(3000)}, {"a": text, "b": list(range(900))}, host=host)
    assert_exact(spans, app)
    values = [value for span in spans.finished for value in span.attributes.values()]
    assert max(len(value.encode()) for value in values if type(value) is str) <= longest


def test_a_stack_keeps_its_innermost_lines_under_the_providers_limit():
    def descend(state, depth=40):
        return descend(state, depth - 1) if depth else 1 / 0

    spans = capturing(longest=500)
    with pytest.raises(ZeroDivisionError):
        looping(action([], [])(descend), hooks=[spans.hook()]).build().step()
    assert spans.steps[0].events[0].attributes["exception.stacktrace"].endswith("by zero")


@pytest.mark.parametrize("count", [25, 400])
def test_a_large_graph_is_whole(host, burr_spans, count):
    names = [f"handle_stage_number_{n}" for n in range(count)]
    edges = [
        (name, names[(n + hop) % count], host.when(stage_to_go_to=hop))
        for n, name in enumerate(names[:-2])
        for hop in (1, 2)
    ]
    actions = dict.fromkeys(names, host.action([], [])(lambda state: state))
    builder = host.ApplicationBuilder().with_actions(**actions).with_transitions(*edges)
    builder = builder.with_state(stage_to_go_to=1).with_entrypoint(names[0]).with_identifiers("app")
    builder.with_hooks(OTelHook()).build().step()
    expected = [[source, target, when.name] for source, target, when in edges]
    assert history_of(burr_spans.finished).app("app").turns[0].graph() == (expected, None)
    assert count > 25 or json.loads(burr_spans.runs[0].attributes["burr.graph"]) == expected


@pytest.mark.parametrize("from_environment", [False, True])
@pytest.mark.parametrize("vector", [list, np.array])
def test_an_excluded_value_is_a_marker_and_no_gap(
    host, burr_spans, monkeypatch, from_environment, vector
):
    def docs(last):
        return [
            {"text": f"doc {n}", "embedding": vector([0.25] * 1535 + [last])} for n in range(200)
        ]

    monkeypatch.setenv("BURR_OTEL_EXCLUDE", "/docs/*/embedding" if from_environment else "")
    options = {} if from_environment else {"exclude": ["/docs/*/embedding"]}
    through(burr_spans, *({"docs": docs(last)} for last in (0.5, 0.5, 1.5)), host=host, **options)
    first, last = rebuilt(burr_spans, 0), rebuilt(burr_spans)
    assert not first.gaps and not last.gaps and last.state["docs"][199]["text"] == "doc 199"
    markers = [snapshot.state["docs"][0]["embedding"] for snapshot in (first, last)]
    assert all(re.fullmatch(r"<excluded: 1536 items, crc32 \w{8}>", one) for one in markers)
    assert markers[0] != markers[1] and patch_of(burr_spans.steps[1]) == []


def test_exclude_reaches_models_inputs_and_results_and_gives_a_secret_no_checksum(burr_spans):
    @action([], ["docs"])
    def work(state, docs):
        return {"docs": docs}, state.update(docs=docs)

    hook = OTelHook(exclude=["/docs/*/text", "/api_key"])
    app = looping(work, state={"api_key": "1234"}, hooks=[hook]).build()
    app.step({"docs": [Document(title="a", text="bulky", score=1)]})
    assert "bulky" not in str(dict(burr_spans.steps[0].attributes))
    marker = f"<excluded: 5 characters, crc32 {zlib.crc32(b'bulky'):08x}>"
    snapshot = rebuilt(burr_spans)
    assert (snapshot.gaps, snapshot.state) == (
        [],
        {"api_key": "<excluded>", "docs": [{"title": "a", "text": marker, "score": 1.0}]},
    )


def test_an_excluded_value_that_is_too_large_to_read_has_its_true_length(burr_spans):
    through(burr_spans, {"ids": list(range(300_000))}, exclude=["/ids"])
    snapshot = rebuilt(burr_spans)
    assert (snapshot.gaps, snapshot.state["ids"]) == ([], "<excluded: list of length 300000>")


def test_a_secret_is_hidden_wherever_the_pieces_part(burr_spans):
    key = "sk-" + "a1B2" * 12
    for padding in range(6550, 6850, 25):
        through(burr_spans, {"text": f"{'.' * padding} {key} {prose(2000)}"})
    assert "a1B2" not in str([dict(span.attributes) for span in burr_spans.finished])
