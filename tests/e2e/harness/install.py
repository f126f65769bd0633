"""Installs the release that the end-to-end tests run against: `python -m tests.e2e.harness.install`."""

import base64
import os

import trustme

from tests.e2e.harness.release import Release

NAMESPACE = "e2e"
MODEL_PORT, LARK_PORT, OIDC_PORT, MIRROR_PORT, MCP_PORT, OWN_MODEL_PORT = range(18080, 18086)


def host_ip():
    """Where Pods reach a server that a test starts."""
    assert "SKILLBERTH_HOST_IP" in os.environ, "these tests need the cluster: run them with `make e2e`"
    return os.environ["SKILLBERTH_HOST_IP"]


def authority(release):
    """The private CA in the release's caBundle. It is kept in the cluster, so that every test run has it."""
    if not (stored := release.get("Secret", "e2e-ca", namespace="default")):
        made = trustme.CA()
        pems = {"certificate": made.cert_pem.bytes().decode(), "key": made.private_key_pem.bytes().decode()}
        stored = release.apply("Secret", "e2e-ca", namespace="default", keep=True, stringData=pems)
    return trustme.CA.from_pem(*(base64.b64decode(stored["data"][part]) for part in ("certificate", "key")))


def server_values(release, model_port=OWN_MODEL_PORT):
    """The values with which a release reaches the tests' model and sources."""
    host = host_ip()
    return {
        "model": {"name": "scripted", "baseUrl": f"http://{host}:{model_port}/v1"},
        "sources": {"allowedHosts": [host]},
        "caBundle": authority(release).cert_pem.bytes().decode(),
    }


def values(release):
    host = host_ip()
    return {
        **server_values(release, MODEL_PORT),
        "agents": {
            "narrow": {"skills": ["agent-tide"], "prompt": "You answer about tides."},
            "github": {"profile": "github"},
            "restricted": {"groups": ["admins"]},
        },
        "mcpServers": {
            "docs": {"url": f"http://{host}:{MCP_PORT}/mcp", "secretHeaders": {"X-Token": "MCP_TOKEN"}}
        },
        "skills": {"manageTool": True},
        "packageMirrors": {
            "pypi": f"https://{host}:{MIRROR_PORT}/simple",
            "npm": f"https://{host}:{MIRROR_PORT}/npm",
        },
        "defaultProfile": {"spec": {"maxSessionsPerUser": 100}},
        "gateway": {
            "oidc": {"issuer": f"http://{host}:{OIDC_PORT}", "clientId": "console", "adminGroups": ["admins"]}
        },
    }


if __name__ == "__main__":
    release = Release(NAMESPACE)
    if release.get("Deployment", "skillberth-operator"):
        # A test that scaled the operator and did not finish would make Helm meet a conflict.
        release.kubectl("delete", "deployment", "skillberth-operator")
        # The images have kept their tag, so only new Pods run the new code.
        release.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
    release.install(values(release))
    release.wait_warm("default", 2)
