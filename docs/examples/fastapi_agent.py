"""A support agent with metrics, traces and cost by tenant.

OPENAI_API_KEY=... uvicorn fastapi_agent:app --workers 2
curl localhost:8000/chat -H 'X-Tenant: acme' --json '{"question": "Where is order 7?"}'

curl localhost:8000/metrics
cortex-telemetry trace last
cortex-telemetry cost --by tenant_id
"""

import json
from typing import Annotated

from fastapi import Body, FastAPI, Header, HTTPException
from openai import AsyncOpenAI

import cortex_telemetry as ct

MAX_STEPS = 5
ORDER_STATUS = {
    "name": "order_status",
    "description": "Where an order is now.",
    "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]},
}

ct.configure()
client = ct.instrument(AsyncOpenAI(), provider="openai")  # whose prices apply, behind a gateway too
app = FastAPI()
app.add_middleware(ct.ASGIMiddleware)
app.add_route("/metrics", ct.make_asgi_app())


def order_status(order: int) -> str:
    return f"Order {order} has shipped."


@app.post("/chat")
async def chat(question: Annotated[str, Body(embed=True)], x_tenant: Annotated[str, Header()]) -> str:
    # A real service takes the tenant from the caller's credentials.
    ct.set_usage_context(tenant_id=x_tenant)
    messages = [{"role": "user", "content": question}]
    for _ in range(MAX_STEPS):
        reply = await client.chat.completions.create(
            model="gpt-4o", messages=messages, tools=[{"type": "function", "function": ORDER_STATUS}]
        )
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            status = order_status(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": status})
    raise HTTPException(502, "The model gave no answer.")
