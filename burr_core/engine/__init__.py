"""The engine, which runs an application's steps. `Application` is its public interface.

`machine.py` holds the loop that picks each action, and `step.py` runs one step. Both are
coroutines, so that the same code serves sync, async and streaming calls.
"""
