import dataclasses

import pytest

from burr_core import action
from burr_core.visibility import trace
from burr_otel import OTelHook
from burr_otel.payload.redact.redactor import Redactor
from tests.otel.captured import exported
from tests.support import apply_span, looping, patch_of, rows, steps

SECRET = "correct-horse"
FORMATS = [
    "sk-" + "a1B2" * 6,
    "Bearer " + "abc123" * 3,
    "Basic " + "dXNlcjpwYXNz" * 2,
    "AKIA" + "A1" * 8,
    "ghp_" + "a1" * 18,
    "xoxb-" + "12" * 8,
    "eyJ" + "a" * 12 + ".eyJ" + "b" * 12 + ".cccc",
    "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIE" * 4 + "\n-----END RSA PRIVATE KEY-----",
    f"postgres://me:{SECRET}@db/x",
    f"?api_key={SECRET}&a=1",
    f'{{"password": "{SECRET}"}}',
]


@pytest.mark.parametrize(
    "name",
    [
        "api_key",
        "X-Api-Key",
        "apiKey",
        "OPENAI_API_KEY",
        "APIKey",
        "db_password2",
        "Authorization",
        "access_token",
        "clientSecret",
        "PGPASSWORD",
        "set-cookie",
    ],
)
def test_secret_names(name):
    assert Redactor().is_secret(name)


@pytest.mark.parametrize(
    "name", ["max_tokens", "author", "session_id", "token_count", "key", "secretary", "passenger"]
)
def test_harmless_names(name):
    assert not Redactor().is_secret(name)


@pytest.mark.parametrize(
    "text",
    ["the bearer of bad news", "Basic information", "max_tokens=5", "task-management-system-x"],
)
def test_harmless_text(text):
    assert Redactor().scrub(text) == text


@pytest.mark.parametrize("text", FORMATS)
@pytest.mark.parametrize("padding", [0, 7670])
def test_known_formats_are_hidden_inside_text_and_keys(burr_spans, text, padding):
    work = action([], ["n"])(
        lambda state: state.update(n=["." * padding + f" see {text} ok", {text: 1}])
    )
    looping(work, hooks=[OTelHook(max_bytes=7168 + 2 * padding)]).build().step()
    assert SECRET not in exported(burr_spans) and text[-14:] not in exported(burr_spans).replace(
        "END", ""
    )
    assert burr_spans.steps[0].attributes["burr.state.redacted"]


def test_a_secret_is_in_no_exported_byte_and_the_checkpoint_keeps_it(burr_spans, store):
    @action([], ["api_key", "config"])
    def work(state, password, __tracer):
        with __tracer("call") as block:
            block.log_attributes(access_token=SECRET, headers=[("Authorization", SECRET)])
            if state["__SEQUENCE_ID"]:
                raise ValueError(f"rejected {state['api_key']}") from KeyError(password)
        state["config"]["credentials"]["user"] = SECRET + "3"
        return {"deep": [{"secret": SECRET}]}, state.update(api_key=SECRET + "2")

    state = {"api_key": SECRET, "config": {"credentials": {"user": SECRET}, "max_tokens": 5}}
    app = looping(work, store, state=state, hooks=[OTelHook()]).build()
    app.step({"password": SECRET})
    with pytest.raises(ValueError, match=SECRET):
        app.step({"password": SECRET})
    assert SECRET not in exported(burr_spans) and "rejected [REDACTED]" in exported(burr_spans)
    assert apply_span({}, burr_spans.steps[0]) == {
        "api_key": "[REDACTED]",
        "config": {"credentials": "[REDACTED]", "max_tokens": 5},
    }
    assert rows(store)[0][2]["api_key"] == app.state["api_key"] == SECRET + "2"


def initial_state(burr_spans, state, **options):
    looping(
        action([], [])(lambda state: state), state=state, hooks=[OTelHook(**options)]
    ).build().step()
    return apply_span({}, burr_spans.steps[-1])


@pytest.mark.parametrize("from_environment", [False, True])
def test_names_patterns_and_allowed_paths(burr_spans, monkeypatch, from_environment):
    options = {
        "redact_names": ["ssn"],
        "redact_patterns": [r"\d{4}-\d{4}"],
        "allow_paths": ["/pages/*/token"],
    }
    if from_environment:
        for name in list(options):
            monkeypatch.setenv(f"BURR_OTEL_{name.upper()}", options.pop(name)[0])
    state = {"userSSN": 1, "note": "card 1234-5678", "pages": [{"token": "next"}], "token": "t"}
    hidden = {"userSSN": "[REDACTED]", "note": "card [REDACTED]", "token": "[REDACTED]"}
    assert initial_state(burr_spans, state, **options) == state | hidden


def test_a_redact_function_and_no_redaction(burr_spans):
    def mask(path, value):
        return {"/user/email": "***", "/user/age": value}[path]

    state = {"user": {"email": "a@b", "age": 3, "raises": 1}, "password": "x"}
    expected = {
        "user": {"email": "***", "age": 3, "raises": "[REDACTED]"},
        "password": "[REDACTED]",
    }
    assert initial_state(burr_spans, state, redact=mask) == expected
    assert initial_state(burr_spans, state, redact=False) == state


@pytest.mark.parametrize("from_environment", [False, True])
def test_keys_only_exports_no_content(burr_spans, monkeypatch, from_environment):
    @action([], ["notes", "added"])
    def work(state, given, __tracer):
        __tracer.log_attribute("prompt", "private")
        if "added" in state:
            raise ValueError("private")
        return {"r": "private"}, state.update(notes={"private": 1}, added="private").wipe(
            delete=["old"]
        )

    monkeypatch.setenv("BURR_OTEL_CAPTURE", "keys" if from_environment else "values")
    hook = OTelHook() if from_environment else OTelHook(capture="keys")
    app = looping(work, state={"notes": {}, "old": "private"}, hooks=[hook]).build()
    app.step({"given": "private"})
    with pytest.raises(ValueError, match="private"):
        app.step({"given": "private"})
    assert "private" not in exported(burr_spans)
    assert patch_of(burr_spans.steps[0]) == [
        {"op": "remove", "path": "/old"},
        {"op": "replace", "path": "/notes"},
        {"op": "add", "path": "/added"},
    ]


def test_a_logged_attribute_cannot_pass_for_ours(burr_spans):
    work = action([], [])(
        lambda state, __tracer: __tracer.log_attribute("burr.app_id", "other") or state
    )
    steps(looping(work, hooks=[OTelHook()]).build(), 1)
    assert burr_spans.steps[0].attributes["burr.app_id"] == "app"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("capture", "all"),
        ("max_bytes", 10),
        ("max_bytes", "7k"),
        ("max_step_bytes", -1),
        ("exclude", ["docs"]),
        ("BURR_OTEL_MAX_STEP_BYTES", "1M"),
        ("BURR_OTEL_EXCLUDE", "docs/*"),
        ("conventions", "otel"),
        ("BURR_OTEL_CONVENTIONS", "otel"),
        ("redact", "no"),
        ("redact_names", [1]),
        ("redact_patterns", ["("]),
        ("allow_paths", ["token"]),
        ("tracer_provider", 1),
        ("BURR_OTEL_CAPTURE", "all"),
        ("BURR_OTEL_MAX_BYTES", "7k"),
        ("BURR_OTEL_REDACT", "maybe"),
        ("BURR_OTEL_REDACT_PATTERNS", "a*"),
    ],
)
def test_a_bad_setting_is_refused_by_name(monkeypatch, name, value):
    if name.isupper():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=f"^{name} must"):
        OTelHook(**{} if name.isupper() else {name: value})


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: ApiKey {}",
        "Cookie: a=b; session={}",
        "password: b'{}'",
        "{{'Authorization': ['Token {}']}}",
        "Uid=a;Pwd={}",
        "[('x-api-key', '{}')]",
    ],
)
def test_the_whole_value_after_a_secret_name_is_hidden(text):
    assert SECRET not in Redactor().scrub(text.format(SECRET))


@pytest.mark.parametrize("spell", [str, str.encode])
def test_editing_a_header_pair(burr_spans, spell):
    values = [("X-Api-Key", SECRET), ("X-Api-Key", SECRET + "2"), ("Accept", "text")]
    work = action([], ["headers"])(
        lambda state: state.update(headers=[tuple(map(spell, values.pop(0)))])
    )
    steps(looping(work, hooks=[OTelHook()]).build(), 3)
    assert SECRET not in exported(burr_spans) and "Accept" in exported(burr_spans)


def test_secrets_known_inside_stay_hidden_as_the_error_travels_out(burr_spans):
    @trace()
    def call(api_key, config):
        raise ValueError(f"{api_key!r} {config['token']}")

    inner = action([], [])(lambda state: call(SECRET + "\\", state["config"]))
    state = {"config": {"prompt": "x" * 200_000, "token": SECRET[::-1]}}
    outer = action([], [])(lambda _: looping(inner, state=state, hooks=[OTelHook()]).build().step())
    with pytest.raises(ValueError, match=SECRET):
        looping(outer, hooks=[OTelHook()]).build().step()
    assert SECRET not in exported(burr_spans) and SECRET[::-1] not in exported(burr_spans)


def test_no_repr_is_exported_even_of_a_key_and_an_unshown_field_is_marked(burr_spans):
    login = dataclasses.make_dataclass(
        "Login", [("pin", str, dataclasses.field(repr=False)), "credentials"], frozen=True
    )
    shown = initial_state(
        burr_spans, {"by": {login(SECRET, SECRET): 1}, "login": login(SECRET, None)}
    )
    assert shown == {"by": {"<Login>": 1}, "login": {"pin": "<not shown>", "credentials": None}}
    assert burr_spans.steps[0].attributes["burr.state.truncated"]


@pytest.mark.parametrize("max_step_bytes", [0, None])
@pytest.mark.parametrize("length", [9000, 400_000])
@pytest.mark.parametrize(
    "rule",
    [
        {"redact_patterns": [r"(?s)<private>.*?</private>"]},
        {"redact": lambda pointer, value: "hidden" if "</private>" in str(value) else value},
    ],
    ids=["pattern", "function"],
)
def test_the_users_rules_see_all_of_a_text_that_is_only_previewed(
    burr_spans, rule, length, max_step_bytes
):
    text = f"<private>{'diagnosis ' * (length // 10)}</private>"

    @action([], ["note"])
    def work(state, note, __tracer):
        __tracer.log_attribute("note", note)
        return {"copy": note + "."}, state.update(note=note)

    app = looping(work, hooks=[OTelHook(max_step_bytes=max_step_bytes, **rule)]).build()
    for note in (text, text + " More.", "short"):
        app.step({"note": note})
    exported = str([dict(span.attributes) for span in burr_spans.finished])
    assert "short" in exported and "diagnosis" not in exported
