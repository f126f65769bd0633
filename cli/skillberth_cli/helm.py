"""The chart, and the calls to Helm. Values go through a pipe, never a file."""

import asyncio
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import yaml

from skillberth.errors import SkillberthError
from skillberth.kube import Kube, Obj
from skillberth_cli import cluster

RELEASE = "skillberth"

GRACE_SECONDS = 60
# Without a cluster to ask, an older Helm assumes a version of Kubernetes that the chart refuses.
TEMPLATE = ("template", "--kube-version=1.31.0")


def chart() -> Path:
    package = Path(__file__).parent
    packaged = package / "chart"
    # An editable install has no copy of the chart, and uses the checkout's.
    return packaged if packaged.is_dir() else package.parent.parent / "charts/skillberth"


def require_helm() -> str:
    if not (helm := shutil.which("helm")):
        raise SkillberthError("helm is not on PATH; install Helm 3.14 or later")
    return helm


class Helm:
    """`overrides` are Helm's own options --values and --set, which win over the values that a call gives."""

    def __init__(self, kube: Kube, overrides: Sequence[str] = (), timeout: int = 60) -> None:
        require_helm()
        context = kube.context.name if kube.context else None
        self._target = [f"--namespace={kube.namespace}", *cluster.helm_options(context)]
        self._overrides = overrides
        self._timeout = timeout

    async def release(self) -> str | None:
        """The name under which the chart is installed in the namespace."""
        states = ("--deployed", "--failed", "--pending", "--uninstalling")
        listed = json.loads(await self._run(["list", *states, "--output=json"]))
        return next((each["name"] for each in listed if re.match(r"skillberth-v?\d", each["chart"])), None)

    async def values(self, release: str, *, with_defaults: bool = False) -> Obj:
        arguments = ["get", "values", release, "--output=json", *(["--all"] if with_defaults else [])]
        return json.loads(await self._run(arguments)) or {}

    async def render(self, values: Obj) -> list[Obj]:
        text = await self._run([*TEMPLATE, RELEASE, str(chart()), "--values=-", *self._overrides], values)
        return [obj for obj in yaml.safe_load_all(text) if obj]

    async def install(self, values: Obj, *, restoring: bool, hooks: bool) -> None:
        """It does not wait for the services, because Helm 4 would also wait for a pack that is not Ready."""
        arguments = [
            *("upgrade", "--install", "--reset-values", f"--timeout={self._timeout}s", RELEASE, str(chart())),
            *("--values=-", *self._overrides),
            *(["--set=restoring=true"] if restoring else []),
            *([] if hooks else ["--no-hooks"]),
        ]
        await self._run(arguments, values)

    async def uninstall(self, release: str, *, hooks: bool) -> None:
        try:
            await self._run(
                ["uninstall", release, f"--timeout={self._timeout}s", *([] if hooks else ["--no-hooks"])]
            )
        except SkillberthError as error:
            raise SkillberthError(f"{error}; if its hook cannot start, add --no-hooks") from None

    async def _run(self, arguments: Sequence[str], values: Obj | None = None) -> bytes:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            "helm", *self._target, *arguments, stdin=pipe, stdout=pipe, stderr=pipe
        )
        given = json.dumps(values, ensure_ascii=False).encode() if values else b""
        try:
            # Helm's own timeout covers one hook, and there are two.
            async with asyncio.timeout(2 * self._timeout + GRACE_SECONDS):
                output, errors = await process.communicate(given)
        except TimeoutError:
            raise SkillberthError(f"helm {arguments[0]} did not finish in time") from None
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            raise SkillberthError(f"helm {arguments[0]} failed: {errors.decode(errors='replace')[-1000:]}")
        return output
