"""Actions that run sub-applications side by side and fold their states into one."""

from burr_core.parallelism.maps import (
    MapActions,
    MapActionsAndStates,
    MapStates,
    TaskBasedParallelAction,
    map_reduce_action,
)
from burr_core.parallelism.tasks import RunnableGraph, SubGraphTask

__all__ = [
    "MapActions",
    "MapActionsAndStates",
    "MapStates",
    "RunnableGraph",
    "SubGraphTask",
    "TaskBasedParallelAction",
    "map_reduce_action",
]
