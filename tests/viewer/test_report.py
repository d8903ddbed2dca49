import html
import json
import re
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

from burr_core import ApplicationBuilder, action, when
from burr_core.visibility import trace
from burr_otel import OTelHook
from burr_otel.views import report_scope
from burr_otel.views.word_diff import diff_words
from examples.reference.corpus import ENGLISH
from tests.cli.family import play
from tests.cli.models import say
from tests.cli.test_calls import chat_of
from tests.cli.test_search import KEY
from tests.fleet import finish
from tests.sdks.server import MockModels
from tests.support import looping, run, steps
from tests.viewer.odd_apps import put
from tests.viewer.serving import help_desk

PARAGRAPHS = [paragraph for topic in ENGLISH.values() for paragraph in topic]


def written(ask, *arguments):
    answer = ask("report", "-o", "page.html", "--json", *arguments)
    with open(answer.data["file"], encoding="utf-8") as file:
        return file.read(), answer.data["apps"]


def commands_in(page, name):
    found = re.findall(rf'data-command="{name}">(.*?)</code>', page)
    return [html.unescape(re.sub("</?span>", "", command)) for command in found]


def test_the_size_follows_the_changes(burr_spans, export, ask):
    send = trace(external=True)(lambda messages, notes: None)

    @action(["history", "notes"], ["history", "notes"])
    def talk(state):
        send(state["history"], f"Notes: {state['notes']}")
        said = f"{(count := len(state['history']))} {' '.join(PARAGRAPHS[count:])[:2500]}"
        state = state.append(history={"role": "user", "content": said})
        return state.update(notes=state["notes"] + said[:200])

    sizes = {}
    for count in (1, 80, 160):
        state = {"history": [], "notes": ""}
        steps(looping(talk, state=state, app_id=f"{count}", hooks=[OTelHook()]).build(), count)
        export()
        sizes[count] = len(written(ask, count)[0])
    assert sizes[160] - sizes[80] < 1.1 * (sizes[80] - sizes[1]) < 80 * 4 * 2700


def test_a_step_has_its_calls_and_no_packed_record(burr_spans, export, ask):
    @trace(external=True)
    def look_up(question):
        yield from (f"hit {number}" for number in range(50))

    def work(state):
        list(look_up(state["question"]))
        list(say(mock, stream=True, stream_options={"include_usage": True}))
        return state

    state = {"question": PARAGRAPHS[0]}
    with MockModels() as mock:
        looping(action(["question"], [])(work), state=state, hooks=[OTelHook()]).build().step()
    export()
    page, [usage] = written(ask, "app")[0], mock.usages
    assert f"{usage.input_tokens} tokens in" in page and f"{usage.output_tokens} out" in page
    assert "<code>look_up</code>" in page and "hit 48hit 49" in page and "as /question" not in page
    assert ".templates" not in page and "openai.chat" not in page


def test_the_prompts_of_a_long_chat_take_linear_room(burr_spans, mock, export, ask):
    sizes = {}
    for as_one_text in (False, True):
        for count in (1, 30, 60):
            chat_of(count, mock, f"{count}-{as_one_text}", as_one_text)
            export()
            sizes[count] = len(written(ask, f"{count}-{as_one_text}")[0])
        assert sizes[60] - sizes[30] < 1.1 * (sizes[30] - sizes[1])


@pytest.mark.parametrize(
    ("state", "options", "is_shown"),
    [
        ({"note": "zebra-42"}, {"record_calls": "none"}, True),
        ({"password": "zebra-42"}, {"record_calls": "none"}, False),
        ({"note": "zebra-42"}, {"record_calls": "none", "exclude": ["/note"]}, False),
        ({"note": "zebra-42"}, {"capture": "keys"}, False),
        ({"password": "zebra-42"}, {}, False),
        ({}, {"record_calls": "none"}, False),
    ],
)
def test_an_instrumentors_prompt_reveals_nothing_that_the_hook_hides(
    burr_spans, mock, export, ask, traces, monkeypatch, state, options, is_shown
):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    value = "zebra-42" if state else KEY

    def work(state):
        say(mock, [{"role": "user", "content": f"Use {value}"}])
        return state

    OpenAIInstrumentor().instrument(tracer_provider=burr_spans.provider)
    try:
        app = looping(action([], [])(work), state=state, hooks=[OTelHook(**options)]).build()
        steps(app, 2)
    finally:
        OpenAIInstrumentor().uninstrument()
    export()
    page = written(ask, "app")[0]
    assert f"Use {value}" in traces.read_text() and "tokens in" in page
    assert (f"Use {value}" in page, value in page) == (is_shown, is_shown)


def test_without_graphviz_the_graph_is_a_table(burr_spans, export, ask, monkeypatch):
    play()
    export()
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert "burr-otel[ui]" in ask("report", "root", "-o", "page.html").out
    page = written(ask, "root")[0]
    assert 'class="transitions"' in page and "burr-otel[ui]" in page and 'class="edge' not in page


@pytest.mark.parametrize(("length", "is_drawn"), [(30, True), (100, False), (200, False)])
def test_a_tangled_graph_is_a_table(burr_spans, export, ask, length, is_drawn):
    actions = {f"a{n}": action([], [])(lambda state: state) for n in range(length)}
    builder = ApplicationBuilder().with_actions(**actions).with_entrypoint("a0")
    for n in range(1, length - 1):
        shortcuts = ((f"a{n}", f"a{end}", when(to=end)) for end in (0, length - 1))
        builder.with_transitions(*shortcuts, (f"a{n - 1}", f"a{n}", when(to=None)))
    builder.with_identifiers("app").with_state(to=None).with_hooks(OTelHook()).build().step()
    export()
    page = written(ask, "app")[0]
    assert ('class="edge' in page, "too tangled" in page) == (is_drawn, not is_drawn)


def test_it_holds_no_fork_of_another_partition(burr_spans, export, ask, store):
    def build(app_id, partition_key, **fork):
        state = {"n": 0, "text": "common"}
        builder = looping(store=store, state=state, app_id=app_id, hooks=[OTelHook()], **fork)
        return builder.with_identifiers(partition_key=partition_key).build()

    (template := build("template", "shared")).step()
    for user in ("first", "second"):
        source = {"fork_from_app_id": "template", "fork_from_partition_key": "shared"}
        build(user, user, **source, override_state_values={"text": f"of the {user} user"}).step()
    template.update_state(template.state.update(text="written later"))
    template.step()
    export()
    page, apps = written(ask, "first")
    assert apps == ["first"] and "of the first user" in page
    assert '["#/step?app=shared/template&at=0"' in page
    assert "of the second user" not in page and "written later" not in page
    assert commands_in(page, "report")[1].startswith("burr-otel report second -o report.html --par")
    assert "written later" in written(ask, "first", "--against", "template")[0]


def test_relatives_that_do_not_fit_are_named_with_their_command(
    burr_spans, export, ask, monkeypatch
):
    play()
    export()
    monkeypatch.setattr(report_scope, "MAX_STEPS_OF_RELATIVES", 0)
    page, apps = written(ask, "fork")
    [command] = commands_in(page, "report")
    assert apps == ["fork", "root"] and ask(*shlex.split(command)[1:]).status == 0


@pytest.mark.parametrize("app_id", ["c 1", "-x", "it's $HOME `id` !\\", "نعم\n\u202e'\\"])
def test_the_commands_run_as_they_are_copied(traces, ask, app_id):
    folder = traces.parent
    with help_desk(folder / "my traces.jsonl", folder / "my.db") as fleet:
        finish(fleet.request(app_id, {"message": "Please refund order A-1000."}))
        finish(fleet.request(app_id, {"approved": True}))
    page = written(ask, "--traces", "my traces.jsonl", "--", app_id)[0]
    forks, cases = commands_in(page, "fork"), commands_in(page, "case")
    assert (len(forks), len(cases)) == (5, 6) and "--turns 1" in forks[3]
    from_start, *others = commands_in(page, "again")
    assert others == forks  # each is that of the step before
    program = f'burr-otel() {{ {shlex.quote(sys.executable)} -m burr_otel "$@"; }}; set -e'
    variables = {"AGENT": "examples.reference.releases:current", "DB": "my.db"}
    run(
        ["bash", "-c", f"{program}; {forks[3]}; {forks[0]}; {forks[0]}; {from_start}; {cases[3]}"],
        folder,
        **variables,
    )
    apps = ask("runs", "--traces", "my traces.jsonl", "--json").data["apps"]
    assert [app["app_id"] for app in apps] == [
        app_id + end for end in ("", "-at-3", "-at-0", "-at-0-2", "-before-0")
    ]
    assert apps[-1]["errors"] == 0 and apps[-1]["next_action"] == "approve"
    last_fork = apps[-1]["app_id"]
    compared = ask("diff", "--traces", "my traces.jsonl", "--json", "--", app_id, last_fork).data
    assert compared["pause"]["so_far"]["b"]["first_differing_step"] is None
    [case] = folder.glob("*-3.json")
    assert "quote" in json.dumps(json.loads(case.read_text()))


def test_the_commands_take_what_is_given_but_no_password(burr_spans, export, ask):
    play()
    export()
    page = written(ask, "root", "--agent", "shop:graph", "--db", "a b.db", "--table", "t")[0]
    words = shlex.split(commands_in(page, "fork")[0])
    assert words[2] == "shop:graph" and words[-6:-2] == ["--db", "a b.db", "--table", "t"]
    page = written(ask, "root", "--db", "postgresql://me:hunter2@127.0.0.1/db")[0]
    assert "hunter2" not in page and '--db "$DB"' in commands_in(page, "fork")[0]
    subprocess.run(["bash", "-n", "-c", commands_in(page, "fork")[0]], check=True)


def shown(old, new):
    return [tuple(run) for run in diff_words(old, new) if run.kind in ("removed", "added")]


def test_whole_words_are_marked():
    long = " ".join(PARAGRAPHS[:20])
    for start in ("", long):
        old = f"{start} Answer in French, within forty words, and be polite about it."
        new = old.replace("French", "Frisian").replace("forty", "fifty")
        assert shown(old, new) == [
            *(("removed", "French"), ("added", "Frisian")),
            *(("removed", "forty"), ("added", "fifty")),
        ]
    assert shown("列表是可变的序列" * 6, "列表是不变的序列" + "列表是可变的序列" * 5) != []
    assert diff_words(PARAGRAPHS[0], PARAGRAPHS[500]) is None


@given(
    st.lists(st.tuples(st.integers(0, 600), st.integers(0, 30), st.text(max_size=20)), max_size=6)
)
def test_the_marks_give_both_texts(edits):
    old = new = " ".join(PARAGRAPHS[:9])[:600]
    for at, removed, inserted in edits:
        new = new[:at] + inserted + new[at + removed :]
    for text, absent in ((old, "added"), (new, "removed")):
        runs = [run for run in diff_words(old, new) or () if run.kind != absent]
        parts = (".*" if run.kind == "skipped" else re.escape(run.text) for run in runs)
        assert old == new or re.fullmatch("".join(parts), text, re.DOTALL)


def test_each_fork_has_its_own_end_of_a_message(burr_spans, export, ask, store):
    say = action([], ["history"])(
        lambda state, words: state.update(history=[{"role": "assistant", "content": words}])
    )

    def build(app_id, **fork):
        return looping(say, store, app_id=app_id, hooks=[OTelHook()], **fork).build()

    build("root").step({"words": "We will"})
    for name, words in (("yes", "We will refund you"), ("no", "We will not refund")):
        build(name, fork_from_app_id="root").step({"words": words})
    export()
    page = written(ask, "root")[0]
    values = json.loads(re.search('id="values">(.*?)</script>', page)[1])["values"]
    said = re.findall(r'class="message.*?app=(\w+)&.*?data-parts="(\d+)"', page, re.DOTALL)
    assert {app_id: values[int(number)][1][1][1:] for app_id, number in said} == {
        "root": "We will",
        "yes": "We will refund you",
        "no": "We will not refund",
    }


def test_a_fork_belongs_to_the_start_that_it_came_from(burr_spans, export, ask, store):
    steps(looping(store=store, hooks=[OTelHook()]).build(), 2)
    looping(store=store, app_id="fork", hooks=[OTelHook()], fork_from_app_id="app").build().step()
    store.delete(None, "app")
    steps(looping(store=store, hooks=[OTelHook()]).build(), 2)
    export()
    page, meant = written(ask, "app")[0], f"{burr_spans.steps[1].context.span_id:016x}"
    assert f'fork of <a href="#/step?app=app&amp;at=1&amp;span={meant}">' in page
    assert page.index("forked as") < page.index("the id starts again") and "started 2 times" in page


def test_what_is_cut_or_not_exported_is_said_to_be(burr_spans, export, ask):
    for app_id, options in (("cut", {"max_step_bytes": 0}), ("keys", {"capture": "keys"})):
        app = looping(put, state={}, app_id=app_id, hooks=[OTelHook(**options)]).build()
        for value in (" ".join(PARAGRAPHS[:200]), "short"):
            app.step({"value": value})
    export()
    cut, keys = (written(ask, app_id)[0] for app_id in ("cut", "keys"))
    assert cut.count("The old value is truncated.") == 2  # on its step, and in the key's blame
    assert cut.count("A marker replaces each value that is too large") == 1  # the first input
    assert (
        '<bdi>value</bdi></a> <span class="caveat">not known' in keys and "data-state=" not in keys
    )


def test_a_change_that_cannot_be_seen_is_spelled_out(burr_spans, export, ask):
    app = looping(put, state={"value": "a\u200bb"}, hooks=[OTelHook()]).build()
    app.step({"value": "ab"})
    export()
    assert "a\\u200bb" in written(ask, "app")[0]
