"""What spans say of objects that JSON lacks, of grouped errors and of traced generators."""

import asyncio
import contextlib
import contextvars
import ipaddress
import sys
import threading
from importlib import import_module
from zoneinfo import ZoneInfo

import httpx
import pydantic
import pytest

from burr_core import action
from burr_core.visibility import trace
from burr_otel import OTelHook
from tests.hosts import CORE
from tests.otel.captured import rebuilt
from tests.support import looping, patch_of, steps

URL = "http://127.0.0.1/a?b=c"


def new_basket():
    class Basket:
        def __init__(self):
            self.items = []

    return Basket()


def edited(host, mode, burr_spans, key, value, basket):
    work = mode.action(lambda state: basket.items.append("kettle") or state, host=host)
    app = looping(work, host=host, hooks=[OTelHook()]).build()
    app.update_state(app.state.update(**{key: value}))
    mode.step(app)
    return [(op["path"], op["value"]) for op in patch_of(burr_spans.steps[0])]


def test_an_edit_inside_an_object_with_a_serializer(host, mode, burr_spans):
    basket = new_basket()
    serde = import_module("burr_core.serde" if host is CORE else "burr.core.serde")
    serde.serialize.register(type(basket))(lambda value, **_: {"items": value.items, "token": "t"})
    assert edited(host, mode, burr_spans, "v", [basket], basket) == [("/v/0/items/-", "kettle")]
    assert rebuilt(burr_spans).state["v"] == [{"items": ["kettle"], "token": "[REDACTED]"}]


def test_an_edit_inside_an_object_with_a_field_serializer(host, mode, burr_spans):
    basket, key = new_basket(), f"baskets_{host.name}"
    host.register_field_serde(key, lambda value, **_: {"all": value[0].items}, lambda v, **_: v)
    assert edited(host, mode, burr_spans, key, [basket], basket) == [(f"/{key}/all/-", "kettle")]


class Pickled:
    def __init__(self):
        self.items, self.password = [], "correct-horse"


def test_a_pickle_shows_that_it_changed_and_nothing_else(host, mode, burr_spans):
    package = "burr_core" if host is CORE else "burr"
    import_module(f"{package}.integrations.serde.pickle").register_type_to_pickle(Pickled)
    [(path, value)] = edited(host, mode, burr_spans, "v", basket := Pickled(), basket)
    assert path == "/v" and value.startswith("<Pickled pickled, crc32") and rebuilt(burr_spans).gaps


def shown(host, burr_spans, value):
    work = host.action([], ["v"])(lambda state: state.update(v=value))
    looping(work, host=host, hooks=[OTelHook()]).build().step()
    return rebuilt(burr_spans)


@pytest.mark.parametrize(
    "value",
    [b"x" * 1000, [bytearray(1000)], {b"x" * 1000: 1}, {(1, threading.Lock()): 1}],
    ids=type,
)
def test_a_summary_is_flagged(host, burr_spans, value):
    [gap] = shown(host, burr_spans, value).gaps
    assert patch_of(burr_spans.steps[0])[0]["truncated"] and "exclude" in gap


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (TimeoutError("no answer"), "TimeoutError: no answer"),
        (KeyError(), "KeyError"),
        (pydantic.HttpUrl(URL), URL),
        (httpx.URL(URL), URL),
        (ipaddress.ip_network("127.0.0.0/8"), "127.0.0.0/8"),
        (ZoneInfo("UTC"), "UTC"),
    ],
)
def test_an_exception_or_an_address_is_its_text(host, burr_spans, value, text):
    snapshot = shown(host, burr_spans, [value])
    assert (snapshot.state["v"], snapshot.gaps) == ([text], [])


def test_the_password_of_a_url_type_is_hidden(burr_spans):
    snapshot = shown(CORE, burr_spans, pydantic.AnyUrl("http://me:hunter22@127.0.0.1/"))
    assert snapshot.state["v"] == "http://me:[REDACTED]@127.0.0.1/"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="TaskGroup is new in 3.11")
@pytest.mark.parametrize("capture", ["values", "keys"])
def test_a_failed_task_group_shows_its_inner_errors(host, burr_spans, capture):
    async def fail(error):
        raise error

    async def group(*jobs):
        async with asyncio.TaskGroup() as tasks:
            for job in jobs:
                tasks.create_task(job)

    @host.action([], [])
    async def work(state):
        try:
            await group(fail(KeyError(state["token"])), fail(OSError("no route")))
        except Exception as inner:
            await group(fail(inner))

    app = looping(work, state={"token": "hunter22"}, host=host, hooks=[OTelHook(capture=capture)])
    with pytest.raises(Exception, match="TaskGroup"):
        asyncio.run(app.build().astep())
    step = burr_spans.steps[0]
    stack = step.events[0].attributes["exception.stacktrace"]
    assert all(words in stack for words in ("KeyError", "OSError", "in fail"))
    assert "hunter22" not in stack
    inner = "KeyError: '[REDACTED]'; OSError: no route"
    assert (inner in step.status.description) == ("no route" in stack) == (capture == "values")


def read(kind, generator, each, leave_after=None):
    """An action of this kind that calls `each` after every item."""

    def plain(state, __tracer):
        with contextlib.closing(generator()) as items:
            for item in items:
                each(__tracer)
                if item == leave_after:
                    break
        return state

    async def coroutine(state, __tracer):
        async with contextlib.aclosing(generator()) as items:
            async for item in items:
                each(__tracer)
                if item == leave_after:
                    break
        return state

    return plain if kind == "sync" else coroutine


def counting(kind, on_item):
    def numbers():
        for n in range(2):
            on_item(n)
            yield n

    async def numbers_async():
        for n in range(2):
            await asyncio.sleep(0)
            on_item(n)
            yield n

    return numbers if kind == "sync" else numbers_async


def take(kind, app):
    return app.step() if kind == "sync" else asyncio.run(app.astep())


@pytest.mark.parametrize("leave_after", [None, 0])
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_the_block_of_a_generator_lasts_until_it_ends(burr_spans, kind, leave_after):
    def consume(tracer):
        with tracer("consumer"):
            pass

    numbers = counting(kind, lambda n: burr_spans.tracer.start_span("library").end())
    work = read(kind, trace(span_name="numbers")(numbers), consume, leave_after)
    take(kind, looping(action([], [])(work), hooks=[OTelHook()]).build())
    taken = 2 if leave_after is None else 1
    assert burr_spans.outline()[2:] == (
        ["    numbers"] + ["      library"] * taken + ["    consumer"] * taken
    )
    [block] = burr_spans.named("numbers")
    assert block.end_time > burr_spans.named("consumer")[-1].end_time and block.status.is_ok
    assert block.attributes["return"] == ("[0,1]" if taken == 2 else "[0]")


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_an_error_in_a_generator_is_on_its_block(burr_spans, kind):
    numbers = trace(span_name="numbers")(counting(kind, lambda n: 1 / (1 - n)))
    app = looping(action([], [])(read(kind, numbers, id)), hooks=[OTelHook()]).build()
    with pytest.raises(ZeroDivisionError):
        take(kind, app)
    assert burr_spans.named("numbers")[0].attributes["error.type"] == "ZeroDivisionError"


def test_a_traced_generator_behaves_as_it_does_untraced(burr_spans):
    tenant = contextvars.ContextVar("tenant", default=None)

    @trace()
    def dialogue():
        tenant.set("ours")
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"
        return "done"

    def talk():
        items = dialogue()
        heard = [next(items), tenant.get(), items.send("echo"), items.throw(KeyError())]
        with pytest.raises(StopIteration, match="done"):
            next(items)
        return heard

    work = action([], ["heard"])(lambda state: state.update(heard=talk()))
    app = steps(looping(work, hooks=[OTelHook()]).build(), 1)
    assert app.state["heard"] == talk() == ["first", "ours", "echo", "caught"]
    assert len(burr_spans.named("dialogue")) == 1
