import httpx
from google import genai
from google.genai import types

from tests.sdks.clients.base import KEY, SYSTEM, Client, weather


def connect(url, **options):
    retries = types.HttpRetryOptions(attempts=3, initial_delay=0.001, jitter=0.001)
    http_options = types.HttpOptions(base_url=url, retry_options=retries, **options)
    return genai.Client(api_key=KEY, vertexai=False, http_options=http_options)


class Gemini(Client):
    """The SDK calls the tools itself. Its async client is given httpx, in place of aiohttp."""

    provider = "gcp.gemini"
    model = "gemini-2.5-flash"

    def __init__(self, url):
        self.client = connect(url, httpx_async_client=httpx.AsyncClient())

    def request(self, prompt):
        config = types.GenerateContentConfig(system_instruction=SYSTEM, tools=[weather])
        return {"model": self.model, "contents": prompt, "config": config}

    def converse(self, prompt, streams=False):
        models = self.client.models
        if streams:
            return _text(models.generate_content_stream(**self.request(prompt)))
        return models.generate_content(**self.request(prompt)).text

    async def aconverse(self, prompt, streams=False):
        models = self.client.aio.models
        if streams:
            chunks = await models.generate_content_stream(**self.request(prompt))
            return _text([chunk async for chunk in chunks])
        return (await models.generate_content(**self.request(prompt))).text

    def recorded_name(self, streams):
        return "gemini.streamGenerateContent" if streams else "gemini.generateContent"


class GeminiOnAiohttp(Gemini):
    """Left to itself, the async client uses aiohttp if that is installed."""

    def __init__(self, url):
        self.client = connect(url)


def _text(chunks):
    parts = [part for chunk in chunks for part in chunk.parts]
    return "".join(part.text for part in parts if part.text and not part.thought)
