"""The help desk answers questions from documents, and refunds an order if a person approves.

Nothing in this module is written for tracing. The actions call the `openai` client directly, and
the caller passes `OTelHook()` to `handle_request` like any other hook.
"""

import asyncio
import json
import re
from datetime import datetime
from typing import Any
from uuid import UUID, uuid4

from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from pydantic import BaseModel

from burr_core import ApplicationBuilder, GraphBuilder, Retry, State, action, expr, on_error, when
from burr_core.action import streaming_action
from burr_core.integrations.pydantic import PydanticTypingSystem
from burr_core.parallelism import map_reduce_action
from examples.reference import mock_model, tools
from examples.reference.corpus import SYSTEM_PROMPT
from examples.reference.tools import Document, Order

MODEL = "gpt-4o-mini"
CLASSIFY_PROMPT = "Classify the student's message. Reply with one word: ask, compare or refund."
ANSWER_INSTRUCTIONS = (
    "Keep your answer short and friendly. Use the tools if the documents below are not enough."
)
MAX_TOOL_ROUNDS = 3
MAX_MESSAGES = 16
"""A history with more messages than this is summarized."""

# The mock is on loopback, so the client must ignore any proxy that the environment names.
client = AsyncOpenAI(
    base_url=mock_model.URL, api_key="unused", http_client=DefaultAsyncHttpxClient(trust_env=False)
)


class Desk(BaseModel):
    """The state of one conversation."""

    system_prompt: str = SYSTEM_PROMPT
    history: list[dict[str, Any]] = []
    """The recent messages, in OpenAI's format."""
    history_summary: str = ""
    """A summary of the messages that were dropped from `history`."""

    # These fields describe the current turn.
    turn_id: UUID | None = None
    received_at: datetime | None = None
    question: str = ""
    intent: str | None = None
    documents: list[Document] = []
    document_summaries: list[str] = []
    tool_rounds: int = 0

    # These fields describe the latest refund.
    order: Order | None = None
    refund_id: str | None = None
    amount: float | None = None
    approved: bool | None = None
    refunded: float = 0.0


class Text(BaseModel):
    """A piece of a streamed answer, or the whole answer."""

    text: str


@action.pydantic(
    reads=["history"],
    writes=["history", "turn_id", "received_at", "question", "document_summaries", "tool_rounds"],
)
async def receive(state: Desk, message: str) -> Desk:
    """Start a turn with the student's message."""
    state.history.append({"role": "user", "content": message})
    state.turn_id = uuid4()
    state.received_at = datetime.now()
    state.question = message
    state.document_summaries = []
    state.tool_rounds = 0
    return state


@action.pydantic(reads=["question"], writes=["intent"])
async def classify(state: Desk) -> Desk:
    """Ask the model what the student wants."""
    completion = await client.chat.completions.create(
        model=MODEL,
        messages=[
            {"role": "system", "content": CLASSIFY_PROMPT},
            {"role": "user", "content": state.question},
        ],
        temperature=0,
    )
    state.intent = completion.choices[0].message.content.strip().lower()
    return state


@action.pydantic(reads=["question"], writes=["documents"])
async def search(state: Desk) -> Desk:
    """Find the documents from which to answer."""
    state.documents = await tools.search_documents(state.question)
    return state


@action(reads=["text"], writes=["summary"])
async def summarize(state: State) -> State:
    """Summarize one document. `summarize_each` runs this action for several at once."""
    completion = await client.chat.completions.create(
        model=MODEL,
        messages=[
            {"role": "system", "content": "Summarize this document in a few sentences."},
            {"role": "user", "content": state["text"]},
        ],
    )
    return state.update(summary=completion.choices[0].message.content)


def best_documents(state, context, inputs):
    for document in state["documents"][:3]:
        yield State({"text": document.text})


async def collect_summaries(state, results):
    return state.update(document_summaries=[result["summary"] async for result in results])


summarize_each = map_reduce_action(
    action=summarize,
    state=best_documents,
    reducer=collect_summaries,
    reads=["documents"],
    writes=["document_summaries"],
    inputs=[],
)


def build_system_message(state: Desk, instructions: str) -> dict:
    sources = state.document_summaries or [document.text for document in state.documents]
    parts = [state.system_prompt, instructions, f"Today is {datetime.now():%Y-%m-%d}."]
    if state.history_summary:
        parts.append(f"The conversation so far: {state.history_summary}")
    parts += ["Documents:", *sources]
    return {"role": "system", "content": "\n\n".join(parts)}


@streaming_action.pydantic(
    reads=[
        "system_prompt",
        "history",
        "history_summary",
        "documents",
        "document_summaries",
        "tool_rounds",
    ],
    writes=["history"],
    state_input_type=Desk,
    state_output_type=Desk,
    stream_type=Text,
)
async def answer(state: Desk, instructions: str, max_tool_rounds: float):
    """Stream the model's reply, which is either an answer or a request to call some tools."""
    stream = await client.chat.completions.create(
        model=MODEL,
        messages=[build_system_message(state, instructions), *state.history],
        tools=tools.TOOL_SCHEMAS,
        tool_choice="auto" if state.tool_rounds < max_tool_rounds else "none",
        stream=True,
        stream_options={"include_usage": True},
    )
    text = ""
    tool_calls = []
    async for chunk in stream:
        if not chunk.choices:  # The last chunk has only the token counts.
            continue
        delta = chunk.choices[0].delta
        if delta.content:
            text += delta.content
            yield Text(text=delta.content), None
        for piece in delta.tool_calls or []:
            if piece.id:  # The first piece of a call has its id and its name.
                function = {"name": piece.function.name, "arguments": ""}
                tool_calls.append({"id": piece.id, "type": "function", "function": function})
            tool_calls[piece.index]["function"]["arguments"] += piece.function.arguments or ""

    if tool_calls:
        state.history.append({"role": "assistant", "content": None, "tool_calls": tool_calls})
    else:
        state.history.append({"role": "assistant", "content": text})
    yield Text(text=text), state


async def call_tool(tool_call: dict) -> dict:
    """Call the tool that the model asked for, and return the message that has its result."""
    tool = tools.TOOLS_BY_NAME[tool_call["function"]["name"]]
    result = await tool(**json.loads(tool_call["function"]["arguments"]))
    content = json.dumps(result, ensure_ascii=False)
    return {"role": "tool", "tool_call_id": tool_call["id"], "content": content}


@action.pydantic(reads=["history", "tool_rounds"], writes=["history", "tool_rounds"])
async def use_tools(state: Desk) -> Desk:
    """Call all the tools that the model asked for, in parallel."""
    tool_calls = state.history[-1]["tool_calls"]
    state.history += await asyncio.gather(*(call_tool(tool_call) for tool_call in tool_calls))
    state.tool_rounds += 1
    return state


@action.pydantic(reads=["history"], writes=["history"])
async def apologize(state: Desk, __context) -> Desk:
    """Tell the student that the search is down. This runs when the last retry has failed."""
    if "tool_calls" in state.history[-1]:
        state.history.pop()  # OpenAI rejects a history in which a tool call has no result.
    apology = f"Sorry, the search is down ({__context.error.type_name}). Ask again soon."
    state.history.append({"role": "assistant", "content": apology})
    return state


@action.pydantic(reads=["history", "history_summary"], writes=["history", "history_summary"])
async def summarize_history(state: Desk) -> Desk:
    """Replace everything before the latest turn with a summary."""
    latest_turn = max(i for i, message in enumerate(state.history) if message["role"] == "user")
    lines = [f"Summary so far: {state.history_summary}"]
    for message in state.history[:latest_turn]:
        if message["role"] != "tool" and message["content"]:
            lines.append(f"{message['role']}: {message['content']}")
    completion = await client.chat.completions.create(
        model=MODEL,
        messages=[
            {"role": "system", "content": "Summarize this conversation for a colleague."},
            {"role": "user", "content": "\n".join(lines)},
        ],
    )
    state.history_summary = completion.choices[0].message.content
    state.history = state.history[latest_turn:]
    return state


@action.pydantic(reads=["question"], writes=["order", "refund_id"])
async def look_up_order(state: Desk) -> Desk:
    """Start a refund of the order that the student named."""
    order_number = re.search(r"A-\d+", state.question).group()
    state.order = await tools.find_order(order_number)
    state.refund_id = str(uuid4())
    return state


@action.pydantic(reads=["order"], writes=["amount"])
async def quote(state: Desk) -> Desk:
    """Work out the price of the lessons that the student has not taken."""
    state.amount = round(state.order.price * state.order.unused_share(), 2)
    return state


@action.pydantic(reads=[], writes=["approved"])
async def approve(state: Desk, approved: bool) -> Desk:
    """Note a person's decision. The conversation waits before this action until there is one."""
    state.approved = approved
    return state


@action.pydantic(
    reads=["order", "refund_id", "amount", "refunded", "history"], writes=["refunded", "history"]
)
async def refund(state: Desk) -> Desk:
    """Pay the approved amount back."""
    order = state.order
    receipt = await tools.pay(order.number, state.amount, order.currency, state.refund_id)
    state.refunded += state.amount
    reply = f"{state.amount:g} {order.currency} is on its way back to you. Receipt: {receipt}"
    state.history.append({"role": "assistant", "content": reply})
    return state


@action.pydantic(reads=["order", "history"], writes=["history"])
async def decline(state: Desk) -> Desk:
    """Tell the student that there will be no refund."""
    reply = f"Sorry, order {state.order.number} cannot be refunded."
    state.history.append({"role": "assistant", "content": reply})
    return state


def build_graph(
    quote=quote, instructions=ANSWER_INSTRUCTIONS, max_tool_rounds=MAX_TOOL_ROUNDS, retry_wait=0.5
):
    """Return the agent's graph. The first three arguments are what its releases differ in."""
    retry = Retry(attempts=3, wait=retry_wait, on=ConnectionError)
    return (
        GraphBuilder()
        .with_actions(receive, classify, search, use_tools, apologize, summarize_history)
        .with_actions(
            summarize_each=summarize_each,
            answer=answer.bind(instructions=instructions, max_tool_rounds=max_tool_rounds),
        )
        .with_actions(look_up_order, quote, approve, refund, decline)
        .with_policy("search", retry=retry)
        .with_policy("use_tools", retry=retry)
        .with_transitions(
            ("receive", "classify"),
            ("classify", "look_up_order", when(intent="refund")),
            ("classify", "search"),
            # A question or a comparison.
            (["search", "use_tools"], "apologize", on_error(ConnectionError)),
            ("search", "summarize_each", when(intent="compare")),
            (["search", "summarize_each", "use_tools"], "answer"),
            ("answer", "use_tools", expr("'tool_calls' in history[-1]")),
            ("answer", "summarize_history", expr(f"len(history) > {MAX_MESSAGES}")),
            # A refund.
            ("look_up_order", "quote"),
            ("quote", "approve", when(amount__gt=0)),
            ("approve", "refund", when(approved=True)),
            (["quote", "approve"], "decline"),
            # The end of a turn.
            (["answer", "summarize_history", "apologize", "refund", "decline"], "receive"),
        )
        .build()
    )


async def handle_request(graph, store, hooks, app_id, inputs, on_text=None, **fork):
    """Serve one request as a web worker does, and return the app.

    The worker loads the conversation, and runs it until it needs a message or an approval.

    Args:
        graph: A graph from `build_graph`.
        store: The async persister that has the conversations.
        hooks: The app's hooks, such as `OTelHook()`.
        app_id: The id of the conversation.
        inputs: Either the student's `message`, or whether the refund is `approved`.
        on_text: A function to call with each piece of the answer as it arrives.
        **fork: The arguments of `initialize_from` that start the conversation as a fork.
    """
    app = await (
        ApplicationBuilder()
        .with_graph(graph)
        .with_typing(PydanticTypingSystem(Desk))
        .with_identifiers(app_id=app_id)
        .initialize_from(
            store,
            resume_at_next_action=True,
            default_state=dict(Desk()),
            default_entrypoint="receive",
            **fork,
        )
        .with_state_persister(store)
        .with_hooks(*hooks)
        .abuild()
    )
    steps = app.astream_iterate(halt_before=["receive", "approve"], inputs=inputs, max_steps=50)
    async for _, stream in steps:
        async for piece in stream:
            if on_text is not None:
                on_text(piece.text)
    return app
