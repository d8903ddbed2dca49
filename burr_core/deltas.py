"""Another path to the operations of `burr_core.state`."""

from burr_core.state.deltas import *  # noqa: F403
