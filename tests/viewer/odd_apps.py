"""Small apps for what the reference agent does not do."""

import contextlib

from burr_core import ApplicationBuilder, Condition, State, action, when
from burr_core.parallelism import map_reduce_action
from burr_core.persistence import InMemoryPersister
from burr_core.visibility import trace
from burr_otel import OTelHook
from tests.support import chain, looping, steps

MARKUP = (
    "\"'></title></svg></template></script><img src=x onerror=ran=1><script>ran=1</script>\\N&lt;"
)
NUMBERS = {"2": 1.0, "1": 2**70, "__proto__": [True, -0.0, None], "": {}}
STORY = "😀 " + " ".join(f"The {number} word." for number in range(200))

put = action([], ["value"])(lambda state, value: state.update(value=value))


def play(provider=None):
    store = InMemoryPersister()

    def hook(name="odd"):
        return OTelHook(name, tracer_provider=provider)

    def putting(app_id, *values, state=None, **fork):
        app = looping(put, store, state=state, app_id=app_id, hooks=[hook()], **fork).build()
        for value in values:
            app.step({"value": value})

    putting("arabic", "نعم", "لا")
    putting("numbers", NUMBERS)
    putting("story", STORY, STORY.replace("The 7 word", "A 7 word"), STORY + " 😀 End.")
    for app_id, state in (("plain", {}), ("secret", {"api_key": "one"})):
        putting(app_id, 1, 2, state=state)
        putting(f"{app_id}-twin", 2, fork_from_app_id=app_id, fork_from_sequence_id=0)

    documents = ([{"id": f"{word}{n}", "text": word * 40} for n in range(250)] for word in "ab")
    putting("documents", *documents)

    putting("settings", 1, 2, state=dict.fromkeys("abcdefgh", 0))
    overrides = {"override_state_values": dict.fromkeys("abcdefgh", 1)}
    fork = {"fork_from_app_id": "settings", "fork_from_sequence_id": 0, **overrides}
    keep = action([], ["only_here"])(lambda state: state.update(only_here=1))
    looping(keep, store, app_id="settings-fork", hooks=[hook()], **fork).build().step()

    @trace(external=True)
    def ask_model(system_prompt, messages, temperature=0):
        return f"Answer {len(messages)}."

    @action(["system_prompt", "log"], ["log", "system_prompt"])
    def reply(state, __tracer):
        log = [*state["log"], {"role": "user", "content": f"Question {len(state['log'])}."}]
        answer = ask_model(state["system_prompt"], log)
        with __tracer("judge") as block:
            block.log_attributes(prompt="Is that polite?", response="Quite.")
        log = [*log, {"role": "assistant", "content": answer}]
        return state.update(log=log, system_prompt=STORY.replace("The 7 word", "A 7 word"))

    state = {"system_prompt": STORY, "log": []}
    steps(looping(reply, state=state, app_id="marked", hooks=[hook()]).build(), 40)

    @action(["divisor"], ["result"])
    def divide(state):
        return state.update(result=1 / state["divisor"])

    def collect(state, results):
        return state.update(results=[result["result"] for result in results])

    each = map_reduce_action(
        action=divide,
        state=lambda state, context, inputs: [State({"divisor": n}) for n in (1, 0)],
        reducer=collect,
        reads=[],
        writes=["results"],
        inputs=[],
    )
    with contextlib.suppress(ZeroDivisionError):
        looping(each, app_id="failing-map", hooks=[hook()]).build().step()

    def write(state):
        return state.update(**{MARKUP: [{"role": MARKUP, "content": MARKUP * 3}]})

    builder = chain(hook(MARKUP), **{MARKUP: action([], [MARKUP])(write)})
    builder.with_transitions((MARKUP, MARKUP, when(n=MARKUP)))
    builder.with_identifiers(MARKUP, MARKUP).build().run()

    tick = action(["n"], ["n"])(lambda state: state.increment(n=1))
    for app_id, first, second in (
        ("two-ways", when(n__lt=7), when(n=7)),
        ("twins", *(Condition(["n"], f, "same") for f in (lambda s: s["n"] < 7, lambda s: True))),
    ):
        builder = ApplicationBuilder().with_actions(a=tick, b=tick).with_entrypoint("a")
        builder.with_transitions(("a", "b", first), ("a", "b", second), ("b", "a"))
        steps(builder.with_state(n=0).with_identifiers(app_id).with_hooks(hook()).build(), 8)

    with contextlib.suppress(ValueError):  # its input is missing, so no step begins
        looping(put, app_id="no-step", hooks=[hook()]).build().step()
