"""Time that passes without anyone waiting for it."""

import asyncio
import selectors

_real_asleep = asyncio.sleep


class Clock:
    """Stands in for `time.sleep` and `asyncio.sleep`, and keeps what they were asked for."""

    def __init__(self):
        self.waits, self.blocking_waits = [], []
        self.during_wait = lambda: None

    def sleep(self, seconds):
        self.blocking_waits.append(seconds)
        self._note(seconds)

    async def asleep(self, seconds):
        self._note(seconds)
        await _real_asleep(0)

    def _note(self, seconds):
        if seconds:
            self.waits.append(seconds)
            self.during_wait()


class _Skipping(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout or 0
        return super().select(timeout and 0)


def run_skipping_time(coroutine):
    """Run it on a real event loop whose clock jumps to each timer."""
    selector = _Skipping()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    try:
        return loop.run_until_complete(coroutine)
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
