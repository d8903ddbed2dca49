"""One way to send a request with each of the patched HTTP libraries."""

import httpx
import httpx2
import requests

LIBRARIES = ["httpx", "httpx2", "async httpx", "async httpx2", "requests"]


def sending(library, method, url, read=lambda response: response.text, **options):
    """Return the body of an action that sends one request, and returns `read(response)`.

    The options are those of httpx. One that is a function is called, to get a new file each time.
    """

    def arguments():
        made = {k: v() if callable(v) and k != "auth" else v for k, v in options.items()}
        if library == "requests":
            made["allow_redirects"] = made.pop("follow_redirects", False)
            if "content" in made:
                made["data"] = made.pop("content")
        return made

    def with_requests(question):
        return read(requests.request(method, url, **arguments()))

    def with_client(question):
        with module.Client() as client:
            return read(client.request(method, url, **arguments()))

    async def with_async_client(question):
        async with module.AsyncClient() as client:
            return read(await client.request(method, url, **arguments()))

    if library == "requests":
        return with_requests
    module = httpx2 if "httpx2" in library else httpx
    return with_async_client if "async" in library else with_client
