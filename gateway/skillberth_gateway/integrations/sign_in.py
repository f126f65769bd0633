"""One user's sign-in to one Integration: the code flow, the device flow, and disconnecting.

All state is in that user's Secret. So any replica of the gateway can finish what another began, and no
other user can.
"""

import asyncio
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field

from skillberth import audit
from skillberth.credentials.oauth.account import Account, Grant, PendingFlow, Tokens, UnreadableAccountError
from skillberth.credentials.oauth.calls import (
    CALL_SECONDS,
    ProviderRefusedError,
    ProviderUnavailableError,
    quoted,
)
from skillberth.credentials.oauth.client import DeviceFlow, OAuthClient
from skillberth.kube import Api
from skillberth_gateway.errors import ConflictError, RequestError, StillWorkingError

CODE_FLOW_SECONDS = 900
NO_SUCH_FLOW = "no such sign-in is under way; start again"
OUTDATED = "this sign-in was begun by another user, or a newer one has replaced it; start again"

_SLOW_DOWN_SECONDS = 5
_TURN_SECONDS = 3 * CALL_SECONDS  # If a replica dies during its call, another goes on after this time.
_LOOK_SECONDS = 1  # how often a waiting request checks whether another has finished the flow
_DECLINED = "the request was declined at the provider; start again to retry"
_EXPIRED = "the link has expired; start again"
_FAILURES = {
    "access_denied": _DECLINED,
    "authorization_declined": _DECLINED,  # Microsoft
    "expired_token": _EXPIRED,
}

_A = TypeVar("_A", bound=Account)


@dataclass(frozen=True)
class Returned:
    """What the provider sent the user's browser back with."""

    code: str | None
    issuer: str | None = None
    error: str | None = None
    description: str | None = None


@dataclass(frozen=True)
class Disconnection:
    revoked: bool
    message: str
    # This is why a grant is still valid at the provider. The message has it too, so replies leave it out.
    obstacle: Annotated[str | None, Field(exclude=True)] = None


class SignIn(ABC, Generic[_A]):
    def __init__(self, store: Api, account_type: type[_A], name: str, integration: str, user: str) -> None:
        """`name` is that of the Secret."""
        self._store, self._account_type, self._name = store, account_type, name
        self._integration, self._user = integration, user

    @abstractmethod
    def client(self, account: _A) -> OAuthClient:
        """Raises a RequestError that names the fix if there is none."""

    async def account(self) -> _A:
        return self._account_type.from_secret(await self._store.get(self._name))

    async def begin_code_flow(self, redirect_uri: str) -> tuple[str, str]:
        """Returns the address for the user's browser, and the flow's generation, which is its `state`."""
        account, verifier = await self.account(), secrets.token_urlsafe(48)
        client = self.client(account)
        flow = PendingFlow(
            verifier=verifier, redirect_uri=redirect_uri, expires_at=time.time() + CODE_FLOW_SECONDS
        )
        generation = await self._begin(self._pending(account, flow), None)
        return client.authorization_url(generation, verifier, redirect_uri), generation

    async def begin_device_flow(
        self, scopes: set[str] | None = None, generation: str | None = None
    ) -> tuple[DeviceFlow, str]:
        account = await self.account()
        if generation and generation != account.generation:
            raise ConflictError(OUTDATED)
        begun = await self.client(account).begin_device_flow(self._more_scopes(account, scopes or set()))
        return begun, await self._begin(self._pending(account, device_flow(begun)), account.generation)

    async def finish(self, generation: str, seconds: float, returned: Returned | None = None) -> bool:
        """Waits for the flow to end, and returns whether this call was the one that got the tokens."""

        async def get_tokens(account: _A, flow: PendingFlow) -> None:
            client = self.client(account)
            if flow.app_id and not client.app.issued(flow):  # Older releases stored no id with a flow.
                raise ConflictError("an admin has changed the Integration meanwhile; start again")
            tokens = await (_redeem(client, flow, returned) if returned else client.poll(flow.device_code))
            grant = Grant(generation=generation, app_id=client.app.id, consent=flow.consent, tokens=tokens)
            await self._change(generation, grant=await self._completed(account, grant, tokens), flow=None)
            self._audit("connected")

        # A device flow is polled. A code flow has nothing to ask for until the browser has returned.
        return await self._poll_until_finished(
            generation,
            seconds,
            get_tokens,
            lambda flow: bool(flow.verifier if returned else flow.device_code),
        )

    async def disconnect(self) -> Disconnection:
        outcome = await self._withdraw()
        self._audit("disconnected", revoked=outcome.revoked)
        return outcome

    async def forget(self) -> Disconnection:
        """Disconnects, and removes the Secret too, even one that cannot be read."""
        try:
            outcome = await self._withdraw()
        except UnreadableAccountError:
            outcome = _not_revoked("it could not be read")
        if await self._store.delete(self._name):
            self._audit("removed", revoked=outcome.revoked)
        return outcome

    def _pending(self, account: _A, flow: PendingFlow) -> PendingFlow:
        """The flow as it is stored."""
        app = self.client(account).app
        return flow.but(app_id=app.id, consent=app.consent())

    def _more_scopes(self, account: _A, asked: set[str]) -> set[str]:
        return asked

    async def _completed(self, account: _A, grant: Grant, tokens: Tokens) -> Grant:
        """The grant as it is stored."""
        return grant

    async def _begin(self, flow: PendingFlow, after: str | None) -> str:
        generation = secrets.token_hex(16)
        await self._change(after, generation=generation, flow=flow)
        return generation

    async def _poll_until_finished(
        self,
        generation: str,
        seconds: float,
        step: Callable[[_A, PendingFlow], Awaitable[None]],
        can_step: Callable[[PendingFlow], bool] = lambda _: True,
    ) -> bool:
        """Calls `step` whenever the provider may be asked, until one request has finished the flow."""
        deadline, trouble = time.time() + seconds, "the user has not confirmed it yet"
        while True:
            account = await self.account()
            if generation != account.generation:
                raise ConflictError(OUTDATED)
            if not (flow := account.flow):
                if account.grant and account.grant.generation == generation:
                    return False
                raise RequestError(NO_SUCH_FLOW)
            if flow.failure or time.time() > flow.expires_at:
                raise RequestError(flow.failure or _EXPIRED)
            if (
                can_step(flow)
                and time.time() >= flow.next_poll_at
                and await self._take_turn(generation, flow)
            ):
                try:
                    await step(account, flow)
                    return True
                except (ProviderRefusedError, ProviderUnavailableError, RequestError) as error:
                    await self._end_turn(generation, flow, error)
                    trouble = str(error) if isinstance(error, ProviderUnavailableError) else trouble
            if (left := deadline - time.time()) <= 0:
                raise StillWorkingError(f"still waiting: {trouble}. Call again to go on")
            await asyncio.sleep(min(left, _LOOK_SECONDS))

    async def _take_turn(self, generation: str, flow: PendingFlow) -> bool:
        """Only one request may ask at a time, because a provider revokes a code that is redeemed twice."""
        taken = False

        def change(account: _A) -> _A:
            nonlocal taken
            taken = (account.generation, account.flow) == (generation, flow)
            spent = flow.but(verifier="", next_poll_at=time.time() + _TURN_SECONDS)
            return account.but(flow=spent) if taken else account

        await self._account_type.update(self._store, self._name, change)
        return taken

    async def _end_turn(self, generation: str, flow: PendingFlow, error: Exception) -> None:
        """Stores when to ask again, or else why the flow has failed, and then raises that."""
        name = error.error if isinstance(error, ProviderRefusedError) else ""
        waits = isinstance(error, ProviderUnavailableError) or name in ("authorization_pending", "slow_down")
        if waits and flow.device_code:
            interval = flow.interval + _SLOW_DOWN_SECONDS * (name == "slow_down")
            await self._change_flow(generation, interval=interval, next_poll_at=time.time() + interval)
            return
        failure = _FAILURES.get(name, str(error))
        await self._change_flow(generation, failure=failure)
        raise RequestError(failure) if name else error from None

    async def _withdraw(self) -> Disconnection:
        """The tokens go first, so that sandboxes lose them even if the provider cannot be reached."""
        before = self._account_type()

        def change(account: _A) -> _A:
            nonlocal before
            before = account
            return account.but(generation=secrets.token_hex(16), grant=None, flow=None)

        await self._account_type.update(self._store, self._name, change)
        if not before.grant:
            return Disconnection(False, "There was no sign-in to remove.")
        if not before.grant.tokens:
            return Disconnection(False, "Disconnected. The sign-in had already ended.")
        try:
            client = self.client(before)
            if not client.app.endpoints.revocation:
                return _not_revoked("no revocation URL is known")
            if not client.app.may_revoke(before.grant):
                return _not_revoked("the Integration has changed since the sign-in")
            await client.revoke(before.grant.tokens)
        except (ProviderRefusedError, ProviderUnavailableError, RequestError) as error:
            return _not_revoked(str(error).partition(";")[0])
        return Disconnection(True, "Disconnected, and the provider has revoked the sign-in.")

    async def _change_flow(self, generation: str, **changes: object) -> None:
        await self._update(
            generation, lambda account: account.but(flow=account.flow and account.flow.but(**changes))
        )

    async def _change(self, expected: str | None, /, **changes: object) -> None:
        await self._update(expected, lambda account: account.but(**changes))

    async def _update(self, expected: str | None, change: Callable[[_A], _A]) -> None:
        """`expected` is the generation that the account must still have."""

        def checked(account: _A) -> _A:
            if expected is not None and account.generation != expected:
                raise ConflictError(OUTDATED)
            return change(account)

        owner = self._integration, self._user
        await self._account_type.update(self._store, self._name, checked, create_for=owner)

    def _audit(self, change: str, **facts: Any) -> None:
        audit.emit(
            audit.Action.CREDENTIAL_CHANGED,
            user=self._user,
            integration=self._integration,
            change=change,
            **facts,
        )


def device_flow(begun: DeviceFlow) -> PendingFlow:
    return PendingFlow(
        device_code=begun.device_code, interval=begun.interval, expires_at=time.time() + begun.expires_in
    )


async def _redeem(client: OAuthClient, flow: PendingFlow, returned: Returned) -> Tokens:
    expected = client.app.endpoints.issuer
    if expected and returned.issuer not in (None, expected):  # RFC 9207
        raise RequestError(f"the answer came from another provider than {expected}; start again")
    if returned.error or not returned.code:
        raise ProviderRefusedError(quoted(returned.error or "no code"), quoted(returned.description or ""))
    return await client.redeem(returned.code, flow.verifier, flow.redirect_uri)


def _not_revoked(reason: str) -> Disconnection:
    return Disconnection(
        False,
        f"Disconnected here, but the sign-in was not revoked: {reason}."
        " Remove the app's access in your account at the provider.",
        reason,
    )
