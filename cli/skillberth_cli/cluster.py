"""How commands reach a release: its namespace, its keys, and its Services."""

import asyncio
import base64
import contextlib
import re
import shutil
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated

import typer

from skillberth.errors import SkillberthError
from skillberth.naming import KEYS_SECRET

if TYPE_CHECKING:
    from skillberth.kube import Kube

DEFAULT_NAMESPACE = "skillberth"
_FORWARD_SECONDS = 30

Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        envvar="SKILLBERTH_NAMESPACE",
        help="The release's namespace. Default: the kubeconfig's, or `skillberth` if that is `default`.",
        show_default=False,
    ),
]
Context = Annotated[
    str | None,
    typer.Option("--context", help="The kubeconfig context. Default: the current one.", show_default=False),
]


@contextlib.asynccontextmanager
async def connect(namespace: str | None = None, context: str | None = None) -> AsyncIterator["Kube"]:
    from skillberth.kube import Kube  # slow to import, and `--help` does not need it

    async with await Kube.connect(namespace, context) as kube:
        if not namespace and kube.namespace == "default":
            kube.namespace = DEFAULT_NAMESPACE
        yield kube


async def read_key(kube: "Kube", name: str) -> str:
    """An entry of the release's Secret: provisioner, gateway-admin or session-token."""
    from skillberth.kube import kinds

    secret = await kube.api(kinds.SECRET).get(KEYS_SECRET)
    if secret is None:
        raise SkillberthError(
            f"namespace {kube.namespace} has no Secret {KEYS_SECRET}; name the release's namespace with -n"
        )
    if name not in secret.get("data", {}):
        raise SkillberthError(f"Secret {KEYS_SECRET} has no entry {name}; `helm upgrade` adds missing keys")
    return base64.b64decode(secret["data"][name]).decode().strip()


@contextlib.asynccontextmanager
async def forward(
    service: str, port: int, *, namespace: str, context: str | None = None
) -> AsyncIterator[str]:
    """Yields a local URL that leads to the Service, through `kubectl port-forward`."""
    kubectl = shutil.which("kubectl")
    if kubectl is None:
        raise SkillberthError(
            f"kubectl is not on PATH; install it, or give the address of {service} with --url"
        )
    process = await asyncio.create_subprocess_exec(
        kubectl,
        "port-forward",
        f"--namespace={namespace}",
        *([f"--context={context}"] if context else []),
        "--address=127.0.0.1",
        f"service/{service}",
        f":{port}",
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    assert process.stdout
    draining = None
    try:
        address = await _forwarded_address(process.stdout, service)
        draining = asyncio.create_task(_drain(process.stdout))
        yield f"http://{address}"
    finally:
        if draining:
            draining.cancel()
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def provisioner_url(kube: "Kube", context: str | None) -> contextlib.AbstractAsyncContextManager[str]:
    return forward("skillberth-provisioner", 8002, namespace=kube.namespace, context=context)


async def _forwarded_address(output: asyncio.StreamReader, service: str) -> str:
    said = ""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_FORWARD_SECONDS):
            async for line in output:
                said = line.decode(errors="replace").strip()
                if found := re.match(r"Forwarding from (127\.0\.0\.1:\d+)", said):
                    return found[1]
    raise SkillberthError(
        f"kubectl could not forward a port to {service}: {said or 'no answer'}; try `skillberth doctor`"
    )


async def _drain(output: asyncio.StreamReader) -> None:
    """kubectl prints a line for each connection, and would block on a full pipe."""
    while await output.read(4096):
        pass
