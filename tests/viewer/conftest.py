from tests.cli.conftest import ask, export, mock, traces  # noqa: F401
