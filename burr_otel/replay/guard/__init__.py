"""Stops the side effects of a user's code while it is replayed, and lists what was stopped.

A replay runs the user's real actions again. Without the guard, an action that sends a payment or
writes a file would do so a second time. The guard protects against accidents. It is not a sandbox.

- `activation.py` has `Guard`, which turns everything else on and off.
- `audit.py`, `connections.py` and `open_files.py` detect side effects, with help from `patches.py`.
- `stops.py` decides whether a side effect is stopped, using `callers.py` to read the call stack.
- `background_work.py` follows a step's work into threads, executors, tasks and queues.
- `permits.py` lets a single call through, for a fork.
- `watchdog.py` interrupts a step that hangs after one of its side effects was stopped.
"""

from burr_otel.replay.guard.activation import Guard as Guard
from burr_otel.replay.guard.activation import guard_until_exit as guard_until_exit
from burr_otel.replay.guard.activation import lasts_until_exit as lasts_until_exit
from burr_otel.replay.guard.permits import Permit as Permit
from burr_otel.replay.guard.permits import current_permit as current_permit
from burr_otel.replay.guard.permits import make_call as make_call
from burr_otel.replay.guard.stops import SideEffectStopped as SideEffectStopped
from burr_otel.replay.guard.stops import Stop as Stop
from burr_otel.replay.guard.stops import find_stop_in_causes as find_stop_in_causes
from burr_otel.replay.guard.stops import is_exempt as is_exempt
from burr_otel.replay.guard.stops import unguarded as unguarded
