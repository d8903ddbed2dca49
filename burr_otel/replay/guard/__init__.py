"""Stops the side effects of a user's code while it is replayed, and lists what was stopped.

The guard protects against accidents. It is not a sandbox.
"""

from burr_otel.replay.guard.activation import Guard as Guard
from burr_otel.replay.guard.activation import guard_until_exit as guard_until_exit
from burr_otel.replay.guard.stops import SideEffectStopped as SideEffectStopped
from burr_otel.replay.guard.stops import Stop as Stop
from burr_otel.replay.guard.stops import stop_behind as stop_behind
from burr_otel.replay.guard.stops import unguarded as unguarded
