"""Strikes at each point of a save at which Python could handle a signal."""

import itertools
import sys

from burr_core import State


def is_watched(frame, event, argument):
    if event not in ("call", "c_return"):
        return False
    # From Python 3.14 a profiler sees `with lock` take the lock, before the block guards it. That
    # a signal could land there too is a bug of the interpreter's: python/cpython#148874.
    if event == "c_return" and argument.__name__ == "__enter__":
        return False
    # Python 3.10 skips a generator's handlers if a profiler raises as it resumes. No signal does.
    if event == "call" and sys.version_info < (3, 11) and frame.f_lasti >= 0:
        return False
    return any(part in frame.f_code.co_filename for part in ("persistence", "contextlib"))


def save_next(store, app_id="app"):
    row = store.load(None, app_id)
    number = row["sequence_id"] + 1 if row else 0
    store.save(None, app_id, number, "work", State({"n": number}), "completed")


def at_every_point(store, strike):
    """Save once for each point, and yield what `strike` made the save raise, if anything."""
    for point in itertools.count():
        passed, outcome = itertools.count(), None
        number = store.load(None, "app")["sequence_id"] + 1

        def watch(frame, event, argument, passed=passed, point=point):
            if is_watched(frame, event, argument) and next(passed) == point:
                strike()

        sys.setprofile(watch)
        try:
            store.save(None, "app", number, "work", State({"n": number}), "completed")
        except KeyboardInterrupt as interrupt:
            outcome = interrupt  # kept, as a notebook keeps it, with every frame of the save
        finally:
            sys.setprofile(None)
        if next(passed) <= point:
            return
        yield outcome


def interrupt():
    raise KeyboardInterrupt
