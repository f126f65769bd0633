"""Gateway replicas on PostgreSQL. They run here, beside the release, against its cluster."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import pytest

from skillberth.helm_values import HelmValues
from skillberth.kube import Kube
from skillberth.naming import user_key
from skillberth.skills.bundle import File
from skillberth.skills.bundle_usage import UPLOADER_LABEL
from skillberth_gateway.errors import TooManyError
from skillberth_gateway.skills.custom import UserSkills
from skillberth_gateway.skills.library import ClusterLibrary
from skillberth_gateway.skills.switches import switch_for_everyone, switch_for_user
from skillberth_gateway.storage.postgres import open_postgres
from skillberth_gateway.storage.writes import RecentWrites
from skillberth_gateway.workers.pool import SkillWorkers
from tests.e2e.harness.release import skill_md, unique
from tests.support.chats import said
from tests.support.gateway_users import ok
from tests.support.postgres_server import PostgresServer
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer() as server:
        yield server


@asynccontextmanager
async def replica(release, values, recent_writes=None):
    """Gives one replica's library, and the users' skills in it."""
    async with (
        await Kube.connect(release.namespace) as kube,
        ClusterLibrary(kube, values, recent_writes).watching() as library,
        SkillWorkers().running() as workers,
    ):
        yield library, UserSkills(library, values, workers)


def write(skills, user, name, body="One.", *others):
    files = [File("SKILL.md", skill_md(name, body).encode()), *others]
    return skills.write(user, name, files, action="a", thread="t")


async def test_a_write_is_seen_by_a_replica_whose_watch_has_brought_nothing(release, users, postgres):
    shared, user = unique("shared"), users.new().id
    release.skill(shared)
    async with (
        await Kube.connect(release.namespace) as kube,
        open_postgres(postgres.new_database()) as database,
        replica(release, HelmValues(), RecentWrites(database)) as (writer, skills),
    ):
        reader = ClusterLibrary(kube, HelmValues(), RecentWrites(database))
        await reader.skills.refresh()

        await write(skills, user, "tides")
        await switch_for_user(writer, user, "tides", enabled=False)
        await switch_for_everyone(writer, shared, enabled=False)
        assert reader.catalog.winner("tides", user) is None
        await reader.catch_up(user)
        assert reader.catalog.winner("tides", user) == writer.catalog.winner("tides", user) is not None
        assert reader.switched_off(user) == {"tides"}
        assert not reader.catalog.winner(shared, user).enabled

        await skills.delete(user, "tides")
        await reader.catch_up(user)
        assert (reader.catalog.winner("tides", user), reader.switched_off(user)) == (None, frozenset())


async def test_a_user_at_the_limit_can_change_a_skill_and_not_add_one(release, users, postgres):
    user, values = users.new().id, HelmValues(gateway={"limits": {"skillsPerUser": 1}})
    async with (
        open_postgres(postgres.new_database()) as database,
        replica(release, values, RecentWrites(database)) as (_, skills),
    ):
        await write(skills, user, "tides", "One.")
        await write(skills, user, "tides", "Two.")
        with pytest.raises(TooManyError, match="delete one first"):
            await write(skills, user, "ferries")


async def test_a_users_skills_stop_at_their_bytes_counting_history_and_parallel_uploads(release, users):
    def upload(name):
        photo = File("photo.png", b"\x89PNG\r\n\x1a\n" + os.urandom(200_000))
        return write(skills, user, name, "One.", photo)

    user, values = users.new().id, HelmValues(gateway={"limits": {"skillBytesPerUser": 700_000}})
    async with replica(release, values) as (_, skills):
        await upload("tides")
        await upload("tides")
        results = await asyncio.gather(*map(upload, ("a", "b", "c")), return_exceptions=True)
        assert sorted(type(result).__name__ for result in results) == ["NoRoomError"] * 2 + ["NoneType"]
        await skills.roll_back(user, "tides", -1, None)
        assert len(release.list("ConfigMap", f"{UPLOADER_LABEL}={user_key(user)}")) == 6


def test_a_gateway_without_a_model_starts_on_postgres_explains_itself_and_stops_cleanly(
    release, postgres, tmp_path
):
    shared = release.skill(unique("shared"))["status"]["skillName"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "gateway-admin").write_text("local-admin-key\n")
    settings = {
        "CONFIG": tmp_path / "config.json",
        "KEYS_DIR": tmp_path,
        "NAMESPACE": release.namespace,
        "DATABASE_URL": postgres.new_database(),
        "PROVISIONER_URL": release.url("provisioner"),
        "LISTEN_HOST": "127.0.0.1",
        "LISTEN_PORT": port,
    }
    env = {**os.environ, **{f"SKILLBERTH_{name}": str(value) for name, value in settings.items()}}
    http = httpx.Client(
        base_url=f"http://127.0.0.1:{port}",
        headers={"X-API-Key": "local-admin-key"},
        timeout=60,
        trust_env=False,
    )

    def ready():
        try:
            return http.get("/ready").is_success
        except httpx.TransportError:
            return False

    command = [sys.executable, "-m", "skillberth_gateway"]
    with (
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process,
        http,
    ):
        try:
            wait_for(ready, 90, interval=0.2)
            assert ok(http.get(f"/api/skills/{shared}"))["enabled"]
            answer = ok(http.post("/api/runs/wait", json={"input": said("hello"), "on_completion": "keep"}))
            assert "model.name" in answer["__error__"]["message"]
        finally:
            process.terminate()
        lines = [json.loads(line) for line in process.communicate(timeout=60)[0].splitlines()]

    assert process.returncode == 0
    assert "No model is configured" in lines[0]["message"]
    assert "error" not in {line["level"] for line in lines}
