"""What the release's NetworkPolicies let through, tried with real connections."""

import pytest

from hack.demo.__main__ import CHART_SCRIPT, EXAMPLES
from hack.demo.release import mirror_values
from skillberth import protocol
from tests.e2e.harness.network import connect_command, reached
from tests.e2e.harness.release import PORTS, temporary_release
from tests.support.waiting import wait_for


def keeper(box):
    return box.release.get("Pod", box.pod)["status"]["podIP"], protocol.PORT


@pytest.fixture(scope="module")
def box(module_release):
    return module_release.sandbox()


def test_a_default_sandbox_reaches_dns_and_public_addresses_and_nothing_else(box, release, listeners):
    # The names are resolved in the sandbox, and a failure to resolve one is an error.
    services = {name: (f"skillberth-{name}", port) for name, port in PORTS.items()}
    others = {"api": ("kubernetes.default", 443), "sandbox": keeper(release.sandbox(user="bob"))}
    assert reached(box, listeners | services | others) == {"public"}


def test_a_sandbox_without_the_internet_reaches_only_what_its_profile_allows(release, listeners, host_ip):
    profile = release.profile(egress={"internet": False})
    box = release.sandbox(profile=profile)
    targets = listeners | {name: (f"skillberth-{name}", port) for name, port in PORTS.items()}
    assert reached(box, listeners) == set()
    assert (
        box.run(
            "RES_OPTIONS='timeout:1 attempts:1' getent hosts kubernetes.default.svc.cluster.local."
        ).exit_code
        == 2
    )

    allow = [
        {"cidr": f"{host_ip}/32", "ports": [listeners["host"][1]]},
        {"podLabels": {"app.kubernetes.io/component": "gateway"}},
    ]
    release.patch("SandboxProfile", profile, {"spec": {"egress": {"allow": allow}}})
    wait_for(lambda: box.run("getent hosts kubernetes.default").exit_code == 0, 60)
    wait_for(lambda: reached(box, targets) == {"host", "gateway"}, 30)


def test_only_the_operator_and_the_provisioner_reach_a_keeper(box, release, listeners):
    targets = {"keeper": keeper(box), "public": listeners["public"]}
    for service in PORTS:
        done = release.kubectl("exec", f"deployment/skillberth-{service}", "--", *connect_command(targets))
        assert done.stdout.split() == (["public"] if service == "gateway" else ["keeper", "public"]), service
    allowed_everywhere = release.profile(egress={"allow": [{"cidr": "0.0.0.0/0"}]})
    assert reached(release.sandbox(profile=allowed_everywhere), targets) == {"public"}


@pytest.fixture(scope="module")
def with_real_registries(host_ip):
    """A release with the mirrors that `make up` sets."""
    small = {"gateway": {"enabled": False}, "defaultProfile": {"spec": {"warmPool": {"size": 0}}}}
    with temporary_release("e2e-registries", mirror_values() | small) as release:
        yield release


@pytest.mark.own_release
def test_a_default_sandbox_installs_from_the_real_registries(with_real_registries):
    scripts = {
        "table.py": "from tabulate import tabulate\nprint(tabulate([[1, 2]], tablefmt='tsv'))\n",
        "repository.sh": "#!/bin/sh\ngh --version\n",
    }
    with_real_registries.skill("undeclared", scripts)
    box = with_real_registries.sandbox()
    result = box.run("cd /mnt/skills/public/undeclared; python table.py; sh repository.sh")
    assert (result.stdout.split()[:4], result.stderr) == (["1", "2", "gh", "version"], "")
    box.out("pip install six==1.16.0 && uv pip install iniconfig==2.0.0 && npm install -g is-number@7.0.0")
    box.out("python -c 'import six, iniconfig' && node -e 'require(\"is-number\")'")


@pytest.mark.own_release
def test_the_demos_skill_gets_the_package_that_it_does_not_declare(with_real_registries):
    with_real_registries.apply_yaml((EXAMPLES / "tide-chart.yaml").read_text())
    with_real_registries.wait_ready("Skill", "tide-chart")
    box = with_real_registries.sandbox()
    assert "No module named 'tabulate'" in box.run("python3 -c 'import tabulate'").stderr
    assert "| Calais    | 06:40        |" in box.out(f"python3 {CHART_SCRIPT}")
