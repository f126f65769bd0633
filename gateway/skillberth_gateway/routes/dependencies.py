"""What routes ask for: `services: Gateway`, `caller: User` or `caller: Admin`, and `thread: OwnThread`."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Request, Response
from fastapi.security import APIKeyHeader, HTTPBearer

from skillberth import audit
from skillberth.helm_values import DEFAULT_AGENT, AgentSettings
from skillberth_gateway.auth.caller import Caller
from skillberth_gateway.errors import ForbiddenError, NotFoundError, RequestError, TooLargeError
from skillberth_gateway.routes.parameters import PathId
from skillberth_gateway.runs.wire import encode
from skillberth_gateway.services import Services
from skillberth_gateway.storage.threads import ThreadRecord


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Gateway = Annotated[Services, Depends(_services)]


_KEY = APIKeyHeader(name="X-API-Key", auto_error=False)
_BEARER = HTTPBearer(auto_error=False)


async def identify(request: Request, services: Services) -> Caller | RequestError:
    """The caller, or why there is none. A request's credential is checked only once."""
    if not hasattr(request.state, "identity"):
        # The token comes first, because the SDK fills X-API-Key by itself from LANGSMITH_API_KEY.
        bearer = await _BEARER(request)
        try:
            caller = await services.authenticator.identify(
                bearer.credentials if bearer else await _KEY(request)
            )
            request.state.identity, request.state.user = caller, caller.user
            audit.current_actor.set(caller.user)
        except RequestError as error:
            request.state.identity = error
    identity: Caller | RequestError = request.state.identity
    return identity


async def _caller(
    request: Request,
    services: Gateway,
    _key: Annotated[object, Depends(_KEY)],
    _bearer: Annotated[object, Depends(_BEARER)],
) -> Caller:
    """The last two arguments put both ways of signing in into the OpenAPI document."""
    identity = await identify(request, services)
    if isinstance(identity, RequestError):
        raise identity
    return identity


User = Annotated[Caller, Depends(_caller)]


async def _admin(caller: User) -> Caller:
    if not caller.admin:
        raise ForbiddenError("only an admin may do this")
    return caller


Admin = Annotated[Caller, Depends(_admin)]


async def _own_thread(thread_id: PathId, caller: User, services: Gateway) -> ThreadRecord:
    return await services.threads.get(caller.user, thread_id)


OwnThread = Annotated[ThreadRecord, Depends(_own_thread)]


def agents_of(caller: Caller, services: Services) -> dict[str, AgentSettings]:
    return {
        name: agent
        for name, agent in services.agents.settings.agents.items()
        if caller.admin or not agent.groups or not caller.groups.isdisjoint(agent.groups)
    }


def agent_for(caller: Caller, services: Services, name: str) -> AgentSettings:
    offered = agents_of(caller, services)
    if name not in offered:
        raise NotFoundError(f"no such assistant is open to you; choose from: {', '.join(offered) or 'none'}")
    return offered[name]


def agent_of_thread(caller: Caller, services: Services, thread: ThreadRecord) -> AgentSettings:
    name = thread.metadata.get("assistant_id") or thread.metadata.get("graph_id") or DEFAULT_AGENT
    return agent_for(caller, services, str(name))


def json_reply(value: object, thread: ThreadRecord) -> Response:
    return Response(encode(value, thread), media_type="application/json")


async def json_list(items: AsyncIterator[bytes], services: Services) -> Response:
    """Joins the items into a JSON list. It stops at `pageBytes`, so that no page can fill the memory."""
    most_bytes, page, size = services.settings.limits.page_bytes, [], 0
    async for item in items:
        page.append(item)
        size += len(item)
        if size > most_bytes and len(page) > 1:
            raise TooLargeError(f"the page is over {most_bytes:,} bytes; ask for a limit of {len(page) - 1}")
    return Response(b"[%s]" % b",".join(page), media_type="application/json")
