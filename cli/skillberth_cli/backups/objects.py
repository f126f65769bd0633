"""Pure rules for which objects a backup holds, and for what they become in a new namespace."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from skillberth.credentials import stored_keys
from skillberth.kube import Obj, kinds
from skillberth.kube.kinds import Kind
from skillberth.naming import CONTENT_LABEL, GROUP, KEYS_SECRET, PROVISIONER_KEYS_SECRET
from skillberth.resources.base import is_observed

ROLE_BINDING = Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")

# A pack comes before its Skills, which name its uid.
RESOURCES = (kinds.SKILL_BLOCK, kinds.INTEGRATION, kinds.PROFILE, kinds.SKILL_PACK, kinds.SKILL)
# Secrets come first, because Helm's hooks need them. Bundles are read after the Skills, so that none that
# a Skill names can be missing: an unused bundle stays for an hour.
RELEASE_KINDS = (kinds.SECRET, ROLE_BINDING, *RESOURCES, kinds.CONFIG_MAP)
USERS_KINDS = (kinds.SECRET, ROLE_BINDING, kinds.CONFIG_MAP)
KINDS = {kind.name: kind for kind in RELEASE_KINDS}

# The status of the other kinds describes Pods, which are not restored.
_WITH_STATUS = (kinds.SKILL_BLOCK, kinds.SKILL_PACK, kinds.SKILL)
# The operator's notes of what it has audited name uids, so restored ones would report everything as deleted.
_NOT_SAVED = ("audit-reported", "certificate", "restore")
# Kubernetes and OpenShift put these on the Secrets that they make for a ServiceAccount.
_ACCOUNT_MARKS = {
    "kubernetes.io/service-account.name",
    "openshift.io/internal-registry-auth-token.service-account",
}


def is_saved(kind: Kind, metadata: Obj, named: Collection[str]) -> bool:
    """Leaves out what Helm, the operator or the cluster makes again. `named` are the texts in the values."""
    if "deletionTimestamp" in metadata:
        return False
    if kind in RESOURCES:
        return True
    labels = metadata.get("labels", {})
    if is_from_chart(metadata) or labels.get(CONTENT_LABEL) in _NOT_SAVED:
        return False
    if kind == kinds.SECRET:
        return labels.get("owner") != "helm" and _ACCOUNT_MARKS.isdisjoint(metadata.get("annotations", {}))
    return kind == ROLE_BINDING or _has_our_label(metadata) or metadata["name"] in named


def binds_our_role(binding: Obj) -> bool:
    return bool(binding["roleRef"]["kind"] == "Role" and binding["roleRef"]["name"].startswith("skillberth-"))


def is_release_data(metadata: Obj) -> bool:
    """Whether a ConfigMap, Secret or volume claim shows that a release is or was in its namespace."""
    return (
        CONTENT_LABEL in metadata.get("labels", {})
        or is_from_chart(metadata)
        or metadata["name"] in (KEYS_SECRET, PROVISIONER_KEYS_SECRET, "skillberth-ca")
    )


def _has_our_label(metadata: Obj) -> bool:
    return any(key.startswith(f"{GROUP}/") for key in metadata.get("labels", {}))


def is_from_chart(metadata: Obj) -> bool:
    """A pack may give its Skills any label, so an object with an owner never counts."""
    marks = {"app.kubernetes.io/name": "skillberth", "app.kubernetes.io/managed-by": "Helm"}
    return marks.items() <= metadata.get("labels", {}).items() and not metadata.get("ownerReferences")


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def recreated(saved: Obj, uids: Mapping[str, str], namespaces: Mapping[str, str]) -> Obj | None:
    """The object to create, given the new uid and the new namespace for each old one.

    It is None if it belongs to a pack that was not restored. Any other owner is dropped, because Kubernetes
    would delete an object whose owner it cannot find.
    """
    old = saved["metadata"]
    metadata = {key: old[key] for key in ("name", "labels", "annotations") if key in old}
    if packs := [owner for owner in old.get("ownerReferences", ()) if owner["kind"] == kinds.SKILL_PACK.name]:
        if any(pack["uid"] not in uids for pack in packs):
            return None
        metadata["ownerReferences"] = [pack | {"uid": uids[pack["uid"]]} for pack in packs]
    obj: Obj = {key: value for key, value in saved.items() if key != "status"} | {"metadata": metadata}
    if stored_keys.LABEL in old.get("labels", {}):
        for key in stored_keys.from_secret(saved).values():
            # A uid that no Skill had stays as it is, so that the key does not pass to another of its name.
            skills = {name: uids.get(uid, uid) for name, uid in key.skills.items()}
            obj["data"] = obj["data"] | stored_keys.entries(replace(key, skills=skills))
    if "subjects" in obj:
        obj["subjects"] = [
            subject | {"namespace": namespaces[old_name]}
            if (old_name := subject.get("namespace")) in namespaces
            else subject
            for subject in obj["subjects"]
        ]
    return obj


def changes_beside_chart(saved: Obj, rendered: Obj) -> Obj:
    """A merge patch with what admins added to one of the chart's resources, such as a pin.

    What the chart sets is left to the chart, as it is at each upgrade.
    """

    def beside(old: Obj, charts: Obj) -> Obj:
        added = {key: value for key, value in old.items() if key not in charts}
        # The fields of a source exclude each other, so two sources are never mixed.
        nested = (key for key in old.keys() & charts.keys() - {"source"} if isinstance(old[key], dict))
        return added | {key: beside(old[key], charts[key] or {}) for key in nested}

    metadata = {
        part: {
            key: value
            for key, value in saved["metadata"].get(part, {}).items()
            if key not in rendered["metadata"].get(part, {}) and not key.startswith("meta.helm.sh/")
        }
        for part in ("labels", "annotations")
    }
    return {"metadata": metadata, "spec": beside(saved["spec"], rendered["spec"])}


def status_for(kind: Kind, saved: Obj, generation: int) -> Obj | None:
    """The saved status. It counts as up to date for the new object only if it was so for the old one."""
    if kind not in _WITH_STATUS or not (status := saved.get("status")):
        return None
    observed = {"observedGeneration": generation if is_observed(saved) else 0}
    return {**status, **observed, "conditions": [each | observed for each in status.get("conditions", ())]}


class SkillAges:
    """Of two Skills that want one name or folder, the older is served, and ages count in whole seconds.

    Given the Skills from the oldest to the newest, it says which must be created in a later second than
    those before it. Otherwise a disabled Skill could lose its name to an enabled one.
    """

    def __init__(self) -> None:
        # The keys are the names and folders that Skills of the current second want. A value says whether all
        # of those Skills are served.
        self._all_served: dict[tuple[object, ...], bool] = {}

    def needs_later_second(self, skill: Obj) -> bool:
        spec, status = skill["spec"], skill.get("status", {})
        if not (name := status.get("skillName")):
            return False
        top_folder = (spec.get("directory") or name).partition("/")[0]
        scope = (spec.get("owner"), spec.get("category"))
        places = [(*scope, name), (*scope, spec.get("provider"), top_folder)]
        # Two Skills that are both served compete only for someone who is in the groups of both.
        served = "digest" in status and "groups" not in spec
        later = any(not (served and self._all_served[place]) for place in places if place in self._all_served)
        if later:
            self._all_served.clear()
        self._all_served |= dict.fromkeys(places, served)
        return later
