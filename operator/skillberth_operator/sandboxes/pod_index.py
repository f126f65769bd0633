"""Indexes the sandbox Pods by holder, keeps a link to each keeper, and creates, claims and deletes Pods."""

import asyncio
import secrets
from collections.abc import Callable

from skillberth.kube import Api, ApiError, Obj, kinds
from skillberth.naming import SESSION_LABEL, slug
from skillberth_operator.certificates import Certificates
from skillberth_operator.context import Context
from skillberth_operator.pods import diagnosis, labels, tls_secrets
from skillberth_operator.pods.template import Template
from skillberth_operator.sandboxes.keeper_client import KeeperClient, KeeperConnections
from skillberth_operator.sandboxes.reachability import Reachability
from skillberth_operator.status import owner_reference

# In an outage every session asks for the count of silent keepers, so one count serves for this many seconds.
_REACHABILITY_KEPT = 1
_GRACE_SECONDS = 3  # It is short, because deleting a Pod may be what enforces a revocation.
_NO_MANAGED_FIELDS: Obj = {"metadata": {"managedFields": [{}]}}


class PodIndex:
    """Follows the cache of Pods. A Pod's holder is the session that owns it, or else its profile's pool."""

    def __init__(self, context: Context, certificates: Certificates, keepers: KeeperConnections) -> None:
        self._clock = context.clock
        self._store = context.cache.pods
        self._pods = context.kube.api(kinds.POD)
        self._secrets = context.kube.api(kinds.SECRET)
        self._claims = context.kube.api(kinds.VOLUME_CLAIM)
        self._certificates = certificates
        self._keepers = keepers
        self._reachability: tuple[float, Reachability] | None = None
        self._by_holder: dict[str, dict[str, Obj]] = {}
        self._links: dict[str, KeeperClient] = {}
        self._with_dependents: set[str] = set()
        self._busy: set[str] = set()  # the Pods that are being claimed or deleted
        self._listeners: list[Callable[[Obj], None]] = []
        self._store.subscribe(self._on_pod)

    def subscribe(self, listener: Callable[[Obj], None]) -> None:
        """Calls back with a Pod when it, or its keeper's report, has changed."""
        self._listeners.append(listener)

    def held_by(self, session: Obj) -> list[Obj]:
        return list(self._by_holder.get(session["metadata"]["uid"], {}).values())

    def is_running(self, session: Obj) -> bool:
        return any(map(diagnosis.is_live, self.held_by(session)))

    def pool(self, profile: str) -> list[Obj]:
        """The unclaimed Pods, the oldest first, ended and terminating ones included."""
        return sorted(self._by_holder.get(f"pool/{profile}", {}).values(), key=age_order)

    def link(self, pod: Obj) -> KeeperClient | None:
        return self._links.get(pod["metadata"]["name"])

    def has_unanswered(self, profile: str) -> bool:
        """Whether any keeper of the profile is silent, or has yet to answer."""
        unanswered = (name for name, link in self._links.items() if link.silent_seconds or not link.report)
        return any(
            (pod := self._store.get(name)) and labels.profile_of(pod) == profile for name in unanswered
        )

    def reachability(self) -> Reachability:
        now = self._clock.monotonic()
        if not self._reachability or now - self._reachability[0] >= _REACHABILITY_KEPT:
            silences = (
                (pod, link.silent_seconds)
                for name, link in self._links.items()
                if (link.report or link.silent_seconds) and (pod := self._store.get(name))
            )
            self._reachability = now, Reachability(silences)
        return self._reachability[1]

    def is_busy(self, pod: Obj) -> bool:
        return pod["metadata"]["name"] in self._busy

    async def create(self, template: Template, owner: Obj, volume_claim: str | None = None) -> Obj:
        name = f"sandbox-{slug(template.profile_name, 30)}-{secrets.token_hex(5)}"
        pod = template.pod(name, volume_claim or (name if template.profile.workspace.persistent else None))
        pod["metadata"]["ownerReferences"] = [owner_reference(owner)]
        if owner["kind"] == kinds.SESSION.name:
            pod["metadata"]["annotations"] |= _while_in_use(template)
            pod["metadata"]["labels"][SESSION_LABEL] = owner["metadata"]["name"]
        try:
            created = self._store.put(await self._pods.create(pod))
        except ApiError as error:
            # The text goes into a status. With the random name in it, each try would trigger another.
            raise ApiError(error.status, str(error).replace(name, "sandbox")) from None
        await self.create_dependents(created, template)
        return created

    async def drop_managed_fields(self, pod: Obj) -> None:
        """The API server then stops recording who wrote which field, which was a third of a claim's patch."""
        try:
            self._store.put(await self._pods.patch(pod["metadata"]["name"], _NO_MANAGED_FIELDS))
        except ApiError as error:
            if error.status != 404:
                raise

    async def create_dependents(self, pod: Obj, template: Template) -> None:
        """Makes a Pod's certificates and volume claim. The Pod is made first, so that it can own them."""
        name = pod["metadata"]["name"]
        if name in self._with_dependents or pod.get("status", {}).get("podIP"):
            return
        # The kubelet waits half a second after it has missed a Secret, so they are all made at once.
        needed = tls_secrets.needed_by(pod, self._certificates.authority)
        await asyncio.gather(*(_create_owned(self._secrets, secret, pod) for secret in needed))
        if labels.claim_of(pod) == name:
            await _create_owned(self._claims, template.volume_claim(name), pod)
        if self._store.get(name):
            self._with_dependents.add(name)

    async def claim(self, pod: Obj, session: Obj, template: Template) -> Obj | None:
        """Gives a warm Pod to the session. Returns None if the Pod has changed, so no two sessions get it."""
        name = pod["metadata"]["name"]
        metadata = {
            "resourceVersion": pod["metadata"]["resourceVersion"],
            "annotations": {
                labels.WARM_ANNOTATION: "true",
                **_while_in_use(template),
            },
            "labels": {SESSION_LABEL: session["metadata"]["name"]},
            "ownerReferences": [owner_reference(session)],
        }
        self._busy.add(name)
        try:
            return self._store.put(await self._pods.patch(name, {"metadata": metadata}))
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            await self._reread(pod)
            return None
        finally:
            self._busy.discard(name)

    async def hand_over_volume(self, claim: str, session: Obj) -> None:
        """Makes the session the owner of the volume claim, so that the files outlive the Pod."""
        metadata = {
            "labels": {SESSION_LABEL: session["metadata"]["name"]},
            "ownerReferences": [owner_reference(session)],
        }
        await self._claims.patch(claim, {"metadata": metadata})

    async def has_volume(self, claim: str) -> bool:
        found = await self._claims.get(claim)
        return found is not None and "deletionTimestamp" not in found["metadata"]

    async def delete(self, pod: Obj) -> None:
        metadata = pod["metadata"]
        if "deletionTimestamp" in metadata:
            return
        # A warm Pod is deleted only if it is unchanged, because a session may have claimed it since.
        seen = None if labels.session_of(pod) else metadata["resourceVersion"]
        self._busy.add(metadata["name"])
        try:
            await self._pods.delete(
                metadata["name"], uid=metadata["uid"], resource_version=seen, grace_seconds=_GRACE_SECONDS
            )
        except ApiError as error:
            if error.status != 409:
                raise
        finally:
            try:
                await self._reread(pod)
            finally:
                self._busy.discard(metadata["name"])

    async def _reread(self, pod: Obj) -> None:
        if current := await self._pods.get(pod["metadata"]["name"]):
            self._store.put(current)
        else:
            self._store.remove(pod)

    def _on_pod(self, old: Obj | None, new: Obj | None) -> None:
        pod = new or old
        if not pod or not labels.profile_of(pod):
            return
        name = pod["metadata"]["name"]
        if old:
            siblings = self._by_holder[_holder(old)]
            del siblings[name]
            if not siblings:
                del self._by_holder[_holder(old)]
        if new:
            self._by_holder.setdefault(_holder(new), {})[name] = new
        else:
            self._with_dependents.discard(name)
        self._relink(old, new)
        if old and new and _holder(old) != _holder(new):
            self._notify(old)
        self._notify(pod)

    def _relink(self, old: Obj | None, new: Obj | None) -> None:
        pod = new or old or {}
        name, address = pod["metadata"]["name"], pod.get("status", {}).get("podIP")
        is_live = new is not None and diagnosis.is_live(new)
        if is_live and (link := self._links.get(name)) and link.address != address:
            self._links.pop(name).finish(None)
        # A Pod that was told to stop before this operator began may still wait with its last audit events.
        if address and name not in self._links and (is_live or not (old or diagnosis.has_ended(pod))):
            self._links[name] = self._keepers.link(name, address, lambda: self._on_report(name))
        if not is_live and name in self._links:
            self._links.pop(name).finish(labels.session_of(pod))

    def _on_report(self, name: str) -> None:
        if pod := self._store.get(name):
            self._notify(pod)

    def _notify(self, pod: Obj) -> None:
        for listener in self._listeners:
            listener(pod)


def age_order(pod: Obj) -> tuple[str, str]:
    return pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]


def _while_in_use(template: Template) -> dict[str, str]:
    """The annotations that keep autoscalers from evicting the Pod, unless the profile sets them itself."""
    own = template.profile.pod_annotations
    return {key: value for key, value in labels.WHILE_IN_USE_ANNOTATIONS.items() if key not in own}


def _holder(pod: Obj) -> str:
    session = labels.session_of(pod)
    return session["uid"] if session else f"pool/{labels.profile_of(pod)}"


async def _create_owned(api: Api, obj: Obj, owner: Obj) -> None:
    obj["metadata"]["ownerReferences"] = [owner_reference(owner)]
    try:
        await api.create(obj)
    except ApiError as error:
        if error.status != 409:
            raise
