import asyncio
import os
import ssl
import sys
import time

import pytest

from tests.sdks.server import MockModels


class _LoopbackOnly:
    """An audit hook that refuses every other address while a test of this folder runs."""

    refused = None

    def __call__(self, event, arguments):
        if self.refused is None:
            return
        if event == "socket.connect":
            host = arguments[1][0]
        elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
            host = arguments[0]
        else:
            return
        if host not in ("127.0.0.1", b"127.0.0.1"):
            self.refused.append(host)
            raise OSError(f"A test reached for {host!r}, which is not the mock.")


_loopback_only = _LoopbackOnly()
sys.addaudithook(_loopback_only)


@pytest.fixture(autouse=True)
def nothing_but_the_mock(monkeypatch):
    for name in list(os.environ):
        if name.upper() in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
            monkeypatch.delenv(name)
    refused = _loopback_only.refused = []
    yield
    _loopback_only.refused = None
    assert refused == []


@pytest.fixture(autouse=True)
def no_certificates(monkeypatch):
    """Each new client would take 40 ms to load its certificates, and the mock has no TLS."""
    for name in ("load_verify_locations", "set_default_verify_paths"):
        monkeypatch.setattr(ssl.SSLContext, name, lambda *arguments, **options: None)


@pytest.fixture
def mock():
    with MockModels() as server:
        yield server


@pytest.fixture
def waits(monkeypatch):
    """The seconds for which the SDKs wanted to sleep between attempts. They do not really sleep."""
    waits, real_sleep = [], asyncio.sleep

    async def sleep(seconds, result=None):
        waits.append(seconds)
        return await real_sleep(0, result)

    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr("anyio._backends._asyncio.sleep", sleep)
    return waits
