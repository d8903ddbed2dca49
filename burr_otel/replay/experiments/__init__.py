"""Implements `experiment`, which runs recorded conversations again and scores both runs.

- `running.py` has `experiment`, which chooses the conversations and collects their results.
- `advance_checks.py` looks for mistakes before anything is run.
- `trials.py` reads one recording, and compares its new run with it.
- `jobs.py` runs one conversation, and `workers.py` has several processes do that.
- `new_spans.py` traces a new run in memory, and `experiment_file.py` saves those spans.
- `scoring.py` calls the user's scorers, and `scored_runs.py` defines what they are given.
- `results.py` has the results and their statistics.
- `loading.py` reads results back from a file, and `side_by_side.py` pairs the turns of both runs.
"""
