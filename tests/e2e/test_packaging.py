"""The wheel and an install from a git URL, each used outside the checkout."""

import os
from pathlib import Path

import pytest

from skillberth_cli.main import VERBS
from tests.e2e.harness.cluster import run
from tests.e2e.harness.release import ROOT, skill_md, temporary_release


@pytest.fixture(scope="module", params=["wheel", "git"])
def distribution(request):
    """The cluster has no route to a package index, so `make e2e` has installed these beforehand."""
    folder = Path(os.environ["SKILLBERTH_DISTRIBUTIONS"], request.param)
    assert not folder.is_relative_to(ROOT)
    return folder


def test_check_works_with_only_the_base_dependencies(distribution, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "SKILL.md").write_text(skill_md("packaged"))
    assert run(distribution / "bin/skillberth", "check", ".").returncode == 0

    (tmp_path / "run.sh").write_text("#!/bin/sh\nrm -rf /\n")
    assert run(distribution / "bin/kubectl-skillberth", "check", ".", check=False).returncode == 1


def test_every_verb_loads(distribution):
    for verb in VERBS:
        assert "Usage" in run(distribution / "bin/skillberth", verb, "--help").stdout


@pytest.mark.own_release
def test_install_brings_up_a_working_release(distribution, host_ip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with temporary_release(f"e2e-{distribution.name}") as release:
        command, namespace = distribution / "bin/skillberth", f"--namespace={release.namespace}"
        run(command, "install", namespace, "--set", "defaultProfile.spec.warmPool.size=0", timeout=280)
        release.wait_serving()
        assert "skill-creator" in release.sandbox().out("ls /mnt/skills/public")
        assert release.gateway.get("/").headers["content-type"].startswith("text/html")
