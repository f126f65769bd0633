"""`skillberth install`: Helm, with the chart that came with this version."""

import shutil
import subprocess
from pathlib import Path
from typing import Annotated

import typer

import skillberth_cli
from skillberth.errors import SkillberthError
from skillberth_cli.cluster import DEFAULT_NAMESPACE, Context, helm_options

_GRACE_SECONDS = 60
# Without a cluster to ask, an older Helm assumes a version of Kubernetes that the chart refuses.
TEMPLATE = ("template", "--kube-version=1.31.0")

app = typer.Typer(add_completion=False)


def chart() -> Path:
    package = Path(skillberth_cli.__file__).parent
    packaged = package / "chart"
    # An editable install has no copy of the chart, and uses the checkout's.
    return packaged if packaged.is_dir() else package.parent.parent / "charts/skillberth"


@app.command()
def install(
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", envvar="SKILLBERTH_NAMESPACE", help="Made if it is missing.")
    ] = DEFAULT_NAMESPACE,
    context: Context = None,
    values: Annotated[
        list[Path] | None, typer.Option("--values", "-f", help="A file of Helm values.")
    ] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", help="A Helm value: name=value.")] = None,
    reset_values: Annotated[bool, typer.Option(help="Forget the values of the previous install.")] = False,
    wait: Annotated[bool, typer.Option(help="Wait until everything is ready.")] = True,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds to wait for each step.")] = 600,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the manifests and change nothing.")
    ] = False,
) -> None:
    """Install the release `skillberth`, or upgrade it and keep the values that it was given."""
    if not (helm := shutil.which("helm")):
        raise SkillberthError("helm is not on PATH; install Helm 3.14 or later")
    upgrade = [
        "upgrade",
        "--install",
        "--create-namespace",
        "--reset-values" if reset_values else "--reset-then-reuse-values",
        f"--timeout={timeout}s",
        *(["--wait"] if wait else []),
    ]
    command = [
        helm,
        *((*TEMPLATE, "--include-crds") if dry_run else upgrade),
        "skillberth",
        str(chart()),
        f"--namespace={namespace}",
        *([] if dry_run else helm_options(context)),
        *(f"--values={path}" for path in values or ()),
        *(f"--set={setting}" for setting in settings or ()),
    ]
    try:
        # Helm's own timeout covers one step, and there are three: two hooks and the rollout.
        failed = subprocess.run(command, timeout=3 * timeout + _GRACE_SECONDS, check=False).returncode
    except subprocess.TimeoutExpired:
        failed = True
    if failed and dry_run:
        raise SkillberthError("helm could not render the chart; correct the values that it names above")
    if failed:
        raise SkillberthError(f"helm did not finish; `skillberth doctor -n {namespace}` shows what is wrong")
