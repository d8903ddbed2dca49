"""Erases apps from trace files, from the index and from a database of checkpoints.

An erasure goes through these modules in turn:

- `request` checks what the user asked for.
- `trace_files` follows the files, and `scanned_file` reads each one. `records` keeps what is
  needed to tell whose each span is.
- `database` lists the stored apps, and later deletes some.
- `relations` finds how the spans and the apps depend on each other. `selection` chooses from them,
  with the help of `idleness`.
- `span_ranges` finds the bytes of the chosen spans, and `overwriting` replaces them with spaces.

`erasing` puts that work in an order that is safe to interrupt, and `outcome` describes it.
"""

from burr_otel.erasure.erasing import erase
from burr_otel.erasure.outcome import Erasure

__all__ = ["Erasure", "erase"]
