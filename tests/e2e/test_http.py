"""HTTP Integrations and named hosts, seen from inside a sandbox. tests/broker/proxy has the many cases."""

import base64
import json
import secrets
import socket
from types import SimpleNamespace

import pytest

from skillberth import protocol
from skillberth.credentials.naming import credential_secret_name
from tests.e2e.harness.network import reached
from tests.e2e.harness.release import temporary_release, unique
from tests.e2e.test_broker import search
from tests.support.api_server import ApiServer
from tests.support.source_servers import proxy_server
from tests.support.stored_keys import keys_secret
from tests.support.waiting import wait_for

POLICY = {"allow": ["GET /tickets/**"], "deny": ["* /tickets/admin/**"], "callsPerMinute": 6000}
# Each sends $TICKETS_TOKEN to $URL, as the API's own manual would have it, and prints the reply.
CLIENTS = {
    "curl": 'curl -sS -H "Authorization: Bearer $TICKETS_TOKEN" "$URL"',
    "requests": """python -c 'from os import environ as env; import requests
print(requests.get(env["URL"], headers={"Authorization": "Bearer " + env["TICKETS_TOKEN"]}).text)'""",
    "fetch": """node -e 'const headers = {Authorization: "Bearer " + process.env.TICKETS_TOKEN}
fetch(process.env.URL, {headers}).then(reply => reply.text()).then(console.log)'""",
}


def integration_spec(host, variable="TICKETS_TOKEN"):
    credentials = {"provider": "secret", "perUser": True, "env": {variable: "token"}}
    return {"http": {"hosts": [host]}, "credentials": credentials, "policy": POLICY}


def new_token(release, integration):
    token = secrets.token_hex(16)
    release.store_credential(integration, "alice", token=token)
    return token


def name_this_machine(release, host_ip):
    """Gives a name that the cluster's DNS resolves to this machine."""
    name = unique("tickets")
    release.apply("Service", name, spec={"clusterIP": "None"})
    endpoints = [{"addresses": [host_ip], "conditions": {"ready": True}}]
    labels = {"kubernetes.io/service-name": name}
    ports = [{"port": 443}]
    release.apply("EndpointSlice", name, labels=labels, addressType="IPv4", endpoints=endpoints, ports=ports)
    return name


def works(box, url, seconds=20):
    return box.run(f"curl -fsS --max-time {seconds} {url}").exit_code == 0


def tunnel_status(box, host):
    return box.run(f"curl -s --write-out '%{{http_connect}}' https://{host}/").stdout


def last_token(server):
    return server.seen[-1].headers.get("Authorization", "").removeprefix("Bearer ")


def paths(server):
    return [seen.target for seen in server.seen]


@pytest.fixture(scope="module")
def world(module_release, host_ip, authority, github):
    """Alice's sandbox, without the internet.

    `api` belongs to an HTTP Integration, `files` is a named host of the profile, and `other` is neither.
    The sandbox's gh has a named host of its own.
    """
    release, gh = module_release, unique("gh")
    name = name_this_machine(release, host_ip)
    certificate = authority.issue_cert(name, host_ip)
    with (
        ApiServer(certificate, host_ip) as api,
        ApiServer(certificate, host_ip) as files,
        ApiServer(certificate, host_ip) as other,
    ):
        for server, host in ((api, name), (files, host_ip), (other, host_ip)):
            server.host = f"{host}:{server.port}"
            server.url = f"https://{server.host}/tickets"
        gh_spec = release.get("Integration", github.integration)["spec"]
        release.apply("Integration", gh, spec={**gh_spec, "egress": [{"host": "demo-github"}]})
        release.apply("Integration", name, spec=integration_spec(api.host))
        token = new_token(release, name)
        for integration in (name, gh):
            release.wait_ready("Integration", integration)
        spec = {"integrations": [name, gh], "egress": {"internet": False, "hosts": [files.host]}}
        profile = release.profile(**spec)
        box = release.sandbox(profile=profile)
        world = SimpleNamespace(
            name=name, token=token, api=api, files=files, other=other, profile=profile, spec=spec, box=box
        )
        wait_for(lambda: box.out(f"curl -fsS {api.url}"))
        yield world


@pytest.fixture
def changed(world, module_release):
    """The same, for a test that changes the grants. They are put back afterwards."""
    yield world
    # Server-side apply would keep an Integration that a test has added with a patch.
    module_release.patch("SandboxProfile", world.profile, {"spec": world.spec})
    module_release.apply("Integration", world.name, spec=integration_spec(world.api.host))
    world.token = new_token(module_release, world.name)
    wait_for(lambda: works(world.box, world.api.url) and last_token(world.api) == world.token)
    wait_for(lambda: works(world.box, world.files.url) and not last_token(world.files))


def assert_is_answered_as_the_user(world, box, client):
    reply = box.out(CLIENTS[client], env={"URL": f"{world.api.url}/{client}/echo"})
    assert (paths(world.api)[-1], last_token(world.api)) == (f"/tickets/{client}/echo", world.token)
    # The server repeats every header that it was sent.
    assert (world.api.host in reply, world.token in reply) == (True, False)


@pytest.mark.parametrize("client", CLIENTS)
def test_an_unchanged_client_is_answered_as_the_user_and_never_sees_the_key(world, client):
    assert_is_answered_as_the_user(world, world.box, client)


def test_no_file_variable_process_or_port_gives_the_sandbox_an_http_key(world, release):
    box, pod = world.box, release.get("Pod", world.box.pod)
    # The keeper, the Pod's CA and both brokers have a private key. A line of each stands for it.
    private_keys = [
        base64.b64decode(secret["data"]["tls.key"]).decode().splitlines()[1]
        for secret in release.list("Secret")
        if secret["metadata"]["name"].startswith(box.pod)
    ]
    planted = unique("planted")
    box.out(f"echo {planted} > /tmp/planted")
    places, ports = search(box, [world.token, *private_keys, planted])
    assert (places, len(private_keys)) == (["/tmp/planted"], 4)
    assert str(protocol.HTTP_BROKER_PORT) in ports
    assert box.out("echo $TICKETS_TOKEN") == f"{protocol.PLACEHOLDER_PREFIX}TICKETS_TOKEN"
    assert world.token not in json.dumps([pod, box.session, release.logs()])


def test_without_the_internet_a_sandbox_reaches_its_named_hosts_and_nothing_else(
    world, release, listeners, host_ip
):
    box, egress = world.box, (release.address("skillberth-egress"), protocol.EGRESS_PORT)
    assert (works(box, world.files.url), last_token(world.files)) == (True, "")
    for host in (world.other.host, f"{world.name}:{world.other.port}"):
        assert "egress.hosts" in box.out(f"curl -sS http://{host}/")
        assert tunnel_status(box, host) == "403"

    # Code that ignores the proxy variables finds only the egress proxy, which wants a broker's certificate.
    targets = {
        **listeners,
        **{name: (host_ip, getattr(world, name).port) for name in ("api", "files", "other")},
        "github": (release.address("demo-github"), 443),
        "dns": (release.address("kube-dns", namespace="kube-system"), 53),
        "egress": egress,
    }
    assert reached(box, targets) == {"egress"}
    assert box.run("timeout 1 getent hosts kubernetes.default").exit_code == 124
    for scheme in ("http", "https"):
        proxy = "--proxy {}://{}:{} --proxy-insecure".format(scheme, *egress)
        assert not works(box, f"{proxy} {world.files.url}/without-a-broker")
    assert ("/tickets/without-a-broker" in paths(world.files), world.other.seen) == (False, [])


def test_a_clis_host_is_open_to_its_broker_and_closed_to_the_sandbox(world):
    assert "demo-user" in world.box.out("gh api user")
    assert tunnel_status(world.box, "demo-github") == "403"


def test_changed_rules_keys_hosts_and_integrations_reach_the_running_sandbox(changed, module_release):
    world, release, box, pod = changed, module_release, changed.box, changed.box.pod
    refusal = json.loads(box.out(f"curl -sS -X DELETE {world.api.url}/7"))
    assert refusal["missingRule"].startswith("DELETE /tickets/")
    release.patch("Integration", world.name, {"spec": {"policy": {"allow": ["* /tickets/**"]}}})
    wait_for(lambda: works(box, f"-X DELETE {world.api.url}/7"), 30)

    token = new_token(release, world.name)
    wait_for(lambda: works(box, world.api.url) and last_token(world.api) == token, 30)

    release.patch("SandboxProfile", world.profile, {"spec": {"egress": {"hosts": [world.other.host]}}})
    wait_for(lambda: works(box, world.other.url) and not works(box, world.files.url), 30)

    added = unique("added")
    release.apply("Integration", added, spec=integration_spec(world.files.host, "ADDED_TOKEN"))
    token = new_token(release, added)
    integrations = [*world.spec["integrations"], added]
    release.patch("SandboxProfile", world.profile, {"spec": {"integrations": integrations}})
    wait_for(lambda: works(box, world.files.url) and last_token(world.files) == token, 30)
    assert (box.out("echo $ADDED_TOKEN"), box.pod) == (f"{protocol.PLACEHOLDER_PREFIX}ADDED_TOKEN", pod)


def test_a_revocation_closes_an_open_call_and_an_open_tunnel(changed, module_release):
    world, release, box = changed, module_release, changed.box

    def start_stream(server):
        """Gives a function that reads what has arrived, and curl's exit code once it has one."""
        file = f"/tmp/{unique('stream')}"
        box.out(f"touch {file}; (curl -sN {server.url}/events; echo exit $?) >{file} 2>&1 &")
        wait_for(lambda: box.out(f"cat {file}") == "data: first")
        return lambda: box.out(f"cat {file}")

    call, tunnel = start_stream(world.api), start_stream(world.files)
    release.delete("Secret", credential_secret_name(world.name, "alice"), namespace=release.users_namespace)
    wait_for(lambda: "exit" in call(), 20)
    assert tunnel() == "data: first"
    release.patch("SandboxProfile", world.profile, {"spec": {"egress": {"hosts": []}}})
    wait_for(lambda: "exit" in tunnel(), 20)
    assert not [text for text in (call(), tunnel()) if "second" in text or "exit 0" in text]
    assert (works(box, world.api.url), works(box, world.files.url)) == (False, False)


def test_every_call_and_tunnel_is_audited_and_an_admin_can_ask_by_host(world, release):
    box, path, private = world.box, unique("path"), unique("private")
    box.out(f"curl -fsS '{world.api.url}/{path}?q={private}' {world.files.url}/{private}")
    box.out(f"curl -sS {world.api.url}/admin/{path} -d {private}")

    def recorded():
        fields = ("integration", "method", "host", "path", "verdict", "status")
        return {
            (event["action"], *map(event["details"].get, fields))
            for event in release.audit_events()
            if (event["session"], event["user"]) == (box.id, "alice")
        }

    expected = {
        ("broker.ended", world.name, "GET", world.name, f"/tickets/{path}", "allow", 200),
        ("broker.denied", world.name, "POST", world.name, f"/tickets/admin/{path}", "deny", 403),
        ("broker.ended", None, "CONNECT", world.files.host.partition(":")[0], None, "allow", 200),
    }
    wait_for(lambda: expected <= recorded(), 30, interval=0.5)
    # The event of a command holds its text, and so whatever was typed there.
    holding = {event["action"] for event in release.audit_events() if private in json.dumps(event)}
    assert holding == {"command.run"}

    def audit(host, *options):
        return release.cli("audit", "-n", release.namespace, "--host", host, *options).stdout

    assert box.id in audit(world.api.host, "-o", "json")
    assert box.id not in audit(world.other.host, "-o", "json")
    wait_for(lambda: path in audit(world.api.host, "--events", "-o", "json"))


def test_a_dead_http_broker_means_no_calls_until_it_is_back(world, release):
    box, pod = world.box, world.box.pod
    release.signal_container(pod, "http-broker", "STOP")
    try:
        assert not works(box, f"{world.api.url}/no-broker", seconds=1)
    finally:
        release.kill_container(pod, "http-broker")
    wait_for(lambda: works(box, world.api.url))
    assert (last_token(world.api), box.pod) == (world.token, pod)
    assert not works(box, f"{world.api.url}/admin/users")
    assert not {"/tickets/no-broker", "/tickets/admin/users"} & set(paths(world.api))


def test_one_egress_proxy_is_enough_and_none_means_no_calls_until_they_are_back(world, release):
    box, url = world.box, world.api.url
    release.wait_serving()
    first, second = (pod["metadata"]["name"] for pod in release.pods("egress"))
    release.signal_container(first, "egress", "STOP")
    try:
        wait_for(lambda: works(box, url, seconds=1))
        release.signal_container(second, "egress", "STOP")
        assert not works(box, f"{url}/no-proxy", seconds=1)
    finally:
        for pod in (first, second):
            release.kill_container(pod, "egress")
    wait_for(lambda: works(box, url, seconds=2))
    assert (last_token(world.api), "/tickets/no-proxy" in paths(world.api)) == (world.token, False)
    release.wait_serving()


def test_under_gvisor_an_http_call_works_and_the_key_stays_out(world, release):
    spec = {**world.spec, "integrations": [world.name], "runtimeClassName": "gvisor"}
    box = release.sandbox(profile=release.profile(**spec))
    assert "gVisor" in box.out("dmesg")
    wait_for(lambda: works(box, world.api.url))
    for client in ("curl", "fetch"):
        assert_is_answered_as_the_user(world, box, client)
    assert not works(box, world.other.url)
    assert search(box, [world.token])[0] == []


@pytest.mark.own_release
def test_calls_and_tunnels_pass_a_companys_proxy_and_trust_its_ca(host_ip, authority, tmp_path):
    # This name stands for a site on the internet. As in many companies, only the proxy can resolve it.
    site_name = socket.gethostname().lower()
    certificate = authority.issue_cert(host_ip, site_name)
    with (
        proxy_server(tmp_path, ("company", "proxy-password"), host_ip) as (proxy, log),
        ApiServer(certificate, host_ip) as api,
        ApiServer(certificate, socket.gethostbyname(site_name)) as site,
    ):
        values = {
            "proxy": {"http": proxy, "https": proxy},
            "caBundle": authority.cert_pem.bytes().decode(),
            "gateway": {"enabled": False},
            "egress": {"replicas": 1},
            "skills": {"bundled": False},
            "defaultProfile": {"spec": {"warmPool": {"size": 0}}},
        }
        hosts = f"{host_ip}:{api.port}", f"{site_name}:{site.port}"
        with temporary_release("e2e-company", values) as release:
            release.apply("Integration", "tickets", spec=integration_spec(hosts[0]))
            token = new_token(release, "tickets")
            box = release.sandbox(profile=release.profile(integrations=["tickets"]))
            for host in hosts:
                wait_for(lambda host=host: box.out(f"curl -fsS https://{host}/tickets"), 30)
                assert f"CONNECT {host} " in log.read_text()
            assert (last_token(api), last_token(site)) == (token, "")

            # These profiles have an http-broker only for stored keys, which must not cost them the proxy.
            closed = {"internet": False, "allow": [{"cidr": f"{host_ip}/32"}]}
            keys = keys_secret("alice", SITE_KEY={"value": "site-value", "hosts": [hosts[1]]})
            release.call("POST", "Secret", namespace=release.users_namespace, json=keys)
            for profile in ("default", release.profile(userSecrets=True, egress=closed)):
                site.seen.clear()
                release.sandbox(profile=profile).out(
                    f'curl -fsS -H "Authorization: Bearer $SITE_KEY" https://{hosts[1]}/'
                )
                assert last_token(site) == "site-value"
