"""Decides whether a restore may use a namespace, and notes there how far it has got."""

import json
from typing import Self

from skillberth.errors import SkillberthError
from skillberth.kube import ApiError, Kube, Obj, kinds
from skillberth.kube.kinds import Kind
from skillberth.naming import CONFIG_MAP, CONTENT_LABEL, FORMAT_ANNOTATION, users_namespace
from skillberth_cli.backups import objects
from skillberth_cli.backups.archive import Manifest
from skillberth_cli.helm import RELEASE

STARTING = "starting"  # This step is reached when everything is in place, and before any service runs.

_NAME = "skillberth-restore"


class Progress:
    """The ConfigMap that marks a restore as unfinished. It names the backup and the steps reached."""

    def __init__(self, kube: Kube, data: dict[str, str]) -> None:
        self._api = kube.api(kinds.CONFIG_MAP)
        self._data = data

    @classmethod
    async def begin(cls, kube: Kube, manifest: Manifest) -> Self:
        """Changes nothing unless the namespace is empty, or holds an unfinished restore of this backup."""
        for name in (kube.namespace, users_namespace(kube.namespace)):
            found = await kube.api(kinds.NAMESPACE).get(name)
            if found and "deletionTimestamp" in found["metadata"]:
                raise SkillberthError(f"namespace {name} is being deleted; try again when it is gone")
        if earlier := await kube.api(kinds.CONFIG_MAP).get(_NAME):
            await _check_resumable(kube, manifest, earlier["data"])
            await _forget_unfinished_helm_step(kube)
            return cls(kube, earlier["data"])
        if obstacle := await _first_of_ours(kube):
            raise SkillberthError(
                f"namespace {kube.namespace} is not empty: there is {obstacle}; {_fix(kube)}"
            )
        await ensure_namespace(kube, kube.namespace, manifest.namespace_labels)
        data = {"backup": manifest.id, "created": manifest.created}
        metadata = {
            "name": _NAME,
            "labels": {CONTENT_LABEL: "restore"},
            "annotations": {FORMAT_ANNOTATION: "1"},
        }
        await kube.api(kinds.CONFIG_MAP).create({"metadata": metadata, "data": data})
        return cls(kube, data)

    def has_reached(self, step: str) -> bool:
        return step in self._data

    async def reach(self, step: str) -> None:
        self._data = (await self._api.patch(_NAME, {"data": {step: "reached"}}))["data"]

    async def end(self) -> None:
        await self._api.delete(_NAME)


async def ensure_namespace(kube: Kube, name: str, labels: dict[str, str]) -> None:
    if not await kube.api(kinds.NAMESPACE).get(name):
        await kube.api(kinds.NAMESPACE).create({"metadata": {"name": name, "labels": labels}})


def _fix(kube: Kube) -> str:
    return f"choose another with -n, or empty it with `skillberth uninstall --purge -n {kube.namespace}`"


async def _check_resumable(kube: Kube, manifest: Manifest, data: dict[str, str]) -> None:
    if data["backup"] != manifest.id:
        raise SkillberthError(
            f"namespace {kube.namespace} has an unfinished restore of the backup from {data['created']};"
            f" finish that one, {_fix(kube)}"
        )
    config = await kube.api(kinds.CONFIG_MAP).get(CONFIG_MAP)
    if config and STARTING not in data and not json.loads(config["data"]["config.json"]).get("restoring"):
        raise SkillberthError(
            f"the services in {kube.namespace} were started before the restore had finished, and going on"
            f" would replace what users have stored since; {_fix(kube)}"
        )


async def _forget_unfinished_helm_step(kube: Kube) -> None:
    """Helm refuses to act while the record of a run that was killed says that it is in progress."""
    api = kube.api(kinds.SECRET)
    for record in await api.list(labels=f"owner=helm,name={RELEASE}", metadata_only=True):
        if record["metadata"]["labels"]["status"].startswith("pending"):
            await api.delete(record["metadata"]["name"])


async def _first_of_ours(kube: Kube) -> str | None:
    """Other objects may be there, such as the Secret that the new cluster needs for pulling images."""
    for kind in (*objects.RESOURCES, kinds.SESSION):
        if found := await _listed(kube, kind, kube.namespace):
            return f"the {kind.name} {found[0]['name']}"
    for namespace in (kube.namespace, users_namespace(kube.namespace)):
        for kind in (kinds.CONFIG_MAP, kinds.SECRET, kinds.VOLUME_CLAIM):
            for metadata in await _listed(kube, kind, namespace):
                if objects.is_release_data(metadata):
                    return f"the {kind.name} {metadata['name']} in {namespace}"
    return None


async def _listed(kube: Kube, kind: Kind, namespace: str) -> list[Obj]:
    try:
        return [obj["metadata"] for obj in await kube.api(kind, namespace).list(metadata_only=True)]
    except ApiError as error:
        if error.status != 404:  # A new cluster has no CRDs yet.
            raise
        return []
