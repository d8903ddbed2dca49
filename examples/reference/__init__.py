"""The reference agent: the help desk of a Python course, at the size of a real agent.

`python -m examples.reference` runs a fleet of its conversations. It needs no key and no network.
"""
