"""`POST /v1/exec`, the route of DeerFlow's own shim."""

import base64

import httpx
import pytest

from skillberth.masking import MASK


def post(rig, path="/v1/exec", **options):
    return httpx.post(f"http://127.0.0.1:{rig.port}{path}", trust_env=False, verify=False, **options)


def test_exec_keeps_deerflows_wire_format(rig):
    reply = post(rig, json={"args": ["do", "cat; printf $TOKEN >&2; exit 2"], "stdin_b64": "aGk="})
    masked = base64.b64encode(MASK.encode()).decode()
    assert reply.json() == {"exit_code": 2, "stdout_b64": "aGk=", "stderr_b64": masked, "truncated": False}
    assert post(rig, json={"args": ["other"]}).json()["exit_code"] == 126
    assert httpx.get(f"http://127.0.0.1:{rig.port}/v1/health", trust_env=False, verify=False).json() == {
        "ok": True
    }


def test_exec_says_what_it_cut_and_discarded(rig):
    stdin = base64.b64encode(bytes(700_000)).decode()
    reply = post(rig, json={"args": ["do", "cat > in; head -c 5000000 /dev/zero"], "stdin_b64": stdin}).json()
    assert (reply["truncated"], len(base64.b64decode(reply["stdout_b64"]))) == (True, 4 << 20)
    assert b"in was discarded" in base64.b64decode(reply["stderr_b64"])
    assert b"cut at 4 MiB" in base64.b64decode(reply["stderr_b64"])


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"content": b"{"}, 400),
        ({"json": []}, 400),
        ({"json": {"args": "do"}}, 400),
        ({"json": {"args": [1]}}, 400),
        ({"json": {"args": ["do", "\0"]}}, 400),
        ({"json": {"args": [], "stdin_b64": "!"}}, 400),
        ({"content": b""}, 413),
        ({"content": bytes(2 << 20)}, 413),
        ({"path": "/other", "json": {}}, 404),
        ({"json": {"args": ["do"]}, "headers": {"Origin": "https://page.test"}}, 403),
    ],
)
def test_exec_refuses_malformed_requests(rig, options, status):
    reply = post(rig, **options)
    assert (reply.status_code, list(reply.json())) == (status, ["error"])
