"""The runtime's logger.

`logging` is imported on first use, because it would be a sixth of the time to import `burr_core`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import logging


def logger() -> logging.Logger:
    """Return the logger named `burr_core`."""
    import logging

    return logging.getLogger("burr_core")
