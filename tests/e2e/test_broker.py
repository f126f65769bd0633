"""The real gh and rclone, as the shipped examples, seen from inside a sandbox."""

import base64
import json
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from skillberth import naming
from skillberth.credentials.naming import credential_secret_name
from skillberth.masking import MASK
from skillberth.resources.base import condition
from tests.e2e.harness.cluster import RefusedError
from tests.e2e.harness.release import unique
from tests.support.broker import example
from tests.support.cli_servers import GitHub, webdav
from tests.support.waiting import wait_for

# Prints where any of the values is found. They arrive reversed, so the search does not find itself.
SEARCH = r"""
import glob, json, os, socket, sys
values = [value[::-1].encode() for value in json.loads(os.environ["REVERSED"])]
def look(place, data):
    if any(value in data for value in values):
        print(place)
paths = glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline")
for folder, folders, files in os.walk("/"):
    if folder == "/":  # the image's own programs were built before the credential existed
        folders[:] = set(folders) - {"proc", "sys", "usr"}
    paths += [path for name in files if os.path.isfile(path := os.path.join(folder, name))]
for path in paths:
    try:
        look(path, open(path, "rb").read())
    except OSError:
        pass
rows = [line.split() for table in glob.glob("/proc/net/tcp*") for line in open(table)]
for port in {int(row[1].split(":")[1], 16) for row in rows if row[3] == "0A"}:
    print(port, file=sys.stderr)
    for route in ("/", "/v1/health", "/v1/state", "/v1/report"):
        with socket.create_connection(("127.0.0.1", port), 10) as connection:
            try:
                connection.sendall(f"GET {route} HTTP/1.0\r\n\r\n".encode())
                look(f"port {port}", connection.makefile("rb").read())
            except ConnectionError:
                pass
"""


def connect(release, server, integration, user):
    """Stores a new token as the gateway does, and returns it."""
    token = secrets.token_hex(16)
    server.logins[token] = user
    release.store_credential(integration, user, token=token, ca=server.ca_pem)
    return token


@pytest.fixture(scope="module")
def world(module_release, host_ip, tmp_path_factory):
    """Alice's sandbox, with gh on her own token and rclone on a shared configuration."""
    release, store = module_release, tmp_path_factory.mktemp("store")
    gh, rclone, password = unique("gh"), unique("rclone"), secrets.token_hex(16)
    with socket.create_server((host_ip, 0)) as spare:
        port = spare.getsockname()[1]
    with GitHub(host_ip) as server, webdav(store, host_ip, port, password) as config:
        egress = [{"cidr": f"{host_ip}/32"}]
        gh_spec = {**server.adapt(example("gh")["spec"]), "egress": egress}
        gh_spec["policy"]["callsPerMinute"] = 6000
        rclone_spec = {**example("rclone")["spec"], "egress": egress}
        rclone_spec["credentials"]["secretRef"]["name"] = rclone
        release.apply("Secret", rclone, stringData={"rclone.conf": config})
        release.apply("Integration", gh, spec=gh_spec)
        release.apply("Integration", rclone, spec=rclone_spec)
        token = connect(release, server, gh, "alice")
        for name in (gh, rclone):
            release.wait_ready("Integration", name)
        profile = release.profile(integrations=[gh, rclone])
        box = release.sandbox(profile=profile)
        hidden = [token, password, config.split("pass = ")[1].strip()]
        yield SimpleNamespace(
            gh=gh,
            rclone=rclone,
            gh_spec=gh_spec,
            server=server,
            store=store,
            profile=profile,
            box=box,
            hidden=hidden,
        )


@pytest.fixture
def set_policy(world, installed):
    def apply(**fields):
        policy = {**world.gh_spec["policy"], **fields}
        installed.apply("Integration", world.gh, spec={**world.gh_spec, "policy": policy})

    yield apply
    apply()
    wait_for(lambda: login(world.box) == "alice")


def login(box):
    result = box.run("gh api user")
    return json.loads(result.stdout).get("login") if result.exit_code == 0 else result.stderr


def search(box, values):
    env = {"SEARCH": SEARCH, "REVERSED": json.dumps([value[::-1] for value in values])}
    result = box.run('python3 -c "$SEARCH"', env=env)
    assert result.exit_code == 0, result
    return result.stdout.splitlines(), result.stderr.split()


def test_an_integration_is_ready_once_its_cli_ran_and_leaves_no_pod(world, release):
    status = release.get("Integration", world.gh)["status"]
    assert (status["version"].startswith("gh version "), status["exposesCredentials"]) == (True, False)
    wait_for(lambda: not release.list("Pod", f"{naming.INTEGRATION_LABEL}={world.gh}"))


def test_two_clis_in_one_pod_authenticate_also_from_a_script(world):
    assert login(world.box) == "alice"
    script = "import subprocess; subprocess.run(['rclone', 'rcat', 'store:note'], input=b'hi', check=True)"
    world.box.out(f'python3 -c "{script}"')
    assert (world.store / "note").read_text() == "hi"
    assert [entry["ready"] for entry in world.box.session["status"]["integrations"]] == [True, True]


def test_a_cli_reads_and_writes_the_users_data_by_absolute_paths(world):
    world.box.out("echo hi > /mnt/user-data/uploads/a && rclone copy /mnt/user-data/uploads/a store:")
    assert world.box.out("rclone copy store:a /mnt/user-data/outputs && cat /mnt/user-data/outputs/a") == "hi"


def test_deerflows_exec_route_answers_at_its_variable(world):
    command = """curl -s --noproxy '*' $DEERFLOW_LARK_BROKER_URL/v1/exec -d '{"args": ["api", "echo"]}'"""
    reply = json.loads(world.box.out(command))
    assert json.loads(base64.b64decode(reply["stdout_b64"])) == {"header": f"token {MASK}"}


def test_no_file_variable_process_or_port_gives_the_sandbox_a_credential(world, release):
    planted = secrets.token_hex(16)
    world.box.out(f"echo {planted} > /tmp/planted")
    world.box.out("gh api hang >/dev/null 2>&1 & echo $! > /tmp/pid")
    wait_for(lambda: ("GET", "/api/v3/hang") in world.server.requests)
    places, ports = search(world.box, world.hidden)
    world.box.out("kill $(cat /tmp/pid)")
    assert (places, {"8443", "8788", "8789"} <= set(ports)) == ([], True)
    assert "/tmp/planted" in search(world.box, [planted])[0]
    outside = json.dumps([release.get("Pod", world.box.pod), world.box.session, release.logs()])
    assert not [value for value in world.hidden if value in outside]


@pytest.mark.parametrize(
    "command",
    [
        "gh auth token",
        "gh auth status --show-token",
        "gh --repo a/b auth token",
        "gh --repo a/b issue list",
        "gh api user --jq env",
        "gh issue create -t x -F /proc/self/environ",
        "gh issue create -t x --body-file=../x",
        "ln -sf /proc/self/environ link && gh issue create -t x -F link",
        "rclone config dump",
        "rclone --config x ls store:",
        "rclone ls \"store,url='http://127.0.0.1':\"",
        "rclone copy /run/skillberth/private store:",
    ],
)
def test_a_call_that_could_reach_the_credential_is_refused_before_it_runs(world, command):
    before = len(world.server.requests)
    result = world.box.run(command)
    assert (result.exit_code, result.stdout, len(world.server.requests)) == (126, "", before)
    assert "Refused." in result.stderr


def test_50_mb_go_up_and_down_byte_for_byte_in_bounded_broker_memory(world, release):
    def peak_kib():
        status = release.kubectl(
            "exec", world.box.pod, "-c", f"{world.rclone}-broker", "--", "cat", "/proc/1/status"
        )
        return int(status.stdout.split("VmHWM:")[1].split()[0])

    before = peak_kib()
    world.box.out(
        "head -c 50000000 /dev/urandom > big && rclone copy big store: && rclone copyto store:big back"
    )
    world.box.out("cmp big back && rm big back")
    assert (world.store / "big").stat().st_size == 50_000_000
    assert peak_kib() - before < 10_000


def test_20_parallel_calls_all_succeed(world):
    output = world.box.out("seq 20 | xargs -P 20 -I{} sh -c 'gh api user | jq -r .login'")
    assert output.split() == ["alice"] * 20


def test_a_policy_change_acts_in_the_running_pod_and_a_hung_cli_is_killed(world, set_policy):
    set_policy(allow=["api hang"], timeout="1s")
    wait_for(lambda: "Allowed commands: api hang." in login(world.box))
    result = world.box.run("gh api hang")
    assert (result.exit_code, "run for 1 s" in result.stderr) == (124, True)


def test_calls_reach_the_operators_audit_log_with_user_and_session(world, release):
    world.box.run("gh api user; gh auth logout")

    def seen():
        events = [event for event in release.audit_events() if event["session"] == world.box.id]
        return {(event["action"], event["user"], event["details"].get("command")) for event in events}

    wait_for(
        lambda: {("broker.allowed", "alice", "api user"), ("broker.denied", "alice", "auth logout")} <= seen()
    )


def test_a_restarted_broker_works_again(world, release):
    release.kill_container(world.box.pod, f"{world.gh}-broker")
    wait_for(lambda: login(world.box) == "alice")


@pytest.mark.alone
def test_a_users_sandboxes_follow_connect_rotation_and_disconnect(world, release):
    with ThreadPoolExecutor(2) as pool:
        boxes = list(pool.map(lambda _: release.sandbox("bob@example.com", profile=world.profile), range(2)))
        assert "has no credential" in login(boxes[0])
        connect(release, world.server, world.gh, "bob@example.com")
        wait_for(lambda: [login(box) for box in boxes] == ["bob@example.com"] * 2)

        loop = "until gh api user > reply || exit 1; grep -q rotated reply; do touch looping; done"
        loops = [pool.submit(box.run, loop) for box in boxes]
        wait_for(lambda: all(box.has("looping") for box in boxes))
        world.server.logins[connect(release, world.server, world.gh, "bob@example.com")] = "rotated"
        assert [(run.result().exit_code, run.result().stderr) for run in loops] == [(0, "")] * 2

    name = credential_secret_name(world.gh, "bob@example.com")
    release.delete("Secret", name, namespace=release.users_namespace)
    for box in boxes:
        wait_for(lambda box=box: box.run("gh --version").exit_code == 126, timeout=1)
    assert login(world.box) == "alice"


def test_a_session_narrowed_to_one_integration_is_refused_the_other(world, release):
    name, kind = world.box.id, "SandboxSession"
    release.patch(kind, name, {"spec": {"integrations": [world.rclone]}})
    wait_for(lambda: "may not use" in login(world.box))
    world.box.out("rclone lsf store:")
    release.patch(kind, name, {"spec": {"integrations": None}})
    wait_for(lambda: login(world.box) == "alice")


def test_mode_init_container_puts_the_cli_and_its_token_inside_and_says_so(world, release):
    name, token = unique("inside"), secrets.token_hex(16)
    credentials = {"provider": "secret", "secretRef": {"name": name}, "env": {"GH_TOKEN": "token"}}
    spec = {
        "command": "gh",
        "image": world.gh_spec["image"],
        "mode": "init-container",
        "env": example("gh")["spec"]["env"],
        "credentials": credentials,
    }
    release.apply("Integration", name, spec=spec)
    release.wait_reason("Integration", name, "CredentialMissing")
    release.apply("Secret", name, stringData={"token": token})
    assert release.wait_ready("Integration", name)["status"]["exposesCredentials"] is True
    box = release.sandbox(profile=release.profile(integrations=[name]))
    assert box.out("command -v gh") == f"/mnt/integrations/{name}/runtime/bin/gh"
    assert box.out("gh auth token | rev") == token[::-1]
    assert box.session["status"]["integrations"][0]["exposesCredentials"] is True
    assert search(box, [token])[0] != []


def test_an_integration_that_cannot_work_says_why_and_recovers(world, release):
    image = world.gh_spec["image"]
    cases = {
        "ProbeFailed": ({"command": "absent", "image": image}, "absent is not on the PATH"),
        "ImagePull": ({"command": "gh", "image": "localhost/Invalid-Name:1"}, "spec.image"),
        "InvalidPolicy": ({"command": "gh", "image": image, "policy": {"denyArgs": ["*"]}}, "denyArgs"),
    }
    names = {reason: unique("broken") for reason in cases}
    for reason, (spec, _) in cases.items():
        release.apply("Integration", names[reason], spec=spec)
    for reason, (_, cause) in cases.items():
        assert cause in condition(release.wait_reason("Integration", names[reason], reason))["message"]
    release.apply("Integration", names["ImagePull"], spec={"command": "gh", "image": image})
    release.wait_ready("Integration", names["ImagePull"])


@pytest.mark.parametrize(
    "credentials",
    [
        {"provider": "secret", "env": {"A": "a"}},
        {"provider": "secret", "perUser": True},
        {"provider": "secret", "perUser": True, "files": {"../x": "a"}},
        {"provider": "secret", "perUser": True, "env": {"A=B": "a"}},
    ],
)
def test_the_api_server_refuses_credentials_that_cannot_work(release, credentials):
    with pytest.raises(RefusedError, match="422"):
        release.apply(
            "Integration", unique("bad"), spec={"command": "gh", "image": "x", "credentials": credentials}
        )


@pytest.mark.parametrize("name", ["gh", "rclone", "lark-cli"])
def test_the_api_server_accepts_the_example(release, name):
    result = release.kubectl("apply", "--dry-run=server", "-f", "-", stdin=json.dumps(example(name)))
    assert "server dry run" in result.stdout
