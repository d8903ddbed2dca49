"""The runtime's logger. `logging` is loaded on first use: it is a sixth of our import time."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import logging


def logger() -> logging.Logger:
    import logging

    return logging.getLogger("burr_core")
