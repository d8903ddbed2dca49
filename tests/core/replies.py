"""The user's own model, and a description of a reply that another process can compare."""

import pydantic


class Verdict(pydantic.BaseModel):
    """Whether it is fine."""

    ok: bool
    reason: str


def described(value):
    """Each value with the name of its class. A class that was made at run time has its base's."""
    name = type(value).__name__.partition("[")[0].removeprefix("Partial")
    if isinstance(value, pydantic.BaseModel):
        return [name, described(dict(value)), sorted(value.model_fields_set)]
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items() if key[0] != "_"}
    if isinstance(value, list):
        return [name, *map(described, value)]
    return [name, str(value)]
