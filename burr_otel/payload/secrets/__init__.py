"""Finds the passwords, API keys and tokens that must be redacted before a value is exported.

These are the entry points:

- `names.grade_of` says how strongly a name, such as a dict key, suggests a secret.
- `scan.find_secrets` locates the secrets in a string.
- `containers.conceal` marks the secrets in a list or dict whose names are stored next to them.
- `credentials.py` finds the keys in an HTTP request's URL and headers.

A "secret name" is a name like `password` or `api_key`, whose value is probably a secret.
"""
