"""The commands of each guide, run in order as they are printed, with local servers for the outside ones."""

import json
import re

import httpx
import pytest
import yaml

from tests.e2e.harness import install
from tests.e2e.harness.reader import Reader, changed
from tests.e2e.harness.release import skill_md, temporary_release
from tests.support.api_server import ApiServer
from tests.support.chats import said, texts
from tests.support.gateway_users import ok
from tests.support.model_server import call, say
from tests.support.oidc_provider import OidcProvider
from tests.support.package_mirror import PackageMirror
from tests.support.postgres_server import PostgresServer
from tests.support.s3_server import BUCKET, S3Server
from tests.support.source_servers import WebServer
from tests.test_docs import GUIDES, blocks

ALICE = "alice@example.com"
PDF_SKILL = {
    "skills/pdf/SKILL.md": skill_md("pdf"),
    "skills/pdf/requirements.txt": "tidepy\n",
    "skills/pdf/make.py": "import tidepy\nprint('made with', tidepy.VERSION)\n",
}


def commands(guide):
    return "".join(blocks(GUIDES[guide], "sh"))


@pytest.fixture
def reader(release, tmp_path):
    yield Reader(release, tmp_path)
    for user in (ALICE, "bob@example.com"):
        release.gateway.delete(f"/api/users/{user}")


def test_public_skills(reader, model, host_ip, authority):
    reader.release.created.append(("SkillPack", "anthropic", None))
    made = "/mnt/user-data/outputs/hello.pdf"
    make = call("bash", command=f"python /mnt/skills/public/pdf/make.py > {made}")
    model.script("/pdf", make, call("present_files", filepaths=[made]), say("Done."))
    with (
        WebServer(reader.home, host_ip, authority) as web,
        PackageMirror(host_ip, install.MIRROR_PORT, authority) as mirror,
    ):
        mirror.add_python("tidepy")
        repository = web.repository("published")
        repository.commit(PDF_SKILL)
        guide = changed(commands("public-skills"), "https://github.com/anthropics/skills", repository.url)
        printed = reader.shell(guide)
    assert '"python":["tidepy"]' in printed
    assert "preparing pdf" in printed
    assert (reader.home / "results/hello.pdf").read_text() == "made with 1.0\n"


def test_internal_api(reader, host_ip, authority):
    made = {"Integration": "tickets", "SandboxProfile": "support", "SandboxSession": "desk"}
    reader.release.created += [(kind, name, None) for kind, name in made.items()]
    with ApiServer(authority.issue_cert(host_ip), host_ip) as api:
        guide = changed(commands("internal-api"), "tickets.example.com", f"{host_ip}:{api.port}")
        printed = reader.shell(guide, TOKEN="token-of-alice")
    [seen] = api.seen
    assert (seen.method, seen.headers["Authorization"]) == ("GET", "Bearer token-of-alice")
    assert "token-of-alice" not in printed
    assert re.search(r"(?s)placeholder-TICKETS_TOKEN.*missingRule.*broker\.allowed", printed), printed


def test_teams(reader):
    reader.release.created.append(("Skill", "month-end", None))
    printed = reader.shell(commands("teams"))
    alice, bob = (set(json.loads(line)) for line in printed.splitlines() if line.startswith("["))
    assert (alice - bob, "skill-creator" in bob) == ({"month-end"}, True)


def test_own_agent(reader):
    printed = reader.shell(commands("own-agent"))
    assert re.search(r"(?s)public/skill-creator.*Cork\nBrest.*/s/\S+/mcp", printed), printed


@pytest.mark.own_release
def test_production(installed, model, host_ip, authority, tmp_path):
    """No ingress controller runs here, so the user calls each replica of the gateway directly."""
    certificate = authority.issue_cert("chat.example.com")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
    certificate.private_key_pem.write_to_path(tmp_path / "tls.key")
    (tmp_path / "s3").mkdir()
    with (
        temporary_release("e2e-production") as release,
        PostgresServer(host_ip) as postgres,
        S3Server(tmp_path / "s3", host_ip) as bucket,
        OidcProvider((), host_ip) as issuer,
    ):
        values = yaml.safe_load(blocks(GUIDES["production"], "yaml")[0])
        del values["imageRegistry"]
        values["model"] |= install.server_values(installed)["model"]
        values["gateway"]["oidc"] |= {"issuer": issuer.url, "clientId": "console"}
        values["gateway"]["files"]["url"] = f"s3://{BUCKET}"
        (tmp_path / "production.yaml").write_text(json.dumps(values))
        (tmp_path / "bucket.env").write_text("".join(f"{k}={v}\n" for k, v in bucket.settings.items()))
        printed = Reader(release, tmp_path).shell(
            commands("production"),
            MODEL_KEY="unused",
            THREADS_URL=postgres.new_database(),
            AUDIT_URL=postgres.new_database(),
            SKILLBERTH_BACKUP_PASSPHRASE="a long passphrase",
        )
        assert all(name in printed for name in ("gateway-db", "audit-db", f"s3://{BUCKET}")), printed
        assert (tmp_path / "skillberth.age").read_bytes().startswith(b"age-encryption.org")
        assert release.get("Ingress", "skillberth-gateway")["spec"]["tls"][0]["secretName"] == "chat-tls"

        model.script("Kernel?", call("bash", command="dmesg | tee ../outputs/kernel.txt"), say("Done."))
        one, other = (f"http://{pod['status']['podIP']}:8001/api" for pod in release.pods("gateway"))
        assert httpx.get(f"{one}/me", headers=signed_in(issuer, "guests"), trust_env=False).status_code == 403
        with httpx.Client(headers=signed_in(issuer, "staff"), timeout=150, trust_env=False) as user:
            path = f"/threads/{ok(user.post(f'{one}/threads', json={}))['thread_id']}"
            ok(user.post(f"{one}{path}/runs/wait", json={"input": said("Kernel?")}))
            reply = ok(user.post(f"{other}{path}/runs/wait", json={"input": said("Hi")}))
        assert "gVisor" in "".join(texts(reply))
        assert len(bucket.stored()) == 1


def signed_in(issuer, group):
    return {"Authorization": f"Bearer {issuer.token('ann', groups=[group])}"}
