from tests.cli.conftest import ask, export, traces  # noqa: F401
