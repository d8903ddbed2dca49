"""Actions that run sub-applications side by side and fold their states into one."""

from burr_core.parallelism.maps import (
    MapActions,
    MapActionsAndStates,
    MapStates,
    PassThroughMapActionsAndStates,
    TaskBasedParallelAction,
    map_reduce_action,
)
from burr_core.parallelism.tasks import RunnableGraph, SubGraphTask, SubgraphType

__all__ = [
    "MapActions",
    "MapActionsAndStates",
    "MapStates",
    "PassThroughMapActionsAndStates",
    "RunnableGraph",
    "SubGraphTask",
    "SubgraphType",
    "TaskBasedParallelAction",
    "map_reduce_action",
]
