"""Implements `experiment`, which runs recorded conversations again and scores both runs.

- `running.py` has `experiment`, which chooses the conversations and collects their results.
- `jobs.py` runs each conversation, in this process or in several others.
- `new_spans.py` traces a new run in memory, and `experiment_file.py` saves those spans.
- `scoring.py` calls the user's scorers, and `scored_runs.py` defines what they are given.
- `results.py` has the results and their statistics.
"""
