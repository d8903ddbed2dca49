"""This package turns spans into what happened: apps, turns, steps, states, calls and messages.

Whatever the spans do not give exactly is reported as a gap, which `gaps.py` defines.

This is the only package that rebuilds a state or a value. `reading` gives it spans, `analysis`
answers questions about what it builds, and `replay` runs code against that.
"""
