"""`skillberth install`: Helm, with the chart that came with this version."""

import subprocess
from pathlib import Path
from typing import Annotated

import typer

from skillberth.errors import SkillberthError
from skillberth_cli.cluster import DEFAULT_NAMESPACE, Context, helm_options
from skillberth_cli.helm import GRACE_SECONDS, RELEASE, TEMPLATE, chart, require_helm

app = typer.Typer(add_completion=False)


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
    helm = require_helm()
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
        RELEASE,
        str(chart()),
        f"--namespace={namespace}",
        *([] if dry_run else helm_options(context)),
        *(f"--values={path}" for path in values or ()),
        *(f"--set={setting}" for setting in settings or ()),
    ]
    try:
        # Helm's own timeout covers one step, and there are three: two hooks and the rollout.
        failed = subprocess.run(command, timeout=3 * timeout + GRACE_SECONDS, check=False).returncode
    except subprocess.TimeoutExpired:
        failed = True
    if failed and dry_run:
        raise SkillberthError("helm could not render the chart; correct the values that it names above")
    if failed:
        raise SkillberthError(f"helm did not finish; `skillberth doctor -n {namespace}` shows what is wrong")
