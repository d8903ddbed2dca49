"""Steps that call a mock of the model APIs, for the tests of what commands say about the calls."""

import ssl

import anthropic
import httpx2
import openai

from burr_core import action
from burr_otel import OTelHook
from tests.support import looping, steps

MODEL = "gpt-4o-mini"
CLAUDE = "claude-sonnet-4-5"
HELLO = [{"role": "user", "content": "Hello?"}]
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # The usual context is slow to load.


def gpt(mock):
    return openai.OpenAI(
        base_url=f"{mock.url}/v1", api_key="unused", http_client=httpx2.Client(verify=NO_TLS)
    )


def claude(mock):
    return anthropic.Anthropic(
        base_url=mock.url, api_key="unused", http_client=httpx2.Client(verify=NO_TLS)
    )


def say(mock, prompt=HELLO, **options):
    return gpt(mock).chat.completions.create(model=MODEL, messages=prompt, **options)


def run(body, times=1, app_id="app", **hook_options):
    """Take steps that each call `body(tracer)`."""

    def work(state, __tracer):
        body(__tracer)
        return state

    builder = looping(action([], [])(work), app_id=app_id, hooks=[OTelHook(**hook_options)])
    steps(builder.build(), times)
