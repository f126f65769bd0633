"""Reads a running release into a backup."""

import asyncio
import json
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing
from datetime import UTC, datetime
from typing import IO

from skillberth.errors import SkillberthError
from skillberth.kube import Api, Kube, Obj, kinds
from skillberth.naming import CONFIG_MAP, users_namespace
from skillberth_cli.backups import archive, objects, summary, volumes
from skillberth_cli.backups.archive import Entry, Manifest, SavedObject, Scope, VolumePiece
from skillberth_cli.helm import RELEASE, Helm

_READS_AT_ONCE = 16


async def describe(kube: Kube, given_values: Obj | None) -> Manifest:
    volumes.require_kubectl()
    helm = Helm(kube)
    if not (config_map := await kube.api(kinds.CONFIG_MAP).get(CONFIG_MAP)):
        raise SkillberthError(f"namespace {kube.namespace} has no release; name its namespace with -n")
    config = json.loads(config_map["data"]["config.json"])
    if "audit" not in config:  # The services' exports came with the audit store.
        raise SkillberthError("this release is too old to be backed up; upgrade it with `skillberth install`")
    if config.get("restoring"):
        raise SkillberthError("a restore of this release has not finished; run `skillberth restore` again")
    release = config_map["metadata"]["labels"].get("app.kubernetes.io/instance", RELEASE)
    if given_values is not None:
        await helm.render(given_values)  # Values that the chart refuses must not first show in a restore.
    try:
        values = await helm.values(release) if given_values is None else given_values
    except SkillberthError as error:
        raise SkillberthError(
            f"{error}; if another tool applies the chart, give its values with -f"
        ) from None
    labels = (await kube.api(kinds.NAMESPACE).get(kube.namespace) or {})["metadata"].get("labels", {})
    return Manifest(
        id=uuid.uuid4().hex,
        created=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        version=config["version"],
        namespace=kube.namespace,
        namespace_labels={key: value for key, value in labels.items() if key.startswith("pod-security.")},
        values=values,
        left_out=summary.left_out(
            config | {"audit": values.get("audit") or {}},
            await kube.api(kinds.SESSION).list(),
            await volumes.unused_claims(kube, values),
        ),
    )


async def save(kube: Kube, manifest: Manifest, file: IO[bytes]) -> summary.Tally:
    tally = summary.Tally()
    with archive.writing(file, manifest) as writer:
        async with aclosing(_entries(kube, set(objects.texts_in(manifest.values)))) as entries:
            async for entry in entries:
                writer.add(entry)
                tally.add(entry)
    return tally


async def _entries(kube: Kube, named: Collection[str]) -> AsyncGenerator[Entry, None]:
    places: dict[Scope, str] = {"release": kube.namespace, "users": users_namespace(kube.namespace)}
    for scope, namespace in places.items():
        for kind in objects.RELEASE_KINDS if scope == "release" else objects.USERS_KINDS:
            async for obj in _oldest_first(kube.api(kind, namespace), named):
                if kind != objects.ROLE_BINDING or objects.binds_our_role(obj):
                    yield SavedObject(scope, kind, obj)
    for volume in volumes.VOLUMES.values():
        if workload := await volumes.workload_with(kube, volume):
            pod = await volumes.running_pod(kube, volume, workload)
            async with aclosing(volumes.export(kube, volume, pod)) as pieces:
                async for piece in pieces:
                    yield VolumePiece(volume.service, piece)


async def _oldest_first(api: Api, named: Collection[str]) -> AsyncIterator[Obj]:
    """Objects are read a few at a time, because one page of a list can take hundreds of megabytes."""
    listed = sorted(
        (obj["metadata"]["creationTimestamp"], obj["metadata"]["name"])
        for obj in await api.list(metadata_only=True)
        if objects.is_saved(api.kind, obj["metadata"], named)
    )
    for start in range(0, len(listed), _READS_AT_ONCE):
        for obj in await asyncio.gather(
            *(api.get(name) for _, name in listed[start : start + _READS_AT_ONCE])
        ):
            if obj:
                yield obj
