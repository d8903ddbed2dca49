"""The reference agent: the help desk of a Python course, at the size of a real agent.

`python -m examples.reference` runs a fleet of its conversations. It needs no key and no network.

Start reading at `agent.py`, which is the agent, and `tools.py`, which holds its tools. `fleet.py`
plays the students, `mock_model` plays the model, and `releases.py` has the versions of the agent
that you can give to `burr-otel replay` and `burr-otel fork`.
"""
