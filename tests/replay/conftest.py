from tests.cli.conftest import ask, export, traces
from tests.replay.forking import desk

__all__ = ["ask", "desk", "export", "traces"]
