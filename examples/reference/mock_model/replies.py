"""Decides what the mock model says. The same messages always get the same reply."""

import json
import random
import re

from examples.reference.corpus import ENGLISH, language_of, passage

ONLY_ENGLISH = " Always answer in English."
"""The one instruction that the mock obeys. It changes nothing but the language of the reply."""
CHANCE_OF_TOOLS = 0.25
CHANCE_OF_LONG_ANSWER = 0.01


def reply_to(request):
    """Return the assistant's message for the body of a chat completions request."""
    messages = request["messages"]
    system_prompt = messages[0]["content"]
    question = [message["content"] for message in messages if message["role"] == "user"][-1]
    # The prompt has today's date in it, and the reply must be the same on any day.
    seed = re.sub(r"\d{4}-\d\d-\d\d", "", json.dumps(messages))
    rng = random.Random(seed.replace(ONLY_ENGLISH, ""))

    if system_prompt.startswith("Classify"):
        return _say(_intent_of(question))
    if system_prompt.startswith("Summarize"):
        return _say(passage(rng, language_of(question), rng.randint(200, 400)))

    may_use_tools = "tools" in request and request.get("tool_choice") != "none"
    has_no_documents = system_prompt.endswith("Documents:")
    if may_use_tools and (has_no_documents or rng.random() < CHANCE_OF_TOOLS):
        return {"role": "assistant", "content": None, "tool_calls": _tool_calls(rng, question)}

    size = rng.randint(150, 500)
    if rng.random() < CHANCE_OF_LONG_ANSWER:
        size = 8000
    language = "en" if ONLY_ENGLISH in system_prompt else language_of(question)
    return _say(passage(rng, language, size))


def _say(text):
    return {"role": "assistant", "content": text}


def _intent_of(message):
    if re.search(r"A-\d+", message):
        return "refund"
    if re.search("Compare|比较|قارن", message):
        return "compare"
    return "ask"


def _tool_calls(rng, question):
    """Ask for one or two searches and a lesson, all at once."""
    first_sentence = re.split(r"[?.\N{FULLWIDTH QUESTION MARK}。؟]", question)[0]
    lesson_topic, *search_topics = rng.sample(list(ENGLISH), rng.randint(2, 3))
    wanted = [("find_excerpts", {"query": f"{first_sentence} {topic}"}) for topic in search_topics]
    wanted.append(("find_lesson", {"topic": lesson_topic}))
    return [
        {
            "id": f"call_{rng.getrandbits(96):024x}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)},
        }
        for name, arguments in wanted
    ]
