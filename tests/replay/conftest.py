from tests.cli.conftest import ask, export, traces
from tests.replay.forking import desk
from tests.replay.refunding import shop

__all__ = ["ask", "desk", "export", "shop", "traces"]
