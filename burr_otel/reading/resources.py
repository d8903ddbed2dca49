"""Reads the service and the release from an OTLP resource, which describes a process."""

from __future__ import annotations

import re

from burr_otel.reading.formats import Resource

# A `Span` has no resource, so a run or a step keeps what this module finds under these attributes.
SERVICE = "service.name"
RELEASE = "service.version"

_REVISION = "vcs.ref.head.revision"


def service_and_release(resource: Resource) -> dict[str, str]:
    """Return those of the attributes `SERVICE` and `RELEASE` that `resource` has a value for."""
    texts = {}
    for entry in (resource.get("resource") or {}).get("attributes") or ():
        if entry["key"] in (SERVICE, RELEASE, _REVISION):
            # A configuration file may give a version such as 7 as a number.
            value = next(iter((entry.get("value") or {}).values()), "")
            texts[entry["key"]] = str(value).strip()
    found = {SERVICE: texts.get(SERVICE), RELEASE: texts.get(RELEASE) or texts.get(_REVISION)}
    return {name: text for name, text in found.items() if text}


def is_commit_hash(release: str) -> bool:
    """Return whether a release is named by the whole hash of a commit, which people shorten."""
    return re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", release) is not None
