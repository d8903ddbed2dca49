"""Try two tones from one checkpoint, without repeating the step before it.

Run it, then: burr-otel diff formal casual
"""

import burr_otel
from burr_core import ApplicationBuilder, State, action
from burr_core.persistence import InMemoryPersister


@action(reads=[], writes=["facts"])
def research(state: State) -> State:
    return state.update(facts="your parcel arrives on Friday")


@action(reads=["facts", "tone"], writes=["draft"])
def write(state: State) -> State:
    opening = {"formal": "We are pleased to confirm that", "casual": "Good news:"}[state["tone"]]
    return state.update(draft=f"{opening} {state['facts']}.")


def build(app_id: str, **fork):
    return (
        ApplicationBuilder()
        .with_actions(research, write)
        .with_transitions(("research", "write"))
        .with_identifiers(app_id=app_id)
        .initialize_from(store, True, {"tone": None}, "research", **fork)
        .with_state_persister(store)
        .with_hooks(hook)
        .build()
    )


burr_otel.configure(service_name="ab-test")
store, hook = InMemoryPersister(), burr_otel.OTelHook("letter")
build("base").run(halt_after=["research"])
for tone in ("formal", "casual"):
    _, _, state = build(tone, fork_from_app_id="base", override_state_values={"tone": tone}).run()
    print(state["draft"])
