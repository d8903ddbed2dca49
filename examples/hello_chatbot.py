"""A chatbot of two actions, traced. Its model only echoes; put yours in `answer`.

Run it, then: burr-otel show hello
"""

import burr_otel
from burr_core import ApplicationBuilder, State, action


@action(reads=[], writes=["history"])
def listen(state: State, prompt: str) -> State:
    return state.append(history={"role": "user", "content": prompt})


@action(reads=["history"], writes=["history"])
def answer(state: State) -> tuple[dict, State]:
    reply = f"You said: {state['history'][-1]['content']}"
    return {"reply": reply}, state.append(history={"role": "assistant", "content": reply})


burr_otel.configure(service_name="chatbot")
app = (
    ApplicationBuilder()
    .with_actions(listen, answer)
    .with_transitions(("listen", "answer"), ("answer", "listen"))
    .with_state(history=[])
    .with_entrypoint("listen")
    .with_identifiers(app_id="hello")
    .with_hooks(burr_otel.OTelHook("chatbot"))
    .build()
)
for prompt in ("Hello", "Goodbye"):
    _, result, _ = app.run(halt_after=["answer"], inputs={"prompt": prompt})
    print(result["reply"])
