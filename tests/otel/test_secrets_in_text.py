import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from burr_otel.payload.redact.redactor import Redactor
from tests import corpora
from tests.otel.captured import capturing, exported, prose, rebuilt, through
from tests.support import ROOT, looping

SECRET = "Zq8xv-Tr0ub"
scrub = Redactor().scrub


@pytest.mark.parametrize(
    "text",
    [
        'password     = "{}"',
        "password\t:\t{}",
        "**Password:** {}",
        "**Password**: `{}`",
        "- __API key:__ {}",
        "| token | `{}x1` |",
        "SECRET_KEY_BASE={}",
        "export DB_PASS={} && ./run",
        "ENV API_KEY {}",
        "password := `{}`",
        "'client_secret' => '{}',",
        'val apiKey: String = "{}"',
        'password = SecretStr("{}")',
        'token = os.getenv("TOKEN", "{}")',
        'const apiKey = process.env.API_KEY ?? "{}";',
        "PASSWORD=${{PASSWORD:-{}}}",
        'builder.setPassword("{}")',
        'if password == "{}":',
        'requests.get(url, auth=("admin", "{}"))',
        "password: |\n  {}\nuser: admin",
        "password:\n  {}\n",
        r'{{"body": "{{\"password\": \"{}\"}}"}}',
        "<password>{}</password>",
        '<add key="ApiKey" value="{}"/>',
        "- name: DB_PASSWORD\n  value: {}",
        '{{"name": "DB_PASSWORD", "value": "{}"}}',
        "user,password\r\nadmin,{}\r\n",
        "| user | password |\n|---|---|\n| admin | {} |",
        "deploy --password {} --force",
        "curl -u admin:{} http://localhost",
        "mysql -u root -p{} shop",
        "CREATE USER app IDENTIFIED BY '{}';",
        "create user app identified by '{}';",
        "my password is {}, thanks",
        "我的密码是{}。",
        "İİİ password={}",
        "postgres://me:a/{}@localhost/db",
        "postgres://me:{}@a#b@localhost/db",
        "redis://:{}@localhost:6379",
        "http://localhost/v1?key={}&q=1",
        "GET /v1?q=1&key={} 200",
        "http://localhost/file?sv=1&sig=0123456{}",
        "csrftoken={}",
        "aws_secret_access_key = /{}",
        "HEADERS=Authorization=Splunk {}12345",
        "cookie=a=1; sid={}",
        "password: [{}, b]",
        "password: &anchor {}",
        "token:\n  {}  # production",
        "password =\n  {}",
        'API_KEY = \\\n    "{}"',
        'password: str = Field(default="{}")',
        'add_argument("--password", default="{}")',
        "postgres://me:12345#{}@localhost/db",
        "postgres://me:ab?cd={}@localhost/db",
    ],
)
def test_a_spelling_is_hidden_and_marked(text):
    shown = scrub(text.format(SECRET))
    assert "[REDACTED]" in shown and "Zq8" not in shown and "0ub" not in shown


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("Server=x;Password={}; Database=y", "MySecret"),
        ("Pwd={};", "{Xkfjqabc}"),
        ("connect(user=admin, password={}, host=x)", "supersecret"),
        ("password={}", "Tiger(2024)"),
        ("password={}", "local.dev123"),
        ("password={}", "!@#$%^&+"),
        ("- secret: {}", "swordfish"),
        ("INFO token: {}", "qwertyuiopasdf"),
        ('("token", "{}")', "abcdefghijkl"),
        ("self.api_key={}", "abc123def456"),
    ],
)
def test_a_password_that_looks_like_code_or_a_word(text, secret):
    assert secret[1:6] not in scrub(text.format(secret))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('{"password": "a \\" b", "n": 1}', '{"password": "[REDACTED]", "n": 1}'),
        ("password: correct horse battery # old", "password: [REDACTED] # old"),
        ("password=p@ss;w0rd&more next", "password=[REDACTED] next"),
        ("Uid=a;Pwd=abcdef;Port=5", "Uid=a;Pwd=[REDACTED];Port=5"),
        ("?api_key=abcdef&page=2", "?api_key=[REDACTED]&page=2"),
        ("postgres://me:a/b@localhost/db", "postgres://me:[REDACTED]@localhost/db"),
        ("password=48213977", "password=[REDACTED]"),
    ],
)
def test_all_of_the_value_goes_and_nothing_else(text, shown):
    assert scrub(text) == shown == scrub(shown)


@pytest.mark.parametrize(
    "text",
    [
        "Basic Input/Output System",
        '["auth", "billing"]',
        "['username', 'password', 'email']",
        "http://localhost:8080?email=a@b.c",
        "http://localhost:8080/users/a@b.c",
        "For the cookie: flour, sugar and butter.",
        "Forgot your password: click the link.",
        'api_key = os.environ["OPENAI_API_KEY"]',
        "client = OpenAI(api_key=api_key)",
        "def login(user: str, password: str) -> None:",
        'password = input("Password: ")',
        "Authorization: Bearer $TOKEN",
        "postgres://me:${PASSWORD}@localhost/db",
        "if not token:\n    return\n",
        "sorted(rows, key=len)",
        "PWD=/home/app",
        "password_min_length = 12",
        '"""Return the token:\n    """\n    return 1',
        '"""Ask for the password:"""\nreturn 1',
        "auth: AuthConfig",
        "Token: USDC",
        "| Token | Price |\n|---|---|\n| ETH | 3 |",
        "http://localhost/shop?code=SUMMER2024DISCOUNT",
    ],
)
def test_harmless_text_is_kept(text):
    assert scrub(text) == text


@pytest.mark.parametrize("spelling", ["SECRET_KEY={}", "password: {}", "postgres://u:{}@localhost"])
def test_generated_keys_full_of_punctuation(spelling):
    rng = random.Random(0)
    for _ in range(300):
        key = "".join(rng.choices("abcdefghijklmnopqrstuvwxyz0123456789!@#$%^&*(-_=+)", k=50))
        shown = scrub(spelling.format(key))
        assert not any(key[at : at + 8] in shown for at in range(43)), key


def test_the_users_names_count_in_text():
    assert Redactor(["ssn"]).scrub("SSN: 078-05-1120, ssn=078051120") == (
        "SSN: [REDACTED], ssn=[REDACTED]"
    )


def test_the_rates_in_the_docs_are_those_of_the_corpora():
    secrets, harmless = corpora.samples("secrets"), corpora.samples("harmless")
    hidden = len(secrets) - sum(map(corpora.leaks, secrets))
    kept = len(harmless) - sum(map(corpora.is_changed, harmless))
    docs = (ROOT / "docs/reference/redaction.md").read_text("utf-8")
    assert f"{hidden} of {len(secrets)}" in docs and f"{kept} of {len(harmless)}" in docs


PARTS = ["password", "key", "token", "Bearer ", "://", "IED ", "fied by", "密码", "-p", "eyJ", "a1"]
PARTS += [*"\"'\\ \r\n\t:=,;|@?&<>([{$*`/", "-----BEGIN ", '"""', "login(", "\ud83d"]


@given(st.lists(st.sampled_from(PARTS), max_size=30).map("".join))
def test_any_text_only_loses_parts(text):
    at = 0
    for kept in scrub(text).split("[REDACTED]"):
        at = text.index(kept, at) + len(kept)


@pytest.mark.parametrize("spelling", ['password = "{}"', "postgres://me:{}@localhost"])
@pytest.mark.parametrize("max_step_bytes", [0, None])
def test_a_secret_across_a_cut_or_a_border_is_hidden(spelling, max_step_bytes):
    """The secret is longer than the stride, so every border in the range falls inside one."""
    secret = spelling.format("Zq8" * 30)
    for offset in range(0, 4200, 60):
        spans = capturing()
        text = f"{prose(offset)} {secret} {prose(9000, 1)}"
        through(spans, {"text": text}, max_bytes=2048, max_step_bytes=max_step_bytes)
        assert "q8Z" not in exported(spans)
        assert max_step_bytes == 0 or rebuilt(spans).state["text"] == scrub(text)


def test_a_secret_in_text_is_hidden_in_every_mode(burr_spans, mode, host):
    work = mode.action(lambda state: state.update(n=f"**Password:** {SECRET}"), [], ["n"], host)
    mode.step(looping(work, host=host, hooks=[burr_spans.hook()]).build())
    assert SECRET not in exported(burr_spans) and "**Password:** [REDACTED]" in exported(burr_spans)
