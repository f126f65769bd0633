"""The events that the command line itself sends to the audit store."""

import json
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from skillberth.audit import Action
from skillberth.audit_store import EventFilter
from skillberth_cli import cluster, recording
from tests.support.audit_server import AuditServer


@pytest.mark.slow
async def test_an_event_names_its_kubernetes_user_and_a_refusal_only_warns(tmp_path, monkeypatch, capsys):
    review = json.dumps({"status": {"userInfo": {"username": "ada"}}})
    kube = SimpleNamespace(api=lambda _: AsyncMock(), call=AsyncMock(return_value=review))
    with AuditServer(tmp_path) as server:
        monkeypatch.setattr(cluster, "forward", lambda *_: nullcontext(server.url))
        for key in ((server.keys_dir / "append").read_text(), "wrong"):
            monkeypatch.setattr(cluster, "read_key", AsyncMock(return_value=key))
            await recording.record(kube, Action.BACKUP_CREATED, {"backup": "1"})
        async with server.client() as store:
            (event,) = (await store.query(EventFilter())).events
    assert (event.action, event.actor, event.details) == ("backup.created", "kubernetes:ada", {"backup": "1"})
    assert capsys.readouterr().err.count("backup.created is not on the audit trail") == 1
