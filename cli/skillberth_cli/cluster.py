"""How commands reach a release: its namespace, its keys, and its Services."""

import base64
import contextlib
import os
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated

import typer

from skillberth.errors import SkillberthError
from skillberth.naming import KEYS_SECRET

if TYPE_CHECKING:
    from skillberth.client import Provisioner
    from skillberth.kube import Kube

DEFAULT_NAMESPACE = "skillberth"
_FORWARDING = r"Forwarding from (127\.0\.0\.1:\d+)"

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
    from skillberth.kube import Kube  # it is slow to import, and `--help` does not need it

    async with await Kube.connect(namespace, context) as kube:
        if not namespace and kube.namespace == "default":
            kube.namespace = DEFAULT_NAMESPACE
        yield kube


async def read_key(kube: "Kube", name: str) -> str:
    """An entry of the release's Secret of keys."""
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
async def forward(kube: "Kube", service: str, port: int, *, kind: str = "service") -> AsyncIterator[str]:
    """Yields a local URL that leads to the Service or Pod. It uses the context and namespace of `kube`,
    even if the kubeconfig's current context has changed, so that a key never goes to another cluster."""
    from skillberth.kube import kubectl

    if not kubectl.is_installed():
        other_way = f", or give the address of {service} with --url" if kind == "service" else ""
        raise SkillberthError(f"kubectl is not on PATH; install it{other_way}")
    arguments = (
        "port-forward",
        f"--namespace={kube.namespace}",
        "--address=127.0.0.1",
        f"{kind}/{service}",
        f":{port}",
    )
    async with contextlib.AsyncExitStack() as stack:
        try:
            # It must outlast Ctrl-C, after which chat cancels its run and doctor deletes its sandbox.
            found = await stack.enter_async_context(
                kubectl.running(kube.context, arguments, ready=_FORWARDING, own_session=True)
            )
        except kubectl.KubectlError as error:
            message = f"kubectl could not forward a port to {service}: {error}; try `skillberth doctor`"
            raise SkillberthError(message) from None
        yield f"http://{found[1]}"


@contextlib.asynccontextmanager
async def provisioner(kube: "Kube", key: str) -> AsyncIterator["Provisioner"]:
    from skillberth.client import Provisioner

    # A port-forward ends with its Pod, so it is no use to wait for the next replica.
    async with (
        forward(kube, "skillberth-provisioner", 8002) as url,
        Provisioner(url, key, retry_seconds=0) as client,
    ):
        yield client


def gateway_url(kube: "Kube") -> contextlib.AbstractAsyncContextManager[str]:
    return forward(kube, "skillberth-gateway", 8001)


def helm_options(context: str | None) -> list[str]:
    """The options that point Helm at the cluster and the user that kubectl would use."""
    from skillberth.kube import kubeconfig

    overrides = sorted(name for name in os.environ if name.startswith("HELM_KUBE") and os.environ[name])
    if context and "HELM_KUBECONTEXT" in overrides:
        overrides.remove("HELM_KUBECONTEXT")  # the option outranks it
    if overrides:
        raise SkillberthError(
            f"{', '.join(overrides)} would make Helm use another cluster or user than kubectl;"
            " unset that, and choose with --context"
        )
    chosen = kubeconfig.chosen_context(context)
    return [f"--kube-context={chosen.name}"] if chosen else []
