"""What happened in some traces: apps, turns, steps, states, calls, messages and gaps.

This is the only package that rebuilds a state or a value. `reading` gives it spans, `analysis`
answers questions about what it builds, and `replay` runs code against that.
"""
