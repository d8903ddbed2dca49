"""A value that is hidden for its name is hidden wherever the app repeats it."""

import dataclasses
import json
from urllib.parse import quote

import pydantic
import pytest

from burr_core import State, action
from burr_core.integrations.pydantic import PydanticTypingSystem
from burr_core.parallelism import map_reduce_action
from burr_core.visibility import trace
from burr_otel.payload.redact.redactor import Redactor
from tests.hosts import ANY_THREAD, APACHE
from tests.otel.captured import assert_exact, exported, prose, rebuilt, through
from tests.support import count, looping, patch_of

SECRET = "plum7&harbor"
SAID = f"Log in with {SECRET} now"
HIDDEN = "Log in with [REDACTED] now"


@dataclasses.dataclass
class Login:
    word: str = dataclasses.field(repr=False)


PLACES = {
    "a key": {"password": SECRET},
    "nested": {"users": [{"name": "a"}, {"login": {"password": SECRET}}]},
    "a row of a table": {"users": [{"name": "a"}, {"name": "b", "api_key": SECRET}]},
    "a header": {"headers": [("Authorization", f"Bearer {SECRET}")]},
    "a record": {"env": [{"name": "DB_PASSWORD", "value": SECRET}]},
    "a list": {"api_keys": [SECRET]},
    "bytes": {"password": SECRET.encode()},
    "a SecretStr": {"word": pydantic.SecretStr(SECRET)},
    "a private field": {"login": Login(SECRET)},
}


@pytest.mark.parametrize("state", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("when", ["before", "in the same step"])
def test_a_copy_under_another_key(burr_spans, host, state, when):
    if when == "before":
        through(burr_spans, {"said": SAID}, state=state, host=host)
    else:
        through(burr_spans, {"said": SAID} | state, host=host)
    assert "plum7" not in exported(burr_spans)
    assert rebuilt(burr_spans).state["said"] == HIDDEN


@pytest.mark.parametrize(
    "copy",
    [
        SECRET,
        f"https://127.0.0.1/{quote(SECRET, safe='')}",
        {SECRET: 1},
        [{"role": "user", "content": SAID}],
        f"{prose(30_000)} {SECRET} {prose(30_000)}",
    ],
    ids=["bare", "in a URL", "as a key", "in a history", "in a document"],
)
def test_a_copy_in_any_form_even_after_the_original_is_gone(burr_spans, copy):
    through(burr_spans, {"password": None}, {"copy": copy}, {"copy": 0}, state={"password": SECRET})
    assert "plum7" not in exported(burr_spans)


def test_a_copy_in_a_result_a_block_a_call_and_a_child(burr_spans):
    send = trace(external=True)(lambda text: text)
    child = action(["said"], [])(lambda state: state)
    fan_out = map_reduce_action(child, State({"said": SAID}), lambda state, _: state, [], [], [])

    @action([], [])
    def work(state, __tracer, __context):
        with __tracer(SAID) as block:
            block.log_attribute("note", send(SAID))
        __tracer.log_attribute("note", SAID)
        fan_out.with_name("map").run_and_update(state, __context=__context)
        return {"said": SAID}, state

    hook = burr_spans.hook(conventions="openinference")
    looping(work, state={"password": SECRET}, hooks=[hook]).build().step()
    assert len(burr_spans.steps) == 2 and "plum7" not in exported(burr_spans)


@pytest.mark.parametrize(("given", "stored"), [("password", "said"), ("text", "password")])
def test_an_input_that_is_a_secret_or_turns_out_to_be_one(burr_spans, given, stored):
    work = action([], [stored])(
        lambda state, text=None, password=None: state.update(**{stored: text or password})
    )
    looping(work, hooks=[burr_spans.hook()]).build().step({given: SECRET})
    assert "plum7" not in exported(burr_spans)


def test_a_secret_that_was_stored_by_an_earlier_request(burr_spans, store):
    looping(count, store, state={"n": 0, "password": SECRET, "ssn": 78051120}).build().step()
    work = action([], ["said", "number"])(lambda s: s.update(said=SAID, number=s["ssn"]))
    hook = burr_spans.hook(redact_names=["ssn"])
    looping(work, store, hooks=[hook]).build().step({"unused": SAID})
    assert [op["value"] for op in patch_of(burr_spans.steps[0])] == [HIDDEN, "[REDACTED]"]
    assert "plum7" not in exported(burr_spans)


def test_a_copy_stays_hidden_in_later_requests_for_as_long_as_the_state_has_one(
    burr_spans, store, host, tmp_path
):
    if host is APACHE:
        store = APACHE.SQLitePersister(str(tmp_path / "theirs.db"), connect_kwargs=ANY_THREAD)
        store.initialize()

    def request(change, **inputs):
        """Take one step in a new app, and return whether its checkpoint has the secret."""
        work = host.action([], ["said"])(lambda state, password=None: change(state, password))
        builder = looping(work, store, state={"said": ""}, host=host, hooks=[burr_spans.hook()])
        builder.with_identifiers(partition_key="user").build().step(inputs)
        return "plum7" in str(store.load("user", "app")["state"].get_all())

    assert not request(lambda state, password: state, password=SECRET)
    assert request(lambda state, password: state.update(said=f"Use {password}"), password=SECRET)
    assert request(lambda state, password: state.update(said=f"Hello. {state['said']}"))
    assert not request(lambda state, password: state.update(said=""))
    assert len(burr_spans.steps) == 4 and "plum7" not in exported(burr_spans)


class Account(pydantic.BaseModel):
    password: str = pydantic.Field(repr=False)


def test_a_secret_that_is_private_or_excluded(burr_spans):
    work = action([], ["said"])(lambda state: state.update(said=SAID))
    for excluded in ([], ["/password"]):
        hook = burr_spans.hook(exclude=excluded)
        builder = looping(work, state={"password": SECRET}, hooks=[hook])
        (builder if excluded else builder.with_typing(PydanticTypingSystem(Account))).build().step()
    assert exported(burr_spans).count(HIDDEN) >= 2 and "plum7" not in exported(burr_spans)


def test_ordinary_words_under_a_secret_name_do_not_hide_ordinary_text(burr_spans):
    state = {
        "auth": {"scope": "read", "user": "customer-1001"},
        "password": "none",
        "passcode": "1234",
        "page": Login("https://127.0.0.1/help/refunds"),
        "logprobs": [{"token": "refund", "p": 0.5}],
    }
    said = "customer-1001 can read order 912345, and none gets a refund: https://127.0.0.1/help/refunds"
    through(burr_spans, {"said": said}, state=state)
    assert rebuilt(burr_spans).state["said"] == said


@pytest.mark.parametrize("options", [{"allow_paths": ["/password"]}, {"redact": False}])
def test_a_value_that_is_allowed_may_be_copied(burr_spans, options):
    app = through(burr_spans, {"said": SAID}, state={"password": SECRET}, **options)
    assert_exact(burr_spans, app)


def test_one_app_does_not_hide_the_secrets_of_another(burr_spans):
    hook = burr_spans.hook()
    looping(state={"n": 0, "password": SECRET}, app_id="other", hooks=[hook]).build().step()
    looping(state={"n": 0, "said": SAID}, hooks=[hook]).build().step()
    assert SAID in json.dumps(rebuilt(burr_spans).state)


@pytest.mark.parametrize(
    "sentence",
    [
        "Your temporary password has been reset to: {}",
        "Your password was reset to {}. Change it soon.",
        "The password for a.b@example.com has now been changed to '{}'.",
        "Your new password will be {}",
        "We've reset your password. It is now {}",
        "The password you can use from today is:\n\n{}",
        "Your password has been set to: **{}**",
        "Your API key has been rotated and is now {}",
    ],
)
def test_a_secret_later_in_its_sentence(sentence):
    assert Redactor().scrub(sentence.format("Tr0ub4dor")) == sentence.format("[REDACTED]")


def test_a_plain_word_is_hidden_only_where_it_is_announced():
    scrub = Redactor().scrub
    assert scrub("Your password has been reset to: sunshine").endswith(": [REDACTED]")
    for harmless in (
        "Your password has been reset to keep your account safe.",
        "Your password has been sent to ada@example.com",
        "The password must be changed by this date: 2026-03-01",
        "Your password will be valid for 24 hours.",
        "I forgot my password and my order number is A-10293",
        "Your password reset ticket is INC-20931",
    ):
        assert scrub(harmless) == harmless
