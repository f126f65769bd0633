"""The chart's hook Jobs. Each can run any number of times.

Keys and the CA are made here, so that `helm template` always gives the same output, as Argo CD needs.
"""

import argparse
import asyncio
import base64
import secrets
import sys

from skillberth import logs, protocol
from skillberth.errors import SkillberthError
from skillberth.kube import Api, Kube, Obj, kinds
from skillberth.naming import AUDIT_KEYS, KEYS_SECRET, SERVICE_KEYS
from skillberth.resources import crds
from skillberth_operator import certificates, pki
from skillberth_operator.pods import labels

_OWN_CA = "skillberth-ca"
_CERTIFICATES = {
    "skillberth-operator-tls": protocol.OPERATOR,
    "skillberth-provisioner-tls": protocol.PROVISIONER,
    "skillberth-egress-tls": protocol.EGRESS_NAME,
}
_GRACE_SECONDS = 3


async def bootstrap(kube: Kube, given_ca: str, given_keys: str) -> None:
    """Makes the CA, the services' certificates and the API keys that are missing, and keeps the others."""
    api = kube.api(kinds.SECRET)
    if not given_ca and not await api.get(_OWN_CA):
        await api.create(pki.Authority.generate().own_secret(_OWN_CA))
    ca = await _secret_data(api, given_ca or _OWN_CA)
    authority = pki.Authority.load(*(base64.b64decode(ca.get(name, "")) for name in ("tls.crt", "tls.key")))
    for name, subject in _CERTIFICATES.items():
        if existing := await api.get(name):
            await certificates.renew_if_due(api, authority, existing, subject)
        else:
            await api.create(authority.secret(name, subject))

    given = await _secret_data(api, given_keys) if given_keys else {}
    stored = await api.get(KEYS_SECRET)
    kept = (stored or {}).get("data", {})
    keys = {name: given.get(name) or kept.get(name) or _new_key() for name in SERVICE_KEYS + AUDIT_KEYS}
    if stored:
        await api.patch(KEYS_SECRET, {"data": keys})
    else:
        await api.create({"metadata": {"name": KEYS_SECRET}, "data": keys})


async def update_crds(kube: Kube) -> None:
    """All releases of a cluster share the CRDs, so an older one leaves newer CRDs alone."""
    api = kube.api(kinds.CRD)
    for definition in crds.definitions():
        installed = await api.get(definition["metadata"]["name"])
        if not installed or crds.revision(installed) <= crds.revision(definition):
            # Under any other manager's name, a later `helm install` would conflict with these fields.
            await api.apply(definition, manager="helm")


async def stop_sandboxes(kube: Kube) -> None:
    api = kube.api(kinds.POD)
    for pod in await api.list(labels=labels.MANAGED_SELECTOR, metadata_only=True):
        # The operator is gone, so keepers would wait in vain to give it their last audit events.
        await api.delete(pod["metadata"]["name"], grace_seconds=_GRACE_SECONDS)


async def _secret_data(api: Api, name: str) -> Obj:
    if not (secret := await api.get(name)):
        raise SkillberthError(f"the values name the Secret {name}, which does not exist; create it first")
    data: Obj = secret.get("data", {})
    return data


def _new_key() -> str:
    return base64.b64encode(secrets.token_hex(32).encode()).decode()


async def _run(arguments: argparse.Namespace) -> None:
    async with await Kube.connect() as kube:
        match arguments.job:
            case "bootstrap":
                await bootstrap(kube, arguments.ca, arguments.keys)
            case "crds":
                await update_crds(kube)
            case "stop-sandboxes":
                await stop_sandboxes(kube)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["bootstrap", "crds", "stop-sandboxes"])
    parser.add_argument("--ca", default="", help="an existing CA Secret")
    parser.add_argument("--keys", default="", help="an existing Secret with keys")
    logs.configure("job")
    try:
        asyncio.run(_run(parser.parse_args()))
    except SkillberthError as error:
        sys.exit(str(error))
