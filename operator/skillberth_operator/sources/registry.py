"""The pull half of the OCI distribution API, with every answer bounded and checked against its digest.

oras-py is not used, because it has no timeouts, and reads manifests of any size.
"""

import base64
import hashlib
import json
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import parse_http_list, parse_keqv_list

import httpx

from skillberth_operator.sources import web
from skillberth_operator.sources.base import MIB, FetchError

_DIGEST = r"sha256:[0-9a-f]{64}"
_REFERENCE = re.compile(
    r"(?:(?P<scheme>oci|https?)://)?(?P<registry>[A-Za-z0-9.-]+(?::[0-9]+)?|\[[0-9a-f:]+\](?::[0-9]+)?)"
    rf"/(?P<repository>[a-z0-9][a-z0-9._/-]*)(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>{_DIGEST}))?",
    re.ASCII,
)
DOCKER_HUB_NAMES = ("docker.io", "index.docker.io", "registry-1.docker.io")
_MANIFEST_TYPES = (
    "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json"
)
_LARGEST_DOCUMENT = 4 * MIB


@dataclass(frozen=True)
class OciReference:
    """An artifact's address, taken apart."""

    scheme: str
    registry: str
    repository: str
    version: str  # a tag or a digest

    @classmethod
    def parse(cls, text: str) -> "OciReference":
        parts = _REFERENCE.fullmatch(text)
        if not parts or not re.search(r"[.:]|^localhost$", parts["registry"]) or ".." in parts["repository"]:
            raise FetchError("`ref` must look like registry.example.com/team/skills:1.0, in lower case")
        registry, repository = parts["registry"].lower(), parts["repository"]
        if registry in DOCKER_HUB_NAMES:
            registry = DOCKER_HUB_NAMES[-1]
            repository = repository if "/" in repository else f"library/{repository}"
        scheme = "http" if parts["scheme"] == "http" else "https"
        return cls(scheme, registry, repository, parts["digest"] or parts["tag"] or "latest")

    def authorization(self, credential: Mapping[str, str]) -> str | None:
        """The Authorization header, made from a pull secret or from the keys that archives use."""
        if ".dockerconfigjson" not in credential:
            return web.authorization(credential)
        names = names_of(self.registry)
        try:
            for server, entry in json.loads(credential[".dockerconfigjson"])["auths"].items():
                if server.split("://")[-1].partition("/")[0] in names:
                    if entry.get("auth"):
                        return web.basic(*base64.b64decode(entry["auth"]).decode().split(":", 1))
                    return web.basic(entry["username"], entry["password"])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise FetchError("the Secret's .dockerconfigjson is malformed") from None
        raise FetchError(f"the Secret's .dockerconfigjson has no entry for {self.registry}")


def names_of(host: str) -> tuple[str, ...]:
    """Every name by which a Secret may refer to this host."""
    return DOCKER_HUB_NAMES if host in DOCKER_HUB_NAMES else (host,)


class Registry:
    """One repository of a registry. It signs in when the registry asks for that."""

    def __init__(self, http: httpx.AsyncClient, reference: OciReference, login: str | None) -> None:
        self._http = http
        self._reference = reference
        self._root = f"{reference.scheme}://{reference.registry}/v2/{reference.repository}"
        self._logins = [login]
        if login and login.startswith("Bearer "):
            # Some registries take an access token as it is. Others, such as GHCR, take it as a password.
            self._logins.append(web.basic(web.TOKEN_USER, login.removeprefix("Bearer ")))
        self._authorization: str | None = None

    async def current_digest(self) -> str | None:
        """Asks with HEAD, which registries do not count as a pull."""
        async with self._request("HEAD", f"manifests/{self._reference.version}") as response:
            digest: str | None = response.headers.get("Docker-Content-Digest")
            return digest if response.status_code == 200 else None

    async def manifest(self, version: str) -> tuple[str, Any]:
        async with self._request("GET", f"manifests/{version}") as response:
            web.expect_success(response, f"{self._reference.repository}:{version}")
            body = await _document(response)
        digest = f"sha256:{hashlib.sha256(body).hexdigest()}"
        if ":" in version and digest != version:
            raise FetchError(f"the registry sent other content for the manifest {version}")
        return digest, json.loads(body)

    async def save_blob(self, digest: str, target: Path) -> None:
        async with self._request("GET", f"blobs/{checked_digest(digest)}") as response:
            web.expect_success(response, f"the layer {digest}")
            if await web.save(response, target) != digest:
                raise FetchError(f"the registry sent other content for the layer {digest}")

    @asynccontextmanager
    async def _request(self, method: str, path: str) -> AsyncIterator[httpx.Response]:
        untried, challenge = list(self._logins), ""
        while True:
            headers = {"Accept": _MANIFEST_TYPES}
            if self._authorization:
                headers["Authorization"] = self._authorization
            async with self._http.stream(method, f"{self._root}/{path}", headers=headers) as response:
                refused = response.status_code in ((401, 403) if challenge else (401,))
                # After a redirect the challenge comes from another server, which must not get the login.
                if not refused or not untried or response.history:
                    yield response
                    return
            challenge = challenge or response.headers.get("WWW-Authenticate", "")
            self._authorization = await self._answer(challenge, untried.pop(0))

    async def _answer(self, challenge: str, login: str | None) -> str | None:
        scheme, _, parameters = challenge.partition(" ")
        if scheme.lower() != "bearer" or (login or "").startswith("Bearer "):
            return login
        given = parse_keqv_list(parse_http_list(parameters))
        if web.web_url(given["realm"]).scheme not in ("https", self._reference.scheme):
            raise FetchError("the registry's token service does not use TLS")
        query = {"scope": f"repository:{self._reference.repository}:pull"}
        if "service" in given:
            query["service"] = given["service"]
        url = httpx.URL(given["realm"]).copy_merge_params(query)
        headers = {"Authorization": login} if login else {}
        async with self._http.stream("GET", url, headers=headers) as response:
            web.expect_success(response, "a pull token")
            answer = json.loads(await _document(response))
        return f"Bearer {answer.get('token') or answer['access_token']}"


def checked_digest(digest: str) -> str:
    if not re.fullmatch(_DIGEST, digest):
        raise FetchError("the manifest names content by something other than a sha256 digest")
    return digest


async def _document(response: httpx.Response) -> bytes:
    body = b""
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > _LARGEST_DOCUMENT:
            raise FetchError(f"the registry sent a document larger than {_LARGEST_DOCUMENT // MIB} MiB")
    return body
