"""Maps for the tests here and on Ray. They are at a module's top level, so that they pickle."""

import os
import signal
import time
from pathlib import Path

from burr_core import action
from burr_core.parallelism import MapStates


@action(reads=["item", "folder"], writes=["square"])
def square(state):
    """Logs each attempt. A file named `fail <item>` or `kill <item>` trips it once."""
    item, folder = state["item"], Path(state["folder"])
    with open(folder / "attempts", "a") as log:
        print(item, file=log)
    if (trap := folder / f"fail {item}").exists():
        trap.unlink()
        raise KeyError(item)
    if (trap := folder / f"kill {item}").exists():
        trap.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.01 if item == 1 else 0)
    return state.update(square=item**2)


class Squares(MapStates):
    reads, writes = ("items", "folder"), ("squares",)

    def action(self, state, inputs):
        return square

    def states(self, state, context, inputs):
        for item in state["items"]:
            yield state.subset("folder").update(item=item)

    def reduce(self, state, results):
        return state.update(squares=[result["square"] for result in results])


class AsyncSquares(Squares):
    def is_async(self):
        return True

    async def reduce(self, state, results):
        return state.update(squares=[result["square"] async for result in results])


def start(folder):
    return {"items": [1, 2, 3], "folder": str(folder)}


def attempts(folder):
    return sorted(map(int, (Path(folder) / "attempts").read_text().split()))
