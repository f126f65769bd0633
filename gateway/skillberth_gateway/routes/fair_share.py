"""Makes each user's requests take turns, so that a flood from one user does not slow the others."""

import contextlib
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skillberth.errors import SkillberthError
from skillberth_gateway.errors import RequestError
from skillberth_gateway.fairness import UserSlots
from skillberth_gateway.routes.dependencies import identify
from skillberth_gateway.services import Services

_TURN_SECONDS = 30


class FairShare:
    """It is a middleware, because a request must wait before its body is read and parsed.

    A request's turn ends when its response begins, so streams and downloads count only as open.
    """

    def __init__(
        self,
        app: ASGIApp,
        services: Services,
        refuse: Callable[[Request, SkillberthError], Awaitable[Response]],
    ) -> None:
        self._app = app
        self._services = services
        self._refuse = refuse
        limits = services.settings.limits
        self._open = UserSlots(
            "open_requests",
            per_user=limits.open_requests_per_user,
            wait=0,
            refusal=f"you have {limits.open_requests_per_user} requests and streams open, which is the limit;"
            " close some, or send fewer at once",
        )
        self._turns = UserSlots(
            "requests",
            per_user=limits.requests_per_user,
            wait=_TURN_SECONDS,
            refusal=f"the gateway handles {limits.requests_per_user} of your requests at once, and this one"
            f" waited for {_TURN_SECONDS} s; send fewer at once",
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        caller = await identify(request, self._services) if scope["path"].startswith("/api/") else None
        if caller is None or isinstance(caller, RequestError):  # The route refuses it, unless it is open.
            await self._app(scope, receive, send)
            return
        async with contextlib.AsyncExitStack() as while_open, contextlib.AsyncExitStack() as turn:
            try:
                await while_open.enter_async_context(self._open.taken_by(caller.user))
                await turn.enter_async_context(self._turns.taken_by(caller.user))
            except RequestError as error:
                await (await self._refuse(request, error))(scope, receive, send)
                return

            async def send_and_end_turn(message: Message) -> None:
                await turn.aclose()
                await send(message)

            await self._app(scope, receive, send_and_end_turn)
