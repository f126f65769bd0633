"""Pure rules for what one user's sandbox is told about one Integration. Any fault makes it refuse calls."""

from typing import cast

from skillberth.credentials.naming import credential_secret_name
from skillberth.helm_values import HelmValues
from skillberth.kube import Obj
from skillberth.protocol import HttpAuth, IntegrationState, Policy
from skillberth.resources.base import seconds
from skillberth.resources.integration import CredentialsSpec, IntegrationSpec, PolicySpec
from skillberth_operator import internal_errors
from skillberth_operator.context import Cache
from skillberth_operator.integrations import providers
from skillberth_operator.integrations.credentials import UnusableSecretError, UserCredentials, from_secret
from skillberth_operator.integrations.spec import read_spec


def integration_state(integration: Obj, user: str, cache: Cache, values: HelmValues) -> IntegrationState:
    name = integration["metadata"]["name"]
    try:
        spec = read_spec(integration)
        if isinstance(spec, str) or (problem := spec.problem()):
            cause = spec if isinstance(spec, str) else problem
            return _refusing(integration, f"An admin has to correct the Integration {name}: {cause}.")
        grant = _grant(name, spec, user, cache, values)
        return {
            **state_for_anyone(spec),
            "credentials": grant.credentials,
            "refusal": grant.refusal,
            "identity": grant.identity,
        }
    except Exception as error:
        cause = internal_errors.report(f"the Integration {name}", error)
        return _refusing(integration, f"The Integration {name} cannot be used: {cause}.")


def state_for_anyone(spec: IntegrationSpec) -> IntegrationState:
    """The part that is the same for every user. Unused fields are left out, for older brokers' sake."""
    state: IntegrationState = {
        "mode": spec.pod_mode,
        "provider": spec.credentials.provider if spec.credentials else "none",
        "policy": _policy(spec.policy),
        "env": spec.env,
        "credentials": None,
        "refusal": None,
        "identity": {},
    }
    if spec.hosts:
        state["hosts"] = spec.hosts
    if spec.http:
        auth = spec.http.auth_with(spec.variables)
        state["http"] = {
            "variables": spec.variables,
            "auth": cast(HttpAuth, auth.to_json()) if auth else None,
            "caBundle": spec.http.ca_bundle,
        }
    return state


def _refusing(integration: Obj, refusal: str) -> IntegrationState:
    """It holds no policy, because the broker might be unable to read that too."""
    spec = integration["spec"]
    state: IntegrationState = {
        "mode": "init-container" if spec.get("mode") == "init-container" else "broker",
        "provider": "none",
        "policy": _policy(PolicySpec()),
        "env": {},
        "credentials": None,
        "refusal": refusal,
        "identity": {},
    }
    if "http" in spec:
        # The hosts stay the Integration's, so that a request to one is told why, and is not let through.
        state["mode"], state["hosts"] = "http", spec["http"].get("hosts", [])
        state["http"] = {"variables": [], "auth": None, "caBundle": ""}
    return state


def _policy(spec: PolicySpec) -> Policy:
    policy: Policy = {
        "allow": spec.allow,
        "deny": spec.deny,
        "denyFlags": spec.deny_flags,
        "denyArgs": spec.deny_args,
        "timeoutSeconds": spec.timeout_seconds,
        "callsPerMinute": spec.calls_per_minute,
    }
    if spec.ask:
        policy["ask"], policy["askSeconds"] = spec.ask, seconds(spec.ask_timeout)
    return policy


def _grant(name: str, spec: IntegrationSpec, user: str, cache: Cache, values: HelmValues) -> UserCredentials:
    if (credentials := spec.credentials) is None:
        return UserCredentials()
    if access := providers.ACCESS.get(credentials.provider):
        return access(name, spec, user, cache, values)
    if credentials.per_user:
        return _personal_grant(name, credentials, user, cache, values)
    return shared_grant(credentials, cache)


def shared_grant(spec: CredentialsSpec, cache: Cache) -> UserCredentials:
    name = spec.secret_ref.name if spec.secret_ref else ""
    fix = f"An admin has to provide it, with type Opaque and the entries {', '.join(spec.keys)}."
    if (secret := cache.secrets.get(name)) is None:
        return UserCredentials(refusal=f"The Secret {name} does not exist. {fix}")
    try:
        return UserCredentials(from_secret(spec, secret))
    except UnusableSecretError as error:
        return UserCredentials(refusal=f"The Secret {name} {error}. {fix}")


def _personal_grant(
    name: str, spec: CredentialsSpec, user: str, cache: Cache, values: HelmValues
) -> UserCredentials:
    fix = f"The user can set it on the Connections page of {_console(values)}."
    if (secret := cache.user_secrets.get(credential_secret_name(name, user))) is None:
        return UserCredentials(refusal=f"This user has no credential for {name}. {fix}")
    try:
        return UserCredentials(from_secret(spec, secret))
    except UnusableSecretError as error:
        return UserCredentials(refusal=f"This user's credential for {name} {error}. {fix}")


def _console(values: HelmValues) -> str:
    url = values.gateway.url
    return f"the console ({url})" if url else "the console"
