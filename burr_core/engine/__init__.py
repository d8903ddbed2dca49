"""The step and the loop, written once for sync, async and streaming calls."""
