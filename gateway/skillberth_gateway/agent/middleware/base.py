"""The types that the middlewares share."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from skillberth_gateway.agent.context import RunContext
from skillberth_gateway.agent.state import ThreadState

Middleware = AgentMiddleware[ThreadState, RunContext, Any]
Request = ModelRequest[RunContext]
Response = ModelResponse[Any]
CallModel = Callable[[Request], Awaitable[Response]]
ToolOutcome = ToolMessage | Command[Any]
CallTool = Callable[[ToolCallRequest], Awaitable[ToolOutcome]]


def tool_error(request: ToolCallRequest, text: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(f"Error: {text}", tool_call_id=call["id"], name=call["name"], status="error")


def context_of(request: ToolCallRequest) -> RunContext:
    context: Any = request.runtime.context
    assert isinstance(context, RunContext)
    return context
