import pytest
import yaml

from skillberth.errors import SkillberthError
from skillberth_cli.commands.install import chart, install


def test_a_dry_run_tells_helm_a_version_of_kubernetes_that_the_chart_accepts(tmp_path, monkeypatch, capfd):
    helm = tmp_path / "helm"
    helm.write_text('#!/bin/sh\necho "$@"\n')
    helm.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    install(dry_run=True)
    required = yaml.safe_load((chart() / "Chart.yaml").read_text())["kubeVersion"]
    oldest = required.removeprefix(">=").removesuffix("-0")
    assert f"--kube-version={oldest}" in capfd.readouterr().out.split()


def test_a_failed_dry_run_points_at_the_values_and_not_at_a_cluster(tmp_path, monkeypatch):
    helm = tmp_path / "helm"
    helm.write_text("#!/bin/sh\nexit 1\n")
    helm.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SkillberthError, match="correct the values"):
        install(dry_run=True)
