import dataclasses
import decimal
import uuid
from collections import namedtuple

import numpy as np
import pandas as pd
import pydantic
import pytest

from burr_core import action
from burr_core.integrations.pydantic import PydanticTypingSystem
from burr_core.visibility import trace
from tests.otel.captured import assert_exact, capturing, exported, prose, rebuilt, through
from tests.support import looping, patch_of, raises

SECRET, OTHER = "correct-horse", "battery-staple9"
Variable = namedtuple("Variable", ["name", "value"])


class Parameter(pydantic.BaseModel):
    key: str
    secret_kind: None = None
    value: str


def users(secret):
    return pd.DataFrame({"user": ["b", "a", "c"], "password": [secret, secret + "2", "third"]})


CONTAINERS = {
    "filtered frame": lambda s: users(s).query("user != 'a'"),
    "sorted frame": lambda s: users(s).sort_values("user"),
    "transposed frame": lambda s: users(s).T,
    "row of a frame": lambda s: users(s).iloc[0],
    "column of a frame": lambda s: users(s)["password"],
    "frame of settings": lambda s: pd.DataFrame({"name": ["host", "api_key"], "value": ["h", s]}),
    "sorted settings": lambda s: pd.DataFrame([[1, "api_key", s]], [7], ["n", "name", "value"]),
    "structured array": lambda s: np.array([("a", s)], [("user", "U9"), ("password", "U30")]),
    "record": lambda s: [{"name": "DB_PASSWORD", "value": s}],
    "value first": lambda s: {"ParameterValue": s, "ParameterKey": "/prod/db/password"},
    "named tuple": lambda s: Variable("OPENAI_API_KEY", s),
    "model": lambda s: Parameter(key="Database password", value=s),
    "nested value": lambda s: {"name": "credentials", "value": {"a": [s]}},
    "patch": lambda s: {"op": "add", "path": "/smtp/password", "value": s},
    "pair": lambda s: [("token", s), ("Accept", "text")],
    "pair of bytes": lambda s: [(b"authorization", s.encode())],
    "header row": lambda s: [["user", "password"], ["a", s]],
    "header row, secret first": lambda s: [("password", "user"), (s, "a")],
    "query result": lambda s: {"columns": [("id", None), ("api_key", None)], "rows": [(1, s)]},
    "parallel lists": lambda s: {"keys": ["host", "password"], "values": ["h", s]},
    "header row like a pair": lambda s: [["password", "host"], [s, "h"]],
    "index of a frame": lambda s: users(s).set_index("password"),
    "record with data": lambda s: {"name": "DB_PASSWORD", "data": s},
    "arguments": lambda s: ["deploy", "--password", s, "--force"],
}


@pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
def test_a_name_apart_from_its_value_hides_it_when_added_edited_and_removed(burr_spans, host, make):
    values = [make(SECRET), make(OTHER), None]
    through(burr_spans, *({"n": value} for value in values), host=host)
    assert SECRET not in exported(burr_spans) and OTHER not in exported(burr_spans)
    assert all(step.attributes["burr.state.redacted"] for step in burr_spans.steps)
    assert rebuilt(burr_spans, 1).gaps and not rebuilt(burr_spans).gaps


def test_the_rest_of_a_table_stays(burr_spans):
    through(burr_spans, {"n": users(SECRET).sort_values("user")})
    assert rebuilt(burr_spans).state["n"]["data"] == [[user, "[REDACTED]"] for user in "abc"]


@pytest.mark.parametrize(
    "value",
    [
        ["auth", "billing"],
        ["username", "password", "email"],
        ["password", "confirm_password"],
        {"name": "get_token", "content": "It is sunny."},
        {"title": "Reset your password", "text": "Open the menu."},
        {"name": "HOST", "value": "localhost"},
        {"path": "tests/test_password_reset.py", "old": "a", "new": "b"},
        ["src/a.py", "docs/secrets.md", "src/b.py"],
        {"type": "token", "value": "Hello"},
        {"columns": ["user", "plan"], "data": [["a", "basic"]]},
    ],
    ids=str,
)
def test_a_harmless_container_is_exact(burr_spans, value):
    assert_exact(burr_spans, through(burr_spans, {"n": value}))


def test_a_harmless_table_is_patched(burr_spans):
    table = [["name", "value"], ["host", "a"]]
    through(burr_spans, {"n": table}, {"n": [*table, ["port", 1]]})
    assert patch_of(burr_spans.steps[1]) == [{"op": "add", "path": "/n/-", "value": ["port", 1]}]


def test_a_value_whose_name_an_action_took(burr_spans):
    work = action([], [])(lambda state, name: state)
    looping(work, hooks=[burr_spans.hook()]).build().step({"name": "API_KEY", "value": SECRET})
    assert burr_spans.runs[0].attributes["burr.unused_inputs"] == '{"value":"[REDACTED]"}'


def test_a_name_and_a_value_as_keys_of_the_state_inputs_or_arguments(burr_spans):
    @trace()
    def set_variable(name, value):
        pass

    @action([], ["name", "value"])
    def work(state, name, value):
        set_variable(name, value)
        return state.update(name=name, value=value)

    app = looping(work, state={}, hooks=[burr_spans.hook()]).build()
    for name, value in (("API_KEY", SECRET), ("API_KEY", OTHER), ("HOST", {"a": 1})):
        app.step({"name": name, "value": value})
    assert SECRET not in exported(burr_spans) and OTHER not in exported(burr_spans)
    assert_exact(burr_spans, app)


def test_allowing_the_value_or_excluding_the_name():
    record = {"n": [{"name": "token", "value": SECRET}]}
    allowed, excluded = capturing(), capturing()
    assert_exact(allowed, through(allowed, record, allow_paths=["/n/*/value"]))
    through(excluded, record, exclude=["/n/*/name"])
    assert SECRET not in exported(excluded)


class Account(pydantic.BaseModel):
    plan: str = "free"
    quiet: str = pydantic.Field(SECRET, repr=False)
    undumped: str = pydantic.Field(SECRET, exclude=True)
    _private: str = SECRET


@pydantic.dataclasses.dataclass
class Card:
    number: str = pydantic.Field(SECRET, exclude=True)


@pytest.mark.parametrize("redact", [True, False])
def test_private_fields_are_not_exported(burr_spans, host, redact):
    account = Account()
    object.__setattr__(account, "_cached", SECRET)
    through(burr_spans, {"n": [account, Card()]}, host=host, redact=redact)
    assert rebuilt(burr_spans).state["n"] == [
        {"plan": "free", "quiet": "<not shown>", "undumped": "<not shown>"},
        {"number": "<not shown>"},
    ]


def test_private_fields_of_a_typed_state_are_not_exported(burr_spans):
    work = action([], [])(raises(ValueError(f"refused {SECRET}")))
    builder = looping(work, state=dict(Account()), hooks=[burr_spans.hook()])
    with pytest.raises(ValueError, match=SECRET):
        builder.with_typing(PydanticTypingSystem(Account)).build().step()
    assert SECRET not in exported(burr_spans) and "free" in exported(burr_spans)


Login = dataclasses.make_dataclass("Login", [("word", str, dataclasses.field(repr=False))])
TOKEN = uuid.UUID(int=0xABCDEF << 100)


@pytest.mark.parametrize(
    ("state", "repeated"),
    [
        ({"password": 48213977}, "48213977"),
        ({"password": 4821.3977}, "4821.3977"),
        ({"password": decimal.Decimal("4821.3977")}, "4821.3977"),
        ({"password": np.int64(48213977)}, "48213977"),
        ({"token": TOKEN}, str(TOKEN)),
        ({"password": SECRET.encode()}, SECRET),
        ({"signing_key": b"\xff\xfe-raw"}, r"\xff\xfe-raw"),
        ({"password": "two words"}, "two+words"),
        ({"word": pydantic.SecretStr(SECRET)}, SECRET),
        ({"login": Login(SECRET)}, SECRET),
        ({"account": Account(quiet="", undumped="")}, SECRET),
        ({"headers": {"Authorization": f"Bearer {SECRET}"}}, SECRET),
        ({"url": f"postgres://me:{SECRET}@localhost/db"}, SECRET),
        ({"config": f"{prose(5000)}\npassword: {SECRET}"}, SECRET),
        ({"env": [{"name": "DB_PASSWORD", "value": SECRET}]}, SECRET),
        ({"users": users(SECRET).sort_values("user")}, SECRET),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_a_secret_of_any_type_is_hidden_in_an_error(burr_spans, mode, host, state, repeated):
    def body(_):
        raise ValueError(f"refused <{repeated}>")

    app = looping(mode.action(body, host=host), state=state, host=host, hooks=[burr_spans.hook()])
    with pytest.raises(ValueError, match="refused"):
        mode.step(app.build())
    assert burr_spans.steps[0].status.description == "ValueError: refused <[REDACTED]>"
    assert repeated not in exported(burr_spans)
