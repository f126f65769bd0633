"""The chart on clusters that are set up differently. tests/chart/test_platforms.py has the cases."""

import json

import pytest
import yaml

from tests.chart.test_platforms import AFFINITY, EVERYTHING
from tests.e2e.harness.cluster import RefusedError, run
from tests.e2e.harness.release import CHART, temporary_release, unique

CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])), 2)"


def rendered(release, values):
    text = release.helm("template", "skillberth", CHART, "-f", "-", stdin=json.dumps(values)).stdout
    return [obj for obj in yaml.safe_load_all(text) if obj]


def test_the_api_server_accepts_what_every_platform_value_renders(release):
    # The cluster has no Gateway API.
    objects = [obj for obj in rendered(release, EVERYTHING) if obj["kind"] != "HTTPRoute"]
    apply = ("apply", "--server-side", "--force-conflicts", "--field-manager=helm", "--dry-run=server")
    run("kubectl", *apply, "--validate=strict", "-f", "-", stdin=yaml.safe_dump_all(objects))


def test_server_side_apply_takes_the_gateway_from_postgresql_back_to_sqlite(release):
    name = unique("gateway")
    for database, strategy in (("db", "RollingUpdate"), ("", "Recreate")):
        objects = rendered(release, {"gateway": {"replicas": 0, "database": {"secretName": database}}})
        (spec,) = (
            obj["spec"]
            for obj in objects
            if (obj["kind"], obj["metadata"]["name"]) == ("Deployment", "skillberth-gateway")
        )
        spec["selector"]["matchLabels"] = spec["template"]["metadata"]["labels"] = {"app": name}
        assert release.apply("Deployment", name, spec=spec)["spec"]["strategy"]["type"] == strategy


def test_a_profile_keeps_its_affinity_and_cannot_set_the_operators_labels(release):
    profile = release.profile(affinity=AFFINITY, podLabels={"team": "a"})
    assert release.get("SandboxProfile", profile)["spec"]["affinity"] == AFFINITY
    with pytest.raises(RefusedError, match="must not start with"):
        release.profile(podLabels={"skillberth.dev/session": "someone-elses"})


@pytest.fixture
def closed(installed):
    """Both namespaces exist before the install, and the first denies all traffic."""
    with temporary_release("e2e-closed") as release:
        for namespace in (release.namespace, release.users_namespace):
            run("kubectl", "create", "namespace", namespace)
        spec = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
        release.apply("NetworkPolicy", "deny-all", spec=spec)
        yield release


@pytest.mark.own_release
def test_a_release_works_in_namespaces_that_someone_else_made_and_closed(closed):
    closed.install(
        {
            "usersNamespace": {"create": False},
            "networkPolicy": {"services": {"enabled": True}},
            "commonLabels": {"team": "a"},
            "defaultProfile": {"spec": {"warmPool": {"size": 0}}},
        }
    )
    assert closed.sandbox().out("getent hosts kubernetes.default")

    def reaches(caller, service, port):
        command = ("exec", f"deployment/skillberth-{caller}", "--", "python", "-c", CONNECT)
        done = closed.kubectl(*command, f"skillberth-{service}", port, check=False)
        assert done.returncode == 0 or "timed out" in done.stderr, done.stderr
        return done.returncode == 0

    assert reaches("gateway", "provisioner", 8002)
    assert not reaches("operator", "provisioner", 8002)
    assert not reaches("gateway", "operator", 8000)
