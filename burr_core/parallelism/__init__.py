"""Map actions, which run several sub-applications in parallel and combine their final states.

A sub-application is also called a child, and the application that runs the map is its parent.
`maps` has the actions that users derive from, and `tasks` builds and runs the children.
"""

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
