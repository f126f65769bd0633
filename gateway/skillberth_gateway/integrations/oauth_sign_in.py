"""The sign-in to an Integration with the provider `oauth`, whose spec describes the provider."""

from skillberth.credentials.oauth import account as accounts
from skillberth.credentials.oauth import registration
from skillberth.credentials.oauth.account import Account
from skillberth.credentials.oauth.calls import Calls
from skillberth.credentials.oauth.client import OAuthClient
from skillberth.kube import Api
from skillberth.resources.integration import IntegrationSpec
from skillberth_gateway.errors import ConflictError
from skillberth_gateway.integrations.sign_in import Disconnection, SignIn
from skillberth_gateway.services import Services


class OAuthSignIn(SignIn[Account]):
    def __init__(self, store: Api, integration: str, user: str, client: OAuthClient | None) -> None:
        super().__init__(store, Account, accounts.secret_name(integration, user), integration, user)
        self._client = client

    def client(self, account: Account) -> OAuthClient:
        if not self._client:
            raise ConflictError(f"{self._integration} has no OAuth client; its status tells an admin why")
        return self._client

    async def disconnect(self) -> Disconnection:
        """The Secret holds nothing but the sign-in, so it goes too."""
        return await self.forget()


async def of_user(services: Services, name: str, spec: IntegrationSpec | None, user: str) -> OAuthSignIn:
    """Without a spec, as after the Integration was deleted, the user can still disconnect."""
    store = services.user_secrets
    app = registration.app_of(spec, await store.get(registration.secret_name(name))) if spec else None
    return OAuthSignIn(store, name, user, OAuthClient(Calls(services.http), app) if app else None)
