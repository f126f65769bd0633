"""Puts on the audit trail what a command has done without any service taking part."""

import json
from collections.abc import Mapping

import typer

from skillberth import audit_store
from skillberth.audit import Action, AuditEvent
from skillberth.errors import SkillberthError
from skillberth.kube import Kube, kinds
from skillberth_cli import cluster
from skillberth_cli.terminal import one_line

_SERVICE = "skillberth-audit"
_WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


async def record(kube: Kube, action: Action, details: Mapping[str, object], user: str | None = None) -> None:
    """A failure is only a warning, because the work is done, and a broken store must not prevent it."""
    try:
        if not await kube.api(kinds.SERVICE).get(_SERVICE):
            return
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        person = json.loads(await kube.call("POST", _WHO_AM_I, review))["status"]["userInfo"]["username"]
        event = AuditEvent(action, user, details=details, actor=f"kubernetes:{person}")
        key = await cluster.read_key(kube, "audit-append")
        async with (
            cluster.forward(kube, _SERVICE, audit_store.PORT) as url,
            audit_store.AuditStore(url, key=key) as store,
        ):
            await store.append([event])
    except SkillberthError as error:
        typer.echo(f"warning: {action} is not on the audit trail: {one_line(str(error))}", err=True)
