"""An app with a tool that fails: ask, search, and then reply or apologize."""

import asyncio

from burr_core import ApplicationBuilder, ApplicationContext, Retry, action, on_error
from burr_core.action import streaming_action
from tests.support import MODES

THREE_TIMES = Retry(attempts=3, wait=0.5, on=(ConnectionError,))


def down(times):
    return [ConnectionError(f"down {n + 1}") for n in range(times)]


def before_any_item(mode, body):
    """An action of this mode. A stream does `body(state)` before its first item."""

    def generator(state):
        after = body(state)
        yield {"by": after["log"][-1]}, None
        yield {}, after

    async def async_generator(state):
        await asyncio.sleep(0)
        for pair in generator(state):
            yield pair

    if not mode.streams:
        return mode.action(body, writes=["log"])
    return streaming_action([], ["log"])(async_generator if mode.is_async else generator)


class Desk:
    """Each action adds its name to `log` in place, and then raises its next error, if any."""

    def __init__(self, mode=MODES[0], store=None, **errors):
        self.mode, self.store, self.errors = mode, store, errors
        self.contexts = []

    def work(self, state):
        context = ApplicationContext.get()
        self.contexts.append(context)
        state["log"].append(context.action_name)
        if errors := self.errors.get(context.action_name):
            raise errors.pop(0)
        return state

    @property
    def ran(self):
        return [context.action_name for context in self.contexts]

    def builder(self, retry=THREE_TIMES, catches=(ConnectionError,), app_id="app", **resume):
        tool = before_any_item(self.mode, self.work)
        builder = (
            ApplicationBuilder()
            .with_actions(ask=action([], ["log"])(lambda state: self.work(state)))
            .with_actions(search=tool, reply=tool, apologize=tool)
            .with_transitions(("ask", "search"), ("search", "reply"))
            .with_identifiers(app_id)
        )
        if retry:
            builder.with_policy("search", retry=retry)
        if catches:
            builder.with_transitions(("search", "apologize", on_error(*catches)))
        if self.store is None:
            return builder.with_state(log=[]).with_entrypoint("ask")
        store = self.mode.store(self.store)
        builder.initialize_from(store, True, {"log": []}, "ask", **resume)
        return builder.with_state_persister(store)

    def build(self, *hooks, **options):
        return self.mode.build(self.builder(**options).with_hooks(*hooks))

    def run(self, app, **options):
        """Make one call that loops, and return the log. Streams are read by the caller."""

        async def call():
            try:
                if not self.mode.streams:
                    await app.arun(**options)
                    return None
                async for _ in app.astream_iterate(**options):
                    pass
            except (KeyboardInterrupt, asyncio.CancelledError) as error:
                return error  # these would tear the loop down

        if not self.mode.is_async:
            list(app.stream_iterate(**options)) if self.mode.streams else app.run(**options)
        elif error := asyncio.run(call()):
            raise error
        return app.state["log"]
