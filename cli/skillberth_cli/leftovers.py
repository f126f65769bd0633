"""What stays in the cluster after `helm uninstall`, and how to delete it without touching another release."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from skillberth.kube import ApiError, Kube, Obj, kinds
from skillberth.kube.kinds import Kind
from skillberth.naming import CONFIG_MAP, CONTENT_LABEL, GROUP, KEYS_SECRET, PACK_LABEL, users_namespace
from skillberth.skills import bundle_usage
from skillberth_cli.outside_stores import CONTENT, existing_claim, outside_stores

OWN_LABEL = "app.kubernetes.io/name=skillberth"

# Sessions come first, so that no sandbox outlives what it was granted.
_RESOURCES = (
    *(kinds.SESSION, kinds.SKILL_PACK, kinds.SKILL, kinds.SKILL_BLOCK),
    *(kinds.INTEGRATION, kinds.PROFILE),
)
_RBAC = "rbac.authorization.k8s.io/v1"
_HOOK_KINDS = (
    Kind("batch/v1", "Job", "jobs"),
    Kind("v1", "ServiceAccount", "serviceaccounts"),
    Kind(_RBAC, "Role", "roles"),
    Kind(_RBAC, "RoleBinding", "rolebindings"),
    kinds.NETWORK_POLICY,
)
_CLUSTER_HOOK_KINDS = (
    Kind(_RBAC, "ClusterRole", "clusterroles", namespaced=False),
    Kind(_RBAC, "ClusterRoleBinding", "clusterrolebindings", namespaced=False),
)
_VOLUMES = {
    "gateway": "the gateway's volume (threads and their files)",
    "audit": "the audit store's volume (the audit trail)",
    "sandbox": "the volumes of persistent workspaces",
}


@dataclass(frozen=True)
class Group:
    """Objects of one kind that the user is told about in one line."""

    description: str
    kind: Kind
    namespace: str
    objects: Sequence[Obj]

    @property
    def names(self) -> list[str]:
        return sorted(obj["metadata"]["name"] for obj in self.objects)

    def __str__(self) -> str:
        names = self.names
        if self.kind == kinds.CONFIG_MAP or len(names) > 6:
            return f"{self.description}: {len(names):,} {self.kind.plural}"
        return f"{self.description}: {', '.join(names)}"


@dataclass(frozen=True)
class Leftovers:
    """`own` is in the order of deletion. `--purge` deletes it and `definitions`, and leaves `foreign`."""

    own: Sequence[Group]
    definitions: Group | None
    foreign: Sequence[str]


async def find(kube: Kube, values: Obj) -> Leftovers:
    """`values` are the Helm values, or empty if the release is uninstalled already."""
    own = [
        *[await _resources(kube, kind) for kind in _RESOURCES],
        await _listed(kube, "stored skills (bundles)", kinds.CONFIG_MAP, bundle_usage.SELECTOR),
        *await _volumes(kube, values),
        *await _users(kube),
        *await _lease_and_failed_steps(kube),
        # These go last, because they show a repeated purge that the namespace held a release.
        await _generated_keys(kube, values),
    ]
    definitions, reason = await unshared_definitions(kube)
    foreign = [*([reason] if reason else []), *_outside(values)]
    foreign.append(f"the namespace {kube.namespace}, with the Secrets and other objects that you put there")
    return Leftovers([group for group in own if group.objects], definitions, foreign)


async def unshared_definitions(kube: Kube) -> tuple[Group | None, str | None]:
    """The CRDs if nothing outside this namespace needs them, or else why they stay."""
    try:
        names = [f"{kind.plural}.{GROUP}" for kind in _RESOURCES]
        found = [crd for name in names if (crd := await kube.api(kinds.CRD).get(name))]
        signs = [
            *await _in_all_namespaces(kube, kinds.CONFIG_MAP, f"metadata.name={CONFIG_MAP}"),
            # A release that is just being installed has its keys before it has anything else.
            *await _in_all_namespaces(kube, kinds.SECRET, f"metadata.name={KEYS_SECRET}"),
            *[obj for kind in _RESOURCES for obj in await _in_all_namespaces(kube, kind)],
        ]
    except ApiError as error:
        if error.status != 403:
            raise
        return None, "the CRDs, because you may not see whether other namespaces use them"
    if others := sorted({obj["metadata"]["namespace"] for obj in signs} - {kube.namespace}):
        return None, f"the CRDs, which these namespaces use too: {', '.join(others)}"
    return Group("the CRDs", kinds.CRD, kube.namespace, found) if found else None, None


async def delete(kube: Kube, group: Group) -> None:
    api, slots = kube.api(group.kind, group.namespace), asyncio.Semaphore(8)

    async def delete_one(name: str) -> None:
        async with slots:
            await api.delete(name)

    await asyncio.gather(*map(delete_one, group.names))


async def remaining(kube: Kube, group: Group) -> Group:
    """The part of the group that still exists, as a volume does for as long as a Pod uses it."""
    uids = {obj["metadata"]["uid"] for obj in group.objects}
    listed = await _list(kube, group.kind, group.namespace)
    return replace(group, objects=[obj for obj in listed if obj["metadata"]["uid"] in uids])


def _outside(values: Obj) -> Iterator[str]:
    if not values:
        yield "any database, bucket or volume of your own that the release used"
    yield from outside_stores(values)
    for service, content in CONTENT.items():
        if claim := existing_claim(values.get(service)):
            yield f"{content}, on your volume claim {claim}"


async def _resources(kube: Kube, kind: Kind) -> Group:
    listed = await _list(kube, kind)
    charts = {pack["metadata"]["name"] for pack in await _list(kube, kinds.SKILL_PACK) if _is_helms(pack)}
    kept = [obj for obj in listed if not _is_helms(obj) and _labels(obj).get(PACK_LABEL) not in charts]
    return Group(f"{kind.name}s", kind, kube.namespace, kept)


async def _volumes(kube: Kube, values: Obj) -> list[Group]:
    given = {existing_claim(values.get(part)) for part in _VOLUMES}
    by_component: dict[str, list[Obj]] = {}
    for claim in await _list(kube, kinds.VOLUME_CLAIM, labels=OWN_LABEL):
        if claim["metadata"]["name"] not in given:
            by_component.setdefault(_labels(claim).get("app.kubernetes.io/component", ""), []).append(claim)
    return [
        Group(_VOLUMES.get(component, "volumes"), kinds.VOLUME_CLAIM, kube.namespace, claims)
        for component, claims in sorted(by_component.items())
    ]


async def _users(kube: Kube) -> list[Group]:
    """The namespace itself counts only if the chart made it, and no other release was installed into it."""
    name = users_namespace(kube.namespace)
    if await _get(kube, kinds.CONFIG_MAP, CONFIG_MAP, name) or await _get(
        kube, kinds.SECRET, KEYS_SECRET, name
    ):
        return []
    groups = [
        await _listed(
            kube, "users' keys and credentials, and audit records", kinds.SECRET, CONTENT_LABEL, name
        ),
        await _listed(kube, "users' switches and groups", kinds.CONFIG_MAP, CONTENT_LABEL, name),
    ]
    namespace = await _get(kube, kinds.NAMESPACE, name)
    if (
        namespace
        and _is_helms(namespace)
        and _labels(namespace).get("app.kubernetes.io/component") == "users"
    ):
        groups.append(Group("the users' namespace", kinds.NAMESPACE, name, [namespace]))
    return groups


async def _lease_and_failed_steps(kube: Kube) -> list[Group]:
    """The operator's Lease, and what a restore or a hook of the chart leaves behind when it fails."""
    lease = await _get(kube, kinds.LEASE, "skillberth-operator")
    groups = [Group("the operator's Lease", kinds.LEASE, kube.namespace, [lease] if lease else [])]
    groups.append(await _listed(kube, "an unfinished restore", kinds.CONFIG_MAP, f"{CONTENT_LABEL}=restore"))
    for kind in (*_HOOK_KINDS, *_CLUSTER_HOOK_KINDS):
        if kind.namespaced:
            found = await _list(kube, kind, labels=OWN_LABEL)
        else:
            found = list(filter(None, [await _get(kube, kind, f"skillberth-crds-{kube.namespace}")]))
        hooks = [obj for obj in found if "helm.sh/hook" in obj["metadata"].get("annotations", {})]
        groups.append(Group(f"a failed hook's {kind.name}", kind, kube.namespace, hooks))
    return groups


async def _generated_keys(kube: Kube, values: Obj) -> Group:
    given = {
        (values.get("tls") or {}).get("existingCaSecret"),
        (values.get("keys") or {}).get("existingSecret"),
    }
    generated = [
        secret
        for secret in await _list(kube, kinds.SECRET)
        if secret["metadata"]["name"] not in given
        and not secret["metadata"].get("ownerReferences")  # A sandbox's certificate goes with its Pod.
        and (
            secret["metadata"]["name"] in (KEYS_SECRET, "skillberth-ca")
            or _labels(secret).get(CONTENT_LABEL) in ("certificate", "api-key")
        )
    ]
    return Group("generated keys and certificates", kinds.SECRET, kube.namespace, generated)


def _labels(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def _is_helms(obj: Obj) -> bool:
    """Whether this chart made the object. Another chart may have made resources of the same kinds."""
    labels = _labels(obj)
    made_by = (labels.get("app.kubernetes.io/managed-by"), labels.get("app.kubernetes.io/name"))
    return made_by == ("Helm", "skillberth")


async def _listed(kube: Kube, description: str, kind: Kind, labels: str, namespace: str = "") -> Group:
    return Group(description, kind, namespace or kube.namespace, await _list(kube, kind, namespace, labels))


async def _in_all_namespaces(kube: Kube, kind: Kind, fields: str = "") -> list[Obj]:
    return await _list(kube, replace(kind, namespaced=False), fields=fields)


async def _list(kube: Kube, kind: Kind, namespace: str = "", labels: str = "", fields: str = "") -> list[Obj]:
    try:
        return await kube.api(kind, namespace).list(labels=labels, fields=fields, metadata_only=True)
    except ApiError as error:
        if error.status != 404:  # The kind's CRD is not installed.
            raise
        return []


async def _get(kube: Kube, kind: Kind, name: str, namespace: str = "") -> Obj | None:
    """Someone who manages only these namespaces may not see the cluster's own objects, and made none."""
    try:
        return await kube.api(kind, namespace).get(name)
    except ApiError as error:
        if kind.namespaced or error.status != 403:
            raise
        return None
