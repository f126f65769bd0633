"""Copies a service's volume out and in, by running its own export and import with `kubectl exec`."""

import asyncio
import contextlib
import shutil
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from dataclasses import dataclass

from skillberth.errors import SkillberthError
from skillberth.kube import Kube, Obj, kinds
from skillberth.kube.kinds import Kind
from skillberth.naming import NO_MESH_ANNOTATIONS, NO_MESH_LABELS
from skillberth_cli.backups.archive import PIECE_BYTES
from skillberth_cli.outside_stores import existing_claim
from skillberth_cli.workloads import pods_of_workload

_SILENT_SECONDS = 600
_DATA = "data"  # The chart gives each service's volume this name.
_IMPORT_POD_SECONDS = 86400


@dataclass(frozen=True, slots=True)
class Volume:
    service: str
    workload: Kind
    module: str  # It takes the verbs export and import.
    # The last line of a whole export has this. kubectl can lose output and still report success.
    ending: bytes


# The audit trail is read last, so that it covers everything else in the backup.
VOLUMES = {
    "gateway": Volume("gateway", kinds.DEPLOYMENT, "skillberth_gateway.volume", b'{"end": true}'),
    "audit": Volume("audit", kinds.STATEFUL_SET, "skillberth_audit", b'{"sha256": '),
}


def require_kubectl() -> None:
    if not shutil.which("kubectl"):
        raise SkillberthError("kubectl is not on PATH; install it")


async def workload_with(kube: Kube, volume: Volume) -> Obj | None:
    """None if the service is off, or keeps its data in an outside database."""
    workload = await kube.api(volume.workload).get(f"skillberth-{volume.service}")
    return workload if has_claim(workload) else None


async def unused_claims(kube: Kube, values: Obj) -> list[tuple[str, str]]:
    """Each service with a claim that stayed when the service was switched off or moved its data."""
    found = []
    for service, volume in VOLUMES.items():
        mounted = _mounted_claim(await workload_with(kube, volume))
        for name in dict.fromkeys((f"skillberth-{service}", existing_claim(values.get(service)))):
            if name and name != mounted and await kube.api(kinds.VOLUME_CLAIM).get(name):
                found.append((service, name))
    return found


def has_claim(workload: Obj | None) -> bool:
    return _mounted_claim(workload) is not None


def _mounted_claim(workload: Obj | None) -> str | None:
    mounted = workload["spec"]["template"]["spec"]["volumes"] if workload else ()
    data: Obj = next((each for each in mounted if each["name"] == _DATA), {})
    return data["persistentVolumeClaim"]["claimName"] if "persistentVolumeClaim" in data else None


async def running_pod(kube: Kube, volume: Volume, workload: Obj) -> str:
    for pod in await pods_of_workload(kube, workload):
        if _is_running(pod):
            return str(pod["metadata"]["name"])
    raise SkillberthError(
        f"no Pod of skillberth-{volume.service} is running, so its volume cannot be read;"
        " `skillberth doctor` shows why"
    )


async def export(kube: Kube, volume: Volume, pod: str) -> AsyncGenerator[bytes, None]:
    tail = b""
    async with _executing(kube, volume, pod, ("python", "-m", volume.module, "export")) as process:
        assert process.stdout
        while piece := await asyncio.wait_for(_next_piece(process.stdout), _SILENT_SECONDS):
            tail = (tail + piece[-1024:])[-1024:]
            yield piece
    if not tail.endswith(b"\n") or volume.ending not in tail.splitlines()[-1]:
        raise SkillberthError(f"the export of skillberth-{volume.service} was cut off; try again")


async def _next_piece(output: asyncio.StreamReader) -> bytes:
    try:
        return await output.readexactly(PIECE_BYTES)
    except asyncio.IncompleteReadError as end:
        return end.partial


class Importer:
    """A Pod that is like the service's own, but only waits for commands."""

    def __init__(self, kube: Kube, volume: Volume, workload: Obj) -> None:
        self._kube = kube
        self._volume = volume
        self._pod = import_pod(volume, workload)
        self._name: str = self._pod["metadata"]["name"]
        mounts = self._pod["spec"]["containers"][0]["volumeMounts"]
        folder = next(mount["mountPath"] for mount in mounts if mount["name"] == _DATA)
        self._contents = ("find", folder, "-mindepth", "1", "-maxdepth", "1", "!", "-name", "lost+found")

    async def start(self, timeout: float) -> None:
        """Replaces a Pod that an interrupted restore has left, because its import may still be running."""
        api, deadline = self._kube.api(kinds.POD), time.monotonic() + timeout
        await self.stop(timeout)
        pod: Obj | None = await api.create(self._pod)
        while not (pod and _is_running(pod)):
            if not pod or time.monotonic() > deadline:
                raise SkillberthError(
                    f"the Pod that fills the volume of skillberth-{self._volume.service} did not start;"
                    f" `kubectl -n {self._kube.namespace} describe pod {self._name}` shows why"
                )
            await asyncio.sleep(0.25)
            pod = await api.get(self._name)

    async def stop(self, timeout: float) -> None:
        api, deadline = self._kube.api(kinds.POD), time.monotonic() + timeout
        await api.delete(self._name)
        while await api.get(self._name):
            if time.monotonic() > deadline:
                raise SkillberthError(f"the Pod {self._name} did not end; check its node")
            await asyncio.sleep(0.25)

    async def is_empty(self) -> bool:
        return not await self._output(self._contents)

    async def erase(self) -> None:
        await self._output((*self._contents, "-exec", "rm", "-rf", "{}", "+"))

    async def fill(self, pieces: Iterable[bytes]) -> None:
        command = ("python", "-m", self._volume.module, "import")
        async with _executing(self._kube, self._volume, self._name, command, with_input=True) as process:
            assert process.stdin
            # An import that has failed stops reading, and its own message says more than this error.
            with contextlib.suppress(ConnectionError):
                for piece in pieces:
                    process.stdin.write(piece)
                    await asyncio.wait_for(process.stdin.drain(), _SILENT_SECONDS)
            process.stdin.close()

    async def _output(self, command: Sequence[str]) -> bytes:
        async with _executing(self._kube, self._volume, self._name, command) as process:
            assert process.stdout
            return await asyncio.wait_for(process.stdout.read(), _SILENT_SECONDS)


def import_pod(volume: Volume, workload: Obj) -> Obj:
    """It has other labels than the service's Pods, so that no Service sends it calls."""
    template = workload["spec"]["template"]
    own = next(each for each in template["spec"]["containers"] if each["name"] == volume.service)
    container = {key: value for key, value in own.items() if not key.endswith("Probe") and key != "args"}
    container["command"] = ["python", "-c", "import signal; signal.signal(15, lambda *_: 0); signal.pause()"]
    labels = template["metadata"]["labels"] | NO_MESH_LABELS | {"app.kubernetes.io/component": "restore"}
    return {
        "metadata": {
            "name": f"skillberth-restore-{volume.service}",
            "labels": labels,
            "annotations": template["metadata"].get("annotations", {}) | NO_MESH_ANNOTATIONS,
            # The Pod then goes with the release, if a restore is given up.
            "ownerReferences": [
                {key: workload[key] for key in ("apiVersion", "kind")}
                | {key: workload["metadata"][key] for key in ("name", "uid")}
            ],
        },
        "spec": template["spec"]
        | {"containers": [container], "restartPolicy": "Never", "activeDeadlineSeconds": _IMPORT_POD_SECONDS},
    }


def _is_running(pod: Obj) -> bool:
    states = [each["state"] for each in pod["status"].get("containerStatuses", ())]
    return "deletionTimestamp" not in pod["metadata"] and bool(states) and all("running" in s for s in states)


@contextlib.asynccontextmanager
async def _executing(
    kube: Kube, volume: Volume, pod: str, command: Sequence[str], *, with_input: bool = False
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Raises at the end of the block unless the command has succeeded."""
    process = await asyncio.create_subprocess_exec(
        *("kubectl", "exec", pod, f"--namespace={kube.namespace}", f"--container={volume.service}"),
        *([f"--context={kube.context.name}"] if kube.context else []),
        *(["--stdin"] if with_input else []),
        *("--", *command),
        stdin=asyncio.subprocess.PIPE if with_input else asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL if with_input else asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    assert process.stderr
    messages = asyncio.create_task(process.stderr.read())
    failure = f"`{' '.join(command[:4])}` failed in the Pod {pod}"
    try:
        yield process
        if await asyncio.wait_for(process.wait(), _SILENT_SECONDS):
            raise SkillberthError(f"{failure}: {(await messages).decode(errors='replace')[-1000:]}")
    except TimeoutError:
        raise SkillberthError(f"{failure}: nothing happened for {_SILENT_SECONDS} s") from None
    finally:
        messages.cancel()
        if process.returncode is None:
            process.kill()
            # Output that nobody has read would keep the wait from ending.
            await (process.stdout.read() if process.stdout else process.wait())
