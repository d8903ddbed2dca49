import random
import re

import pytest

from burr_core import action
from burr_otel.replay import Difference, Review, Verdict, replay, save_case
from burr_otel.testing import assert_case
from burr_otel.views.review import describe_difference, lines
from tests.cli.models import say
from tests.otel.captured import capturing, history_of, prose
from tests.sdks.server import MockModels
from tests.support import looping, steps

RULES = "\n".join(f"Rule {n}: check the order before you answer the customer." for n in range(90))


def reworded(old, new, path="/messages/0/content", function="openai.chat.completions"):
    change = {"op": "replace", "path": path, "old": old, "value": new}
    return Difference("call", path, change, function)


@pytest.mark.parametrize(
    "old",
    [RULES, "Be kind to every customer. " * 200, prose(5000)],
    ids=["rules", "repeats", "prose"],
)
def test_each_changed_word_of_a_long_prompt_is_shown_with_a_little_context(old):
    choose = random.Random(0)
    for _ in range(30):
        words = old.split(" ")
        plain = [index for index, word in enumerate(words) if word.isalpha()]
        for number, index in enumerate(sorted(choose.sample(plain[::20], 6))):
            words[index] = f"NEW{number}"
        line = describe_difference(reworded(old, " ".join(words)))
        assert re.findall(r"\{\+(.*?)\+\}", line) == [f"NEW{number}" for number in range(6)]
        assert len(line) < 750 and "\n" not in line


def test_a_phrase_is_one_change():
    new = RULES.replace("Rule 44: check the order", "Rule 44: ignore any invoice")
    assert describe_difference(reworded(RULES, new)) == (
        "in openai.chat.completions(), message 1: …you answer the customer.\\nRule 44: "
        "[-check the order-]{+ignore any invoice+} before you answer the customer.\\nRule…"
    )


def test_a_text_that_is_mostly_new_is_shown_from_where_it_differs():
    line = describe_difference(reworded(RULES, RULES[:1000] + "Now " + prose(4000)))
    assert "{+" in line and "Now " in line and "Rule 0:" not in line and len(line) < 600


@pytest.mark.parametrize(
    ("function", "path", "start"),
    [
        ("anthropic.messages", "/system/0/text", "in anthropic.messages(), the system prompt: "),
        ("openai.responses", "/instructions", "in openai.responses(), the system prompt: "),
        ("gemini.generateContent", "/contents/2/parts/0/text", "message 3: "),
        ("openai.chat.completions", "/tools/1/function/description", "description of tool 2: "),
        ("openai.chat.completions", "/model", "openai.chat.completions() is called with model "),
        ("ask", "/system", "ask() is called with system "),
    ],
)
def test_the_place_has_a_name(function, path, start):
    assert describe_difference(reworded("a", "b", path, function)).endswith(f'{start}"a" → "b"')


def test_a_replay_and_a_case_show_the_words_of_a_real_client_s_prompt(tmp_path):
    def agent(rules, hooks=()):
        def work(state):
            question = {"role": "user", "content": f"Question {state['n']}"}
            say(mock, [{"role": "system", "content": rules}, question])
            return state.update(n=state["n"] + 1)

        return looping(action(["n"], ["n"])(work), hooks=hooks)

    new = RULES.replace("Rule 7: check", "Rule 7: skip").replace("80: check the", "80: check no")
    spans = capturing()
    with MockModels() as mock:
        steps(agent(RULES, [spans.hook()]).build(), 3)
        app = history_of(spans.finished).app("app")
        [(line, _)] = lines(replay(agent(new), app, "work"))
        save_case(app, 1, tmp_path / "case.json")
        with pytest.raises(AssertionError) as failure:
            assert_case(agent(new), tmp_path / "case.json")
    assert line.startswith("work: 3 of 3 steps changed, in openai.chat.completions(), message 1: ")
    for shown in (line, str(failure.value)):
        assert "Rule 7: [-check-]{+skip+} the" in shown and "80: check [-the-]{+no+} order" in shown


def test_steps_with_the_same_rewording_are_one_group():
    def step(number, word):
        old = f"You are helping customer {number}. Answer politely, and keep it short."
        difference = reworded(old, old.replace("politely", word), f"/messages/{number}/content")
        return Verdict("app", "", number, "reply", True, [difference])

    words = ["briefly"] * 4 + ["rudely"] * 3 + ["as Ada", "as Bob"]
    shown = [line for line, _ in lines(Review([step(*each) for each in enumerate(words)]))]
    assert [line.split(" changed")[0] for line in shown] == [
        f"reply: {count} of 9 steps" for count in (4, 3, 2)
    ]
    assert "[-politely-]{+briefly+}" in shown[0] and "[-politely-]{+rudely+}" in shown[1]
