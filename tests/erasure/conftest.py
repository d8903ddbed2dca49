import pytest

from tests.cli.conftest import ask, mock, traces  # noqa: F401
from tests.erasure.shop import Shop


@pytest.fixture
def shop(traces, store):  # noqa: F811
    return Shop(traces, store)
