from tests.cli.conftest import ask, export, traces

__all__ = ["ask", "export", "traces"]
