"""`skillberth push`: from a folder or an archive to served Skills."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from skillberth.package.hints import sibling_of
from skillberth.resources.skill import Category
from skillberth_cli.checking import Checked, check_paths
from skillberth_cli.cluster import Context, Namespace, connect
from skillberth_cli.manifests import SkillScope, Upload
from skillberth_cli.publishing import Force, Output, Scan, Wait, print_manifests, publish, select_uploads

app = typer.Typer()


@app.command()
def push(
    paths: Annotated[list[Path], typer.Argument(help="Skills, folders of skills, or archives.")],
    category: Annotated[
        Category | None, typer.Option(help="Default: what --owner or --provider implies, else public.")
    ] = None,
    owner: Annotated[str | None, typer.Option(help="The user of custom skills.")] = None,
    provider: Annotated[str | None, typer.Option(help="The provider of integrations skills.")] = None,
    label: Annotated[
        list[str] | None, typer.Option("--label", "-l", help="KEY=VALUE, for profiles to select by.")
    ] = None,
    output: Output = None,
    scan: Scan = True,
    force: Force = False,
    timeout: Wait = 120,
    namespace: Namespace = None,
    context: Context = None,
    group: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Only this group's members get the skills. Default: everyone, or the Skill's own groups.",
        ),
    ] = None,
) -> None:
    """Check skills, store them and apply them. Exits 1 if any is refused; the others are still applied."""
    if any("=" not in pair for pair in label or ()):
        raise typer.BadParameter("write it as KEY=VALUE", param_hint="--label")
    implied: Category = "custom" if owner else "integrations" if provider else "public"
    labels = dict(pair.split("=", 1) for pair in label or ())
    groups = list(dict.fromkeys(group)) if group else None
    scope = SkillScope(category or implied, owner, provider, labels=labels, groups=groups)
    skills, failed = select_uploads(check_paths(paths, scan=scan, keep_content=True))
    uploads = _uploads(skills, scope)

    async def apply() -> int:
        async with connect(namespace, context) as kube:
            return await publish(kube, uploads, wait_seconds=timeout, force=force)

    if output:
        print_manifests(uploads, namespace)
    elif uploads:
        failed += asyncio.run(apply())
    if failed:
        raise typer.Exit(1)


def _uploads(skills: list[Checked], scope: SkillScope) -> list[Upload]:
    """A skill's directory is its name, unless another skill refers to it as `../folder` by another name."""
    linked = {sibling_of(link) for skill in skills for link in skill.links}
    linked -= {skill.verdict.name for skill in skills}
    uploads = []
    for skill in skills:
        folder = skill.found.folder_name
        place = scope.in_directory(folder) if folder and folder in linked else scope
        uploads.append(Upload(skill.path, skill.verdict, place))
    return uploads
