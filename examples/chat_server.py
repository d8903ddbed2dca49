"""A stateless chat server: each request resumes its conversation and streams the model's reply.

    pip install fastapi uvicorn openai opentelemetry-instrumentation-fastapi \\
        opentelemetry-instrumentation-httpx opentelemetry-instrumentation-genai-openai
    OPENAI_API_KEY=... uvicorn chat_server:api
    curl -N localhost:8000/chats/ada -H 'content-type: application/json' -d '{"text": "Hello"}'
"""

import os
from contextlib import asynccontextmanager

import httpx
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from pydantic import BaseModel

import burr_otel
from burr_core import ApplicationBuilder, GraphBuilder, State, action
from burr_core.action import streaming_action
from burr_core.persistence import AsyncSQLitePersister

burr_otel.configure(service_name="chat-server")
HTTPXClientInstrumentor().instrument()
OpenAIInstrumentor().instrument()

model = AsyncOpenAI(http_client=httpx.AsyncClient(timeout=60))
store = AsyncSQLitePersister("chats.db", compact=True)
hook = burr_otel.OTelHook("chat")


@action(reads=[], writes=["history"])
def listen(state: State, text: str) -> State:
    return state.append(history={"role": "user", "content": text})


@streaming_action(reads=["history"], writes=["history"])
async def answer(state: State):
    chunks = await model.chat.completions.create(
        model=os.environ.get("OPENAI_MODEL", "gpt-4o-mini"),
        messages=state["history"],
        stream=True,
        stream_options={"include_usage": True},
    )
    reply = ""
    async with chunks:
        async for chunk in chunks:
            if chunk.choices and (piece := chunk.choices[0].delta.content):
                reply += piece
                yield {"piece": piece}, None
    yield {}, state.append(history={"role": "assistant", "content": reply})


graph = GraphBuilder().with_actions(listen, answer).with_transitions(("listen", "answer")).build()


@asynccontextmanager
async def lifespan(api: FastAPI):
    async with store:
        await store.initialize()
        yield


api = FastAPI(lifespan=lifespan)
FastAPIInstrumentor.instrument_app(api, exclude_spans=["receive", "send"])


class Message(BaseModel):
    text: str


@api.post("/chats/{chat_id}")
async def chat(chat_id: str, message: Message) -> StreamingResponse:
    app = await (
        ApplicationBuilder()
        .with_graph(graph)
        .with_identifiers(app_id=chat_id)
        # Every request starts at `listen`, even if the last reply was cut short.
        .initialize_from(store, False, {"history": []}, "listen")
        .with_state_persister(store)
        .with_hooks(hook)
        .abuild()
    )
    _, stream = await app.astream_result(halt_after=["answer"], inputs={"text": message.text})

    async def pieces():
        async with stream:
            async for item in stream:
                yield item["piece"]

    return StreamingResponse(pieces(), media_type="text/plain")
