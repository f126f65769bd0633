"""`skillberth doctor`: what is wrong with an install, and how to fix it."""

import asyncio
import json
from collections import Counter
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from skillberth_cli import cluster
from skillberth_cli.diagnosis import checks
from skillberth_cli.diagnosis.rules import CheckResult
from skillberth_cli.terminal import plain

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}
_INDENT = " " * 26


class DoctorFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


app = typer.Typer(rich_markup_mode=None)


@app.command()
def doctor(
    trials: Annotated[
        bool,
        typer.Option(help="Start a sandbox and two Pods, which are removed again, and ask the model once."),
    ] = True,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 on warnings and skipped checks too.")
    ] = False,
    output: Annotated[DoctorFormat, typer.Option("--output", "-o", help="The format.")] = DoctorFormat.TEXT,
    namespace: cluster.Namespace = None,
    context: cluster.Context = None,
) -> None:
    """Find out what is wrong with an install. Exits 1 if a check fails."""

    async def examine() -> list[tuple[str, CheckResult]]:
        results = []
        async with cluster.connect(namespace, context) as kube:
            async for name, result in checks.run(kube, with_trials=trials):
                results.append((name, result))
                if output is DoctorFormat.TEXT:
                    _show(name, result)
        return results

    results = asyncio.run(examine())
    counts = Counter(result.status for _, result in results)
    if output is DoctorFormat.JSON:
        listed = [{"check": name, **asdict(result)} for name, result in results]
        typer.echo(json.dumps({"version": 1, "checks": listed}, indent=2))
    else:
        typer.echo("\n" + ", ".join(f"{count} {status}" for status, count in counts.most_common()))
    unexamined = results[-1][0] in checks.PREREQUISITES
    if counts["failed"] or unexamined or (strict and counts["ok"] < len(results)):
        raise typer.Exit(1)


def _show(name: str, result: CheckResult) -> None:
    text = result.message + (f"\nFix: {result.fix}" if result.fix else "")
    status = typer.style(f"{result.status:8}", fg=_COLOURS[result.status], bold=True)
    typer.echo(f"{status} {name:16} " + plain(text).replace("\n", f"\n{_INDENT}"))
