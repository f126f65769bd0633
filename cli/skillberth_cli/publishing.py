"""What `push` and `import` share: storing skills, applying them, and waiting for the operator's verdict."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

import typer

from skillberth.errors import SkillberthError
from skillberth.inventory.snapshot import read_values
from skillberth.kube import ApiError, Kube, Obj, kinds
from skillberth.kube.client import Api
from skillberth.naming import PACK_LABEL
from skillberth.resources.base import condition, is_observed
from skillberth.skills import bundle
from skillberth.skills.bundle_store import BundleStore
from skillberth_cli.check_output import text_lines
from skillberth_cli.checking import SHADOWED, Checked
from skillberth_cli.manifests import Upload, in_namespace, to_yaml
from skillberth_cli.terminal import one_line, progress

Output = Annotated[
    Literal["yaml"] | None,
    typer.Option("--output", "-o", help="Only print self-contained manifests. Needs no cluster."),
]
Scan = Annotated[
    bool, typer.Option(help="Scan here first. The operator scans in any case, and knows your waivers.")
]
Wait = Annotated[
    int, typer.Option("--timeout", min=0, help="Seconds to wait for each verdict. 0: do not wait.")
]
Force = Annotated[
    bool,
    typer.Option("--force", help="Also replace Skills from Helm, git, a URL, a registry or other groups."),
]

_POLL_SECONDS = 0.2


def select_uploads(skills: Iterable[Checked]) -> tuple[list[Checked], int]:
    """Prints every problem, and returns the skills to upload and how many are refused."""
    kept: dict[str | None, Checked] = {}
    refused = 0
    for skill in skills:
        verdict = skill.verdict
        if verdict.problems or verdict.findings:
            typer.echo("\n".join(text_lines(skill)), err=True)
        if not verdict.ok:
            refused += 1
        elif not any(problem.code == SHADOWED for problem in verdict.problems):
            kept[verdict.name] = skill
        elif kept[verdict.name].verdict.digest != verdict.digest:  # an identical copy is left out silently
            print_error(f"{skill.path} is left out, because its name is taken")
            refused += 1
    return list(kept.values()), refused


def print_error(message: str) -> None:
    typer.echo(f"error: {one_line(message)}", err=True)


def print_manifests(uploads: Sequence[Upload], namespace: str | None) -> None:
    printed: set[tuple[str, str]] = set()
    for upload in progress(uploads, "Writing", len(uploads)):
        objects = {(obj["kind"], obj["metadata"]["name"]): obj for obj in upload.manifests()}
        fresh = [in_namespace(obj, namespace) for key, obj in objects.items() if key not in printed]
        printed.update(objects)
        typer.echo(to_yaml(fresh).encode(), nl=False)


async def publish(kube: Kube, uploads: Sequence[Upload], *, wait_seconds: float, force: bool) -> int:
    """Returns how many skills failed. One that fails does not stop the others."""
    skills, store = kube.api(kinds.SKILL), BundleStore(kube, (await read_values(kube)).skills.storage_bytes)
    applied = []
    for upload in progress(uploads, "Applying", len(uploads)):
        try:
            applied.append((upload, await _apply(skills, store, upload, force)))
        except SkillberthError as error:
            if isinstance(error, ApiError) and error.status == 404:
                message = f"namespace {kube.namespace} has no Skillberth release ({error}); name it with -n"
                raise SkillberthError(message) from None
            if isinstance(error, ApiError) and error.status in (0, 401):
                raise
            print_error(f"{upload.path}: {error}")
    failed = len(uploads) - len(applied)
    for upload, change in progress(applied, "Admitting", len(applied) if wait_seconds else 0):
        ready = await _verdict(skills, upload, wait_seconds) if wait_seconds else None
        typer.echo(f"skill/{upload.name} {change}" + (f", {one_line(ready['reason'])}" if ready else ""))
        if ready and ready["status"] != "True":
            print_error(f"{upload.path}: {ready.get('message', '')}")
            failed += 1
    return failed


async def _apply(skills: Api, store: BundleStore, upload: Upload, force: bool) -> str:
    existing = await skills.get(upload.name)
    if existing:
        _check_replaceable(existing, upload, force)
    await store.put(upload.digest, bundle.pack(upload.verdict.files))
    wanted = upload.skill()
    if not existing:
        await skills.create(wanted)
        return "created"
    # A merge patch keeps what an admin has set since: the toggle, waivers and overrides.
    wanted["spec"]["source"] = dict.fromkeys(existing["spec"]["source"]) | wanted["spec"]["source"]
    if not _changes_groups(existing, upload):
        wanted["spec"].pop("groups", None)  # A new order would count as a change, and need the verb `assign`.
    wanted["metadata"]["uid"] = existing["metadata"]["uid"]
    patched = await skills.patch(upload.name, wanted)
    same = all(
        patched["metadata"].get(key) == existing["metadata"].get(key) for key in ("generation", "labels")
    )
    return "unchanged" if same else "configured"


def _check_replaceable(existing: Obj, upload: Upload, force: bool) -> None:
    if pack := existing["metadata"].get("labels", {}).get(PACK_LABEL):
        raise SkillberthError(f"Skill {upload.name} belongs to the SkillPack {pack}; exclude it there first")
    if "pin" in existing["spec"]:
        raise SkillberthError(
            f"Skill {upload.name} is pinned; run `skillberth rollback {upload.name} --undo` first"
        )
    if not force and existing["metadata"].get("labels", {}).get("app.kubernetes.io/managed-by") == "Helm":
        raise SkillberthError(f"Skill {upload.name} is managed by Helm; replace it with --force")
    if not force and (remote := existing["spec"]["source"].keys() - {"bundle", "inline"}):
        raise SkillberthError(f"Skill {upload.name} follows a {remote.pop()} source; replace it with --force")
    # Two teams may each have a skill of one name, and neither should take the other's Skill by accident.
    if not force and _changes_groups(existing, upload):
        audience = ", ".join(existing["spec"].get("groups", ["everyone"]))
        raise SkillberthError(
            f"Skill {upload.name} is for {audience}; change that with --force, or rename the skill"
        )


def _changes_groups(existing: Obj, upload: Upload) -> bool:
    groups = upload.scope.groups
    return groups is not None and set(groups) != set(existing["spec"].get("groups", ()))


async def _verdict(skills: Api, upload: Upload, wait_seconds: float) -> Obj:
    deadline = time.monotonic() + wait_seconds
    while skill := await skills.get(upload.name):
        ready = condition(skill)
        if ready and is_observed(skill) and ready["reason"] != "Fetching":
            return ready
        if time.monotonic() > deadline:
            raise SkillberthError(
                f"the skills are applied, but the operator gave no verdict on {upload.name} within "
                f"{wait_seconds:g} s; see `kubectl get skills` and `skillberth doctor`"
            )
        await asyncio.sleep(_POLL_SECONDS)
    return {"status": "False", "reason": "Deleted", "message": "someone deleted the Skill meanwhile"}
