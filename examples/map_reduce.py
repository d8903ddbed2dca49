"""Count the words of several documents side by side, one sub-application each.

Run it, then: burr-otel show word-count
"""

import burr_otel
from burr_core import ApplicationBuilder, State, action
from burr_core.parallelism import map_reduce_action


@action(reads=["document"], writes=["words"])
def count_words(state: State) -> State:
    return state.update(words=len(state["document"].split()))


def each_document(state, context, inputs):
    for document in state["documents"]:
        yield State({"document": document})


def gather(state, results):
    return state.update(counts=[result["words"] for result in results])


burr_otel.configure(service_name="map-reduce")
count_all = map_reduce_action(
    count_words, each_document, gather, reads=["documents"], writes=["counts"], inputs=[]
)
app = (
    ApplicationBuilder()
    .with_actions(count_all=count_all)
    .with_state(documents=["one", "two words", "and three more"])
    .with_entrypoint("count_all")
    .with_identifiers(app_id="word-count")
    .with_hooks(burr_otel.OTelHook("word count"))
    .build()
)
print(app.run()[2]["counts"])
