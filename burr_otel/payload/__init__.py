"""Turns the user's values, such as state changes and inputs, into span attributes.

A value goes through three stages, each in its own package:

1. `view` looks into the objects that JSON cannot express.
2. `redact` renders the value as JSON data without secrets. `secrets` has the rules that find them.
3. `fit` truncates that data to the bytes that a span may take.
"""
