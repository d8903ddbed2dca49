"""Keeps a recorded step or a whole conversation as a test, which is called a case.

- `commands.py` has `save_case`, `replay_case` and `accept_case`, which take either kind.
- `step_cases.py`, `conversation_cases.py` and `conversation_updates.py` implement them.
- `step_file.py` and `conversation_file.py` define the two formats.
- `files.py` reads and writes them, and has their common parts.
- `case_values.py` keeps the app's secrets out of a case, and `dummy_secrets.py` does without them.
"""
